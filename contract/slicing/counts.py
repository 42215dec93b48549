"""Into how many parts each index of a statement is cut: greedy searches over doublings."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from fiberfuse.formats.keys import Array
from fiberfuse.scheduling.scaling import Counts
from fiberfuse.slicing.cutting import Cutting, TermCutting

MOST_SLICES = 2**20  # at costs.SLICE_FACTOR each, planning more would take hours
_WORTH_A_DOUBLING = 0.02  # of the bytes that are too many
_SMALL_PIECE = 2**20  # entries, of a result that is thinned or handed out as it is built
_SHORTEST_TASK, _LONGEST_TASK = 1e7, 5e8  # nanoseconds, on an executor
# Enough to balance a few workers, and no more than one driver submits in seconds.
_FEWEST_TASKS, _MOST_TASKS = 16, 4096
_LONGEST_TICK = 2e8  # nanoseconds, of a progress bar
_MOST_TICKS = 64  # each slice does its index work anew


class Doubling(NamedTuple):
    """A finer cut of one index. `counts` are all of the term's, afterwards."""

    cut_index: str
    counts: Counts
    added_cost: float


def doublings(cutting: Cutting, term: TermCutting, indices: Iterable[str]) -> list[Doubling]:
    """One for each of the indices that can be cut further."""
    now, found = cutting.all_counts(term), []
    for index in dict.fromkeys(indices):
        parts = min(2 * now.get(index, 1), cutting.load(term, index).most_parts)
        if parts > now.get(index, 1):
            added_cost = sum(
                cutting.cost(other, cutting.all_counts(other) | {index: parts})
                - cutting.cost(other, cutting.all_counts(other))
                for other in (cutting.terms if index in cutting.indices else [term])
            )
            found.append(Doubling(index, now | {index: parts}, added_cost))
    return found


def adopt(cutting: Cutting, term: TermCutting, doubling: Doubling) -> None:
    index = doubling.cut_index
    (cutting.counts if index in cutting.indices else term.counts)[index] = doubling.counts[index]


def cut_to_fit(cutting: Cutting, budget: float) -> None:
    """Cut until every slice fits, or no cut helps: the most bytes saved for the least time."""

    def without_copies(term: TermCutting, counts: Counts) -> Array:
        return term.scaled.moments(cutting.shares(term, counts))

    # A first cut can copy more than it saves, and pay only once further ones follow.
    measures = cutting.moments, without_copies
    for term in sorted(cutting.terms, key=cutting.peak_bytes, reverse=True):
        while cutting.peak_bytes(term) > budget and cutting.slice_count(term) <= MOST_SLICES:
            if not any(_cut_once(cutting, term, budget, moments) for moments in measures):
                break


def _cut_once(
    cutting: Cutting,
    term: TermCutting,
    budget: float,
    moments: Callable[[TermCutting, Counts], Array],
) -> bool:
    def excess(counts: Counts) -> float:
        # Measured from below the budget, so that a cut which only just fits is not the best.
        return float((moments(term, counts) - budget / 2).clip(min=0).sum())

    now = cutting.all_counts(term)
    indices = [*cutting.indices, *term.scaled.heaviest_indices(cutting.shares(term, now))]
    before, least_cost, best, chosen = excess(now), cutting.cost(term, now) / 50, 0.0, None
    for doubling in doublings(cutting, term, indices):
        saved = before - excess(doubling.counts)
        worth = saved / (doubling.added_cost + least_cost)
        if saved > _WORTH_A_DOUBLING * before and worth > best:
            best, chosen = worth, doubling
    if chosen is not None:
        adopt(cutting, term, chosen)
    return chosen is not None


def cut_once_more(cutting: Cutting) -> None:
    """Where memory is fullest, after an estimate has proved too low."""
    term = max(cutting.terms, key=cutting.peak_bytes)
    heaviest = term.scaled.heaviest_indices(cutting.shares(term, cutting.all_counts(term)))

    def bytes_left(doubling: Doubling) -> float:
        # What was not foreseen is most often a copy of a factor.
        copies = term.scaled.factor_bytes(cutting.shares(term, doubling.counts))
        return float(cutting.moments(term, doubling.counts).mean()) + copies

    if found := doublings(
        cutting, term, [*heaviest, *term.scaled.busiest_indices(), *cutting.indices]
    ):
        adopt(cutting, term, min(found, key=bytes_left))


def cut_as_wished(cutting: Cutting) -> None:
    """The number of workers plays no part, so any number of them gives the same bits."""
    work = sum(term.footprint.cost for term in cutting.terms)
    if not cutting.must_fit:
        _divide_result(cutting, _SMALL_PIECE, overhead=0.5)
    if cutting.job.spread:
        longest = min(max(work / _FEWEST_TASKS, _SHORTEST_TASK), _LONGEST_TASK)
        _divide_work(cutting, max(longest, work / _MOST_TASKS), overhead=1.0)
    elif cutting.job.watched:
        _divide_work(cutting, max(_LONGEST_TICK, work / _MOST_TICKS), overhead=0.2)


def _divide_result(cutting: Cutting, most_entries: float, overhead: float) -> None:
    """Cut the first free indices until a piece is small, or the time grows too much."""
    allowed = overhead * cutting.total_cost()
    while cutting.nnz > most_entries * math.prod(cutting.counts.values()):
        found = doublings(cutting, cutting.leader, cutting.indices)
        if not found or found[0].added_cost > allowed:
            break
        allowed -= found[0].added_cost
        adopt(cutting, cutting.leader, found[0])


def _divide_work(cutting: Cutting, longest: float, overhead: float) -> None:
    """Cut until no slice has more than `longest` of the work, or the time grows too much."""
    for term in sorted(cutting.terms, key=lambda term: -term.footprint.cost):
        allowed = overhead * term.footprint.cost
        while term.footprint.cost > longest * cutting.slice_count(term):
            found = doublings(cutting, term, [*cutting.indices[:1], *term.scaled.busiest_indices()])
            cheapest = min(found, key=lambda doubling: doubling.added_cost, default=None)
            if cheapest is None or cheapest.added_cost > allowed:
                break
            allowed -= cheapest.added_cost
            adopt(cutting, term, cheapest)
