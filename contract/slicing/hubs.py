"""A lower bound on a product's entries, for hubs that estimates miss and samples cannot hold.

Once every index that several factors share has one coordinate, the rest is a full outer product.
The bound is the largest of those: exactly so for small factors in a network without cycles.
Leaving entries out can only lower it, so of a large factor only the most promising rows are kept.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fiberfuse.estimation.outlines import pattern_of
from fiberfuse.estimation.statistics import LARGEST_COUNT, Statistics, volume
from fiberfuse.formats.keys import Array, pack, ranks, unpack
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.positions import columns_at, sampled_column

KnownFactor = tuple[Statistics, tuple[str, ...]]  # no index occurs twice

# Bytes for each row: keys, their sorted copies and ranks, and then for each of its coordinates.
_RANKING, _COORDINATE = 48, 16
_FEWEST_ROWS, _MOST_ROWS = 2**11, 2**17  # that a table may be held to
_SAMPLED_ENTRIES = 2**12  # a hub that matters holds many of them
_CHANCE_REPEATS = 2  # of a light coordinate, in a sample


class _HubTable(NamedTuple):
    """For some coordinates of the shared indices, the result's entries that they vouch for."""

    columns: dict[str, Array]
    counts: Array

    def take(self, rows: Array) -> _HubTable:
        return _HubTable({i: column[rows] for i, column in self.columns.items()}, self.counts[rows])


class _SparseFactor(NamedTuple):
    """`shared` indices are also another's. `own` ones are not, and the result has them."""

    pattern: Pattern
    indices: tuple[str, ...]
    shared: list[str]
    own: list[str]


def hub_entries(
    factors: Sequence[KnownFactor], kept: Collection[str], room: float, entry_bytes: int
) -> float:
    """0 if a pattern is not known, or if no hubs are in sight whose entries could fill the room."""
    extents = {i: n for known, held in factors for i, n in zip(held, known.shape, strict=True)}
    holders = Counter(index for known, held in factors if not known.dense for index in held)
    dense_cells = volume(n for index, n in extents.items() if index in kept and not holders[index])
    sparse = []
    for known, held in factors:
        if not known.dense:
            if (pattern := pattern_of(known)) is None:
                return 0.0
            own = [index for index in held if holders[index] == 1 and index in kept]
            sparse.append(_SparseFactor(pattern, held, [i for i in held if holders[i] > 1], own))
    # Only factors with indices of their own can multiply the entries.
    ends, fitting = [factor for factor in sparse if factor.own], max(room, 0) / entry_bytes
    if (
        len(ends) < 2
        or not all(extents.values())
        or dense_cells * volume(factor.pattern.nnz for factor in ends) <= fitting
        or dense_cells * volume(_heaviest_row(end, extents) for end in ends) <= fitting / 2
    ):
        return 0.0
    return min(dense_cells * _largest_outer_product(sparse, extents, room), LARGEST_COUNT)


def _heaviest_row(factor: _SparseFactor, extents: Mapping[str, int]) -> float:
    """About the most entries that agree on all shared indices, from a sample."""
    pattern, indices, shared, own = factor
    heaviest = float(pattern.nnz)
    if shared:
        columns = {i: sampled_column(pattern, indices.index(i), _SAMPLED_ENTRIES) for i in shared}
        count = len(columns[shared[0]])
        repeats = np.bincount(_numbered(_HubTable(columns, np.ones(count)), shared, extents)[1])
        heaviest *= (repeats.max() - _CHANCE_REPEATS * (count < pattern.nnz)) / count
    return min(max(heaviest, 1.0), volume(extents[index] for index in own))


def _largest_outer_product(
    factors: Sequence[_SparseFactor], extents: Mapping[str, int], room: float
) -> float:
    row_bytes = _RANKING + _COORDINATE * max(len(factor.indices) for factor in factors)
    # Beside the finished tables stand a growing one, a stretch of entries, and their join.
    most_rows = int(min(max(room / row_bytes / (len(factors) + 3), _FEWEST_ROWS), _MOST_ROWS))
    tables: list[_HubTable] = []
    # The factors that hold the hubs come first, and show which rows of the others matter.
    for factor in sorted(factors, key=lambda factor: not factor.own):
        tables.append(_table_of(factor, tables, extents, most_rows))
    while all(len(table.counts) for table in tables):
        if len(tables) == 1:
            return float(tables[0].counts.max())
        tables = _without_a_leaf(tables, extents) or _with_a_hub_fixed(tables)
    return 0.0


def _table_of(
    factor: _SparseFactor, earlier: Sequence[_HubTable], extents: Mapping[str, int], most_rows: int
) -> _HubTable:
    """Read in stretches, keeping the rows that promise most together with the earlier tables."""
    pattern, indices, shared, own = factor
    modes = {index: indices.index(index) for index in (*shared, *own)}
    # If an index is summed, two stretches may vouch for the same entries.
    across = np.add if len(modes) == len(indices) else np.maximum
    neighbours = [other for other in earlier if not other.columns.keys().isdisjoint(shared)]
    table = _HubTable({index: np.empty(0, np.int64) for index in shared}, np.empty(0))
    for start in range(0, pattern.nnz, most_rows):
        positions = np.arange(start, min(start + most_rows, pattern.nnz))
        columns = columns_at(pattern, positions, modes.values())
        stretch = _HubTable(
            {i: columns[mode] for i, mode in modes.items()}, np.ones(len(positions))
        )
        stretch = _grouped(stretch, list(modes), extents, np.maximum, len(indices))
        stretch = _grouped(stretch, shared, extents, np.add, len(modes))
        table = _grouped(_stacked(table, stretch, shared), shared, extents, across, len(indices))
        if len(table.counts) > most_rows:
            promise = math.prod(_best_match(table, other, extents) for other in neighbours)
            order = np.argsort(-table.counts * promise, kind="stable")
            table = table.take(order[:most_rows])
    return table


def _stacked(first: _HubTable, second: _HubTable, indices: Sequence[str]) -> _HubTable:
    columns = {i: np.concatenate([first.columns[i], second.columns[i]]) for i in indices}
    return _HubTable(columns, np.concatenate([first.counts, second.counts]))


def _numbered(
    table: _HubTable, indices: Sequence[str], extents: Mapping[str, int]
) -> tuple[list[Array], Array]:
    """The distinct keys of the rows on some indices, and the number of each row's key."""
    sizes = [extents[index] for index in indices]
    return ranks(pack([table.columns[i] for i in indices], sizes, len(table.counts)), sizes)


def _grouped(
    table: _HubTable,
    indices: Sequence[str],
    extents: Mapping[str, int],
    merge: np.ufunc,
    before: int,
) -> _HubTable:
    """One row for each key on the indices. The rows were distinct on `before` indices."""
    if len(indices) == before:
        return table
    words, group = _numbered(table, indices, extents)
    counts = np.zeros(len(words[0]))
    merge.at(counts, group, table.counts)
    columns = unpack(words, [extents[index] for index in indices])
    return _HubTable(dict(zip(indices, columns, strict=True)), counts)


def _best_match(table: _HubTable, other: _HubTable, extents: Mapping[str, int]) -> Array:
    """For each row, the largest count of a row of the other table that agrees with it, or 0."""
    common = [index for index in other.columns if index in table.columns]
    words, group = _numbered(_stacked(table, other, common), common, extents)
    best = np.zeros(len(words[0]))
    np.maximum.at(best, group[len(table.counts) :], other.counts)
    return best.take(group[: len(table.counts)])


def _without_a_leaf(tables: list[_HubTable], extents: Mapping[str, int]) -> list[_HubTable] | None:
    """A table whose neighbour has all that it shares is folded into that neighbour."""
    holders = Counter(index for table in tables for index in table.columns)
    for leaf in tables:
        shared = [index for index in leaf.columns if holders[index] > 1]
        others = [table for table in tables if table is not leaf]
        for number, other in enumerate(others):
            if all(index in other.columns for index in shared):
                counts = other.counts * _best_match(other, leaf, extents)
                others[number] = other._replace(counts=np.minimum(counts, LARGEST_COUNT))
                return others
    return None


def _with_a_hub_fixed(tables: list[_HubTable]) -> list[_HubTable]:
    """Opens a cycle: the most widely shared index keeps only its heaviest coordinate."""
    index = Counter(i for table in tables for i in table.columns).most_common(1)[0][0]
    holders = [table for table in tables if index in table.columns]
    coordinates, group = np.unique(holders[0].columns[index], return_inverse=True)
    hub = coordinates[np.bincount(group, holders[0].counts).argmax()]
    fixed = [table for table in tables if index not in table.columns]
    for table in holders:
        columns, counts = table.take(table.columns[index] == hub)
        del columns[index]
        fixed.append(_HubTable(columns, counts))
    return fixed
