"""From a program and its operands' statistics to the graph of its steps."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from fiberfuse.estimation import costs
from fiberfuse.estimation.diagrams import permuted
from fiberfuse.estimation.networks import Network, Samples, network_key
from fiberfuse.estimation.selection import Selection
from fiberfuse.estimation.statistics import Statistics
from fiberfuse.estimation.trees import Pairs, Tree, TreeLeaf
from fiberfuse.expression.program import Indices, Statement, Term
from fiberfuse.expression.pruning import with_free_indices
from fiberfuse.formats.symmetry import Symmetry
from fiberfuse.job import Job
from fiberfuse.methods.table import choose_stages
from fiberfuse.planning.expansion import TermEstimate, multiplied_out
from fiberfuse.planning.factoring import Group, LastStep, common_factors, seen_symmetry
from fiberfuse.planning.graph import (
    Addend,
    Graph,
    Output,
    Use,
)
from fiberfuse.planning.lifting import lifted_operands
from fiberfuse.planning.masks import masks_of
from fiberfuse.planning.nodes import Nodes
from fiberfuse.planning.search.paths import TermPaths
from fiberfuse.planning.search.strategy import find_trees, is_automatic, refined
from fiberfuse.planning.symmetries import Symmetries
from fiberfuse.runtime.native import is_single

_WORTH_A_MASK = 100_000.0  # nanoseconds of work
_WORTH_STAGES = 5e6  # that pays for scheduling a term both with its mask and without
_SLIVERS = 64  # in a product; so small a share is quicker to compute alone, even against BLAS
_MASK_SAMPLING = 0.2  # of the work of a term that runs a few times
_SCHEDULE_WORK = 2e8  # that pays for scheduling one more rival tree


class Planned(NamedTuple):
    """`trees` has the tree of each term in order: all that a search finds, and all a plan stores.

    A tree with one factor too many has the pattern of `onto` as its last.
    """

    job: Job
    graph: Graph
    trees: tuple[Pairs, ...]
    samples: Samples
    chosen: dict[Hashable, tuple[Network, Pairs]]  # for each term, by `network_key`
    cost: float
    factored: tuple[tuple[int, tuple[int, ...]], ...]  # a common factor's node, and its terms
    operands: Sequence[Statistics]  # as they are stored; the graph may take them as blocks


def plan_program(job: Job, operands: Sequence[Statistics]) -> Planned:
    """The patterns of `onto` are numbered as further operands."""
    return _Planner(job, operands).plan()


def plan_in_best_form(job: Job, operands: Sequence[Statistics]) -> Planned:
    """On the blocks that the operands hide, where there is work enough for each value."""
    if lifted := lifted_operands(job, operands):
        planned = _with_sums_in_best_form(job, lifted)._replace(operands=operands)
        if any(known.blocks for known in operands) or _suits_blocks(planned):
            return planned
    return _with_sums_in_best_form(job, operands)


def _suits_blocks(planned: Planned) -> bool:
    trees = [network.tree_of(pairs) for network, pairs in planned.chosen.values()]
    multiplies = sum(node.multiplies for tree in trees for node in tree.walk())
    given = [
        *planned.operands,
        *(planned.graph.statistics[use.node] for use, _ in planned.graph.outputs),
    ]
    expands = any(
        node.size.blocks is None and any(child.size.blocks for child in node.children)
        for tree in trees
        for node in tree.walk()
    )
    return not expands and multiplies >= costs.BLAS_INTENSITY * sum(known.nnz for known in given)


def _with_sums_in_best_form(job: Job, operands: Sequence[Statistics]) -> Planned:
    """Its job may have another program, in which sums are multiplied out."""
    planner = _Planner(job, operands)
    planned = planner.plan()
    if job.as_written or not (planner.several_terms and is_automatic(job.optimize)):
        return planned
    program = multiplied_out(job.program, planner.all_estimates(), planner.cost_of)
    if program is None:
        return planned
    as_written = job.program, planned.trees
    return plan_program(replace(job, program=program, trees=None, as_written=as_written), operands)


def _barely_read(tree: Tree) -> set[Tree]:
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


class _Planner:
    def __init__(self, job: Job, operands: Sequence[Statistics]) -> None:
        self.job, self.operands, program = job, operands, job.program
        self.nodes = Nodes(is_single(job.working))
        self.graph = self.nodes.graph
        self.samples = Samples(job.planning_bytes)
        self.chosen: dict[Hashable, tuple[Network, Pairs]] = {}
        self.factored: list[tuple[int, tuple[int, ...]]] = []
        self.certain: set[object] = set()
        self.cost = 0.0
        for position, (name, known) in enumerate(zip(program.operand_names, operands, strict=True)):
            node = self.nodes.given(position, known, name)
            self.nodes.sources[position] = node, range(len(known.shape))
        self.masks = {
            source: self.nodes.given(len(operands) + position, known, "onto")
            for position, source, known in masks_of(job)
        }
        self.symmetries = None
        self.takes_means = job.blas and is_automatic(job.optimize)
        if any(known.blocks for known in operands):
            given = [known.symmetry for known in operands]
            self.symmetries = Symmetries(program, given, self.masks, self.takes_means)
        self.program = self.symmetries.program if self.symmetries else program
        self.terms = [term for statement in self.program.statements for term in statement.terms]
        self.several_terms = len(self.terms) > 1
        self.trees: dict[int, Pairs] = dict(enumerate(job.trees or ()))
        self.estimates: dict[int, TermEstimate] = {}
        self.searched: dict[Hashable, int] = {}  # the first term with each diagram

    def plan(self) -> Planned:
        results, first = {}, 0
        if self.several_terms and self.job.trees is None:
            self.foresee()
        for source, statement in enumerate(self.program.statements, len(self.operands)):
            first, numbers = (
                first + len(statement.terms),
                range(first, first + len(statement.terms)),
            )
            if self.symmetries and source in self.symmetries.spliced:
                continue
            use = self.add_statement(source, statement, numbers)
            self.graph.names[use.node] = self.graph.names[use.node] or statement.name
            node, modes = use.node, [statement.indices.index(i) for i in use.indices]
            if statement.copies:
                count, copies = len(modes), tuple(map(modes.index, statement.copies))
                node = self.nodes.selected(
                    Selection(node, (None,) * count, (*range(count),), copies)
                )
                modes += range(count, count + len(copies))
            self.nodes.sources[source] = node, modes
            results[source] = Output(use, statement.indices)
        self.graph.outputs = [results[source] for source in self.program.outputs]
        return Planned(
            self.job,
            self.graph,
            tuple([self.known_tree(number) or () for number in range(len(self.terms))]),
            self.samples,
            self.chosen,
            self.cost,
            tuple(self.factored),
            self.operands,
        )

    def all_estimates(self) -> list[TermEstimate]:
        """A term that another stands for costs nothing, and is as large as the sum that has it."""
        sizes = {n: self.graph.statistics[node].nnz for n, (node, _) in self.nodes.sources.items()}
        numbered = list(enumerate(self.program.statements, len(self.operands)))
        for source, statement in reversed(numbered):
            for factor in statement.factors:
                sizes.setdefault(factor.source, sizes.get(source, 0.0))
        owners = [source for source, statement in numbered for _ in statement.terms]
        return [self.estimates.get(n) or TermEstimate(0.0, sizes[x]) for n, x in enumerate(owners)]

    def known_tree(self, number: int) -> Pairs | None:
        """The term's own, or else that of an earlier one that is the same product."""
        diagram = self.symmetries and self.symmetries.diagrams[number]
        if number in self.trees or not diagram or diagram.key not in self.searched:
            return self.trees.get(number)
        assert self.symmetries is not None
        earlier = self.symmetries.diagrams[self.searched[diagram.key]]
        assert earlier is not None
        ours = dict(zip(earlier.factors, diagram.factors, strict=True))
        pairs = self.trees[self.searched[diagram.key]]
        return tuple([(ours.get(a, a), ours.get(b, b)) for a, b in pairs])

    def cost_of(self, source: int, term: Term) -> float:
        """Of a term that might take the place of others in that statement."""
        free = self.program.statements[source - len(self.operands)].indices
        network, tree = self.choose_tree(term, free, self.masks.get(source), self.job.optimize)
        cost = tree.cost
        if cost > _WORTH_STAGES:
            cost = min(cost, self.staged_cost(network, tree))
        return cost + 2 * costs.MOVE * tree.size.nnz

    def foresee(self) -> None:
        """Note the products that some term needs whatever the trees, for earlier terms to share."""
        for statement in self.program.statements:
            for factors in (term.factors for term in statement.terms):
                if len(factors) == 2 and all(f.source < len(self.operands) for f in factors):
                    uses = [*map(self.nodes.factor, factors)]
                    self.certain.add(self.graph.canonical_product(uses, statement.indices)[0])

    def add_statement(self, source: int, statement: Statement, numbers: range) -> Use:
        indices, nodes, symmetries = statement.indices, self.nodes, self.symmetries
        symmetry = symmetries.of_sources[source] if symmetries else None
        if symmetries and symmetry and source in symmetries.orbits:
            terms = {
                x.term: with_free_indices(self.terms[x.term], x.renaming)._replace(
                    coefficient=x.coefficient
                )
                for x in symmetries.orbits[source]
            }
            addends = self.add_terms(terms, statement, None, symmetry)
            addends = nodes.mean(addends, indices, symmetry)
        else:
            terms = dict(zip(numbers, statement.terms, strict=True))
            addends = self.add_terms(terms, statement, self.masks.get(source), None)
        use = addends[0][1]
        if len(addends) > 1 or addends[0][0] != 1:
            use = nodes.sum(addends, indices, numbers[-1], symmetry)
        if statement.divisor:
            symmetry = permuted(symmetry, indices, use.indices)
            return nodes.quotient(use, statement.divisor, numbers[-1], symmetry)
        return use

    def add_terms(
        self, terms: dict[int, Term], statement: Statement, mask: int | None, free: Symmetry | None
    ) -> list[Addend]:
        """Only the addends' mean over the symmetry `free` need be that of the terms."""
        addends: list[Addend] = []
        last_steps: list[LastStep] = []
        for number, term in terms.items():
            tree = self.tree_of(number, term, statement.indices, mask)
            unshared = _barely_read(tree)
            is_open = len(tree.children) == 2 and len(terms) > 1 and not unshared
            parts = [
                self.nodes.tree(x, term, number, unshared)
                for x in (tree.children if is_open else [tree])
            ]
            coefficient = math.prod([sign for sign, _ in parts], start=term.coefficient)
            if is_open:
                last_steps.append(LastStep(number, coefficient, (parts[0][1], parts[1][1]), tree))
            else:
                addends.append((coefficient, parts[0][1]))
        extents = dict(zip(statement.indices, statement.shape, strict=True))
        merged: set[int] = set()
        for group in common_factors(self.graph, last_steps, statement.indices, free):
            addends.append(self.add_group(group, extents, free))
            merged.update(step.term for step in group.steps)
        for step in (step for step in last_steps if step.term not in merged):
            sign, use = self.nodes.product(step.factors, step.tree, extents, step.term)
            addends.append((sign * step.coefficient, use))
        return addends

    def add_group(self, group: Group, extents: dict[str, int], free: Symmetry | None) -> Addend:
        nodes, first, indices = self.nodes, group.steps[0], group.others[0][1].indices
        self.factored.append((group.common.node, tuple(step.term for step in group.steps)))
        addends, tree, images, symmetry = group.others, first.tree, 1, None
        if tree.size.blocks is not None and self.takes_means:
            symmetry, images = seen_symmetry(self.graph, group, (*extents,), free)
        if symmetry:
            addends = nodes.mean(addends, indices, symmetry, images)
        factors = group.common, nodes.sum(addends, indices, first.term, symmetry)
        if tree.size.blocks is not None:  # which are exact, and so not those of one term
            network = Network([*map(nodes.leaf, factors)], (*extents,), self.samples)
            tree = self.settled(network, network.tree_of(((0, 1),)))
        sign, use = nodes.product(factors, tree, extents, first.term)
        return sign * (images if symmetry else 1), use

    def settled(self, network: Network, tree: Tree) -> Tree:
        self.chosen[network_key(network.leaves, network.output)] = network, network.choose(tree)
        return tree

    def tree_of(self, number: int, term: Term, free: Indices, mask: int | None) -> Tree:
        optimize = self.job.optimize
        if isinstance(optimize, TermPaths) and number not in self.trees:
            optimize = optimize.of_term(number, len(self.terms))
        shares = mask is None and is_automatic(optimize)
        given = self.known_tree(number) if shares else self.trees.get(number)
        tree = self.settled(*self.choose_tree(term, free, mask, optimize, given))
        wanted = math.inf if mask is None else self.graph.statistics[mask].nnz
        self.estimates[number] = TermEstimate(tree.cost, min(tree.size.nnz, wanted))
        self.trees[number] = tree.pairs()
        if shares and self.symmetries and (diagram := self.symmetries.diagrams[number]):
            self.searched.setdefault(diagram.key, number)
        self.cost += tree.cost
        return tree

    def choose_tree(
        self,
        term: Term,
        free: Indices,
        mask_node: int | None,
        optimize: object,
        given: Pairs | None = None,
    ) -> tuple[Network, Tree]:
        leaves = [self.nodes.leaf(self.nodes.factor(factor)) for factor in term.factors]
        mask = []
        if mask_node is not None:
            mask = [TreeLeaf(mask_node, self.graph.statistics[mask_node], free)]
        if given is not None:
            network = Network([*leaves, *mask][: len(given) + 1], free, self.samples)
            return network, refined(network, network.tree_of(given), lone=not self.several_terms)
        plain = Network(leaves, free, self.samples)
        tree = self.search(plain, optimize)
        return (self.masked(plain, tree, mask[0]) if mask else None) or (plain, tree)

    def masked(self, plain: Network, tree: Tree, mask: TreeLeaf) -> tuple[Network, Tree] | None:
        """The term with its mask as a further factor, if that beats computing all of it."""
        # In a long sum, a mask would also undo what the terms share, so it must promise more.
        gain = 8 if self.several_terms else 1.5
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
        if count == 3 and is_automatic(self.job.optimize):
            # Which pair comes first decides how much of it the mask's loops can hoist.
            firsts = (0, 1, 2), (0, 2, 1), (1, 2, 0)
            trees += [network.tree_of(((a, b), (4, c), (5, 3))) for a, b, c in firsts]
        rivals = [network.tree_of(pairs) for pairs in dict.fromkeys(x.pairs() for x in trees)]
        best = min(rivals, key=partial(self.staged_cost, network))
        masked_cost = self.staged_cost(network, best) * (2 if self.several_terms else 1)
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
