"""The yardstick of a report: the multiplies of a term if all its factors were dense."""

from __future__ import annotations

from functools import lru_cache

from fiberfuse.estimation.networks import Network, Samples
from fiberfuse.estimation.statistics import dense_statistics
from fiberfuse.estimation.trees import Pairs, TreeLeaf
from fiberfuse.expression import Term
from fiberfuse.planning.search.exact import best_trees
from fiberfuse.planning.search.sketches import greedy_tree

_MOST_EXACT_FACTORS = 8


def dense_multiplies(term: Term, free: tuple[str, ...], pairs: Pairs) -> float:
    """Those of the best dense tree or, for many factors, of a greedy tree or the plan's own."""
    number: dict[str, int] = {}
    factors = tuple(
        tuple(number.setdefault(index, len(number)) for index in dict.fromkeys(factor.indices))
        for factor in term.factors
    )
    extents = tuple(term.extents[index] for index in number)
    own = pairs if len(pairs) + 1 == len(factors) else None
    return _least_multiplies(factors, extents, tuple(number[index] for index in free), own)


@lru_cache(maxsize=256)  # the terms of a long program repeat a few shapes
def _least_multiplies(
    factors: tuple[tuple[int, ...], ...],
    extents: tuple[int, ...],
    free: tuple[int, ...],
    own: Pairs | None,
) -> float:
    leaves = [
        TreeLeaf(n, dense_statistics(tuple(extents[i] for i in indices)), tuple(map(str, indices)))
        for n, indices in enumerate(factors)
    ]
    network = Network(leaves, tuple(map(str, free)), Samples())
    if len(leaves) <= _MOST_EXACT_FACTORS:
        trees = best_trees(network, network.factors, 4)
    else:
        trees = [greedy_tree(network, network.factors)]
    if own is not None:
        trees = [*trees, network.tree_of(own)]
    return min(sum(node.multiplies for node in tree.walk()) for tree in trees)
