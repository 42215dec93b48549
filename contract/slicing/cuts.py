"""How a statement is sliced: the cuts that were chosen."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fiberfuse.estimation.trees import Pairs
from fiberfuse.formats.block_pattern import BlockPattern
from fiberfuse.runtime.budget import Budget
from fiberfuse.slicing.refusals import Refusal


class Cut(NamedTuple):
    """Part n of the index is range(bounds[n], bounds[n + 1])."""

    index: str  # type: ignore[assignment]
    bounds: tuple[int, ...]

    @property
    def parts(self) -> int:
        return len(self.bounds) - 1


def boxes(cuts: Sequence[Cut]) -> Iterator[dict[str, range]]:
    """Every combination of parts, the last cut's fastest."""
    ranges = [[range(*pair) for pair in itertools.pairwise(cut.bounds)] for cut in cuts]
    indices = [cut.index for cut in cuts]
    return (dict(zip(indices, chosen, strict=True)) for chosen in itertools.product(*ranges))


class TermSlices(NamedTuple):
    """`cuts` are those of summed indices. `peak_bytes` is the estimate for one slice, of which
    `outside_bytes` are its parts of the operands and the sum that waits for it.
    `trusted` says that this estimate beats any that a slice makes without a sample."""

    tree: Pairs
    cuts: tuple[Cut, ...]
    peak_bytes: float
    outside_bytes: float
    trusted: bool
    cost: float  # of all its slices

    @property
    def parts(self) -> int:
        return math.prod(cut.parts for cut in self.cuts)


class StatementSlices(NamedTuple):
    """`cuts` of free indices divide the result into pieces. A slice is one part of one term of
    one piece, and has `budget`; all that run at once have `shared_budget`.
    `refusal` says why the statement cannot run."""

    cuts: tuple[Cut, ...]
    terms: tuple[TermSlices, ...]
    dense: bool  # every cell of the result is reached
    keyed: bool  # the result's pattern comes from its pieces
    foreseen: BlockPattern | None  # the result's, if it follows from the factors' and is not given
    result_nnz: float
    result_bytes: float
    least_share: float  # of that estimate, which the result is sure to take
    budget: Budget
    shared_budget: Budget
    refusal: Refusal | None

    @property
    def pieces(self) -> int:
        return math.prod(cut.parts for cut in self.cuts)

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.pieces * sum(term.parts for term in self.terms)
