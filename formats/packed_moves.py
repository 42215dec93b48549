"""Values moved between packed blocks and plain ones, with no more than some tiles in between."""

import numpy as np

from fiberfuse.formats.block_moves import cells_in, values_in
from fiberfuse.formats.block_pattern import BlockPattern, CellSums
from fiberfuse.formats.inclusions import Inclusion, compact, find_blocks_in, positions_at
from fiberfuse.formats.keys import Array
from fiberfuse.formats.limits import require_memory
from fiberfuse.formats.packed_blocks import PackedBlocks, least_blocks
from fiberfuse.formats.positions import spans
from fiberfuse.formats.sectors import Sectors
from fiberfuse.formats.stretches import STRETCH, full, select, stretches


def signed(data: Array, origins: Array, signs: Array) -> Array:
    """`signs * data[origins]`, but a sign of 0 gives 0 and an infinity spreads no NaN."""
    values = np.empty(len(origins), data.dtype)
    for part in stretches(len(origins)):
        some = data.take(origins[part], out=values[part], mode="wrap")
        if signs[part].min() < 1:
            some[:] = np.where(signs[part] > 0, some, np.where(signs[part] < 0, -some, 0))
    return values


def plain_values(target: BlockPattern, source: BlockPattern | PackedBlocks, data: Array) -> Array:
    """On plain blocks, with zeros where the source has no entry. It may be `data` itself."""
    if isinstance(source, BlockPattern):
        return values_in(target, source, data)
    require_memory(target.nnz * data.itemsize, f"unpacking {target.nnz:,} entries")
    values, tiles = full(target.nnz, 0, data.dtype), source.tiles
    sectors = [a.meet(b) for a, b in zip(tiles.sectors, target.sectors, strict=True)]
    ours, theirs = Inclusion(tiles, sectors), Inclusion(target, sectors)
    pieces, homes = theirs.whole()
    images = BlockPattern(tiles.sectors, ours.holding_sectors(pieces))
    least = least_blocks(images, source.symmetry, source.mode_order)
    holders = find_blocks_in(tiles, least.coords)

    def move(chosen: Array, boxes: Array, bases: Array) -> None:
        for sign in (1, -1):
            has_sign = least.signs.take(chosen) == sign
            if not len(some := chosen[has_sign]):
                continue
            part = BlockPattern(sectors, pieces.grid.take(some, axis=1), target.mode_order)
            strides, own = np.empty_like(part.grid), tiles.strides[:, holders.take(some)]
            np.put_along_axis(strides, least.axes[:, some], own, axis=0)
            sources = CellSums.within(part, bases[has_sign], strides, ours.places)
            targets = cells_in(target, part, homes.take(some), theirs.places)
            for stretch in stretches(part.nnz):
                found = boxes.take(sources.of(stretch))
                values[targets.of(stretch)] = found if sign > 0 else -found

    by_tile = np.argsort(holders, kind="stable")
    bounds = np.searchsorted(holders.take(by_tile), np.arange(tiles.count + 1))
    is_box = np.diff(source.offsets) == np.diff(tiles.offsets)
    chosen = by_tile[bounds[0] :]
    chosen = chosen[is_box.take(holders.take(chosen))]
    move(chosen, data, source.offsets.take(holders.take(chosen)))
    for kind in source.kinds(np.flatnonzero(~is_box & (np.diff(bounds) > 0))):
        cells = len(kind.origins)
        step = STRETCH // cells + 1
        for first in range(0, len(kind.tiles), step):
            numbers = kind.tiles[first : first + step]
            origins = source.offsets.take(numbers)[:, None] + kind.origins
            boxes = signed(data, origins.ravel(), np.tile(kind.signs, len(numbers)))
            counts = bounds.take(numbers + 1) - bounds.take(numbers)
            chosen = by_tile.take(spans(bounds.take(numbers), counts))
            move(chosen, boxes, np.repeat(np.arange(len(numbers)) * cells, counts))
    return values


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
    return select(boxes, target.kept_cells())
