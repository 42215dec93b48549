"""The memory and time of a statement's slices, given the number of parts of each index."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fiberfuse.estimation import costs
from fiberfuse.estimation.ledger import KEY, POSITION, level_bytes, tensor_bytes
from fiberfuse.estimation.statistics import Statistics
from fiberfuse.expression.program import Indices
from fiberfuse.formats.keys import Array
from fiberfuse.scheduling.footprint import Footprint
from fiberfuse.slicing.loads import Load

Counts = Mapping[str, int]

_CANDIDATES = 16  # indices of a term that are considered for a cut
# Nanoseconds, read off profiles of `benchmarks/scale.py`.
_PLANNING_PER_FACTOR = 1e6
_PREPARING_ENTRY = 12.0  # counting, and often reordering, a sparse factor's entry for one slice
_SCANNING_ENTRY = 6.0  # passing over an entry for a cut below the first level
_MERGING_ENTRY = 60.0
# Bytes for each entry of a sparse block, while partial sums are added or blocks interleaved.
_ADDING_BYTES = 112
_MERGING_BYTES = 72


class Goal(NamedTuple):
    """What becomes of a statement's blocks."""

    keyed: bool  # they bring their patterns; otherwise their values lie at known places
    thinned: bool  # entries are dropped from them
    kept: bool  # they are put together, not handed out

    @property
    def must_fit(self) -> bool:
        """Whether every entry of the result is held at once."""
        return self.kept and not self.thinned


def _top(known: Statistics, indices: Indices) -> str:
    return indices[(known.mode_order or (0,))[0]]


def _cuts_below_top(known: Statistics, indices: Indices, cut: Container[str]) -> bool:
    return any(index in cut and index != _top(known, indices) for index in indices)


def _share_of(indices: Indices, shares: Mapping[str, float]) -> float:
    return math.prod(shares.get(index, 1.0) for index in indices)


class TermModel:
    """The memory and time of one term's slices, scaled from those of the whole term."""

    def __init__(
        self, footprint: Footprint, load: Callable[[str], Load], itemsize: int, spaced: bool
    ) -> None:
        """`spaced` says that the factors are cut to their spaces, whatever the slices."""
        self.footprint, self.load, self.itemsize, self.spaced = footprint, load, itemsize, spaced
        self.allocations = footprint.allocations
        self.nbytes = np.array([a.nbytes for a in self.allocations], np.float64)
        self.starts = np.array([a.start for a in self.allocations], np.intp)
        self.stops = np.array([a.stop + 1 for a in self.allocations], np.intp)
        self.holders: dict[str, list[int]] = {}
        for number, allocation in enumerate(self.allocations):
            for index in dict.fromkeys(allocation.indices):
                self.holders.setdefault(index, []).append(number)
        nodes = [node for tree in footprint.trees for node in tree.walk()]
        scale = footprint.cost / max(sum(tree.cost for tree in footprint.trees), 1.0)
        self.work = [(n.own_cost * scale, n.step_indices) for n in nodes if n.children]
        self.work = self.work or [(footprint.cost, footprint.results[0].indices)]
        self.leaves = [node.leaf for node in nodes if node.leaf is not None]
        self.multiplied = [c.leaf for n in nodes if n.size.dense for c in n.children if c.leaf]
        self.counts: dict[str, int] = {}  # of its summed indices

    def shrink_result(self, share: float) -> None:
        free = set(self.footprint.results[0].indices)
        self.nbytes[[set(a.indices) == free for a in self.allocations]] *= share

    def scaled(self, shares: Mapping[str, float]) -> Array:
        nbytes = self.nbytes.copy()
        for index, share in shares.items():
            nbytes[self.holders.get(index, [])] *= share
        return nbytes

    def moments(self, shares: Mapping[str, float]) -> Array:
        """The bytes in use at each moment."""
        nbytes, length = self.scaled(shares), int(self.stops.max(initial=0)) + 1
        changes = np.bincount(self.starts, nbytes, length) - np.bincount(self.stops, nbytes, length)
        alive: Array = changes.cumsum()
        return alive

    def copied_bytes(self, shares: Mapping[str, float]) -> float:
        """Of the parts of sparse factors. A cut of the first level copies only positions."""
        total = 0.0
        for _, known, indices in self.leaves:
            if known.dense or not (self.spaced or any(index in shares for index in indices)):
                continue
            nnz = known.nnz * _share_of(indices, shares)
            order = known.mode_order or range(len(indices))
            shape = [math.ceil(known.shape[m] * shares.get(indices[m], 1.0)) for m in order]
            if self.spaced or _cuts_below_top(known, indices, shares):
                total += tensor_bytes(nnz, shape, self.itemsize + POSITION)
            else:
                total += (level_bytes(nnz, shape) - nnz * POSITION) / 2
        return total

    def packed_bytes(self, shares: Mapping[str, float]) -> float:
        """A dense array's part is a view, but one with gaps in several modes is copied for BLAS."""
        return self.itemsize * sum(
            known.nnz * _share_of(indices, shares)
            for _, known, indices in self.multiplied
            if len(indices) > 2 and _cuts_below_top(known, indices, shares)
        )

    def factor_bytes(self, shares: Mapping[str, float]) -> float:
        """Of the values of all factors' parts."""
        entries = sum(known.nnz * _share_of(indices, shares) for _, known, indices in self.leaves)
        return entries * self.itemsize

    def heaviest_indices(self, shares: Mapping[str, float]) -> list[str]:
        moment = self.moments(shares).argmax()
        held: Counter[str] = Counter()
        for allocation, nbytes in zip(self.allocations, self.scaled(shares), strict=True):
            if allocation.start <= moment <= allocation.stop:
                held.update(dict.fromkeys(allocation.indices, nbytes))
        return [index for index, _ in held.most_common(_CANDIDATES)]

    def busiest_indices(self) -> list[str]:
        held: Counter[str] = Counter()
        for cost, indices in self.work:
            held.update(dict.fromkeys(indices, cost))
        return [index for index, _ in held.most_common(_CANDIDATES)]

    def cost(self, counts: Counts) -> float:
        """Of all slices together: work that lacks a cut index is repeated for each of its parts."""
        slices = math.prod(counts.values())

        def repeats(indices: Iterable[str]) -> float:
            return slices / math.prod(counts.get(index, 1) for index in indices)

        total = slices * _PLANNING_PER_FACTOR * max(len(self.leaves), 1)
        total += sum(cost * repeats(indices) for cost, indices in self.work)
        for _, known, indices in self.leaves:
            if known.dense:
                total += known.nnz * costs.MOVE * (repeats(indices) - 1)
                continue
            total += known.nnz * _PREPARING_ENTRY * repeats(indices)
            if _cuts_below_top(known, indices, counts):
                total += known.nnz * _SCANNING_ENTRY * repeats([_top(known, indices)])
        return total


class StatementModel:
    """`counts` has the parts of the free indices, which all terms share."""

    def __init__(
        self, indices: Indices, terms: Sequence[TermModel], nnz: float, itemsize: int, goal: Goal
    ) -> None:
        """The terms start uncut."""
        for term in terms:
            term.counts = {}
        self.indices, self.terms, self.goal = indices, terms, goal
        self.nnz, self.itemsize = nnz, itemsize
        self.counts: dict[str, int] = {}
        self.leader = max(terms, key=lambda term: term.footprint.cost)

    def load(self, term: TermModel, index: str) -> Load:
        return (self.leader if index in self.indices else term).load(index)

    def shares(self, term: TermModel, counts: Counts) -> dict[str, float]:
        return {i: self.load(term, i).largest_share(parts) for i, parts in counts.items()}

    def slice_count(self, term: TermModel) -> int:
        return math.prod(self.all_counts(term).values())

    def all_counts(self, term: TermModel) -> dict[str, int]:
        return self.counts | term.counts

    def interleaved_share(self, counts: Counts) -> float:
        """The share of the result that must be sorted at once, because its blocks interleave."""
        share = 1.0
        for position, index in enumerate(self.indices):
            if not any(later in counts for later in self.indices[position + 1 :]):
                break
            load, parts = self.leader.load(index), counts.get(index, 1)
            share *= load.largest_share(parts)
            if parts < load.most_parts:
                return share
        return 0.0

    def block(self, term: TermModel, counts: Counts) -> tuple[float, bool]:
        """The entries of one block, and whether it is a sum of several slices."""
        shares = self.shares(term, {i: n for i, n in counts.items() if i in self.indices})
        adds = len(self.terms) > 1 or len(counts) > len(shares)
        return self.nnz * math.prod(shares.values()), adds

    def outside_bytes(self, term: TermModel, counts: Counts) -> float:
        """The bytes beside a running slice: its operands' parts, and the sum that waits for it."""
        block, adds = self.block(term, counts)
        waiting = block * adds * (2 * (self.itemsize + KEY) if self.goal.keyed else self.itemsize)
        return waiting + term.copied_bytes(self.shares(term, counts))

    def moments(self, term: TermModel, counts: Counts) -> Array:
        """The bytes in use at each moment of a slice, and then while its block is finished."""
        block, adds = self.block(term, counts)
        closing = block * (_ADDING_BYTES if adds else _MERGING_BYTES * self.goal.thinned)
        if self.goal.must_fit:
            closing = max(closing, self.nnz * self.interleaved_share(counts) * _MERGING_BYTES)
        shares = self.shares(term, counts)
        beside = term.packed_bytes(shares) + self.outside_bytes(term, counts)
        return np.append(term.moments(shares) + beside, closing * self.goal.keyed)

    def peak_bytes(self, term: TermModel) -> float:
        return float(self.moments(term, self.all_counts(term)).max())

    def cost(self, term: TermModel, counts: Counts) -> float:
        summed = math.prod(parts for index, parts in counts.items() if index not in self.indices)
        merges = summed * (summed > 1) + any(index in counts for index in self.indices[1:])
        each = _MERGING_ENTRY if self.goal.keyed else costs.MOVE
        return term.cost(counts) + merges * term.footprint.results[0].nnz * each

    def total_cost(self) -> float:
        return sum(self.cost(term, self.all_counts(term)) for term in self.terms)
