"""Carrying out a region: its stages one by one, planned again when a result surprises."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from fiberfuse.estimation import costs
from fiberfuse.estimation.networks import Network
from fiberfuse.estimation.trees import Tree, TreeLeaf
from fiberfuse.expression.program import Indices
from fiberfuse.methods.blocks import cheaper_blocks
from fiberfuse.methods.dense import record_product
from fiberfuse.methods.lists import Join, record_list
from fiberfuse.methods.nest.filling import filled_pair
from fiberfuse.methods.nest.lowering import Lowering
from fiberfuse.methods.nest.parts import record_nest
from fiberfuse.methods.nest.views import View
from fiberfuse.planning.methods import longest_list, may_join, may_use_blocks
from fiberfuse.planning.schedule import schedule
from fiberfuse.planning.search.strategy import find_trees, is_automatic, refined
from fiberfuse.planning.stages import Method, Stage
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.stored import Dense, Sparse, Stored, as_sparse, empty

# Called after each stage with the method that it took and the entries that it stored.
StageObserver = Callable[[Stage, Method, int], None]

SURPRISE = 4.0  # the factor by which a stored result may miss its estimate
_NOTICEABLE_ENTRIES = 4096


class Region:
    """`stored` has the tensors that are ready and not yet used, by their node of the tree."""

    def __init__(
        self,
        recorder: Recorder,
        network: Network,
        tree: Tree,
        leaves: dict[TreeLeaf, Stored],
        others_live: Callable[[], Collection[int]],
        views: dict[Any, View],
        observer: StageObserver | None,
    ) -> None:
        self.recorder = recorder
        self.network = network
        self.tree = tree
        self.stored = {node: leaves[node.leaf] for node in tree.walk() if node.leaf is not None}
        self.others_live = others_live
        self.views = views
        self.observer = observer

    def record(self, order: Indices | None) -> Stored:
        policy = self.recorder.policy
        if not all(tensor.nnz for tensor in self.stored.values()):
            return self.nothing(self.tree.indices)
        replans = 0
        stages = list(schedule(self.network, self.tree, order, policy).stages[::-1])
        while stages:
            stage = stages.pop()
            result, method = self.record_stage(stage)
            for tree in stage.stored_reads():
                del self.stored[tree]
            self.stored[stage.tree] = result
            if self.observer is not None:
                self.recorder.flush(self.live())
                self.observer(stage, method, result.nnz)
            low, high = sorted((result.nnz, stage.tree.size.nnz))
            surprised = high > SURPRISE * low + _NOTICEABLE_ENTRIES and result.nnz
            # A result without gaps suits other leaves than the pattern that was planned for.
            filled = isinstance(result, Dense) and not stage.tree.size.dense
            surprised = surprised or (filled and result.nnz > _NOTICEABLE_ENTRIES)
            if stages and surprised and replans < 1 + 40 // len(stages):
                replans += 1
                self.plan_again()
                stages = list(schedule(self.network, self.tree, order, policy).stages[::-1])
        return self.stored[self.tree]

    def live(self) -> set[int]:
        return {*self.others_live(), *(tensor.buffer for tensor in self.stored.values())}

    def rest_as_network(self, top: Tree) -> tuple[Network, Tree, dict[Tree, Stored]]:
        """What is left to do for `top`, as the same tree over the tensors that are stored."""
        parts = [node for node in top.walk() if node in self.stored]
        leaves = [TreeLeaf(-1, self.stored[p].statistics(), self.stored[p].indices) for p in parts]
        network = Network(leaves, top.indices, self.network.samples)
        new = dict(zip(parts, network.factors, strict=True))
        for node in top.walk():
            if node.children and node not in new and all(child in new for child in node.children):
                children = [new[child] for child in node.children]
                new[node] = children[0] if len(children) == 1 else network.join(*children)
        tensors = dict(zip(leaves, map(self.stored.__getitem__, parts), strict=True))
        tree = new[top]
        if is_automatic(self.recorder.policy.optimize) and len(parts) > 2:
            tree = find_trees(network, None)[0]
        else:
            tree = refined(network, tree)
        return network, tree, {n: tensors[n.leaf] for n in tree.walk() if n.leaf is not None}

    def plan_again(self) -> None:
        self.network, self.tree, self.stored = self.rest_as_network(self.tree)

    def record_stage(self, stage: Stage) -> tuple[Stored, Method]:
        recorder, policy = self.recorder, self.recorder.policy
        factors = [self.stored[tree] for tree in stage.stored_reads()]
        indices = stage.order or stage.tree.indices
        if not all(factor.nnz for factor in factors):
            return self.nothing(indices), stage.method
        if stage.assignment is not None:
            is_pair = {*stage.stored_reads()} == {*stage.tree.children} and len(factors) == 2
            if is_pair and (filled := filled_pair(recorder, *factors)):
                self.stored.update(zip(stage.stored_reads(), filled, strict=True))
                return self.record_as_nest(stage), "nest"
            return self.lower_and_record(self.network, stage, self.stored), "nest"
        left, right = factors[0], factors[1] if factors[1:] else Dense(recorder.one, (), (), ())
        if isinstance(left, Dense) and isinstance(right, Dense):
            return record_product(recorder, left, right, indices), "dense"
        entries = left.nnz + right.nnz
        if may_join(stage.tree, entries, policy):
            join = Join(self.listable(left), self.listable(right))
            if not join.multiplies:
                return self.nothing(indices), stage.method
            listed = join.multiplies <= longest_list(stage, entries, policy)
            rival = join.multiplies * (costs.LIST_MULTIPLY if listed else costs.SCATTER_MULTIPLY)
            if len(factors) == 2 and may_use_blocks(join.multiplies, entries, policy):
                blocks = cheaper_blocks(recorder, join, indices, rival)
                if blocks is not None:
                    return blocks.record(recorder), "blocks"
            if listed:
                return record_list(recorder, join, indices), "list"
        return self.record_as_nest(stage), "nest"

    def record_as_nest(self, stage: Stage) -> Stored:
        """A step of one or two stored factors, scheduled anew from their real patterns."""
        if not all(self.stored[tree].nnz for tree in stage.stored_reads()):
            return self.nothing(stage.order or stage.tree.indices)
        network, tree, stored = self.rest_as_network(stage.tree)
        only_nests = self.recorder.policy._replace(pairwise=False)
        (nest,) = schedule(network, tree, stage.order, only_nests).stages
        return self.lower_and_record(network, nest, stored)

    def nothing(self, indices: Indices) -> Sparse:
        return empty(indices, tuple(self.network.extents[index] for index in indices))

    def listable(self, tensor: Stored) -> Sparse:
        """Lists hold positions in 32 bits."""
        sparse = as_sparse(tensor)
        if sparse.positions is None or sparse.positions.itemsize == 4:
            return sparse
        buffer = self.recorder.gathered(sparse.buffer, sparse.positions, sparse.nnz)
        return Sparse(buffer, sparse.indices, sparse.pattern)

    def lower_and_record(
        self, network: Network, stage: Stage, stored: dict[Tree, Stored]
    ) -> Stored:
        assert stage.assignment is not None
        lowering = Lowering(self.recorder, stage.assignment, stored, network.extents, self.views)
        return record_nest(self.recorder, stage, lowering.lowered(), network.extents, self.live())
