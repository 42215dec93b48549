"""The wording of the errors for a statement that does not fit in memory."""

from __future__ import annotations

from fiberfuse.estimation.ledger import Holding
from fiberfuse.expression import Statement, Term

ADVICE = ". Raise memory_limit, or take the result piece by piece with contract_slices"


def _exceeding(what: str, nbytes: float, room: float) -> str:
    return f"{what} would take about {nbytes:,.0f} bytes, and the memory limit leaves {room:,.0f}"


def too_large(statement: Statement, nbytes: float, room: float) -> str:
    return _exceeding(f"the tensor {statement.name!r}", nbytes, room)


def crowding(statement: Statement, nbytes: float, room: float) -> str:
    return f"{too_large(statement, nbytes, room)}, too little to hold it and compute it"


def too_many_slices(count: int, nbytes: float, budget: float) -> str:
    return _exceeding(f"each of {count:,} slices", nbytes, budget)


def largest_step(step: Holding, term: Term) -> str:
    return (
        f"; the largest step, in {term.text!r}, stores about {step.known.nnz:,.0f} entries "
        f"over ({', '.join(step.indices)})"
    )


def outgrown(statement: Statement, nbytes: float, reached: int, room: float) -> str:
    return (
        f"the tensor {statement.name!r} has grown to {nbytes:,.0f} bytes at coordinate {reached:,} "
        f"of {statement.shape[0]:,}, and cannot be finished in the {room:,.0f} that the memory "
        "limit leaves"
    )
