"""Sizes of products measured on a sample of their patterns, so that skew and locality show.

The product is expanded one factor at a time. Whenever it would grow too large, some groups of
rows are dropped and the others weigh more. Rows are grouped by the result's coordinates, so all
that would merge in the result stay together and the count of distinct entries has no bias.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fiberfuse.estimation import costs
from fiberfuse.estimation.statistics import Statistics, volume
from fiberfuse.formats.keys import Array, pack, ranks, sort_words, unpack, word_ranges
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.positions import FEWEST_GROUPS, columns_at, node_count, under_some_nodes
from fiberfuse.kernels.index.runs import spans

_ROWS = 2**15  # of a sample, which then stays in the cache
_FEWEST_ROWS = 2**12
_WORK_PER_ROW = 5e4  # nanoseconds, as estimated before any fusion, that justify one row
_LEAST_SHARE = 1 / 64  # of a pattern, or its groups may be too few
_MOST_ROWS = 2**19  # to which joins may grow it before it is thinned
_USUAL_MODES = 6  # the rows of so many are part of costs.SAMPLED_ESTIMATE
_HUB_ENTRIES = 256  # the square of a shorter fiber cannot swamp a sample
# Of the memory limit, for each row of a sample and each entry of a pattern that is read.
_ROW_BYTES = 256
_ENTRY_BYTES = 64


class _Factor(NamedTuple):
    pattern: Pattern
    indices: tuple[str, ...]


class _Rows(NamedTuple):
    columns: dict[str, Array]
    weights: Array
    exact: bool

    def take(self, chosen: Array) -> _Rows:
        columns = {index: column.take(chosen) for index, column in self.columns.items()}
        return _Rows(columns, self.weights.take(chosen), self.exact)


def _columns_at(factor: _Factor, positions: Array, wanted: Collection[str]) -> dict[str, Array]:
    columns = columns_at(factor.pattern, positions, [*map(factor.indices.index, wanted)])
    return {factor.indices[mode]: column for mode, column in columns.items()}


class _Lookup:
    """A pattern's entries by their coordinates on some modes. `order` has them sorted so."""

    def __init__(self, pattern: Pattern, modes: tuple[int, ...]) -> None:
        extents = [pattern.shape[mode] for mode in modes]
        (self.keys,), self.order = sort_words(pattern.words(modes))
        self.bounds: Array | None = None
        self.is_distinct = len(modes) == pattern.ndim
        if volume(extents) <= 2 * pattern.nnz + _ROWS:
            counts = np.bincount(self.keys, minlength=math.prod(extents))
            self.keys, self.bounds = self.keys[:0].copy(), np.append(0, np.cumsum(counts))

    def find(self, wanted: Array) -> tuple[Array, Array]:
        """Where each key's entries start in the order, and how many they are."""
        if self.bounds is not None:
            starts = self.bounds.take(wanted)
            return starts, self.bounds.take(wanted + 1) - starts
        # Searches in rising order stay in the cache.
        (rising,), moves = sort_words([wanted])
        found = np.empty((2, len(wanted)), np.int64)
        places = slice(None) if moves is None else moves
        found[0, places] = starts = np.searchsorted(self.keys, rising)
        if self.is_distinct:
            found[1, places] = self.keys.take(starts, mode="clip") == rising
        else:
            found[1, places] = np.searchsorted(self.keys, rising, "right") - starts
        return found[0], found[1]


class Sampler:
    """Keeps the lookups that it has built, for the length of one planning."""

    def __init__(self, memory_limit: float, care: int) -> None:
        """`care` multiplies the size of the samples."""
        self.effort = 0.0  # nanoseconds so far, as counted
        self._fewest_groups = FEWEST_GROUPS * care
        self._most_rows = int(min(_MOST_ROWS * care, memory_limit / _ROW_BYTES))
        self._rows = self._usual_rows = min(_ROWS * care, self._most_rows // 4)
        self._entries_left = memory_limit / _ENTRY_BYTES
        self._lookups: dict[tuple[Pattern, tuple[int, ...]], _Lookup] = {}
        self._firsts: dict[tuple[_Factor, frozenset[str], int], _Rows | None] = {}

    def scale_to(self, work: float, entries: float) -> None:
        """Take smaller samples from now on if the work and the factors are small."""
        rows = max(work / _WORK_PER_ROW, entries * _LEAST_SHARE, _FEWEST_ROWS)
        self._rows = min(1 << round(math.log2(min(rows, _MOST_ROWS))), self._usual_rows)

    def reading_effort(
        self, factors: Sequence[tuple[Statistics, tuple[str, ...]]], kept: Collection[str]
    ) -> float:
        """Of the passes over whole patterns, and the long rows, that a sample is sure to need."""
        read = {pattern for pattern, _ in self._lookups}
        rows = min(self._rows, *(known.nnz for known, _ in factors))
        modes = max(len(indices) for _, indices in factors)
        return rows * max(modes - _USUAL_MODES, 0) * costs.SAMPLED_ENTRY + sum(
            self._pass_effort(_Factor(known.pattern, indices), kept)
            for known, indices in factors
            if known.pattern and not known.dense and known.pattern not in read
        )

    def _pass_effort(self, factor: _Factor, kept: Collection[str]) -> float:
        nnz, nodes = factor.pattern.nnz, node_count(factor.pattern, _kept_depth(factor, kept))
        return nnz * costs.SAMPLED_ENTRY * (nodes * self._rows < FEWEST_GROUPS * nnz)

    def nnz(
        self, factors: Sequence[tuple[Statistics, tuple[str, ...]]], kept: Collection[str]
    ) -> float | None:
        """The entries of the product once all but `kept` is summed; None if it cannot be told."""
        self.effort += costs.SAMPLED_ESTIMATE
        if self._rows < FEWEST_GROUPS:
            return None
        extents: dict[str, int] = {}
        sparse = []
        for statistics, indices in factors:
            extents.update(zip(indices, statistics.shape, strict=True))
            if not statistics.nnz:
                return 0.0
            if statistics.dense:
                continue
            if statistics.pattern is None or statistics.nnz > self._entries_left:
                return None
            sparse.append(_Factor(statistics.pattern, indices))
        held = {index for factor in sparse for index in factor.indices}
        total = volume(
            size for index, size in extents.items() if index in kept and index not in held
        )
        for component in _components(sparse):
            count = self._count(component, kept, extents)
            if count is None:
                return None
            total *= count
        return total

    def _count(
        self, factors: list[_Factor], kept: Collection[str], extents: Mapping[str, int]
    ) -> float | None:
        def kept_cells(factor: _Factor) -> float:
            cells = volume(extents[index] for index in factor.indices if index in kept)
            return min(cells, factor.pattern.nnz)

        widest = max(factors, key=kept_cells)
        if not any(index in kept for index in widest.indices):
            return 1.0
        # A selective factor is best followed exactly; otherwise start where there are most groups.
        smallest = min(factors, key=lambda factor: factor.pattern.nnz)
        if smallest is not widest and self._stays_small(smallest, factors, extents):
            count = self._expand(smallest, factors, kept, extents, sampling=False)
            if count is not None:
                return count
        return self._expand(widest, factors, kept, extents, sampling=True)

    def _stays_small(
        self, first: _Factor, factors: list[_Factor], extents: Mapping[str, int]
    ) -> bool:
        """Whether the whole product might fit in a sample, were its entries to lie at random."""
        rows, bound = float(first.pattern.nnz), set(first.indices)
        waiting = [factor for factor in factors if factor is not first]
        while waiting and rows <= self._rows:
            factor = min(waiting, key=lambda factor: _fan_out(factor, bound, extents))
            rows *= _fan_out(factor, bound, extents)[1]
            bound.update(factor.indices)
            waiting = [other for other in waiting if other is not factor]
        return max(rows, 4 * first.pattern.nnz) <= self._rows

    def _expand(
        self,
        first: _Factor,
        factors: list[_Factor],
        kept: Collection[str],
        extents: Mapping[str, int],
        sampling: bool,
    ) -> float | None:
        waiting = [factor for factor in factors if factor is not first]
        key = first, frozenset(first.indices).intersection(kept), self._rows
        if key not in self._firsts:
            self.effort += self._pass_effort(first, kept)
            self._firsts[key] = _first_rows(*key, self._most_rows)
        return self._follow(self._firsts[key], waiting, kept, extents, sampling)

    def _follow(
        self,
        rows: _Rows | None,
        waiting: list[_Factor],
        kept: Collection[str],
        extents: Mapping[str, int],
        sampling: bool,
        chosen: _Factor | None = None,
    ) -> float | None:
        """What the rows add up to after the waiting factors, of which a `chosen` one is first."""
        unseen = 0.0  # what a sample that comes to nothing may have missed
        while rows is not None:
            needed = {*kept, *(index for factor in waiting for index in factor.indices)}
            self.effort += len(rows.weights) * costs.SAMPLED_ROW
            rows = _merged(rows, needed, extents)
            if not waiting or not len(rows.weights):
                return float(rows.weights.sum()) or unseen * (not rows.exact)
            bound = rows.columns
            unseen = float(rows.weights.mean()) / 2
            factor = chosen or min(waiting, key=lambda other: _fan_out(other, bound, extents))
            if (found := self._matches(factor, rows)) is None:
                return None
            starts, counts, order = found
            if not chosen and (ways := self._round_hubs(rows, counts, factor, waiting, kept)):
                parts = [self._follow(x, waiting, kept, extents, sampling, way) for x, way in ways]
                return None if None in parts else sum(filter(None, parts))
            waiting, chosen = [other for other in waiting if other is not factor], None
            if not waiting and all(index in kept for index in (*bound, *factor.indices)):
                return float((rows.weights * counts).sum()) or unseen * (not rows.exact)
            if counts.sum() > self._rows:
                later = (i for other in (factor, *waiting) for i in other.indices if i not in bound)
                grows = any(index in kept for index in later)
                rows = self._thinned(rows, counts, kept, extents, grows) if sampling else None
                if rows is None:
                    break
                counts = counts * (rows.weights > 0)
            positions = spans(starts, counts)
            rows = rows.take(np.repeat(np.arange(len(counts)), counts))
            new = [index for index in factor.indices if index not in bound]
            rows.columns.update(
                _columns_at(factor, positions if order is None else order.take(positions), new)
            )
        return None

    def _matches(self, factor: _Factor, rows: _Rows) -> tuple[Array, Array, Array | None] | None:
        """Where each row's entries of the factor start in an order, their count, and that order."""
        bound = rows.columns
        modes = tuple(m for m in factor.pattern.mode_order if factor.indices[m] in bound)
        sizes = [factor.pattern.shape[mode] for mode in modes]
        if len(word_ranges(sizes)) > 1:
            return None
        lookup = self._lookup(factor.pattern, modes)
        (wanted,) = pack([bound[factor.indices[m]] for m in modes], sizes, len(rows.weights))
        return *lookup.find(wanted), lookup.order

    def _round_hubs(
        self,
        rows: _Rows,
        counts: Array,
        factor: _Factor,
        waiting: Sequence[_Factor],
        kept: Collection[str],
    ) -> list[tuple[_Rows, _Factor]]:
        """Where two factors close a cycle, each row takes the one with fewer entries for it, as
        the kernels do. Only rows that are groups of their own may part."""
        bound, new = rows.columns.keys(), {*factor.indices} - rows.columns.keys()
        if counts.max() < _HUB_ENTRIES or not all(index in kept for index in bound):
            return []
        for rival in waiting:
            closes = rival is not factor and new & {*rival.indices} and bound & {*rival.indices}
            if closes and (found := self._matches(rival, rows)):
                turning = found[1] < counts
                if 2 * counts[turning].sum() > counts.sum():
                    sides = (np.flatnonzero(turning), rival), (np.flatnonzero(~turning), factor)
                    return [(rows.take(side), way) for side, way in sides]
        return []

    def _thinned(
        self,
        rows: _Rows,
        counts: Array,
        kept: Collection[str],
        extents: Mapping[str, int],
        grows: bool,
    ) -> _Rows | None:
        """Give weight 0 to most groups. A group's chance follows what it may add, for its work.

        If the result `grows` by further indices, a group adds about as much as it works. Otherwise
        it adds one entry at most.
        """
        indices = [index for index in rows.columns if index in kept]
        sizes = [extents[index] for index in indices]
        group = ranks(pack([rows.columns[i] for i in indices], sizes, len(counts)), sizes)[1]
        work = np.bincount(group, counts)
        weights = np.empty(len(work))
        weights[group] = rows.weights
        worth = weights * (work if grows else work > 0)
        importance = worth / np.sqrt(np.maximum(work, 1))
        group_work = (importance * work).sum() / importance.sum()
        groups = max(
            self._rows / group_work, min(self._fewest_groups, self._most_rows / 2 / group_work), 6
        )
        scale = groups / importance.sum()
        chance = np.minimum(importance * scale, 1.0)
        # Even steps through the groups in the order of their work cover every kind of group.
        by_work = np.argsort(np.minimum(np.sqrt(work), 2**15).astype(np.uint16), kind="stable")
        steps = np.floor(np.cumsum(chance.take(by_work)) + 0.5)
        chosen = by_work[np.diff(steps, prepend=0.0) > 0]
        if work.take(chosen).sum() > self._most_rows:
            return None
        gain = np.zeros(len(work))
        gain[chosen] = 1 / chance.take(chosen)
        gain *= worth.sum() / (gain * worth).sum()  # so that the sample gives this known total
        return _Rows(rows.columns, rows.weights * gain.take(group), False)

    def _lookup(self, pattern: Pattern, modes: tuple[int, ...]) -> _Lookup:
        if (pattern, modes) not in self._lookups:
            self._lookups[pattern, modes] = _Lookup(pattern, modes)
            self.effort += pattern.nnz * costs.SAMPLED_ENTRY
            self._entries_left -= pattern.nnz / 4  # what stays of the bytes that building it took
        return self._lookups[pattern, modes]


def _components(factors: list[_Factor]) -> list[list[_Factor]]:
    components: list[tuple[set[str], list[_Factor]]] = []
    for factor in factors:
        indices, members, apart = set(factor.indices), [factor], []
        for other in components:
            if other[0].isdisjoint(factor.indices):
                apart.append(other)
            else:
                indices |= other[0]
                members += other[1]
        components = [*apart, (indices, members)]
    return [members for _, members in components]


def _fan_out(
    factor: _Factor, bound: Collection[str], extents: Mapping[str, int]
) -> tuple[bool, float]:
    shared = [extents[index] for index in factor.indices if index in bound]
    return not shared, factor.pattern.nnz / volume(shared)


def _kept_depth(factor: _Factor, kept: Collection[str]) -> int:
    """How many of the first levels are kept, so that a node of the last holds whole groups."""
    stored = [factor.indices[mode] for mode in factor.pattern.mode_order]
    return next((depth for depth, index in enumerate(stored) if index not in kept), len(stored))


def _under_some_nodes(factor: _Factor, kept: Collection[str], share: float) -> Array:
    return under_some_nodes(factor.pattern, _kept_depth(factor, kept), share)


def _in_some_groups(factor: _Factor, kept: Collection[str], share: float) -> Array:
    """The entries whose kept coordinates hash to a small number."""
    modes = [mode for mode in factor.pattern.mode_order if factor.indices[mode] in kept]
    mixed: Array = np.zeros(1, np.uint64)
    for word in factor.pattern.words(modes):
        mixed = np.add(word.view(np.uint64), mixed, out=word.view(np.uint64))
        mixed *= np.uint64(0x9E3779B97F4A7C15)
    return np.flatnonzero(mixed < np.uint64(share * 2**64))


def _first_rows(factor: _Factor, kept: Collection[str], rows: int, most_rows: int) -> _Rows | None:
    """All of a small factor, or an even share of the groups of a large one."""
    pattern = factor.pattern
    for choose in (_under_some_nodes, _in_some_groups) if pattern.nnz > 3 * rows else ():
        positions = choose(factor, kept, rows / pattern.nnz)
        # A share far from the intended one shows that the groups are too few or too unequal.
        if rows / 1.5 <= len(positions) <= rows * 1.5:
            weights = np.full(len(positions), pattern.nnz / len(positions))
            return _Rows(_columns_at(factor, positions, factor.indices), weights, False)
    if pattern.nnz > most_rows:
        return None
    return _Rows(dict(zip(factor.indices, pattern.coords, strict=True)), np.ones(pattern.nnz), True)


def _merged(rows: _Rows, needed: Collection[str], extents: Mapping[str, int]) -> _Rows:
    indices = [index for index in rows.columns if index in needed]
    if len(indices) == len(rows.columns):
        return rows
    sizes = [extents[index] for index in indices]
    words, group = ranks(pack([rows.columns[i] for i in indices], sizes, len(rows.weights)), sizes)
    weights = np.empty(len(words[0]))
    weights[group] = rows.weights
    return _Rows(dict(zip(indices, unpack(words, sizes), strict=True)), weights, rows.exact)
