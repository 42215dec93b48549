"""Subscripts: single entries and slices."""

import operator
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from fiberfuse.errors import CoordinateError, OperandTypeError
from fiberfuse.formats.assembly import assemble
from fiberfuse.formats.keys import Array
from fiberfuse.formats.layouts import Layout, layout_of
from fiberfuse.formats.limits import checked_shape
from fiberfuse.formats.pattern import Content, Level, Pattern
from fiberfuse.formats.stretches import select, stretches, take

# An int picks one coordinate of a mode, a range keeps several, and None adds a mode.
Subscripts: TypeAlias = list[int | range | None]

_ENTRIES_PER_CHUNK = 4096


def parse(key: Any, shape: tuple[int, ...]) -> tuple[int, ...] | Subscripts:
    """The point that `key` names, as a tuple, or else the slice, as a list."""
    items = key if isinstance(key, tuple) else (key,)
    if len(items) == len(shape):
        for item, extent in zip(items, shape, strict=True):
            if type(item) is not int or not 0 <= item < extent:
                break
        else:
            return items
    named = sum(item is not None and item is not Ellipsis for item in items)
    ellipses = [at for at, item in enumerate(items) if item is Ellipsis]
    if named > len(shape):
        raise CoordinateError(f"{named} subscripts are too many for shape {shape}")
    if len(ellipses) > 1:
        raise CoordinateError("a subscript may have only one ellipsis")
    at = ellipses[0] if ellipses else len(items)
    modes = enumerate(shape)
    subscripts = [
        None if item is None else _resolve(item, *next(modes))
        for item in (*items[:at], *[slice(None)] * (len(shape) - named), *items[at + 1 :])
    ]
    point = tuple(item for item in subscripts if isinstance(item, int))
    return point if len(point) == len(subscripts) else subscripts


def _resolve(item: Any, mode: int, extent: int) -> int | range:
    try:
        if isinstance(item, slice):
            kept = range(extent)[item]
            # A step that is never taken may be too large for int64.
            return kept if len(kept) > 1 else range(kept.start, kept.start + len(kept))
        # NumPy reads True as a mask, not as 1.
        coordinate = None if isinstance(item, bool) else operator.index(item)
    except TypeError:
        coordinate = None
    except ValueError:
        raise CoordinateError(f"the slice of mode {mode} has step 0") from None
    if coordinate is None:
        raise OperandTypeError(
            f"a subscript must be an integer, a slice of integers, ... or None, not {item!r}"
        )
    if not -extent <= coordinate < extent:
        raise CoordinateError(f"index {coordinate} is outside mode {mode}, of extent {extent}")
    return coordinate % extent


def sliced(pattern: Pattern, data: Array, subscripts: Subscripts) -> Content:
    """A copy of a slice. Only the fibers that lead into it are visited."""
    wanted = [
        range(item, item + 1) if isinstance(item, int) else item
        for item in subscripts
        if item is not None
    ]
    positions, found = _walk(pattern, wanted)
    extents: list[int] = []
    columns, new_modes = [], []
    source: dict[int, int] = {}  # from a mode that is kept to its number in the result
    modes = iter(range(pattern.ndim))
    for item in subscripts:
        if item is None:
            new_modes.append(len(extents))
            extents.append(1)
            columns.append(np.zeros(len(positions), np.int32))
            continue
        mode = next(modes)
        if isinstance(item, range):
            source[mode] = len(extents)
            extents.append(len(item))
            columns.append(found[mode])
    layout = layout_of(pattern)
    if not len(extents) == len(source) == pattern.ndim:
        order = (*new_modes, *(source[mode] for mode in pattern.mode_order if mode in source))
        layout = Layout(order, (False,) * len(order), layout.coo)
    return assemble(checked_shape(extents), layout, columns, take(data, positions))


def _walk(pattern: Pattern, wanted: list[range]) -> tuple[Array, dict[int, Array]]:
    """The positions of the values inside the ranges, and by mode their places in the range."""
    if not pattern.nnz or not all(wanted):
        nothing = np.empty(0, np.int64)
        return nothing, dict.fromkeys(range(pattern.ndim), nothing)
    positions = np.zeros(1, np.int64)
    steps = []
    for mode, level in zip(pattern.mode_order, pattern.levels, strict=True):
        positions, parents, places = _children(level, pattern.shape[mode], positions, wanted[mode])
        steps.append((mode, parents, places))
    columns = {}
    nodes: Array | slice = slice(None)
    for mode, parents, places in reversed(steps):
        columns[mode] = places[nodes]
        nodes = parents[nodes]
    return positions, columns


def _children(
    level: Level, extent: int, positions: Array, wanted: range
) -> tuple[Array, Array, Array]:
    """For each wanted child of `positions`: its position, its parent's number, its place."""
    pos, crd = level
    if not len(positions):
        return positions, positions, positions
    if pos is None or crd is None:
        parents, places = np.divmod(np.arange(len(positions) * len(wanted)), len(wanted))
        return positions[parents] * extent + wanted.start + places * wanted.step, parents, places
    lowest, highest = sorted((wanted[0], wanted[-1]))
    starts, stops = pos[positions].astype(np.int64), pos[positions + 1].astype(np.int64)
    if len(positions) == 1:
        starts[0], stops[0] = (
            bisect_left(crd, bound, starts[0], stops[0], key=int) for bound in (lowest, highest + 1)
        )
    counts = stops - starts
    parents = np.repeat(np.arange(len(positions)), counts)
    children = np.arange(len(parents)) + (stops - counts.cumsum())[parents]
    places = take(crd, children).astype(np.int64)
    inside = (lowest <= places) & (places <= highest)
    places -= wanted.start
    if wanted.step != 1:
        for part in stretches(len(places)):
            places[part], rest = np.divmod(places[part], wanted.step)
            inside[part] &= rest == 0
    return select(children, inside), select(parents, inside), select(places, inside)


def entries(coords: Array, data: Array) -> Iterator[tuple[tuple[int, ...], Any]]:
    for start in range(0, len(data), _ENTRIES_PER_CHUNK):
        chunk = slice(start, start + _ENTRIES_PER_CHUNK)
        yield from zip(map(tuple, coords[:, chunk].T.tolist()), data[chunk], strict=True)
