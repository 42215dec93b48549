"""A tree for each term, chosen with an eye to its mask and to what the graph holds already."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import partial
from typing import NamedTuple

from fiberfuse.estimation import costs
from fiberfuse.estimation.diagrams import Diagram
from fiberfuse.estimation.networks import Network, Samples, network_key
from fiberfuse.estimation.trees import Pairs, Tree, TreeLeaf
from fiberfuse.expression.program import Indices, Program, Term
from fiberfuse.job import Job
from fiberfuse.methods.table import choose_stages
from fiberfuse.planning.expansion import TermEstimate
from fiberfuse.planning.graph import Use
from fiberfuse.planning.hub_sides import busiest_hubs, sides_of
from fiberfuse.planning.nodes import Nodes
from fiberfuse.planning.search.paths import TermPaths
from fiberfuse.planning.search.strategy import find_trees, is_automatic, refined

_WORTH_A_MASK = 100_000.0  # nanoseconds of work
_WORTH_STAGES = 5e6  # that pays for scheduling a term both with its mask and without
_SLIVERS = 64  # in a product; so small a share is quicker to compute alone, even against BLAS
_MASK_SAMPLING = 0.2  # of the work of a term that runs a few times
_SCHEDULE_WORK = 2e8  # that pays for scheduling one more rival tree
# For each entry of the factors and the result: the work beside which planning two sides of a hub is
# not felt, and the bytes that those take.
_WORTH_SIDES, _SIDE_BYTES = 1500.0, 100
_FACTORS_WITH_SIDES = range(3, 9)  # fewer have one tree, and more take long to search again
_MOST_PARTINGS, _GAIN_OF_SIDES = 3, 3


def barely_read(tree: Tree) -> set[Tree]:
    """Large products of which a later step picks a sliver. Were they shared with other terms,
    they would be stored whole rather than fused into that step."""
    found, stack = set(), [(tree, math.inf)]
    while stack:
        node, picked = stack.pop()
        if node.leaf is None:
            if node.size.nnz > _SLIVERS * picked + _WORTH_A_MASK:
                found.add(node)
            picked = min(picked, node.multiplies) if node in found else node.multiplies
            stack += [(child, picked) for child in node.children]
    return found


class _Choice(NamedTuple):
    network: Network
    tree: Tree
    cost: float


class TermTrees:
    """Terms are numbered through the program. `diagrams` has an item for each."""

    def __init__(self, job: Job, nodes: Nodes, diagrams: Sequence[Diagram | None]) -> None:
        self.job, self.nodes, self.graph, self.diagrams = job, nodes, nodes.graph, diagrams
        self.several_terms = len(diagrams) > 1
        self.samples = Samples(job.planning_bytes, hurries=job.runs != "many")
        self.trees: dict[int, Pairs] = dict(enumerate(job.trees or ()))
        self.estimates: dict[int, TermEstimate] = {}
        self.chosen: dict[Hashable, tuple[Network, Pairs]] = {}
        self.certain: set[object] = set()
        self.searched: dict[Hashable, int] = {}  # the first term with each diagram
        self.cost = 0.0

    def foresee(self, program: Program) -> None:
        """Note the products that some term needs whatever the trees, for earlier terms to share."""
        for statement in program.statements:
            for factors in (term.factors for term in statement.terms):
                if len(factors) == 2 and all(
                    f.source < len(program.operand_names) for f in factors
                ):
                    uses = [*map(self.nodes.factor, factors)]
                    self.certain.add(self.graph.canonical_product(uses, statement.indices)[0])

    def trees_of(
        self, number: int, term: Term, free: Indices, mask: int | None, alone: bool
    ) -> list[Tree]:
        """The term is their sum. It keeps a tree for the whole even if it is parted at hubs.

        It is `alone` if it is all of its statement.
        """
        optimize = self.job.optimize
        if isinstance(optimize, TermPaths) and number not in self.trees:
            optimize = optimize.of_term(number, len(self.diagrams))
        shares = mask is None and is_automatic(optimize)
        given = self.known_tree(number) if shares else self.trees.get(number)
        leaves = self.leaves_of(term)
        network, tree = self.choose_tree(leaves, free, mask, optimize, given, alone)
        may_part = self.job.replayed and is_automatic(optimize) and not network.has_blocks
        sides = self.at_hubs(leaves, mask, network, tree, _MOST_PARTINGS * may_part)
        cost = sum([side.cost for side in sides])
        wanted = math.inf if mask is None else self.graph.statistics[mask].nnz
        self.estimates[number] = TermEstimate(cost, min(tree.size.nnz, wanted))
        self.trees[number] = tree.pairs()
        if shares and (diagram := self.diagrams[number]):
            self.searched.setdefault(diagram.key, number)
        self.cost += cost
        return [self.settled(side.network, side.tree) for side in sides]

    def leaves_of(self, term: Term) -> list[TreeLeaf]:
        return [self.nodes.leaf(self.nodes.factor(factor)) for factor in term.factors]

    def at_hubs(
        self, leaves: list[TreeLeaf], mask: int | None, network: Network, tree: Tree, partings: int
    ) -> list[_Choice]:
        """The product, or else its sides if they are far quicker."""
        whole = _Choice(network, tree, tree.cost)
        if not partings or len(leaves) not in _FACTORS_WITH_SIDES or tree.cost < _WORTH_STAGES:
            return [whole]
        entries = sum([leaf.statistics.nnz for leaf in network.leaves]) + tree.size.nnz
        bearable = _WORTH_SIDES * entries
        if tree.cost < bearable or _SIDE_BYTES * entries > self.job.planning_bytes:
            return [whole]
        # Fused loops may already keep clear of the hubs, as those of a triangle do.
        if hubs := busiest_hubs(leaves, network.output):
            whole = whole._replace(cost=self.staged_cost(network, tree))
        if hubs is None or whole.cost < bearable:
            return [whole]
        sides = []
        for half in sides_of(self.nodes, leaves, hubs):
            chosen = self.choose_tree(half, network.output, mask, self.job.optimize)
            sides += self.at_hubs(half, mask, *chosen, partings - 1)
        sides = [side._replace(cost=self.staged_cost(*side[:2])) for side in sides]
        parted = sum([side.cost + costs.reordering(side.tree.size.nnz) for side in sides])
        return sides if _GAIN_OF_SIDES * parted < whole.cost else [whole]

    def known_tree(self, number: int) -> Pairs | None:
        """The term's own, or else that of an earlier one that is the same product."""
        diagram = self.diagrams[number]
        if number in self.trees or not diagram or diagram.key not in self.searched:
            return self.trees.get(number)
        earlier = self.diagrams[self.searched[diagram.key]]
        assert earlier is not None
        ours = dict(zip(earlier.factors, diagram.factors, strict=True))
        pairs = self.trees[self.searched[diagram.key]]
        return tuple([(ours.get(a, a), ours.get(b, b)) for a, b in pairs])

    def settled(self, network: Network, tree: Tree) -> Tree:
        self.chosen[network_key(network.leaves, network.output)] = network, network.choose(tree)
        return tree

    def cost_of(self, term: Term, free: Indices, mask: int | None) -> float:
        """Of a term that might take the place of others, and so cannot share their steps."""
        plain = Network(self.leaves_of(term), free, self.samples)
        tree = find_trees(plain, self.job.optimize, False, self.job.threads, sharing=True)[0]
        network, tree = self.with_mask(plain, tree, mask)
        cost = tree.cost
        if cost > _WORTH_STAGES:
            cost = min(cost, self.staged_cost(network, tree))
        return cost + 2 * costs.MOVE * tree.size.nnz

    def choose_tree(
        self,
        leaves: list[TreeLeaf],
        free: Indices,
        mask_node: int | None,
        optimize: object,
        given: Pairs | None = None,
        alone: bool = False,
    ) -> tuple[Network, Tree]:
        if given is not None:
            leaves = [*leaves, *self.mask_leaves(mask_node, free)]
            network = Network(leaves[: len(given) + 1], free, self.samples)
            return network, refined(network, network.tree_of(given), lone=not self.several_terms)
        plain = Network(leaves, free, self.samples)
        return self.with_mask(plain, self.search(plain, optimize), mask_node, alone)

    def mask_leaves(self, node: int | None, free: Indices) -> list[TreeLeaf]:
        return [] if node is None else [TreeLeaf(node, self.graph.statistics[node], free)]

    def with_mask(
        self, plain: Network, tree: Tree, node: int | None, alone: bool = False
    ) -> tuple[Network, Tree]:
        mask = self.mask_leaves(node, plain.output)
        return (self.masked(plain, tree, mask[0], alone) if mask else None) or (plain, tree)

    def masked(
        self, plain: Network, tree: Tree, mask: TreeLeaf, alone: bool
    ) -> tuple[Network, Tree] | None:
        """The term with its mask as a further factor, if that beats computing all of it."""
        # In a long sum, a mask would also undo what the terms share, so it must promise more.
        in_a_sum = self.several_terms and not (alone and tree.cost > _WORTH_STAGES)
        gain = 8 if in_a_sum else 1.5
        is_added_whole = self.several_terms and tree.leaf is not None and tree.size.dense
        whole = tree.size.nnz * costs.STORE if is_added_whole else tree.cost
        if whole < _WORTH_A_MASK or gain * mask.statistics.nnz > tree.size.nnz:
            return None
        # A mask lies where the result does, which estimates of independent entries cannot know.
        allowance = tree.cost * (1.0 if self.job.runs == "many" else _MASK_SAMPLING)
        if plain.sample(tree, allowance):
            tree = plain.tree_of(tree.pairs())
            if gain * mask.statistics.nnz > tree.size.nnz:
                return None
        count = len(plain.leaves)
        network = Network([*plain.leaves, mask], plain.output, self.samples)
        pairs = [(a + (a >= count), b + (b >= count)) for a, b in tree.pairs()]
        trees = [network.tree_of((*pairs, (2 * count - 1 if pairs else 0, count)))]
        if is_automatic(self.job.optimize):
            trees.insert(0, self.search(network, self.job.optimize))
        if tree.cost < _WORTH_STAGES:
            worthwhile = not self.several_terms or 4 * trees[0].cost < tree.cost or is_added_whole
            return (network, trees[0]) if worthwhile else None
        # Only the stages show how much a mask spares the loops that it is fused into.
        network.sample(trees[0], allowance)
        if count == 2 and is_automatic(self.job.optimize):
            trees += [network.tree_of(((first, 2), (3, 1 - first))) for first in (0, 1)]
        if count == 3 and is_automatic(self.job.optimize):
            # Which pair comes first decides how much of it the mask's loops can hoist.
            firsts = (0, 1, 2), (0, 2, 1), (1, 2, 0)
            trees += [network.tree_of(((a, b), (4, c), (5, 3))) for a, b, c in firsts]
        rivals = [network.tree_of(pairs) for pairs in dict.fromkeys(x.pairs() for x in trees)]
        best = min(rivals, key=partial(self.staged_cost, network))
        lost = {x.members for x in tree.walk() if x is not tree} - {x.members for x in best.walk()}
        may_undo = in_a_sum or (self.several_terms and lost)
        masked_cost = self.staged_cost(network, best) * (2 if may_undo else 1)
        whole_cost = self.staged_cost(plain, tree) + costs.reordering(tree.size.nnz)
        return (network, best) if masked_cost < whole_cost else None

    def staged_cost(self, network: Network, tree: Tree) -> float:
        return choose_stages(network, tree, network.output, self.job).cost

    def search(self, network: Network, optimize: object) -> Tree:
        trees = find_trees(network, optimize, self.several_terms, self.job.threads, sharing=True)
        if len(trees) == 1:
            return trees[0]
        if self.several_terms:
            return min(trees, key=self.new_work)
        affordable = 3 + int(trees[0].cost / _SCHEDULE_WORK)
        close = [tree for tree in trees[:affordable] if tree.cost <= 3 * trees[0].cost]
        if len(close) == 1 or trees[0].size.dense:
            return trees[0]
        return min(close, key=partial(self.staged_cost, network))

    def new_work(self, tree: Tree) -> float:
        """The cost of the tree's steps that the graph neither holds nor is certain to."""
        known: dict[Tree, Use] = {}
        cost = 0.0
        for node in tree.walk():
            if node.leaf is not None:
                known[node] = Use(node.leaf.node, node.leaf.indices)
            elif all(child in known for child in node.children):
                factors = [known[child] for child in node.children]
                key, product, _ = self.graph.canonical_product(factors, node.indices)
                if key in self.graph.numbers:
                    known[node] = Use(self.graph.numbers[key], product.indices)
                elif key in self.certain:
                    continue
            if node not in known:
                cost += node.own_cost
        return cost
