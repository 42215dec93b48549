"""The loop orders of a product that are worth costing."""

from __future__ import annotations

import itertools

from fiberfuse.estimation import costs
from fiberfuse.methods.nest.multiway import MultiwayProduct, Order, stored_order

_MOST_SEARCHED_UNITS = 16  # their orders grow as a factorial


def _units(product: MultiwayProduct, indices: list[str], wanted: Order) -> tuple[Order, ...]:
    """Runs of indices that no order would gain by parting."""
    units: list[Order] = []
    for index in indices:
        if (
            units
            and product.travel_together(units[-1][-1], index)
            and (index not in wanted or (units[-1][-1], index) in itertools.pairwise(wanted))
        ):
            units[-1] += (index,)
        else:
            units.append((index,))
    return tuple(units)


def promising_orders(
    product: MultiwayProduct, prefix: Order, wanted: Order, most: int
) -> list[Order]:
    """Orders that start with the prefix: those that suit a factor or the result as they are
    stored, and the `most` that keep the outer loops shortest."""
    rest = [index for index in product.holders if index not in prefix]
    units = _units(product, rest, wanted)
    leads = [(), wanted, *filter(None, map(stored_order, product.factors[:3]))]
    natural = [tuple(dict.fromkeys((*prefix, *lead, *rest))) for lead in leads]
    if len(units) > _MOST_SEARCHED_UNITS:
        return list(dict.fromkeys(natural))
    beam = [(0.0, prefix, units)]
    most = most if len(units) <= _MOST_SEARCHED_UNITS / 3 else 2
    for _ in units:
        grown = [
            (work + product.turns(order + unit), order + unit, left[:n] + left[n + 1 :])
            for work, order, left in beam
            for n, unit in enumerate(left)
        ]
        beam = sorted(grown, key=lambda state: state[0])[:most]
    # Row by row: the result's leading indices, then the sums, then its last ones.
    summed = [index for index in rest if index not in wanted]
    natural += [
        tuple(dict.fromkeys((*prefix, *wanted[:cut], *summed, *wanted)))
        for cut in range(max(len(wanted) - 3, 1), len(wanted))
    ]
    return list(dict.fromkeys([*natural, *(order for _, order, _ in beam)]))


def least_cost(product: MultiwayProduct, order: Order) -> float:
    """A quick figure that the loops are not expected to beat."""
    inner = max(len(order) - 1, 0)
    while inner and product.travel_together(order[inner - 1], order[inner]):
        inner -= 1
    dense = not order or product.full[order[-1]]
    multiply = costs.ROW_MULTIPLY if dense else costs.SCATTER_MULTIPLY / 3
    return product.multiplies * multiply + product.turns(order[:inner]) * costs.LEAF_FIBER
