"""What is known about one tensor: exact counts of a pattern, or only a shape and a size."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from fiberfuse.estimation.folding import folded
from fiberfuse.estimation.grids import volumes
from fiberfuse.estimation.summaries import stored_share
from fiberfuse.formats.block_pattern import BlockPattern
from fiberfuse.formats.connectivity import find_blocks
from fiberfuse.formats.keys import Array, ranks
from fiberfuse.formats.packed_blocks import PackedBlocks
from fiberfuse.formats.packed_entries import PackedEntries
from fiberfuse.formats.packing import StoredPattern
from fiberfuse.formats.pattern import CoordinatePattern, Level, Pattern
from fiberfuse.formats.positions import (
    FEWEST_GROUPS,
    columns_at,
    node_count,
    sampled_column,
    under_some_nodes,
)
from fiberfuse.formats.stretches import stretches
from fiberfuse.formats.symmetry import Symmetry
from fiberfuse.runtime.lazy import computed_once

T = TypeVar("T")

LARGEST_COUNT = 1e150  # the product of two stays finite
LONGEST_PROFILE = 2**22  # coordinates; a count for each is then as large as an operand
_EXACT_PROJECTION_NNZ = 2**18  # sorting more takes longer than the rest of planning
_FEWEST_CONNECTED_ENTRIES = 2**15  # so that a small pattern is read whole
# Entries that are sampled for hubs, and the least share that so few can tell from chance.
_HUB_SAMPLE = 2048
_LEAST_HUB_SHARE = 1 / 1024
_LINKS = 4  # entries of a sample for each line that it must connect


def occupied(cells: float, draws: float) -> float:
    """How many of the cells that many random draws are expected to hit."""
    if cells <= 0 or draws <= 0:
        return 0.0
    return draws if cells > 1e15 * draws else -cells * math.expm1(-draws / cells)


def volume(extents: Any) -> float:
    """A product that stays finite, for shapes that no machine could hold."""
    return min(math.prod(map(float, extents)), LARGEST_COUNT)


def octet_fill(level: Level) -> float:
    """About how many entries of a compressed level share a group of eight coordinates."""
    assert level.pos is not None and level.crd is not None
    samples = np.arange(1, len(level.crd), max(len(level.crd) // 4093, 1))
    apart = level.crd.take(samples) >> 3 != level.crd.take(samples - 1) >> 3
    apart |= level.pos.take(np.searchsorted(level.pos, samples.astype(level.pos.dtype))) == samples
    return min((len(samples) + 1) / (np.count_nonzero(apart) + 1), 8.0)


class Statistics:
    """A tensor known by its shape and number of entries, which are taken to lie at random.

    `mode_order` is None while the order of storage is still open. `full` holds the modes along
    which every stored fiber is complete.
    """

    pattern: Pattern | None = None
    blocks: BlockPattern | None = None  # exactly those that it has, if it is made of blocks
    symmetry: Symmetry | None = None  # of blocks. All counts but `held` are of the whole tensor.
    packed: PackedEntries | None = None  # how the caller holds it, if a run must unpack it first

    def __init__(
        self,
        shape: tuple[int, ...],
        nnz: float,
        mode_order: tuple[int, ...] | None,
        dense: bool = False,
    ) -> None:
        self.shape = shape
        self.nnz = nnz
        self.nnz_bound = nnz
        self.mode_order = mode_order
        self.dense = dense

    @property
    def is_indexed(self) -> bool:
        """Whether it carries an index for each entry."""
        return not self.dense and self.blocks is None

    @computed_once
    def folding(self) -> tuple[BlockPattern, BlockPattern]:
        assert self.blocks is not None
        return folded(self.blocks, self.symmetry)

    @computed_once
    def held(self) -> float:
        """The values that a job keeps of it."""
        if not (self.symmetry and self.blocks):
            return self.nnz
        return float(volumes(self.folding[1]).sum()) * stored_share(self.blocks)

    def with_symmetry(self, symmetry: Symmetry | None) -> Statistics:
        if self.blocks is None or symmetry == self.symmetry:
            return self
        return block_statistics(self.blocks, symmetry)

    @computed_once
    def full(self) -> tuple[int, ...]:
        return tuple(range(len(self.shape))) if self.dense else ()

    def distinct(self, modes: tuple[int, ...]) -> float:
        """The number of different coordinate tuples on some of the modes."""
        if len(modes) == len(self.shape):
            return self.nnz
        cells = volume(self.shape[mode] for mode in modes)
        return cells if self.dense else min(occupied(cells, self.nnz), self.nnz)

    def degrees(self, mode: int) -> Array | None:
        """The number of entries at each coordinate, where that is known."""
        return None

    def hubs(self, mode: int) -> dict[int, float]:
        """Some coordinates that each hold a large share of the entries, with those shares."""
        return {}

    def largest_degree(self, mode: int) -> float:
        """An upper bound on the entries that share one coordinate."""
        return min(self.nnz_bound, volume(self.shape) / max(self.shape[mode], 1))


def dense_statistics(shape: tuple[int, ...], strides: tuple[int, ...] | None = None) -> Statistics:
    order = range(len(shape))
    mode_order = sorted(order, key=lambda mode: -abs(strides[mode])) if strides else order
    return Statistics(shape, volume(shape), tuple(mode_order), dense=True)


def block_statistics(blocks: BlockPattern, symmetry: Symmetry | None = None) -> Statistics:
    nnz = float(volumes(blocks).sum()) * stored_share(blocks)
    known = Statistics(blocks.shape, nnz, blocks.mode_order)
    known.blocks, known.symmetry = blocks, symmetry or None
    return known


def pattern_statistics(pattern: StoredPattern) -> Statistics:
    if isinstance(pattern, PackedBlocks):
        return block_statistics(pattern.whole, pattern.symmetry)
    if isinstance(pattern, PackedEntries):
        return PackedStatistics(pattern)
    return PatternStatistics(pattern) if isinstance(pattern, Pattern) else block_statistics(pattern)


class PatternStatistics(Statistics):
    """Counts taken from a pattern, each at most once."""

    pattern: Pattern

    def __init__(self, pattern: Pattern) -> None:
        full = pattern.nnz > 0 and pattern.nnz == math.prod(pattern.shape)
        super().__init__(pattern.shape, float(pattern.nnz), pattern.mode_order, full)
        self.pattern = pattern

    def _once(self, key: Any, count: Callable[[], T]) -> T:
        known = self.pattern.counts
        if key not in known:
            known[key] = count()
        return known[key]  # type: ignore[no-any-return]

    @computed_once
    def full(self) -> tuple[int, ...]:
        order = self.pattern.mode_order
        depth = len(order)
        while depth and self.nnz and self.pattern.nnz % self.shape[order[depth - 1]] == 0:
            cells = math.prod(self.shape[mode] for mode in order[depth - 1 :])
            if self._prefix_count(depth - 1) * cells != self.pattern.nnz:
                break
            depth -= 1
        return order[depth:]

    def _entries_below(self, depth: int) -> Array:
        """For each node of a level, the number of values under it."""
        pattern = self.pattern
        size = node_count(pattern, depth + 1)
        bounds: Array | None = None
        below = zip(pattern.levels[depth + 1 :], pattern.mode_order[depth + 1 :], strict=True)
        for level, mode in below:
            if level.pos is not None:
                bounds = level.pos if bounds is None else level.pos.take(bounds)
            else:
                bounds = np.arange(size + 1) if bounds is None else bounds.astype(np.int64)
                bounds *= self.shape[mode]
        return np.ones(size, np.int32) if bounds is None else np.diff(bounds)

    def _prefix_count(self, depth: int) -> int:
        if depth == 0:
            return 1
        crd = self.pattern.levels[depth - 1].crd
        if crd is not None and not any(self.pattern.dense[:depth]):
            return len(crd)
        if crd is None and all(self.pattern.dense[depth - 1 :]):
            # Dense trailing levels have no gaps, and are too many cells to go through.
            extent = self.shape[self.pattern.mode_order[depth - 1]]
            return self._prefix_count(depth - 1) * extent if self.nnz else 0
        return self._once(depth, lambda: int(np.count_nonzero(self._entries_below(depth - 1))))

    def distinct(self, modes: tuple[int, ...]) -> float:
        if len(modes) == len(self.shape) or self.dense:
            return super().distinct(modes)
        modes = tuple(sorted(modes))
        if list(modes) == sorted(self.pattern.mode_order[: len(modes)]):
            return float(self._prefix_count(len(modes)))
        return self._once(modes, lambda: self._count_distinct(modes))

    def _count_distinct(self, modes: tuple[int, ...]) -> float:
        degrees = self.degrees(modes[0]) if len(modes) == 1 else None
        if degrees is not None:
            return float(np.count_nonzero(degrees))
        extents = [self.shape[mode] for mode in modes]
        if self.nnz <= _EXACT_PROJECTION_NNZ:
            return float(len(ranks(self.pattern.words(modes), extents)[0][0]))
        if len(modes) == 1:
            return super().distinct(modes)
        singles = [self.distinct((mode,)) for mode in modes]
        return max(occupied(volume(singles), self.nnz), *singles)

    def degrees(self, mode: int) -> Array | None:
        if self.dense or self.shape[mode] > min(LONGEST_PROFILE, 8 * self.nnz + 2**16):
            return None
        return self._once(("degrees", mode), lambda: self._count_degrees(mode))

    def _count_degrees(self, mode: int) -> Array:
        depth = self.pattern.mode_order.index(mode)
        crd, extent = self.pattern.levels[depth].crd, self.shape[mode]
        if not self.nnz:
            return np.zeros(extent)
        if all(self.pattern.dense[depth:]):
            return np.full(extent, self.nnz / extent)
        if crd is None:
            by_fiber = self._entries_below(depth).reshape(-1, extent)
            return np.asarray(by_fiber.sum(axis=0), np.float64)
        weights = None if depth == len(self.shape) - 1 else self._entries_below(depth)
        # bincount would copy all the coordinates to int64, and answer no signal.
        degrees = np.zeros(extent)
        for part in stretches(len(crd)):
            np.add.at(degrees, crd[part], 1.0 if weights is None else weights[part].astype(float))
        return degrees

    def hubs(self, mode: int) -> dict[int, float]:
        def count() -> dict[int, float]:
            column = sampled_column(self.pattern, mode, _HUB_SAMPLE)
            coordinates, counts = np.unique(column, return_counts=True)
            often = np.flatnonzero(counts > max(len(column) * _LEAST_HUB_SHARE, 2))
            return {int(coordinates[n]): int(counts[n]) / len(column) for n in often}

        return self._once(("hubs", mode), count)

    def largest_degree(self, mode: int) -> float:
        degrees = self.degrees(mode)
        return super().largest_degree(mode) if degrees is None else float(degrees.max(initial=0))

    def block_count(self, rows: tuple[int, ...], columns: tuple[int, ...]) -> float:
        """As a matrix, into how many independent blocks of equal size the pattern would fall."""

        def count() -> float:
            pattern = self._whole_lines(rows, columns)
            row, column = (
                ranks(pattern.words(modes), [self.shape[mode] for mode in modes])[1]
                for modes in (rows, columns)
            )
            block_of_row, (block_of_column,) = find_blocks(int(row.max()) + 1, [(row, column)])
            cells = np.bincount(block_of_row) @ np.bincount(block_of_column)
            return len(block_of_row) * len(block_of_column) / float(cells)

        return self._once((min(rows, columns), max(rows, columns)), count)

    def _whole_lines(self, rows: tuple[int, ...], columns: tuple[int, ...]) -> Pattern:
        """Enough of the rows to connect the columns as all do, or the other way round."""
        pattern, root = self.pattern, self.pattern.mode_order[0]
        across = columns if root in rows else rows
        wanted = _LINKS * volume(self.shape[mode] for mode in across) + _FEWEST_CONNECTED_ENTRIES
        if root in across or 3 * wanted > self.nnz:
            return pattern
        roots = self.distinct((root,))
        positions = under_some_nodes(
            pattern, 1, max(wanted / self.nnz, FEWEST_GROUPS / (roots - 0.5))
        )
        if not wanted / 2 < len(positions) < self.nnz / 2:
            return pattern
        found = columns_at(pattern, positions, range(pattern.ndim))
        coords = np.array([found[mode] for mode in range(pattern.ndim)], np.int64)
        return CoordinatePattern(self.shape, pattern.mode_order, coords)


class PackedStatistics(PatternStatistics):
    """The entries are unpacked when the pattern is first read, and stay so for the first run."""

    packed: PackedEntries

    def __init__(self, packed: PackedEntries) -> None:
        full = packed.nnz > 0 and packed.whole_nnz == math.prod(packed.shape)
        Statistics.__init__(self, packed.shape, packed.whole_nnz, packed.mode_order, full)
        self.packed = packed

    @computed_once
    def pattern(self) -> Pattern:  # type: ignore[override]
        self._held = self.packed.unpacked()
        return self._held.pattern
