"""A run of recorded operations as one native tape: its scratch space, and its runs."""

from __future__ import annotations

import bisect
import weakref
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from fiberfuse.formats.keys import Array
from fiberfuse.kernels.crew import Calls
from fiberfuse.kernels.loops.spec import LANES
from fiberfuse.kernels.tape.executor import Pass, Tape
from fiberfuse.kernels.tape.spec import Kind, Operation, TapeSpec
from fiberfuse.recording.sharing import LONGEST_PART, divided
from fiberfuse.runtime import blas, native
from fiberfuse.runtime.lazy import computed_once
from fiberfuse.runtime.threads import SMALLEST_SHARED_JOB, share

OPERATION_BYTES = 900  # of its description, beside its tables
_LARGEST_KEPT_SCRATCH = 2**25  # bytes
BLAS_THREADS_FROM = 2**16  # multiplies; BLAS runs smaller products on the calling thread anyway
_SMALL_SCRATCH = 2**12  # values
_LARGEST_LANE_SCRATCH = 2**15  # values


class PaddingMetNaN(Exception):
    """A padded product holds a NaN, so the call must take a route without padding."""


# Fresh pages can take as long as the work on them. So a frozen call keeps even a large scratch, but
# only until another tape needs one, or the cache gives way.
_keepers: set[weakref.ref[TapeRoutine]] = set()


def _holders() -> list[TapeRoutine]:
    routines = [keeper() for keeper in _keepers.copy()]  # to which other threads may add
    return [x for x in routines if x and x.tape.spare_scratch is not None]


def large_scratch_bytes() -> int:
    return sum([routine.scratch_bytes for routine in _holders()])


def drop_large_scratch(but_of: TapeRoutine | None = None) -> None:
    for routine in _holders():
        if routine is not but_of:
            routine.tape.spare_scratch = None


def _scratch_layout(
    operations: Sequence[Operation], scratch: Sequence[int], sizes: Sequence[int]
) -> tuple[tuple[int, ...], int]:
    """An offset for each scratch buffer, so that those in use at one time do not overlap."""
    if len(scratch) <= 2:  # the first is still read while the second is written, as a rule
        padded = [-(-sizes[buffer] // 8) * 8 for buffer in scratch]
        if sum(padded) <= _SMALL_SCRATCH:
            return (0, *padded)[: len(padded)], sum(padded)
    last_use = {b: n for n, op in enumerate(operations) for b in (op.out, op.left, op.right)}
    waiting = set(scratch)
    spans: dict[int, tuple[int, int]] = {}
    gaps: list[tuple[int, int]] = []
    top = 0
    for number, op in enumerate(operations):
        if op.out in waiting:
            waiting.remove(op.out)
            size = -(-sizes[op.out] // 8) * 8
            for place, (start, stop) in enumerate(gaps):
                if start + size <= stop:
                    gaps[place : place + 1] = [(start + size, stop)] * (start + size < stop)
                    break
            else:
                start = gaps.pop()[0] if gaps and gaps[-1][1] == top else top
                top = start + size
            spans[op.out] = start, start + size
        for buffer in {op.left, op.right, op.out}:
            if buffer in spans and last_use[buffer] == number:
                start, stop = spans[buffer]
                place = bisect.bisect(gaps, (start, stop))
                if place < len(gaps) and gaps[place][0] == stop:
                    stop = gaps.pop(place)[1]
                if place and gaps[place - 1][1] == start:
                    place -= 1
                    start = gaps.pop(place)[0]
                gaps.insert(place, (start, stop))
    return tuple(spans[buffer][0] for buffer in scratch), top


def renumbered(op: Operation, number: Mapping[int, int]) -> Operation:
    """`_replace` would take most of the time that a short tape needs to be built."""
    return Operation._make((op.kind, number[op.out], number[op.left], number[op.right], *op[4:]))


class TapeRoutine:
    """Reads the buffers `inputs` and gives the buffers `results`."""

    def __init__(
        self,
        operations: Sequence[Operation],
        inputs: Sequence[int],
        results: Sequence[int],
        sizes: Sequence[int],
        dtype: np.dtype[Any],
        threads: int,
    ) -> None:
        self.inputs, self.results = tuple(inputs), tuple(results)
        self.dtype, self.threads = dtype, threads
        operations, self.stretches, self.cost = divided(operations, threads)
        scratch = [b for b in {op.out: None for op in operations} if b not in results]
        self._buffers = *inputs, *results, *scratch
        offsets, size = _scratch_layout(operations, scratch, sizes)
        if self._buffers != tuple(range(len(self._buffers))):
            number = {b: n for n, b in enumerate(self._buffers)} | {-1: -1}
            operations = [renumbered(op, number) for op in operations]
        result_sizes = tuple([sizes[buffer] for buffer in results])
        self.spec = TapeSpec(tuple(operations), len(inputs), result_sizes, offsets, size)
        products = [
            op.blocks[:, :3]
            for op in operations
            if op.blocks is not None and op.kind == Kind.MATRICES
        ]
        largest = int(np.concatenate(products).prod(axis=1).max()) if products else 0
        gemm = blas.gemm_address(dtype) if products else 0
        self.holds_blas = largest > BLAS_THREADS_FROM and gemm != 0
        self.scratch_bytes = size * dtype.itemsize
        keeps_scratch = self.scratch_bytes <= _LARGEST_KEPT_SCRATCH
        self.tape = Tape(self.spec, dtype, native.loops_address(dtype), gemm, keeps_scratch)
        self.is_one_call = not self.holds_blas and all(
            x.bounds is None and x[:2] == (0, len(operations)) for x in self.stretches
        )
        self.runs_in_lanes = size <= _LARGEST_LANE_SCRATCH and self.tape.runs_in_lanes

    @computed_once
    def nbytes(self) -> int:
        operations, array = self.spec.operations, np.ndarray
        tables = {id(x): x.nbytes for op in operations for x in op if type(x) is array}
        scratch = self.scratch_bytes * (self.scratch_bytes <= _LARGEST_KEPT_SCRATCH)
        described = OPERATION_BYTES * len(operations) + self.tape.woven_bytes
        return sum(tables.values()) + described + scratch

    def operations(self) -> list[Operation]:
        """With their buffers numbered as in the recording."""
        number = dict(enumerate(self._buffers)) | {-1: -1}
        return [renumbered(op, number) for op in self.spec.operations]

    def keep_scratch(self) -> None:
        if not self.tape.keeps_scratch:
            self.tape.keeps_scratch = True
            _keepers.add(weakref.ref(self, _keepers.discard))

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        if self.scratch_bytes > _LARGEST_KEPT_SCRATCH:
            drop_large_scratch(self)
        if self.is_one_call:
            results = self.tape.run(inputs)
        elif self.holds_blas:
            results = blas.single_threaded(partial(self._run_stretches, inputs), self.threads)
        else:
            results = self._run_stretches(inputs, self.threads)
        if results is None:
            raise PaddingMetNaN
        return results

    def _run_stretches(self, inputs: Sequence[Array], most_threads: int) -> list[Array] | None:
        run = Pass(self.tape, inputs)
        for first, last, bounds, threads in self.stretches:
            if bounds is None:
                run.run_whole(first, last)
            else:
                run.divide(first, bounds)
                share(run, len(bounds) - 1, min(threads, most_threads))
        return run.finish()

    def run_batch(self, inputs: Sequence[Array], count: int) -> list[Array]:
        """Inputs have a contiguous row for each of at least eight problems."""
        results = [np.empty((count, size), self.dtype) for size in self.spec.result_sizes]
        arrays = [*inputs, *results]
        cost = self.cost * count
        shared = self.threads > 1 and cost > SMALLEST_SHARED_JOB
        groups = count // LANES
        parts = min(groups, max(int(cost / LONGEST_PART) + 1, 4 * self.threads * shared))
        bounds = [groups * part // parts * LANES for part in range(parts)] + [count]

        def run(_: int, part: int) -> None:
            self.tape.run_batch(arrays, bounds[part], bounds[part + 1])

        share(Calls(run), parts, self.threads)
        return results
