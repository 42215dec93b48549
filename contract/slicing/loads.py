"""How a term's work lies along one index, and the ranges that share it evenly."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fiberfuse.estimation.trees import Tree
from fiberfuse.formats.keys import Array
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.positions import columns_at, sampled_column
from fiberfuse.slicing.parts import ENTRIES_AT_ONCE

_SAMPLED_ENTRIES = 2**13  # enough to balance some hundred slices
_WEIGHED_COORDINATES = 2**22  # for all of a pattern's modes together


class Load(NamedTuple):
    """`weights` add up to 1, and belong to `coordinates` or else to 0, 1, 2 and so on.

    Without weights, every coordinate has the same work. A range has at most `crowding` times as
    large a share of an operand's entries as of the weights.
    """

    extent: int
    weights: Array | None = None
    coordinates: Array | None = None
    crowding: float = 1.0

    @property
    def most_parts(self) -> int:
        return self.extent if self.weights is None else int(np.count_nonzero(self.weights))

    def largest_share(self, parts: int) -> float:
        if self.weights is None:
            return -(-self.extent // parts) / max(self.extent, 1)
        return min(self.crowding * max(1 / parts, float(self.weights.max())), 1.0)

    def bounds(self, parts: int) -> tuple[int, ...]:
        """From 0 to the extent. Heavy coordinates may leave fewer parts, but never only one."""
        if self.weights is None:
            return tuple(sorted({self.extent * part // parts for part in range(parts + 1)}))
        used = np.flatnonzero(self.weights)
        starts = used[1:]
        if parts < len(used):
            weights = self.weights.take(used)
            middles = np.cumsum(weights) - weights / 2
            firsts = np.searchsorted(middles, np.arange(1, parts) / parts)
            starts = used.take(firsts.clip(1, len(used) - 1))
        if self.coordinates is not None:
            starts = self.coordinates.take(starts)
        return tuple(sorted({0, *starts.tolist(), self.extent}))


def load_along(
    index: str, extent: int, trees: Sequence[Tree], patterns: Sequence[tuple[Pattern, int]]
) -> Load:
    """From the degree vectors in the trees, or else from the patterns and modes of the index."""
    weights = np.zeros(1)
    for node in (node for tree in trees for node in tree.walk()):
        spreads = (child.size.spreads.get(index) for child in node.children)
        profiles = [s.profile.shares for s in spreads if s is not None and s.profile is not None]
        if profiles:
            pairs = _through_partner(node, index)
            if pairs is None:
                pairs = np.prod(profiles, 0, np.float64)
            # Half goes by pairs of entries that meet, and half by the entries themselves.
            for work in (pairs, np.sum(profiles, 0, np.float64)):
                weights = weights + work * (node.own_cost / max(work.sum(), 1e-300))
    if weights.any():
        weights /= weights.sum()
        for leaf in (node for tree in trees for node in tree.walk() if node.leaf is not None):
            spread = leaf.size.spreads.get(index)
            if spread is not None and spread.profile is not None:
                np.maximum(weights, spread.profile.shares, out=weights)
        return _coarse(extent, weights)
    pattern, mode = max(patterns, key=lambda held: held[0].nnz, default=(None, 0))
    if pattern is None or not pattern.nnz:
        return Load(extent)
    column = sampled_column(pattern, mode, _SAMPLED_ENTRIES)
    coordinates, counts = np.unique(column, return_counts=True)
    return Load(extent, counts / len(column), coordinates)


def _coarse(extent: int, weights: Array) -> Load:
    """Light neighbours count as one coordinate, so that a load is small whatever the extent."""
    crowding = float(weights.sum())
    weights /= crowding
    if extent <= _SAMPLED_ENTRIES:
        return Load(extent, weights, None, crowding)
    steps = np.arange(_SAMPLED_ENTRIES) / _SAMPLED_ENTRIES
    marks = np.searchsorted(weights.cumsum(), steps, "right")
    starts = np.union1d(marks, np.minimum(marks + 1, extent - 1))
    return Load(extent, np.add.reduceat(weights, starts), starts, crowding)


def _through_partner(step: Tree, index: str) -> Array | None:
    """The multiplies at each coordinate of an index that only an operand holds: a short row that
    meets a hub has far more than its degree says."""
    if len(step.children) < 2:
        return None
    own, partner = step.children[:: 1 if index in step.children[0].size.spreads else -1]
    if own.leaf is None or index in partner.size.spreads:
        return None
    pattern, spreads = own.leaf.statistics.pattern, partner.size.spreads
    shared = [
        (mode, profile.shares)
        for mode, other in enumerate(own.leaf.indices)
        if other in spreads and (profile := spreads[other].profile) is not None
    ]
    if pattern is None or not shared:
        return None
    mode = own.leaf.indices.index(index)
    skip = pattern.nnz * pattern.ndim**2 // _WEIGHED_COORDINATES | 1
    pairs = np.zeros(pattern.shape[mode])
    for start in range(0, pattern.nnz, skip * ENTRIES_AT_ONCE):
        positions = np.arange(start, min(start + skip * ENTRIES_AT_ONCE, pattern.nnz), skip)
        columns = columns_at(pattern, positions, [mode, *(m for m, _ in shared)])
        met = np.prod([shares.take(columns[m]) for m, shares in shared], 0, np.float64)
        pairs += np.bincount(columns[mode], met, len(pairs))
    return pairs
