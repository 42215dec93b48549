"""Parts, stacks and reshapes of blocks. Each gives None where blocks do not suffice."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from fiberfuse.formats.block_cover import is_long
from fiberfuse.formats.block_moves import cells_in, move, reordered, values_in, with_modes
from fiberfuse.formats.block_pattern import BlockContent, BlockPattern, CellSums, cell_count
from fiberfuse.formats.block_search import exact_blocks
from fiberfuse.formats.inclusions import Inclusion
from fiberfuse.formats.keys import Array, pack
from fiberfuse.formats.limits import require_memory
from fiberfuse.formats.sectors import Sectors
from fiberfuse.formats.stretches import copied, stretches
from fiberfuse.kernels.index.runs import starts_of


def cut(
    pattern: BlockPattern, wanted: Sequence[range | Array]
) -> tuple[BlockPattern, CellSums] | None:
    """What some coordinates of each mode select, as `numpy.ix_` does, and where its values lie."""
    cuts = [
        None if isinstance(kept, range) and kept == range(extent) else kept
        for kept, extent in zip(wanted, pattern.shape, strict=True)
    ]
    if any(kept is not None and is_long(len(kept), pattern.nnz) for kept in cuts):
        return None
    inclusion = Inclusion.selecting(pattern, range(pattern.ndim), cuts)
    part, holders = inclusion.whole()
    cells = int(cell_count(part.sectors, part.grid))
    require_memory(8 * cells, f"a selection of {cells:,} entries")
    part, order = BlockPattern.of_blocks(part.sectors, part.grid, pattern.mode_order)
    holders = holders if order is None else holders.take(order)
    return part, cells_in(pattern, part, holders, inclusion.places)


def outer_part(
    pattern: BlockPattern, data: Array, wanted: Sequence[range | Array], modes: Sequence[int | None]
) -> BlockContent | None:
    """A copy of a `cut`, with the axes of `with_modes`."""
    if (found := cut(pattern, wanted)) is None:
        return None
    part, sources = found
    values = np.empty(part.nnz, data.dtype)
    for stretch in stretches(part.nnz):
        values[stretch] = data.take(sources.of(stretch))
    return with_modes(part, modes), values


def end_to_end(parts: Sequence[BlockContent], axis: int) -> BlockContent | None:
    """Along a mode that they all have."""
    patterns, nnz = [pattern for pattern, _ in parts], sum(len(data) for _, data in parts)
    sectors = []
    for mode, each in enumerate(zip(*(pattern.sectors for pattern in patterns), strict=True)):
        if mode == axis:
            sectors.append(_end_to_end(each))
        elif is_long(each[0].extent, nnz) and not all(map(each[0].equals, each)):
            return None
        else:
            sectors.append(reduce(Sectors.meet, each))
    inclusions = [
        Inclusion(p, [*sectors[:axis], p.sectors[axis], *sectors[axis + 1 :]]) for p in patterns
    ]
    pieces = [inclusion.whole() for inclusion in inclusions]
    grid = np.concatenate([piece.grid for piece, _ in pieces], axis=1)
    counts = [piece.count for piece, _ in pieces]
    firsts = starts_of(np.array([pattern.sectors[axis].count for pattern in patterns]))
    grid[axis] += np.repeat(firsts[:-1], counts)
    joined, order = BlockPattern.of_blocks(sectors, grid, patterns[0].mode_order)
    homes = np.arange(joined.count) if order is None else np.argsort(order)
    values = np.empty(nnz, np.result_type(*{data.dtype for _, data in parts}))
    for (pattern, data), inclusion, (piece, holders), own in zip(
        parts, inclusions, pieces, np.split(homes, np.cumsum(counts[:-1], dtype=int)), strict=True
    ):
        targets = cells_in(joined, piece, own, [None] * joined.ndim)
        move(values, targets, data, cells_in(pattern, piece, holders, inclusion.places), len(data))
    return joined, values


def _end_to_end(modes: Sequence[Sectors]) -> Sectors:
    starts = starts_of(np.concatenate([mode.sizes for mode in modes]))
    if all(mode.members is None for mode in modes):
        return Sectors(starts)
    shifts = starts_of(np.array([mode.extent for mode in modes]))[:-1]
    members = [m.coordinates(np.arange(m.extent)) + s for m, s in zip(modes, shifts, strict=True)]
    return Sectors(starts, np.concatenate(members))


def merged_modes(pattern: BlockPattern, data: Array, shape: tuple[int, ...]) -> BlockContent | None:
    """A row-major reshape that splits no mode. Sectors that then have equal slices are joined."""
    if not pattern.nnz or any(is_long(extent, pattern.nnz) for extent in shape):
        return None
    waiting, groups = [mode for mode in range(pattern.ndim) if pattern.shape[mode] > 1], []
    for extent in shape:
        group: list[int] = []
        while waiting and math.prod(pattern.shape[mode] for mode in group) < extent:
            group.append(waiting.pop(0))
        if math.prod(pattern.shape[mode] for mode in group) != extent:
            return None
        groups.append(group)
    natural, values = reordered(pattern, data, tuple(range(pattern.ndim)))
    labels, grid = [], np.empty((len(shape), natural.count), np.int64)
    for row, group in zip(grid, groups, strict=True):
        own, modes = np.zeros(1, np.int64), [natural.sectors[mode] for mode in group]
        for mode in modes:
            own = (own[:, None] * mode.count + mode.locate(np.arange(mode.extent))[0]).ravel()
        labels.append(own)
        (row[:],) = pack(list(natural.grid[group]), [mode.count for mode in modes], natural.count)
    # Merging modes moves no value, and keeps the order of the blocks.
    result = fine = BlockPattern([Sectors.of_labels(own) for own in labels], grid)
    if coarse := exact_blocks(fine.tree):
        pairs = zip(coarse.sectors, labels, strict=True)
        result = BlockPattern(
            [Sectors.of_labels(m.locate(own)[0]) for m, own in pairs], coarse.grid
        )
    values = values_in(result, fine, values)
    return result, copied(data) if values is data else values
