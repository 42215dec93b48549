"""The one walk over a planned graph. A run, the memory budget and a report differ only in their
witness."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

from fiberfuse.estimation.networks import Network
from fiberfuse.estimation.selection import Selection, selected_statistics
from fiberfuse.estimation.statistics import Statistics
from fiberfuse.estimation.trees import Tree, TreeLeaf
from fiberfuse.expression.program import Indices
from fiberfuse.methods.stages import EmptyStage, Factors, Stage
from fiberfuse.methods.table import choose_stages, settled
from fiberfuse.planning.factoring import sum_statistics
from fiberfuse.planning.graph import Conjugate, Given, Product, Quotient, Sum, Use
from fiberfuse.planning.planner import Planned
from fiberfuse.planning.regions import region_network
from fiberfuse.planning.search.strategy import find_trees, is_automatic, refined
from fiberfuse.scheduling.schedule import Region, Schedule, Step, Witness

_SURPRISE = 4.0  # the factor by which a stored result may miss its estimate
_NOTICEABLE_ENTRIES = 4096  # work on fewer takes less time than planning it again
_REPLANNED_STAGES = 40  # in all, beyond the first time, so that replanning never takes over


def walk(planned: Planned, witness: Witness) -> Iterator[Step]:
    """Each step is chosen with all that the witness has told of those before it."""
    return _Walk(planned, witness).steps()


def schedule_of(planned: Planned, witness: Witness) -> Schedule:
    return Schedule(planned, tuple(walk(planned, witness)))


class _Walk:
    def __init__(self, planned: Planned, witness: Witness) -> None:
        self.planned, self.graph, self.job = planned, planned.graph, planned.job
        self.witness = witness
        self.reads_left = self.graph.use_counts()
        self.inner = self.graph.inner_products(self.reads_left)
        self.known: dict[int, Statistics] = {}  # of the tensors that are still to be read
        self.numbers = itertools.count(len(self.graph.nodes))

    def steps(self) -> Iterator[Step]:
        for number, node in enumerate(self.graph.nodes):
            if number not in self.reads_left or number in self.inner:
                continue
            if isinstance(node, Product):
                yield from self.region_steps(number, node)
            else:
                yield self.taken(self.plain_step(number, node), None)

    def taken(self, step: Step, factors: Factors | None) -> Step:
        spent = []
        for tensor, _ in step.reads:
            self.reads_left[tensor] -= 1
            if not self.reads_left[tensor]:
                spent.append(tensor)
                del self.known[tensor]
        step = step._replace(spent=tuple(spent))
        result = self.witness.outcome(step, factors)
        if step.target == step.node and result.blocks is not None:
            # Blocks are counted exactly, so later steps find the work that was planned for them.
            planned = self.graph.statistics[step.node]
            result = planned if planned.blocks is not None and planned.nnz == result.nnz else result
        self.known[step.target] = result
        return step if result is step.result else step._replace(result=result)

    def plain_step(self, number: int, node: Given | Selection | Conjugate | Sum | Quotient) -> Step:
        result = self.graph.statistics[number]
        if isinstance(node, Sum):
            reads = tuple([use for _, use in node.addends])
            if not self.is_as_planned(reads):
                known = [(self.known[n], names) for n, names in reads]
                result = sum_statistics(node.indices, known, result.symmetry)
            return Step(number, number, node, reads, node.indices, result)
        if isinstance(node, Quotient):
            result = self.known[node.numerator.node].with_symmetry(result.symmetry)
            return Step(number, number, node, node.uses, node.indices, result)
        reads = ()
        if not isinstance(node, Given):
            source = self.known[node.source]
            reads = (Use(node.source, _unnamed(source)),)
            if isinstance(node, Conjugate):
                result = source
            elif result.pattern is None and not self.is_as_planned(reads):
                result = selected_statistics(node, source)
        return Step(number, number, node, reads, _unnamed(result), result)

    def is_as_planned(self, reads: Sequence[Use]) -> bool:
        return all(self.known[node] is self.graph.statistics[node] for node, _ in reads)

    def region_steps(self, number: int, node: Product) -> Iterator[Step]:
        """After a surprise, what is left of the region is planned again."""
        region = self.region_of(number)
        stored = _leaves_of(region.tree)
        order = self.graph.wanted_order(number, node.indices)
        is_empty = not all(self.known[use.node].nnz_bound for use in stored.values())
        stages: list[Stage] = []
        replans = 0
        while True:
            if is_empty:
                stages = [EmptyStage(region.tree, order, 0.0, 0.0, tuple(stored))]
            elif not stages:
                stages = choose_stages(*region, order, self.job).stages()[::-1]
            chosen = stages.pop()
            reads = tuple([stored.pop(tree) for tree in chosen.reads])
            if not stages:
                yield self.stage_step(number, chosen, reads, region, node.indices)
                return
            step = self.stage_step(number, chosen, reads, region, None)
            stored[chosen.tree] = Use(step.target, step.indices)
            is_empty = not step.result.nnz_bound
            surprised = not is_empty and _is_surprise(chosen.tree, step.result)
            yield step
            del step  # which would keep its factors' patterns alive through the next stage
            if surprised and replans < 1 + _REPLANNED_STAGES // len(stages):
                known = {tree: self.known[use.node] for tree, use in stored.items()}
                region = self.replanned(region, region.tree, stored, known)
                stored, stages, replans = _leaves_of(region.tree), [], replans + 1

    def region_of(self, number: int) -> Region:
        """With the planned tree, unless a factor is far from what that was planned for."""
        network, pairs = region_network(self.planned, number, self.inner, self.known)
        ratios = (
            (leaf.statistics.nnz + 1) / (self.graph.statistics[leaf.node].nnz + 1)
            for leaf in network.leaves
        )
        if all(1 / _SURPRISE < x < _SURPRISE for x in ratios) or not is_automatic(
            self.job.optimize
        ):
            return Region(network, refined(network, network.tree_of(pairs), self.witness.thorough))
        return Region(network, find_trees(network, self.job.optimize, threads=self.job.threads)[0])

    def replanned(
        self,
        region: Region,
        top: Tree,
        stored: Mapping[Tree, Use],
        known: Mapping[Tree, Statistics],
    ) -> Region:
        """What is left to do for `top`, over the tensors that are stored."""
        parts = [tree for tree in top.walk() if tree in stored]
        leaves = [TreeLeaf(stored[tree].node, known[tree], stored[tree].indices) for tree in parts]
        network = Network(leaves, top.indices, region.network.samples)
        if is_automatic(self.job.optimize) and len(parts) > 2:
            return Region(network, find_trees(network, None, threads=self.job.threads)[0])
        new = dict(zip(parts, network.factors, strict=True))
        for tree in top.walk():
            if tree.children and tree not in new and all(child in new for child in tree.children):
                children = [new[child] for child in tree.children]
                new[tree] = children[0] if len(children) == 1 else network.join(*children)
        return Region(network, refined(network, new[top]))

    def stage_step(
        self,
        number: int,
        chosen: Stage,
        reads: tuple[Use, ...],
        region: Region,
        final_indices: Indices | None,
    ) -> Step:
        """The region's last stage has `final_indices`, which are those of the graph's node."""
        target = next(self.numbers) if final_indices is None else number
        self.reads_left.setdefault(target, 1)

        def step_of(stage: Stage, reads: tuple[Use, ...], region: Region) -> Step:
            indices = stage.indices if final_indices is None else final_indices
            result = _estimate(stage, indices, region.network.extents)
            return Step(target, number, stage, reads, indices, result, region)

        step = step_of(chosen, reads, region)
        factors = self.witness.factors(step)
        if factors is None:
            return self.taken(step, None)
        stage = settled(chosen, factors)
        if stage is not None:
            return self.taken(step._replace(work=stage), factors)
        # One step on stored factors, for the general method. Their patterns are read in full.
        tensors, stored = factors.tensors, dict(zip(chosen.reads, reads, strict=True))
        known = {tree: tensor.statistics() for tree, tensor in tensors.items()}
        region = self.replanned(region, chosen.tree, stored, known)
        leaves = _leaves_of(region.tree)
        if all(tensor.nnz for tensor in tensors.values()):
            (stage,) = choose_stages(*region, chosen.order, self.job, general=True).stages()
        else:
            stage = EmptyStage(region.tree, chosen.order, 0.0, 0.0, tuple(leaves))
        by_use = {stored[tree]: tensor for tree, tensor in tensors.items()}
        factors = Factors(factors.recorder, {tree: by_use[leaves[tree]] for tree in stage.reads})
        return self.taken(
            step_of(stage, tuple(map(leaves.__getitem__, stage.reads)), region), factors
        )


def _unnamed(known: Statistics) -> Indices:
    return tuple(map(str, range(len(known.shape))))


def _leaves_of(tree: Tree) -> dict[Tree, Use]:
    return {node: Use(node.leaf.node, node.leaf.indices) for node in tree.walk() if node.leaf}


def _estimate(stage: Stage, indices: Indices, extents: Mapping[str, int]) -> Statistics:
    if isinstance(stage, EmptyStage):
        return Statistics(tuple([extents[index] for index in indices]), 0.0, None)
    size = stage.tree.size
    estimate = (size if stage.reads_blocks else size._replace(blocks=None)).statistics(
        indices, extents
    )
    if estimate.is_indexed:
        estimate.mode_order = tuple(map(indices.index, stage.indices))
    return estimate


def _is_surprise(tree: Tree, result: Statistics) -> bool:
    low, high = sorted((result.nnz, tree.size.nnz))
    # A result without gaps suits other leaves than the pattern that was planned for.
    filled = result.dense and not tree.size.dense and result.nnz > _NOTICEABLE_ENTRIES
    return (
        filled
        or (result.blocks is None) != (tree.size.blocks is None)
        or high > _SURPRISE * low + _NOTICEABLE_ENTRIES
    )
