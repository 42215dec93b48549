"""The part of an operand inside a range on each mode, taken with little memory."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from fiberfuse.execution.jobs import Operand
from fiberfuse.formats.keys import Array, pack, sort_words
from fiberfuse.formats.pattern import DENSE, CoordinatePattern, Pattern, compressed
from fiberfuse.formats.tensor import SparseTensor, wrap

Ranges = Sequence[range | None]

ENTRIES_AT_ONCE = 2**14


def part_of(operand: Operand, ranges: Ranges) -> Operand:
    """Ranges beyond the operand's modes add modes of extent 1. Values are views if they can be."""
    added = len(ranges) - operand.ndim
    if not isinstance(operand, SparseTensor):
        cuts = [slice(None) if cut is None else as_slice(cut) for cut in ranges[: operand.ndim]]
        view: Array = operand[(*cuts, ..., *[None] * added)]
        return view
    pattern, places = pattern_part(operand.pattern, ranges[: operand.ndim])
    if added:
        pattern = with_unit_modes(pattern, added)
    return operand if pattern is operand.pattern else wrap(pattern, operand.data[places])


def as_slice(cut: range) -> slice:
    if not cut:
        return slice(0, 0)
    return slice(cut.start, cut.stop if cut.stop >= 0 else None, cut.step)


def with_unit_modes(pattern: Pattern, count: int) -> Pattern:
    order = (*pattern.mode_order, *range(pattern.ndim, pattern.ndim + count))
    levels = (*pattern.levels, *[DENSE] * count)
    return Pattern(pattern.shape + (1,) * count, order, levels, pattern.nnz, pattern.borrowed)


def pattern_part(pattern: Pattern, ranges: Ranges) -> tuple[Pattern, slice | Array]:
    """The part, and where its entries are among the pattern's."""
    cuts = {
        mode: cut
        for mode, cut in enumerate(ranges)
        if cut is not None and cut != range(pattern.shape[mode])
    }
    start, stop = 0, pattern.nnz
    if not cuts:
        return pattern, slice(start, stop)
    top = cuts.get(pattern.mode_order[0])
    if top and top.step == 1:
        del cuts[pattern.mode_order[0]]
        pattern, start = _subtrees(pattern, top)
    if not cuts:
        return pattern, slice(start, start + pattern.nnz)
    pattern, places = _filtered(pattern, cuts)
    return pattern, places + start


def _subtrees(pattern: Pattern, cut: range) -> tuple[Pattern, int]:
    """A cut of the first level, which reads nothing outside it, and its first entry's position."""
    top = pattern.mode_order[0]
    shape = (*pattern.shape[:top], len(cut), *pattern.shape[top + 1 :])
    if isinstance(pattern, CoordinatePattern):
        start, stop = _span(pattern.coords[top], cut)
        coords = pattern.coords[:, start:stop].copy()
        coords[top] -= cut.start
        return CoordinatePattern(shape, pattern.mode_order, coords), start
    crd = pattern.levels[0].crd
    start, stop, levels = cut.start, cut.stop, [DENSE]
    if crd is not None:
        start, stop = _span(crd, cut)
        shifted = crd[start:stop].astype(np.int64) - cut.start
        levels = [compressed(np.array([0, stop - start]), shifted)]
    for mode, (pos, crd) in zip(pattern.mode_order[1:], pattern.levels[1:], strict=True):
        if pos is None or crd is None:
            start, stop = start * shape[mode], stop * shape[mode]
            levels.append(DENSE)
        else:
            pos = pos[start : stop + 1]
            start, stop = int(pos[0]), int(pos[-1])
            levels.append(compressed(pos - start, crd[start:stop]))
    return Pattern(shape, pattern.mode_order, tuple(levels), stop - start), start


def _span(coordinates: Array, cut: range) -> tuple[int, int]:
    # numpy.searchsorted would convert the whole array to the bounds' dtype.
    return bisect_left(coordinates, cut.start, key=int), bisect_left(coordinates, cut.stop, key=int)


def _filtered(pattern: Pattern, cuts: dict[int, range]) -> tuple[Pattern, Array]:
    order = pattern.mode_order
    shape = tuple(len(cuts[m]) if m in cuts else n for m, n in enumerate(pattern.shape))
    extents = [shape[mode] for mode in order]
    nothing = np.empty(0, np.int64)
    found = [(nothing, *pack([nothing] * len(order), extents, 0))]
    for start in range(0, pattern.nnz if all(shape) else 0, ENTRIES_AT_ONCE):
        stretch = np.arange(start, min(start + ENTRIES_AT_ONCE, pattern.nnz))
        places, columns = entries_inside(pattern, stretch, cuts)
        if len(places):
            found.append((places, *pack([columns[mode] for mode in order], extents, len(places))))
    places, *words = map(np.concatenate, zip(*found, strict=True))
    del found
    words, moves = sort_words(words)  # only a negative step upsets the order
    part = Pattern.from_sorted_words(shape, order, words, [False] * len(order))
    return part, places if moves is None else places.take(moves)


def entries_inside(
    pattern: Pattern, places: Array, cuts: dict[int, range]
) -> tuple[Array, dict[int, Array]]:
    """Those of some rising positions that lie inside the cuts, and their coordinates there."""
    nodes = places
    columns: dict[int, Array] = {}
    for depth, mode in reversed(list(enumerate(pattern.mode_order))):
        pos = None
        if isinstance(pattern, CoordinatePattern):
            column = pattern.coords[mode].take(nodes)
        else:
            pos, crd = pattern.levels[depth]
            if crd is None:
                nodes, column = np.divmod(nodes, pattern.shape[mode])
            else:
                column = crd.take(nodes).astype(np.int64)
        columns[mode] = column
        if mode in cuts:
            columns[mode], inside = _within(column, cuts[mode])
            places, nodes = places.take(inside), nodes.take(inside)
            columns = {other: column.take(inside) for other, column in columns.items()}
        if pos is not None and depth and len(nodes):
            nodes = _parents(pos, nodes)
    return places, columns


def _within(column: Array, cut: range) -> tuple[Array, Array]:
    """Each coordinate's place in the range, and which of them have one."""
    column = column - cut.start
    if cut.step != 1:
        column, remainder = np.divmod(column, cut.step)
        column[remainder != 0] = -1
    return column, np.flatnonzero(column.view(np.uint64) < len(cut))


def _parents(pos: Array, nodes: Array) -> Array:
    low, high = int(nodes[0]), int(nodes[-1])
    if high - low > 4 * len(nodes):
        return np.searchsorted(pos, nodes.astype(pos.dtype), "right") - 1
    first, last = np.searchsorted(pos, np.array([low, high], pos.dtype), "right") - 1
    sizes = np.diff(pos[first : last + 2].clip(low, high + 1))
    return np.repeat(np.arange(first, last + 1), sizes).take(nodes - low)
