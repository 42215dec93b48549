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
from fiberfuse.planning.graph import Graph, Use, canonical_product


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
    others: list[Use]


def sum_statistics(indices: Indices, addends: Sequence[tuple[Statistics, Indices]]) -> Statistics:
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
            return block_statistics(found)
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


def common_factors(graph: Graph, steps: Sequence[LastStep], free: tuple[str, ...]) -> list[Group]:
    """Disjoint groups of the steps that are worth merging."""
    keys = [canonical_product(step.factors, free)[0] for step in steps]
    repeats = Counter(keys)
    candidates: dict[Any, Group] = {}
    for step, key in zip(steps, keys, strict=True):
        if repeats[key] > 1 or key in graph.numbers:
            continue  # computed once already
        for common, other in (step.factors, step.factors[::-1]):
            roles = tuple(
                (index if index in free else None, index in other.indices)
                for index in common.indices
            )
            group = candidates.setdefault((common.node, roles), Group(common, [], []))
            if not group.steps or group.steps[-1] is not step:
                group.steps.append(step)
                names = dict(zip(common.indices, group.common.indices, strict=True))
                group.others.append(other.renamed(names))
    chosen = []
    taken: set[int] = set()
    for group in sorted(candidates.values(), key=lambda group: -_saving(graph, group)):
        rest = [n for n, step in enumerate(group.steps) if step.term not in taken]
        left = Group(group.common, [group.steps[n] for n in rest], [group.others[n] for n in rest])
        if _saving(graph, left) > 0:
            chosen.append(left)
            taken.update(step.term for step in left.steps)
    return chosen


def _saving(graph: Graph, group: Group) -> float:
    if len(group.steps) < 2:
        return 0.0
    others = [graph.statistics[other.node] for other in group.others]
    apart = [step.tree.own_cost for step in group.steps]
    per_entry = max(cost / max(other.nnz, 1.0) for cost, other in zip(apart, others, strict=True))
    adding = 2 * costs.MOVE * sum(other.nnz for other in others)
    total = sum_statistics(
        group.others[0].indices, [*zip(others, (x.indices for x in group.others), strict=True)]
    )
    return sum(apart) - adding - per_entry * total.nnz
