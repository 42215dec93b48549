"""A product of scaled tensors, from ordinary products whose numbers cannot leave the range.

The powers of two that a whole factor shares are set aside, or else those of each of its fibers.
Entries that still lie too far apart are parted into bands, and each choice of bands is one product.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fiberfuse.formats.keys import Array
from fiberfuse.operands import Operand
from fiberfuse.ranges.scaled import LOWEST, Scaled, added, places_among, shifted, split

_DEPTH = 960  # bits below 1 that the factors of one product may reach together
_MOST_RUNS = 64  # of a product that could be taken in smaller steps


class _Tops:
    """The largest exponent of a factor's entries for each value of some of its indices."""

    def __init__(self, factor: Scaled, indices: Sequence[str]) -> None:
        self.indices = indices
        self.known: Array | None = None  # the keys that occur, where a table of all is too long
        own = np.where(factor.fractions != 0, factor.exponents, LOWEST)
        if indices:
            keys, count = factor.keys(indices).reshape(-1), factor.cells(indices)
            if count > 4 * keys.size:
                self.known, keys = np.unique(keys, return_inverse=True)
                count = len(self.known) + 1
            tops = np.full(count, LOWEST)
            np.maximum.at(tops, keys, own.reshape(-1))
        else:
            tops = own.max(initial=LOWEST)
        self.tops = np.where(tops == LOWEST, np.int32(0), tops)

    def at(self, tensor: Scaled) -> Any:
        if not self.indices:
            return self.tops
        keys = tensor.keys(self.indices)
        return self.tops[keys if self.known is None else places_among(self.known, keys)[0]]

    def depths(self, factor: Scaled) -> Array:
        """How far each entry lies below its top."""
        return np.where(factor.fractions != 0, self.at(factor) - factor.exponents, np.int32(0))


def product(
    factors: Sequence[Scaled], kept: tuple[str, ...], run: Callable[[list[Operand]], Any]
) -> Scaled | None:
    """`run` contracts plain tensors of the factors' patterns. None if that takes too many runs."""
    tops = [_Tops(factor, ()) for factor in factors]
    depths = [*map(_Tops.depths, tops, factors)]
    spans = [int(depth.max(initial=0)) + 1 for depth in depths]
    if sum(spans) > _DEPTH:
        factors = _gathered_scales(factors)
        tops = [_Tops(factor, [i for i in factor.indices if i in kept]) for factor in factors]
        depths = [*map(_Tops.depths, tops, factors)]
        spans = [int(depth.max(initial=0)) + 1 for depth in depths]
    widths = _widths(spans)
    starts = [
        (np.unique(depth // width) * width).tolist() if span > width else [0]
        for depth, span, width in zip(depths, spans, widths, strict=True)
    ]
    runs = math.prod(map(len, starts))
    if runs > _MOST_RUNS and len(factors) > 2:
        return None
    if runs == 1 and not any(start for (start,) in starts):
        plain = [f.holding(shifted(f.fractions, -d)) for f, d in zip(factors, depths, strict=True)]
        total = split(run(plain), kept)
    else:
        total = _not_finite(factors, kept, run)
        for chosen in itertools.product(*starts):
            part = split(run([*map(_band, factors, depths, chosen, widths)]), kept)
            total = added([total, part.raised(-sum(chosen))], kept)
    return total.raised(sum([top.at(total) for top in tops]))


def _gathered_scales(factors: Sequence[Scaled]) -> list[Scaled]:
    """The same product, where each factor has handed its scales on to a neighbour of more modes.

    So scales along a summed index cancel, or at least need the bands of one factor only.
    """
    moved = list(factors)
    order = sorted(range(len(moved)), key=lambda n: len(moved[n].indices))
    for rank, number in enumerate(order[:-1]):
        giver = moved[number]
        other = max(order[rank + 1 :], key=lambda n: len({*moved[n].indices} & {*giver.indices}))
        taker = moved[other]
        tops = _Tops(giver, [index for index in giver.indices if index in taker.indices])
        moved[number], moved[other] = giver.raised(-tops.at(giver)), taker.raised(tops.at(taker))
    return moved


def _widths(spans: Sequence[int]) -> list[int]:
    """Of each factor's bands: even shares of the depth, and what a narrow factor leaves over."""
    widths, left = list(spans), _DEPTH
    for rank, number in enumerate(sorted(range(len(spans)), key=spans.__getitem__)):
        widths[number] = min(spans[number], left // (len(spans) - rank))
        left -= widths[number]
    return widths


def _band(factor: Scaled, depths: Array, start: int, width: int) -> Operand:
    inside = (depths >= start) & (depths < start + width) & np.isfinite(factor.fractions)
    return factor.holding(shifted(np.where(inside, factor.fractions, 0), start - depths))


def _not_finite(
    factors: Sequence[Scaled], kept: tuple[str, ...], run: Callable[[list[Operand]], Any]
) -> Scaled:
    """The product's infinities and NaN. Bands leave them out, as their zeros would spread them."""
    unscaled = [f.holding(shifted(f.fractions, np.zeros((), np.int32))) for f in factors]
    whole = split(run(unscaled), kept)
    return whole._replace(fractions=np.where(np.isfinite(whole.fractions), 0, whole.fractions))
