"""Trees that sum out one index after another, in an order taken from the graph of indices."""

from __future__ import annotations

import heapq
import random
from collections.abc import Iterator, Sequence

from fiberfuse.estimation.networks import Network
from fiberfuse.estimation.trees import Tree
from fiberfuse.planning.search.greedy import greedy_tree, join_smallest


def eliminating_tree(network: Network, order: Sequence[str]) -> Tree:
    alive = {factor.members: factor for factor in network.factors}
    holding: dict[str, dict[int, Tree]] = {}
    for factor in network.factors:
        for index in factor.size.spreads:
            holding.setdefault(index, {})[factor.members] = factor
    for eliminated in order:
        parts = list(holding.get(eliminated, {}).values())
        if len(parts) < 2:
            continue
        for part in parts:
            del alive[part.members]
            for index in part.size.spreads:
                del holding[index][part.members]
        joined = join_smallest(network, parts)
        alive[joined.members] = joined
        for index in joined.size.spreads:
            holding[index][joined.members] = joined
    return greedy_tree(network, list(alive.values()))


def _bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def _neighbours(network: Network) -> list[int]:
    number = {index: place for place, index in enumerate(network.extents)}
    neighbours = [0] * len(number)
    for indices in (network.output, *(factor.indices for factor in network.factors)):
        clique = sum(1 << number[index] for index in indices)
        for index in indices:
            neighbours[number[index]] |= clique ^ 1 << number[index]
    return neighbours


def least_fill_order(network: Network, rng: random.Random) -> list[str]:
    """Always the index whose sum brings the fewest others together for the first time."""
    indices, neighbours = list(network.extents), _neighbours(network)

    def score(vertex: int) -> float:
        around = neighbours[vertex]
        degree = around.bit_count()
        if degree > 40:  # hopeless for now, and slow to count
            return float(degree**2)
        fill = sum((around & ~neighbours[other]).bit_count() - 1 for other in _bits(around))
        network.joins += 1
        return fill * (1 + 0.2 * rng.random()) + rng.random()

    scores = {v: score(v) for v, index in enumerate(indices) if index not in network.output}
    heap = [(value, vertex) for vertex, value in scores.items()]
    heapq.heapify(heap)
    order = []
    while heap:
        value, vertex = heapq.heappop(heap)
        if scores.get(vertex) != value:
            continue
        del scores[vertex]
        order.append(indices[vertex])
        around = neighbours[vertex]
        for other in _bits(around):
            neighbours[other] = (neighbours[other] | around) & ~(1 << other | 1 << vertex)
        for other in _bits(around):
            if other in scores:
                scores[other] = score(other)
                heapq.heappush(heap, (scores[other], other))
    return order


def decomposition_order(network: Network) -> list[str]:
    """The order in which indices leave a tree decomposition as it is peeled from its leaves."""
    import networkx

    indices = list(network.extents)
    graph = networkx.Graph()
    graph.add_nodes_from(range(len(indices)))
    for vertex, around in enumerate(_neighbours(network)):
        graph.add_edges_from((vertex, other) for other in _bits(around))
    bags = networkx.approximation.treewidth_min_degree(graph)[1]
    first_seen = dict.fromkeys(v for bag in networkx.dfs_preorder_nodes(bags) for v in sorted(bag))
    return [indices[v] for v in reversed(first_seen) if indices[v] not in network.output]
