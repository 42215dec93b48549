"""Whether a job runs whole or in slices, from its operands' statistics alone."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from fiberfuse.errors import MemoryLimitError
from fiberfuse.estimation.statistics import Statistics, volume
from fiberfuse.execution.jobs import Job
from fiberfuse.planning.planner import Planned
from fiberfuse.planning.search.strategy import is_automatic
from fiberfuse.runtime.native import working_dtype
from fiberfuse.scheduling.footprint import footprint, generous_bytes
from fiberfuse.slicing import programs
from fiberfuse.slicing.budgets import affordable, planned_within
from fiberfuse.slicing.cuts import StatementSlices, Wishes
from fiberfuse.slicing.hubs import hub_entries

_LONG_WORK = 2e8  # nanoseconds; anything shorter shows no progress bar
_LARGE_RESULT = 2**22  # entries; with drop_tol, anything larger is thinned as it is built
_THINNING_BYTES = 48  # for each entry of a result that is thinned at the end
_MOST_INLINED_TERMS = 4096
_NO_WISHES = Wishes()


class Slicing(NamedTuple):
    """`job` is rewritten to run statement by statement. `statements` has, by number, those that
    an output needs. `peak_bytes` is an estimate for the whole call."""

    job: Job
    wishes: Wishes
    statements: dict[int, StatementSlices]
    peak_bytes: float

    @property
    def count(self) -> int:  # type: ignore[override]
        return sum(statement.count for statement in self.statements.values())

    @property
    def nbytes(self) -> int:
        """Roughly, of this description."""
        terms = [term for statement in self.statements.values() for term in statement.terms]
        cuts = [cut for term in terms for cut in term.cuts]
        cuts += [cut for statement in self.statements.values() for cut in statement.cuts]
        masks = sum(pattern.nbytes for pattern in self.job.onto if pattern)
        return 2000 * (1 + len(terms)) + 40 * sum(len(cut.bounds) for cut in cuts) + masks

    @property
    def refusal(self) -> str | None:
        """The message of the MemoryLimitError that a run would raise at once."""
        return next((s.refusal for s in self.statements.values() if s.refusal), None)

    def require(self) -> None:
        if self.refusal:
            raise MemoryLimitError(self.refusal)


def converted_positions(job: Job, operands: Sequence[Any]) -> list[int]:
    """The operands whose values a run copies into its working dtype.

    Of a broadcast array only the distinct values are copied, which is not counted.
    """
    working = working_dtype(job.dtype)
    return [
        position
        for position, operand in enumerate(operands)
        if operand.dtype != working and not (operand.dtype == np.int64 and working == np.uint64)
        if not _is_broadcast(operand)
    ]


def _is_broadcast(operand: Any) -> bool:
    return isinstance(operand, np.ndarray) and any(
        extent > 1 and not stride
        for extent, stride in zip(operand.shape, operand.strides, strict=True)
    )


def plan_slices(
    job: Job,
    operands: Sequence[Statistics],
    planned: Planned | None = None,
    wishes: Wishes = _NO_WISHES,
    converted: Collection[int] = (),
) -> Slicing | None:
    """None if the job runs whole. `converted` are the operands whose values need another dtype."""
    if planned is None:
        planned = planned_within(job, [affordable(x, job.policy.memory_limit) for x in operands])
    wishes = wishes._replace(watched=wishes.watched and planned.cost > _LONG_WORK)
    if runs_whole(job, planned, wishes, converted) and not _has_a_large_hub(job, operands):
        return None
    return sliced(job._replace(trees=planned.trees), operands, wishes, converted)


def _has_a_large_hub(job: Job, operands: Sequence[Statistics]) -> bool:
    """Whether a product of plain operands gives an output more values than the limit holds.

    Estimates miss that where hubs meet only through other factors.
    """
    limit, itemsize = job.policy.memory_limit, job.dtype.itemsize
    for source, onto in zip(job.program.outputs, job.onto, strict=True):
        statement = job.program.statements[source - len(operands)]
        if job.form == "array" or onto is not None or volume(statement.shape) * itemsize <= limit:
            continue
        for term in statement.terms:
            factors = [
                (operands[f.source], f.indices)
                for f in term.factors
                if f.source < len(operands) and not f.cuts and len({*f.indices}) == len(f.indices)
            ]
            plain = len(factors) == len(term.factors)
            if (
                plain
                and hub_entries(factors, statement.indices, limit, itemsize) * itemsize > limit
            ):
                return True
    return False


def runs_whole(
    job: Job, planned: Planned, wishes: Wishes, converted: Collection[int], vouched: bool = False
) -> bool:
    """A job that is `vouched` for is cut only if a sample of its own shows the need."""
    if wishes.spread or wishes.streamed or wishes.watched:
        return False
    limit, dense_results = job.policy.memory_limit, job.form == "array"
    thinned = wishes.thinned and not dense_results
    generous = generous_bytes(planned, job.policy, dense_results)
    if generous <= limit and not (thinned and generous > _LARGE_RESULT * _THINNING_BYTES):
        return True
    for thorough in (False, True):
        found = footprint(planned, job.policy, job.threads, dense_results, converted, thorough)
        unmasked = [r.nnz for r, onto in zip(found.results, job.onto, strict=True) if onto is None]
        entries = thinned * sum(unmasked)
        peak = max(found.first_run_bytes, found.replay_bytes + entries * _THINNING_BYTES)
        if peak <= limit and entries <= _LARGE_RESULT:
            return True
        if found.measured:
            return False
    return vouched


def sliced(
    job: Job,
    operands: Sequence[Statistics],
    wishes: Wishes,
    converted: Collection[int],
    failed: bool = False,
) -> Slicing:
    """The job must have its trees. `failed` says that it has run out of memory in one piece."""
    from fiberfuse.slicing.statements import StatementSlicer

    limit = job.policy.memory_limit
    operands = [affordable(known, limit) for known in operands]
    rewritten = programs.with_separate_outputs(job)
    program, first = rewritten.program, len(operands)
    sources, last_readers = dict(enumerate(operands)), programs.last_readers(program)
    statements: dict[int, StatementSlices] = {}
    held: dict[int, float] = {}
    peak = 0.0
    for number in programs.needed_statements(program):
        source, before = first + number, sum(held.values())
        slicer = StatementSlicer(rewritten, number, sources, converted, limit - before, wishes)
        slices = slicer.slices(failed)
        crowds = slices.refusal or slices.result_bytes > (limit - before) / 2
        if crowds and source not in program.outputs and (other := _inlined(job, source, operands)):
            return sliced(other, operands, wishes, converted, failed)
        statements[number] = slices
        shape = program.statements[number].shape
        order = tuple(range(len(shape)))
        sources[source] = Statistics(shape, slices.result_nnz, order, slices.dense)
        held[source] = slices.result_bytes
        if source in program.outputs and (wishes.thinned or wishes.streamed):
            held[source] = min(slices.result_bytes, (limit - before - slices.budget) / 2)
        peak = max(peak, before + held[source] + max(term.peak_bytes for term in slices.terms))
        held = {s: nbytes for s, nbytes in held.items() if last_readers.get(s, number + 1) > number}
    return Slicing(rewritten, wishes, statements, peak)


def _inlined(job: Job, source: int, operands: Sequence[Statistics]) -> Job | None:
    """The job without an intermediate that takes too much room, if that can be had."""
    program = job.program
    terms = [term for statement in program.statements for term in statement.terms]
    width = len(program.statements[source - len(operands)].terms)
    count = sum(width ** sum(factor.source == source for factor in t.factors) for t in terms)
    if source in program.outputs or count > len(terms) + _MOST_INLINED_TERMS:
        return None
    optimize = job.policy.optimize if is_automatic(job.policy.optimize) else None
    policy = job.policy._replace(optimize=optimize)
    job = job._replace(program=programs.inlined(program, source), policy=policy, trees=None)
    return job._replace(trees=planned_within(job, operands).trees)
