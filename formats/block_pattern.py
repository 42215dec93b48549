"""Where the entries of a tensor in the "blocks" layout are: dense blocks on a sparse grid."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from fiberfuse.errors import FormatError
from fiberfuse.formats.keys import Array, Word, pack, sort_words, word_weights
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.sectors import Sectors, checked_sectors
from fiberfuse.kernels.index.block_cells import sum_cells
from fiberfuse.kernels.index.block_tables import cells, looked_up, nested_strides
from fiberfuse.kernels.index.levels import find_unsorted_entry
from fiberfuse.kernels.index.runs import starts_of
from fiberfuse.runtime.lazy import computed_once

MOST_CELLS = 2**62
_PICKLE_VERSION = 1


class BlockPattern:
    """Block b has every cell whose coordinate on mode m lies in sector `grid[m, b]`.

    Blocks are distinct and sorted in `mode_order`. Their values follow each other, and within a
    block the modes run in `mode_order` too, the last one fastest. The arrays are int64, our own
    and never changed. Nothing here is checked.
    """

    borrowed = False  # the arrays are small, so they are copied out of a foreign buffer

    def __init__(
        self, sectors: Sequence[Sectors], grid: Array, mode_order: tuple[int, ...] | None = None
    ) -> None:
        self.sectors, self.grid = tuple(sectors), grid
        self.shape = tuple([mode.extent for mode in self.sectors])
        self.ndim, self.count = len(grid), int(grid.shape[1])
        self.mode_order = tuple(range(self.ndim)) if mode_order is None else mode_order

    @staticmethod
    def of_blocks(
        sectors: Sequence[Sectors], grid: Array, mode_order: tuple[int, ...] | None = None
    ) -> tuple[BlockPattern, Array | None]:
        """From distinct blocks in any order. Block b is the given `order[b]`, or b if None."""
        modes = tuple(range(len(grid))) if mode_order is None else mode_order
        words = pack([grid[m] for m in modes], [sectors[m].count for m in modes], grid.shape[1])
        order = sort_words(words)[1]
        grid = grid if order is None else grid.take(order, axis=1)
        return BlockPattern(sectors, grid, modes), order

    @computed_once
    def sizes(self) -> Array:
        """Each block's extent on each mode, laid out as `grid` is."""
        return looked_up(self.grid, [mode.sizes for mode in self.sectors])

    @computed_once
    def offsets(self) -> Array:
        """Where each block's values begin, and then where the last one's end."""
        sizes = looked_up(self.grid, [mode.sizes for mode in self.sectors])  # which are not kept
        return starts_of(cells(sizes, range(self.ndim)))

    @computed_once
    def strides(self) -> Array:
        """Of each block on each mode, in values."""
        return nested_strides(self.sizes, [(self.mode_order, None)])

    @computed_once
    def nnz(self) -> int:
        return int(self.offsets[-1])

    @property
    def arrays(self) -> list[Array]:
        """The index arrays that bytes hold."""
        parts = [(self.sectors[m].starts, self.sectors[m].members) for m in self.mode_order]
        return [*(a for part in parts for a in part if a is not None), self.grid.ravel()]

    @property
    def nbytes(self) -> int:
        return self.grid.nbytes + 8 * self.count + sum(mode.nbytes for mode in self.sectors)

    @computed_once
    def fingerprint(self) -> bytes:
        """A cryptographic hash, equal for equal sectors, grid and mode order."""
        digest = hashlib.sha256(repr(("blocks", self.mode_order, self.count)).encode())
        for mode in self.sectors:
            digest.update(mode.fingerprint)
        digest.update(self.grid.tobytes())
        return digest.digest()

    @property
    def glance(self) -> bytes:
        """As a `Pattern` has these. Reading all of the blocks' description costs little."""
        return self.fingerprint

    size_class = glance

    def permuted(self, axes: Sequence[int]) -> BlockPattern:
        """The pattern whose mode k is our mode `axes[k]`. Values keep their order."""
        order = tuple([axes.index(mode) for mode in self.mode_order])
        return BlockPattern([self.sectors[axis] for axis in axes], self.grid[list(axes)], order)

    def owned(self) -> BlockPattern:
        return self

    def views(self, data: Array) -> Iterator[Array]:
        """Each block's values, with one axis for each mode."""
        axes = [self.mode_order.index(mode) for mode in range(self.ndim)]
        shapes, offsets = self.sizes[list(self.mode_order)].T.tolist(), self.offsets.tolist()
        for shape, start, stop in zip(shapes, offsets, offsets[1:], strict=False):
            yield data[start:stop].reshape(shape).transpose(axes)

    def places(self) -> Iterator[tuple[Array, ...]]:
        """Each block's coordinates on each mode."""
        for numbers in self.grid.T.tolist():
            yield tuple(
                mode.coordinates(np.arange(mode.starts[number], mode.starts[number + 1]))
                for mode, number in zip(self.sectors, numbers, strict=True)
            )

    @property
    def coords(self) -> Word:
        """One read-only row for each mode, lined up with the values, and so not sorted."""
        coords = np.empty((self.ndim, self.nnz), np.int64)
        for mode, weights in enumerate(np.eye(self.ndim, dtype=np.int64).tolist()):
            coords[mode] = self.keys(weights)
        coords.setflags(write=False)
        return coords

    def words(self, modes: Sequence[int]) -> list[Word]:
        """The coordinates of the given modes, packed in that order."""
        return [self.keys(weights) for weights in word_weights(self.shape, modes)]

    def keys(self, weights: Sequence[int]) -> Array:
        """For each stored value, the sum over the modes of coordinate * weight."""
        return self.key_sums(weights).of()

    def key_sums(self, weights: Sequence[int]) -> CellSums:
        steps = np.repeat(np.array(weights, np.int64)[:, None], self.count, axis=1)
        tables = [mode.members for mode in self.sectors]
        return CellSums(self, np.zeros(self.count, np.int64), steps, tables)

    def cell_sums(self, bases: Array, steps: Array, tables: Sequence[Array | None]) -> Array:
        """All of `CellSums`."""
        return CellSums(self, bases, steps, tables).of()

    @computed_once
    def tree(self) -> Pattern:
        """The grid as compressed levels, with an entry for each block."""
        counts, order = [mode.count for mode in self.sectors], self.mode_order
        words = pack([self.grid[m] for m in order], [counts[m] for m in order], self.count)
        return Pattern.from_sorted_words(counts, order, words, [False] * self.ndim)

    def locate(self, point: tuple[int, ...]) -> int:
        """The position of the value at a point inside the shape, or -1 if it is absent."""
        found = [mode.locate_one(at) for mode, at in zip(self.sectors, point, strict=True)]
        block, position = self.tree.locate(tuple([sector for sector, _ in found])), 0
        if block < 0:
            return -1
        for mode in self.mode_order:
            sector, place = found[mode]
            position = position * int(self.sectors[mode].sizes[sector]) + place
        return int(self.offsets[block] + position)

    def __reduce__(self) -> tuple[Any, ...]:
        parts = [(mode.starts, mode.members) for mode in self.sectors]
        return _unpickle, (_PICKLE_VERSION, parts, self.grid, self.mode_order)


class CellSums:
    """For each stored value, `bases[b]` plus the sum over the modes of steps[m, b] * t.

    t is the item of `tables[m]` at the coordinate's place among the mode's members, or that
    place itself where there is no table.
    """

    def __init__(
        self, pattern: BlockPattern, bases: Array, steps: Array, tables: Sequence[Array | None]
    ) -> None:
        def plain(array: Array) -> Array:
            return np.ascontiguousarray(array, np.int64)

        self._offsets, self._bases = pattern.offsets, plain(bases)
        self._modes = []
        for mode in pattern.mode_order:
            arrays = pattern.grid[mode], pattern.sectors[mode].starts, steps[mode]
            row, starts, step = map(plain, arrays)
            table = tables[mode]
            self._modes.append((row, starts, step, None if table is None else plain(table)))

    @staticmethod
    def within(
        part: BlockPattern, bases: Array, strides: Array, places: Sequence[Array | None]
    ) -> CellSums:
        """Positions in strided boxes, one for each block. `places` is as in `Inclusion`."""
        for sectors, row, stride, table in zip(
            part.sectors, part.grid, strides, places, strict=True
        ):
            if table is None:
                bases = bases - sectors.starts.take(row) * stride
        return CellSums(part, bases, strides, places)

    def of(self, part: slice | None = None) -> Array:
        start, stop = (0, int(self._offsets[-1])) if part is None else (part.start, part.stop)
        if not self._modes:
            return self._bases[start:stop].copy()
        sums = np.empty(stop - start, np.int64)
        if start < stop:
            block = int(self._offsets.searchsorted(start, "right")) - 1
            sum_cells(self._modes, self._offsets, self._bases, block, start, sums)
        return sums


def cell_count(sectors: Sequence[Sectors], grid: Array) -> float:
    """Of some blocks, roughly but without overflow."""
    cells = np.ones(grid.shape[1])
    for mode, row in zip(sectors, grid, strict=True):
        cells = np.minimum(cells * mode.sizes.take(row), 2.0**100)
    return float(cells.sum())


def checked_blocks(
    parts: Sequence[tuple[Array, Array | None]], grid: Array, mode_order: tuple[int, ...]
) -> BlockPattern:
    """A copy of stored arrays, if they keep every invariant. A mode's part is its `Sectors`'."""
    sectors = [checked_sectors(*part, mode) for mode, part in enumerate(parts)]
    grid, modes = np.array(grid, np.int64, order="C"), list(range(len(sectors)))
    if grid.ndim != 2 or len(grid) != len(modes) or sorted(mode_order) != modes:
        raise FormatError(f"the grid or mode order of the blocks does not have {len(modes)} modes")
    for mode, row in enumerate(grid):
        # Read without a sign, a negative number is above every count.
        if len(row) and int(row.view(np.uint64).max()) >= sectors[mode].count:
            raise FormatError(f"a block names a sector that mode {mode} does not have")
    if (block := find_unsorted_entry(grid, mode_order)) >= 0:
        raise FormatError(f"block {block} is out of order, or repeats the one before it")
    if cell_count(sectors, grid) > MOST_CELLS:
        raise FormatError("the blocks hold more than 2**62 values")
    return BlockPattern(sectors, grid, mode_order)


def _unpickle(version: int, *state: Any) -> BlockPattern:
    # Stored pickles refer to this function by name.
    if version != _PICKLE_VERSION:
        raise FormatError(
            f"the pickled blocks have version {version}, and this fiberfuse reads version "
            f"{_PICKLE_VERSION}; upgrade fiberfuse"
        )
    return checked_blocks(*state)


AnyPattern: TypeAlias = Pattern | BlockPattern
AnyContent: TypeAlias = tuple[AnyPattern, Array]
BlockContent: TypeAlias = tuple[BlockPattern, Array]
