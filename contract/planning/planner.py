"""From a program and its operands' statistics to the graph of its steps."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from fiberfuse.estimation import costs
from fiberfuse.estimation.networks import Network, Samples, network_key
from fiberfuse.estimation.outlines import affordable
from fiberfuse.estimation.selection import Selection, selected_statistics
from fiberfuse.estimation.statistics import Statistics, pattern_statistics
from fiberfuse.estimation.trees import Pairs, Tree, TreeLeaf
from fiberfuse.expression.program import Coefficient, Factor, Statement, Term
from fiberfuse.job import Job
from fiberfuse.methods.table import choose_stages
from fiberfuse.planning.expansion import TermEstimate, multiplied_out
from fiberfuse.planning.factoring import Group, LastStep, common_factors, sum_statistics
from fiberfuse.planning.graph import (
    Conjugate,
    Given,
    Graph,
    Output,
    Quotient,
    Sum,
    Use,
    canonical_product,
)
from fiberfuse.planning.lifting import lifted_operands
from fiberfuse.planning.search.paths import TermPaths
from fiberfuse.planning.search.strategy import find_trees, is_automatic, refined
from fiberfuse.runtime.native import is_single

_WORTH_A_MASK = 100_000.0  # nanoseconds of work
_WORTH_STAGES = 5e6  # that pays for scheduling a term both with its mask and without
_SLIVERS = 64  # in a product; so small a share is quicker to compute alone, even against BLAS
_MASK_SAMPLING = 0.2  # of the work of a term that runs a few times
_SCHEDULE_WORK = 2e8  # that pays for scheduling one more rival tree
_LARGEST_SCALE = 2.0**126  # it and its inverse are normal numbers in single precision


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
    program = multiplied_out(job.program, planner.estimates, planner.cost_of)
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
        self.job = job
        self.program = program = job.program
        self.operands = operands
        self.graph = Graph()
        self.samples = Samples(job.planning_bytes)
        self.trees: list[Pairs] = []
        self.estimates: list[TermEstimate] = []
        self.chosen: dict[Hashable, tuple[Network, Pairs]] = {}
        self.factored: list[tuple[int, tuple[int, ...]]] = []
        self.certain: set[object] = set()
        self.cost = 0.0
        self.term_count = sum(len(statement.terms) for statement in program.statements)
        self.several_terms = self.term_count > 1
        # For each source: its node, and which of the source's modes each mode of the node is.
        self.sources: list[tuple[int, Sequence[int]]] = []
        for position, (name, known) in enumerate(zip(program.operand_names, operands, strict=True)):
            node = self.graph.add(position, Given(position), known, name, -1)
            self.sources.append((node, range(len(known.shape))))
        # A statement may be cut down to its mask only if nothing else wants the rest of it.
        read = {f.source for s in program.statements for f in s.factors} if any(job.onto) else ()
        self.masks: dict[int, int] = {}
        for position, (source, mask) in enumerate(zip(program.outputs, job.onto, strict=True)):
            if mask is not None and source not in read and program.outputs.count(source) == 1:
                operand = Given(len(operands) + position)
                known = affordable(pattern_statistics(mask), job.planning_bytes)
                self.masks[source] = self.graph.add(operand.position, operand, known, "onto", -1)

    def plan(self) -> Planned:
        results = {}
        if self.several_terms and self.job.trees is None:
            self.foresee()
        for statement in self.program.statements:
            source = len(self.sources)
            use = self.add_statement(statement, self.masks.get(source))
            if statement.divisor:
                use = self.add_quotient(use, statement.divisor)
            self.graph.names[use.node] = self.graph.names[use.node] or statement.name
            node, modes = use.node, [statement.indices.index(i) for i in use.indices]
            if statement.copies:
                count, copies = len(modes), tuple(map(modes.index, statement.copies))
                node = self.selected(Selection(node, (None,) * count, (*range(count),), copies))
                modes += range(count, count + len(copies))
            self.sources.append((node, modes))
            results[source] = Output(use, statement.indices)
        self.graph.outputs = [results[source] for source in self.program.outputs]
        trees, factored = tuple(self.trees), tuple(self.factored)
        return Planned(
            self.job,
            self.graph,
            trees,
            self.samples,
            self.chosen,
            self.cost,
            factored,
            self.operands,
        )

    def cost_of(self, source: int, term: Term) -> float:
        """Of a term that might take the place of others in that statement."""
        free = self.program.statements[source - len(self.program.operand_names)].indices
        network, tree = self.choose_tree(term, free, self.masks.get(source), None)
        cost = tree.cost
        if cost > _WORTH_STAGES:
            cost = min(cost, self.staged_cost(network, tree))
        return cost + 2 * costs.MOVE * tree.size.nnz

    def foresee(self) -> None:
        """Note the products that some term needs whatever the trees, for earlier terms to share."""
        for statement in self.program.statements:
            for term in statement.terms:
                if len(term.factors) == 2 and all(
                    f.source < len(self.sources) for f in term.factors
                ):
                    uses = [
                        Use(leaf.node, leaf.indices) for leaf in map(self.leaf_of, term.factors)
                    ]
                    self.certain.add(canonical_product(uses, statement.indices)[0])

    def add_statement(self, statement: Statement, mask: int | None) -> Use:
        addends: list[tuple[Coefficient, Use]] = []
        last_steps: list[LastStep] = []
        wanted = math.inf if mask is None else self.graph.statistics[mask].nnz
        for term in statement.terms:
            number = len(self.trees)
            given = None if self.job.trees is None else self.job.trees[number]
            network, tree = self.choose_tree(term, statement.indices, mask, given)
            self.estimates.append(TermEstimate(tree.cost, min(tree.size.nnz, wanted)))
            self.trees.append(network.choose(tree))
            self.chosen[network_key(network.leaves, network.output)] = network, self.trees[-1]
            self.cost += tree.cost
            if len(tree.children) == 2 and len(statement.terms) > 1 and not _barely_read(tree):
                factors = tuple(self.add_tree(child, term, number) for child in tree.children)
                last_steps.append(LastStep(number, term.coefficient, factors, tree))
            else:
                addends.append((term.coefficient, self.add_tree(tree, term, number)))
        extents = dict(zip(statement.indices, statement.shape, strict=True))
        merged: set[int] = set()
        for group in common_factors(self.graph, last_steps, statement.indices):
            addends.append((1, self.add_group(group, extents)))
            merged.update(step.term for step in group.steps)
        for step in last_steps:
            if step.term not in merged:
                use = self.add_product(step.factors, step.tree, extents, step.term)
                addends.append((step.coefficient, use))
        if len(addends) == 1 and addends[0][0] == 1:
            return addends[0][1]
        return self.add_sum(addends, statement.indices, len(self.trees) - 1)

    def choose_tree(
        self, term: Term, free: tuple[str, ...], mask_node: int | None, given: Pairs | None
    ) -> tuple[Network, Tree]:
        leaves = [self.leaf_of(factor) for factor in term.factors]
        mask = []
        if mask_node is not None:
            mask = [TreeLeaf(mask_node, self.graph.statistics[mask_node], free)]
        if given is not None:
            network = Network([*leaves, *mask][: len(given) + 1], free, self.samples)
            return network, refined(network, network.tree_of(given), lone=not self.several_terms)
        optimize = self.job.optimize
        if isinstance(optimize, TermPaths):
            optimize = optimize.of_term(len(self.trees), self.term_count)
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
                key, product = canonical_product([known[c] for c in node.children], node.indices)
                if key in self.graph.numbers:
                    known[node] = Use(self.graph.numbers[key], product.indices)
                elif key in self.certain:
                    continue
            if node not in known:
                cost += node.own_cost
        return cost

    def leaf_of(self, factor: Factor) -> TreeLeaf:
        graph = self.graph
        node, modes = self.sources[factor.source]
        indices = tuple([factor.indices[mode] for mode in modes])
        distinct = tuple(dict.fromkeys(indices))
        if factor.cuts is not None or len(distinct) < len(indices):
            cuts = tuple(factor.cuts[mode] if factor.cuts else None for mode in modes)
            node = self.selected(Selection(node, cuts, tuple(map(distinct.index, indices))))
        if factor.conjugate:
            if ("conj", node) not in graph.numbers:
                name = f"conj {graph.names[node]}"
                graph.add(("conj", node), Conjugate(node), graph.statistics[node], name, -1)
            node = graph.numbers["conj", node]
        return TreeLeaf(node, graph.statistics[node], distinct)

    def selected(self, selection: Selection) -> int:
        graph, key = self.graph, ("select", selection)
        if key not in graph.numbers:
            known = selected_statistics(selection, graph.statistics[selection.source])
            graph.add(key, selection, known, graph.names[selection.source], -1)
        return graph.numbers[key]

    def add_tree(self, tree: Tree, term: Term, number: int) -> Use:
        uses: dict[Tree, Use] = {}
        extents, unshared = dict(term.extents), _barely_read(tree)
        for node in tree.walk():
            if node.leaf is not None:
                uses[node] = Use(node.leaf.node, node.leaf.indices)
                extents.update(zip(node.leaf.indices, node.leaf.statistics.shape, strict=True))
            else:
                uses[node] = self.add_product(
                    [uses[c] for c in node.children], node, extents, number, node not in unshared
                )
        return uses[tree]

    def add_product(
        self,
        factors: Sequence[Use],
        tree: Tree,
        extents: dict[str, int],
        term: int,
        shared: bool = True,
    ) -> Use:
        key, product = canonical_product(factors, tree.indices)
        key = key if shared else (key, term)
        if key not in self.graph.numbers:
            self.graph.add(key, product, tree.size.statistics(product.indices, extents), "", term)
        return Use(self.graph.numbers[key], product.indices)

    def add_sum(
        self, addends: Sequence[tuple[Coefficient, Use]], indices: tuple[str, ...], term: int
    ) -> Use:
        if is_single(self.job.working):
            addends = [self.in_single_range(*addend, term) for addend in addends]
        key = (
            "sum",
            tuple(
                (coefficient, use.node, tuple(map(indices.index, use.indices)))
                for coefficient, use in addends
            ),
        )
        if key not in self.graph.numbers:
            known = [(self.graph.statistics[use.node], use.indices) for _, use in addends]
            estimate = sum_statistics(indices, known)
            self.graph.add(key, Sum(tuple(addends), indices), estimate, "", term)
        return Use(self.graph.numbers[key], indices)

    def in_single_range(self, number: Coefficient, use: Use, term: int) -> tuple[Coefficient, Use]:
        """A number that single precision cannot hold is applied in several steps."""
        while number and not 1 / _LARGEST_SCALE <= abs(number) <= _LARGEST_SCALE:
            step = _LARGEST_SCALE if abs(number) > 1 else 1 / _LARGEST_SCALE
            number, use = number / step, self.add_sum([(step, use)], use.indices, term)
        return number, use

    def add_quotient(self, numerator: Use, divisor: Sequence[Term]) -> Use:
        leaves = [map(self.leaf_of, term.factors) for term in divisor]
        uses = [tuple([Use(leaf.node, leaf.indices) for leaf in some]) for some in leaves]
        node = Quotient(numerator, tuple(zip([x.coefficient for x in divisor], uses, strict=True)))
        graph, key = self.graph, ("quotient", node)
        if key not in graph.numbers:
            graph.add(key, node, graph.statistics[numerator.node], "", len(self.trees) - 1)
        return Use(graph.numbers[key], numerator.indices)

    def add_group(self, group: Group, extents: dict[str, int]) -> Use:
        first = group.steps[0]
        addends = [(s.coefficient, use) for s, use in zip(group.steps, group.others, strict=True)]
        inner = self.add_sum(addends, group.others[0].indices, first.term)
        self.factored.append((group.common.node, tuple(step.term for step in group.steps)))
        return self.add_product((group.common, inner), first.tree, extents, first.term)
