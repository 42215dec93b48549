"""Blocks as entries: the one passage for all that blocks do not suffice for."""

import numpy as np

from fiberfuse.formats.block_moves import cells_in
from fiberfuse.formats.block_pattern import BlockPattern
from fiberfuse.formats.keys import Array, index_dtype, sort_words
from fiberfuse.formats.pattern import Pattern, compressed
from fiberfuse.formats.stretches import arange, take
from fiberfuse.kernels.index.block_cells import repeat_fibers
from fiberfuse.kernels.index.runs import spans, starts_of


def entry_pattern(blocks: BlockPattern) -> tuple[Pattern, Array]:
    """The same entries as compressed levels in natural order, and where each one's value lies."""
    if blocks.mode_order == tuple(range(blocks.ndim)):
        return stored_entries(blocks)
    natural, order = BlockPattern.of_blocks(blocks.sectors, blocks.grid)
    numbers = arange(blocks.count) if order is None else order
    pattern, positions = stored_entries(natural)
    return pattern, take(cells_in(blocks, natural, numbers, [None] * blocks.ndim).of(), positions)


def stored_entries(blocks: BlockPattern) -> tuple[Pattern, Array]:
    """As `entry_pattern`, in the blocks' own mode order. Only one fiber of each kind is sorted."""
    levels, models = [], np.zeros(1, np.int64)
    rows = np.zeros(1 if blocks.ndim else blocks.count, np.int64)
    for depth, mode in enumerate(blocks.mode_order):
        bounds, children = _model_fibers(blocks, depth)
        pos = starts_of(take(np.diff(bounds), models))
        crd, below = np.empty(pos[-1], index_dtype(blocks.shape[mode])), np.empty(pos[-1], np.int64)
        nodes = None if depth == blocks.ndim - 1 else np.empty(len(crd), np.int64)
        repeat_fibers(models, rows, bounds, children, crd, nodes, below)
        levels.append(compressed(pos, crd))
        models, rows = models if nodes is None else nodes, below
    return Pattern(blocks.shape, blocks.mode_order, tuple(levels), blocks.nnz), rows


def _model_fibers(blocks: BlockPattern, depth: int) -> tuple[Array, Array]:
    """For `repeat_fibers`: each fiber of the grid, with its sectors spelled out and merged."""
    sectors, (pos, crd) = blocks.sectors[blocks.mode_order[depth]], blocks.tree.levels[depth]
    assert pos is not None and crd is not None
    sizes, firsts = sectors.sizes.take(crd), sectors.starts.take(crd)
    bounds, places = starts_of(sizes).take(pos), spans(firsts, sizes)
    nodes = np.repeat(np.arange(len(crd)), sizes)
    addends = places - firsts.take(nodes)
    if depth == blocks.ndim - 1:
        addends += blocks.offsets.take(nodes)
    coordinates = sectors.coordinates(places)
    children = np.stack([coordinates, nodes, sizes.take(nodes), addends], axis=1)
    order = sort_words([np.repeat(np.arange(len(pos) - 1), np.diff(bounds)), coordinates])[1]
    return bounds, children if order is None else children.take(order, axis=0)
