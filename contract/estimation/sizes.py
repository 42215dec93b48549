"""Quick estimates of products: entries are independent, but for each index's degree profile."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from fiberfuse.estimation.profiles import Profile, Profiles
from fiberfuse.estimation.statistics import (
    LARGEST_COUNT,
    Statistics,
    block_statistics,
    occupied,
    volume,
)
from fiberfuse.formats.block_pattern import BlockPattern
from fiberfuse.formats.symmetry import Symmetry


class Spread(NamedTuple):
    """How a tensor's entries lie along one index."""

    distinct: float
    full: bool  # every fiber along the index is complete
    profile: Profile | None  # None for equal shares
    hubs: Mapping[int, float] | None = None  # the largest shares, in a mode too long for a profile


class Size(NamedTuple):
    """`spreads` is ordered, so that no estimate depends on the order of a set."""

    nnz: float
    spreads: dict[str, Spread]
    dense: bool
    counted: Mapping[frozenset[str], float] | None = None  # exact sizes of some projections
    blocks: BlockPattern | None = None  # with a mode for each of the spreads
    symmetry: Symmetry | None = None  # of those blocks

    @property
    def unique(self) -> float:
        return self.nnz / self.symmetry.order if self.symmetry else self.nnz

    def statistics(self, indices: tuple[str, ...], extents: Mapping[str, int]) -> Statistics:
        """Of a tensor that is yet to be made, with these indices on its modes."""
        if self.blocks is not None:
            axes = [[*self.spreads].index(index) for index in indices]
            return block_statistics(
                self.blocks.permuted(axes), self.symmetry and self.symmetry.on(axes)
            )
        known = Statistics(tuple([extents[index] for index in indices]), self.nnz, None, self.dense)
        known.nnz_bound = volume(known.shape)
        return known


def size_of_blocks(blocks: BlockPattern, indices: Sequence[str]) -> Size:
    spreads = {i: Spread(float(n), False, None) for i, n in zip(indices, blocks.shape, strict=True)}
    return Size(block_statistics(blocks).nnz, spreads, False, None, blocks)


def size_of(statistics: Statistics, indices: tuple[str, ...], profiles: Profiles | None) -> Size:
    """With `profiles`, the pattern is read for its degree profiles."""
    nnz, spreads = statistics.nnz, {}
    for mode, (index, extent) in enumerate(zip(indices, statistics.shape, strict=True)):
        if statistics.dense or statistics.pattern is None:
            spreads[index] = Spread(float(extent), mode in statistics.full, None)
        elif profiles is None or not nnz:
            spreads[index] = Spread(min(float(extent), nnz), False, None)
        else:
            profile = profiles.of(statistics, mode)
            hubs = statistics.hubs(mode) if profile is None else None
            full = mode in statistics.full
            spreads[index] = Spread(statistics.distinct((mode,)), full, profile, hubs)
    counted = None
    if profiles is not None and statistics.pattern is not None and not statistics.dense:
        prefixes = (statistics.pattern.mode_order[:depth] for depth in range(1, len(indices)))
        counted = {frozenset(indices[m] for m in p): statistics.distinct(p) for p in prefixes}
    return Size(nnz, spreads, statistics.dense, counted, statistics.blocks, statistics.symmetry)


def _match(one: Spread, other: Spread) -> float:
    """The chance that an entry of each has the same coordinate."""
    if one.profile is not None and other.profile is not None:
        return one.profile.match(other.profile)
    even = 1 / max(one.distinct, other.distinct, 1.0)
    if not one.hubs:
        one, other = other, one
    if not one.hubs:
        return even
    return even + sum([share * _share(other, hub) for hub, share in one.hubs.items()])


def _share(spread: Spread, coordinate: int) -> float:
    if spread.profile is not None:
        return float(spread.profile.shares[coordinate])
    return spread.hubs.get(coordinate, 0.0) if spread.hubs else 0.0


def even_extent(spreads: Sequence[Spread]) -> float:
    """The extent along which evenly spread entries would meet as often as two or more of these."""
    joined, chance = spreads[0], 1.0
    for spread in spreads[1:]:
        chance *= _match(joined, spread)
        joined = _joined_spread(joined, spread)
    return math.pow(chance, -1 / (len(spreads) - 1)) if chance else math.inf


def multiplies(left: Size, right: Size) -> float:
    """How many pairs of entries agree on the shared indices."""
    pairs, covered = left.nnz * right.nnz, 0
    for index, spread in right.spreads.items():
        other = left.spreads.get(index)
        if other is not None:
            pairs *= _match(spread, other)
            covered += 1
    if covered == len(right.spreads):
        pairs = min(pairs, left.nnz)
    if covered == len(left.spreads):
        pairs = min(pairs, right.nnz)
    return min(pairs, LARGEST_COUNT)


def projected_nnz(size: Size, kept: Collection[str]) -> float:
    if size.counted and (key := frozenset(size.spreads.keys() & kept)) in size.counted:
        return size.counted[key]
    cells = width = dropped_width = widest = 1.0
    dropped = False
    for index, spread in size.spreads.items():
        if index not in kept:
            if spread.full:
                dropped_width *= spread.distinct
            else:
                dropped = True
        elif spread.full:
            width *= spread.distinct
        else:
            cells *= spread.distinct
            widest = max(widest, spread.distinct)
    nnz = size.nnz / max(dropped_width, 1.0)
    if not dropped or not nnz:
        return nnz
    fibers = nnz / width
    return width * min(
        max(occupied(min(cells, LARGEST_COUNT), fibers), min(widest, fibers / 2)), fibers
    )


def projected(size: Size, kept: Collection[str], nnz: float | None = None) -> Size:
    spreads = {index: spread for index, spread in size.spreads.items() if index in kept}
    if len(spreads) == len(size.spreads):
        return size
    if len(spreads) == 1:
        ((index, spread),) = spreads.items()
        spreads[index] = Spread(
            spread.distinct, spread.full, spread.profile and spread.profile.support
        )
    return Size(projected_nnz(size, kept) if nnz is None else nnz, spreads, size.dense)


def _joined_spread(one: Spread, other: Spread) -> Spread:
    distinct, full = min(one.distinct, other.distinct), one.full and other.full
    if one.profile is None or other.profile is None:
        return Spread(distinct, full, one.profile or other.profile, one.hubs or other.hubs)
    return Spread(distinct, full, one.profile.joined(other.profile))


def _covered(rows: float, columns: float, nnz: float, pairs: float) -> float:
    """The cells hit when each of the `nnz` entries in `rows` rows brings its share of `pairs`."""
    share = pairs / nnz / columns
    if share >= 1:
        return rows * columns
    return -rows * columns * math.expm1(nnz / rows * math.log1p(-share))


def product_size(left: Size, right: Size, kept: Collection[str], pairs: float) -> Size:
    """The product with only `kept` left, given its number of multiplies."""
    spreads, batches, sums = {}, 1.0, False
    for index, spread in left.spreads.items():
        other = right.spreads.get(index)
        if index not in kept:
            sums = True
        elif other is None:
            spreads[index] = spread
        else:
            spreads[index] = _joined_spread(spread, other)
            batches *= max(spread.distinct, other.distinct)
    for index, spread in right.spreads.items():
        if index not in kept:
            sums = True
        elif index not in left.spreads:
            spreads[index] = spread
    if left.dense and right.dense:
        cells = math.prod(spread.distinct for spread in spreads.values())
        return Size(min(cells, LARGEST_COUNT), spreads, True)
    nnz = pairs
    if sums and pairs:
        rows, columns = projected_nnz(left, kept), projected_nnz(right, kept)
        by_rows = _covered(rows, max(columns / batches, 1.0), left.nnz, pairs)
        by_columns = _covered(columns, max(rows / batches, 1.0), right.nnz, pairs)
        nnz = min(max(by_rows, by_columns), pairs)
    return with_nnz(Size(nnz, spreads, False), nnz)


def with_nnz(size: Size, nnz: float) -> Size:
    spreads = {
        index: spread
        if spread.full or spread.distinct <= nnz or spread.profile is None
        else spread._replace(distinct=max(nnz, 1.0))
        for index, spread in size.spreads.items()
    }
    return Size(nnz, spreads, size.dense)
