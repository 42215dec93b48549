"""One product of many arrays. Its sizes follow from its shapes and every step is a dense one, so it
is searched and recorded without estimates, a graph or a walk."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from fiberfuse.estimation import costs
from fiberfuse.estimation.statistics import LARGEST_COUNT
from fiberfuse.estimation.trees import Pairs
from fiberfuse.expression.program import Indices, Term
from fiberfuse.formats.keys import Array
from fiberfuse.job import Job
from fiberfuse.kernels.index.listing import MOST_FACTORS
from fiberfuse.kernels.tape.spec import Operation
from fiberfuse.methods.dense import record_product
from fiberfuse.operands import is_dense
from fiberfuse.planning.search.sketches import Sketch
from fiberfuse.planning.search.strategy import usual_dense_pairs
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.recording import ArrayLayout, Recording, Result
from fiberfuse.recording.stored import Dense
from fiberfuse.recording.tapes import renumbered
from fiberfuse.runtime.lazy import computed_once

_LONG_WORK = 1e10  # nanoseconds, beside which planning in full is not felt
_LONG_GREEDY_WORK = 5e6  # for each factor; no search will make that short
_MARGIN = 2  # on the peak, for the gaps in a tape's scratch space
_ONE = -1  # the partner of a factor that is only summed


class _Step(NamedTuple):
    """The result takes the place of `left`."""

    left: int
    right: int
    kept: Indices


class _Steps(NamedTuple):
    """`peak` counts values, with a copy of each factor."""

    steps: list[_Step]
    cost: float
    peak: float


def dense_network(job: Job, operands: Sequence[Any]) -> DenseNetwork | None:
    term = job.lone_product
    if (
        term is None
        or not MOST_FACTORS < len(term.factors) == len({factor.source for factor in term.factors})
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
        return usual_dense_pairs(self._sketch, job.threads, job.planning_bytes)

    @computed_once
    def rough_cost(self) -> float:
        """Enough to tell whether the operands' values are worth a look, which may give another
        network and so spare this one its long search."""
        if self.job.trees is None:
            greedy, long = self._sketch.trial(), _LONG_GREEDY_WORK * len(self.factors)
            greedy.grow_greedily(1.0, 0.0)
            if greedy.cost > long:
                eliminating = self._sketch.trial()  # which suits graphical models far better
                eliminating.eliminate(1.0, 0.0)
                if eliminating.cost > long:
                    return min(greedy.cost, eliminating.cost)
        return self._steps.cost

    @computed_once
    def _steps(self) -> _Steps:
        extent, terms = self.extents.__getitem__, list(self.terms)
        uses = Counter([index for term in (*terms, self.output) for index in term])
        cells = [math.prod(map(extent, term)) for term in terms]
        steps, cost, peak = [], 0.0, 0
        converted = set(self.job.converted)
        total = sum([cells[n] for n, f in enumerate(self.factors) if f.source in converted])
        alone = [(n, _ONE) for n, term in enumerate(terms) if 1 in map(uses.__getitem__, term)]
        terms, cells, held = [*terms, ()], [*cells, 1], [0] * (len(terms) + 1)
        for left, right in alone + _depth_first(self.pairs):
            indices = [*terms[left]]
            for index in terms[right]:
                if index in terms[left]:
                    uses[index] -= 1
                else:
                    indices.append(index)
            kept = tuple([index for index in indices if uses[index] > 1])
            size, read = math.prod(map(extent, kept)), cells[left] + cells[right]
            work = min(math.prod(map(extent, indices)), LARGEST_COUNT)
            cost += costs.dense_step(work, min(read + size, LARGEST_COUNT))
            peak = max(peak, total + read + size)
            total += size - held[left] - held[right]
            terms[left], cells[left], held[left] = kept, size, size
            steps.append(_Step(left, right, kept))
        return _Steps(steps, cost, peak)

    @property
    def runs_as_it_is(self) -> bool:
        """Whether there is surely no call for slices, a progress bar or a warning."""
        job, (_, cost, peak) = self.job, self._steps
        fits = _MARGIN * peak * job.itemsize <= job.budget.limit
        return fits and cost < _LONG_WORK and not (job.watched or job.overlapping)

    def first_run(self, values: Sequence[Array]) -> tuple[Recording, list[Array]]:
        recorder, steps = Recorder(values, self.job, keeps=True), self._steps.steps
        tensors = [_factor(f.source, f.indices, values[f.source]) for f in self.factors]
        tensors.append(Dense(recorder.one, (), (), ()))
        products = _Products(recorder)
        for left, right, kept in (*steps[:-1], (*steps[-1][:2], self.output)):
            tensors[left] = last = products.record(tensors[left], tensors[right], kept)
        last = last.transposed(self.output)
        recorder.flush([last.buffer], last=True)
        result = Result(last.buffer, ArrayLayout(last.shape, last.strides))
        recording = Recording(
            recorder.routines, len(values), recorder.dtype, [result], recorder.sizes
        )
        return recording, [recorder.arrays[last.buffer]]


class _Recorded(NamedTuple):
    """The result's `modes` number the factors' indices. It and any copies are `made`."""

    factors: tuple[int, int]
    made: range
    operations: list[Operation]
    result: Dense
    modes: list[int]


class _Products:
    """Chains and lattices repeat a few kinds of step, so each kind is worked out once."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.kinds: dict[Hashable, _Recorded] = {}

    def record(self, left: Dense, right: Dense, kept: Indices) -> Dense:
        recorder, names = self.recorder, left.indices + right.indices
        factors = left.buffer, right.buffer
        kind = left[2:], right[2:], *map(names.index, right.indices + kept)
        if (known := self.kinds.get(kind)) is None:
            buffers, operations = len(recorder.sizes), len(recorder.pending)
            result = record_product(recorder, left, right, kept)
            made, modes = range(buffers, len(recorder.sizes)), [*map(names.index, result.indices)]
            self.kinds[kind] = _Recorded(
                factors, made, recorder.pending[operations:], result, modes
            )
            return result
        number = {buffer: recorder.buffer(recorder.sizes[buffer]) for buffer in known.made}
        number.update(zip((-1, *known.factors), (-1, *factors), strict=True))
        recorder.pending += [renumbered(operation, number) for operation in known.operations]
        indices = tuple([names[mode] for mode in known.modes])
        return Dense(number[known.result.buffer], indices, *known.result[2:])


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


def _factor(buffer: int, indices: Indices, array: Array) -> Dense:
    """A repeated index runs along a diagonal."""
    strides = dict.fromkeys(indices, 0)
    for index, stride in zip(indices, array.strides, strict=True):
        strides[index] += stride // array.itemsize
    shape = array.shape
    if len(strides) < len(indices):
        shape = tuple([shape[indices.index(index)] for index in strides])
    return Dense(buffer, tuple(strides), shape, tuple(strides.values()))
