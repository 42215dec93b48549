"""A product of any number of factors, and how often each set of its loops would turn."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from fiberfuse.estimation import costs, sizes
from fiberfuse.estimation.networks import Samples
from fiberfuse.estimation.sizes import Size
from fiberfuse.estimation.statistics import octet_fill, volume
from fiberfuse.estimation.trees import Tree
from fiberfuse.job import Job

Order = tuple[str, ...]

LONGEST_MERGED_LOOP = 2**31 - 1  # its coordinates are int32
_WORTH_A_SAMPLE = 3e5  # turns


def stored_order(tree: Tree) -> Order | None:
    if tree.leaf is None or tree.leaf.statistics.mode_order is None:
        return None
    return tuple([tree.leaf.indices[mode] for mode in tree.leaf.statistics.mode_order])


def restricted(order: Order, tree: Tree) -> Order:
    return tuple([index for index in order if index in tree.size.spreads])


class Filter(NamedTuple):
    """A fused assignment runs only where its consumer's other factors have entries.

    `masks` are those factors on the shared loops, and leave it `share` of its work.
    """

    masks: tuple[Tree, ...] = ()
    share: float = 1.0


class MultiwayProduct:
    """The factors of one assignment. Counts depend on sets of loops, so orders share them."""

    def __init__(
        self,
        tree: Tree,
        factors: Sequence[Tree],
        extents: Mapping[str, int],
        job: Job,
        filtered: Filter,
        samples: Samples | None = None,
    ) -> None:
        self.tree = tree
        self.factors = factors
        self.extents = extents
        self.job = job
        self.samples = samples
        self.masks, self.share = filtered
        self.nnz = tree.size.nnz * self.share
        self.holders: dict[str, list[Tree]] = {}
        for factor in (*sorted(factors, key=lambda factor: -factor.size.nnz), *self.masks):
            for index in stored_order(factor) or factor.indices:
                self.holders.setdefault(index, []).append(factor)
        self.sparse_holders = {
            index: [factor for factor in holders if not factor.size.spreads[index].full]
            for index, holders in self.holders.items()
        }
        self.full = {index: not holders for index, holders in self.sparse_holders.items()}
        self._joins = {frozenset[str](): Size(1.0, {}, True)}
        self._projections: dict[tuple[Tree, frozenset[str]], Size] = {}
        self._reaches: dict[tuple[Tree, frozenset[str], frozenset[str]], float] = {}
        self._fills: dict[Tree, float] = {}
        self._filters: dict[tuple[Tree, frozenset[str]], Filter] = {}
        self.multiplies = tree.multiplies * self.share
        if len(self.holders) > len(tree.step_indices):  # a factor's sums are put off until here
            self.multiplies = max(self.multiplies, self.joined(tuple(self.holders)).nnz)

    def projection(self, factor: Tree, bound: Order) -> Size:
        kept = frozenset(factor.size.spreads.keys() & bound)
        if (factor, kept) not in self._projections:
            nnz = None
            if factor.leaf is not None and factor.leaf.statistics.pattern is not None:
                order = stored_order(factor) or ()
                cheap = factor.size.nnz * costs.SORT_SETUP * 20 < self.tree.own_cost
                if cheap or len(kept) == 1 or kept == frozenset(order[: len(kept)]):
                    modes = tuple(m for m, i in enumerate(factor.leaf.indices) if i in kept)
                    nnz = factor.leaf.statistics.distinct(modes)
            self._projections[factor, kept] = sizes.projected(factor.size, kept, nnz)
        return self._projections[factor, kept]

    def joined(self, bound: Order) -> Size:
        """The coordinates for which the body under these loops runs."""
        key = frozenset(bound)
        if key not in self._joins:
            parts = [self.projection(factor, bound) for factor in (*self.masks, *self.factors)]
            joined = reduce(
                lambda a, b: sizes.product_size(a, b, key, sizes.multiplies(a, b)),
                [part for part in parts if part.spreads],
            )
            count = self._cycle_count(key) if joined.nnz > _WORTH_A_SAMPLE else None
            self._joins[key] = joined if count is None else sizes.with_nnz(joined, count)
        return self._joins[key]

    def _cycle_count(self, bound: frozenset[str]) -> float | None:
        """Degree profiles cannot tell how often a cycle closes, so that is sampled."""
        leaves = [f.leaf for f in self.factors if f.leaf and bound.issuperset(f.leaf.indices)]
        links = sum(len(leaf.indices) - 1 for leaf in leaves if not leaf.statistics.dense)
        covered = {index for leaf in leaves for index in leaf.indices}
        if (
            self.samples is None
            or self.masks
            or len(leaves) < 3
            or links < len(bound)
            or covered != bound
        ):
            return None
        return self.samples.cycle_count(leaves)

    def turns(self, bound: Order) -> float:
        return self.multiplies if len(bound) == len(self.holders) else self.joined(bound).nnz

    def filter_for(self, producer: Tree, shared: Order) -> Filter:
        """What the other factors leave of a producer that is fused under the shared loops."""
        key = producer, frozenset(shared)
        if key not in self._filters:
            share = self.turns(shared) / max(self.projection(producer, shared).nnz, 1e-9)
            others = (factor for factor in (*self.masks, *self.factors) if factor is not producer)
            parts = (self.projection(other, shared) for other in others if share < 0.7)
            masks = tuple(Tree(0, part) for part in parts if part.spreads and not part.dense)
            self._filters[key] = Filter(masks, share) if masks else Filter()
        return self._filters[key]

    def travel_together(self, one: str, other: str) -> bool:
        return (
            self.holders[one] == self.holders[other]
            and self.sparse_holders[one] == self.sparse_holders[other]
            and (one in self.tree.size.spreads) == (other in self.tree.size.spreads)
        )

    def merges(self, order: Order, position: int, result: Order) -> bool:
        """Whether the loop at a position can run as one with the loop before it."""
        if position == 0 or not self.travel_together(order[position - 1], order[position]):
            return False
        pair = order[position - 1], order[position]
        return self.cells(pair) <= LONGEST_MERGED_LOOP and (
            pair[0] not in result or pair in itertools.pairwise(result)
        )

    def scatters(self, order: Order, result: Order) -> bool:
        """Whether the last loop adds one factor's fiber to the result."""
        return any(
            i in result and len(self.holders[i]) == 1 and not self.full[i] for i in order[-1:]
        )

    def stacks(self, order: Order, starts: Sequence[int], result: Order) -> bool:
        """Whether the last two loops, which begin at `starts`, sum rows or take their dot
        products, and the leaf can run the loop above them too."""
        top, outer, inner = order[starts[0] - 1], order[starts[0]], order[starts[1]]
        movers = len(self.holders[inner])
        return (
            self.full[inner]
            and max(len(self.sparse_holders[top]), len(self.sparse_holders[outer])) <= 1
            and len(self.holders[outer]) <= 2
            and (outer not in result and movers <= 2 if inner in result else movers in (2, 3))
        )

    def cells(self, indices: Order) -> float:
        return volume([self.extents[index] for index in indices])

    def reached(self, factor: Tree, outer: Order, bound: Order) -> float:
        """The entries in all the factor's fibers that the outer loops lead to."""
        key = factor, frozenset(outer), frozenset(bound)
        if key not in self._reaches:
            self._reaches[key] = sizes.multiplies(
                self.joined(outer), self.projection(factor, bound)
            )
        return self._reaches[key]

    def octet_fill(self, factor: Tree, outer: Order, inner: Order) -> float:
        """The entries in each used group of eight coordinates along the innermost loop."""
        pattern = None if factor.leaf is None else factor.leaf.statistics.pattern
        if pattern and (stored_order(factor) or ())[-1] == inner[-1] and not pattern.dense[-1]:
            if factor not in self._fills:
                self._fills[factor] = octet_fill(pattern.levels[-1])
            return self._fills[factor]
        cells = self.projection(factor, outer).nnz * self.cells(inner)
        density = min(max(factor.size.nnz / max(cells, 1.0), 1e-9), 1.0)
        return 8 * density / (1 - (1 - density) ** 8)

    def reordering_cost(self, factor: Tree, order: Order) -> float:
        """Of bringing a factor that is stored in a fixed order into the order of the loops."""
        stored = stored_order(factor)
        if factor.size.dense:
            strided = (
                order and order[-1] in factor.size.spreads and (stored or ())[-1:] != order[-1:]
            )
            return factor.size.nnz * 2 * costs.MOVE if strided and self.full[order[-1]] else 0.0
        if stored is None or stored == restricted(order, factor):
            return 0.0
        return costs.reordering(factor.size.nnz)
