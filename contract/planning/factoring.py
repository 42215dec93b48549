"""Finding terms of a sum that are cheaper as one product: L * R1 + L * R2 = L * (R1 + R2)."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from fiberfuse.estimation import costs
from fiberfuse.estimation.grids import one_block, pattern_of_sum
from fiberfuse.estimation.statistics import Statistics, block_statistics, volume
from fiberfuse.estimation.trees import Tree
from fiberfuse.expression.program import Coefficient, Indices
from fiberfuse.formats.symmetry import Contradiction, Symmetry, generated, trivial
from fiberfuse.planning.graph import Addend, Graph, Use
from fiberfuse.planning.symmetries import LARGEST_GROUP, renamings


class LastStep(NamedTuple):
    """A term whose factors are in the graph but for its last multiplication."""

    term: int
    coefficient: Coefficient
    factors: tuple[Use, ...]
    tree: Tree


class Group(NamedTuple):
    """Terms that share `common`; `others` are their other factors under its index names."""

    common: Use
    steps: list[LastStep]
    others: list[Addend]


def sum_statistics(
    indices: Indices,
    addends: Sequence[tuple[Statistics, Indices]],
    symmetry: Symmetry | None = None,
) -> Statistics:
    """Exact for blocks and arrays."""
    first, names = addends[0]
    shape = tuple([first.shape[names.index(index)] for index in indices])
    known = [addend for addend, _ in addends]
    if any(x.blocks for x in known) and all(
        x.pattern for x in known if x.is_indexed and x.nnz_bound
    ):
        blocks, entries = [one_block(shape)] * any(x.dense for x in known), []
        for addend, own in addends:
            axes = [own.index(index) for index in indices]
            if addend.blocks is not None:
                blocks.append(addend.blocks.permuted(axes))
            elif addend.is_indexed and addend.pattern is not None:
                entries.append(addend.pattern.permuted(axes))
        if found := pattern_of_sum(blocks, entries):
            return block_statistics(found, symmetry)
    return _guessed_sum(shape, known)


def _guessed_sum(shape: tuple[int, ...], addends: Sequence[Statistics]) -> Statistics:
    """Addends may coincide, as under one symmetry, or lie at random: take the middle."""
    cells = volume(shape)
    if any(addend.dense for addend in addends):
        return Statistics(shape, cells, None, dense=True)
    scattered = 0.0
    for addend in addends:
        scattered += addend.nnz * (1 - scattered / max(cells, 1.0))
    result = Statistics(shape, math.sqrt(scattered * max(addend.nnz for addend in addends)), None)
    result.nnz_bound = min(cells, sum(addend.nnz_bound for addend in addends))
    return result


def common_factors(
    graph: Graph, steps: Sequence[LastStep], free: Indices, symmetry: Symmetry | None
) -> list[Group]:
    """Disjoint groups of the steps that are worth merging. Any of a step's images under the
    symmetry may take its place."""
    elements = renamings(symmetry or trivial(len(free)), free)
    keys = [graph.canonical_product(step.factors, free)[0] for step in steps]
    repeats = Counter(keys)
    candidates: dict[Any, Group] = {}
    for step, key in zip(steps, keys, strict=True):
        if repeats[key] > 1 or key in graph.numbers:
            continue  # computed once already
        for common, other in (step.factors, step.factors[::-1]):
            roles, sign, common, other = _oriented(graph, common, other, elements)
            group = candidates.setdefault((common.node, roles), Group(common, [], []))
            if not group.steps or group.steps[-1] is not step:
                group.steps.append(step)
                names = dict(zip(common.indices, group.common.indices, strict=True))
                group.others.append((sign * step.coefficient, other.renamed(names)))
    chosen = []
    taken: set[int] = set()
    for group in sorted(candidates.values(), key=lambda group: -_saving(graph, group)):
        rest = [n for n, step in enumerate(group.steps) if step.term not in taken]
        left = Group(group.common, [group.steps[n] for n in rest], [group.others[n] for n in rest])
        if _saving(graph, left) > 0:
            chosen.append(left)
            taken.update(step.term for step in left.steps)
    return chosen


def _oriented(
    graph: Graph, common: Use, other: Use, elements: Sequence[tuple[dict[str, str], int]]
) -> tuple[Any, int, Use, Use]:
    """The image of a product in which the roles of `common`'s modes come first in order."""
    own = graph.statistics[common.node].symmetry
    found: list[tuple[Any, ...]] = []
    for names, sign in elements:
        labels = tuple([(names.get(i, ""), i in other.indices, i) for i in common.indices])
        labels, turned = own.least_labels(labels) if own else (labels, 1)
        found.append(([label[:2] for label in labels], len(found), sign * turned, labels))
    roles, number, sign, labels = min(found)
    names, common = elements[number][0], common._replace(indices=tuple([x[2] for x in labels]))
    return tuple(roles), sign, common.renamed(names), other.renamed(names)


def seen_symmetry(
    graph: Graph, group: Group, free: Indices, symmetry: Symmetry | None
) -> tuple[Symmetry | None, int]:
    """The common factor, and the mean over `symmetry`, see only the part of the other factors that
    has this symmetry. With it comes the number of the product's distinct images."""
    (node, held), indices = group.common, group.others[0][1].indices
    own = graph.statistics[node].symmetry or trivial(len(held))
    if own.order > LARGEST_GROUP:
        return None, 1
    by_free: dict[tuple[str | None, ...], list[tuple[dict[str, str], int]]] = {}
    for names, sign in renamings(own, held):
        by_free.setdefault(tuple([names[i] for i in held if i in free]), []).append((names, sign))
    elements, generators, fixing = renamings(symmetry or trivial(len(free)), free), [], 0
    for outer, sign in elements:
        matching = [
            (outer | inner, sign * turned)
            for inner, turned in by_free.get(tuple([outer[i] for i in held if i in free]), ())
            if all((outer | inner)[index] in indices for index in indices)
        ]
        fixing += bool(matching)
        generators += [(tuple([indices.index(x[i]) for i in indices]), s) for x, s in matching]
    try:
        return generated(len(indices), tuple(sorted(set(generators)))), len(elements) // fixing
    except Contradiction:
        return None, 1


def _saving(graph: Graph, group: Group) -> float:
    if len(group.steps) < 2:
        return 0.0
    others = [graph.statistics[other.node] for _, other in group.others]
    apart = [step.tree.own_cost for step in group.steps]
    per_entry = max(cost / max(other.nnz, 1.0) for cost, other in zip(apart, others, strict=True))
    adding = 2 * costs.MOVE * sum(other.nnz for other in others)
    names = [other.indices for _, other in group.others]
    total = sum_statistics(names[0], [*zip(others, names, strict=True)])
    return sum(apart) - adding - per_entry * total.nnz
