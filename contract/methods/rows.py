"""Recording the lists of one row of a batch, and running them on all rows."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fiberfuse.estimation.trees import Tree
from fiberfuse.expression.program import Indices
from fiberfuse.formats.keys import Array
from fiberfuse.kernels.tape.axes import is_run
from fiberfuse.kernels.tape.spec import Kind, Operation
from fiberfuse.methods.joins import Join, listable
from fiberfuse.methods.lists import record_list
from fiberfuse.methods.stages import Factors
from fiberfuse.recording.axes import cell_count
from fiberfuse.recording.long_sums import part_of_list
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.stored import (
    Dense,
    Sparse,
    Stored,
    contiguous,
    extents_of,
    from_sorted_words,
)
from fiberfuse.recording.sums import record_dense_sum
from fiberfuse.recording.tapes import TapeRoutine


class RowsRoutine:
    """Each row of an input begins its stride after the last."""

    def __init__(
        self, tape: TapeRoutine, inputs: Sequence[int], strides: Sequence[int], count: int, out: int
    ) -> None:
        self.tape, self.strides, self.count = tape, strides, count
        self.inputs, self.nbytes = tuple(inputs), tape.nbytes
        self.results: tuple[int, ...] = (out,)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        starts = [
            as_strided(array, (self.count,), (stride * array.itemsize,))
            for array, stride in zip(inputs, self.strides, strict=True)
        ]
        return [self.tape.run_batch(starts, self.count)[0].reshape(-1)]


def record_rows(factors: Factors, steps: Sequence[Tree], batch: Indices, order: Indices) -> Stored:
    """The last step's result, in an `order` that begins with the batch."""
    recorder, extents = factors.recorder, extents_of(*factors.tensors.values())
    row = Recorder([np.empty(0)] * len(factors.tensors), recorder.job, keeps=True)
    tensors: dict[Tree, Sparse] = {}
    inputs, strides = [], []
    for number, (tree, tensor) in enumerate(factors.tensors.items()):
        first, stride = _first_row(recorder, tensor, batch)
        inputs.append(first.buffer)
        strides.append(stride)
        own = listable(row, first._replace(buffer=number))
        if batch[0] in tensor.indices:  # its values are brought side by side once
            own = Sparse(row.gathered(own.buffer, own.positions, own.nnz), *own[1:3])
        tensors[tree] = own
    one = listable(row, Dense(row.one, (), (), ()))
    for step in steps:
        join = Join(*[*map(tensors.pop, step.children), one][:2])
        if not join.multiplies:
            return factors.nothing(order)
        kept = tuple([i for i in (order if step is steps[-1] else step.indices) if i not in batch])
        tensors[step] = result = listable(row, record_list(row, join, kept))
    out = row.gathered(result.buffer, None, result.nnz)
    row.pending = [_for_lanes(op, row.one) if op.kind == Kind.LIST else op for op in row.pending]
    tape = TapeRoutine(
        row.take_pending([out]), range(row.one + 1), [out], row.sizes, row.dtype, row.threads
    )
    count, shape = cell_count(batch, extents), tuple([extents[index] for index in order])
    buffer = recorder.buffer(count * result.nnz)
    routine = RowsRoutine(tape, [*inputs, recorder.one], [*strides, 0], count, buffer)
    recorder.flush(inputs)
    recorder.routines.append(routine)
    (recorder.arrays[buffer],) = routine.run([recorder.arrays[b] for b in routine.inputs])
    if result.nnz == (cells := math.prod(result.shape)):
        return contiguous(buffer, order, shape)
    words = np.add.outer(np.arange(count) * cells, result.words(kept)[0])
    return from_sorted_words(buffer, order, shape, [words.reshape(-1)])


def _first_row(recorder: Recorder, tensor: Stored, batch: Indices) -> tuple[Stored, int]:
    """With the stride to the next."""
    if batch[0] not in tensor.indices:
        return tensor, 0
    extents, rest = extents_of(tensor), tuple([i for i in tensor.indices if i not in batch])
    moving = [index for index in batch if extents[index] > 1]
    if not (isinstance(tensor, Dense) and is_run(moving, extents, tensor.stride_of)):
        tensor = record_dense_sum(recorder, [(1, tensor)], (*batch, *rest))
    return tensor.transposed(rest), tensor.stride_of[moving[-1]]


def _for_lanes(op: Operation, last_input: int) -> Operation:
    """Values that all rows share go on the left, and neighbours add to different places."""
    if op.right <= last_input:
        op = op._replace(
            left=op.right, right=op.left, left_inner=op.right_inner, right_inner=op.left_inner
        )
    by_place = np.argsort(op.out_inner, kind="stable")
    places = np.take(op.out_inner, by_place)
    turns = np.arange(len(places)) - np.searchsorted(places, places)
    return part_of_list(op, by_place[np.argsort(turns, kind="stable")])._replace(in_runs=False)
