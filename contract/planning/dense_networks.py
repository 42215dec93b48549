"""The plan for one product of many arrays. Its sizes follow from its shapes and every step is a
dense one, so its tree is all there is to plan."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from fiberfuse.estimation.trees import Pairs
from fiberfuse.expression.program import Indices, Term
from fiberfuse.job import Job
from fiberfuse.kernels.index.listing import MOST_FACTORS
from fiberfuse.operands import is_dense
from fiberfuse.planning.search.sketches import DENSE_STEPS, Sketch
from fiberfuse.planning.search.strategy import dense_pairs
from fiberfuse.runtime.lazy import computed_once

_LONG_WORK = 1e10  # nanoseconds, beside which planning in full is not felt
_LONG_GREEDY_WORK = 5e6  # for each factor; no search will make that short
_MARGIN = 2  # on the peak, for the gaps in a tape's scratch space
_ONE = -1  # the partner of a factor that is only summed


class Steps(NamedTuple):
    """A step has two factors and the indices that it keeps. Its result takes the first one's place.

    `peak` counts values, with a copy of each factor.
    """

    steps: list[tuple[int, int, Indices]]
    peak: float


def dense_network(job: Job, operands: Sequence[Any]) -> DenseNetwork | None:
    term = job.plain_product
    if (
        term is None
        or not MOST_FACTORS < len(term.factors) == len({factor.source for factor in term.factors})
        or (job.trees is None and job.optimize not in (None, "auto-hq"))
        or job.streamed
        or job.spread
        or job.form != "array"
        or job.onto[0] is not None
        or not all(term.extents.values())
        or not all(map(is_dense, operands))
    ):
        return None
    return DenseNetwork(job, term)


class DenseNetwork:
    """It is searched only when its tree is asked for."""

    def __init__(self, job: Job, term: Term) -> None:
        self.job, self.factors, self.extents = job, term.factors, term.extents
        self.output = job.program.statements[0].indices
        self.terms = [tuple(dict.fromkeys(factor.indices)) for factor in term.factors]

    @computed_once
    def _sketch(self) -> Sketch:
        number = {index: place for place, index in enumerate(self.extents)}
        *terms, output = [[number[i] for i in term] for term in (*self.terms, self.output)]
        return Sketch(terms, [None] * len(terms), [*self.extents.values()], output)

    @computed_once
    def pairs(self) -> Pairs:
        job = self.job
        if job.trees is not None:
            return job.trees[0]
        return dense_pairs(self._sketch, job.optimize, job.threads, job.planning_bytes)

    @computed_once
    def rough_cost(self) -> float:
        """Enough to tell whether the operands' values are worth a look, which may give another
        network and so spare this one its long search."""
        if self.job.trees is None:
            greedy, long = self._sketch.greedy(), _LONG_GREEDY_WORK * len(self.factors)
            if greedy.cost > long:
                eliminating = self._sketch.trial()  # which suits graphical models far better
                eliminating.eliminate(1.0, 0.0)
                if eliminating.cost > long:
                    return min(greedy.cost, eliminating.cost)
        return self._cost

    @computed_once
    def _cost(self) -> float:
        trial = self._sketch._replace(prices=DENSE_STEPS).trial()
        trial.follow(self.pairs)
        return trial.cost

    @computed_once
    def steps(self) -> Steps:
        extent, terms = self.extents.__getitem__, list(self.terms)
        uses = Counter([index for term in (*terms, self.output) for index in term])
        cells = [math.prod(map(extent, term)) for term in terms]
        steps, peak = [], 0
        converted = set(self.job.converted)
        total = sum([cells[n] for n, f in enumerate(self.factors) if f.source in converted])
        alone = [(n, _ONE) for n, term in enumerate(terms) if 1 in map(uses.__getitem__, term)]
        terms, cells, held = [*terms, ()], [*cells, 1], [0] * (len(terms) + 1)
        for left, right in alone + _depth_first(self.pairs):
            kept = [*terms[left]]
            for index in terms[right]:
                if index not in terms[left]:
                    kept.append(index)
                elif (left_over := uses[index] - 1) > 1:
                    uses[index] = left_over
                else:
                    kept.remove(index)
            if right == _ONE:
                kept = [index for index in kept if uses[index] > 1]
            size = math.prod(map(extent, kept))
            peak = max(peak, total + cells[left] + cells[right] + size)
            total += size - held[left] - held[right]
            terms[left], cells[left], held[left] = tuple(kept), size, size
            steps.append((left, right, terms[left]))
        return Steps(steps, peak)

    @property
    def runs_as_it_is(self) -> bool:
        """Whether there is surely no call for slices, a progress bar or a warning."""
        job = self.job
        fits = (1 if job.vouched else _MARGIN) * self.steps.peak * job.itemsize <= job.budget.limit
        return fits and self._cost < _LONG_WORK and not (job.watched or job.overlapping)


def _depth_first(pairs: Pairs) -> list[tuple[int, int]]:
    """Each product, with its factors named by their first leaves."""
    count = len(pairs) + 1
    first = list(range(count))
    for left, _ in pairs:
        first.append(first[left])
    order, stack = [], [len(first) - 1]
    while stack:
        if (node := stack.pop()) >= count:
            left, right = pairs[node - count]
            order.append((first[left], first[right]))
            stack += left, right
    return order[::-1]
