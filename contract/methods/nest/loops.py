"""The cost of a product's loops in a given order, as the executor would run them."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from fiberfuse.estimation import costs
from fiberfuse.estimation.trees import Tree
from fiberfuse.methods.nest import leaf_kinds
from fiberfuse.methods.nest.assignments import Probing, Target
from fiberfuse.methods.nest.multiway import MultiwayProduct, Order

_LONGEST_TABLE = 2**22  # slots; probing more misses the caches as a search does
_SEARCH_RATIO = 24  # a leaf searches a fiber that is this much longer than the other


def fits_dense_level(cells: float, nnz: float) -> bool:
    """Whether a level may be stored dense, so that it is indexed rather than searched."""
    return cells <= 2 * nnz + 1024


def fits_table(extent: float, work: float) -> bool:
    return extent <= min(_LONGEST_TABLE, 8 * work + 4096)


class _Loop(NamedTuple):
    indices: Order
    holders: list[Tree]
    compressed: list[Tree]
    calls: float
    candidates: float  # coordinates of the driving fibers
    turns: float


def _loops(product: MultiwayProduct, order: Order, target: Target, inside: int) -> list[_Loop]:
    starts = [
        n
        for n in range(len(order))
        if n in (inside, target.depth) or not product.merges(order, n, target.indices)
    ]
    loops = []
    for start, stop in itertools.pairwise([*starts, len(order)]):
        outer, bound, indices = order[:start], order[:stop], order[start:stop]
        extent = product.cells(indices)
        calls, turns = product.turns(outer), product.turns(bound)
        sparse = product.sparse_holders[indices[0]]
        if len(sparse) < 2:
            loops.append(_Loop(indices, product.holders[indices[0]], sparse, calls, turns, turns))
            continue
        lengths, searched = [], []
        for factor in sparse:
            parents = max(product.projection(factor, outer).nnz, 1e-9)
            lengths.append((product.projection(factor, bound).nnz / parents, factor))
        lengths.sort(key=lambda item: item[0])
        for rank, (length, factor) in enumerate(lengths):
            later = [i for i in order[stop:] if factor in product.sparse_holders[i]]
            parents = product.projection(factor, outer).nnz
            indexed = later and fits_dense_level(parents * extent, factor.size.nnz)
            if not (rank and indexed and (2 * length >= extent or later[0] == order[stop])):
                searched.append(factor)
        candidates = min(product.reached(factor, outer, bound) for factor in searched)
        if len(searched) > 1:
            # Each call is driven by its shortest fiber, so the long fibers of hubs rarely drive.
            candidates = min(candidates, math.sqrt(candidates * calls * lengths[0][0]))
        candidates = max(candidates, turns)
        loops.append(
            _Loop(indices, product.holders[indices[0]], searched, calls, candidates, turns)
        )
    return loops


def loop_cost(
    product: MultiwayProduct, order: Order, target: Target, inside: int
) -> tuple[float, Probing]:
    """The loops and the multiplies, when the first `inside` loops cannot be part of a leaf.

    Lowering needs the `Probing`, to pick the leaf once the driver's pattern is known.
    """
    loops = _loops(product, order, target, inside)
    free = sum(order.index(loop.indices[0]) >= inside for loop in loops)
    outer = loops[-2] if free > 1 and len(loops[-2].compressed) <= 1 else None
    inner, probing = None, Probing()
    if free:
        inner, probing = _inner_cost(product, order, target, loops[-1], outer)
    cost = _cost_with(product, order, target, [*loops], free, outer, inner)
    if probing.scatters:
        interpreted = _cost_with(product, order, target, loops, free, outer, None)
        return (cost, probing) if cost < interpreted else (interpreted, Probing())
    return cost, probing


def _cost_with(
    product: MultiwayProduct,
    order: Order,
    target: Target,
    loops: list[_Loop],
    free: int,
    outer: _Loop | None,
    inner: float | None,
) -> float:
    """Given the cost of the leaf's `inner` loop. The last few `loops` are `free` to join it."""
    if inner is None and free:  # the loop below finds the fibers' meetings, and hands them on
        cost = product.multiplies * costs.MEETING
        cost += min(loops[-1].calls, product.multiplies) * costs.LEAF_CALL
    elif inner is None:
        cost = product.multiplies * (costs.LEAF_CALL + costs.GENERAL_MULTIPLY)
    elif outer is None:
        cost = inner + loops.pop().calls * (costs.LEAF_CALL + costs.LEAF_FIBER)
    else:
        starts = [order.index(loop.indices[0]) for loop in loops[-2:]]
        stacked = free > 2 and product.stacks(order, starts, target.indices)
        turn = costs.ROW_TURN if stacked else costs.LEAF_FIBER
        cost = inner + outer.candidates * turn
        if any(_read_at_random(product, factor, order) for factor in loops[-1].holders):
            cost += outer.turns * 2 * costs.CACHE_MISS
        del loops[-2:]
        if stacked:
            outer = loops.pop()
            cost += outer.turns * costs.TOP_TURN
        cost += outer.calls * costs.LEAF_CALL
    for loop in loops:
        cost += loop.calls * costs.LOOP_CALL + loop.turns * costs.LOOP_TURN
        for factor in loop.compressed[1:]:
            tabled = fits_table(product.cells(loop.indices), loop.candidates)
            moved = order.index(loop.indices[0]) > 0 and all(
                order[order.index(loop.indices[0]) - 1] in other.size.spreads
                for other in (factor, loop.compressed[0])
            )
            probe = costs.TABLE_PROBE if tabled and not moved else costs.SEARCH_PROBE
            cost += loop.candidates * probe
    return cost


def _read_at_random(product: MultiwayProduct, factor: Tree, order: Order) -> bool:
    large = factor.size.nnz * product.job.itemsize > 2 * costs.CACHE_BYTES
    return large and order[0] not in factor.size.spreads


def _probes(
    product: MultiwayProduct, order: Order, loop: _Loop, driver: Tree
) -> tuple[float, float]:
    """The entries of the driving fibers, and the share of them that would be hits by chance.

    Fibers that meet more often than by chance show that a mask lies where the other factors do, so
    that the loops above reach more of its entries too.
    """
    above = order[: -len(loop.indices)]
    reached, fill = product.reached(driver, above, order), 1.0
    for other in loop.compressed:
        cells = product.projection(other, above).nnz * product.cells(loop.indices)
        fill *= 1.0 if other is driver else other.size.nnz / max(cells, 1.0)
    masks = [f for f in product.factors if f.size.spreads.keys() >= {*above}]
    most = min([product.projection(mask, above).nnz for mask in masks], default=0.0)
    gain = min(product.multiplies / max(reached * fill, 1.0), most / max(loop.calls, 1.0))
    return max(reached * max(gain, 1.0), product.multiplies), fill


def _probing(
    product: MultiwayProduct, order: Order, target: Target, loop: _Loop, outer: _Loop | None
) -> tuple[Tree, Probing] | None:
    """Of a loop over several fibers, with its driver. None if no leaf can run it."""
    index, above = loop.indices[-1], order[: -len(loop.indices)]
    before = outer.indices[0] if outer else order[len(above) - 1]
    moving = [factor for factor in loop.holders if before in factor.size.spreads]
    spreads = outer is not None and len(moving) == 1 and len(loop.holders) == 2
    scatters = spreads and leaf_kinds.can_mask(target, index)
    if index in target.indices and not scatters:
        return None
    driver, spread = moving[0] if moving else loop.compressed[0], math.inf
    probes, fill = _probes(product, order, loop, driver)
    tabled = fits_table(product.cells(loop.indices), probes)
    if not leaf_kinds.can_probe(len(loop.holders), len(moving) < 2, tabled):
        return None
    if spreads:
        (resting,) = [factor for factor in loop.holders if factor is not driver]
        spread = product.reached(resting, order[: order.index(before)], order)
    searched = min(probes, _SEARCH_RATIO * loop.candidates)
    return driver, Probing(probes, searched, fill, loop.calls, spread, scatters)


def _inner_cost(
    product: MultiwayProduct, order: Order, target: Target, loop: _Loop, outer: _Loop | None
) -> tuple[float | None, Probing]:
    """The innermost loop as a leaf's, or None if no leaf can run it."""
    index, movers, above = loop.indices[-1], len(loop.holders), order[: -len(loop.indices)]
    summed, driver, probing = index not in target.indices, loop.holders[0], Probing()
    if len(loop.compressed) > 1:
        if (found := _probing(product, order, target, loop, outer)) is None:
            return None, probing
        driver, probing = found
    # Only whether a step is 0, 1 or more matters.
    step = 0 if summed else 1 if index == target.indices[-1] else 2
    in_key = index in target.indices[: target.keyed]

    def octet_cost() -> float:
        job, fill = product.job, product.octet_fill(driver, above, loop.indices)
        return leaf_kinds.octet_cost(job, product.multiplies, probing, driver.size.nnz, fill)

    shape = leaf_kinds.LeafShape(
        product.job,
        product.multiplies,
        fibers=len(loop.compressed),
        movers=movers,
        key_step=step * in_key,
        cell_step=step * (not in_key),
        workspace=target.workspace,
        scalar_cells=target.keyed == len(target.indices),
        tile_cost=target.tile_cost,
        octet_cost=octet_cost,
        probing=probing,
    )
    return leaf_kinds.cheapest_leaf(shape)[1], probing
