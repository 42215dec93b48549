"""Choosing a nest: what is fused or joined into it, the loop orders and the orders of storage."""

from __future__ import annotations

import math
from operator import itemgetter
from typing import NamedTuple

from fiberfuse.estimation import costs
from fiberfuse.estimation.trees import Tree
from fiberfuse.methods.lists import ListStage
from fiberfuse.methods.nest.assignments import Assignment, Probing, Read, Target
from fiberfuse.methods.nest.loops import loop_cost
from fiberfuse.methods.nest.multiway import Filter, MultiwayProduct, Order, restricted
from fiberfuse.methods.nest.orders import least_cost, promising_orders
from fiberfuse.methods.nest.targets import choose_target
from fiberfuse.methods.stages import Choice, Chooser

_MOST_ASSIGNMENTS = 8  # in one nest
_MOST_FACTORS = 12  # in one assignment
_MOST_LOOPS = 48  # of one nest, which its interpreter enters recursively
_SWELLING = 8  # multiplies for each entry of the largest factor

_UNFILTERED = Filter()


class NestChoice(NamedTuple):
    """`own` is the part of `cost` that is spent inside the nest, and not on `earlier` stages."""

    cost: float
    own: float = 0.0
    assignment: Assignment | None = None
    earlier: tuple[Choice, ...] = ()
    assignments: int = 1


class NestChooser:
    """What it finds is kept by the chooser, for the other steps of the same tree."""

    def __init__(self, chooser: Chooser) -> None:
        self.chooser, self.job = chooser, chooser.job
        self._nests: dict[tuple[Tree, Order | None, int | None, Filter], NestChoice]
        self._loop_costs: dict[tuple[MultiwayProduct, Order, Target, int], tuple[float, Probing]]
        self._products: dict[tuple[Tree, Filter], list[MultiwayProduct]]
        kept = chooser.memo.setdefault(NestChooser, ({}, {}, {}))
        self._nests, self._loop_costs, self._products = kept

    def _variants(self, tree: Tree, filtered: Filter) -> list[MultiwayProduct]:
        """The step by itself, and as a multi-way join with large steps below it."""
        if (tree, filtered) not in self._products:
            lists = [list(tree.children)]
            for absorbs in (self._sums_nothing, self._is_masked, self._is_swollen):
                factors = list(lists[0])
                while len(factors) < _MOST_FACTORS and self.job.fusion:
                    absorbed = next(
                        (f for f in factors if f.children[1:] and absorbs(f, factors)), None
                    )
                    if absorbed is None:
                        break
                    factors.remove(absorbed)
                    factors += absorbed.children
                if factors != lists[0]:
                    lists.insert(0, factors)
            extents = self.chooser.network.extents
            self._products[tree, filtered] = [
                MultiwayProduct(tree, f, extents, self.job, filtered, self.chooser.network.samples)
                for f in lists
            ]
        return self._products[tree, filtered]

    def _sums_nothing(self, factor: Tree, _: list[Tree]) -> bool:
        grows = factor.size.nnz > max(child.size.nnz for child in factor.children)
        return len(factor.step_indices) == len(factor.size.spreads) and (
            grows or not ListStage.is_obvious(factor, self.job)
        )

    def _is_masked(self, factor: Tree, factors: list[Tree]) -> bool:
        """The other factors only pick and scale its entries, so its sums can as well wait."""
        return not ListStage.is_obvious(factor, self.job) and all(
            other.size.spreads.keys() <= factor.size.spreads.keys() for other in factors
        )

    def _is_swollen(self, factor: Tree, _: list[Tree]) -> bool:
        """In a cyclic network, joining all at once can be far less work than any pair of parts."""
        largest = max(node.size.nnz for node in factor.walk() if node.leaf is not None)
        swollen = max(node.multiplies for node in factor.walk()) > _SWELLING * largest
        return (
            factor.members.bit_count() < _MOST_FACTORS
            and swollen
            and self.chooser.network.is_cyclic
        )

    def best(
        self,
        tree: Tree,
        order: Order | None,
        depth: int | None,
        reach: int,
        filtered: Filter = _UNFILTERED,
    ) -> NestChoice:
        """The best assignment for the step: fused under `depth` loops, or else stored."""
        key = tree, order, depth, filtered
        if key not in self._nests:
            self._nests[key] = self._choose_nest(tree, order, depth, reach, filtered)
        return self._nests[key]

    def _choose_nest(
        self, tree: Tree, order: Order | None, depth: int | None, reach: int, filtered: Filter
    ) -> NestChoice:
        """Loop orders are tried from the most promising, until none left can hope to win."""
        effort = max(2, min(int(tree.cost / costs.LOOP_ORDER / 10), 16))
        effort = effort if self.chooser.effort > 0 else 1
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
        best = NestChoice(math.inf)
        # What was hoped of a fused factor may fail, and then those that it hid get their turn.
        for _ in range(1 + (self.chooser.effort > 0)):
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
            self.chooser.effort -= costs.LOOP_ORDER * len(loops) * len(product.factors) / 8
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
        return self._loops_of(product, loops, target, inside)[0]

    def _loops_of(
        self, product: MultiwayProduct, loops: Order, target: Target, inside: int
    ) -> tuple[float, Probing]:
        key = product, loops, target, inside
        if key not in self._loop_costs:
            self._loop_costs[key] = loop_cost(*key)
        return self._loop_costs[key]

    def _hoped_cost(self, product: MultiwayProduct, factor: Tree, loops: Order) -> float:
        """A computed factor's cost before its own loops are known: less if it could be fused."""
        cost = self.chooser.stored(factor, None, 0).cost
        depths = self._fusion_depths(factor, loops, 1)
        if not depths:
            return cost
        cost = max(cost - self.chooser.excess(factor) - factor.size.nnz * costs.STORE, 0.0) * 0.7
        return cost * product.filter_for(factor, loops[: depths[-1]]).share

    def _with_factors(
        self, product: MultiwayProduct, assignment: Assignment, reach: int
    ) -> NestChoice:
        loops, target = assignment.loops, assignment.target
        reads: list[Read] = []
        earlier: list[Choice] = []
        own, before = assignment.cost, 0.0
        inside, assignments = target.depth, 1
        for factor in product.factors:
            order = restricted(loops, factor)
            if factor.leaf is not None:
                own += product.reordering_cost(factor, loops)
                reads.append(Read(factor))
                continue
            best, least = None, math.inf
            affordable = self.chooser.effort > 0 or self.chooser.excess(factor)
            for depth in self._fusion_depths(factor, loops, reach if affordable else 0):
                filtered = product.filter_for(factor, order[:depth])
                fused = self.best(factor, order, depth, reach - 1, filtered)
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
            if best is None or self.chooser.stored(factor, None, 0).cost < least:
                stored = self.chooser.stored(factor, order, reach - 1)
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
        probing = self._loops_of(product, loops, target, inside)[1]
        done = assignment._replace(reads=tuple(reads), probing=probing)
        return NestChoice(before + own, own, done, tuple(earlier), assignments)

    def _fusion_depths(self, factor: Tree, loops: Order, reach: int) -> range:
        if (
            reach <= 0
            or not self.job.fusion
            or len(factor.step_indices) > _MOST_LOOPS
            or (
                ListStage.is_obvious(factor, self.job)
                and factor.cost < 4 * factor.own_cost + costs.NEST_CALL
            )
        ):
            return range(0)
        shared = next((n for n, i in enumerate(loops) if i not in factor.size.spreads), len(loops))
        return range(max(shared - 2, 1), shared + 1)
