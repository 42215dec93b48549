"""Running a sliced job: statement by statement, and each slice as a small job of its own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from fiberfuse.errors import OptionError
from fiberfuse.execution.jobs import Job, Operand, Runner, statistics_of
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.stretches import in_order
from fiberfuse.formats.tensor import SparseTensor, wrap
from fiberfuse.planning.planner import Planned
from fiberfuse.recording.stored import full_pattern
from fiberfuse.runtime.allocator import return_freed_pages
from fiberfuse.slicing.blocks import Progress, blocks_of
from fiberfuse.slicing.budgets import SMALLEST_BUDGET, affordable, planned_within
from fiberfuse.slicing.cluster import Cluster
from fiberfuse.slicing.cuts import StatementSlices, Wishes
from fiberfuse.slicing.decision import Slicing, converted_positions, runs_whole
from fiberfuse.slicing.gathering import whole_result
from fiberfuse.slicing.programs import is_output, last_readers, partial_dtype, statement_job
from fiberfuse.slicing.statements import StatementSlicer
from fiberfuse.slicing.tasks import Finish, Slice, Work, Workers, detached
from fiberfuse.slicing.workers import Futures, ThisThread

_TIGHT_BUDGET = 2**28  # bytes; in a smaller one, what the allocator keeps is a noticeable share


def run_slice(piece: Slice, *operands: Operand) -> Any:
    """One term on its parts of the operands, cut again if it turns out not to fit.

    Nothing of it is cached. A result on `onto` is given as its values.
    """
    job = piece.job
    limit, converted = job.policy.memory_limit, converted_positions(job, operands)
    statistics = [affordable(statistics_of(x), limit) for x in operands]
    # Samples would take the whole limit, and the degrees of every part stand beside them.
    halved = job._replace(policy=job.policy._replace(memory_limit=limit / 2))
    planned, failure = planned_within(halved, statistics), None
    if runs_whole(job, planned, Wishes(), converted, piece.vouched):
        try:
            return _in_one_piece(job, operands, planned)
        except MemoryError as error:
            failure = detached(error)
    del planned
    known = dict(enumerate(statistics))
    slicer = StatementSlicer(job, 0, known, converted, limit, Wishes(nested=True))
    slices = slicer.slices(failed=failure is not None)
    del slicer
    if slices.count == 1 and not slices.refusal:
        if failure is not None:
            raise failure
        job = job._replace(trees=(slices.terms[0].tree,))
        return _in_one_piece(job, operands, planned_within(job, statistics))
    work = _work(job, 0, slices, dict(enumerate(operands)), None)
    blocks = blocks_of(work, ThisThread(run_slice), _unwatched, halving=False)
    result = whole_result(work, blocks, limit, streamable=False)
    return result if job.onto[0] is not None else _typed(result, job, None)


def _in_one_piece(job: Job, operands: Sequence[Operand], planned: Planned) -> Any:
    tight = job.policy.memory_limit < _TIGHT_BUDGET
    if tight:
        return_freed_pages()
    (result,) = Runner(job, operands, planned).take_first(operands)
    if tight:
        return_freed_pages()
    return result.data if job.onto[0] is not None and isinstance(result, SparseTensor) else result


def _unwatched(done: int, more: int) -> None:
    """The progress of a call that shows none."""


def _work(
    job: Job,
    number: int,
    slices: StatementSlices,
    sources: Mapping[int, Operand],
    drop_tol: float | None,
) -> Work:
    # A block whose sum needs somewhat more than was foreseen is not worth doing again in halves.
    slack = min(slices.shared_budget, max(job.policy.memory_limit / 8, SMALLEST_BUDGET))
    finish = Finish(job.dtype, drop_tol, slices.shared_budget + slack)
    if not is_output(job.program, number):
        finish = finish._replace(dtype=partial_dtype(job.dtype), drop_tol=None)
    job, onto = statement_job(job, number)
    if not slices.keyed and onto is None:
        job = job._replace(form="array")
    if callable(job.policy.optimize):
        # The trees are fixed, and an optimizer might not pickle. Any name keeps them as they are.
        job = job._replace(policy=job.policy._replace(optimize="greedy"))
    return Work(job, job.program.statements[number], slices, sources, onto, finish)


def _typed(result: Any, job: Job, onto: Pattern | None) -> Any:
    """A result, or a block of one, in the type that the caller expects."""
    if isinstance(result, SparseTensor):
        return result
    if not result.ndim:
        return result[()]
    if job.form == "array":
        return result
    return wrap(onto or full_pattern(result.shape), in_order(result).reshape(-1))


def workers_for(executor: Any) -> Workers:
    if executor is None:
        return ThisThread(run_slice)
    if isinstance(executor, Executor):
        return Futures(run_slice, executor)
    if isinstance(executor, str) and executor == "ray":
        return Cluster(run_slice)
    raise OptionError(f"executor must be 'ray' or a concurrent.futures.Executor, not {executor!r}")


@contextmanager
def _watching(slicing: Slicing) -> Iterator[Progress]:
    if not slicing.wishes.watched:
        yield _unwatched
        return
    from tqdm.auto import tqdm

    with tqdm(total=slicing.count, desc="contracting", unit="slice") as bar:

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
        drop_tol: float | None,
        workers: Workers,
        progress: Progress,
    ) -> None:
        self.slicing, self.job, self.drop_tol = slicing, slicing.job, drop_tol
        self.workers, self.progress = workers, progress
        self.first = len(operands)
        self.sources: dict[int, Any] = dict(enumerate(operands))
        self.last_readers = last_readers(self.job.program)

    @property
    def room(self) -> float:
        held: int = sum(x.nbytes for source, x in self.sources.items() if source >= self.first)
        return self.job.policy.memory_limit - held

    def work(self, number: int) -> Work:
        job, slices = self.job, self.slicing.statements[number]
        read = {f.source for term in job.program.statements[number].terms for f in term.factors}
        if max(read) >= self.first:
            # What was only estimated of the earlier results is known now.
            operands = {source: self.sources[source] for source in read}
            limit, sources = job.policy.memory_limit, list(operands)
            known = {source: affordable(statistics_of(x), limit) for source, x in operands.items()}
            converted = [sources[n] for n in converted_positions(job, list(operands.values()))]
            foreseen, wishes = slices.count, self.slicing.wishes
            slices = StatementSlicer(job, number, known, converted, self.room, wishes).slices()
            self.progress(0, slices.count - foreseen)
        return _work(job, number, slices, self.sources, self.drop_tol)

    def store(self, number: int) -> None:
        work, source = self.work(number), self.first + number
        output = is_output(self.job.program, number)
        with closing(blocks_of(work, self.workers, self.progress)) as blocks:
            result = whole_result(work, blocks, self.room, streamable=output)
        if output:
            result = _typed(result, self.job, work.onto and work.onto.owned())
        self.sources[source] = result
        for spent in [s for s in self.sources if self.last_readers.get(s) == number]:
            del self.sources[spent]


def run_sliced(
    slicing: Slicing, operands: Sequence[Operand], drop_tol: float | None, workers: Workers
) -> list[Any]:
    """One result for each output, already thinned."""
    slicing.require()
    with _watching(slicing) as progress:
        run = _ProgramRun(slicing, operands, drop_tol, workers, progress)
        for number in slicing.statements:
            run.store(number)
    return [run.sources[source] for source in slicing.job.program.outputs]


def stream_sliced(
    slicing: Slicing, operands: Sequence[Operand], drop_tol: float | None, workers: Workers
) -> Iterator[tuple[tuple[slice, ...], Any]]:
    """The blocks of the only output, each after its place in the whole."""
    *earlier, last = slicing.statements
    with _watching(slicing) as progress:
        run = _ProgramRun(slicing, operands, drop_tol, workers, progress)
        for number in earlier:
            run.store(number)
        work = run.work(last)
        with closing(blocks_of(work, workers, progress)) as blocks:
            for _, block, values in blocks:
                place = tuple(slice(cut.start, cut.stop) for cut in work.ranges(block.box))
                yield place, _typed(_writable(values), slicing.job, block.onto)
                del values


def _writable(values: Any) -> Any:
    """What comes from an object store is a read-only view of it."""
    if isinstance(values, SparseTensor):
        return values if values.data.flags.writeable else values.copy()
    return np.require(values, None, "W")
