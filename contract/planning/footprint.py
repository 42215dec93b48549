"""The memory that a plan takes beyond its operands, read off its scheduled stages."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from fiberfuse.planning import costs
from fiberfuse.planning.graph import Conjugate, Given, Product, Sum, sources_of
from fiberfuse.planning.multiway import restricted
from fiberfuse.planning.planner import Planned
from fiberfuse.planning.policy import Policy
from fiberfuse.planning.regions import region_network
from fiberfuse.planning.schedule import schedule
from fiberfuse.planning.search.strategy import refined
from fiberfuse.planning.selection import Selection
from fiberfuse.planning.stages import Assignment, Schedule, Stage
from fiberfuse.planning.statistics import Statistics, volume
from fiberfuse.planning.trees import Network, Tree

Indices = tuple[str, ...]

# Bytes for each entry. `benchmarks/scale.py memory` sets their sums against measured peaks.
COUNTING = 16  # an operand's degrees and distinct coordinates
_SAMPLING = 12  # the sorted keys of a sampled operand, which last as long as the plan
_KEY = 8
_POSITION = 4
_SORTING = 32  # keys, their sorted copy, the order, and the sort's own scratch
_JOINING = 24
_PAIRING = 44  # for each multiply of a list
_TILING = 48  # for each entry that goes into or comes out of dense blocks
_ANY_ENTRY = 96  # more than any stage takes, values and coordinates aside
_WORTH_SAMPLING = 3 * costs.SAMPLED_ESTIMATE
_LAST = 2**62


class Allocation(NamedTuple):
    """Bytes held from moment `start` to `stop`, both included. A cut of any of `indices` shrinks
    them in proportion. `replayed` ones are also there on later runs."""

    nbytes: float
    indices: Indices
    start: int
    stop: int
    replayed: bool


class StoredStep(NamedTuple):
    """A tensor that a stage stores, and the term that it is first made for."""

    nbytes: float
    nnz: float
    indices: Indices
    term: int


class Footprint(NamedTuple):
    """`trees` has each region's tree. `measured` says that the results' sizes were counted or
    sampled, not inferred from the operands' sizes."""

    allocations: tuple[Allocation, ...]
    results: tuple[StoredStep, ...]
    largest: StoredStep
    trees: tuple[Tree, ...]
    cost: float
    measured: bool

    @property
    def first_run_bytes(self) -> float:
        return _peak(self.allocations)

    @property
    def replay_bytes(self) -> float:
        """What the first run recorded is included."""
        return _peak([allocation for allocation in self.allocations if allocation.replayed])

    @property
    def result_bytes(self) -> float:
        return sum(result.nbytes for result in self.results)


class Foreseen(NamedTuple):
    """A region as it will be scheduled, with better counts of its steps than its tree has."""

    network: Network
    tree: Tree
    schedule: Schedule
    nnz: Mapping[Tree, float]
    multiplies: Mapping[Tree, float]


def _peak(allocations: Sequence[Allocation]) -> float:
    changes = [(a.start, a.nbytes) for a in allocations]
    changes += [(a.stop + 1, -a.nbytes) for a in allocations]
    return max(itertools.accumulate(change for _, change in sorted(changes)), default=0.0)


def tensor_bytes(nnz: float, shape: Sequence[int], itemsize: int) -> float:
    """Of a finished sparse tensor whose upper levels are as full as they can be."""
    fibers = sum(min(volume(shape[:depth]), nnz) for depth in range(1, len(shape)))
    index = _POSITION if max(shape, default=0) < 2**31 else _KEY
    return nnz * (itemsize + index) + min(fibers, nnz) * (index + _POSITION)


def generous_bytes(planned: Planned, policy: Policy, dense_results: bool) -> float:
    """In microseconds, a figure well above the footprint: nothing is fused and nothing freed."""
    graph = planned.graph
    each = _ANY_ENTRY + 4 * policy.itemsize
    total = sum([known.nnz * (each + 16 * len(known.shape)) for known in graph.statistics])
    total += min(planned.cost / costs.ROW_MULTIPLY, policy.list_limit * len(graph.nodes)) * each
    if dense_results:
        shapes = [graph.statistics[output.use.node].shape for output in graph.outputs]
        total += sum(map(volume, shapes)) * policy.itemsize
    return total


def footprint(
    planned: Planned,
    policy: Policy,
    threads: int,
    dense_results: bool,
    converted: Collection[int] = (),
    thorough: bool = False,
    foreseen: Mapping[int, Foreseen] | None = None,
) -> Footprint:
    """An estimate. `converted` are the positions of operands whose values need another dtype.

    `foreseen` has, by node, the regions that the caller has already scheduled.
    """
    ledger = _Ledger(planned, policy, threads, thorough, foreseen or {})
    return ledger.footprint(dense_results, converted)


class _Held(NamedTuple):
    """A stored tensor. `order` is that of its levels, if a nest could read them as they are."""

    nnz: float
    indices: Indices
    dense: bool
    order: Indices | None
    values: int | None = None  # the numbers of its allocations
    pattern: int | None = None
    on_tape: bool = False


class _Ledger:
    """Follows the executor's walk through the graph, one moment for each stage."""

    def __init__(
        self,
        planned: Planned,
        policy: Policy,
        threads: int,
        thorough: bool,
        foreseen: Mapping[int, Foreseen],
    ) -> None:
        self.planned, self.graph = planned, planned.graph
        self.policy, self.itemsize, self.threads = policy, policy.itemsize, threads
        self.thorough, self.foreseen = thorough, foreseen
        self.nnz: Mapping[Tree, float] = {}  # of the steps of the current region
        self.multiplies: Mapping[Tree, float] = {}
        self.statistics = list(self.graph.statistics)
        # The pattern of `onto` for output n is numbered as operand `operand_count + n`.
        self.operand_count = sum(
            isinstance(node, Given) and name != "onto"
            for node, name in zip(self.graph.nodes, self.graph.names, strict=True)
        )
        self.allocations: list[Allocation] = []
        self.now = 0
        self.held: dict[int, _Held] = {}
        self.sampled: set[int] = set()
        self.trees: list[Tree] = []
        self.largest = StoredStep(0.0, 0.0, (), 0)
        self.cost = 0.0
        self.measured = True

    def allocate(self, nbytes: float, indices: Indices, stop: int, replayed: bool) -> int:
        self.allocations.append(Allocation(nbytes, indices, self.now, stop, replayed))
        return len(self.allocations) - 1

    def scratch(self, nbytes: float, indices: Indices, replayed: bool = False) -> None:
        self.allocate(nbytes, indices, self.now, replayed)

    def recorded(self, nbytes: float, indices: Indices) -> None:
        self.allocate(nbytes, indices, _LAST, True)

    def release(self, *numbers: int | None, moment: int | None = None) -> None:
        for number in numbers:
            if number is not None:
                stop = self.now if moment is None else moment
                self.allocations[number] = self.allocations[number]._replace(stop=stop)

    def store(
        self, nnz: float, indices: Indices, dense: bool, index_bytes: float, term: int
    ) -> _Held:
        values = self.allocate(nnz * self.itemsize, indices, _LAST, True)
        pattern = None if dense else self.allocate(nnz * index_bytes, indices, _LAST, False)
        nbytes = nnz * (self.itemsize + (0 if dense else index_bytes))
        self.largest = max(self.largest, StoredStep(nbytes, nnz, indices, max(term, 0)))
        return _Held(nnz, indices, dense, None, values, pattern, True)

    def footprint(self, dense_results: bool, converted: Collection[int]) -> Footprint:
        graph = self.graph
        reads_left, inner, names = graph.use_counts(), graph.inner_products(), self.index_names()
        for number, node in enumerate(graph.nodes):
            if number not in reads_left or number in inner:
                continue
            sources = sources_of(node)
            if isinstance(node, Product):
                sources = self.region(number, node, inner)
            elif isinstance(node, Sum):
                self.sum(number, node, [s for s in sources if reads_left[s] == 1])
            elif isinstance(node, Given):
                self.operand(number, names[number], node.position in converted)
            else:
                self.derived(number, node, names[number], names[node.source])
            for source in sources:
                reads_left[source] -= 1
                held = self.held[source]
                if not reads_left[source] and not isinstance(node, Selection):
                    self.release(held.values, held.pattern)
            self.now += 1
        results = [self.result(position, dense_results) for position in range(len(graph.outputs))]
        allocations = tuple(a._replace(stop=min(a.stop, self.now)) for a in self.allocations)
        largest = max(self.largest, *results)
        return Footprint(
            allocations, tuple(results), largest, tuple(self.trees), self.cost, self.measured
        )

    def index_names(self) -> dict[int, Indices]:
        """The indices that a reader puts on each node's modes."""
        names = {use.node: use.indices for use, _ in self.graph.outputs}
        for number, node in reversed(list(enumerate(self.graph.nodes))):
            if isinstance(node, Product):
                names.update(node.factors)
            elif isinstance(node, Sum):
                names.update(use for _, use in node.addends)
            elif isinstance(node, Selection) and number in names:
                names[node.source] = tuple(names[number][mode] for mode in node.modes)
            elif isinstance(node, Conjugate) and number in names:
                names[node.source] = names[number]
        return names

    def given(self, number: int, indices: Indices) -> _Held:
        known = self.statistics[number]
        order = tuple(indices[mode] for mode in known.mode_order or ())
        return _Held(known.nnz, indices, known.dense, order)

    def operand(self, number: int, indices: Indices, converted: bool) -> None:
        self.held[number] = held = self.given(number, indices)
        if converted:
            self.recorded(held.nnz * self.itemsize, indices)
        if not held.dense:
            self.scratch(held.nnz * COUNTING, indices)

    def derived(
        self, number: int, node: Selection | Conjugate, indices: Indices, source_indices: Indices
    ) -> None:
        source, held = self.held[node.source], self.given(number, indices)
        if isinstance(node, Conjugate):
            values = self.allocate(source.nnz * self.itemsize, indices, _LAST, True)
            held = held._replace(nnz=source.nnz, values=values)
        elif not source.dense:
            self.scratch(source.nnz * 2 * _KEY * len(source_indices), source_indices)
            self.recorded(held.nnz * (_KEY * len(indices) + _KEY + _POSITION), indices)
            held = held._replace(order=None)
        self.held[number] = held

    def foresee(self, number: int, node: Product, inner: Collection[int]) -> Foreseen:
        graph = self.graph
        network, pairs = region_network(graph, number, inner, self.statistics, self.planned.samples)
        tree = refined(network, network.tree_of(pairs), self.thorough)
        scheduled = schedule(network, tree, graph.wanted_order(number, node.indices), self.policy)
        nnz = {step: step.size.nnz for step in tree.walk()}
        return Foreseen(network, tree, scheduled, nnz, {step: step.multiplies for step in nnz})

    def region(self, number: int, node: Product, inner: Collection[int]) -> list[int]:
        foreseen = self.foreseen.get(number) or self.foresee(number, node, inner)
        network, tree, scheduled, self.nnz, self.multiplies = foreseen
        self.trees.append(tree)
        self.measured &= tree.size.dense or _is_measured(network)
        stored: dict[Tree, _Held] = {}
        for part in tree.walk():
            if part.leaf is not None:
                stored[part] = self.leaf(part, tree.cost)
        for stage in scheduled.stages:
            self.cost += stage.cost
            stored[stage.tree] = self.stage(stage, stored, network, self.graph.terms[number])
            for read in stage.stored_reads():
                self.release(stored[read].values, stored[read].pattern)
            self.now += 1
        self.now -= 1
        self.settle(number, stored[tree]._replace(indices=node.indices))
        return [leaf.node for leaf in network.leaves]

    def leaf(self, part: Tree, cost: float) -> _Held:
        """A factor under the region's names. Whoever made it releases it."""
        assert part.leaf is not None
        node, _, indices = part.leaf
        held = self.held[node]
        if not held.dense and cost > _WORTH_SAMPLING and node not in self.sampled:
            self.sampled.add(node)
            self.allocate(held.nnz * _SAMPLING, indices, _LAST, False)
            self.scratch(held.nnz * (_SORTING - _SAMPLING), indices)
            self.now += 1
        names = dict(zip(held.indices, indices, strict=True))
        order = held.order and tuple(names[index] for index in held.order)
        return _Held(held.nnz, indices, held.dense, order)

    def settle(self, number: int, held: _Held) -> None:
        """Later regions see the node with what is now known of its size."""
        self.held[number] = held
        known = Statistics(self.statistics[number].shape, held.nnz, None, held.dense)
        known.nnz_bound = volume(known.shape)
        self.statistics[number] = known

    def stage(self, stage: Stage, stored: dict[Tree, _Held], network: Network, term: int) -> _Held:
        tree, nnz = stage.tree, self.nnz[stage.tree]
        indices = stage.order or tree.indices
        if stage.assignment is not None:
            return self.nest(stage.assignment, stored, network, term)
        factors = [stored[child] for child in tree.children]
        if stage.method == "dense":
            if len(factors) == 2 and len(tree.step_indices) > len(indices):
                for factor in factors:
                    if not _is_matrix(factor, indices):
                        self.scratch(factor.nnz * self.itemsize, factor.indices, True)
            return self.store(nnz, indices, True, 0, term)
        if stage.method == "list":
            for factor in factors:
                self.scratch(factor.nnz * _JOINING, factor.indices)
            multiplies = max(self.multiplies[tree], nnz)
            self.scratch(multiplies * (_PAIRING - 3 * _POSITION), tree.step_indices)
            self.recorded(multiplies * 3 * _POSITION, tree.step_indices)
        else:
            for count, held in (*((f.nnz, f.indices) for f in factors), (nnz, indices)):
                self.scratch(count * _TILING, held)
                self.scratch(count * self.itemsize, held, True)
                self.recorded(count * _POSITION, held)
        return self.store(nnz, indices, False, _KEY * len(indices), term)

    def nest(
        self, root: Assignment, stored: dict[Tree, _Held], network: Network, term: int
    ) -> _Held:
        # A dense array is read where it lies unless its cells are used several times.
        copied = [
            stored[read.tree]
            for statement in root.statements()
            for read in statement.reads
            if read.producer is None
            and self.reorder(stored[read.tree], restricted(statement.loops, read.tree))
            and not (stored[read.tree].dense and stored[read.tree].nnz > statement.multiplies / 2)
        ]
        for statement in root.statements():
            self.workspace(statement, network)
        for factor in copied:
            self.scratch(factor.nnz * self.itemsize, factor.indices, True)
        indices, _, keyed, *_ = root.target
        nnz = self.nnz[root.tree]
        width = max(volume(network.extents[index] for index in indices[keyed:]), 1.0)
        # The threads' parts stand beside their concatenation.
        parts = nnz * (self.itemsize + 2 * _KEY / width)
        if not keyed or root.loops[0] != indices[0]:
            parts = self.threads * (parts + nnz * (self.itemsize + _SORTING / width))
        # What a helper thread frees stays with its own arena.
        self.scratch(parts + nnz * self.itemsize * (self.threads > 1), indices)
        held = self.store(nnz, indices, root.tree.size.dense, 1.5 * _POSITION / width, term)
        return held._replace(order=indices, on_tape=False)

    def reorder(self, factor: _Held, order: Indices) -> bool:
        """Whether a nest needs a copy of the factor's values."""
        if factor.dense or factor.order == order:
            return factor.order is None or factor.order[-1:] != order[-1:]
        self.scratch(factor.nnz * (_SORTING - 2 * _POSITION), order)
        self.recorded(factor.nnz * 2.5 * _POSITION, order)
        self.now += 1
        return True

    def workspace(self, statement: Assignment, network: Network) -> None:
        indices, depth, keyed, kind, *_ = statement.target
        extents = [network.extents[index] for index in indices]
        cell = volume(extents[max(keyed, depth) :]) * self.itemsize
        keys = volume(extents[depth:keyed])
        if kind in ("flagged", "listed"):
            nbytes = keys * (cell + 5)
        elif kind == "block":
            nbytes = cell
        else:
            spreads = statement.tree.size.spreads
            flushes = volume(spreads[index].distinct for index in indices[:depth])
            entries = self.nnz[statement.tree] * self.itemsize / max(cell, 1.0)
            # Tables double as they grow, and the fullest flush holds far more than the mean.
            fullest = entries / math.sqrt(max(flushes, 1.0))
            nbytes = min(keys, fullest) * 2 * (cell + _SORTING)
        self.scratch(self.threads * nbytes, indices[depth:], True)

    def sum(self, number: int, node: Sum, last_read: list[int]) -> None:
        addends = [self.held[use.node] for _, use in node.addends]
        known = self.statistics[number]
        total, cells = sum(held.nnz for held in addends), volume(known.shape)
        nnz = cells if known.dense else min(total, cells)
        listed = sum(held.nnz for held in addends if not held.dense)
        self.scratch(min(listed, 2**22 + 2 * nnz) * (_SORTING + _KEY), node.indices)
        self.recorded(listed * 2 * _POSITION, node.indices)
        self.cost += total * costs.MOVE
        term = self.graph.terms[number]
        held = self.store(nnz, node.indices, known.dense, _KEY * len(node.indices), term)
        # A tape adds each term as soon as it is ready, and uses its buffer again.
        start = self.now
        for source in last_read:
            values = self.held[source].values
            if self.held[source].on_tape and values is not None:
                start = min(start, self.allocations[values].start)
                self.release(values, moment=self.allocations[values].start)
                self.held[source] = self.held[source]._replace(values=None)
        assert held.values is not None
        self.allocations[held.values] = self.allocations[held.values]._replace(start=start)
        self.settle(number, held)

    def result(self, position: int, dense: bool) -> StoredStep:
        graph = self.graph
        use, indices = graph.outputs[position]
        held, shape = self.held[use.node], self.statistics[use.node].shape
        names = dict(zip(held.indices, use.indices, strict=True))
        in_order = held.order is not None and tuple(map(names.get, held.order)) == indices
        nnz = held.nnz
        mask = graph.numbers.get(self.operand_count + position)
        if mask is not None:
            nnz = self.statistics[mask].nnz
            self.scratch((nnz + held.nnz) * (_SORTING + _KEY), indices)
            self.recorded(nnz * (self.itemsize + _KEY), indices)
        if dense or (held.dense and mask is None):
            nnz = volume(shape)
            nbytes = nnz * self.itemsize
            if not held.dense:
                self.recorded(held.nnz * 2 * _KEY, indices)
            if not held.dense or held.values is None or not (dense or in_order):
                self.recorded(nbytes, indices)
        elif mask is not None:
            nbytes = nnz * self.itemsize
        else:
            extents = dict(zip(use.indices, shape, strict=True))
            nbytes = tensor_bytes(nnz, [extents[index] for index in indices], self.itemsize)
            if not in_order or held.values is None:
                self.scratch(nnz * _SORTING, indices)
                self.recorded(nbytes + nnz * _POSITION, indices)
        return StoredStep(nbytes, nnz, indices, max(graph.terms[use.node], 0))


def _is_matrix(factor: _Held, kept: Indices) -> bool:
    """Whether BLAS can take a dense factor as it lies: its summed modes are together at one end."""
    if factor.order is None:
        return len(factor.indices) <= 2
    return len(list(itertools.groupby(index in kept for index in factor.order))) <= 2


def _is_measured(network: Network) -> bool:
    """Whether the size of the whole product is known from more than its factors' sizes."""
    indices = [index for leaf in network.leaves for index in leaf.indices]
    if len(indices) == len(network.output):
        return all(leaf.statistics.mode_order is not None for leaf in network.leaves)
    key = frozenset(network.leaves), frozenset(network.output)
    return network.samples.known.get(key) is not None
