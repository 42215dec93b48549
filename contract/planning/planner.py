"""From a program and its operands' statistics to the graph of its steps."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from fiberfuse.estimation import costs
from fiberfuse.estimation.diagrams import permuted
from fiberfuse.estimation.networks import Network, Samples
from fiberfuse.estimation.selection import Selection
from fiberfuse.estimation.statistics import Statistics
from fiberfuse.estimation.trees import Pairs
from fiberfuse.expression.program import Statement, Term
from fiberfuse.expression.pruning import with_free_indices
from fiberfuse.formats.symmetry import Symmetry
from fiberfuse.job import Job
from fiberfuse.planning.expansion import TermEstimate, multiplied_out
from fiberfuse.planning.factoring import Group, LastStep, common_factors, seen_symmetry
from fiberfuse.planning.graph import Addend, Graph, Output, Use
from fiberfuse.planning.hub_sides import has_hubs
from fiberfuse.planning.lifting import lifted_operands
from fiberfuse.planning.masks import masks_of
from fiberfuse.planning.nodes import Nodes
from fiberfuse.planning.search.strategy import is_automatic
from fiberfuse.planning.symmetries import Symmetries
from fiberfuse.planning.term_trees import TermTrees, barely_read

_SWELLING = 32  # times the entries of all operands and results, in one intermediate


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
        if any(known.blocks for known in operands):
            return planned
        if _suits_blocks(planned):
            rivals = [_with_sums_in_best_form(job, operands)] if _swells_at_hubs(planned) else []
            return min([planned, *rivals], key=lambda rival: rival.cost)
    return _with_sums_in_best_form(job, operands)


def _swells_at_hubs(planned: Planned) -> bool:
    """A star is two long blocks, but only entries can be parted at its hub."""
    graph = planned.graph
    results = [graph.statistics[use.node] for use, _ in graph.outputs]
    given = sum([known.nnz for known in (*planned.operands, *results)])
    largest = max([known.nnz for known in graph.statistics])
    return largest > _SWELLING * given and any(map(has_hubs, planned.operands))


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
    if job.as_written or not (planner.trees.several_terms and is_automatic(job.optimize)):
        return planned
    program = multiplied_out(
        job.program, planner.all_estimates(), planner.cost_of, job.planning_share
    )
    if program is None:
        return planned
    as_written = job.program, planned.trees
    return plan_program(replace(job, program=program, trees=None, as_written=as_written), operands)


class _Planner:
    def __init__(self, job: Job, operands: Sequence[Statistics]) -> None:
        self.job, self.operands, program = job, operands, job.program
        self.nodes = Nodes(job.working)
        self.graph = self.nodes.graph
        self.factored: list[tuple[int, tuple[int, ...]]] = []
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
        diagrams = self.symmetries.diagrams if self.symmetries else [None] * len(self.terms)
        self.trees = TermTrees(job, self.nodes, diagrams)

    def plan(self) -> Planned:
        results, first = {}, 0
        if self.trees.several_terms and self.job.trees is None:
            self.trees.foresee(self.program)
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
            tuple([self.trees.known_tree(number) or () for number in range(len(self.terms))]),
            self.trees.samples,
            self.trees.chosen,
            self.trees.cost,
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
        return [
            self.trees.estimates.get(n) or TermEstimate(0.0, sizes[x]) for n, x in enumerate(owners)
        ]

    def cost_of(self, source: int, term: Term) -> float:
        free = self.program.statements[source - len(self.operands)].indices
        return self.trees.cost_of(term, free, self.masks.get(source))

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
        if self.graph.statistics[use.node].dense:
            self.graph.written.setdefault(use.node, Output(use, indices))
        return use

    def add_terms(
        self, terms: dict[int, Term], statement: Statement, mask: int | None, free: Symmetry | None
    ) -> list[Addend]:
        """Only the addends' mean over the symmetry `free` need be that of the terms."""
        addends: list[Addend] = []
        last_steps: list[LastStep] = []
        trees = (
            (number, term, tree, len(sides) == 1)
            for number, term in terms.items()
            for sides in [
                self.trees.trees_of(number, term, statement.indices, mask, len(terms) == 1)
            ]
            for tree in sides
        )
        for number, term, tree, is_whole in trees:
            unshared = barely_read(tree)
            is_open = len(tree.children) == 2 and len(terms) > 1 and is_whole and not unshared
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
            network = Network([*map(nodes.leaf, factors)], (*extents,), self.trees.samples)
            tree = self.trees.settled(network, network.tree_of(((0, 1),)))
        sign, use = nodes.product(factors, tree, extents, first.term)
        return sign * (images if symmetry else 1), use
