"""A program with all the settings that bear on how it runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from fiberfuse.estimation import costs
from fiberfuse.estimation.trees import Pairs
from fiberfuse.expression import Program
from fiberfuse.formats.block_pattern import AnyPattern
from fiberfuse.runtime.budget import Budget
from fiberfuse.runtime.lazy import computed_once
from fiberfuse.runtime.native import working_dtype

# "array": every result is dense. "values": those of a sparse tensor, on a pattern of its own.
Form = Literal["array", "values"]
# How often the recording is expected to run. Whoever freezes, or writes a whole equation, is going
# to run it many times; a slice runs once.
Runs = Literal["once", "few", "many"]


@dataclass(frozen=True, eq=False)
class Job:
    """It holds no operands. `onto` has a pattern or None for each output."""

    program: Program
    dtype: np.dtype[Any]
    form: Form
    onto: tuple[AnyPattern | None, ...]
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
    tiny: bool = False  # the tree was found by making its lists, so every step is one
    fusion: bool = True  # false for the run that a report compares with
    padding: bool = True  # zeros may stand in for absent entries, as long as no NaN comes out
    guarded: bool = True  # false where the values are known to keep every product in range

    streamed: bool = False  # the caller takes the result piece by piece
    spread: bool = False  # over an executor
    watched: bool = False  # by a progress bar
    nested: bool = False  # the job is a slice of another
    vouched: bool = False  # what is known of that other job shows this slice to fit

    def written(self, trees: tuple[Pairs, ...]) -> tuple[Program, tuple[Pairs, ...]]:
        """The caller's program and its trees, given those of this job."""
        return self.as_written or (self.program, trees)

    def on(self, operands: Sequence[Any]) -> Job:
        converted = converted_positions(operands, self.dtype)
        overlapping = [n for n, operand in enumerate(operands) if _overlaps_itself(operand)]
        if not (converted or overlapping):
            return self
        return replace(self, converted=converted, overlapping=overlapping)

    @computed_once
    def itemsize(self) -> int:
        return working_dtype(self.dtype).itemsize

    @computed_once
    def blas(self) -> bool:
        return self.dtype.kind in "fc"

    @computed_once
    def replayed(self) -> bool:
        return self.runs != "once"

    @computed_once
    def setup_share(self) -> float:
        """The weight of index work, which only the first run does, against the time of a run."""
        return costs.SETUP_SHARE / (10 if self.runs == "many" else 1)

    @property
    def planning_bytes(self) -> float:
        return self.budget.for_planning(self.nested)


def converted_positions(operands: Sequence[Any], dtype: np.dtype[Any]) -> list[int]:
    """The operands whose values are copied whole, which those of a broadcast array are not."""
    working = working_dtype(dtype)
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


def _overlaps_itself(operand: Any) -> bool:
    if not isinstance(operand, np.ndarray) or operand.flags.forc:
        return False
    spans = zip(operand.shape, operand.strides, strict=True)
    return bool(operand.nbytes > 2 * (sum([(n - 1) * abs(x) for n, x in spans]) + operand.itemsize))
