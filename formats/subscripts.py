"""What a subscript selects, by NumPy's rules: integers, slices, index arrays and masks."""

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fiberfuse.errors import CoordinateError, OperandTypeError
from fiberfuse.formats import foreign
from fiberfuse.formats.block_pattern import AnyContent, AnyPattern
from fiberfuse.formats.keys import Array, ranks, sort_words, unpack
from fiberfuse.formats.limits import checked_shape, require_memory
from fiberfuse.formats.packing import StoredPattern, unpacked
from fiberfuse.formats.stretches import select

# The coordinates of one mode that are selected: a slice's, or else sorted and distinct.
Wanted: TypeAlias = range | Array


class Gather(NamedTuple):
    """Index arrays that vary together: for each of `modes`, a coordinate for each cell of `axes`.

    Arrays that share no axis, as those of `numpy.ix_`, are never broadcast against each other.
    """

    modes: list[int]
    axes: list[int]
    columns: list[Array]


class Selection(NamedTuple):
    """A part of a tensor, which has `shape`. The tensor has modes, and the part has axes.

    `wanted` has an item for each mode, and `sliced` the axis of each mode that a slice keeps.
    A mode that is neither sliced nor gathered is held at one coordinate.
    """

    shape: tuple[int, ...]
    wanted: list[Wanted]
    sliced: dict[int, int]
    gathers: list[Gather]


class _Mask(NamedTuple):
    shape: tuple[int, ...]
    columns: Sequence[Array]  # of the true cells, in row-major order


def parse(key: Any, shape: tuple[int, ...]) -> tuple[int, ...] | Selection:
    """The point that `key` names, as a plain tuple, or else the part."""
    items = key if type(key) is tuple else tuple(key) if isinstance(key, tuple) else (key,)
    if len(items) == len(shape):
        for item, extent in zip(items, shape, strict=True):
            if type(item) is not int or not 0 <= item < extent:
                break
        else:
            return items
    read = [_read(item) for item in items]
    resolved = list(_resolved(read, shape))
    if all(type(item) is int for item in resolved):
        return tuple(resolved)
    # As in NumPy, the index arrays' axes come first if anything parts them, even an empty `...`.
    indices = [at for at, item in enumerate(read) if isinstance(item, int | np.ndarray | _Mask)]
    return _selection(resolved, shape, not indices or indices[-1] - indices[0] < len(indices))


def _read(item: Any) -> Any:
    """None, `...`, a slice, an int, an array of integers or a mask."""
    if item is None or item is Ellipsis or type(item) in (int, slice):
        return item
    if isinstance(item, np.integer):
        return int(item)
    stored: AnyContent | Array | None = None
    if isinstance(getattr(item, "pattern", None), StoredPattern):
        stored = unpacked(item.pattern, item.data)
    elif isinstance(item, list | tuple | range) or hasattr(item, "shape"):
        stored = foreign.read(item, "a subscript")
    elif hasattr(item, "__index__") and not isinstance(item, bool):  # NumPy reads True as a mask
        return operator.index(item)
    if isinstance(stored, tuple) and stored[1].dtype.kind == "b" and stored[0].ndim:
        return _sparse_mask(*stored)
    if isinstance(stored, np.ndarray):
        if stored.dtype.kind == "b" and stored.ndim:
            return _Mask(stored.shape, stored.nonzero())
        if stored.dtype.kind in "iu" or not (stored.size or isinstance(item, np.ndarray)):
            return stored if stored.ndim else int(stored)
    raise OperandTypeError(
        "a subscript must be an integer, a slice of integers, ..., None, an array of integers or "
        f"a boolean mask, not {item!r}"
    )


def _sparse_mask(pattern: AnyPattern, flags: Array) -> _Mask:
    words = [select(word, flags) for word in pattern.words(range(pattern.ndim))]
    return _Mask(pattern.shape, list(unpack(sort_words(words)[0], pattern.shape)))


def _resolved(items: list[Any], shape: tuple[int, ...]) -> Iterator[Any]:
    """None for a new axis, and for each mode a range, an int or an array inside its extent."""
    named = sum(
        len(item.shape) if isinstance(item, _Mask) else item is not None and item is not Ellipsis
        for item in items
    )
    ellipses = sum(item is Ellipsis for item in items)
    if named > len(shape):
        raise CoordinateError(f"{named} subscripts are too many for shape {shape}")
    if ellipses > 1:
        raise CoordinateError("a subscript may have only one ellipsis")
    mode = 0
    for item in items if ellipses else [*items, Ellipsis]:
        if item is None:
            yield None
        elif item is Ellipsis:
            yield from map(range, shape[mode : mode + len(shape) - named])
            mode += len(shape) - named
        elif isinstance(item, _Mask):
            if item.shape != shape[mode : mode + len(item.shape)]:
                raise CoordinateError(
                    f"a mask of shape {item.shape} does not fit shape {shape} from mode {mode} on"
                )
            yield from item.columns
            mode += len(item.shape)
        else:
            yield (_range if isinstance(item, slice) else _coordinates)(item, mode, shape[mode])
            mode += 1


def _range(item: slice, mode: int, extent: int) -> range:
    try:
        kept = range(extent)[item]
    except TypeError:
        raise OperandTypeError(f"a subscript must be a slice of integers, not {item!r}") from None
    except ValueError:
        raise CoordinateError(f"the slice of mode {mode} has step 0") from None
    # A step that is never taken may be too large for int64.
    return kept if len(kept) > 1 else range(kept.start, kept.start + len(kept))


def _coordinates(item: int | Array, mode: int, extent: int) -> int | Array:
    """Counted from the start. An array is a copy."""
    if isinstance(item, int):
        extremes = [item]
    else:
        extremes = [int(item.min()), int(item.max())] if item.size else []
    for extreme in extremes:
        if not -extent <= extreme < extent:
            raise CoordinateError(f"index {extreme} is outside mode {mode}, of extent {extent}")
    if isinstance(item, int):
        return item % extent
    coordinates = item.astype(np.int64)
    coordinates[coordinates < 0] += extent
    return coordinates


def _selection(items: list[Any], extents: tuple[int, ...], arrays_in_place: bool) -> Selection:
    by_mode = [item for item in items if item is not None]
    arrays = {mode: item for mode, item in enumerate(by_mode) if isinstance(item, np.ndarray)}
    common = _common_shape([array.shape for array in arrays.values()]) if arrays else ()
    first = None if arrays_in_place else 0  # of the axes that the arrays give
    shape = [] if arrays_in_place else list(common)
    wanted: list[Wanted] = []
    sliced = {}
    for item in items:
        if item is None:
            shape.append(1)
        elif isinstance(item, range):
            sliced[len(wanted)] = len(shape)
            shape.append(len(item))
            wanted.append(item)
        else:
            if first is None:
                first = len(shape)
                shape += common
            wanted.append(_distinct(item, extents[len(wanted)]))
    gathers = _gathers(arrays, common, first or 0) if arrays else []
    return Selection(checked_shape(shape), wanted, sliced, gathers)


def _common_shape(shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
    # np.broadcast_shapes refuses shapes that no array could have.
    common = []
    for axis in range(-max(map(len, shapes)), 0):
        extents = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        if len(extents) > 1:
            raise CoordinateError(f"index arrays of shapes {shapes} do not broadcast")
        common.append(max(extents, default=1))
    return tuple(common)


def _distinct(item: int | Array, extent: int) -> Wanted:
    if isinstance(item, int):
        return range(item, item + 1)
    (found,), _ = ranks([item.reshape(-1)], [extent])
    if len(found) and found[-1] - found[0] < len(found):
        return range(found[0], found[-1] + 1)
    return found


def _gathers(arrays: dict[int, Array], common: tuple[int, ...], first: int) -> list[Gather]:
    groups: list[tuple[set[int], list[int]]] = []  # axes of `common`, and the modes that vary there
    for mode, array in arrays.items():
        axes = {at for at, n in enumerate(array.shape, len(common) - array.ndim) if n != 1}
        if axes:
            linked = [group for group in groups if group[0] & axes]
            groups = [group for group in groups if not group[0] & axes]
            modes = [mode, *(other for group in linked for other in group[1])]
            groups.append((axes.union(*(group[0] for group in linked)), sorted(modes)))
    gathers = []
    for axes, modes in groups:
        shape = [extent if axis in axes else 1 for axis, extent in enumerate(common)]
        require_memory(8 * len(modes) * math.prod(shape), f"index arrays of shape {common}")
        columns = [np.broadcast_to(arrays[mode], shape).reshape(-1) for mode in modes]
        gathers.append(Gather(modes, [first + axis for axis in sorted(axes)], columns))
    return gathers
