"""A job is a program with its settings. Its first run gives a runner that repeats it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fiberfuse.errors import ShapeError
from fiberfuse.estimation.statistics import PatternStatistics, Statistics, dense_statistics
from fiberfuse.estimation.trees import Pairs
from fiberfuse.execution.builder import Form, Observer, build
from fiberfuse.expression import Program
from fiberfuse.formats.keys import Array
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.stretches import copied
from fiberfuse.formats.tensor import SparseTensor, wrap
from fiberfuse.kernels.tape.executor import Direct
from fiberfuse.planning.planner import Planned, plan_program
from fiberfuse.planning.policy import Policy
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.recording import ArrayLayout
from fiberfuse.recording.tapes import PaddingMetNaN
from fiberfuse.runtime.native import working_dtype

Operand = SparseTensor | Array


class Job(NamedTuple):
    """`onto` has a pattern or None for each output. With `trees`, nothing is searched."""

    program: Program
    dtype: np.dtype[Any]
    form: Form
    onto: tuple[Pattern | None, ...]
    policy: Policy
    threads: int
    trees: tuple[Pairs, ...] | None = None

    def planned(
        self,
        operands: Sequence[Statistics],
        count_mask: Callable[[Pattern], Statistics] = PatternStatistics,
    ) -> Planned:
        masks = [None if p is None else count_mask(p) for p in self.onto]
        onto = masks if any(masks) else ()
        return plan_program(self.program, operands, self.policy, onto, self.trees)


def statistics_of(operand: Operand) -> Statistics:
    if isinstance(operand, SparseTensor):
        return PatternStatistics(operand.pattern)
    return dense_statistics(operand.shape, operand.strides)


def values_of(operands: Sequence[Operand]) -> list[Array]:
    return [x.data if isinstance(x, SparseTensor) else x for x in operands]


def readable(values: Array, dtype: np.dtype[Any]) -> Array:
    """The values as the kernels read them: the array itself wherever that can be."""
    working = working_dtype(dtype)
    if values.dtype == np.int64 and working == np.uint64:
        values = values.view(working)
    if (
        values.dtype == working
        and values.flags.aligned
        and not any(stride % working.itemsize for stride in values.strides)
    ):
        return values
    if 0 not in values.strides:
        return copied(values, working)
    # A broadcast array may stand for more values than memory could hold.
    distinct = values[tuple(slice(None if stride else 1) for stride in values.strides)]
    return np.broadcast_to(copied(distinct, working), values.shape)


def in_dtype(values: Array, dtype: np.dtype[Any]) -> Array:
    """Back from the working dtype."""
    return values.view(dtype) if values.itemsize == dtype.itemsize else copied(values, dtype)


class Runner:
    """Runs on any values whose patterns, strides and dtypes are those of the first run.

    It holds patterns but no values. Making it is the first run, which `take_first` hands over.
    """

    def __init__(
        self,
        job: Job,
        operands: Sequence[Operand],
        planned: Planned | None = None,
        observer: Observer | None = None,
    ) -> None:
        self.job = job
        given = values_of(operands)
        values = [readable(array, job.dtype) for array in given]
        self.converts = any(a is not b for a, b in zip(given, values, strict=True))
        layouts = [_layout(x, array) for x, array in zip(operands, values, strict=True)]
        planned = planned or job.planned([statistics_of(operand) for operand in operands])
        self.trees = planned.trees
        self.unpadded: Runner | None = None
        recorder = Recorder(values, working_dtype(job.dtype), job.policy, job.threads)
        self.recording, first = build(planned, layouts, recorder, job.form, job.onto, observer)
        self._first = None if recorder.met_nan else first
        self.nbytes = self.recording.nbytes
        if job.form == "array":  # otherwise these patterns are the results', and counted
            self.nbytes += sum([pattern.nbytes for pattern in job.onto if pattern])

    def take_first(self, operands: Sequence[Operand]) -> list[Any]:
        first, self._first = self._first, None
        return self.without_padding(operands) if first is None else self.finished(first)

    def __call__(self, operands: Sequence[Operand]) -> list[Any]:
        """A scalar, array or tensor for each output."""
        values = values_of(operands)
        if self.converts:
            values = [readable(array, self.job.dtype) for array in values]
        try:
            return self.finished(self.recording.run(values))
        except PaddingMetNaN:
            return self.without_padding(operands)

    def without_padding(self, operands: Sequence[Operand]) -> list[Any]:
        if self.unpadded is not None:
            return self.unpadded(operands)
        policy = self.job.policy._replace(padding=False)
        runner = Runner(self.job._replace(policy=policy, trees=self.trees), operands)
        results = runner.take_first(operands)
        self.unpadded = runner
        self.nbytes += runner.nbytes
        return results

    def direct(self) -> Direct | None:
        """A way round all of this, if the run is one short tape on the values as they come."""
        step, layout = self.recording.only_tape, self.recording.layouts[0]
        if (
            step is None
            or not step.is_one_call
            or len(step.results) > 1
            or self.converts
            or self.recording.dtype != self.job.dtype
        ):
            return None
        if isinstance(layout, Pattern) and layout.shape:
            return Direct(step.tape, layout, None)
        return Direct(step.tape, None, lambda values: self.finished([values])[0])

    def finished(self, results: Sequence[Array]) -> list[Any]:
        dtype, finished = self.job.dtype, []
        for values, layout in zip(results, self.recording.layouts, strict=True):
            if values.dtype != dtype:
                values = in_dtype(values, dtype)
            if not layout.shape:
                finished.append(values[0])
            elif isinstance(layout, Pattern):
                finished.append(wrap(layout, values))
            else:
                strides = [stride * dtype.itemsize for stride in layout.strides]
                finished.append(np.ndarray(layout.shape, dtype, values, 0, strides))
        return finished


def _layout(operand: Operand, values: Array) -> Pattern | ArrayLayout:
    if not isinstance(operand, SparseTensor):
        return ArrayLayout(values.shape, tuple([s // values.itemsize for s in values.strides]))
    if values.shape != (operand.pattern.nnz,) or not values.flags.c_contiguous:
        raise ShapeError(
            f"a tensor of {operand.pattern.nnz} entries has data of shape {values.shape}"
        )
    return operand.pattern
