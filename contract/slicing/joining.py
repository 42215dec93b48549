"""Putting slices' results together: partial sums in a fixed order, and pieces side by side."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fiberfuse.errors import MemoryLimitError
from fiberfuse.estimation.ledger import sorting_bytes
from fiberfuse.formats.assembly import assemble_words
from fiberfuse.formats.keys import Array, pack
from fiberfuse.formats.layouts import natural_layout
from fiberfuse.formats.packing import indexed
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.tensor import SparseTensor, wrap
from fiberfuse.kernels.loops.spec import LONGEST_RUN
from fiberfuse.runtime.native import is_single
from fiberfuse.slicing.parts import pattern_part

Corner = Sequence[int]
Placed = tuple[Corner, SparseTensor]


def added(partials: Iterable[Any], limit: float) -> Any:
    """The sum from left to right, of arrays or of tensors. No partial result is changed.

    A sum of single precision that grows long goes on in double, and is rounded at the end.
    """
    rest = iter(partials)
    total = next(rest)
    dtype = total.dtype
    widens_at = LONGEST_RUN if is_single(dtype) else -1
    # As in the kernels, an overflow or a NaN is a value and no cause for a warning.
    if not isinstance(total, SparseTensor):
        for number, partial in enumerate(rest):
            total = total if number else np.array(total)
            total = _widened(total) if number == widens_at else total
            with np.errstate(all="ignore"):
                total += partial
            del partial
        return _rounded(total, dtype)
    # A sort for every addend would take quadratic time, so they wait until they rival the sum.
    waiting, entries, merges = [total], 0, 0
    del total
    for partial in rest:
        waiting.append(partial)
        entries += partial.nnz
        del partial
        if entries >= waiting[0].nnz:
            waiting[0] = _widened(waiting[0]) if merges == widens_at else waiting[0]
            waiting, entries, merges = [_sum_of(waiting, limit)], 0, merges + 1
    return _rounded(_sum_of(waiting, limit), dtype)


def _widened(total: Any) -> Any:
    return total.astype(np.result_type(total.dtype, np.float64))


def _rounded(total: Any, dtype: np.dtype[Any]) -> Any:
    with np.errstate(over="ignore"):
        return total if total.dtype == dtype else total.astype(dtype)


def _sum_of(tensors: Sequence[SparseTensor], limit: float) -> SparseTensor:
    present = [tensor for tensor in tensors if tensor.nnz] or tensors[:1]
    if len(present) == 1:
        return present[0]
    first, shape = present[0], present[0].shape
    if all(_has_same_levels(first, other) for other in present[1:]):
        with np.errstate(all="ignore"):
            return wrap(first.pattern, functools.reduce(np.add, [t.data for t in present]))
    if (nbytes := _merging_bytes(present)) > limit:
        raise MemoryLimitError(
            f"adding up a result's partial sums would take {nbytes:,} bytes, "
            f"and the memory limit leaves {limit:,.0f}"
        )
    return _assembled(
        shape, [indexed(t.pattern).words(range(len(shape))) for t in present], present
    )


def _has_same_levels(one: SparseTensor, other: SparseTensor) -> bool:
    """The images of a symmetric pattern do, and then need no sort."""
    a, b = one.pattern, other.pattern
    return (
        type(a) is Pattern
        and type(b) is Pattern
        and (a.nnz, a.mode_order, a.dense) == (b.nnz, b.mode_order, b.dense)
        and all(map(np.array_equal, a.arrays, b.arrays))
    )


def interleaved(
    pieces: Sequence[Placed], box: Sequence[range], shape: tuple[int, ...], limit: float
) -> Iterator[SparseTensor]:
    """The entries of pieces that lie anywhere in `box`, in order: tensors of the whole `shape`,
    each of which was sorted within the limit."""
    tensors = [piece for _, piece in pieces]
    boxes = halves(box) if _merging_bytes(tensors) > limit else []
    if not boxes:
        yield _assembled(shape, [_shifted_words(*placed, shape) for placed in pieces], tensors)
    for half in boxes:
        if inside := [part for placed in pieces if (part := _clipped(*placed, half))[1].nnz]:
            yield from interleaved(inside, half, shape, limit)


def halves(box: Sequence[range]) -> list[list[range]]:
    """Along its first mode with several coordinates, so that they follow each other in order."""
    for mode, cut in enumerate(box):
        if len(cut) > 1:
            parts = cut[: len(cut) // 2], cut[len(cut) // 2 :]
            return [[*box[:mode], part, *box[mode + 1 :]] for part in parts]
    return []


def _clipped(corner: Corner, piece: SparseTensor, box: Sequence[range]) -> Placed:
    ranges = [
        range(extent)[max(cut.start - start, 0) : max(cut.stop - start, 0)]
        for cut, start, extent in zip(box, corner, piece.shape, strict=True)
    ]
    assert isinstance(piece.pattern, Pattern)  # pieces that are joined by their entries have levels
    pattern, positions = pattern_part(piece.pattern, ranges)
    corner = [start + cut.start for start, cut in zip(corner, ranges, strict=True)]
    return corner, wrap(pattern, piece.data[positions])


def _shifted_words(corner: Corner, piece: SparseTensor, shape: tuple[int, ...]) -> list[Array]:
    columns = [column + start for column, start in zip(piece.coords, corner, strict=True)]
    return pack(columns, shape, piece.nnz)


def _merging_bytes(tensors: Sequence[SparseTensor]) -> int:
    """The tensors and their union, two more copies of their values, and the sort."""
    return sum(2 * (t.nbytes + t.data.nbytes) + t.nnz * sorting_bytes(t.shape) for t in tensors)


def _assembled(
    shape: tuple[int, ...], words: list[list[Array]], tensors: Sequence[SparseTensor]
) -> SparseTensor:
    """The sort is stable, so equal coordinates add up in the tensors' order."""
    joined = [np.concatenate(parts) for parts in zip(*words, strict=True)]
    words.clear()
    values = np.concatenate([tensor.data for tensor in tensors])
    with np.errstate(all="ignore"):
        return wrap(*assemble_words(shape, natural_layout(len(shape)), joined, values))
