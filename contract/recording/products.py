"""Multiplying two dense arrays with any strides: as matrices, in panels or in strided loops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fiberfuse.estimation import costs
from fiberfuse.expression.program import Indices
from fiberfuse.kernels.tape.axes import is_run, offsets_along
from fiberfuse.kernels.tape.spec import DEEPEST_PANEL, PANEL_BYTES, Kind, Operation
from fiberfuse.recording.axes import (
    LONGEST_TABLE,
    Strides,
    axis_along,
    by_stride,
    cell_count,
    inner_start,
)
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.stored import Dense, extents_of
from fiberfuse.recording.strided import new_dense, record_box, record_copy, suits_a_box
from fiberfuse.recording.tables import record_matrices
from fiberfuse.recording.tapes import BLAS_THREADS_FROM

_IDLE_LANES = 0.2  # of those in use, which a panel's rows may leave over
_CACHE_LINE = 8  # values
_LONG_ROWS = 256  # for each offset in a long table, which is then small beside the array


class _Roles(NamedTuple):
    """The indices of extent above 1, each kind from the slowest to the fastest."""

    batch: list[str]
    rows: list[str]
    columns: list[str]
    sums: list[str]


def record_product(
    recorder: Recorder, left: Dense, right: Dense, wanted: Indices, any_order: bool = False
) -> Dense:
    """The result's indices are those of `wanted`, and in that order where it costs nothing.

    Panels shuffle them, so those must spare a copy unless `any_order` will do.
    """
    extents = extents_of(left, right)
    if suits_a_box(recorder, extents):
        return record_box(recorder, wanted, extents, left, right)
    if left.nnz < right.nnz:
        left, right = right, left
    left_order, right_order = by_stride(left), by_stride(right)
    sums = [index for index in left_order if index not in wanted]
    sums += [index for index in right_order if index not in wanted and index not in sums]
    batch = [index for index in left_order if index in wanted and index in right_order]
    rows = [index for index in left_order if index in wanted and index not in batch]
    columns = [index for index in right_order if index in wanted and index not in batch]
    units = [index for index in wanted if extents[index] == 1]
    roles = _Roles(batch, rows, columns, sums)
    b, m, n, k = [cell_count(indices, extents) for indices in roles]
    blas = costs.blas_multiply(m, n, k) if recorder.job.blas else 2 * costs.ROW_MULTIPLY
    as_matrices = b * (costs.OPERATION + m * n * k * blas) + costs.BLAS_CALL
    as_matrices += costs.BLAS_HOLD * (recorder.job.blas and m * n * k > BLAS_THREADS_FROM)
    in_loops, in_panels = b * m * n * k * costs.STRIDED_MULTIPLY, math.inf
    sides = ((left, rows), (right, columns)) if k > 1 else ()
    copied = [x for x, lines in sides if _as_matrix(x, lines, sums, extents) is None]
    as_matrices += sum([costs.BOX + x.nnz * 2 * costs.MOVE for x in copied])
    if (copied or any_order) and k <= DEEPEST_PANEL and _gathers_well(left_order, roles, extents):
        in_panels = costs.panels(b * (m + -m % _lanes(recorder)), n, k)
    if in_panels < min(as_matrices, in_loops):
        result = _record_panels(recorder, left, right, roles)
    elif k > LONGEST_TABLE or (k > 1 and as_matrices < in_loops):
        last = [index for index in wanted if extents[index] > 1][-1:]
        if rows and columns and last == rows[-1:] and n >= 8:
            left, right, roles = right, left, _Roles(batch, columns, rows, sums)
        result = _record_matrix_product(recorder, left, right, roles)
    else:
        kept = [index for index in left_order if index in wanted]
        in_wanted_order = [index for index in wanted if extents[index] > 1]
        natural = in_wanted_order if in_wanted_order[-1:] == kept[-1:] else columns + kept
        order = kept + columns if n > 16 * m * b else natural
        result = _record_strided_product(recorder, left, right, order, sums)
    ones = (1,) * len(units)
    return Dense(
        result.buffer, (*units, *result.indices), ones + result.shape, ones + result.strides
    )


def _gathers_well(order: list[str], roles: _Roles, extents: Strides) -> bool:
    """Rows that lie a cache line apart are slow to gather. Other loops run along what lies between
    them, if that is a batch or the sum of a dot product."""
    if not order or extents[order[-1]] < _CACHE_LINE or order[-1] in roles.rows:
        return True
    return order[-1] in roles.sums and bool(roles.columns)


def _lanes(recorder: Recorder) -> int:
    return PANEL_BYTES // recorder.dtype.itemsize


def _record_panels(recorder: Recorder, left: Dense, right: Dense, roles: _Roles) -> Dense:
    """The columns lie just above the few rows that fill a panel, so that writes come in order."""
    extents, first, second = extents_of(left, right), left.stride_of, right.stride_of
    batch, rows, columns, sums = roles
    inner: list[str] = []
    width, lanes, count = 1, _lanes(recorder), cell_count(batch + rows, extents)
    for index in reversed(rows):
        inner, width = [index, *inner], width * extents[index]
        is_filled = -width % lanes <= _IDLE_LANES * width
        if is_filled and (width >= _LONG_ROWS or count <= LONGEST_TABLE * width):
            break
    outer = [index for index in by_stride(left) if index not in inner and index not in sums]
    result = new_dense(recorder, [*outer, *columns, *inner], extents)
    recorder.pending.append(
        Operation(
            Kind.PANELS,
            result.buffer,
            left.buffer,
            right.buffer,
            inner_count=width,
            outer_count=cell_count(outer, extents),
            sum_count=cell_count(sums, extents),
            column_count=cell_count(columns, extents),
            left_inner=axis_along(inner, extents, first),
            left_outer=axis_along(outer, extents, first, left.offset),
            right_outer=axis_along(outer, extents, second, right.offset),
            left_sum=axis_along(sums, extents, first),
            right_sum=axis_along(sums, extents, second),
            right_column=axis_along(columns, extents, second),
        )
    )
    return result


def _record_strided_product(
    recorder: Recorder, left: Dense, right: Dense, order: list[str], sums: list[str]
) -> Dense:
    extents = extents_of(left, right)
    first, second = left.stride_of, right.stride_of
    start = inner_start(order, extents, (first, second))
    outer, inner = order[:start], order[start:]
    inners = [axis_along(inner, extents, strides) for strides in (first, second)]
    if not all(isinstance(axis, int) for axis in inners):
        tables = [offsets_along(inner, extents, strides) for strides in (first, second)]
        if any(table.itemsize > 4 for table in tables):
            left, right = (record_copy(recorder, t, _own(t, sums + order)) for t in (left, right))
            return _record_strided_product(recorder, left, right, order, sums)
        inners = [*tables]
    result = new_dense(recorder, order, extents)
    recorder.pending.append(
        Operation(
            Kind.STRIDED,
            result.buffer,
            left.buffer,
            right.buffer,
            inner_count=cell_count(inner, extents),
            outer_count=cell_count(outer, extents),
            sum_count=cell_count(sums, extents),
            left_inner=inners[0],
            right_inner=inners[1],
            left_outer=axis_along(outer, extents, first, left.offset),
            right_outer=axis_along(outer, extents, second, right.offset),
            left_sum=axis_along(sums, extents, first),
            right_sum=axis_along(sums, extents, second),
        )
    )
    return result


def _own(tensor: Dense, order: Sequence[str]) -> Indices:
    return tuple(index for index in order if index in tensor.indices)


def _as_matrix(
    tensor: Dense, lines: list[str], sums: list[str], extents: Strides
) -> tuple[list[str], bool, int] | None:
    """The trailing lines that BLAS can take with the sums as one matrix, whether the sums are the
    contiguous side, and the leading dimension. None if the tensor must be copied."""
    strides = tensor.stride_of
    start = len(lines)
    while start and is_run(lines[start - 1 :], extents, strides):
        start -= 1
    run = lines[start:]
    length, depth = cell_count(run, extents), cell_count(sums, extents)
    if not is_run(sums, extents, strides) or (start and length < 32):
        return None
    line_stride = strides.get(run[-1], 0) if run else depth
    sum_stride = strides.get(sums[-1], 0)
    if sum_stride == 1 and line_stride >= depth:
        return run, True, line_stride
    if (line_stride == 1 or not run) and sum_stride >= length:
        return run, False, sum_stride
    return None


def _record_matrix_product(recorder: Recorder, left: Dense, right: Dense, roles: _Roles) -> Dense:
    extents, (batch, rows, columns, sums) = extents_of(left, right), roles
    sides = []
    for tensor, lines in ((left, rows), (right, columns)):
        matrix = _as_matrix(tensor, lines, sums, extents)
        if matrix is None:
            lines_last = by_stride(tensor)[-1:] == lines[-1:]
            order = [*batch, *sums, *lines] if lines_last else [*batch, *lines, *sums]
            shape = tuple(extents[index] for index in order)
            strides = tuple(tensor.stride_of.get(index, 0) for index in order)
            spread = Dense(tensor.buffer, tuple(order), shape, strides, tensor.offset)
            tensor = record_copy(recorder, spread, spread.indices)
            matrix = _as_matrix(tensor, lines, sums, extents)
            assert matrix is not None
        sides.append((tensor, *matrix))
    (left, row_run, left_sums_last, left_leading) = sides[0]
    (right, column_run, right_sums_last, right_leading) = sides[1]
    looped = [*batch, *(i for i in (*rows, *columns) if i not in row_run and i not in column_run)]
    result = new_dense(recorder, [*looped, *row_run, *column_run], extents)
    m, n, k = (cell_count(indices, extents) for indices in (row_run, column_run, sums))
    forms = left_leading, right_leading, n, not left_sums_last, right_sums_last, 0
    blocks = np.array([(m, n, k, left.offset, right.offset, 0, *forms)], np.int64)
    if looped:
        blocks = blocks.repeat(cell_count(looped, extents), axis=0)
        for column, tensor in enumerate((left, right, result), start=3):
            blocks[:, column] += offsets_along(looped, extents, tensor.stride_of)
    buffers = result.buffer, left.buffer, right.buffer
    record_matrices(recorder, buffers, blocks)
    return result
