"""Putting slices' results together: partial sums in a fixed order, and blocks side by side."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fiberfuse.errors import MemoryLimitError
from fiberfuse.formats.assembly import assemble_words
from fiberfuse.formats.keys import INT32_MAX, Array, index_dtype, pack
from fiberfuse.formats.layouts import natural_layout
from fiberfuse.formats.pattern import Pattern, compressed
from fiberfuse.formats.tensor import SparseTensor, wrap

Corner = Sequence[int]

_SORTING_BYTES = 48  # for each entry of the tensors that are merged, themselves included
_WORTH_MAPPING = 2**20  # bytes
_ALWAYS_MAPPED = 2**25  # glibc may put anything smaller on its heap, where growing copies it


def added(partials: Iterable[Any], limit: float) -> Any:
    """The sum from left to right, of arrays or of tensors. No partial result is changed."""
    rest = iter(partials)
    total = next(rest)
    # As in the kernels, an overflow or a NaN is a value and no cause for a warning.
    if not isinstance(total, SparseTensor):
        for number, partial in enumerate(rest):
            total = total if number else np.array(total)
            with np.errstate(all="ignore"):
                total += partial
            del partial
        return total
    # A sort for every addend would take quadratic time, so they wait until they rival the sum.
    waiting, entries = [total], 0
    del total
    for partial in rest:
        waiting.append(partial)
        entries += partial.nnz
        del partial
        if entries >= waiting[0].nnz:
            waiting, entries = [_sum_of(waiting, limit)], 0
    return _sum_of(waiting, limit)


def _sum_of(tensors: Sequence[SparseTensor], limit: float) -> SparseTensor:
    present = [tensor for tensor in tensors if tensor.nnz] or tensors[:1]
    if len(present) == 1:
        return present[0]
    shape = present[0].shape
    _require(present, limit)
    return _assembled(shape, [t.pattern.words(range(len(shape))) for t in present], present)


def interleaved(
    blocks: Sequence[tuple[Corner, SparseTensor]], shape: tuple[int, ...], limit: float
) -> SparseTensor:
    """One tensor from blocks that lie anywhere inside `shape`."""
    tensors = [block for _, block in blocks]
    _require(tensors, limit)
    words = []
    for corner, block in blocks:
        columns = [column + start for column, start in zip(block.coords, corner, strict=True)]
        words.append(pack(columns, shape, block.nnz))
    return _assembled(shape, words, tensors)


def _require(tensors: Sequence[SparseTensor], limit: float) -> None:
    entries = sum(tensor.nnz for tensor in tensors)
    if entries * _SORTING_BYTES > limit:
        raise MemoryLimitError(
            f"merging {entries:,} entries of a result would take {entries * _SORTING_BYTES:,} "
            f"bytes, and the memory limit leaves {limit:,.0f}"
        )


def _assembled(
    shape: tuple[int, ...], words: list[list[Array]], tensors: Sequence[SparseTensor]
) -> SparseTensor:
    """The sort is stable, so equal coordinates add up in the tensors' order."""
    joined = [np.concatenate(parts) for parts in zip(*words, strict=True)]
    words.clear()
    values = np.concatenate([tensor.data for tensor in tensors])
    with np.errstate(all="ignore"):
        return wrap(*assemble_words(shape, natural_layout(len(shape)), joined, values))


class _GrowingArray:
    """Grows in place: the allocator moves a mapped array's pages and does not copy them."""

    def __init__(self, dtype: Any) -> None:
        self.array: Array = np.empty(0, dtype)

    def extend(self, items: Array, shift: int = 0) -> None:
        start = len(self.array)
        if self.array.nbytes <= _WORTH_MAPPING < (start + len(items)) * self.array.itemsize:
            # A mapped block stays so when it shrinks. NumPy does not fill a read-only array, so no
            # page is touched; np.empty would ask for huge pages, after which it could not be moved.
            self.array.flags.writeable = False
            self.array.resize(_ALWAYS_MAPPED // self.array.itemsize, refcheck=False)
            self.array.flags.writeable = True
        self.array.resize(start + len(items), refcheck=False)
        self.array[start:] = items
        if shift:
            self.array[start:] += shift


class GrowingTensor:
    """A tensor that is given its blocks in the order of their coordinates."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape = shape
        self.starts = [_GrowingArray(np.int32) for _ in shape]
        self.coordinates = [_GrowingArray(index_dtype(extent - 1)) for extent in shape]
        self.values = _GrowingArray(dtype)
        self.starts[0].extend(np.zeros(1, np.int32))

    @property
    def nbytes(self) -> int:
        return sum(part.array.nbytes for part in (*self.starts, *self.coordinates, self.values))

    def append(self, corner: Corner, block: SparseTensor) -> None:
        if not block.nnz:
            return
        pattern, modes = block.pattern, range(block.ndim)
        if any(pattern.dense):
            words = pattern.words(modes)
            pattern = Pattern.from_sorted_words(block.shape, modes, words, [False] * len(modes))
        continues = True  # the block's first fiber at this level is the rest of our last one
        for (pos, crd), offset, starts, coordinates in zip(
            pattern.levels, corner, self.starts, self.coordinates, strict=True
        ):
            assert pos is not None and crd is not None
            count = len(coordinates.array)
            repeats = continues and count > 0 and int(coordinates.array[-1]) == int(crd[0]) + offset
            if count + len(crd) > INT32_MAX:
                starts.array = starts.array.astype(np.int64, copy=False)
            starts.extend(pos[int(continues) : -1], count - repeats)
            coordinates.extend(crd[int(repeats) :], offset)
            continues = repeats
        self.values.extend(block.data)

    def finished(self) -> SparseTensor:
        levels = []
        for starts, coordinates in zip(self.starts, self.coordinates, strict=True):
            starts.extend(np.array([len(coordinates.array)]))
            levels.append(compressed(starts.array, coordinates.array))
        values, modes = self.values.array, tuple(range(len(self.shape)))
        return wrap(Pattern(self.shape, modes, tuple(levels), len(values)), values)
