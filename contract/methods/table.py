"""The table of methods, and the choice among them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fiberfuse.estimation import costs
from fiberfuse.estimation.networks import Network
from fiberfuse.estimation.trees import Tree
from fiberfuse.expression.program import Indices
from fiberfuse.job import Job
from fiberfuse.methods.batches import BatchStage
from fiberfuse.methods.blocks import BlockStage
from fiberfuse.methods.dense import DenseStage
from fiberfuse.methods.hidden_blocks import HiddenBlockStage
from fiberfuse.methods.lists import ListStage
from fiberfuse.methods.nest.stage import NestStage
from fiberfuse.methods.stages import NO_CHOICE, Choice, Factors, Stage

# From the most particular to the one that can do any step.
METHODS: Sequence[type[Stage]] = (
    BlockStage,
    DenseStage,
    BatchStage,
    ListStage,
    HiddenBlockStage,
    NestStage,
)

_REACH = 6  # how far below a step its wishes for an order are passed on
_EFFORT = 0.08  # of a run's time, that choosing its stages may take
_LEAST_EFFORT, _MOST_EFFORT = 1e7, 1e9  # nanoseconds
_TOO_LARGE = 1000.0  # added cost of each stored byte beyond its share of the memory limit
_LARGE_PRODUCT = 2**17  # entries, whose making takes as long as a choice among all methods
_INDEX_BYTES = 24  # for each entry of a sparse result, while it is made


def choose_stages(
    network: Network, tree: Tree, order: Indices | None, job: Job, general: bool = False
) -> Choice:
    """The cheapest stages that give the tree's result, sorted in `order` if one is given.

    With `general`, only the method that can do any step is asked.
    """
    methods = METHODS[-1:] if general else METHODS
    if job.in_order and not job.tiny:
        return NestStage.choose(_Chooser(network, job, methods), tree, order, 0, NO_CHOICE)
    if job.in_order or tree.cost < costs.NEST_CALL:  # too little to be worth a thought
        steps = [node for node in tree.walk() if node.leaf is None]
        stages = [
            method(node, order if node is tree else None, node.own_cost, node.multiplies)
            for node in steps
            if (method := _obvious(methods, node, job))
        ]
        if len(stages) == len(steps):
            return Choice.of(tree.cost, stages)
    key = tree, order, job, general
    if key not in network.choices:
        network.choices[key] = _Chooser(network, job, methods).best(tree, order)
    found: Choice = network.choices[key]
    return found


def settled(chosen: Stage, factors: Factors) -> Stage | None:
    """The stage to run now that its factors exist; None if it must be chosen anew for them."""
    best = None
    for method in METHODS if chosen.swaps else [type(chosen)]:
        best = method.settle(chosen, factors, best) or best
    return best


def _obvious(methods: Sequence[type[Stage]], tree: Tree, job: Job) -> type[Stage] | None:
    return next((method for method in methods if method.is_obvious(tree, job)), None)


def _reads_little(tree: Tree) -> bool:
    """Whether a step, however short, could spare a large product most of its entries."""
    made = [child.size.nnz for child in tree.children if len(child.children) == 2]
    return max(made, default=0.0) > 8 * tree.multiplies + _LARGE_PRODUCT


class _Chooser:
    """Dynamic programming over the subtrees and the orders in which they may be wanted."""

    def __init__(self, network: Network, job: Job, methods: Sequence[type[Stage]]) -> None:
        self.network = network
        self.job = job
        self.methods = methods
        self.effort = 0.0  # once it is spent, factors are stored in the order that suits them
        self.memo: dict[Any, Any] = {}
        self._stored: dict[tuple[Tree, Indices | None], Choice] = {}

    def best(self, tree: Tree, order: Indices | None) -> Choice:
        """From the leaves up, so that a deep tree needs no deep recursion."""
        effort = min(max(_EFFORT * tree.cost, _LEAST_EFFORT), _MOST_EFFORT)
        steps = [node for node in tree.walk() if node is not tree and node.leaf is None]
        for node in steps:
            self.effort = max(self.effort, 0.0) + effort / len(steps)
            self.stored(node, None, _REACH)
        self.effort = max(self.effort, 0.0) + effort
        return self.stored(tree, order, _REACH)

    def stored(self, tree: Tree, order: Indices | None, reach: int) -> Choice:
        if tree.leaf is not None:
            return Choice(0.0)
        if (tree, order) not in self._stored:
            self._stored[tree, order] = self._choose(tree, order, reach)
        return self._stored[tree, order]

    def excess(self, tree: Tree) -> float:
        size = tree.size.nnz * (self.job.itemsize + (0 if tree.size.dense else _INDEX_BYTES))
        return max(size - self.job.budget.for_a_result, 0.0) * _TOO_LARGE

    def _choose(self, tree: Tree, order: Indices | None, reach: int) -> Choice:
        if (method := _obvious(self.methods, tree, self.job)) and not _reads_little(tree):
            return self._cheapest([method], tree, order, reach)
        if order is None:
            return self._cheapest(self.methods, tree, None, reach)
        free = self.stored(tree, None, reach)
        assert free.stage is not None
        made = free.stage.made_order
        sorting = 0.0 if made in (None, order) else costs.reordering(tree.size.nnz)
        best = Choice(free.cost + sorting, replace(free.stage, order=order), free.earlier)
        if reach <= 0 or self.effort <= 0 or made == order:
            return best
        direct = self._cheapest(self.methods, tree, order, reach)
        return direct if direct.cost < best.cost else best

    def _cheapest(
        self, methods: Sequence[type[Stage]], tree: Tree, order: Indices | None, reach: int
    ) -> Choice:
        """The general method goes first, so that the others have a cost to beat."""
        best = NO_CHOICE
        for method in reversed(methods):
            choice = method.choose(self, tree, order, reach, best)
            best = choice if best.stage is None or choice.cost < best.cost else best
        return best._replace(cost=best.cost + self.excess(tree))
