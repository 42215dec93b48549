"""Whether a job runs whole or in slices, from its operands' statistics alone."""

from __future__ import annotations

import cmath
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from fiberfuse.errors import MemoryLimitError
from fiberfuse.estimation.ledger import tensor_bytes
from fiberfuse.estimation.outlines import pattern_of
from fiberfuse.estimation.statistics import Statistics, block_statistics, volume
from fiberfuse.expression import Program
from fiberfuse.expression.inlining import inlined
from fiberfuse.formats.packing import StoredPattern
from fiberfuse.job import Job
from fiberfuse.planning.planner import Planned, plan_program
from fiberfuse.planning.search.strategy import is_automatic
from fiberfuse.scheduling.footprint import ceiling_bytes, foreseen_footprint
from fiberfuse.scheduling.scaling import THINNING_BYTES
from fiberfuse.slicing import programs, refusals
from fiberfuse.slicing.cuts import StatementSlices
from fiberfuse.slicing.hubs import hub_entries
from fiberfuse.slicing.unpacking import onto_plain_patterns

_LONG_WORK = 2e8  # nanoseconds; anything shorter shows no progress bar
LARGE_RESULT = 2**22  # entries; with drop_tol, anything larger is thinned as it is built
_MOST_INLINED_TERMS = 4096  # each is planned for every slice
_VIEW_PART = 2**25  # bytes; work on so many dwarfs the planning of a slice


class Slicing(NamedTuple):
    """`job` is the `given` one, rewritten to run statement by statement. `statements` has, by
    number, those that an output needs. `peak_bytes` is an estimate for the whole call.

    Once there is a `cause` to refuse the job, no more slices are looked for.
    """

    job: Job
    statements: dict[int, StatementSlices]
    peak_bytes: float
    given: Job
    cause: refusals.Refusal | None = None

    @property
    def count(self) -> int:  # type: ignore[override]
        return sum(statement.count for statement in self.statements.values())

    @property
    def nbytes(self) -> int:
        """Roughly, of this description."""
        terms = [term for statement in self.statements.values() for term in statement.terms]
        cuts = [cut for term in terms for cut in term.cuts]
        cuts += [cut for statement in self.statements.values() for cut in statement.cuts]
        return 2000 * (1 + len(terms)) + 40 * sum(len(cut.bounds) for cut in cuts)

    @property
    def refusal(self) -> str | None:
        """The message of the MemoryLimitError that a run would raise at once."""
        return self.cause and self.cause.message

    @property
    def cuts_nothing(self) -> bool:
        """Whether the job is a slice that would only be run once more as it is.

        A slice is one term. If that divides, a further statement copies the quotient.
        """
        return self.job.nested and not self.refusal and self.statements[0].count == 1

    def unrefused(self) -> Slicing:
        if self.refusal:
            raise MemoryLimitError(self.refusal)
        return self

    def without(self, source: int, operands: Sequence[Statistics]) -> Slicing | None:
        """With that statement written out where it is read, if that can be had."""
        if source not in programs.last_readers(self.given.program):
            return None
        program = _inlined(self.given.program, source)
        return program and sliced(_replanned(self.given, program, operands), operands).unrefused()


class TooLongError(Exception):
    """The search for slices would go through more terms than its caller will wait for."""


def plan_slices(planned: Planned, most_terms: float = math.inf) -> Slicing | None:
    """None if the job runs whole."""
    job = planned.job
    if cause := _hopeless(planned):
        return Slicing(job, {}, cause.least_bytes, job, cause)
    if slicing := _without_copies_of_views(planned):
        return slicing
    watched = job.watched and planned.cost > _LONG_WORK
    if not (job.spread or job.streamed or watched) and _fits_whole(planned):
        return None
    job = replace(job, trees=planned.trees, watched=watched)
    slicing = sliced(job, planned.operands, most_terms=most_terms)
    return None if slicing.cuts_nothing else slicing


def _hopeless(planned: Planned) -> refusals.Refusal | None:
    """Results that cannot fit spare a program the search for slices, which is long.

    Only patterns can show an estimate to be wrong, and a single term has the time to ask them.
    """
    job, graph, program = planned.job, planned.graph, planned.job.program
    if len(planned.trees) == 1 or job.streamed or job.drop_tol is not None:
        return None
    held, sure = {}, 0.0
    for source, (use, _), onto in zip(program.outputs, graph.outputs, job.onto, strict=True):
        known = graph.statistics[use.node]
        held[source] = output_bytes(job, known, onto)
        if job.form == "array" or onto is not None or not known.is_indexed:
            sure += held[source]
        elif not any(map(pattern_of, planned.operands)):
            sure += known.nnz * job.dtype.itemsize / refusals.GUESS_ERROR
        else:
            held[source] = 0.0
    if sure <= job.budget.limit:
        return None
    cause = refusals.too_large(program, held, job.budget.limit)
    blamed = program.statements[cause.source - len(program.operand_names)]
    return cause.saying(refusals.ADVICE * bool(blamed.shape))


def output_bytes(job: Job, known: Statistics, onto: StoredPattern | None) -> float:
    """Of a result as it is returned, without a pattern that the caller has already."""
    if job.form == "array" or not known.shape:
        return volume(known.shape) * job.dtype.itemsize
    if onto is not None:
        return onto.nnz * job.dtype.itemsize
    return tensor_bytes(known.nnz, known.shape, job.dtype.itemsize, not known.is_indexed)


def _without_copies_of_views(planned: Planned) -> Slicing | None:
    """A view that overlaps itself is copied in parts, however much memory there is."""
    job = planned.job
    if not job.overlapping or job.nested or job.spread or job.streamed:
        return None
    copies = sum([planned.operands[n].nnz for n in job.overlapping]) * job.itemsize
    if copies < 2 * _VIEW_PART:
        return None
    found = foreseen_footprint(planned)
    each = max(found.first_run_bytes - 2 * copies, 0) + _VIEW_PART
    if found.first_run_bytes < max(copies, 2 * (each + 2 * found.result_bytes)):
        return None
    slicing = sliced(replace(job, trees=planned.trees, slice_bytes=each), planned.operands)
    return None if slicing.refusal else slicing


def _fits_whole(planned: Planned) -> bool:
    """A job that is vouched for is cut only if a sample of its own shows the need."""
    job, limit = planned.job, planned.job.budget.limit
    if not job.nested and _has_a_large_hub(job, planned.operands):
        return False
    thinned, ceiling = job.drop_tol is not None and job.form == "values", ceiling_bytes(planned)
    if ceiling <= limit and not (thinned and ceiling > LARGE_RESULT * THINNING_BYTES):
        return True
    for thorough in (False, True):
        found = foreseen_footprint(planned, thorough)
        unmasked = [r for r, onto in zip(found.results, job.onto, strict=True) if onto is None]
        entries = thinned * sum(result.known.nnz for result in unmasked)
        # As when its cuts were chosen, a slice is thinned with nothing else beside it.
        thinning = entries * THINNING_BYTES + found.replay_bytes * (not (job.nested and thinned))
        peak = max(found.first_run_bytes, thinning)
        if peak <= limit and entries <= LARGE_RESULT:
            return True
        if found.measured:
            return False
    return job.vouched


def _has_a_large_hub(job: Job, operands: Sequence[Statistics]) -> bool:
    """Whether a product of plain operands gives an output more values than the limit holds.

    Estimates miss that where hubs meet only through other factors.
    """
    limit, itemsize = job.budget.limit, job.dtype.itemsize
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


def sliced(
    job: Job, operands: Sequence[Statistics], failed: bool = False, most_terms: float = math.inf
) -> Slicing:
    """The job must have its trees. `failed` says that it has run out of memory in one piece."""
    job = onto_plain_patterns(job)
    slicing = _sliced(job, operands, failed, most_terms, hopeful=False)
    # Earlier results may be far smaller than feared. A run slices anew once it knows them.
    if slicing.cause and len(slicing.statements) > 1:
        return _sliced(job, operands, failed, most_terms, hopeful=True)
    return slicing


def _sliced(
    job: Job, operands: Sequence[Statistics], failed: bool, most_terms: float, hopeful: bool
) -> Slicing:
    """An intermediate that takes too much room is written out where it is read, which changes no
    earlier statement. Trees are searched again only when a changed one is reached."""
    from fiberfuse.slicing.statements import StatementSlicer

    rewritten, wanted, first = programs.with_separate_outputs(job), job.program, len(operands)
    sources, last_readers = dict(enumerate(operands)), programs.last_readers(rewritten.program)
    statements: dict[int, StatementSlices] = {}
    held: dict[int, float] = {}
    peak = 0.0
    for number in programs.needed_statements(rewritten.program):
        if most_terms < math.inf and _needed_terms(wanted) > most_terms:
            raise TooLongError
        if wanted.statements[number : number + 1] != job.program.statements[number : number + 1]:
            job = _replanned(job, wanted, operands)
            rewritten = programs.with_separate_outputs(job)
        source, program = first + number, rewritten.program
        slicer = StatementSlicer(rewritten, number, sources, held)
        room, is_returned = slicer.room, source in program.outputs + job.program.outputs
        fits = is_returned or slicer.known_bytes <= room.for_a_result
        slices = slicer.slices(failed) if fits else None
        crowds = slices is None or slices.refusal or slices.result_bytes > room.for_a_result
        if crowds and not is_returned and (other := _inlined(wanted, source)):
            wanted = other
            for read, reader in programs.last_readers(other).items():
                last_readers[read] = max(last_readers[read], reader)
            continue
        statements[number] = slices = slices or slicer.slices(failed)
        if slices.refusal:
            return Slicing(rewritten, statements, slices.refusal.least_bytes, job, slices.refusal)
        shape, copies = program.statements[number].result_shape, program.statements[number].copies
        order, share = tuple(range(len(shape))), slices.least_share if hopeful else 1.0
        nnz = slices.result_nnz * (1.0 if slices.dense else share)
        sources[source] = Statistics(shape, nnz, order, slices.dense and not copies)
        if slices.foreseen is not None:
            sources[source] = block_statistics(slices.foreseen)
        held[source] = slices.result_bytes * share
        if source in program.outputs and (job.drop_tol is not None or job.streamed):
            held[source] = min(held[source], room.beside(slices.budget.limit).for_a_result)
        peak = max(peak, sum(held.values()) + max(term.peak_bytes for term in slices.terms))
        held = {s: nbytes for s, nbytes in held.items() if last_readers.get(s, number + 1) > number}
    return Slicing(rewritten, statements, peak, job)


def _needed_terms(program: Program) -> int:
    return sum(len(program.statements[n].terms) for n in programs.needed_statements(program))


def _inlined(program: Program, source: int) -> Program | None:
    """The program in which nothing reads an intermediate, if that can be had."""
    terms = [term for statement in program.statements for term in statement.terms]
    definition = program.statements[source - len(program.operand_names)]
    width = len(definition.terms)
    count = sum(width ** sum(factor.source == source for factor in t.factors) for t in terms)
    if source not in program.undivided or definition.copies:
        return None
    if count > len(terms) + _MOST_INLINED_TERMS:
        return None
    program = inlined(program, source)
    finite = all(cmath.isfinite(t.coefficient) for s in program.statements for t in s.terms)
    return program if finite else None


def _replanned(job: Job, program: Program, operands: Sequence[Statistics]) -> Job:
    optimize = job.optimize if is_automatic(job.optimize) else None
    job = replace(job, program=program, optimize=optimize, trees=None)
    return replace(job, trees=plan_program(job, operands).trees)
