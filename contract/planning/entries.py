"""Reading some entries of a pattern without a pass over all of it."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from fiberfuse.formats.keys import Array
from fiberfuse.formats.pattern import Pattern

FEWEST_GROUPS = 24  # that a sample must hold
_GOLDEN_RATIO = 0.6180339887498949
_SEARCH_COST = 16  # entries that could be written in the time of one binary search


def spans(starts: Array, counts: Array) -> Array:
    """The concatenation of range(start, start + count)."""
    ends = np.cumsum(counts)
    joined: Array = np.arange(counts.sum()) + np.repeat(starts - ends + counts, counts)
    return joined


def _parents(pos: Array, positions: Array) -> Array:
    if _SEARCH_COST * len(positions) < pos[-1]:
        return np.searchsorted(pos, positions.astype(pos.dtype), "right") - 1
    return np.repeat(np.arange(len(pos) - 1, dtype=pos.dtype), np.diff(pos)).take(positions)


def columns_at(pattern: Pattern, positions: Array, modes: Collection[int]) -> dict[int, Array]:
    """The coordinates of some entries, by mode."""
    stored, columns = pattern.mode_order, {}
    top = min((depth for depth, mode in enumerate(stored) if mode in modes), default=len(stored))
    for depth in range(len(stored) - 1, top - 1, -1):
        pos, crd = pattern.levels[depth]
        if pos is None or crd is None:
            positions, column = np.divmod(positions, pattern.shape[stored[depth]])
        else:
            column = crd.take(positions)
            if depth > top:
                positions = _parents(pos, positions)
        if stored[depth] in modes:
            columns[stored[depth]] = column
    return columns


def node_count(pattern: Pattern, depth: int) -> int:
    """In the last of the first `depth` levels."""
    count = 1
    for level, mode in zip(pattern.levels[:depth], pattern.mode_order, strict=False):
        count = count * pattern.shape[mode] if level.crd is None else len(level.crd)
    return count


def under_some_nodes(pattern: Pattern, depth: int, share: float) -> Array:
    """The entries below a share of the nodes that `node_count` counts; none if those are too few.

    There is one node from each of some equal stretches, at places that fall in with no period.
    """
    count, share = node_count(pattern, depth), min(share, 1.0)
    if count * share < FEWEST_GROUPS:
        return np.arange(0)
    stretches = np.arange(int(count * share))
    chosen = np.unique(((stretches + stretches * _GOLDEN_RATIO % 1) / share).astype(np.int64))
    bounds = np.array([chosen, chosen + 1])
    for level, mode in zip(pattern.levels[depth:], pattern.mode_order[depth:], strict=True):
        bounds = (
            bounds * pattern.shape[mode]
            if level.pos is None
            else level.pos[bounds].astype(np.int64)
        )
    return spans(bounds[0], bounds[1] - bounds[0])
