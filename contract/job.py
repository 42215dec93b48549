"""A program with all the settings that bear on how it runs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from fiberfuse.estimation import costs
from fiberfuse.estimation.trees import Pairs
from fiberfuse.expression import Program, Statement, Term
from fiberfuse.expression.program import Indices
from fiberfuse.formats.packing import StoredPattern
from fiberfuse.formats.symmetry import Symmetry
from fiberfuse.runtime.budget import Budget
from fiberfuse.runtime.lazy import computed_once
from fiberfuse.runtime.native import is_read_as, working_dtype

# "array": every result is dense. "values": those of a sparse tensor, on a pattern of its own.
Form = Literal["array", "values"]
# How often the recording is expected to run. Whoever freezes, or writes a whole equation whose
# result keeps its pattern, is going to run it many times. A slice runs once, and so do most members
# of a size class.
Runs = Literal["once", "few", "many"]


class FixedLoops(NamedTuple):
    """Of a product whose tensors all lie in the order of these loops, and roughly its work.

    With `thinned_parts`, each of so many drops its small entries before the next is made.
    """

    loops: Indices
    multiplies: int
    thinned_parts: int = 0


@dataclass(frozen=True, eq=False)
class Job:
    """It holds no operands. `onto` has a pattern or None for each output."""

    program: Program
    dtype: np.dtype[Any]
    form: Form
    onto: tuple[StoredPattern | None, ...]
    threads: int
    budget: Budget
    runs: Runs = "few"
    drop_tol: float | None = None
    exact: np.dtype[Any] | None = None  # integers are read as this, and must then fit in `dtype`
    converted: Sequence[int] = ()  # the operands whose values are copied into the working dtype
    overlapping: Sequence[int] = ()  # the arrays that show each of their values many times

    optimize: Any = None
    trees: tuple[Pairs, ...] | None = None  # one for each term; with these, nothing is searched
    # The program and its trees before sums were multiplied out. Plans and pickles hold those.
    as_written: tuple[Program, tuple[Pairs, ...]] | None = None
    tiny: bool = False  # every step is a list
    in_order: FixedLoops | None = None
    fusion: bool = True  # false for the run that a report compares with
    padding: bool = True  # zeros may stand in for absent entries, as long as no NaN comes out
    guarded: bool = True  # false where the values are known to keep every product in range

    symmetries: tuple[Symmetry | None, ...] = ()  # that plain operands are known to have

    streamed: bool = False  # the caller takes the result piece by piece
    spread: bool = False  # over an executor
    watched: bool = False  # by a progress bar
    slice_bytes: float = math.inf  # to aim for, even if there is room for larger slices
    nested: bool = False  # the job is a slice of another
    vouched: bool = False  # what is known of that other job shows this slice to fit
    tiled: bool = False  # the job is a part of one that runs in tiles

    def written(self, trees: tuple[Pairs, ...]) -> tuple[Program, tuple[Pairs, ...]]:
        """The caller's program and its trees, given those of this job."""
        return self.as_written or (self.program, trees)

    def with_onto(self, onto: tuple[StoredPattern | None, ...]) -> Job:
        """For as many patterns. Nothing that a job has computed depends on which they are."""
        job = object.__new__(Job)
        derived = {"lone_product": self.lone_product, "needs_guard": self.needs_guard}
        vars(job).update(vars(self), onto=onto, **derived)
        return job

    def on(self, operands: Sequence[Any]) -> Job:
        converted = converted_positions(operands, self.working)
        overlapping = [n for n, operand in enumerate(operands) if _overlaps_itself(operand)]
        if not (converted or overlapping):
            return self
        return replace(self, converted=converted, overlapping=overlapping)

    @computed_once
    def lone_product(self) -> Term | None:
        """The `plain_product`, if its order is ours and it is to be run in one piece."""
        special = self.optimize is not None or self.streamed or self.spread or self.nested
        return None if special else self.plain_product

    @property
    def plain_product(self) -> Term | None:
        """The only term, if that does nothing but multiply its factors as they are."""
        statement, *others = self.program.statements
        term, *more = statement.terms
        if others or more or statement.divisor or term.coefficient != 1 or len(self.onto) > 1:
            return None
        return None if any(factor.conjugate or factor.cuts for factor in term.factors) else term

    @computed_once
    def needs_guard(self) -> bool:
        """Whether our order of the work may leave the range where the written order does not."""
        if not self.guarded or self.dtype.kind not in "fc":
            return False
        return self.has_long_products or any(map(_may_add_first, self.program.statements))

    @computed_once
    def has_long_products(self) -> bool:
        """Whether three numbers meet in a product, so that it matters which two come first."""
        if self.program.divides:
            return True
        degrees = [1] * len(self.program.operand_names)
        for statement in self.program.statements:
            degrees.append(0)
            for term in statement.terms:
                degree = sum([degrees[f.source] for f in term.factors]) + (
                    abs(term.coefficient) != 1
                )
                if degree > 2:
                    return True
                degrees[-1] = max(degrees[-1], degree)
        return False

    @computed_once
    def working(self) -> np.dtype[Any]:
        return working_dtype(self.dtype if self.exact is None else self.exact)

    @computed_once
    def itemsize(self) -> int:
        return self.working.itemsize

    @computed_once
    def blas(self) -> bool:
        return self.dtype.kind in "fc"

    @property
    def thins_in_nests(self) -> bool:
        """Narrow integers wrap only when they leave, so their magnitudes are not known before."""
        is_final = self.exact is None and self.dtype.itemsize == self.itemsize
        return self.drop_tol is not None and (self.blas or (self.dtype.kind == "i" and is_final))

    @computed_once
    def replayed(self) -> bool:
        return self.runs != "once"

    @computed_once
    def setup_share(self) -> float:
        """The weight of index work, which only the first run does, against the time of a run."""
        return {"once": 1.0, "few": costs.SETUP_SHARE, "many": costs.SETUP_SHARE / 10}[self.runs]

    @property
    def planning_share(self) -> float:
        """The same for a look at another plan. An iteration converges in some twenty runs."""
        return max(self.setup_share, 0.05)

    @property
    def planning_bytes(self) -> float:
        return self.budget.for_planning(self.nested)


def _may_add_first(statement: Statement) -> bool:
    """Whether a sum may be taken before its product: along an index that one factor has alone, or
    over terms with a common factor."""
    products = [t for t in statement.terms if len(t.factors) + (abs(t.coefficient) != 1) > 1]
    return len(products) > 1 or any(
        extent > 1 and sum([index in factor.indices for factor in term.factors]) == 1
        for term in products
        for index, extent in term.extents.items()
        if index not in statement.indices
    )


def converted_positions(operands: Sequence[Any], dtype: np.dtype[Any]) -> list[int]:
    """The operands whose values are copied whole, which those of a broadcast array are not."""
    working = working_dtype(dtype)
    return [
        position
        for position, x in enumerate(operands)
        if not (x.dtype is working or is_read_as(x.dtype, working) or _is_broadcast(x))
    ]


def _is_broadcast(operand: Any) -> bool:
    return isinstance(operand, np.ndarray) and any(
        extent > 1 and not stride
        for extent, stride in zip(operand.shape, operand.strides, strict=True)
    )


def _overlaps_itself(operand: Any) -> bool:
    if not isinstance(operand, np.ndarray) or operand.flags.forc:
        return False
    spans = zip(operand.shape, operand.strides, strict=True)
    return bool(operand.nbytes > 2 * (sum([(n - 1) * abs(x) for n, x in spans]) + operand.itemsize))
