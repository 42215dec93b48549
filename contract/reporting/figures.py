"""A report as plain data. This is the result of `to_dict()` and a part of stored pickles."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict

# An int wherever 64 bits can hold it.
Count = int | float


def count(estimate: float) -> Count:
    """A small chance of an entry counts as one, so that 0 always means none."""
    if estimate >= 2**63:
        return float(estimate)
    return max(round(float(estimate)), int(estimate > 0))


class Asked(NamedTuple):
    """What a report needs of the call itself. `sizes` are each operand's values and bytes."""

    text: str
    spaces: Mapping[Any, Any] | None
    sizes: Sequence[tuple[float, float]]
    looks_for_ties: bool


class OperandFigures(TypedDict):
    name: str
    shape: list[int]
    nnz: Count
    dense: bool
    bytes: NotRequired[Count]


class OutputFigures(TypedDict):
    name: str
    shape: list[int]
    nnz: Count
    nnz_bound: Count
    exact: bool
    bytes: NotRequired[Count]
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
    step in whose loops it runs. `share` is of the time, and `held_bytes` the most that is in use
    meanwhile. `unfolded_multiplies` are those of the same
    product without permutational symmetry, and `dense_multiplies` those on full tensors too.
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
    unfolded_multiplies: Count
    dense_multiplies: Count
    share: float
    held_bytes: Count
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
    """`multiplies`, `share` of the time and the savings leave out the steps that an earlier term
    has paid for. A saving is the factor by which absent entries, or permutations, cut multiplies.

    `owner` is the statement as the user named it, of which `statement` may be a part.
    """

    number: int
    statement: str
    owner: str
    text: str
    tree: str
    path: list[list[int]]
    multiplies: Count
    dense_multiplies: Count
    scaling: str
    share: float
    sparsity_saving: float
    symmetry_saving: float


class Shared(TypedDict):
    step: int
    uses: int


class Factored(TypedDict):
    factor: str
    terms: list[int]


class Slices(TypedDict):
    """`count` is 0 if slices are needed, but were not looked for."""

    indices: list[str]
    count: Count
    whole_peak_bytes: Count


class Blame(TypedDict):
    name: str
    bytes: Count


class Memory(TypedDict):
    """Beside the operands. No slices bring a run below `least_bytes`.

    `largest` is the tensor that weighs most on a run in one piece, and `largest_kept` on one in
    slices.
    """

    whole_bytes: Count
    least_bytes: Count
    largest: Blame
    largest_kept: Blame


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


class Tiles(TypedDict):
    """The `statements` are made for one point of the `indices` at a time, and never stored."""

    statements: list[str]
    indices: list[str]
    count: int
    values: Count  # of each statement in one tile
    whole_peak_bytes: Count


class Figures(TypedDict):
    """`spaces` has the extent of each index that the terms' scalings use."""

    expression: str
    dtype: str
    threads: int | None
    seconds: float | None
    first_seconds: float | None
    memory: Memory | None
    spaces: dict[str, int]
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
    tiles: NotRequired[Tiles]
    profile: NotRequired[ProfileFigures]


def of_version_1(stored: Any) -> Figures:
    """Such a report has no times and no memory by step. Multiplies stand in for its shares."""

    def share(item: Any) -> dict[str, float]:
        return {"share": item["multiplies"] / max(stored["multiplies"], 1)}

    steps = [
        step
        | share(step)
        | dict.fromkeys(("unfolded_multiplies", "dense_multiplies"), step["multiplies"])
        | {"held_bytes": 0}
        for step in stored["steps"]
    ]
    plain = {"scaling": "", "sparsity_saving": 1.0, "symmetry_saving": 1.0}
    terms = [term | share(term) | plain | {"owner": term["statement"]} for term in stored["terms"]]
    unknown = dict.fromkeys(("threads", "seconds", "first_seconds", "memory"))
    figures: Figures = stored | unknown | {"spaces": {}, "steps": steps, "terms": terms}
    return figures
