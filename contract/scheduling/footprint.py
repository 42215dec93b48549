"""The memory that a plan takes beyond its operands, from a walk through its graph."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from fiberfuse.estimation import costs
from fiberfuse.estimation.ledger import (
    KEY,
    POSITION,
    SORTING,
    Allocation,
    Held,
    Ledger,
    StoredStep,
    key_bytes,
    peak_bytes,
    sorting_bytes,
    tensor_bytes,
)
from fiberfuse.estimation.networks import Network
from fiberfuse.estimation.selection import Selection
from fiberfuse.estimation.statistics import Statistics, volume
from fiberfuse.estimation.trees import Tree
from fiberfuse.expression.program import Indices
from fiberfuse.planning.graph import Conjugate, Given, Product, Sum, sources_of
from fiberfuse.planning.planner import Planned
from fiberfuse.planning.policy import Policy
from fiberfuse.planning.regions import region_network
from fiberfuse.planning.schedule import schedule
from fiberfuse.planning.search.strategy import refined
from fiberfuse.planning.stage_bytes import Foreseen, StageBytes

COUNTING = 16  # bytes for each entry, for an operand's degrees and distinct coordinates
_SAMPLING = 12  # the sorted keys of a sampled operand, which last as long as the plan
_ANY_ENTRY = 96  # more than any stage takes, values and coordinates aside
_WORTH_SAMPLING = 3 * costs.SAMPLED_ESTIMATE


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
        return peak_bytes(self.allocations)

    @property
    def replay_bytes(self) -> float:
        """What the first run recorded is included."""
        return peak_bytes([allocation for allocation in self.allocations if allocation.replayed])

    @property
    def result_bytes(self) -> float:
        return sum(result.nbytes for result in self.results)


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
    walk = _Walk(planned, policy, threads, thorough, foreseen or {})
    return walk.footprint(dense_results, converted)


class _Walk:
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
        self.statistics = list(self.graph.statistics)
        # The pattern of `onto` for output n is numbered as operand `operand_count + n`.
        self.operand_count = sum(
            isinstance(node, Given) and name != "onto"
            for node, name in zip(self.graph.nodes, self.graph.names, strict=True)
        )
        self.ledger = Ledger(policy.itemsize)
        self.held: dict[int, Held] = {}
        self.sampled: set[int] = set()
        self.trees: list[Tree] = []
        self.cost = 0.0
        self.measured = True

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
                self.derived(number, node, names[number])
            for source in sources:
                reads_left[source] -= 1
                held = self.held[source]
                if not reads_left[source] and not isinstance(node, Selection):
                    self.ledger.release(held.values, held.pattern)
            self.ledger.now += 1
        results = [self.result(position, dense_results) for position in range(len(graph.outputs))]
        allocations = self.ledger.closed()
        largest = max(self.ledger.largest, *results)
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

    def given(self, number: int, indices: Indices) -> Held:
        known = self.statistics[number]
        order = tuple(indices[mode] for mode in known.mode_order or ())
        return Held(known.nnz, indices, known.dense, order)

    def operand(self, number: int, indices: Indices, converted: bool) -> None:
        self.held[number] = held = self.given(number, indices)
        if converted:
            self.ledger.recorded(held.nnz * self.itemsize, indices)
        if not held.dense:
            self.ledger.scratch(held.nnz * COUNTING, indices)

    def derived(self, number: int, node: Selection | Conjugate, indices: Indices) -> None:
        source, held = self.held[node.source], self.given(number, indices)
        if isinstance(node, Conjugate):
            values = self.ledger.allocate(source.nnz * self.itemsize, indices)
            held = held._replace(nnz=source.nnz, values=values)
        elif not source.dense:
            self.ledger.scratch(held.nnz * 2 * KEY * len(indices), indices)
            self.ledger.recorded(held.nnz * (KEY * len(indices) + KEY + POSITION), indices)
            held = held._replace(order=None)
        self.held[number] = held

    def foresee(self, number: int, node: Product, inner: Collection[int]) -> Foreseen:
        graph = self.graph
        network, pairs = region_network(self.planned, number, inner, self.statistics)
        tree = refined(network, network.tree_of(pairs), self.thorough)
        scheduled = schedule(network, tree, graph.wanted_order(number, node.indices), self.policy)
        nnz = {step: step.size.nnz for step in tree.walk()}
        return Foreseen(network, tree, scheduled, nnz, {step: step.multiplies for step in nnz})

    def region(self, number: int, node: Product, inner: Collection[int]) -> list[int]:
        foreseen = self.foreseen.get(number) or self.foresee(number, node, inner)
        network, tree = foreseen.network, foreseen.tree
        self.trees.append(tree)
        self.measured &= tree.size.dense or _is_measured(network)
        stored: dict[Tree, Held] = {}
        for part in tree.walk():
            if part.leaf is not None:
                stored[part] = self.leaf(part, tree.cost)
        term = self.graph.terms[number]
        stages = StageBytes(self.ledger, foreseen, stored, self.threads, term, self.policy)
        for stage in foreseen.schedule.stages:
            self.cost += stage.cost
            stored[stage.tree] = stages.enter(stage)
            for read in stage.stored_reads():
                self.ledger.release(stored[read].values, stored[read].pattern)
            self.ledger.now += 1
        self.ledger.now -= 1
        self.settle(number, stored[tree]._replace(indices=node.indices))
        return [leaf.node for leaf in network.leaves]

    def leaf(self, part: Tree, cost: float) -> Held:
        """A factor under the region's names. Whoever made it releases it."""
        assert part.leaf is not None
        node, _, indices = part.leaf
        held = self.held[node]
        # A slice samples only the factors that its budget has room for.
        samples = self.policy.replayed and cost > _WORTH_SAMPLING
        if samples and not held.dense and node not in self.sampled:
            self.sampled.add(node)
            self.ledger.allocate(held.nnz * _SAMPLING, indices, replayed=False)
            self.ledger.scratch(held.nnz * (SORTING - _SAMPLING), indices)
            self.ledger.now += 1
        names = dict(zip(held.indices, indices, strict=True))
        order = held.order and tuple(names[index] for index in held.order)
        return Held(held.nnz, indices, held.dense, order)

    def settle(self, number: int, held: Held) -> None:
        """Later regions see the node with what is now known of its size."""
        self.held[number] = held
        known = Statistics(self.statistics[number].shape, held.nnz, None, held.dense)
        known.nnz_bound = volume(known.shape)
        self.statistics[number] = known

    def sum(self, number: int, node: Sum, last_read: list[int]) -> None:
        addends = [self.held[use.node] for _, use in node.addends]
        known = self.statistics[number]
        total, cells = sum(held.nnz for held in addends), volume(known.shape)
        nnz = cells if known.dense else min(total, cells)
        listed = sum(held.nnz for held in addends if not held.dense)
        self.ledger.scratch(
            min(listed, 2**22 + 2 * nnz) * (sorting_bytes(known.shape) + key_bytes(known.shape)),
            node.indices,
        )
        self.ledger.recorded(listed * 2 * POSITION, node.indices)
        self.cost += total * costs.MOVE
        term = self.graph.terms[number]
        held = self.ledger.store(nnz, node.indices, known.dense, KEY * len(node.indices), term)
        # A tape adds each term as soon as it is ready, and uses its buffer again.
        start = self.ledger.now
        for source in last_read:
            values = self.held[source].values
            if self.held[source].on_tape and values is not None:
                start = min(start, self.ledger.allocations[values].start)
                self.ledger.release(values, moment=self.ledger.allocations[values].start)
                self.held[source] = self.held[source]._replace(values=None)
        assert held.values is not None
        self.ledger.backdate(held.values, start)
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
            self.ledger.scratch(
                (nnz + held.nnz) * (sorting_bytes(shape) + key_bytes(shape)), indices
            )
            self.ledger.recorded(nnz * (self.itemsize + KEY), indices)
        if dense or (held.dense and mask is None):
            nnz = volume(shape)
            nbytes = nnz * self.itemsize
            if not held.dense:
                self.ledger.recorded(held.nnz * 2 * KEY, indices)
            if not held.dense or held.values is None or not (dense or in_order):
                self.ledger.recorded(nbytes, indices)
        elif mask is not None:
            nbytes = nnz * self.itemsize
        else:
            extents = dict(zip(use.indices, shape, strict=True))
            nbytes = tensor_bytes(nnz, [extents[index] for index in indices], self.itemsize)
            if not in_order or held.values is None:
                self.ledger.scratch(nnz * sorting_bytes(shape), indices)
                self.ledger.recorded(nbytes + nnz * POSITION, indices)
        return StoredStep(nbytes, nnz, indices, max(graph.terms[use.node], 0))


def _is_measured(network: Network) -> bool:
    """Whether the size of the whole product is known from more than its factors' sizes."""
    indices = [index for leaf in network.leaves for index in leaf.indices]
    if len(indices) == len(network.output):
        return all(leaf.statistics.mode_order is not None for leaf in network.leaves)
    key = frozenset(network.leaves), frozenset(network.output)
    return network.samples.known.get(key) is not None
