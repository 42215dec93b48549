"""Running a sliced job: statement by statement, and each slice as a small job of its own."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from fiberfuse.errors import OptionError
from fiberfuse.estimation.outlines import affordable
from fiberfuse.formats.block_pattern import AnyPattern
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.stretches import in_order
from fiberfuse.formats.tensor import SparseTensor, wrap
from fiberfuse.job import Job, converted_positions
from fiberfuse.operands import Operand, statistics_of, with_copied_modes
from fiberfuse.ranges.intermediates import has_left_range
from fiberfuse.recording.stored import full_pattern
from fiberfuse.runtime.budget import Budget
from fiberfuse.slicing.cluster import Cluster
from fiberfuse.slicing.decision import Slicing
from fiberfuse.slicing.gathering import whole_result
from fiberfuse.slicing.pieces import Progress, pieces_of
from fiberfuse.slicing.programs import is_output, last_readers, partial_dtype, statement_job
from fiberfuse.slicing.statements import StatementSlicer
from fiberfuse.slicing.tasks import Finish, RunSlice, Work, Workers
from fiberfuse.slicing.unpacking import with_small_ones_unpacked
from fiberfuse.slicing.workers import Futures, ThisThread
from fiberfuse.thinning import without_small_entries

_NOTICEABLE_ENTRIES = 4096  # no limit would notice a copy of fewer


def _unwatched(done: int, more: int) -> None:
    """The progress of a call that shows none."""


def _typed(result: Any, work: Work, job: Job, onto: AnyPattern | None) -> Any:
    """A result, or a piece of one, in the type that the caller expects."""
    if isinstance(result, SparseTensor):
        return result
    if not result.ndim:
        return result[()]
    if work.slices.foreseen and onto:
        tensor = wrap(onto, result)
        return (
            tensor
            if work.job.drop_tol is None
            else without_small_entries(tensor, work.job.drop_tol, False)
        )
    if job.form == "array":
        return result
    return wrap(onto.owned() if onto else full_pattern(result.shape), in_order(result).reshape(-1))


def _array_if_full(operand: Operand) -> Operand:
    """A tensor that stores every cell is planned for as an array, whose parts are views."""
    if not isinstance(operand, SparseTensor) or not isinstance(operand.pattern, Pattern):
        return operand
    if operand.nnz < _NOTICEABLE_ENTRIES or operand.nnz < math.prod(operand.shape):
        return operand
    order = operand.pattern.mode_order
    return operand.data.reshape([operand.shape[m] for m in order]).transpose(np.argsort(order))


def workers_for(executor: Any, run_slice: RunSlice) -> Workers:
    """They call `run_slice` with each slice's job and operands."""
    if executor is None:
        return ThisThread(run_slice)
    if isinstance(executor, Executor):
        return Futures(run_slice, executor)
    if isinstance(executor, str) and executor == "ray":
        return Cluster(run_slice)
    raise OptionError(f"executor must be 'ray' or a concurrent.futures.Executor, not {executor!r}")


@contextmanager
def watching(job: Job, count: int, unit: str) -> Iterator[Progress]:
    if not job.watched:
        yield _unwatched
        return
    from tqdm.auto import tqdm

    with tqdm(total=count, desc="contracting", unit=unit) as bar:

        def progress(done: int, more: int) -> None:
            bar.total += more
            bar.update(done)

        yield progress


class _ProgramRun:
    """`sources` has the operands, and the statements' results for as long as they are needed."""

    def __init__(
        self,
        slicing: Slicing,
        operands: Sequence[Operand],
        workers: Workers,
        progress: Progress,
    ) -> None:
        self.workers, self.progress = workers, progress
        self.operands = with_small_ones_unpacked(operands, slicing.job.budget)
        self.first = len(operands)
        self.start(slicing)

    def start(self, slicing: Slicing) -> None:
        self.slicing, self.job = slicing, slicing.job
        self.sources: dict[int, Any] = dict(enumerate(self.operands))
        self.last_readers = last_readers(self.job.program)

    @property
    def held(self) -> dict[int, int]:
        return {source: x.nbytes for source, x in self.sources.items() if source >= self.first}

    @property
    def room(self) -> Budget:
        return self.job.budget.beside(sum(self.held.values()))

    def work(self, number: int) -> Work:
        job, slices = self.job, self.slicing.statements[number]
        read = {factor.source for factor in job.program.statements[number].factors}
        if max(self.sources) >= self.first:
            # What was only estimated of the earlier results is known now.
            operands = {source: self.sources[source] for source in read}
            limit, listed = job.budget.limit, list(operands)
            known = {source: affordable(statistics_of(x), limit) for source, x in operands.items()}
            converted = [listed[n] for n in converted_positions([*operands.values()], job.working)]
            foreseen = slices.count
            slicer = StatementSlicer(replace(job, converted=converted), number, known, self.held)
            slices = slicer.slices()
            self.progress(0, slices.count - foreseen)
        dtype = job.dtype if is_output(job.program, number) else partial_dtype(job)
        job, onto = statement_job(job, number)
        onto = onto or slices.foreseen
        finish = Finish(dtype, job.drop_tol, job.budget.for_joining(slices.shared_budget).limit)
        if not slices.keyed and onto is None:
            job = replace(job, form="array")
        sources = {source: _array_if_full(self.sources[source]) for source in read}
        return Work(job, job.program.statements[number], slices, sources, onto, finish)

    def store(self, number: int) -> Slicing | None:
        """Gives the slices to start again with, if an intermediate has left the range."""
        work, source = self.work(number), self.first + number
        output = is_output(self.job.program, number)
        with closing(pieces_of(work, self.workers, self.progress)) as pieces:
            result = whole_result(
                work, pieces, self.room, streamable=output and not self.job.nested
            )
        if output or work.slices.foreseen:
            result = _typed(result, work, self.job, work.onto)
        if not output and has_left_range(
            self.job, self.operands, work.statement, work.sources, result
        ):
            known = [affordable(statistics_of(x), self.job.budget.limit) for x in self.operands]
            if other := self.slicing.without(source, known):
                return other
        self.sources[source] = with_copied_modes(result, work.statement.copies)
        for spent in [s for s in self.sources if self.last_readers.get(s) == number]:
            del self.sources[spent]
        return None

    def store_all(self, but_last: bool = False) -> None:
        waiting = [*self.slicing.statements]
        while len(waiting) > but_last:
            if other := self.store(waiting.pop(0)):
                self.progress(
                    0, other.count - sum(self.slicing.statements[n].count for n in waiting)
                )
                self.start(other)
                waiting = [*other.statements]


def run_sliced(slicing: Slicing, operands: Sequence[Operand], workers: Workers) -> list[Any]:
    """One result for each output, already thinned."""
    with watching(slicing.job, slicing.count, "slice") as progress:
        run = _ProgramRun(slicing, operands, workers, progress)
        run.store_all()
    return [run.sources[source] for source in run.job.program.outputs]


def stream_sliced(
    slicing: Slicing, operands: Sequence[Operand], workers: Workers
) -> Iterator[tuple[tuple[slice, ...], Any]]:
    """The pieces of the only output, each after its place in the whole."""
    with watching(slicing.job, slicing.count, "slice") as progress:
        run = _ProgramRun(slicing, operands, workers, progress)
        run.store_all(but_last=True)
        work = run.work(max(run.slicing.statements))
        with closing(pieces_of(work, workers, progress)) as pieces:
            for _, piece, values in pieces:
                place = tuple(slice(cut.start, cut.stop) for cut in work.ranges(piece.box))
                yield place, _typed(_writable(values), work, slicing.job, piece.onto)
                del values


def _writable(values: Any) -> Any:
    """What comes from an object store is a read-only view of it."""
    if isinstance(values, SparseTensor):
        return values if values.data.flags.writeable else values.copy()
    return np.require(values, None, "W")
