"""Copying and adding dense arrays with any strides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fiberfuse.expression.program import Indices
from fiberfuse.kernels.tape.spec import Kind, Operation
from fiberfuse.recording.axes import (
    Strides,
    axis_along,
    by_stride,
    cell_count,
    inner_start,
)
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.stored import Dense, contiguous, extents_of

_CACHE_LINES = 16  # values that a transposing copy takes together on each side
_SMALL_BOX = 512  # turns; tables would take as long to make as a hundred runs without them


def record_move(recorder: Recorder, target: Dense, source: Dense, **how: Any) -> None:
    extents, to, origin = extents_of(target), target.stride_of, source.stride_of
    order, read_order = by_stride(target), by_stride(source)
    start = inner_start(order, extents, (to, origin))
    outer, inner = order[:start], order[start:]
    if read_order and read_order[-1] in outer:
        # The source's fastest indices go last among the outer ones, to reuse its cache lines.
        fastest: list[str] = []
        while read_order and cell_count(fastest, extents) < _CACHE_LINES:
            fastest.insert(0, read_order.pop())
        outer.sort(key=lambda index: fastest.index(index) if index in fastest else -1)
    recorder.move(
        target.buffer,
        axis_along(inner, extents, to),
        source.buffer,
        axis_along(inner, extents, origin),
        cell_count(inner, extents),
        outer_count=cell_count(outer, extents),
        out_outer=axis_along(outer, extents, to, target.offset),
        left_outer=axis_along(outer, extents, origin, source.offset),
        **how,
    )


def record_copy(recorder: Recorder, source: Dense, indices: Indices, **how: Any) -> Dense:
    """A contiguous copy with its indices in the given order."""
    extents = extents_of(source)
    if not how and suits_a_box(recorder, extents):
        return record_box(recorder, indices, extents, source)
    target = new_dense(recorder, indices, extents)
    record_move(recorder, target, source, **how)
    return target


def suits_a_box(recorder: Recorder, extents: Strides) -> bool:
    return math.prod(extents.values()) <= _SMALL_BOX and recorder.job.runs != "many"


def record_box(recorder: Recorder, order: Indices, extents: Strides, *factors: Dense) -> Dense:
    """A copy of one array or the product of two, by loops that are arranged on each run."""
    result, left, right = new_dense(recorder, order, extents), factors[0], factors[-1]
    to, first, second = result.stride_of, left.stride_of, right.stride_of
    row = [0, 0, left.offset, right.offset]
    for index, extent in extents.items():
        row += extent, to.get(index, 0), first.get(index, 0), second.get(index, 0)
    kind, other = (Kind.BOX_PRODUCT, right.buffer) if len(factors) > 1 else (Kind.BOX_MOVE, -1)
    table = np.array([row], np.int64)
    recorder.pending.append(
        Operation(kind, result.buffer, left.buffer, other, 1, modes=len(extents), blocks=table)
    )
    return result


def new_dense(recorder: Recorder, order: Sequence[str], extents: Strides) -> Dense:
    shape = tuple([extents[index] for index in order])
    return contiguous(recorder.buffer(math.prod(shape)), tuple(order), shape)
