"""The best trees over a few subtrees, by dynamic programming, and its use to mend larger ones."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter

from fiberfuse.estimation.networks import Network
from fiberfuse.estimation.trees import Tree

_by_cost = attrgetter("cost")
_REWORKED_PARTS = 6  # the joins of an exact search triple with each part


def joins_needed(parts: int) -> float:
    return 3.0 ** min(parts, 100) / 2


def best_trees(
    network: Network, parts: Sequence[Tree], count: int = 1, outer_products: bool = True
) -> list[Tree]:
    """The `count` cheapest ways to join the parts. There may be none without outer products."""
    best: dict[int, list[Tree]] = {1 << number: [part] for number, part in enumerate(parts)}
    for subset in range(3, 1 << len(parts)):
        lowest = subset & -subset
        rest = subset ^ lowest
        if not rest:
            continue
        splits = []
        right = rest
        while right:
            lefts, rights = best[subset ^ right], best[right]
            if lefts and rights and (outer_products or _meet(lefts[0], rights[0])):
                splits.append((lefts, rights))
            right = (right - 1) & rest
        # The first split sets the subset's size, so it should be the best understood one.
        splits.sort(key=lambda split: split[0][0].cost + split[1][0].cost)
        found: list[Tree] = []
        for lefts, rights in splits:
            for rank, left in enumerate(lefts):
                for other in rights[: count // (rank + 1)]:
                    if len(found) == count and left.cost + other.cost >= found[-1].cost:
                        break
                    found.append(network.join(left, other))
                    found.sort(key=_by_cost)
                    del found[count:]
        best[subset] = found
    return best[(1 << len(parts)) - 1]


def _meet(left: Tree, right: Tree) -> bool:
    return not left.size.spreads.keys().isdisjoint(right.size.spreads)


def improved(network: Network, tree: Tree, most_joins: float) -> Tree:
    """Rearrange the top of each costly subtree in the best way, until nothing more is gained."""
    limit = network.joins + most_joins
    while network.joins < limit:
        steps = sorted((node.own_cost for node in tree.walk()), reverse=True)
        affordable = int(min((limit - network.joins) / joins_needed(_REWORKED_PARTS), len(steps)))
        threshold = max(steps[max(affordable, 1) - 1], tree.cost / 500)
        rebuilt: dict[int, Tree] = {}
        for node in tree.walk():
            if len(node.children) < 2:
                rebuilt[node.members] = node
                continue
            left, right = (rebuilt[child.members] for child in node.children)
            new = node if (left, right) == node.children else network.join(left, right)
            if new.own_cost >= threshold:
                new = min(new, best_trees(network, _top_parts(new))[0], key=_by_cost)
            rebuilt[node.members] = new
        tree, before = min(tree, rebuilt[tree.members], key=_by_cost), tree.cost
        if tree.cost > 0.98 * before:
            break
    return tree


def _top_parts(node: Tree) -> list[Tree]:
    parts = list(node.children)
    while len(parts) < _REWORKED_PARTS:
        products = [part for part in parts if len(part.children) == 2]
        if not products:
            break
        costliest = max(products, key=attrgetter("own_cost"))
        parts.remove(costliest)
        parts += costliest.children
    return parts
