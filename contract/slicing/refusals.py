"""Why a job does not fit in memory, in figures and in words."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from fiberfuse.expression import Program, Statement, Term
from fiberfuse.expression.messages import listed
from fiberfuse.expression.program import Indices

ADVICE = ". Raise memory_limit, or take the result piece by piece with contract_slices"
SAMPLE_ERROR, GUESS_ERROR = 1.5, 256  # how many times too high an estimate of entries may be

Held = Mapping[int, float]  # the bytes of the results that are kept at one time, by source


class Refusal(NamedTuple):
    """`source` is the largest of the tensors that would have to be held, and takes `nbytes`.
    No limit below `least_bytes` would do."""

    message: str
    source: int
    nbytes: float
    least_bytes: float

    def saying(self, more: str) -> Refusal:
        return self._replace(message=self.message + more)


def too_large(program: Program, held: Held, limit: float) -> Refusal:
    """The largest tensor is to blame, whichever came last."""
    source = max(held, key=held.__getitem__)
    others = {other: nbytes for other, nbytes in held.items() if other != source}
    name, room = _name(program, source), limit - sum(others.values())
    what = f"the tensor {name}" if name.startswith("'") else name
    message = _exceeding(what, held[source], room) + _beside(program, others)
    return Refusal(message, source, held[source], sum(held.values()))


def crowding(program: Program, held: Held, limit: float) -> Refusal:
    return too_large(program, held, limit).saying(", too little to hold it and compute it")


def too_many_slices(
    program: Program, held: Held, count: int, nbytes: float, budget: float
) -> Refusal:
    message = _exceeding(f"each of {count:,} slices", nbytes, budget) + _beside(program, held)
    source = max(held, key=held.__getitem__)
    return Refusal(message, source, held[source], sum(held.values()) + nbytes)


def largest_step(nnz: float, indices: Indices, term: Term) -> str:
    return (
        f"; the largest step, in {term.text!r}, stores about {nnz:,.0f} entries "
        f"over ({', '.join(indices)})"
    )


def outgrown(statement: Statement, nbytes: float, reached: int, room: float) -> str:
    return (
        f"the tensor {statement.name!r} has grown to {nbytes:,.0f} bytes at coordinate {reached:,} "
        f"of {statement.shape[0]:,}, and cannot be finished in the {max(room, 0):,.0f} that the "
        "memory limit leaves"
    )


def _name(program: Program, source: int) -> str:
    number = source - len(program.operand_names)
    return "a part of " * program.statements[number].is_anonymous + repr(program.owner(number))


def _exceeding(what: str, nbytes: float, room: float) -> str:
    return (
        f"{what} would take about {nbytes:,.0f} bytes, and the memory limit leaves "
        f"{max(room, 0):,.0f}"
    )


def _beside(program: Program, held: Held) -> str:
    """Those that matter, the largest first."""
    total, sources = sum(held.values()), sorted(held, key=held.__getitem__, reverse=True)
    names = [_name(program, source) for source in sources if 100 * held[source] > total]
    return f" beside {total:,.0f} for {listed(dict.fromkeys(names))}" if names else ""
