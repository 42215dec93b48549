"""The dense method: two arrays with any strides, multiplied as matrices or in strided loops."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from fiberfuse.estimation import costs
from fiberfuse.estimation.ledger import Holding, Ledger
from fiberfuse.estimation.statistics import Statistics, volume
from fiberfuse.estimation.trees import Tree
from fiberfuse.expression.program import Indices
from fiberfuse.job import Job
from fiberfuse.kernels.tape.spec import Kind, Operation
from fiberfuse.methods.stages import NO_CHOICE, Choice, Chooser, Factors, Stage
from fiberfuse.recording.axes import (
    LONGEST_TABLE,
    Strides,
    axis_along,
    by_stride,
    cell_count,
    inner_start,
    is_run,
    offsets_along,
)
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.stored import Dense, Sparse, Stored, contiguous, extents_of, narrowed
from fiberfuse.recording.strided import new_dense, record_box, record_copy, suits_a_box
from fiberfuse.recording.tables import record_matrices


class DenseStage(Stage):
    method = "dense"

    @staticmethod
    def is_obvious(tree: Tree, job: Job) -> bool:
        """A total of one sparse tensor is that of the array of its values."""
        is_total = len(tree.children) == 1 and not tree.indices and not tree.children[0].size.blocks
        return tree.size.dense or is_total

    @classmethod
    def choose(
        cls, chooser: Chooser, tree: Tree, order: Indices | None, reach: int, rival: Choice
    ) -> Choice:
        if not cls.is_obvious(tree, chooser.job):
            return NO_CHOICE
        return cls.after_factors(chooser, tree, order, tree.own_cost)

    @classmethod
    def settle(cls, chosen: Stage, factors: Factors, rival: Stage | None) -> Stage | None:
        arrays = _arrays(factors, chosen)
        if not all(isinstance(factor, Dense) for factor in arrays):
            return None
        multiplies = volume(extents_of(*arrays).values())
        return cls(chosen.tree, chosen.order, chosen.cost, multiplies)

    def count_bytes(
        self, ledger: Ledger, job: Job, factors: Mapping[Tree, Holding], result: Statistics
    ) -> Holding:
        if len(factors) == 2 and len(self.tree.step_indices) > len(self.indices):
            for factor in factors.values():
                if not is_matrix(factor.indices, factor.order, self.indices):
                    ledger.scratch(factor.known.nnz * job.itemsize, factor.indices, replayed=True)
        return ledger.store(result, self.indices)

    def record(self, factors: Factors) -> Stored:
        left, right = _arrays(factors, self)
        assert isinstance(left, Dense) and isinstance(right, Dense)
        if len(factors.tensors) == 1 and not self.indices:
            left = _partial_totals(factors.recorder, left)
        return record_product(factors.recorder, left, right, self.indices)


def _arrays(factors: Factors, stage: Stage) -> tuple[Stored, Stored]:
    left, right = factors.pair
    is_total = len(factors.tensors) == 1 and not stage.indices
    if is_total and isinstance(left, Sparse) and left.positions is None and left.indices:
        left = contiguous(left.buffer, left.indices[:1], (left.nnz,))
    return left, right


def _partial_totals(recorder: Recorder, tensor: Dense) -> Dense:
    """Few values with the same total. A long run is summed as the rows of a matrix, so that threads
    share it, and it needs no row of ones as long as itself."""
    order, width = by_stride(tensor), LONGEST_TABLE
    is_contiguous = is_run(order, extents_of(tensor), tensor.stride_of)
    if tensor.nnz <= 2 * width or not is_contiguous or tensor.stride_of[order[-1]] != 1:
        return tensor
    (rows, rest), index = divmod(tensor.nnz, width), tensor.indices[:1]
    ones = record_copy(recorder, Dense(recorder.one, index, (width,), (0,)), index)
    parts = [(rows, width, 0), (1, rest, rows)][: 1 + bool(rest)]
    table = [(m, 1, k, tensor.offset + n * width, 0, n, k, k, 1, 0, 1, 0) for m, k, n in parts]
    totals = new_dense(recorder, index, {index[0]: rows + bool(rest)})
    record_matrices(recorder, (totals.buffer, tensor.buffer, ones.buffer), np.array(table))
    return _partial_totals(recorder, totals)


def is_matrix(indices: Indices, order: Indices | None, kept: Indices) -> bool:
    """Whether BLAS can take a factor as it lies: its summed modes are together at one end."""
    if order is None:
        return len(indices) <= 2
    return len(list(itertools.groupby(index in kept for index in order))) <= 2


def record_product(recorder: Recorder, left: Dense, right: Dense, wanted: Indices) -> Dense:
    """The result's indices are those of `wanted`, and in that order where it costs nothing."""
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
    b, m, n, k = (cell_count(indices, extents) for indices in (batch, rows, columns, sums))
    blas = costs.blas_multiply(m, n, k) if recorder.job.blas else 2 * costs.ROW_MULTIPLY
    as_matrices = b * (costs.OPERATION + m * n * k * blas) + costs.BLAS_CALL
    if not is_run(sums, extents, left.stride_of) or left_order[-1:] == batch[-1:]:
        as_matrices += left.nnz * 2 * costs.MOVE
    if k > LONGEST_TABLE or (k > 1 and as_matrices < b * m * n * k * costs.STRIDED_MULTIPLY):
        last = [index for index in wanted if extents[index] > 1][-1:]
        if rows and columns and last == rows[-1:] and n >= 8:
            left, right, rows, columns = right, left, columns, rows
        result = _record_matrix_product(recorder, left, right, batch, rows, columns, sums)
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


def _record_strided_product(
    recorder: Recorder, left: Dense, right: Dense, order: list[str], sums: list[str]
) -> Dense:
    extents = extents_of(left, right)
    first, second = left.stride_of, right.stride_of
    start = inner_start(order, extents, (first, second))
    outer, inner = order[:start], order[start:]
    inners = [axis_along(inner, extents, strides) for strides in (first, second)]
    if not all(isinstance(axis, int) for axis in inners):
        tables = [narrowed(offsets_along(inner, extents, strides)) for strides in (first, second)]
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


def _record_matrix_product(
    recorder: Recorder,
    left: Dense,
    right: Dense,
    batch: list[str],
    rows: list[str],
    columns: list[str],
    sums: list[str],
) -> Dense:
    extents = extents_of(left, right)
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
