"""NumPy's passes over long arrays, a stretch at a time: it answers no signal within a call."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

STRETCH = 2**17  # entries; a stretch's temporaries stay in the cache
_COPIED_AT_ONCE = 2**20


def stretches(count: int, length: int | None = None) -> Iterator[slice]:
    step = length or STRETCH
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def runs_of_cells(array: NDArray[Any]) -> Iterable[NDArray[Any]]:
    """The cells of any array in row-major order, as 1-D runs. Each is valid until the next."""
    if array.size <= STRETCH:
        return [array.reshape(-1)]
    runs = np.nditer(array, ["external_loop", "buffered"], order="C", buffersize=STRETCH)
    return cast(Iterable[NDArray[Any]], runs)


def assign(target: NDArray[Any], source: ArrayLike) -> None:
    """`target[...] = source`, for arrays of any layout that do not overlap"""
    if target.size <= _COPIED_AT_ONCE:
        target[...] = source
        return
    source = np.broadcast_to(source, target.shape)
    # Where the layouts agree this is the outermost axis. A transposition gets square tiles.
    spans = [
        (extent - 1) * (min(abs(ours), abs(theirs or ours)) + 1)
        for extent, ours, theirs in zip(target.shape, target.strides, source.strides, strict=True)
    ]
    axis = spans.index(max(spans))
    middle = target.shape[axis] // 2
    for half in (slice(middle), slice(middle, None)):
        place = (slice(None),) * axis + (half,)
        assign(target[place], source[place])


def copied(
    array: NDArray[Any], dtype: DTypeLike | None = None, order: Literal["K", "C", "F"] = "K"
) -> NDArray[Any]:
    """`np.array(array, dtype, order=order)`"""
    if array.size <= _COPIED_AT_ONCE:
        return np.array(array, dtype, order=order)
    copy = np.empty_like(array, dtype, order, subok=False)
    assign(copy, array)
    return copy


def in_order(array: NDArray[Any], order: Literal["C", "F"] = "C") -> NDArray[Any]:
    """`np.asarray(array, order=order)`"""
    return array if array.flags[order] else copied(array, order=order)


def full(count: int, value: ArrayLike, dtype: DTypeLike) -> NDArray[Any]:
    """`np.full(count, value, dtype)`"""
    array = np.empty(count, dtype)
    assign(array, value)
    return array


def arange(count: int) -> NDArray[np.int64]:
    """`np.arange(count)`"""
    array = np.empty(count, np.int64)
    for part in stretches(count):
        array[part] = np.arange(part.start, part.stop)
    return array


def take(array: NDArray[Any], places: NDArray[Any]) -> NDArray[Any]:
    """`array[places]`"""
    if len(places) <= STRETCH:
        return array.take(places)
    array = np.require(array, requirements=["C", "A"])  # or else each stretch would copy it
    taken = np.empty(len(places), array.dtype)
    for part in stretches(len(places)):
        taken[part] = array.take(places[part])
    return taken


def put(array: NDArray[Any], places: NDArray[Any], values: NDArray[Any]) -> None:
    """`array[places] = values`"""
    if len(places) <= STRETCH:
        array[places] = values
        return
    for part in stretches(len(places)):
        array[places[part]] = values[part]


def select(array: NDArray[Any], flags: NDArray[np.bool_]) -> NDArray[Any]:
    """`array[flags]`"""
    if len(flags) <= STRETCH:
        return array[flags]
    selected, end = np.empty(np.count_nonzero(flags), array.dtype), 0
    for part in stretches(len(flags)):
        piece = array[part][flags[part]]
        selected[end : end + len(piece)] = piece
        end += len(piece)
    return selected


def select_in_place(array: NDArray[Any], flags: NDArray[np.bool_]) -> NDArray[Any]:
    """`array[flags]`, written over the start of the array"""
    end = 0
    for part in stretches(len(flags)):
        piece = array[part][flags[part]]
        array[end : end + len(piece)] = piece
        end += len(piece)
    return array[:end]


def take_rows(array: NDArray[Any], rows: Sequence[int]) -> NDArray[Any]:
    """`array[rows]`, of a few long rows"""
    taken = np.empty((len(rows), array.shape[1]), array.dtype)
    for part in stretches(array.shape[1]):
        taken[:, part] = array[list(rows), part]
    return taken


def concatenate(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """A new array, also where one is given."""
    count = sum(map(len, arrays))
    if count <= STRETCH:
        return np.concatenate(arrays)
    joined = rest = np.empty(count, np.result_type(*{array.dtype for array in arrays}))
    for array in arrays:
        for part in stretches(len(array)):
            rest[part] = array[part]
        rest = rest[len(array) :]
    return joined
