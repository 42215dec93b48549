"""Values moved between packed blocks and plain ones, with no more than some tiles in between."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fiberfuse.formats.block_moves import cells_in, values_in
from fiberfuse.formats.block_pattern import BlockPattern, CellSums
from fiberfuse.formats.inclusions import Inclusion, Views, compact, find_blocks_in, positions_at
from fiberfuse.formats.keys import Array
from fiberfuse.formats.limits import require_memory
from fiberfuse.formats.packed_blocks import PackedBlocks, least_blocks
from fiberfuse.formats.sectors import Sectors
from fiberfuse.formats.stretches import STRETCH, assign, full, select, select_in_place, stretches
from fiberfuse.kernels.index.runs import spans

_LEAST_VIEWED = 512  # cells of a piece on average; a smaller one is not worth a call of its own


def negated(values: Any) -> Any:
    """The image of a zero is not -0.0."""
    return np.subtract(values.dtype.type(0), values)


def signed(data: Array, origins: Array, signs: Array) -> Array:
    """`signs * data[origins]`, but a sign of 0 gives 0 and an infinity spreads no NaN."""
    values = np.empty(len(origins), data.dtype)
    for part in stretches(len(origins)):
        some = data.take(origins[part], out=values[part], mode="wrap")
        if signs[part].min() < 1:
            some[:] = np.where(signs[part] < 0, negated(some), some)
            some[signs[part] == 0] = 0
    return values


def plain_values(
    target: BlockPattern,
    source: BlockPattern | PackedBlocks,
    data: Array,
    cuts: Sequence[range | None] | None = None,
) -> Array:
    """On plain blocks, with zeros where the source has no entry. It may be `data` itself.

    With `cuts`, the target has the coordinates of that part of a packed source.
    """
    if isinstance(source, BlockPattern):
        return values_in(target, source, data)
    require_memory(target.nnz * data.itemsize, f"unpacking {target.nnz:,} entries")
    unpacking, tiles = _Unpacking(target, source, cuts, data.dtype), source.tiles
    by_tile = np.argsort(unpacking.holders, kind="stable")
    bounds = np.searchsorted(unpacking.holders.take(by_tile), np.arange(tiles.count + 1))
    counts = np.diff(bounds)

    def copy(numbers: Array, boxes: Array, starts: Array) -> None:
        chosen = by_tile.take(spans(bounds.take(numbers), counts.take(numbers)))
        unpacking.copy(chosen, boxes, np.repeat(starts, counts.take(numbers)))

    is_box = source.boxes
    copy(np.flatnonzero(is_box), data, source.offsets[:-1][is_box])
    for kind in source.kinds(np.flatnonzero(~is_box & (counts > 0))):
        cells = len(kind.origins)
        step = STRETCH // cells + 1
        for numbers in np.split(kind.tiles, range(step, len(kind.tiles), step)):
            origins = source.offsets.take(numbers)[:, None] + kind.origins
            boxes = signed(data, origins.ravel(), np.tile(kind.signs, len(numbers)))
            copy(numbers, boxes, np.arange(len(numbers)) * cells)
    return unpacking.values


class _Unpacking:
    """The target in pieces, each of which lies in an image of the stored tile `holders[piece]`."""

    def __init__(
        self,
        target: BlockPattern,
        source: PackedBlocks,
        cuts: Sequence[range | None] | None,
        dtype: np.dtype[Any],
    ) -> None:
        tiles, modes = source.tiles, range(target.ndim)
        cuts = cuts or [None] * target.ndim
        own = Inclusion.selecting(tiles, modes, cuts).sectors
        sectors = [a.meet(b) for a, b in zip(own, target.sectors, strict=True)]
        self.ours, self.theirs = Inclusion(tiles, sectors, modes, cuts), Inclusion(target, sectors)
        self.pieces, self.homes = self.theirs.whole()
        images = BlockPattern(tiles.sectors, self.ours.holding_sectors(self.pieces))
        self.least = least_blocks(images, source.symmetry, source.mode_order)
        self.holders = find_blocks_in(tiles, self.least.coords)
        self.values = np.zeros(target.nnz, dtype)

    def copy(self, chosen: Array, boxes: Array, starts: Array) -> None:
        """Some pieces, from their tiles with all cells, which have these starts."""
        tiles, target = self.ours.source, self.theirs.source
        part = BlockPattern(self.pieces.sectors, self.pieces.grid[:, chosen], target.mode_order)
        strides, stored = np.empty_like(part.grid), tiles.strides[:, self.holders.take(chosen)]
        np.put_along_axis(strides, self.least.axes[:, chosen], stored, axis=0)
        homes, signs = self.homes.take(chosen), self.least.signs.take(chosen)
        if part.nnz > _LEAST_VIEWED * part.count:
            sources = self.ours.views(Views(starts, strides), part, np.arange(part.count))
            targets = self.theirs.views(compact(target), part, homes)
            if sources and targets:
                pairs = _arrays(self.values, part, targets), _arrays(boxes, part, sources)
                for out, box, sign in zip(*pairs, signs.tolist(), strict=True):
                    assign(out, box if sign > 0 else negated(box))
                return
        origins = CellSums.within(part, starts, strides, self.ours.places)
        places = cells_in(target, part, homes, self.theirs.places)
        flips = CellSums(part, signs < 0, np.zeros_like(strides), [None] * part.ndim)
        for stretch in stretches(part.nnz):
            found = boxes.take(origins.of(stretch))
            if (signs < 0).any():
                found = np.where(flips.of(stretch), negated(found), found)
            self.values[places.of(stretch)] = found


def _arrays(values: Array, pattern: BlockPattern, views: Views) -> Iterator[Array]:
    offsets, strides = (values.itemsize * x for x in views)
    for shape, offset, steps in zip(
        pattern.sizes.T.tolist(), offsets.tolist(), strides.T.tolist(), strict=True
    ):
        yield np.ndarray(shape, values.dtype, values, offset, steps)


def kept_values(target: PackedBlocks, source: BlockPattern | PackedBlocks, data: Array) -> Array:
    """A copy of the source's values at the cells that the target stores, and no look at others."""
    return select(plain_values(target.tiles, source, data), target.kept_cells())


def scattered(target: PackedBlocks, coords: Array, data: Array) -> Array:
    """From any one entry of each of some orbits. Those outside the target are left out."""
    tiles, order = target.tiles, list(target.mode_order)
    symmetry, back = target.symmetry.on(order), np.argsort(order)
    sectors = [tiles.sectors[mode] for mode in order]
    shuffles, boxes = symmetry._replace(cosets=symmetry.cosets[:1]), full(tiles.nnz, 0, data.dtype)
    for part in stretches(len(data)):
        places = np.array(
            [own.places(coords[m, part]) for own, m in zip(sectors, order, strict=True)]
        )
        # The cell that is kept is the least of one coset. The others do no harm.
        for axes, sign in symmetry.cosets:
            least = shuffles.least(places[list(axes)])
            images = np.array([*map(Sectors.coordinates, sectors, least.coords)], np.int64)
            inside, cells = positions_at(tiles, compact(tiles), images[back])
            boxes[cells] = signed(data[part], inside, sign * least.signs.take(inside))
    select_in_place(boxes, target.kept_cells())
    boxes.resize(target.nnz, refcheck=False)
    return boxes
