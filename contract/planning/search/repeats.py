"""Trees in which a repeated operand makes equal subproducts, as in powers by squaring."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from fiberfuse.estimation.networks import Network
from fiberfuse.estimation.statistics import volume
from fiberfuse.estimation.trees import Tree
from fiberfuse.planning.graph import Use, plain_product


class _Names:
    """Gives equal subproducts one number, as the graph of the program will."""

    def __init__(self) -> None:
        self.uses: dict[Tree, Use] = {}
        self.numbers: dict[Hashable, int] = {}

    def add(self, node: Tree) -> bool:
        """Name a node whose children have names, and say whether it is a new product."""
        known = len(self.numbers)
        if node.leaf is not None:
            self.uses[node] = Use(node.leaf.node, node.leaf.indices)
        else:
            key, product = plain_product([self.uses[c] for c in node.children], node.indices)
            self.uses[node] = Use(self.numbers.setdefault(key, -1 - known), product.indices)
        return len(self.numbers) > known


class _Pair(NamedTuple):
    first: Tree
    second: Tree


def shared_cost(tree: Tree) -> float:
    """With equal subproducts made once."""
    names = _Names()
    return sum(node.own_cost for node in tree.walk() if names.add(node))


def with_repeats_joined(network: Network) -> list[Tree]:
    """Join the pair that recurs most often, again and again, as Re-Pair compresses a text."""
    names, parts = _Names(), network.factors
    for factor in parts:
        for node in factor.walk():
            names.add(node)
    for _ in range(4 * len(parts).bit_length()):
        kinds = [[*_disjoint(pairs)] for pairs in _pairs_by_kind(network, parts, names).values()]
        commonest = max(kinds, key=len, default=[])
        if len(commonest) < 2:
            break
        taken = {part for pair in commonest for part in pair}
        products = [network.join(*pair) for pair in commonest]
        for product in products:
            names.add(product)
        parts = [part for part in parts if part not in taken] + products
    return parts


def _pairs_by_kind(
    network: Network, parts: list[Tree], names: _Names
) -> dict[Hashable, list[_Pair]]:
    """Neighbours whose product is no larger than one of them."""
    holding = defaultdict(list)
    for part in parts:
        for index in part.indices:
            holding[index].append(part)

    def cells(indices: tuple[str, ...]) -> float:
        return volume(network.extents[index] for index in indices)

    kinds = defaultdict(list)
    for one, other in dict.fromkeys(_Pair(*both) for both in holding.values() if len(both) == 2):
        outside = ~(one.members | other.members)
        kept = [i for i in one.size.spreads | other.size.spreads if network.holders[i] & outside]
        key, product = plain_product([names.uses[one], names.uses[other]], kept)
        if cells(product.indices) <= max(cells(one.indices), cells(other.indices)):
            in_order = product.factors[0] == names.uses[one]
            kinds[key].append(_Pair(one, other) if in_order else _Pair(other, one))
    return kinds


def _disjoint(pairs: list[_Pair]) -> Iterator[_Pair]:
    """Every other pair along each chain of them, from its head, so that none is left over."""
    after = dict(pairs)
    followers = set(after.values())
    taken: set[Tree] = set()
    for first in sorted(after, key=followers.__contains__):
        while first in after and taken.isdisjoint((first, after[first])):
            yield _Pair(first, after[first])
            taken.update((first, after[first]))
            first = after.get(after[first], first)
