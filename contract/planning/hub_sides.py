"""Parting a product at the hubs of one index.

Around hubs, every tree of a product may have a huge step: a star's paths of two edges join all
its leaves. The hubs alone are best taken in one order and the rest in another, so each side of the
index gets a tree of its own, and the two results are added.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from fiberfuse.estimation.selection import Selection, Side
from fiberfuse.estimation.statistics import Statistics
from fiberfuse.estimation.trees import TreeLeaf
from fiberfuse.formats.keys import Array
from fiberfuse.planning.graph import Use
from fiberfuse.planning.nodes import Nodes

_FEWEST_PAIRS = 16  # that meet at the hubs, for each entry of the two factors
_HUB_RATIO = 32  # of a coordinate's entries to the mean


class Hubs(NamedTuple):
    along: str
    coordinates: bytes


def has_hubs(known: Statistics) -> bool:
    return _has_entries(known) and any(
        _crowded(known, mode)[1].max(initial=0) > _HUB_RATIO * known.nnz / known.distinct((mode,))
        for mode in range(len(known.shape))
    )


def busiest_hubs(leaves: Sequence[TreeLeaf], free: Collection[str]) -> Hubs | None:
    """Of the index at whose hubs most entries meet, if many do."""
    holders = defaultdict(list)
    for leaf in (leaf for leaf in leaves if _has_entries(leaf.statistics)):
        for mode, index in enumerate(leaf.indices):
            holders[index].append((leaf.statistics, mode))
    found = {index: _hubs_of(held) for index, held in holders.items() if len(held) > 1}
    # The rest of a free index cannot be summed away early, so a summed one is better.
    best = max(found, key=lambda i: found[i][0] / (4 if i in free else 1), default=None)
    if best is None or not found[best][0]:
        return None
    return Hubs(best, found[best][1].astype(np.int64).tobytes())


def sides_of(nodes: Nodes, leaves: Sequence[TreeLeaf], hubs: Hubs) -> list[list[TreeLeaf]]:
    """The factors at the hubs, and the factors elsewhere."""
    index, coordinates = hubs

    def on_side(leaf: TreeLeaf, inside: bool) -> TreeLeaf:
        if index not in leaf.indices or not _has_entries(leaf.statistics):
            return leaf
        count, side = len(leaf.indices), Side(leaf.indices.index(index), coordinates, inside)
        selection = Selection(leaf.node, (None,) * count, (*range(count),), side=side)
        return nodes.leaf(Use(nodes.selected(selection), leaf.indices))

    return [[on_side(leaf, inside) for leaf in leaves] for inside in (True, False)]


def _has_entries(known: Statistics) -> bool:
    return known.pattern is not None and known.is_indexed and known.nnz > 0


def _hubs_of(holders: Sequence[tuple[Statistics, int]]) -> tuple[float, Array]:
    """The pairs that meet at the hubs, in the two most crowded factors, and those coordinates.

    A hub has more pairs than the geometric mean of the fullest coordinate and a typical one.
    """
    degrees = [(*_crowded(known, mode), known, mode) for known, mode in holders]
    degrees.sort(key=lambda found: -found[1].max(initial=0))
    (first, ones, *_), (second, others, *_) = two = degrees[:2]
    common, here, there = np.intersect1d(first, second, assume_unique=True, return_indices=True)
    pairs = ones[here] * others[there]
    typical = math.prod([known.nnz / known.distinct((mode,)) for *_, known, mode in two])
    is_hub = pairs > math.sqrt(pairs.max(initial=0) * typical)
    met, entries = float(pairs[is_hub].sum()), sum([known.nnz for *_, known, _ in two])
    return met * (met > _FEWEST_PAIRS * entries), common[is_hub]


def _crowded(known: Statistics, mode: int) -> tuple[Array, Array]:
    """The coordinates that may be hubs, and their entries. A very long mode is sampled."""
    if (degrees := known.degrees(mode)) is not None:
        coordinates = np.flatnonzero(degrees > _FEWEST_PAIRS)
        return coordinates, degrees[coordinates]
    shares = known.hubs(mode)
    return np.array([*shares], np.int64), known.nnz * np.array([*shares.values()])
