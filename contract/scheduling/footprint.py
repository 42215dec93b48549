"""The memory that a schedule takes beyond its operands."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from fiberfuse.estimation import costs
from fiberfuse.estimation.ledger import (
    KEY,
    POSITION,
    SORTING,
    Allocation,
    Holding,
    Ledger,
    key_bytes,
    level_bytes,
    levelling_bytes,
    sorting_bytes,
    tensor_bytes,
    unpacking_bytes,
)
from fiberfuse.estimation.networks import Network
from fiberfuse.estimation.outlines import COUNTING_BYTES, pattern_of
from fiberfuse.estimation.selection import Selection
from fiberfuse.estimation.statistics import Statistics, volume
from fiberfuse.estimation.trees import Tree
from fiberfuse.expression.program import Indices
from fiberfuse.formats.pattern import CoordinatePattern, Pattern
from fiberfuse.methods.joins import short_join
from fiberfuse.methods.stages import Factors, Stage
from fiberfuse.planning.graph import Conjugate, Given, Quotient, Sum
from fiberfuse.planning.planner import Planned
from fiberfuse.recording.sums import KEYS_AT_ONCE
from fiberfuse.scheduling.schedule import Schedule, Step, Witness
from fiberfuse.scheduling.walk import schedule_of

_SAMPLING_BYTES = 12  # the sorted keys of a sampled operand, which last as long as the plan
_ANY_ENTRY_BYTES = 96  # more than any stage takes, values and coordinates aside
_BOX_BYTES = 32  # for each mode of a block that is added to a sum
_WORTH_SAMPLING = 3 * costs.SAMPLED_ESTIMATE  # the search samples no cheaper tree


class Footprint(NamedTuple):
    """`trees` has each region's tree. `measured` says that the results' sizes were counted or
    sampled, not inferred from the operands' sizes. `starts` has each step's first moment."""

    allocations: tuple[Allocation, ...]
    results: tuple[Holding, ...]
    largest: Holding
    trees: tuple[Tree, ...]
    cost: float
    measured: bool
    starts: tuple[int, ...]

    @property
    def first_run_bytes(self) -> float:
        return _peak_bytes(self.allocations)

    @property
    def replay_bytes(self) -> float:
        """What the first run recorded is included."""
        return _peak_bytes([allocation for allocation in self.allocations if allocation.replayed])

    def step_bytes(self) -> list[float]:
        """The most that is in use during each step. The last one hands over the results."""
        most, held = [0.0] * len(self.starts), 0.0
        changes = _changes(self.allocations, self.starts)
        for moment, together in itertools.groupby(changes, lambda change: change[0]):
            held += sum(change for _, change in together)
            step = bisect.bisect(self.starts, moment) - 1
            most[step] = max(most[step], held)
        return most

    @property
    def result_bytes(self) -> float:
        return sum(result.nbytes for result in self.results)


def footprint_of(schedule: Schedule) -> Footprint:
    return _Accountant(schedule).footprint()


def foreseen_footprint(planned: Planned, thorough: bool = False) -> Footprint:
    return footprint_of(schedule_of(planned, _Wary(thorough)))


def ceiling_bytes(planned: Planned) -> float:
    """Far above the footprint, since nothing is fused or freed. It spares most calls a walk."""
    graph, job = planned.graph, planned.job
    each = _ANY_ENTRY_BYTES + 4 * job.itemsize
    indexed = any(known.is_indexed for known in (*planned.operands, *graph.statistics))
    blocks_alone = not indexed and any(known.blocks for known in graph.statistics)
    each = 4 * job.itemsize if blocks_alone else each
    total = sum(
        [x.nnz * (each + 2 * KEY * len(x.shape) * (not blocks_alone)) for x in graph.statistics]
    )
    total += min(planned.cost / costs.ROW_MULTIPLY, short_join(job) * len(graph.nodes)) * each
    if job.form == "array":
        shapes = [graph.statistics[output.use.node].shape for output in graph.outputs]
        total += sum(map(volume, shapes)) * job.itemsize
    return total


class _Wary(Witness):
    """Takes the terms of a sum to have no entry in common."""

    def __init__(self, thorough: bool) -> None:
        self.thorough = thorough
        self.nnz: dict[int, float] = {}

    def outcome(self, step: Step, factors: Factors | None) -> Statistics:
        result = step.result
        if isinstance(step.work, Sum) and result.is_indexed:
            total = sum(self.nnz[use.node] for use in step.reads)
            result = Statistics(result.shape, min(total, volume(result.shape)), None)
            result.nnz_bound = step.result.nnz_bound
        self.nnz[step.target] = result.nnz
        return result


def _changes(
    allocations: Sequence[Allocation], moments: Sequence[int] = ()
) -> list[tuple[int, float]]:
    """In order, with one of 0 bytes at each of the `moments`."""
    changes = [(a.start, a.nbytes) for a in allocations] + [(moment, 0.0) for moment in moments]
    return sorted(changes + [(a.stop + 1, -a.nbytes) for a in allocations])


def _peak_bytes(allocations: Sequence[Allocation]) -> float:
    return max(itertools.accumulate(change for _, change in _changes(allocations)), default=0.0)


class _Accountant:
    def __init__(self, schedule: Schedule) -> None:
        self.steps, self.graph, self.job = (
            schedule.steps,
            schedule.planned.graph,
            schedule.planned.job,
        )
        self.operands = schedule.planned.operands
        self.ledger = Ledger(self.job.itemsize)
        self.held: dict[int, Holding] = {}
        self.sampled: set[int] = set()

    def footprint(self) -> Footprint:
        ledger, names = self.ledger, self.index_names()
        starts = []
        for step in self.steps:
            starts.append(ledger.now)
            work = step.work
            if isinstance(work, Stage):
                self.held[step.target] = self.product(step, work)
            elif isinstance(work, Sum):
                self.held[step.target] = self.sum(step)
            elif isinstance(work, Quotient):
                self.held[step.target] = self.quotient(step)
            else:
                self.held[step.target] = self.given(step, names[step.target])
            for spent in () if isinstance(work, Selection) else step.spent:  # it is a view
                ledger.release(self.held[spent].values, self.held[spent].pattern)
            ledger.now += 1
        results = tuple(map(self.result, range(len(self.graph.outputs))))
        largest = max([*self.held.values(), *results], key=lambda held: held.nbytes)
        regions = [s.region for s in self.steps if s.region and s.target == s.node]
        cost = sum(step.work.cost for step in self.steps if isinstance(step.work, Stage))
        addends = (use for step in self.steps if isinstance(step.work, Sum) for use in step.reads)
        cost += costs.MOVE * sum(self.held[use.node].known.nnz for use in addends)
        measured = all(
            tree.size.dense or tree.size.blocks or _is_measured(network)
            for network, tree in regions
        )
        trees = tuple(region.tree for region in regions)
        return Footprint(ledger.closed(), results, largest, trees, cost, measured, tuple(starts))

    def index_names(self) -> dict[int, Indices]:
        """The indices that a reader puts on each tensor's modes."""
        names = {use.node: use.indices for use, _ in self.graph.outputs}
        for step in reversed(self.steps):
            work = step.work
            if isinstance(work, Selection):
                names[work.source] = tuple(names[step.target][mode] for mode in work.modes)
            elif isinstance(work, Conjugate):
                names[work.source] = names[step.target]
            else:
                names.update(step.reads)
        return names

    def given(self, step: Step, indices: Indices) -> Holding:
        """An operand, or what a factor selects or conjugates of a tensor."""
        work, known, ledger = step.work, step.result, self.ledger
        held = Holding(known, indices, tuple(indices[mode] for mode in known.mode_order or ()))
        if isinstance(work, Conjugate):
            return held._replace(values=ledger.allocate(known.held * ledger.itemsize, indices))
        if isinstance(work, Given):
            if work.position in self.job.converted:
                ledger.recorded(known.nnz * ledger.itemsize, indices)
            if known.symmetry:  # its values are copied into blocks
                held = held._replace(values=ledger.allocate(known.held * ledger.itemsize, indices))
            if work.position < len(self.operands):
                self.levels(self.operands[work.position], indices)
            if known.blocks and self.lifts(work.position):
                ledger.scratch(known.nnz * COUNTING_BYTES, indices)
                ledger.recorded(known.nnz * (ledger.itemsize + POSITION), indices)
            if self.job.replayed:  # a slice counts only the factors that its budget has room for
                ledger.scratch(known.nnz * COUNTING_BYTES * known.is_indexed, indices)
        elif known.is_indexed:
            ledger.scratch(known.nnz * 2 * KEY * len(indices), indices)
            ledger.recorded(known.nnz * (KEY * len(indices) + KEY + POSITION), indices)
        return held if isinstance(work, Given) or known.dense else held._replace(order=None)

    def levels(self, operand: Statistics, indices: Indices) -> None:
        """Those that packed entries and whole coordinates must first be given."""
        ledger, nnz, shape = self.ledger, operand.nnz, operand.shape
        if operand.packed:
            ledger.scratch(nnz * unpacking_bytes(shape), indices)
            each = ledger.itemsize + KEY + 2 * POSITION  # its origin, and the list that moves it
            ledger.recorded(tensor_bytes(nnz, shape, each), indices)
        elif isinstance(pattern_of(operand), CoordinatePattern):
            ledger.scratch(nnz * levelling_bytes(shape), indices)
            ledger.allocate(level_bytes(nnz, shape), indices, replayed=False)

    def lifts(self, position: int) -> bool:
        return position < len(self.operands) and self.operands[position].blocks is None

    def product(self, step: Step, stage: Stage) -> Holding:
        assert step.region is not None
        factors = {
            tree: self.held[use.node].renamed(use.indices)
            for tree, use in zip(stage.reads, step.reads, strict=True)
        }
        # A slice samples only the factors that its budget has room for.
        if self.job.replayed and step.region.tree.cost > _WORTH_SAMPLING:
            for tree, factor in factors.items():
                if tree.leaf and factor.known.is_indexed and tree.leaf.node not in self.sampled:
                    self.sampled.add(tree.leaf.node)
                    self.sample(factor)
        shape = tuple(step.result.shape[step.indices.index(index)] for index in stage.indices)
        result = Statistics(shape, step.result.held, None, step.result.dense)
        for tree, (known, indices, *_) in factors.items():
            if known.blocks is not None and not stage.reads_blocks:
                self.ledger.scratch(known.nnz * (sorting_bytes(known.shape) + 2 * KEY), indices)
                self.ledger.recorded(tensor_bytes(known.nnz, known.shape, POSITION), indices)
                factors[tree] = factors[tree]._replace(order=None)
        held = stage.count_bytes(self.ledger, self.job, factors, result)
        return held._replace(known=step.result, indices=step.indices)

    def sample(self, factor: Holding) -> None:
        self.ledger.allocate(factor.known.nnz * _SAMPLING_BYTES, factor.indices, replayed=False)
        self.ledger.scratch(factor.known.nnz * (SORTING - _SAMPLING_BYTES), factor.indices)
        self.ledger.now += 1

    def sum(self, step: Step) -> Holding:
        ledger, shape = self.ledger, step.result.shape
        addends = [self.held[use.node].known for use in step.reads]
        listed = sum(
            known.nnz
            for known in addends
            if known.is_indexed or (known.blocks and step.result.is_indexed)
        )
        sorted_at_once = min(listed, KEYS_AT_ONCE + 2 * step.result.nnz)
        ledger.scratch(sorted_at_once * (sorting_bytes(shape) + key_bytes(shape)), step.indices)
        ledger.recorded(listed * 2 * POSITION, step.indices)
        if step.result.blocks is not None:
            boxes = step.result.folding[1].count * len(addends)
            ledger.throughout(boxes * _BOX_BYTES * (1 + len(shape)), step.indices)
        held = ledger.store(step.result, step.indices)
        # A tape adds each term as soon as it is ready, and uses its buffer again.
        start = ledger.now
        for spent in step.spent:
            values = self.held[spent].values
            if self.held[spent].on_tape and values is not None:
                start = min(start, ledger.allocations[values].start)
                ledger.release(values, moment=ledger.allocations[values].start)
                self.held[spent] = self.held[spent]._replace(values=None)
        assert held.values is not None
        ledger.backdate(held.values, start)
        return held

    def quotient(self, step: Step) -> Holding:
        """Two partial sums of the divisor are alive at a time. Entries gather each factor."""
        ledger, known = self.ledger, step.result
        gathered = known.nnz * known.is_indexed * len(step.reads)
        ledger.scratch((2 * known.held + gathered) * ledger.itemsize, step.indices, replayed=True)
        ledger.scratch(known.nnz * known.is_indexed * KEY * len(known.shape), step.indices)
        ledger.recorded(gathered * POSITION, step.indices)
        return ledger.store(known, step.indices)

    def result(self, position: int) -> Holding:
        ledger, onto, dense = self.ledger, self.job.onto[position], self.job.form == "array"
        use, indices = self.graph.outputs[position]
        held = self.held[use.node].renamed(use.indices)
        shape = tuple(held.known.shape[use.indices.index(index)] for index in indices)
        nnz, in_order = held.known.nnz, held.order == indices
        if onto is not None:
            listed = nnz * held.known.is_indexed + onto.nnz * isinstance(onto, Pattern)
            ledger.scratch(listed * (sorting_bytes(shape) + key_bytes(shape)), indices)
            enter = ledger.throughout if held.known.blocks else ledger.recorded
            enter(onto.nnz * ledger.itemsize + min(listed, onto.nnz) * KEY, indices)
        if dense or (held.known.dense and onto is None):
            nnz, nbytes = volume(shape), volume(shape) * ledger.itemsize
            if held.known.is_indexed:
                ledger.recorded(held.known.nnz * 2 * KEY, indices)
            if not held.known.dense or held.values is None or not (dense or in_order):
                ledger.recorded(nbytes, indices)
        elif onto is not None:
            nnz, nbytes = onto.nnz, onto.nnz * ledger.itemsize
        elif held.known.blocks and any(known.blocks for known in self.operands):
            ledger.throughout(nbytes := nnz * ledger.itemsize, indices)
        else:
            nbytes = tensor_bytes(nnz, shape, ledger.itemsize)
            if not in_order or held.values is None:
                ledger.scratch(nnz * sorting_bytes(shape), indices)
                ledger.recorded(nbytes + nnz * POSITION, indices)
        return Holding(Statistics(shape, nnz, None), indices, nbytes=nbytes)


def _is_measured(network: Network) -> bool:
    """Whether the size of the whole product is known from more than its factors' sizes."""
    indices = [index for leaf in network.leaves for index in leaf.indices]
    if len(indices) == len(network.output):
        return all(leaf.statistics.nnz == leaf.statistics.nnz_bound for leaf in network.leaves)
    key = frozenset(network.leaves), frozenset(network.output)
    return network.samples.known.get(key) is not None
