"""What a schedule of one term takes, in bytes and time, once some of its indices are cut."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Iterable, Mapping

import numpy as np

from fiberfuse.estimation import costs
from fiberfuse.estimation.ledger import KEY, POSITION, level_bytes, tensor_bytes
from fiberfuse.estimation.statistics import Statistics
from fiberfuse.expression.program import Indices
from fiberfuse.formats.keys import Array
from fiberfuse.scheduling.footprint import Footprint

Counts = Mapping[str, int]

_CANDIDATES = 16  # indices of a term that are considered for a cut
# For each entry of a sparse piece, while partial sums are added or pieces interleaved.
_ADDING_BYTES = 112
_MERGING_BYTES = 72
THINNING_BYTES = 48  # for each entry of a result that is thinned once it is made


def _top(known: Statistics, indices: Indices) -> str:
    return indices[(known.mode_order or (0,))[0]]


def _cuts_below_top(known: Statistics, indices: Indices, cut: Container[str]) -> bool:
    return any(index in cut and index != _top(known, indices) for index in indices)


def _share_of(indices: Indices, shares: Mapping[str, float]) -> float:
    return math.prod(shares.get(index, 1.0) for index in indices)


class ScaledFootprint:
    """`shares` give the part of each cut index that the largest slice has, and `counts` the number
    of parts."""

    def __init__(self, footprint: Footprint, itemsize: int, spaced: bool) -> None:
        """`spaced` says that the factors are cut to their spaces, whatever the slices."""
        self.footprint, self.itemsize, self.spaced = footprint, itemsize, spaced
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
        self._costs: dict[frozenset[tuple[str, int]], float] = {}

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
            if known.blocks is not None:
                total += nnz * self.itemsize
                continue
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
        key = frozenset(counts.items())
        if key not in self._costs:
            self._costs[key] = self._cost(counts)
        return self._costs[key]

    def _cost(self, counts: Counts) -> float:
        slices = math.prod(counts.values())

        def repeats(indices: Iterable[str]) -> float:
            return slices / math.prod(counts.get(index, 1) for index in indices)

        total = slices * costs.SLICE_FACTOR * max(len(self.leaves), 1)
        total += sum(cost * repeats(indices) for cost, indices in self.work)
        for _, known, indices in self.leaves:
            if not known.is_indexed:
                total += known.nnz * costs.MOVE * (repeats(indices) - 1)
                continue
            total += known.nnz * costs.SLICE_ENTRY * repeats(indices)
            if _cuts_below_top(known, indices, counts):
                total += known.nnz * costs.SKIPPED_ENTRY * repeats([_top(known, indices)])
        return total

    def merging_cost(self, merges: int, keyed: bool) -> float:
        """Of putting the result together that many times. A `keyed` one is sorted for that."""
        return (
            merges
            * self.footprint.results[0].known.nnz
            * (costs.MERGED_ENTRY if keyed else costs.MOVE)
        )


def waiting_bytes(entries: float, itemsize: int, keyed: bool) -> float:
    """Of a piece's sum so far, beside the slice that is to be added to it."""
    return entries * (2 * (itemsize + KEY) if keyed else itemsize)


def closing_bytes(added: float, merged: float, thinned: float) -> float:
    """While a sparse piece is finished: its entries are added up, or else thinned or sorted."""
    return max(added * _ADDING_BYTES, merged * _MERGING_BYTES, thinned * THINNING_BYTES)
