"""How blocks lie inside those of another pattern: under finer sectors, in ranges, on diagonals."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fiberfuse.formats.block_pattern import BlockPattern
from fiberfuse.formats.keys import Array, pack, ranks
from fiberfuse.formats.positions import coordinates_at
from fiberfuse.formats.sectors import SHORT_MODE, Sectors
from fiberfuse.kernels.index.block_tables import looked_up, ranks_in_space
from fiberfuse.kernels.index.runs import matches, spans
from fiberfuse.runtime.lazy import computed_once

_SMALL_SPACE = 2**14  # of possible blocks, which are sooner gone through than sorted


class Views(NamedTuple):
    """Where each block of a pattern lies among some values. `strides` is laid out as the grid."""

    offsets: Array
    strides: Array


def compact(pattern: BlockPattern) -> Views:
    """As a tensor on this pattern stores its values."""
    return Views(pattern.offsets[:-1], pattern.strides)


def numbered(sectors: Sequence[Sectors], *grids: Array) -> tuple[int, list[Array]]:
    """How many different blocks the grids hold together, and each one's rank among them."""
    counts, blocks = [mode.count for mode in sectors], [grid.shape[1] for grid in grids]
    if found := ranks_in_space(counts, grids, _SMALL_SPACE + 8 * sum(blocks)):
        return found
    ends = np.cumsum(blocks)
    joined = grids[0] if len(grids) == 1 else np.concatenate(grids, axis=1)
    distinct, numbers = ranks(pack(list(joined), counts, int(ends[-1])), counts)
    return len(distinct[0]), [
        numbers[end - x.shape[1] : end] for x, end in zip(grids, ends, strict=True)
    ]


def distinct_blocks(
    sectors: Sequence[Sectors], grid: Array, order: tuple[int, ...] | None = None
) -> tuple[BlockPattern, Array]:
    """From blocks in any order, which may repeat. With the number that each has in the pattern."""
    if order is None:
        count, (numbers,) = numbered(sectors, grid)
    else:
        count, (numbers,) = numbered([sectors[mode] for mode in order], grid[list(order)])
    distinct = np.empty((len(grid), count), np.int64)
    distinct[:, numbers] = grid
    return BlockPattern(sectors, distinct, order), numbers


def find_blocks_in(pattern: BlockPattern, grid: Array) -> Array:
    """The number that each block of `grid` has in the pattern, or -1."""
    count, (stored, wanted) = numbered(pattern.sectors, pattern.grid, grid)
    found = np.full(count, -1)
    found[stored] = np.arange(pattern.count)
    return found.take(wanted)


class _Nesting:
    """How the sectors of a part lie in those of one mode of its source."""

    def __init__(self, old: Sectors, new: Sectors, cut: range | Array | None) -> None:
        self.old, self.new, self.cut = old, new, cut
        self.parents, self.firsts = self._located(new.starts[:-1])

    def _located(self, places: Array) -> tuple[Array, Array]:
        members = self.new.coordinates(places)
        return self.old.locate(members if self.cut is None else coordinates_at(self.cut, members))

    @computed_once
    def places(self) -> Array:
        return self._located(np.arange(self.new.extent))[1]

    @computed_once
    def steps(self) -> Array | None:
        """Between the places of each sector; None unless they are even."""
        places, starts, sizes = self.places, self.new.starts, self.new.sizes
        steps = (places.take(starts[1:] - 1) - self.firsts) // np.maximum(sizes - 1, 1)
        within = spans(np.zeros_like(sizes), sizes)
        is_even = (places == self.firsts.repeat(sizes) + within * steps.repeat(sizes)).all()
        return np.where(sizes > 1, steps, 1) if is_even else None


def _nesting(old: Sectors, new: Sectors, cut: range | Array | None) -> _Nesting | None:
    """None if nothing changes."""
    if cut is None and old.equals(new):
        return None
    if isinstance(cut, np.ndarray) or max(old.extent, new.extent) > SHORT_MODE:
        return _Nesting(old, new, cut)
    return _shared_nesting(old, new, cut)


_shared_nesting = lru_cache(256)(_Nesting)


class Inclusion:
    """Mode m of `source`, cut to `cuts[m]`, is mode `modes[m]` of a part that has `sectors`.

    Each of those sectors must lie inside one of the source's.
    """

    def __init__(
        self,
        source: BlockPattern,
        sectors: Sequence[Sectors],
        modes: Sequence[int] | None = None,
        cuts: Sequence[range | Array | None] | None = None,
    ) -> None:
        self.source, self.sectors = source, tuple(sectors)
        self.modes = range(source.ndim) if modes is None else modes
        self._nestings = [
            _nesting(old, self.sectors[mode], cut)
            for old, mode, cut in zip(
                source.sectors, self.modes, cuts or [None] * source.ndim, strict=True
            )
        ]
        # For each of the source's modes, unless nothing changes: its sector for each of the part's.
        self.parents = [None if x is None else x.parents for x in self._nestings]
        in_order = modes is None or list(modes) == list(range(source.ndim))
        self.changes_nothing = in_order and all(parents is None for parents in self.parents)

    @computed_once
    def places(self) -> list[Array | None]:
        """As `parents`: where each member of the part's sectors lies in the source's sector."""
        return [None if x is None else x.places for x in self._nestings]

    @staticmethod
    def selecting(
        source: BlockPattern, modes: Sequence[int], cuts: Sequence[range | Array | None]
    ) -> Inclusion:
        """With the sectors that the source's give the part."""
        sectors: dict[int, Sectors] = {}
        for old, mode, cut in zip(source.sectors, modes, cuts, strict=True):
            kept = np.arange(0) if cut is None else coordinates_at(cut, np.arange(len(cut)))
            new = old if cut is None else Sectors.of_labels(old.locate(kept)[0])
            sectors[mode] = sectors.get(mode, new).meet(new)
        return Inclusion(source, [sectors[mode] for mode in sorted(sectors)], modes, cuts)

    def most_blocks(self) -> float:
        """Of `whole`, without making it."""
        if self.changes_nothing:
            return self.source.count
        counts = np.ones(self.source.count)
        for old, row, parents in zip(
            self.source.sectors, self.source.grid, self.parents, strict=True
        ):
            if parents is not None:
                counts *= np.bincount(parents, minlength=old.count).take(row)
        return float(counts.sum())

    def whole(self) -> tuple[BlockPattern, Array]:
        """All blocks of the part, in no particular order, and the source's block that has each."""
        source, holders = self.source, np.arange(self.source.count)
        if self.changes_nothing:
            return source, holders
        rows: dict[int, Array] = {}
        for old, row, mode, parents in zip(
            source.sectors, source.grid, self.modes, self.parents, strict=True
        ):
            wanted = row.take(holders)
            if mode in rows:
                found = rows[mode] if parents is None else parents.take(rows[mode])
                kept = np.flatnonzero(found == wanted)
                holders, rows = holders.take(kept), {m: x.take(kept) for m, x in rows.items()}
                continue
            if parents is not None:
                kept, wanted = matches(wanted, parents, old.count)
                holders, rows = holders.take(kept), {m: x.take(kept) for m, x in rows.items()}
            rows[mode] = wanted
        grid = np.array([rows[mode] for mode in sorted(rows)], np.int64)
        return BlockPattern(self.sectors, grid.reshape(len(rows), len(holders))), holders

    def holding_sectors(self, part: BlockPattern) -> Array:
        """A part's grid in the source's sectors."""
        return looked_up(part.grid[list(self.modes)], self.parents)

    def holders(self, part: BlockPattern) -> Array:
        """For each block of a part, the source's block that has it, or -1."""
        return find_blocks_in(self.source, self.holding_sectors(part))

    def views(self, stored: Views, part: BlockPattern, holders: Array) -> Views | None:
        """Of a part's blocks among the source's values; None unless they are evenly strided."""
        offsets, old = stored.offsets.take(holders), stored.strides.take(holders, axis=1)
        if self.changes_nothing:
            return Views(offsets, old)
        strides = np.zeros(part.grid.shape, np.int64)
        for mode, nesting, stride in zip(self.modes, self._nestings, old, strict=True):
            if nesting is not None and nesting.steps is None and stride.any():
                return None
            if nesting is not None and nesting.steps is not None:
                offsets += nesting.firsts.take(part.grid[mode]) * stride
                stride = stride * nesting.steps.take(part.grid[mode])
            strides[mode] += stride
        return Views(offsets, strides)

    def positions(self, stored: Views, part: BlockPattern, holders: Array) -> Array:
        """Of each cell of a part among the source's values."""
        waiting = list(zip(self.modes, self.places, stored.strides, strict=True))
        positions, bases = None, stored.offsets.take(holders)
        while waiting or positions is None:  # once more for each further mode of a diagonal
            steps, later = np.zeros_like(part.grid), []
            tables: dict[int, Array] = {}
            for mode, places, stride in waiting:
                if mode in tables:
                    later.append((mode, places, stride))
                    continue
                starts, sizes = self.sectors[mode].starts, self.sectors[mode].sizes
                own = np.arange(starts[-1]) - np.repeat(starts[:-1], sizes)
                tables[mode], steps[mode] = own if places is None else places, stride.take(holders)
            sums = part.cell_sums(bases, steps, [tables.get(mode) for mode in range(part.ndim)])
            positions = sums if positions is None else positions + sums
            waiting, bases = later, np.zeros_like(bases)
        return positions


def cell_positions(pattern: BlockPattern, views: Views) -> Array:
    return Inclusion(pattern, pattern.sectors).positions(views, pattern, np.arange(pattern.count))


def positions_at(pattern: BlockPattern, views: Views, coords: Array) -> tuple[Array, Array]:
    """Which of some points lie in a block, and their positions among the values."""
    grid, places = np.empty_like(coords), np.empty_like(coords)
    for mode, sectors in enumerate(pattern.sectors):
        grid[mode], places[mode] = sectors.locate(coords[mode])
    blocks = find_blocks_in(pattern, grid)
    inside = np.flatnonzero(blocks >= 0)
    blocks = blocks.take(inside)
    within = (places.take(inside, axis=1) * views.strides.take(blocks, axis=1)).sum(axis=0)
    return inside, views.offsets.take(blocks) + within
