"""Walking a planned graph as execution will, with estimates in place of results."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from fiberfuse.estimation import costs
from fiberfuse.estimation.bounds import nnz_bounds
from fiberfuse.estimation.networks import Network, Samples
from fiberfuse.estimation.selection import Selection, selected_statistics
from fiberfuse.estimation.statistics import Statistics
from fiberfuse.estimation.trees import Tree, TreeLeaf
from fiberfuse.planning.factoring import sum_statistics
from fiberfuse.planning.graph import Conjugate, Product, Sum, sources_of
from fiberfuse.planning.methods import blocks_cost
from fiberfuse.planning.planner import Planned
from fiberfuse.planning.policy import Policy
from fiberfuse.planning.regions import region_network
from fiberfuse.planning.schedule import schedule
from fiberfuse.planning.search.strategy import refined
from fiberfuse.planning.stages import Assignment, Schedule, Stage, Target
from fiberfuse.reporting import tracing

_CARE = 4  # a report is read by someone who can wait for larger samples
# Sampling takes milliseconds a step, so only this many of the costliest regions get all of it.
_MOST_SAMPLED_REGIONS = 64


class StepCounts(NamedTuple):
    nnz: float
    nnz_bound: float
    multiplies: float


class StepWork(NamedTuple):
    """One step of a stage. `method` is the stage's for the step that is stored."""

    tree: Tree
    method: str
    multiplies: float


class RegionForecast(NamedTuple):
    """The stages follow from the estimates that execution has; `counts` are the best ones."""

    network: Network
    tree: Tree
    counts: dict[Tree, StepCounts]
    fused: Schedule
    unfused: Schedule
    sampled: bool

    def work(self, stage: Stage) -> Iterator[StepWork]:
        """The stage's steps, each after its factors."""
        if stage.assignment is None:
            yield StepWork(stage.tree, stage.method, self.counts[stage.tree].multiplies)
        else:
            yield from self._nest_work(stage.assignment, stage.method)

    def _nest_work(self, assignment: Assignment, method: str) -> Iterator[StepWork]:
        for read in assignment.reads:
            if read.producer is not None:
                yield from self._nest_work(read.producer, "fused")
        factors = {read.tree for read in assignment.reads}
        steps = [assignment.tree]
        for tree in steps:
            steps += [child for child in tree.children if child not in factors]
        # A multi-way join multiplies only where all its factors have an entry.
        matches = self._matches(assignment)
        for tree in reversed(steps):
            multiplies = min(self.counts[tree].multiplies * assignment.share, matches)
            yield StepWork(tree, method if tree is assignment.tree else "joined", multiplies)

    def _matches(self, assignment: Assignment) -> float:
        """How often the assignment's innermost body runs."""
        tree, loops = assignment.tree, assignment.loops
        if len(loops) == len(tree.step_indices):
            return self.counts[tree].multiplies * assignment.share
        leaves = [node.leaf for node in tree.walk() if node.leaf is not None]
        factors = [(leaf.statistics, leaf.indices) for leaf in leaves]
        sampled = self.network.samples.sampler.nnz(factors, loops) if self.sampled else None
        return assignment.multiplies if sampled is None else sampled * assignment.share


class Forecast(NamedTuple):
    """`stored` has the nodes that execution visits, in its order."""

    stored: dict[int, Statistics]
    regions: dict[int, RegionForecast]


def target_of(stage: Stage, tree: Tree) -> Target | None:
    """Where a nest puts one of its steps. A joined step, and any outside a nest, has no place."""
    assignments = stage.assignment.assignments() if stage.assignment else ()
    return next((assignment.target for assignment in assignments if assignment.tree is tree), None)


def forecast(planned: Planned, policy: Policy) -> Forecast:
    forecaster = _Forecaster(planned, policy)
    for number in forecaster.visited:
        forecaster.stored[number] = forecaster.statistics_of(number)
    return Forecast(forecaster.stored, forecaster.regions)


class _Forecaster:
    def __init__(self, planned: Planned, policy: Policy) -> None:
        self.graph = graph = planned.graph
        self.policy = policy
        needed, self.inner = graph.use_counts(), graph.inner_products()
        self.visited = [n for n in sorted(needed) if n not in self.inner]
        self.read = {source for n in needed for source in sources_of(graph.nodes[n])}
        # Execution takes fewer samples than we do, and must not seem to know ours.
        self.theirs = planned._replace(samples=_copy(planned.samples))
        self.ours = Samples(policy.memory_limit, _CARE)
        self.stored: dict[int, Statistics] = {}
        self.regions: dict[int, RegionForecast] = {}
        self.tracing_left = tracing.MOST_WORK
        roots = [n for n in self.visited if isinstance(graph.nodes[n], Product)]
        if len(roots) > _MOST_SAMPLED_REGIONS:
            roots.sort(key=self.quick_cost, reverse=True)
        self.sampled = set(roots[:_MOST_SAMPLED_REGIONS])

    def quick_cost(self, root: int) -> float:
        network, pairs = region_network(self.theirs, root, self.inner, self.graph.statistics)
        return network.tree_of(pairs).cost

    def statistics_of(self, number: int) -> Statistics:
        node, known = self.graph.nodes[number], self.graph.statistics[number]
        if isinstance(node, Product):
            return self.product(number, node, known.shape)
        if isinstance(node, Sum):
            return self.sum(node, known.shape)
        if isinstance(node, Conjugate):
            return self.stored[node.source]
        if isinstance(node, Selection) and known.pattern is None:
            return selected_statistics(node, self.stored[node.source])
        return known

    def product(self, number: int, node: Product, shape: tuple[int, ...]) -> Statistics:
        network, pairs = region_network(self.theirs, number, self.inner, self.stored)
        best = tree = refined(network, network.tree_of(pairs))
        if number in self.sampled:
            twin = Network(network.leaves, network.output, self.ours)
            best = refined(twin, twin.tree_of(pairs), fully=True)
        order = self.graph.wanted_order(number, node.indices)
        self.regions[number] = region = _region(network, tree, best, order, self.policy)
        counts = region.counts
        known = Statistics(shape, counts[tree].nnz, None, tree.size.dense)
        known.nnz_bound = counts[tree].nnz_bound
        if number in self.read:
            work = sum(step.multiplies + step.nnz for step in counts.values())
            largest = max(step.nnz_bound for step in counts.values())
            if self.may_trace(known, work, largest):
                known = tracing.traced([network.leaves], [pairs], node.indices) or known
                counts[tree] = counts[tree]._replace(nnz=known.nnz, nnz_bound=known.nnz_bound)
        return known

    def sum(self, node: Sum, shape: tuple[int, ...]) -> Statistics:
        addends = [self.stored[use.node] for _, use in node.addends]
        known = sum_statistics(shape, addends)
        if not self.may_trace(known, sum(addend.nnz for addend in addends), known.nnz_bound):
            return known
        terms = [[TreeLeaf(n, self.stored[n], indices)] for _, (n, indices) in node.addends]
        return tracing.traced(terms, [()] * len(terms), node.indices) or known

    def may_trace(self, known: Statistics, work: float, largest: float) -> bool:
        if known.dense or not known.shape:
            return False
        if work > self.tracing_left or largest > tracing.most_entries(self.policy):
            return False
        self.tracing_left -= work
        return True


def _copy(samples: Samples) -> Samples:
    copy = Samples()
    copy.sampler, copy.known = samples.sampler, dict(samples.known)
    return copy


def _region(
    network: Network, tree: Tree, best: Tree, order: tuple[str, ...] | None, policy: Policy
) -> RegionForecast:
    bounds, counts = nnz_bounds(network, tree), {}
    twins = dict(zip(tree.walk(), best.walk(), strict=True))
    for node, twin in twins.items():
        empty = not all(bounds[child] for child in node.children)
        counts[node] = StepCounts(
            min(twin.size.nnz, bounds[node]), bounds[node], 0.0 if empty else twin.multiplies
        )
    fused = unfused = schedule(network, tree, order, policy)
    if len(fused.stages) < sum(node.leaf is None for node in counts):
        unfused = schedule(network, tree, order, policy._replace(fusion="never"))
    as_run = _as_run(fused, twins, policy)
    unfused = as_run if unfused is fused else _as_run(unfused, twins, policy)
    return RegionForecast(network, tree, counts, as_run, unfused, best is not tree)


def _as_run(scheduled: Schedule, twins: dict[Tree, Tree], policy: Policy) -> Schedule:
    """Execution takes blocks in place of a list wherever they replay faster."""
    stages, replayed = [], policy._replace(setup_share=0.0)
    for stage in scheduled.stages:
        twin = twins[stage.tree]
        listed = twin.multiplies * costs.LIST_MULTIPLY
        blocks = stage.method == "list" and blocks_cost(twin, listed, replayed) < listed
        stages.append(stage._replace(method="blocks") if blocks else stage)
    return scheduled._replace(stages=tuple(stages))
