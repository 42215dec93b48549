"""A product of a few small sparse tensors, whose search leaves its recording behind."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import repeat
from typing import Any

from fiberfuse.estimation.trees import Pairs
from fiberfuse.formats.pattern import Pattern
from fiberfuse.job import Job
from fiberfuse.kernels.index.listing import MOST_ENTRIES
from fiberfuse.kernels.tape.spec import Kind, Operation
from fiberfuse.methods.joins import short_join
from fiberfuse.methods.listing import Listing, listed_product
from fiberfuse.recording.long_sums import short_lists
from fiberfuse.recording.recording import Recording, Result
from fiberfuse.recording.tapes import TapeRoutine
from fiberfuse.runtime.native import is_single


def tiny_recording(job: Job, operands: Sequence[Any], onto: Any) -> tuple[Pairs, Recording] | None:
    """None unless the job is one plain product of small sparse tensors, to be run in one piece.

    `onto` stands for the job's own, which a size class does not hold.
    """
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
    listing = listed_product(factors, statement.indices, onto and onto.owned())
    sources = [factor.source for factor in term.factors]
    return listing and (listing.pairs, _recording(listing, sources, len(operands), job))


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
