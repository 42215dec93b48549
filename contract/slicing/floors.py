"""A lower bound on a product's entries, for hubs that are too heavy to be sampled.

Once every index that several factors share has one coordinate, the rest is a full outer product.
The bound is the largest of those: exactly so for a network without cycles.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fiberfuse.formats.keys import Array, pack, ranks, unpack
from fiberfuse.planning.statistics import LARGEST_COUNT, Statistics, volume

# Bytes for each entry: keys, their sorted copies and ranks, and then for each of its coordinates.
_RANKING, _COORDINATE = 48, 16


class _Table(NamedTuple):
    """For some coordinates of the shared indices, the result's entries that they vouch for."""

    columns: dict[str, Array]
    counts: Array


def least_entries(
    factors: Sequence[tuple[Statistics, tuple[str, ...]]], kept: Collection[str], room: float
) -> float:
    """0 if a pattern is not known, or is too large to be counted in the room."""
    extents = {i: n for known, held in factors for i, n in zip(held, known.shape, strict=True)}
    sparse = [(known, indices) for known, indices in factors if not known.dense]
    holders = Counter(index for _, indices in sparse for index in indices)
    least = volume(n for index, n in extents.items() if index in kept and index not in holders)
    tables = []
    for known, indices in sparse:
        if known.pattern is None or known.nnz * (_RANKING + _COORDINATE * len(indices)) > room:
            return 0.0
        table = _Table(
            dict(zip(indices, known.pattern.coords, strict=True)), np.ones(known.pattern.nnz)
        )
        shared = [index for index in indices if holders[index] > 1]
        table = _grouped(table, [i for i in indices if i in kept or i in shared], extents)
        tables.append(_grouped(table, shared, extents, np.add))
        room -= len(tables[-1].counts) * _COORDINATE * len(shared)
    while tables and all(len(table.counts) for table in tables):
        if len(tables) == 1:
            return min(least * float(tables[0].counts.max()), LARGEST_COUNT) * all(extents.values())
        tables = _without_a_leaf(tables, extents) or _with_a_hub_fixed(tables)
    return 0.0


def _numbered(
    columns: Sequence[Array], sizes: Sequence[int], count: int
) -> tuple[list[Array], Array]:
    return ranks(pack(columns, sizes, count), sizes)


def _grouped(
    table: _Table, indices: Sequence[str], extents: Mapping[str, int], merge: np.ufunc = np.maximum
) -> _Table:
    if len(indices) == len(table.columns):
        return table
    sizes = [extents[index] for index in indices]
    words, group = _numbered([table.columns[i] for i in indices], sizes, len(table.counts))
    counts = np.zeros(len(words[0]))
    merge.at(counts, group, table.counts)
    return _Table(dict(zip(indices, unpack(words, sizes), strict=True)), counts)


def _without_a_leaf(tables: list[_Table], extents: Mapping[str, int]) -> list[_Table] | None:
    """A table whose neighbour has all that it shares is folded into that neighbour."""
    holders = Counter(index for table in tables for index in table.columns)
    for leaf in tables:
        shared = [index for index in leaf.columns if holders[index] > 1]
        others = [table for table in tables if table is not leaf]
        for number, (columns, counts) in enumerate(others):
            if all(index in columns for index in shared):
                both = [np.concatenate([columns[i], leaf.columns[i]]) for i in shared]
                sizes = [extents[index] for index in shared]
                words, group = _numbered(both, sizes, len(counts) + len(leaf.counts))
                best = np.zeros(len(words[0]))
                np.maximum.at(best, group[len(counts) :], leaf.counts)
                counts = np.minimum(counts * best.take(group[: len(counts)]), LARGEST_COUNT)
                others[number] = _Table(columns, counts)
                return others
    return None


def _with_a_hub_fixed(tables: list[_Table]) -> list[_Table]:
    """Opens a cycle: the most widely shared index keeps only its heaviest coordinate."""
    index = Counter(i for table in tables for i in table.columns).most_common(1)[0][0]
    holders = [table for table in tables if index in table.columns]
    coordinates, group = np.unique(holders[0].columns[index], return_inverse=True)
    hub = coordinates[np.bincount(group, holders[0].counts).argmax()]
    fixed = [table for table in tables if index not in table.columns]
    for columns, counts in holders:
        rows = columns[index] == hub
        fixed.append(_Table({i: c[rows] for i, c in columns.items() if i != index}, counts[rows]))
    return fixed
