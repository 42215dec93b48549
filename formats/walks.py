"""Finding the entries with wanted coordinates. Only the fibers that lead to them are visited."""

import contextlib
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from fiberfuse.formats.keys import Array, sort_words
from fiberfuse.formats.pattern import Level, Pattern
from fiberfuse.formats.positions import is_among
from fiberfuse.formats.stretches import arange, concatenate, stretches, take
from fiberfuse.formats.subscripts import Wanted
from fiberfuse.kernels.index.runs import spans

# Rising positions in one level. A range has step 1.
Nodes: TypeAlias = range | Array

# In units of one coordinate scanned: to trace an entry back to the root, and to sort one.
_TRACING_COST = 20
_SORTING_COST = 24
_FEWEST_REORDERED = 2**12  # entries; a scan of fewer is lost in the cost of the call
_MOST_REORDERINGS = 2  # of one pattern, each about twice its size


class Reordering(NamedTuple):
    """The same entries in another mode order, and the position of each in the original."""

    pattern: Pattern
    origins: Array | None


def best_order(pattern: Pattern, wanted: Sequence[Wanted]) -> Reordering:
    """The pattern itself, or a kept copy that has the narrowly selected modes on top."""
    if pattern.nnz >= _FEWEST_REORDERED:
        kept = pattern.reorderings.get(_order_for(pattern, wanted))
        if isinstance(kept, Reordering):
            return kept
    return Reordering(pattern, None)


def _order_for(pattern: Pattern, wanted: Sequence[Wanted]) -> tuple[int, ...]:
    def breadth(mode: int) -> int:
        count = len(wanted[mode])
        return 0 if count == 1 else 1 if 2 * count <= pattern.shape[mode] else 2

    return tuple(sorted(pattern.mode_order, key=breadth))


def walk(pattern: Pattern, wanted: Sequence[Wanted]) -> Nodes:
    """The positions of the values whose coordinates are all wanted."""
    if not pattern.nnz or not all(map(len, wanted)):
        return range(0)
    nodes: Nodes = range(1)
    scanned = 0
    for mode, level in zip(pattern.mode_order, pattern.levels, strict=True):
        nodes, count = children(level, pattern.shape[mode], nodes, wanted[mode])
        scanned += count
    # A copy of a mapped file's indices might not fit in memory.
    if scanned and pattern.nnz >= _FEWEST_REORDERED and not pattern.borrowed:
        _charge(pattern, _order_for(pattern, wanted), scanned + _TRACING_COST * len(nodes))
    return nodes


def positions_among(pattern: Pattern, wanted: Sequence[Wanted]) -> Array:
    """Those of a walk in the best order, so they need not rise."""
    source, origins = best_order(pattern, wanted)
    positions = as_array(walk(source, wanted))
    return positions if origins is None else take(origins, positions)


def _charge(pattern: Pattern, order: tuple[int, ...], cost: int) -> None:
    """Sort a copy once the scans that it would have spared have cost as much as the sort."""
    kept = pattern.reorderings
    spent = kept.get(order, 0)
    if order == pattern.mode_order or not isinstance(spent, int):
        return
    kept[order] = spent + cost
    if spent + cost < _SORTING_COST * pattern.nnz:
        return
    copies = [key for key, value in kept.copy().items() if isinstance(value, Reordering)]
    if len(copies) >= _MOST_REORDERINGS:
        kept[copies[0]] = 0
    kept[order] = 0
    with contextlib.suppress(MemoryError):
        words, origins = sort_words(pattern.words(order))
        copy = Pattern.from_sorted_words(pattern.shape, order, words, (False,) * pattern.ndim)
        del kept[order]  # so that it is the last to go
        kept[order] = Reordering(copy, origins)


def as_array(nodes: Wanted) -> Array:
    if not isinstance(nodes, range):
        return nodes
    numbers = arange(len(nodes))
    return numbers if (nodes.start, nodes.step) == (0, 1) else nodes.start + nodes.step * numbers


def children(level: Level, extent: int, nodes: Nodes, wanted: Wanted) -> tuple[Nodes, int]:
    """The wanted children of some nodes, and how many coordinates were scanned to find them."""
    if not len(nodes):
        return range(0), 0
    if isinstance(wanted, range) and wanted.step < 0:
        wanted = wanted[::-1]
    pos, crd = level
    if pos is None or crd is None:
        return _dense_children(extent, nodes, wanted), 0
    found: Nodes
    if len(nodes) == 1:
        fiber = int(pos[nodes[0]]), int(pos[nodes[0] + 1])
        bounds = int(wanted[0]), int(wanted[-1]) + 1
        found = range(*(bisect_left(crd, bound, *fiber, key=int) for bound in bounds))
        if not found or bounds[1] - bounds[0] == len(wanted):
            return found, 0
        if len(wanted) * _TRACING_COST < len(found):
            return _searched(crd, found, as_array(wanted)), 0
    elif isinstance(nodes, range):
        found = range(pos[nodes.start], pos[nodes.stop])
    else:
        starts = take(pos, nodes).astype(np.int64)
        found = spans(starts, take(pos, nodes + 1) - starts)
    if len(wanted) == extent or not len(found):
        return found, 0
    return _scanned(crd, found, wanted), len(found)


def _dense_children(extent: int, nodes: Nodes, wanted: Wanted) -> Nodes:
    if isinstance(nodes, range) and isinstance(wanted, range):
        start = nodes.start * extent + wanted.start
        if len(wanted) == extent or len(nodes) == wanted.step == 1:
            return range(start, start + len(nodes) * len(wanted))
    return np.ravel(np.add.outer(as_array(nodes) * extent, as_array(wanted)))


def _searched(crd: Array, fiber: range, wanted: Array) -> Array:
    coordinates = crd[fiber.start : fiber.stop]
    # With needles of another dtype NumPy would convert the whole fiber.
    wanted = wanted[wanted <= coordinates[-1]].astype(crd.dtype)
    places = coordinates.searchsorted(wanted)
    return np.asarray(places[coordinates[places] == wanted] + fiber.start)


def _scanned(crd: Array, nodes: Nodes, wanted: Wanted) -> Array:
    pieces = []
    for part in stretches(len(nodes)):
        some = nodes[part]
        if isinstance(some, range):
            pieces.append(
                np.flatnonzero(is_among(wanted, crd[some.start : some.stop])) + some.start
            )
        else:
            pieces.append(some[is_among(wanted, crd.take(some))])
    return concatenate(pieces)
