"""A product of a few small sparse tensors, whose search leaves its recording behind."""

from __future__ import annotations

from collections.abc import Sequence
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


def tiny_recording(job: Job, operands: Sequence[Any]) -> tuple[Pairs, Recording] | None:
    """None unless the job is one plain product of small sparse tensors, to be run in one piece."""
    term, statement, onto = job.lone_product, job.program.statements[0], job.onto[0]
    if (
        term is None
        or job.form != "values"
        or not (onto is None or (isinstance(onto, Pattern) and onto.shape))
        or short_join(job) < MOST_ENTRIES
        or not all(isinstance(getattr(operand, "pattern", None), Pattern) for operand in operands)
    ):
        return None
    factors = [(operands[factor.source].pattern, factor.indices) for factor in term.factors]
    listing = listed_product(factors, statement.indices, onto and onto.owned())
    sources = [factor.source for factor in term.factors]
    return listing and (listing.pairs, _recording(listing, sources, len(operands), job))


def _recording(listing: Listing, sources: Sequence[int], count: int, job: Job) -> Recording:
    """`sources` has the operand that each factor reads, of `count` in all."""
    sizes = [0] * (count + 1) + [step.size for step in listing.steps]
    dtype = job.working
    made = range(count + 1, len(sizes))
    buffers, operations = [*sources, *made], []
    for out, (left, right, size, places, lefts, rights) in zip(made, listing.steps, strict=True):
        tables: dict[str, Any] = {"out_inner": places, "left_inner": lefts, "right_inner": rights}
        listed = Operation(Kind.LIST, out, buffers[left], buffers[right], len(places), **tables)
        operations.append(Operation(Kind.ZERO, out, inner_count=size))
        operations += short_lists(listed) if is_single(dtype) else [listed]
    tape = TapeRoutine(operations, range(count), made[-1:], sizes, dtype, job.threads)
    return Recording([tape], count, dtype, [Result(made[-1], listing.pattern)], sizes)
