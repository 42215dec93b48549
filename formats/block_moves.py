"""Values moved from one pattern of blocks to another, a stretch at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fiberfuse.formats.block_cover import is_long
from fiberfuse.formats.block_pattern import BlockContent, BlockPattern, CellSums
from fiberfuse.formats.inclusions import Inclusion, numbered
from fiberfuse.formats.keys import Array
from fiberfuse.formats.sectors import Sectors
from fiberfuse.formats.stretches import full, stretches

UNIT = Sectors.of_sizes([1])


def cells_in(
    source: BlockPattern, part: BlockPattern, holders: Array, places: Sequence[Array | None]
) -> CellSums:
    """The positions of a part's cells among the source's values. The rest is as in `Inclusion`."""
    bases, strides = source.offsets.take(holders), source.strides.take(holders, axis=1)
    return CellSums.within(part, bases, strides, places)


def move(out: Array, targets: CellSums, data: Array, sources: CellSums, count: int) -> None:
    for part in stretches(count):
        out[targets.of(part)] = data.take(sources.of(part))


def common_sectors(left: BlockPattern, right: BlockPattern) -> list[Sectors] | None:
    """The coarsest that fit both. None where relating them would cost more than their entries."""
    pairs = list(zip(left.sectors, right.sectors, strict=True))
    if any(is_long(a.extent, left.nnz + right.nnz) and not a.equals(b) for a, b in pairs):
        return None
    return [ours.meet(theirs) for ours, theirs in pairs]


def combined(
    left: BlockPattern, right: BlockPattern, sectors: Sequence[Sectors], both: bool
) -> BlockPattern:
    """The cells of `both` patterns, or else of either. That is `left` itself where it can be."""
    grids = [Inclusion(pattern, sectors).whole()[0].grid for pattern in (left, right)]
    _, (ours, theirs) = numbered(sectors, *grids)
    shared = np.isin(theirs, ours)
    grid = grids[1][:, shared] if both else np.concatenate([grids[0], grids[1][:, ~shared]], axis=1)
    if grid.shape[1] == len(ours):
        return left
    return BlockPattern.of_blocks(sectors, np.ascontiguousarray(grid), left.mode_order)[0]


def values_in(target: BlockPattern, source: BlockPattern, data: Array) -> Array:
    """On another pattern, with zeros where the source has no entry. It may be `data` itself."""
    if target is source or target.fingerprint == source.fingerprint:
        return data
    sectors = [a.meet(b) for a, b in zip(source.sectors, target.sectors, strict=True)]
    ours, theirs = Inclusion(source, sectors), Inclusion(target, sectors)
    pieces, holders = ours.whole()
    homes = theirs.holders(pieces)
    kept = np.flatnonzero(homes >= 0)
    pieces = BlockPattern(sectors, pieces.grid.take(kept, axis=1), target.mode_order)
    values = full(target.nnz, 0, data.dtype)
    targets = cells_in(target, pieces, homes.take(kept), theirs.places)
    sources = cells_in(source, pieces, holders.take(kept), ours.places)
    move(values, targets, data, sources, pieces.nnz)
    return values


def reordered(pattern: BlockPattern, data: Array, mode_order: tuple[int, ...]) -> BlockContent:
    """The same blocks in a mode order. The values may be `data` itself."""
    if mode_order == pattern.mode_order:
        return pattern, data
    target = BlockPattern.of_blocks(pattern.sectors, pattern.grid, mode_order)[0]
    return target, values_in(target, pattern, data)


def with_modes(pattern: BlockPattern, modes: Sequence[Any]) -> BlockPattern:
    """Mode k is our `modes[k]`, or new if that is None. New and omitted modes have extent 1."""
    grid = np.zeros((len(modes), pattern.count), np.int64)
    for row, mode in zip(grid, modes, strict=True):
        if mode is not None:
            row[:] = pattern.grid[mode]
    new = [axis for axis, mode in enumerate(modes) if mode is None]
    order = (*new, *(modes.index(mode) for mode in pattern.mode_order if mode in modes))
    return BlockPattern([UNIT if m is None else pattern.sectors[m] for m in modes], grid, order)


def projected(pattern: BlockPattern, gone: Sequence[int]) -> tuple[BlockPattern, CellSums]:
    """The blocks once some modes have shrunk to extent 1, and each value's position in those."""
    flat = with_modes(pattern, [None if mode in gone else mode for mode in range(pattern.ndim)])
    order = list(flat.mode_order)
    count, (numbers,) = numbered([flat.sectors[mode] for mode in order], flat.grid[order])
    grid = np.empty((pattern.ndim, count), np.int64)
    grid[:, numbers] = flat.grid
    result = BlockPattern(flat.sectors, grid, flat.mode_order)
    # A table of zeros would be as long as the mode, so the strides are zeroed instead.
    strides = result.strides.take(numbers, axis=1)
    strides[list(gone)] = 0
    bases = result.offsets.take(numbers)
    return result, CellSums.within(pattern, bases, strides, [None] * pattern.ndim)
