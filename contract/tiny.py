"""A product of a few small sparse tensors, whose search leaves its recording behind."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import repeat
from typing import Any

from fiberfuse.estimation.trees import Pairs
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.tensor import wrap
from fiberfuse.job import Job
from fiberfuse.kernels.index.listing import MOST_ENTRIES
from fiberfuse.kernels.loops.spec import LONGEST_RUN
from fiberfuse.kernels.tape.executor import run_lists
from fiberfuse.kernels.tape.spec import Kind, Operation
from fiberfuse.methods.joins import short_join
from fiberfuse.methods.listing import Listing, listed_product
from fiberfuse.operands import readable
from fiberfuse.outputs import in_dtype
from fiberfuse.recording.long_sums import short_lists
from fiberfuse.recording.recording import Recording, Result
from fiberfuse.recording.tapes import TapeRoutine
from fiberfuse.runtime.native import is_single, loops_address


def tiny_recording(job: Job, operands: Sequence[Any], onto: Any) -> tuple[Pairs, Recording] | None:
    """None unless the job is one plain product of small sparse tensors, to be run in one piece.

    `onto` stands for the job's own, which a size class does not hold.
    """
    listing = _listing(job, operands, onto)
    return listing and (listing.pairs, _recording(listing, _sources(job), len(operands), job))


def tiny_result(job: Job, operands: Sequence[Any], onto: Any) -> Any:
    """What that recording would give, without making it. None where it would take more care."""
    if (listing := _listing(job, operands, onto)) is None:
        return None
    steps, pattern, dtype = listing.steps, listing.pattern, job.working
    if is_single(dtype) and max([len(step.places) for step in steps]) > LONGEST_RUN:
        return None
    factors = [readable(operands[source].data, dtype) for source in _sources(job)]
    if (values := run_lists(steps, factors, dtype, loops_address(dtype))) is None:
        return None
    if dtype != job.dtype:
        values = in_dtype(job, values)
    return wrap(pattern, values) if pattern.shape else values[0]


def _sources(job: Job) -> list[int]:
    return [factor.source for factor in job.program.statements[0].terms[0].factors]


def _listing(job: Job, operands: Sequence[Any], onto: Any) -> Listing | None:
    term, statement = job.lone_product, job.program.statements[0]
    if (
        term is None
        or job.form != "values"
        or not (onto is None or (isinstance(onto, Pattern) and onto.shape))
        or short_join(job) < MOST_ENTRIES
    ):
        return None
    patterns: list[Any] = [getattr(operand, "pattern", None) for operand in operands]
    if not all(map(isinstance, patterns, repeat(Pattern))):
        return None
    factors = [(patterns[factor.source], factor.indices) for factor in term.factors]
    return listed_product(factors, statement.indices, onto and onto.owned())


def _recording(listing: Listing, sources: Sequence[int], count: int, job: Job) -> Recording:
    """`sources` has the operand that each factor reads, of `count` in all."""
    steps, dtype = listing.steps, job.working
    # As a tape numbers them: the operands, the result, and then the other products.
    made = [*range(count + 1, count + len(steps)), count]
    sizes = [0] * count + [step.size for step in (steps[-1], *steps[:-1])]
    buffers, operations = [*sources, *made], []
    for out, (left, right, size, places, lefts, rights) in zip(made, steps, strict=True):
        counts, tables = (len(places), 1, 1), (places, lefts, rights)
        listed = Operation(Kind.LIST, out, buffers[left], buffers[right], *counts, *tables)
        operations.append(Operation(Kind.ZERO, out, -1, -1, size))
        operations += short_lists(listed) if is_single(dtype) else [listed]
    tape = TapeRoutine(operations, range(count), [count], sizes, dtype, job.threads)
    return Recording([tape], count, dtype, [Result(count, listing.pattern)], sizes)
