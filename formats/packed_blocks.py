"""Where the values of a symmetric tensor of blocks are: one for each orbit, tile by tile.

Blocks are cut into tiles, and one tile of each orbit is stored. Most are plain boxes, which
products read in place. A tile that some element maps onto itself keeps only its least cells.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fiberfuse.errors import FormatError
from fiberfuse.formats.block_cover import is_long
from fiberfuse.formats.block_pattern import BlockPattern, CellSums
from fiberfuse.formats.inclusions import Inclusion, find_blocks_in
from fiberfuse.formats.keys import Array, Word, index_dtype
from fiberfuse.formats.least_images import Least
from fiberfuse.formats.limits import MAX_EXTENT
from fiberfuse.formats.stretches import stretches
from fiberfuse.formats.symmetry import Element, Symmetry, stored_symmetry
from fiberfuse.kernels.index.runs import starts_of
from fiberfuse.runtime.lazy import computed_once

_TILE_CELLS = 2**15
MOST_TILES = 2**17  # of a whole tensor, unless it has that many blocks anyway


def least_blocks(pattern: BlockPattern, symmetry: Symmetry, order: Sequence[int]) -> Least:
    """The least image of each block, when the modes are compared in that order."""
    least, back = symmetry.on(order).least(pattern.grid[list(order)]), np.argsort(order)
    return least._replace(coords=least.coords[back], axes=np.array(order)[least.axes[back]])


def tiling(pattern: BlockPattern, side: int) -> Inclusion:
    return Inclusion(pattern, [sectors.tiled(side) for sectors in pattern.sectors])


def has_long_modes(pattern: BlockPattern) -> bool:
    return any(is_long(extent, pattern.nnz) for extent in pattern.shape)


def tile_side(pattern: BlockPattern) -> int:
    """Tiles long enough for quick loops, and few enough to plan with."""
    if has_long_modes(pattern):
        return max(pattern.shape)  # finer sectors would need a table with every coordinate
    cells = max(_TILE_CELLS, pattern.nnz / MOST_TILES)
    side = max(2, int(cells ** (1 / max(pattern.ndim, 1))))
    while not _has_few_tiles(pattern, side):
        side += 1 + side // 8
    return side


def _has_few_tiles(pattern: BlockPattern, side: int) -> bool:
    if any(int(((x.sizes - 1) // side).sum()) > MOST_TILES for x in pattern.sectors):
        return False
    return tiling(pattern, side).most_blocks() <= max(MOST_TILES, pattern.count)


def lacking_images(pattern: BlockPattern, axes: Sequence[int]) -> Array:
    """The grid of the blocks' images that are not among them."""
    images = pattern.grid[list(axes)]
    return images.compress(find_blocks_in(pattern, images) < 0, axis=1)


class TileKind(NamedTuple):
    """Tiles of one shape that the same elements map onto themselves. Cells count in row order.

    Cell c is `signs[c]` times value `origins[c]` of its tile, and value v lies in cell `kept[v]`.
    """

    tiles: Array
    kept: Array
    origins: Array
    signs: Array


class PackedBlocks:
    """`whole` must be mapped onto itself by the symmetry, and so have equal sectors on tied modes.

    Tiles, and the cells in them, are compared and ordered in its `mode_order`. Nothing is checked.
    """

    borrowed = False

    def __init__(self, whole: BlockPattern, symmetry: Symmetry, side: int | None = None) -> None:
        self.whole, self.symmetry = whole, symmetry
        self.side = tile_side(whole) if side is None else side
        self.shape, self.ndim, self.mode_order = whole.shape, whole.ndim, whole.mode_order
        fine = self.all_tiles()
        is_least = (least_blocks(fine, symmetry, self.mode_order).coords == fine.grid).all(axis=0)
        tiles = BlockPattern.of_blocks(fine.sectors, fine.grid[:, is_least], self.mode_order)[0]
        counts = tiles.sizes.prod(axis=0)
        for numbers, fixing in _stabilizers(tiles.grid, symmetry):
            counts[numbers] = fixing.orbit_counts(tiles.sizes[:, numbers])
        self.tiles = BlockPattern(fine.sectors, tiles.grid[:, counts > 0], self.mode_order)
        self.offsets = starts_of(counts[counts > 0])  # where each tile's values begin
        self.nnz = int(self.offsets[-1])
        self._kept: dict[int, Array | None] = {}  # of the tiles that `locate` has met

    @property
    def boxes(self) -> Array:
        """Flags for the tiles that store all their cells."""
        flags: Array = np.diff(self.offsets) == np.diff(self.tiles.offsets)
        return flags

    def all_tiles(self) -> BlockPattern:
        """Of the whole tensor, in no particular order."""
        return tiling(self.whole, self.side).whole()[0]

    def kinds(self, among: Array | None = None) -> Iterator[TileKind]:
        """Of the tiles that do not store all their cells, or of those among some.

        Each is worked out when it is reached.
        """
        order = list(self.mode_order)
        among = np.flatnonzero(~self.boxes) if among is None else among
        for found, fixing in _stabilizers(self.tiles.grid[:, among], self.symmetry):
            numbers = among.take(found)
            for members, shape in _equal_columns(self.tiles.sizes[:, numbers][order]):
                yield TileKind(numbers.take(members), *_cell_orbits(shape, fixing.on(order)))

    def least(self, point: tuple[int, ...]) -> tuple[tuple[int, ...], int]:
        """The entry that would be stored for a point, and the sign between them, or 0."""
        order, sectors = self.mode_order, self.tiles.sectors
        labels = [(sectors[mode].locate_one(point[mode])[0], point[mode]) for mode in order]
        least, sign = self.symmetry.on(order).least_labels(
            labels, lambda x: [*zip(*x, strict=True)]
        )
        return tuple([least[order.index(mode)][1] for mode in range(self.ndim)]), sign

    def locate(self, least: tuple[int, ...]) -> int:
        """The position of the value at what `least` gave with a sign, or -1 if it is absent."""
        if (cell := self.tiles.locate(least)) < 0:
            return -1
        tile = int(self.tiles.offsets.searchsorted(cell, "right")) - 1
        cell -= int(self.tiles.offsets[tile])
        if tile not in self._kept:
            kinds = self.kinds(np.array([tile]))
            self._kept[tile] = next((kind.kept for kind in kinds), None)
        kept = self._kept[tile]
        return int(self.offsets[tile]) + (cell if kept is None else int(kept.searchsorted(cell)))

    def kept_cells(self) -> Array:
        """Flags for the cells of `tiles` that hold a value."""
        flags = np.ones(self.tiles.nnz, bool)
        for kind in self.kinds():
            own = np.zeros(len(kind.origins), bool)
            own[kind.kept] = True
            _write_rows(flags, self.tiles.offsets.take(kind.tiles), own)
        return flags

    def orbit_sizes(self) -> Array:
        """How many entries of the whole tensor each stored value stands for."""
        images = np.full(self.tiles.count, self.symmetry.order)
        for numbers, fixing in _stabilizers(self.tiles.grid, self.symmetry):
            images[numbers] //= fixing.order
        sizes = np.repeat(images, np.diff(self.offsets))
        for kind in self.kinds():
            own = np.bincount(kind.origins[kind.signs != 0]) * images[kind.tiles[0]]
            _write_rows(sizes, self.offsets.take(kind.tiles), own)
        return sizes

    @property
    def coords(self) -> Word:
        """One read-only row for each mode, lined up with the values."""
        coords, kept = np.empty((self.ndim, self.nnz), np.int64), self.kept_cells()
        for row, weights in zip(coords, np.eye(self.ndim, dtype=np.int64).tolist(), strict=True):
            self._select(self.tiles.key_sums(weights), kept, row)
        coords.setflags(write=False)
        return coords

    def keys(self, weights: Sequence[int]) -> Word:
        """For each stored value, the sum over the modes of coordinate * weight."""
        keys = np.empty(self.nnz, np.int64)
        self._select(self.tiles.key_sums(weights), self.kept_cells(), keys)
        return keys

    @staticmethod
    def _select(sums: CellSums, kept: Array, out: Array) -> None:
        for part in stretches(len(kept)):
            some = sums.of(part)[kept[part]]
            out[: len(some)], out = some, out[len(some) :]

    @property
    def nbytes(self) -> int:
        return self.whole.nbytes + self.tiles.nbytes + self.offsets.nbytes

    def permuted(self, axes: Sequence[int]) -> PackedBlocks:
        """The pattern whose mode k is our mode `axes[k]`. Values keep their order."""
        return PackedBlocks(self.whole.permuted(axes), self.symmetry.on(axes), self.side)

    def owned(self) -> PackedBlocks:
        return self

    @property
    def glance(self) -> bytes:
        return self.fingerprint

    size_class = glance

    @computed_once
    def fingerprint(self) -> bytes:
        description = repr(("packed", self.symmetry, self.side)).encode()
        return hashlib.sha256(description + self.whole.fingerprint).digest()

    def __reduce__(self) -> tuple[Any, ...]:
        return checked_tiles, (self.whole, self.symmetry.generators, self.side)


def checked_tiles(whole: BlockPattern, generators: Sequence[Element], side: int) -> PackedBlocks:
    """From valid blocks that came with a symmetry. Stored pickles name this function."""
    symmetry = stored_symmetry(generators, whole.shape)
    for mode, first in enumerate(symmetry.ties):
        if not whole.sectors[mode].equals(whole.sectors[first]):
            raise FormatError(f"modes {first} and {mode} are tied, but their sectors differ")
    for axes, _ in symmetry.generators:
        if lacking_images(whole, axes).size:
            raise FormatError(f"the blocks lack some of their images under {axes}")
    if not 1 <= side <= MAX_EXTENT or not _has_few_tiles(whole, side):
        raise FormatError(f"tiles cannot have the side {side}")
    return PackedBlocks(whole, symmetry, side)


def _write_rows(array: Array, starts: Array, row: Array) -> None:
    windows = np.lib.stride_tricks.sliding_window_view(array, len(row), writeable=True)
    windows[starts] = row


def _equal_columns(rows: Array) -> Iterator[tuple[Array, tuple[int, ...]]]:
    """Each distinct column, after the places where it stands."""
    order = np.lexsort(rows)
    changes = np.flatnonzero(np.diff(rows[:, order], axis=1).any(axis=0)) + 1
    for members in np.split(order, changes) if len(order) else ():
        yield members, tuple(rows[:, members[0]].tolist())


_keeping = lru_cache(maxsize=4096)(Symmetry.keeping)


def _stabilizers(grid: Array, symmetry: Symmetry) -> Iterator[tuple[Array, Symmetry]]:
    """The tiles that some elements leave in place, with those elements."""
    ties, alike = symmetry.ties, np.empty_like(grid)
    for mode, row in enumerate(alike):
        for other in range(mode, -1, -1):
            if ties[other] == ties[mode]:
                row[grid[other] == grid[mode]] = other
    for numbers, colours in _equal_columns(alike):
        if fixing := _keeping(symmetry, colours):
            yield numbers, fixing


def _cell_orbits(shape: tuple[int, ...], symmetry: Symmetry) -> tuple[Array, Array, Array]:
    """Each cell takes over the least label among its images. A label's last bit is a sign."""
    cells = math.prod(shape)
    labels = np.arange(0, 2 * cells, 2, dtype=index_dtype(2 * cells)).reshape(shape)
    earlier = None
    while earlier is None or not np.array_equal(labels, earlier):
        earlier = labels
        for axes, sign in symmetry.generators:
            labels = np.minimum(labels, labels.transpose(axes) ^ (sign < 0), order="C")
    is_kept = np.zeros(cells, bool)
    is_kept[labels >> 1] = True
    for axes, sign in symmetry.generators:
        is_kept[labels[labels != labels.transpose(axes) ^ (sign < 0)] >> 1] = False
    least = labels.ravel() >> 1
    signs = (1 - 2 * (labels.ravel() & 1)).astype(np.int8) * is_kept.take(least)
    origins = (np.cumsum(is_kept, dtype=labels.dtype) - 1).take(least)
    return np.flatnonzero(is_kept).astype(labels.dtype), origins, signs
