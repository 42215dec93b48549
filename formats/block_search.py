"""Finding the blocks in a pattern of entries.

Coordinates with equal slices can be exchanged in any entry. So they form the coarsest sectors under
which the entries are whole blocks. Hashes propose such sectors, and a count of cells decides.
"""

from collections.abc import Sequence

import numpy as np

from fiberfuse.formats.block_cover import Levels
from fiberfuse.formats.block_pattern import BlockContent, BlockPattern, cell_count
from fiberfuse.formats.keys import Array
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.positions import GOLDEN_RATIO
from fiberfuse.formats.sectors import Sectors
from fiberfuse.formats.similar_slices import coarser_labels
from fiberfuse.formats.stretches import full, put
from fiberfuse.kernels.index.slices import hash_slices, largest_block_at

_SAMPLES = 8
_FEWEST_SIBLINGS = 1024  # that a sampled entry's node is compared with
_ENTRIES_PER_SIBLING = 256
# A block less is worth this many stored zeros, but only a small share of a small tensor's entries.
_ZEROS_PER_BLOCK = 16
_SHARE_PER_BLOCK = 1 / 256
_MOST_CELLS_PER_ENTRY = 2
_MOST_CELLS_ON_GIVEN_SECTORS = 1.6  # for each entry; two merged sectors of a symmetry would give 2
_FREE_CELLS = 2**16  # that may be stored besides, to keep sectors that a tensor already has


def exact_blocks(pattern: Pattern, least_cells: int = 1) -> BlockPattern | None:
    """The same entries as the largest whole blocks, in the same mode order.

    None if blocks have fewer than `least_cells` on average, or around most of a few entries.
    """
    if not pattern.nnz or not pattern.ndim:
        return _trivial(pattern)
    if pattern.nnz < least_cells:
        return None
    if pattern.dense[-1]:
        return _with_whole_rows(pattern, least_cells)
    levels = Levels(pattern)
    if least_cells > 1 and _has_small_blocks(levels, least_cells):
        return None
    blocks = levels.touched(levels.sectors(hash_slices(levels.levels)), pattern.nnz // least_cells)
    return blocks if blocks and _cells(blocks) == pattern.nnz else None


def _with_whole_rows(pattern: Pattern, least_cells: int) -> BlockPattern | None:
    """A dense last level is one sector, so its cells need not be gone through."""
    *modes, last = pattern.mode_order
    width, shape = pattern.shape[last], tuple([pattern.shape[mode] for mode in modes])
    rows = Pattern(shape, tuple(range(len(modes))), pattern.levels[:-1], pattern.nnz // width)
    if (blocks := exact_blocks(rows, -(-least_cells // width))) is None:
        return None
    grid = np.vstack([blocks.grid, np.zeros(blocks.count, np.int64)])
    whole = BlockPattern([*blocks.sectors, Sectors.of_sizes([width])], grid)
    return whole.permuted([pattern.mode_order.index(mode) for mode in range(pattern.ndim)])


def block_positions(pattern: Pattern, blocks: BlockPattern) -> Array:
    """Of each entry among the values of blocks that cover them all, in the same mode order."""
    if not pattern.nnz or not pattern.ndim:
        return np.zeros(pattern.nnz, np.int64)
    return Levels(pattern).positions(blocks)


def into_blocks(pattern: Pattern, data: Array, pads: bool) -> BlockContent:
    """The same tensor in blocks. If it `pads`, zeros fill blocks out where that saves many."""
    if not pattern.nnz or not pattern.ndim:
        return _trivial(pattern), data.copy()
    levels = Levels(pattern)
    return _filled(levels, data, _best_cover(levels, pads))


def covering_blocks(pattern: Pattern, sectors: Sequence[Sectors] | None) -> BlockPattern:
    """For a pattern with entries and modes: on given sectors if those cover it without many zeros,
    and else the blocks that `into_blocks` would fill."""
    levels = Levels(pattern)
    blocks = None if sectors is None else levels.touched(sectors, pattern.nnz)
    if blocks and _cells(blocks) <= _MOST_CELLS_ON_GIVEN_SECTORS * pattern.nnz:
        return blocks
    return _best_cover(levels, pads=True)


def _best_cover(levels: Levels, pads: bool) -> BlockPattern:
    pattern = levels.pattern
    exact = [np.unique(hashes, return_inverse=True)[1] for hashes in hash_slices(levels.levels)]
    worth = min(_ZEROS_PER_BLOCK, _SHARE_PER_BLOCK * pattern.nnz)
    best, least, tried = None, float("inf"), set()
    for labels in [*(coarser_labels(levels, exact) if pads else ()), exact]:
        sectors = levels.sectors(labels)
        if (key := tuple(mode.fingerprint for mode in sectors)) in tried:
            continue
        tried.add(key)
        blocks = levels.touched(sectors, int(min(least / worth, pattern.nnz)))
        if blocks is not None:
            zeros = _cells(blocks) - pattern.nnz
            is_lean = zeros <= (_MOST_CELLS_PER_ENTRY - 1) * pattern.nnz
            if is_lean and zeros + worth * blocks.count < least:
                best, least = blocks, zeros + worth * blocks.count
    assert best is not None
    return best


def into_sectors(pattern: Pattern, data: Array, sectors: Sequence[Sectors]) -> BlockContent:
    """As `into_blocks`, but on given sectors, unless their blocks would be mostly zeros."""
    if not pattern.nnz or not pattern.ndim:
        return _trivial(pattern, sectors), data.copy()
    if any(mode.count > 1 for mode in sectors):
        levels = Levels(pattern)
        blocks = levels.touched(sectors, pattern.nnz)
        if blocks and fills_enough(blocks, pattern.nnz):
            return _filled(levels, data, blocks)
    return into_blocks(pattern, data, pads=False)


def fills_enough(blocks: BlockPattern, entries: float) -> bool:
    """Whether so many entries make it worth keeping sectors that are given."""
    return _cells(blocks) <= _MOST_CELLS_PER_ENTRY * entries + _FREE_CELLS


def _cells(blocks: BlockPattern) -> float:
    return cell_count(blocks.sectors, blocks.grid)


def _trivial(pattern: Pattern, sectors: Sequence[Sectors] = ()) -> BlockPattern:
    """Of a pattern without entries or without modes."""
    sectors = sectors or [Sectors.of_sizes([extent]) for extent in pattern.shape]
    return BlockPattern(
        sectors, np.empty((pattern.ndim, pattern.nnz), np.int64), pattern.mode_order
    )


def _has_small_blocks(levels: Levels, least_cells: int) -> bool:
    nnz = levels.pattern.nnz
    window = max(_FEWEST_SIBLINGS, nnz // _ENTRIES_PER_SIBLING)
    entries = [int(nnz * ((number + 1) * GOLDEN_RATIO % 1)) for number in range(_SAMPLES)]
    bounds = [largest_block_at(levels.levels, levels.sizes, entry, window) for entry in entries]
    return 4 * sum(bound < least_cells for bound in bounds) >= 3 * _SAMPLES


def _filled(levels: Levels, data: Array, blocks: BlockPattern) -> BlockContent:
    values = full(blocks.nnz, 0, data.dtype)
    put(values, levels.positions(blocks), data)
    return blocks, values
