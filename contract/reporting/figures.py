"""A report as plain data. This is the result of `to_dict()` and a part of stored pickles."""

from __future__ import annotations

from typing import NotRequired, TypedDict

# An int wherever 64 bits can hold it.
Count = int | float


def count(estimate: float) -> Count:
    """A small chance of an entry counts as one, so that 0 always means none."""
    if estimate >= 2**63:
        return float(estimate)
    return max(round(float(estimate)), int(estimate > 0))


class OperandFigures(TypedDict):
    name: str
    shape: list[int]
    nnz: Count
    dense: bool


class OutputFigures(TypedDict):
    name: str
    shape: list[int]
    nnz: Count
    nnz_bound: Count
    exact: bool
    measured_nnz: NotRequired[int]


class FactorFigures(TypedDict):
    """`step` is the number of the step that makes it, or None for an operand."""

    name: str
    indices: list[str]
    nnz: Count
    step: int | None


class StepFigures(TypedDict):
    """A product of one or two factors or, with `coefficients`, a sum. Numbers start at 1.

    A step that is not stored has the method "fused" or "joined", and `stage` is the number of the
    step in whose loops it runs.
    """

    number: int
    name: str
    indices: list[str]
    factors: list[FactorFigures]
    coefficients: NotRequired[list[str]]
    method: str
    stage: int
    term: int | None
    nnz: Count
    nnz_bound: Count
    multiplies: Count
    bytes: Count
    loops: NotRequired[list[str]]
    measured_nnz: NotRequired[int]
    seconds: NotRequired[float]


class Reordering(TypedDict):
    """`mode_order` would spare an operand this; it is None for a computed tensor."""

    step: int
    name: str
    stored: list[str]
    needed: list[str]
    nnz: Count
    mode_order: list[int] | None


class TermFigures(TypedDict):
    """`multiplies` leaves out the steps that an earlier term has paid for."""

    number: int
    statement: str
    text: str
    tree: str
    path: list[list[int]]
    multiplies: Count
    dense_multiplies: Count


class Shared(TypedDict):
    step: int
    uses: int


class Factored(TypedDict):
    factor: str
    terms: list[int]


class Slices(TypedDict):
    indices: list[str]
    count: Count
    whole_peak_bytes: Count


class Unplanned(TypedDict):
    """A stage that was planned anew during the run, because a result was far from its estimate."""

    indices: list[str]
    method: str
    nnz: Count
    measured_nnz: int
    seconds: float


class ProfileFigures(TypedDict):
    first_seconds: float
    seconds: float
    unplanned: list[Unplanned]


class Figures(TypedDict):
    expression: str
    dtype: str
    multiplies: Count
    output_nnz: Count
    output_nnz_bound: Count
    peak_bytes: Count
    memory_limit: Count
    refusal: str | None  # why a call would raise MemoryLimitError
    slices: Slices | None
    dense_multiplies: Count
    unfused_multiplies: Count
    unfused_peak_bytes: Count
    fusion_speedup: float
    operands: list[OperandFigures]
    outputs: list[OutputFigures]
    terms: list[TermFigures]
    steps: list[StepFigures]
    reorderings: list[Reordering]
    shared: list[Shared]
    factored: list[Factored]
    profile: NotRequired[ProfileFigures]
