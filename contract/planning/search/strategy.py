"""Which searches run, and for how long: effort is counted, never timed, so plans repeat."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from fiberfuse.estimation import costs
from fiberfuse.estimation.networks import Network, work_worth_detail
from fiberfuse.estimation.trees import Pairs, Tree
from fiberfuse.methods.listing import listed_product
from fiberfuse.planning.search import exact, paths, repeats, rounds, sliced
from fiberfuse.planning.search.sketches import Sketch, greedy_tree, sketch_of

_by_cost = attrgetter("cost")

_ALWAYS_EXACT, _THOROUGHLY_EXACT = 6, 10  # factors, with the full estimates
# The shares of a run's estimated time on one thread that full estimates and sampling may take.
_EFFORT, _SAMPLING_EFFORT, _PAIR_SAMPLING_EFFORT = 0.3, 0.12, 0.01
_MOST_JOINS = 20_000  # some tenths of a second
_READING_JOINS = 3  # which take as long as reading and sketching one factor
_LEAST_JOINS_PER_FACTOR = 10  # about those of a greedy tree
_EXPECTED_RUNS = 30  # of a large network, whose trees differ so much that a search must be made
_WORTH_DETAIL = 200_000.0  # nanoseconds of work
_WORTH_REPEATS, _WORTH_MENDING = 5e4, 3e5  # nanoseconds of work for each factor
_CLEAR_GAIN = 1.25  # a smaller one is within the error of the estimates
_BYTES_PER_ENTRY = 32  # of the largest product: a step holds a factor and copies beside it
_LEAST_SAMPLING, _MOST_SAMPLING = 3e7, 2e9  # nanoseconds
_RIVALS = 6  # leading trees, each of which costs samples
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


class _Wish(NamedTuple):
    optimize: Any
    rivals: bool
    threads: int
    portion: float = 1.0  # of the most effort, which only one of a term's searches gets

    @property
    def thorough(self) -> bool:
        return self.optimize in ("auto-hq", "optimal", "dp")

    def briefly(self) -> _Wish:
        return self._replace(portion=1 / 16)


def find_trees(
    network: Network, optimize: Any, rivals: bool = False, threads: int = 1, sharing: bool = False
) -> list[Tree]:
    """The best tree by the quick cost, then its rivals if they are asked for or work is large.

    `sharing` says that equal subproducts of one leaf's node will be made only once.
    """
    if isinstance(optimize, str) and not is_automatic(optimize):
        optimize = paths.external_optimizer(optimize)
    if callable(optimize):
        tree = paths.tree_from_optimizer(network, optimize, one_of_several=rivals)
        return [refined(network, tree, lone=not rivals)]
    if not is_automatic(optimize):
        return [refined(network, paths.tree_from_path(network, optimize), lone=not rivals)]
    if optimize == "optimal":
        rounds.check_exact_count(len(network.leaves))
    if not rivals and (pairs := _counted_pairs(network)):
        return [network.tree_of(pairs)]
    wish = _Wish(optimize, rivals, threads)
    final = network.detailed or all(factor.size.dense for factor in network.factors)
    if not final and len(network.leaves) > _ALWAYS_EXACT:  # a search is too long to make twice
        cost = sketch_of(network, network.factors).greedy(smallest_first=True).cost
        if final := cost > _worth_detail(len(network.leaves)):
            network.start(detailed=True)
    trees = _search(network, network.factors, wish if final else wish.briefly())
    if not network.detailed and _deserves_detail(trees[0]) and not trees[0].size.dense:
        network.start(detailed=True)
        trees = _search(network, network.factors, wish)
    trees = _after_sampling(network, trees, wish)
    if (
        sharing
        and optimize != "optimal"
        and (shared := _with_equal_subproducts(network, trees[0], wish))
    ):
        return [shared]
    return list({tree.pairs(): tree for tree in trees}.values()) if len(trees) > 1 else trees


def dense_pairs(sketch: Sketch, optimize: str | None, threads: int, memory_limit: float) -> Pairs:
    """As `find_trees` finds for many distinct arrays, by default or with "auto-hq"."""
    return _native(sketch, _Wish(optimize, False, threads), memory_limit)[0].pairs


def rivals_for_slices(network: Network, slice_bytes: float, threads: int) -> list[Pairs]:
    """Trees that may run more quickly than the best one, once they are cut into slices."""
    smallest = greedy_tree(network, network.factors, smallest_first=True).pairs()
    if len(network.factors) > _ALWAYS_EXACT and all(f.size.dense for f in network.factors):
        return [
            *sliced.trees_for_slices(network, slice_bytes / _BYTES_PER_ENTRY, threads),
            smallest,
        ]
    return [*(t.pairs() for t in find_trees(network, None, True, threads)), smallest]


def _after_sampling(network: Network, trees: list[Tree], wish: _Wish) -> list[Tree]:
    """Sample the leader, then its rivals, whose quick estimates may be all that is against them."""
    started, count = network.samples.sampler.effort, len(network.factors)
    while count > 2:
        allowance = _sample_allowance(trees[0], lone=not wish.rivals)
        allowance -= network.samples.sampler.effort - started
        allowance -= count * costs.JOIN_ESTIMATE  # a sample has the tree estimated anew
        close = (tree for tree in trees if tree.cost < _HOPELESS * trees[0].cost)
        if not any(network.sample(tree, allowance) for tree in close):
            break
        before = trees[0].cost
        trees = sorted([network.tree_of(tree.pairs()) for tree in trees], key=_by_cost)
        if trees[0].cost > 1.25 * before and count > 3:
            trees = sorted(
                [*_search(network, network.factors, wish.briefly()), trees[0]], key=_by_cost
            )
    return trees


def _counted_pairs(network: Network) -> Pairs | None:
    """The best tree by exact counts, if the factors are so small that those are cheap."""
    factors = [(x.statistics.pattern, x.indices) for x in network.leaves if x.statistics.pattern]
    if not 2 < len(factors) == len(network.leaves):
        return None
    listing = listed_product(factors, network.output)
    return listing and listing.pairs


def refined(network: Network, tree: Tree, fully: bool = False, lone: bool = False) -> Tree:
    """The same tree with estimates as good as its work deserves, or as good as they get."""
    if not network.detailed and not tree.size.dense and (fully or _deserves_detail(tree)):
        network.start(detailed=True)
        tree = network.tree_of(tree.pairs())
    if network.sample(tree, _MOST_SAMPLING if fully else _sample_allowance(tree, lone)):
        tree = network.tree_of(tree.pairs())
    return tree


def _deserves_detail(tree: Tree) -> bool:
    return tree.cost > _worth_detail(tree.members.bit_count())


def _worth_detail(factors: int) -> float:
    return max(_WORTH_DETAIL, work_worth_detail(factors))


def _sample_allowance(tree: Tree, lone: bool) -> float:
    """A lone term of several steps gets some samples if it is worth any thought at all.

    A single step has no order to choose, and so less to gain from them.
    """
    if tree.members.bit_count() <= 2:
        return min(_PAIR_SAMPLING_EFFORT * tree.cost, _MOST_SAMPLING)
    favoured = lone and _deserves_detail(tree)
    return min(max(_SAMPLING_EFFORT * tree.cost, _LEAST_SAMPLING * favoured), _MOST_SAMPLING)


def _search(network: Network, parts: Sequence[Tree], wish: _Wish) -> list[Tree]:
    dense = all(part.size.dense for part in parts)
    if wish.optimize == "optimal" and (dense or len(parts) > _THOROUGHLY_EXACT):
        return [network.joined(parts, rounds.fewest_multiplies(sketch_of(network, parts)))]
    if len(parts) <= _ALWAYS_EXACT:
        return _among_few(network, parts, wish)
    if wish.thorough and not dense and len(parts) <= _THOROUGHLY_EXACT:
        return exact.best_trees(network, parts)
    if dense:  # the full estimates know no more of these than the native search does
        found = _native(sketch_of(network, parts), wish, network.samples.memory_limit)
        return [network.joined(parts, found[0].pairs)]
    return [_among_many_sparse(network, parts, wish)]


def _native(sketch: Sketch, wish: _Wish, memory_limit: float) -> list[rounds.Found]:
    effort = rounds.THOROUGH if wish.thorough else rounds.USUAL
    effort = effort._replace(most=effort.most * wish.portion)
    return rounds.good_trees(sketch, effort, wish.threads, memory_limit / _BYTES_PER_ENTRY)


def _among_few(network: Network, parts: Sequence[Tree], wish: _Wish) -> list[Tree]:
    if len(parts) > 2 and network.has_blocks:
        greedy = greedy_tree(network, parts)
        network.hopeless = greedy.cost if greedy.size.blocks else math.inf
        trees = [greedy, *exact.best_trees(network, parts, _RIVALS if wish.rivals else 1)]
        network.hopeless = math.inf
        return sorted(trees, key=_by_cost)[: None if wish.rivals else 1]
    if len(parts) > 2 and not (network.detailed or wish.rivals or wish.thorough):
        # Outer products rarely win, and in a small call they would be most of the search.
        trees = exact.best_trees(network, parts, outer_products=False)
        if trees and trees[0].cost < costs.JOIN_ESTIMATE:
            return trees
    trees = exact.best_trees(network, parts, _RIVALS if wish.rivals else 1)
    if len(parts) > 2 and not wish.rivals and trees[0].cost > _WORTH_DETAIL:
        return exact.best_trees(network, parts, _RIVALS)
    return trees


def _among_many_sparse(network: Network, parts: Sequence[Tree], wish: _Wish) -> Tree:
    """Only the full estimates know of skew, symmetry and samples, so they have the last word.

    A search also finds the estimates' errors. Taking the smallest product each time suffers least
    from those, so a tree must promise clearly more than that one.
    """
    started, sketch = network.joins, sketch_of(network, parts)
    greedy = sketch.greedy(smallest_first=True)
    best = cautious = network.joined(parts, greedy.pairs)

    def joins_left() -> float:
        run = best.cost / costs.JOIN_ESTIMATE
        usual = min(_LEAST_JOINS_PER_FACTOR * len(parts), _EXPECTED_RUNS * run)
        most = _MOST_JOINS * (1 + 5 * wish.thorough * wish.portion) - _READING_JOINS * len(parts)
        deserved = min(max(_EFFORT * run, usual) * (10 if wish.thorough else 1), most)
        return deserved - (network.joins - started)

    for rank, found in enumerate(_native(sketch, wish, network.samples.memory_limit)):
        if joins_left() >= len(parts) or (rank == 0 and found.cost * _CLEAR_GAIN < greedy.cost):
            best = min(best, network.joined(parts, found.pairs), key=_by_cost)
    if exact.joins_needed(len(parts)) <= joins_left():
        return exact.best_trees(network, parts)[0]
    if best.cost * _CLEAR_GAIN < cautious.cost or cautious.cost > _WORTH_MENDING * len(parts):
        best = exact.improved(network, best, joins_left())
    return best if best.cost * _CLEAR_GAIN < cautious.cost else cautious


def _with_equal_subproducts(network: Network, best: Tree, wish: _Wish) -> Tree | None:
    """A tree that beats the best once its equal subproducts are made only once."""
    count = len(network.leaves)
    if (
        best.cost < _WORTH_REPEATS * count
        or len({leaf.node for leaf in network.leaves}) > count - 2
        # A few sparse factors gain more from fused loops, which a shared product would end.
        or (count <= _ALWAYS_EXACT and not best.size.dense)
    ):
        return None
    parts = repeats.with_repeats_joined(network)
    if len(parts) == count:
        return None
    tree = _search(network, parts, wish.briefly()._replace(optimize=None))[0]
    return tree if repeats.shared_cost(tree) < 0.9 * repeats.shared_cost(best) else None
