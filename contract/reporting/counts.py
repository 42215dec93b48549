"""Entries and multiplies for a report, from larger samples than a run takes the time for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from fiberfuse.estimation.bounds import nnz_bounds
from fiberfuse.estimation.networks import Network, Samples
from fiberfuse.estimation.statistics import Statistics
from fiberfuse.estimation.trees import Tree
from fiberfuse.methods.batches import BatchStage
from fiberfuse.methods.nest.assignments import Assignment
from fiberfuse.methods.nest.stage import NestStage
from fiberfuse.methods.stages import EmptyStage, Stage
from fiberfuse.planning.graph import Product
from fiberfuse.planning.planner import Planned
from fiberfuse.planning.regions import region_network
from fiberfuse.planning.search.strategy import refined
from fiberfuse.scheduling.schedule import Region, Step

_CARE = 4  # a report is read by someone who can wait for larger samples
# Sampling takes milliseconds a step, so only this many of the costliest regions get all of it.
_MOST_SAMPLED_REGIONS = 64


class Row(NamedTuple):
    """One product of a stage. `method` is the stage's own for the one that is stored."""

    tree: Tree
    method: str
    multiplies: float


class Counts:
    """By node of a region's tree. `known` has what the report shows of each stored tensor."""

    def __init__(self, planned: Planned) -> None:
        self.samples = Samples(planned.job.planning_bytes, _CARE)
        self.sampled = _costliest_regions(planned)
        self.nnz: dict[Tree, float] = {}
        self.bound: dict[Tree, float] = {}
        self.multiplies: dict[Tree, float] = {}
        self.known: dict[int, Statistics] = {}

    def estimate(self, step: Step) -> Statistics:
        stage = step.work
        if not isinstance(stage, Stage):
            return step.result
        assert step.region is not None
        if isinstance(stage, EmptyStage):
            self.nnz[stage.tree] = self.bound[stage.tree] = self.multiplies[stage.tree] = 0.0
        elif stage.tree not in self.nnz:
            self._count(step.region, step.node in self.sampled)
        result = step.result
        if result.blocks is not None:
            return result
        known = Statistics(
            result.shape, self.nnz[stage.tree], result.mode_order, stage.tree.size.dense
        )
        known.nnz_bound = self.bound[stage.tree]
        return known

    def _count(self, region: Region, sampled: bool) -> None:
        network, best = region
        if sampled:
            twin = Network(network.leaves, network.output, self.samples)
            best = refined(twin, twin.tree_of(best.pairs()), fully=True)
        self.bound |= (bounds := nnz_bounds(*region))
        for tree, better in zip(region.tree.walk(), best.walk(), strict=True):
            self.nnz[tree] = min(better.size.nnz, bounds[tree])
            self.multiplies[tree] = better.multiplies * all(bounds[x] for x in tree.children)

    def rows(self, step: Step) -> list[Row]:
        """The products of a stage, each after its factors."""
        stage = step.work
        assert isinstance(stage, Stage)
        if isinstance(stage, NestStage):
            return list(self._nest_rows(step, stage.assignment, stage.method))
        inner = stage.steps[:-1] if isinstance(stage, BatchStage) else ()
        fused = [Row(tree, "fused", self.multiplies[tree]) for tree in inner]
        return [*fused, Row(stage.tree, stage.method, self.multiplies[stage.tree])]

    def _nest_rows(self, step: Step, assignment: Assignment, method: str) -> Iterator[Row]:
        for read in assignment.reads:
            if read.producer is not None:
                yield from self._nest_rows(step, read.producer, "fused")
        # A multi-way join multiplies only where all its factors have an entry.
        matches = self._matches(step, assignment)
        for tree in reversed(joined_trees(assignment)):
            multiplies = min(self.multiplies[tree] * assignment.share, matches)
            yield Row(tree, method if tree is assignment.tree else "joined", multiplies)

    def _matches(self, step: Step, assignment: Assignment) -> float:
        """How often the assignment's innermost body runs."""
        tree, loops = assignment.tree, assignment.loops
        if len(loops) == len(tree.step_indices):
            return self.multiplies[tree] * assignment.share
        leaves = [node.leaf for node in tree.walk() if node.leaf is not None]
        factors = [(leaf.statistics, leaf.indices) for leaf in leaves]
        sampled = self.samples.sampler.nnz(factors, loops) if step.node in self.sampled else None
        return assignment.multiplies if sampled is None else sampled * assignment.share


def joined_trees(assignment: Assignment) -> list[Tree]:
    """The assignment's own product, and then those that it takes in as further factors."""
    factors, trees = {read.tree for read in assignment.reads}, [assignment.tree]
    for tree in trees:
        trees += [child for child in tree.children if child not in factors]
    return trees


def _costliest_regions(planned: Planned) -> set[int]:
    graph = planned.graph
    inner = graph.inner_products()
    roots = [
        n for n in graph.use_counts() if isinstance(graph.nodes[n], Product) and n not in inner
    ]

    def quick_cost(root: int) -> float:
        network, pairs = region_network(planned, root, inner, graph.statistics)
        return network.tree_of(pairs).cost

    if len(roots) > _MOST_SAMPLED_REGIONS:
        roots.sort(key=quick_cost, reverse=True)
    return set(roots[:_MOST_SAMPLED_REGIONS])
