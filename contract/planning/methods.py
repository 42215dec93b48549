"""When a step suits a recorded list or dense blocks, rather than a loop nest."""

from __future__ import annotations

import math
from typing import NamedTuple

from fiberfuse.estimation import costs, sizes
from fiberfuse.estimation.components import block_count
from fiberfuse.estimation.statistics import occupied
from fiberfuse.estimation.trees import Tree
from fiberfuse.planning.policy import Policy
from fiberfuse.planning.stages import Stage

_LIST_OVERRUN = 8  # how far past its estimate a list may go before a nest takes over
_MOST_THINNED_STEPS = 12
_SELECTIVE = 8  # entries of a factor for each multiply
_LONGEST_LIST = 2**22  # multiplies, and entries of the factors


def is_listed(tree: Tree, policy: Policy) -> bool:
    """Small steps are, and those that pick a few entries out of a large sparse factor."""
    entries = sum([child.size.nnz for child in tree.children])
    if max(tree.multiplies, entries / 2) <= policy.list_limit:
        return policy.pairwise
    stored = sum(child.size.nnz for child in tree.children if child.leaf and not child.size.dense)
    return (
        policy.pairwise
        and policy.list_limit > 0
        and entries - stored <= 2 * policy.list_limit
        and tree.multiplies * _SELECTIVE <= stored <= policy.memory_limit / 128
    )


def may_join(tree: Tree, entries: int, policy: Policy) -> bool:
    """Whether factors that have turned out to hold `entries` can still be paired one by one."""
    foreseen = sum(child.size.nnz for child in tree.children)
    return entries < 2**31 and entries <= _LIST_OVERRUN * max(foreseen, policy.list_limit)


def longest_list(stage: Stage, entries: int, policy: Policy) -> float:
    """The most multiplies, as counted, for which a stage is recorded as a list."""
    if stage.method != "list":
        return policy.list_limit
    return max(_LIST_OVERRUN * policy.list_limit, stage.tree.multiplies + entries / 2)


def may_use_blocks(multiplies: float, entries: float, policy: Policy) -> bool:
    """`entries` counts those of both factors and of the result."""
    worthwhile = multiplies >= max(costs.BLAS_INTENSITY * entries, 20 * costs.BLAS_CALL)
    return policy.blas and policy.pairwise and (worthwhile or policy.always_blas)


def may_be_listed(tree: Tree, policy: Policy) -> bool:
    """Whether a list is short enough to be costed beside a nest."""
    entries = sum(child.size.nnz for child in tree.children)
    longest = min(_LONGEST_LIST, policy.memory_limit / 256)
    return policy.pairwise and policy.list_limit > 0 and max(tree.multiplies, entries) <= longest


class ListCost(NamedTuple):
    run: float
    setup: float

    def weighed(self, policy: Policy) -> float:
        noticed = max(self.setup - costs.UNNOTICED_SETUP * policy.replayed, self.setup / 100)
        return self.run + policy.setup_share * noticed


def list_cost(tree: Tree, alive: float = 1.0) -> ListCost:
    """Of one step, of whose result only the share `alive` is read."""
    entries = sum(child.size.nnz for child in tree.children)
    setup = (tree.multiplies + tree.size.nnz) * costs.LIST_SETUP + entries * costs.SORT_SETUP / 2
    run = tree.multiplies * costs.LIST_MULTIPLY + tree.size.nnz * costs.STREAM
    return ListCost(costs.OPERATION + alive * run, setup)


def all_lists(tree: Tree, policy: Policy) -> dict[Tree, ListCost]:
    """Each step's cost if all were lists, from the top; empty if they cannot be.

    A tape of lists leaves out the products that no later one reads, which may be nearly all.
    """
    found: dict[Tree, ListCost] = {}
    stack = [(tree, 1.0)]
    while stack:
        step, alive = stack.pop()
        if step.size.dense or not may_be_listed(step, policy) or len(found) == _MOST_THINNED_STEPS:
            return {}
        found[step] = list_cost(step, alive)
        for child in step.children:
            if child.leaf is None:
                entries = max(child.size.nnz, 1.0)
                stack.append((child, occupied(entries, alive * step.multiplies) / entries))
    return found


def blocks_cost(tree: Tree, rival: float, policy: Policy) -> float:
    """A guess from the counts alone. Execution looks at the real blocks before it uses them."""
    entries = tree.size.nnz + sum(child.size.nnz for child in tree.children)
    if len(tree.children) < 2 or not may_use_blocks(tree.multiplies, entries, policy):
        return math.inf
    left, right = tree.children
    kept = tree.size.spreads
    rows, columns = (sizes.projected_nnz(child.size, kept) for child in tree.children)
    depth = min(
        sizes.projected_nnz(left.size, right.size.spreads),
        sizes.projected_nnz(right.size, left.size.spreads),
    )

    def cost(blocks: float) -> float:
        padded = max(rows * depth * columns / blocks**2, tree.multiplies)
        cells = (rows * depth + depth * columns + rows * columns) / blocks
        if cells * policy.itemsize > policy.memory_limit / 4:
            return math.inf
        setup = entries * costs.BLOCK_SETUP * policy.setup_share
        return costs.block_product(padded, cells, entries, blocks) + setup

    blocks = max(rows * columns / max(tree.size.nnz, 1.0), 1.0)
    if blocks > 1.5 and cost(blocks) < rival:
        blocks = min(blocks, block_count(left, right, kept, policy.memory_limit) or blocks)
    return cost(blocks)
