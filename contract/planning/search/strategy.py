"""Which searches run, and for how long: effort is counted, never timed, so plans repeat."""

from __future__ import annotations

import random
from operator import attrgetter
from typing import Any

from fiberfuse.estimation import costs
from fiberfuse.estimation.networks import Network
from fiberfuse.estimation.trees import Pairs, Tree
from fiberfuse.methods.tiny import listed_product
from fiberfuse.planning.search import elimination, exact, greedy, paths

_by_cost = attrgetter("cost")

_ALWAYS_EXACT = 6
# The shares of a run's estimated time on one thread that searching and sampling may take.
_EFFORT, _SAMPLING_EFFORT = 0.3, 0.12
_MOST_JOINS = 400_000
_LEAST_JOINS_PER_FACTOR = 40
_EXPECTED_RUNS = 30  # of a large network, whose trees differ so much that a search must be made
_WORTH_DETAIL = 200_000.0  # nanoseconds of work
_WORTH_IMPORTS = 2e9
_LEAST_SAMPLING, _MOST_SAMPLING = 3e7, 2e9  # nanoseconds
_RIVALS = 6
_HOPELESS = 4.0  # times the cost of the best tree


def is_automatic(optimize: Any) -> bool:
    """Whether `optimize` leaves the tree to us.

    opt_einsum's exhaustive names mean "the best tree", which shapes alone cannot tell.
    """
    return (
        optimize is None
        or isinstance(optimize, bool)
        or (isinstance(optimize, str) and optimize in ("auto", "auto-hq", "optimal", "dp"))
    )


def find_trees(network: Network, optimize: Any, rivals: bool = False) -> list[Tree]:
    """The best tree by the quick cost, then its rivals if they are asked for or work is large."""
    if isinstance(optimize, str) and not is_automatic(optimize):
        optimize = paths.external_optimizer(optimize)
    if callable(optimize):
        return [refined(network, paths.tree_from_optimizer(network, optimize), lone=not rivals)]
    if not is_automatic(optimize):
        return [refined(network, paths.tree_from_path(network, optimize), lone=not rivals)]
    if not rivals and (pairs := _counted_pairs(network)):
        return [network.tree_of(pairs)]
    thorough = optimize in ("auto-hq", "optimal", "dp")
    trees = _search(network, thorough, rivals)
    if not network.detailed and trees[0].cost > _WORTH_DETAIL and not trees[0].size.dense:
        network.start(detailed=True)
        trees = _search(network, thorough, rivals)
    started = network.samples.sampler.effort
    # Sample the leader, then its rivals, whose quick estimates may be the only thing against them.
    while len(network.factors) > 2:
        allowance = _sample_allowance(trees[0], lone=not rivals)
        allowance -= network.samples.sampler.effort - started
        close = (tree for tree in trees if tree.cost < _HOPELESS * trees[0].cost)
        if not any(network.sample(tree, allowance) for tree in close):
            break
        before = trees[0].cost
        trees = sorted([network.tree_of(tree.pairs()) for tree in trees], key=_by_cost)
        if trees[0].cost > 1.25 * before and len(network.factors) > 3:
            trees = sorted([*_search(network, thorough, rivals), trees[0]], key=_by_cost)
    return list({tree.pairs(): tree for tree in trees}.values()) if len(trees) > 1 else trees


def _counted_pairs(network: Network) -> Pairs | None:
    """The best tree by exact counts, if the factors are so small that those are cheap."""
    factors = [(x.statistics.pattern, x.indices) for x in network.leaves if x.statistics.pattern]
    if not 2 < len(factors) == len(network.leaves):
        return None
    listing = listed_product(factors, network.output)
    return listing and listing.pairs


def refined(network: Network, tree: Tree, fully: bool = False, lone: bool = False) -> Tree:
    """The same tree with estimates as good as its work deserves, or as good as they get."""
    if not network.detailed and not tree.size.dense and (fully or tree.cost > _WORTH_DETAIL):
        network.start(detailed=True)
        tree = network.tree_of(tree.pairs())
    if network.sample(tree, _MOST_SAMPLING if fully else _sample_allowance(tree, lone)):
        tree = network.tree_of(tree.pairs())
    return tree


def _sample_allowance(tree: Tree, lone: bool) -> float:
    """A lone term of several steps gets some samples if it is worth any thought at all."""
    favoured = lone and tree.cost >= _WORTH_DETAIL and tree.members.bit_count() > 2
    return min(max(_SAMPLING_EFFORT * tree.cost, _LEAST_SAMPLING * favoured), _MOST_SAMPLING)


def _search(network: Network, thorough: bool, rivals: bool) -> list[Tree]:
    count = len(network.factors)
    if count <= _ALWAYS_EXACT:
        if count > 2 and not (network.detailed or rivals or thorough):
            # Outer products rarely win, and in a small call they would be most of the search.
            trees = exact.best_trees(network, network.factors, outer_products=False)
            if trees and trees[0].cost < costs.JOIN_ESTIMATE:
                return trees
        trees = exact.best_trees(network, network.factors, _RIVALS if rivals else 1)
        if count > 2 and not rivals and trees[0].cost > _WORTH_DETAIL:
            return exact.best_trees(network, network.factors, _RIVALS)
        return trees
    started = network.joins
    best = greedy.greedy_tree(network, network.factors)

    def joins_left() -> float:
        run = best.cost / costs.JOIN_ESTIMATE
        deserved = max(_EFFORT * run, min(_LEAST_JOINS_PER_FACTOR * count, _EXPECTED_RUNS * run))
        return min(deserved * (10 if thorough else 1), _MOST_JOINS) - (network.joins - started)

    if not best.size.dense:
        selective = greedy.greedy_tree(network, network.factors, smallest_first=True)
        best = min(best, selective, key=_by_cost)
    if exact.joins_needed(count) <= max(joins_left(), 30_000 * thorough):
        return exact.best_trees(network, network.factors)
    rng = random.Random(0)
    restart = 0
    while restart == 0 or joins_left() > network.joins - started:
        if restart % 3 < 2:
            tree = elimination.eliminating_tree(network, elimination.least_fill_order(network, rng))
        else:
            tree = greedy.greedy_tree(network, network.factors, rng, restart % 2 == 1)
        best = min(best, tree, key=_by_cost)
        restart += 1
    if best.cost > _WORTH_IMPORTS:
        best = min(best, *_library_trees(network), key=_by_cost)
    return [exact.improved(network, best, joins_left())]


def _library_trees(network: Network) -> list[Tree]:
    trees = [elimination.eliminating_tree(network, elimination.decomposition_order(network))]
    if max(holders.bit_count() for holders in network.holders.values()) <= 64:
        trees.append(paths.tree_from_optimizer(network, paths.external_optimizer("greedy")))
    return trees
