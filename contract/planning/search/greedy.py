"""Trees grown by always taking the most promising pair."""

from __future__ import annotations

import heapq
import math
import random
from collections.abc import Sequence

from fiberfuse.estimation.networks import Network
from fiberfuse.estimation.trees import Tree

_PARTNERS = 6  # tried for each index, so that an index in every factor does not cost n squared


def greedy_tree(
    network: Network,
    parts: Sequence[Tree],
    rng: random.Random | None = None,
    smallest_first: bool = False,
) -> Tree:
    """Join the pair that frees the most memory, or else the one with the smallest result.

    The first suits dense networks. The second follows selective factors through sparse ones.
    """
    alive: dict[int, Tree] = {}
    holding: dict[str, dict[int, Tree]] = {}
    candidates: list[tuple[float, int, Tree]] = []

    def add(part: Tree) -> None:
        partners: dict[int, Tree] = {}
        for index in part.size.spreads:
            holders = holding.setdefault(index, {})
            few = list(holders.values())
            if len(few) > _PARTNERS:
                few = heapq.nsmallest(_PARTNERS, few[-8 * _PARTNERS :], key=lambda t: t.size.nnz)
            partners.update((other.members, other) for other in few)
            holders[part.members] = part
        alive[part.members] = part
        for other in partners.values():
            pair = network.join(other, part)
            size = pair.size.nnz * (1.0 if rng is None else math.exp(rng.gauss(0, 0.5)))
            score = size if smallest_first else size - other.size.nnz - part.size.nnz
            heapq.heappush(candidates, (score, network.joins, pair))

    for part in parts:
        add(part)
    while candidates:
        pair = heapq.heappop(candidates)[2]
        if all(child.members in alive for child in pair.children):
            for child in pair.children:
                del alive[child.members]
                for index in child.size.spreads:
                    del holding[index][child.members]
            add(pair)
    return join_smallest(network, list(alive.values()))


def join_smallest(network: Network, parts: Sequence[Tree]) -> Tree:
    heap = [(part.size.nnz, part.members, part) for part in parts]
    heapq.heapify(heap)
    while len(heap) > 1:
        pair = network.join(heapq.heappop(heap)[2], heapq.heappop(heap)[2])
        heapq.heappush(heap, (pair.size.nnz, pair.members, pair))
    return heap[0][2]
