"""Choosing each step's method, what is fused, the loop orders and the orders of storage."""

from __future__ import annotations

import math
from operator import attrgetter, itemgetter
from typing import NamedTuple

from fiberfuse.estimation import costs
from fiberfuse.estimation.networks import Network
from fiberfuse.estimation.trees import Tree
from fiberfuse.methods.nest.loops import loop_cost
from fiberfuse.methods.nest.multiway import Filter, MultiwayProduct, Order, restricted
from fiberfuse.methods.nest.orders import least_cost, promising_orders
from fiberfuse.methods.nest.targets import choose_target
from fiberfuse.planning.methods import (
    ListCost,
    all_lists,
    blocks_cost,
    is_listed,
    list_cost,
    may_be_listed,
)
from fiberfuse.planning.policy import Policy
from fiberfuse.planning.stages import Assignment, Method, Read, Schedule, Stage, Target

_MOST_ASSIGNMENTS = 8  # in one nest
_MOST_FACTORS = 12  # in one assignment
_MOST_LOOPS = 48
_REACH = 6  # how far below a step its wishes for an order are passed on
_SWELLING = 8  # multiplies for each entry of the largest factor
# Nanoseconds of scheduling, as counted by the orders that are costed.
_EFFORT = 0.08  # of a run
_LEAST_BUDGET, _MOST_BUDGET = 1e7, 1e9
_TOO_LARGE = 1000.0  # added cost of each stored byte beyond the memory limit


_UNFILTERED = Filter()
_by_cost = attrgetter("cost")


class _Choice(NamedTuple):
    """`own` is the part of `cost` that belongs to the top stage."""

    cost: float
    own: float = 0.0
    stage: Stage | None = None
    assignment: Assignment | None = None
    earlier: tuple[_Choice, ...] = ()
    assignments: int = 1


def schedule(network: Network, tree: Tree, order: Order | None, policy: Policy) -> Schedule:
    """The cheapest stages that give the tree's result, sorted in `order` if one is given."""
    if tree.cost < costs.NEST_CALL:
        steps = [node for node in tree.walk() if node.leaf is None]
        if all(is_listed(node, policy) for node in steps):  # then there is nothing to choose
            stages = [
                Stage(
                    "dense" if node.size.dense else "list",
                    node,
                    order if node is tree else None,
                    node.own_cost,
                )
                for node in steps
            ]
            return Schedule(tuple(stages), tree.cost)
    key = tree, order, policy._replace(optimize=None)
    if key not in network.schedules:
        network.schedules[key] = _schedule(network, tree, order, policy)
    found: Schedule = network.schedules[key]
    return found


def _schedule(network: Network, tree: Tree, order: Order | None, policy: Policy) -> Schedule:
    scheduler = _Scheduler(network, policy)
    budget = min(max(_EFFORT * tree.cost, _LEAST_BUDGET), _MOST_BUDGET)
    steps = [node for node in tree.walk() if node is not tree and node.leaf is None]
    for node in steps:
        scheduler.budget = max(scheduler.budget, 0.0) + budget / len(steps)
        scheduler.stored(node, None, _REACH)
    scheduler.budget = max(scheduler.budget, 0.0) + budget
    best = scheduler.stored(tree, order, _REACH)
    stages, stack = [], [best]
    while stack:
        choice = stack.pop()
        if choice.stage is not None:
            stages.append(choice.stage)
        stack.extend(choice.earlier)
    return Schedule(tuple(reversed(stages)), best.cost)


class _Scheduler:
    def __init__(self, network: Network, policy: Policy) -> None:
        self.network = network
        self.policy = policy
        self.budget = 0.0  # once it is spent, factors are stored in the order that suits them
        self._stored: dict[tuple[Tree, Order | None], _Choice] = {}
        self._nests: dict[tuple[Tree, Order | None, int | None, Filter], _Choice] = {}
        self._loop_costs: dict[tuple[MultiwayProduct, Order, Target, int], float] = {}
        self._products: dict[tuple[Tree, Filter], list[MultiwayProduct]] = {}

    def stored(self, tree: Tree, order: Order | None, reach: int) -> _Choice:
        if tree.leaf is not None:
            return _Choice(0.0)
        if (tree, order) not in self._stored:
            self._stored[tree, order] = self._choose_stored(tree, order, reach)
        return self._stored[tree, order]

    def _choose_stored(self, tree: Tree, order: Order | None, reach: int) -> _Choice:
        if tree.size.dense and self.policy.pairwise:
            best = self._pairwise("dense", tree, order, tree.own_cost)
        elif is_listed(tree, self.policy):
            own = list_cost(tree).weighed(self.policy)
            listed = self._pairwise("list", tree, order, own)
            best = min(listed, self._all_listed(tree, order), key=_by_cost)
        elif order is None:
            best = self._as_stage(self.nest(tree, None, None, reach), None)
            own = blocks_cost(tree, best.own, self.policy)
            if own < math.inf:
                blocks = self._pairwise("blocks", tree, None, own)
                best = blocks if blocks.cost < best.cost or self.policy.always_blas else best
            elif may_be_listed(tree, self.policy):
                listed = self._pairwise("list", tree, None, list_cost(tree).weighed(self.policy))
                best = min(best, listed, self._all_listed(tree, None), key=_by_cost)
        else:
            free = self.stored(tree, None, reach)
            assert free.stage is not None
            produced = free.assignment.target.indices if free.assignment else None
            extra = 0.0 if produced == order else costs.reordering(tree.size.nnz)
            stage = free.stage._replace(order=order)
            best = free._replace(cost=free.cost + extra * (produced is not None), stage=stage)
            if reach > 0 and self.budget > 0 and produced != order and not self.policy.always_blas:
                direct = self._as_stage(self.nest(tree, order, None, reach), order)
                direct = direct._replace(cost=direct.cost + self._excess(tree))
                best = direct if direct.cost < best.cost else best
            return best
        return best._replace(cost=best.cost + self._excess(tree))

    def _all_listed(self, tree: Tree, order: Order | None) -> _Choice:
        steps = all_lists(tree, self.policy)
        if len(steps) < 2:
            return _Choice(math.inf)
        below = [_Choice(0.0, 0.0, Stage("list", step, None, steps[step].run)) for step in steps]
        total = ListCost(*map(sum, zip(*steps.values(), strict=True))).weighed(self.policy)
        stage = Stage("list", tree, order, steps[tree].run)
        return _Choice(total, stage.cost, stage, None, tuple(below[:0:-1]))

    def _excess(self, tree: Tree) -> float:
        size = tree.size.nnz * (self.policy.itemsize + (0 if tree.size.dense else 24))
        return max(size - self.policy.memory_limit / 2, 0.0) * _TOO_LARGE

    def _pairwise(self, method: Method, tree: Tree, order: Order | None, own: float) -> _Choice:
        earlier = tuple([self.stored(child, None, 0) for child in tree.children])
        cost = own + sum([choice.cost for choice in earlier])
        return _Choice(cost, own, Stage(method, tree, order, own), None, earlier)

    @staticmethod
    def _as_stage(nest: _Choice, order: Order | None) -> _Choice:
        assert nest.assignment is not None
        own = nest.own + costs.NEST_CALL
        stage = Stage("nest", nest.assignment.tree, order, own, nest.assignment)
        return nest._replace(cost=nest.cost + costs.NEST_CALL, own=own, stage=stage)

    def _variants(self, tree: Tree, filtered: Filter) -> list[MultiwayProduct]:
        """The step by itself, and as a multi-way join with large steps below it."""
        if (tree, filtered) not in self._products:
            lists = [list(tree.children)]
            for absorbs in (self._sums_nothing, self._is_masked, self._is_swollen):
                factors = list(lists[0])
                while len(factors) < _MOST_FACTORS and self.policy.fusion != "never":
                    absorbed = next(
                        (f for f in factors if f.children[1:] and absorbs(f, factors)), None
                    )
                    if absorbed is None:
                        break
                    factors.remove(absorbed)
                    factors += absorbed.children
                if factors != lists[0]:
                    lists.insert(0, factors)
            extents = self.network.extents
            self._products[tree, filtered] = [
                MultiwayProduct(tree, f, extents, self.policy, filtered, self.network.samples)
                for f in lists
            ]
        return self._products[tree, filtered]

    def _sums_nothing(self, factor: Tree, _: list[Tree]) -> bool:
        grows = factor.size.nnz > max(child.size.nnz for child in factor.children)
        return len(factor.step_indices) == len(factor.size.spreads) and (
            grows or not is_listed(factor, self.policy)
        )

    def _is_masked(self, factor: Tree, factors: list[Tree]) -> bool:
        """The other factors only pick and scale its entries, so its sums can as well wait."""
        return not is_listed(factor, self.policy) and all(
            other.size.spreads.keys() <= factor.size.spreads.keys() for other in factors
        )

    def _is_swollen(self, factor: Tree, _: list[Tree]) -> bool:
        """In a cyclic network, joining all at once can be far less work than any pair of parts."""
        largest = max(node.size.nnz for node in factor.walk() if node.leaf is not None)
        swollen = max(node.multiplies for node in factor.walk()) > _SWELLING * largest
        return factor.members.bit_count() < _MOST_FACTORS and swollen and self.network.is_cyclic

    def nest(
        self,
        tree: Tree,
        order: Order | None,
        depth: int | None,
        reach: int,
        filtered: Filter = _UNFILTERED,
    ) -> _Choice:
        """The best assignment for the step: fused under `depth` loops, or else stored."""
        key = tree, order, depth, filtered
        if key not in self._nests:
            self._nests[key] = self._choose_nest(tree, order, depth, reach, filtered)
        return self._nests[key]

    def _choose_nest(
        self, tree: Tree, order: Order | None, depth: int | None, reach: int, filtered: Filter
    ) -> _Choice:
        """Loop orders are tried from the most promising, until none left can hope to win."""
        effort = max(2, min(int(tree.cost / costs.LOOP_ORDER / 10), 16))
        effort = effort if self.budget > 0 else 1
        prefix = order[:depth] if order and depth else ()
        promising = []
        for product in self._variants(tree, filtered):
            for loops in promising_orders(product, prefix, order or (), effort):
                factors = sum(
                    product.reordering_cost(factor, loops)
                    if factor.leaf is not None
                    else self._hoped_cost(product, factor, loops)
                    for factor in product.factors
                )
                promising.append((factors + least_cost(product, loops), factors, product, loops))
        promising.sort(key=itemgetter(0))
        best = _Choice(math.inf)
        # What was hoped of a fused factor may fail, and then those that it hid get their turn.
        for _ in range(1 + (self.budget > 0)):
            if best.assignment is not None and not (promising and promising[0][0] < best.cost / 2):
                break
            costed = self._costed(promising[: 4 + effort], order, depth, filtered.share)
            del promising[: len(costed)]
            for hoped, product, assignment in costed[: 2 + effort // 8]:
                if best.assignment is None or hoped < 0.9 * best.cost:
                    choice = self._with_factors(product, assignment, reach)
                    best = choice if best.assignment is None or choice.cost < best.cost else best
        return best

    def _costed(
        self,
        promising: list[tuple[float, float, MultiwayProduct, Order]],
        order: Order | None,
        depth: int | None,
        share: float,
    ) -> list[tuple[float, MultiwayProduct, Assignment]]:
        """The first few with their own loops' cost, the cheapest first."""
        costed: list[tuple[float, MultiwayProduct, Assignment]] = []
        for least, factors, product, loops in promising:
            if costed and least > 1.2 * costed[0][0]:
                break
            self.budget -= costs.LOOP_ORDER * len(loops) * len(product.factors) / 8
            indices = order if order is not None else restricted(loops, product.tree)
            target, cost = choose_target(product, loops, indices, depth)
            cost += self._loop_cost(product, loops, target, target.depth)
            assignment = Assignment(
                product.tree, loops, target, (), share, product.multiplies, cost
            )
            costed.append((cost + factors, product, assignment))
            costed.sort(key=itemgetter(0))
        return costed

    def _loop_cost(
        self, product: MultiwayProduct, loops: Order, target: Target, inside: int
    ) -> float:
        key = product, loops, target, inside
        if key not in self._loop_costs:
            self._loop_costs[key] = loop_cost(*key)
        return self._loop_costs[key]

    def _hoped_cost(self, product: MultiwayProduct, factor: Tree, loops: Order) -> float:
        """A computed factor's cost before its own loops are known: less if it could be fused."""
        cost = self.stored(factor, None, 0).cost
        depths = self._fusion_depths(factor, loops, 1)
        if not depths:
            return cost
        cost = max(cost - self._excess(factor) - factor.size.nnz * costs.STORE, 0.0) * 0.7
        return cost * product.filter_for(factor, loops[: depths[-1]]).share

    def _with_factors(
        self, product: MultiwayProduct, assignment: Assignment, reach: int
    ) -> _Choice:
        loops, target = assignment.loops, assignment.target
        reads: list[Read] = []
        earlier: list[_Choice] = []
        own, before = assignment.cost, 0.0
        inside, assignments = target.depth, 1
        for factor in product.factors:
            order = restricted(loops, factor)
            if factor.leaf is not None:
                own += product.reordering_cost(factor, loops)
                reads.append(Read(factor))
                continue
            best, least = None, math.inf
            affordable = self.budget > 0 or self._excess(factor) or self.policy.fusion == "always"
            for depth in self._fusion_depths(factor, loops, reach if affordable else 0):
                filtered = product.filter_for(factor, order[:depth])
                fused = self.nest(factor, order, depth, reach - 1, filtered)
                slower = self._loop_cost(product, loops, target, max(inside, depth))
                slower -= self._loop_cost(product, loops, target, inside)
                # The shared loops run once, though both assignments count them.
                slower -= product.turns(order[:depth]) * costs.LOOP_TURN * (depth > inside)
                if (
                    fused.cost + slower < least
                    and assignments + fused.assignments <= _MOST_ASSIGNMENTS
                ):
                    best, least = (fused, slower, depth), fused.cost + slower
            # No order of storage is cheaper than the one that the factor would choose itself.
            if best is None or (
                self.policy.fusion != "always" and self.stored(factor, None, 0).cost < least
            ):
                stored = self.stored(factor, order, reach - 1)
                if best is None or stored.cost < least:
                    reads.append(Read(factor))
                    earlier.append(stored)
                    before += stored.cost
                    continue
            fused, slower, depth = best
            reads.append(Read(factor, fused.assignment))
            earlier += fused.earlier
            before += fused.cost - fused.own
            own += fused.own + slower
            inside, assignments = max(inside, depth), assignments + fused.assignments
        done = assignment._replace(reads=tuple(reads))
        return _Choice(before + own, own, None, done, tuple(earlier), assignments)

    def _fusion_depths(self, factor: Tree, loops: Order, reach: int) -> range:
        if (
            reach <= 0
            or self.policy.fusion == "never"
            or len(factor.step_indices) > _MOST_LOOPS
            or (
                is_listed(factor, self.policy)
                and factor.cost < 4 * factor.own_cost + costs.NEST_CALL
            )
        ):
            return range(0)
        shared = next((n for n, i in enumerate(loops) if i not in factor.size.spreads), len(loops))
        return range(max(shared - 2, 1), shared + 1)
