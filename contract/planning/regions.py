"""A region is a product together with the products below it that nothing else reads."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

from fiberfuse.estimation.networks import Network, network_key
from fiberfuse.estimation.statistics import Statistics
from fiberfuse.estimation.trees import Pairs, TreeLeaf
from fiberfuse.planning.graph import Node, Product, Use
from fiberfuse.planning.planner import Planned


def region_network(
    planned: Planned,
    root: int,
    inner: Container[int],
    statistics: Mapping[int, Statistics] | Sequence[Statistics],
) -> tuple[Network, Pairs]:
    """The region's factors under one set of index names, and the tree that the graph holds."""
    top = planned.graph.nodes[root]
    assert isinstance(top, Product)
    uses, pairs = region_factors(planned.graph.nodes, root, inner)
    leaves = [TreeLeaf(use.node, statistics[use.node], use.indices) for use in uses]
    if chosen := planned.chosen.get(network_key(leaves, top.indices)):
        return chosen
    return Network(leaves, top.indices, planned.samples), pairs


def region_factors(
    nodes: Sequence[Node], root: int, inner: Container[int]
) -> tuple[list[Use], Pairs]:
    top = nodes[root]
    assert isinstance(top, Product)
    taken = set(top.indices)
    leaves: list[Use] = []
    # Leaves and, as None, products, each before its two factors.
    outline: list[int | None] = []
    stack = [Use(root, top.indices)]
    while stack:
        use = stack.pop()
        node = nodes[use.node]
        if not isinstance(node, Product) or (use.node != root and use.node not in inner):
            outline.append(len(leaves))
            leaves.append(use)
            continue
        names = dict(zip(node.indices, use.indices, strict=True))
        for factor in node.factors:
            for index in factor.indices:
                if index not in names:
                    name = index
                    while name in taken:
                        name += "'"
                    names[index] = name
                    taken.add(name)
        if len(node.factors) == 2:
            outline.append(None)
        stack.extend(factor.renamed(names) for factor in reversed(node.factors))
    pairs: list[tuple[int, int]] = []
    finished: list[int] = []
    for number in reversed(outline):
        if number is None:
            pairs.append((finished.pop(), finished.pop()))
            number = len(leaves) + len(pairs) - 1
        finished.append(number)
    return leaves, tuple(pairs)
