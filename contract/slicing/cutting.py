"""A statement whose cuts are being chosen: their counts, and what the schedule says of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from fiberfuse.expression.program import Indices
from fiberfuse.formats.keys import Array
from fiberfuse.job import Job
from fiberfuse.scheduling.scaling import Counts, ScaledFootprint, closing_bytes, waiting_bytes
from fiberfuse.slicing.loads import Load


class TermCutting:
    def __init__(self, scaled: ScaledFootprint, load: Callable[[str], Load]) -> None:
        self.scaled, self.footprint, self.load = scaled, scaled.footprint, load
        self.counts: dict[str, int] = {}  # of its summed indices


def must_fit(job: Job, keyed: bool) -> bool:
    """Whether every entry of a result is held at once. A `keyed` one brings its own pattern."""
    return not job.streamed and not (keyed and job.drop_tol is not None)


class Cutting:
    """`counts` has the parts of the free indices, which all terms share."""

    def __init__(
        self, job: Job, indices: Indices, terms: Sequence[TermCutting], nnz: float, keyed: bool
    ) -> None:
        """The terms start uncut."""
        for term in terms:
            term.counts = {}
        self.job, self.indices, self.terms, self.nnz, self.keyed = job, indices, terms, nnz, keyed
        self.must_fit = must_fit(job, keyed)
        self.counts: dict[str, int] = {}
        self.leader = max(terms, key=lambda term: term.footprint.cost)

    def load(self, term: TermCutting, index: str) -> Load:
        return (self.leader if index in self.indices else term).load(index)

    def shares(self, term: TermCutting, counts: Counts) -> dict[str, float]:
        return {i: self.load(term, i).largest_share(parts) for i, parts in counts.items()}

    def slice_count(self, term: TermCutting) -> int:
        return math.prod(self.all_counts(term).values())

    def all_counts(self, term: TermCutting) -> dict[str, int]:
        return self.counts | term.counts

    def interleaved_share(self, counts: Counts) -> float:
        """The share of the result that must be sorted at once, because its pieces interleave."""
        share = 1.0
        for position, index in enumerate(self.indices):
            if not any(later in counts for later in self.indices[position + 1 :]):
                break
            load, parts = self.leader.load(index), counts.get(index, 1)
            share *= load.largest_share(parts)
            if parts < load.most_parts:
                return share
        return 0.0

    def piece(self, term: TermCutting, counts: Counts) -> tuple[float, bool]:
        """The entries of one piece, and whether it is a sum of several slices."""
        shares = self.shares(term, {i: n for i, n in counts.items() if i in self.indices})
        adds = len(self.terms) > 1 or len(counts) > len(shares)
        return self.nnz * math.prod(shares.values()), adds

    def outside_bytes(self, term: TermCutting, counts: Counts) -> float:
        """The bytes beside a running slice: its operands' parts, and the sum that waits for it."""
        entries, adds = self.piece(term, counts)
        waiting = waiting_bytes(entries * adds, self.job.itemsize, self.keyed)
        return waiting + term.scaled.copied_bytes(self.shares(term, counts))

    def moments(self, term: TermCutting, counts: Counts) -> Array:
        """The bytes in use at each moment of a slice, and then while its piece is finished."""
        entries, adds = self.piece(term, counts)
        merged = self.nnz * self.interleaved_share(counts) if self.must_fit else 0.0
        thinned = entries * (self.job.drop_tol is not None)
        shares = self.shares(term, counts)
        beside = term.scaled.packed_bytes(shares) + self.outside_bytes(term, counts)
        closing = closing_bytes(entries * adds, merged, thinned) * self.keyed
        return np.append(term.scaled.moments(shares) + beside, closing)

    def peak_bytes(self, term: TermCutting) -> float:
        return float(self.moments(term, self.all_counts(term)).max())

    def cost(self, term: TermCutting, counts: Counts) -> float:
        summed = math.prod(parts for index, parts in counts.items() if index not in self.indices)
        merges = summed * (summed > 1) + any(index in counts for index in self.indices[1:])
        return term.scaled.cost(counts) + term.scaled.merging_cost(merges, self.keyed)

    def total_cost(self) -> float:
        return sum(self.cost(term, self.all_counts(term)) for term in self.terms)
