"""Where the entries of a tensor in the "blocks" layout are: dense blocks on a sparse grid."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from fiberfuse.formats.keys import Array, Word, pack, sort_words, word_weights
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.sectors import Sectors, starts_of
from fiberfuse.runtime.lazy import computed_once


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
        self.ndim, self.count = grid.shape
        self.mode_order = tuple(range(self.ndim)) if mode_order is None else mode_order

    @staticmethod
    def of_blocks(sectors: Sequence[Sectors], grid: Array) -> tuple[BlockPattern, Array | None]:
        """From distinct blocks in any order. Block b is the given `order[b]`, or b if None."""
        order = sort_words(pack(list(grid), [mode.count for mode in sectors], grid.shape[1]))[1]
        return BlockPattern(sectors, grid if order is None else grid.take(order, axis=1)), order

    @computed_once
    def sizes(self) -> Array:
        """Each block's extent on each mode, laid out as `grid` is."""
        sizes = np.empty_like(self.grid)
        for mode, numbers, row in zip(self.sectors, self.grid, sizes, strict=True):
            mode.sizes.take(numbers, out=row)
        return sizes

    @computed_once
    def offsets(self) -> Array:
        """Where each block's values begin, and then where the last one's end."""
        return starts_of(self.sizes.prod(axis=0))

    @computed_once
    def strides(self) -> Array:
        """Of each block on each mode, in values."""
        strides, stride = np.empty_like(self.grid), np.ones(self.count, np.int64)
        for mode in reversed(self.mode_order):
            strides[mode] = stride
            stride = stride * self.sizes[mode]
        return strides

    @computed_once
    def nnz(self) -> int:
        return int(self.offsets[-1])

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
        steps = np.broadcast_to(np.array(weights, np.int64)[:, None], self.grid.shape)
        tables = [mode.members for mode in self.sectors]
        return self.cell_sums(np.zeros(self.count, np.int64), steps, tables)

    def cell_sums(self, bases: Array, steps: Array, tables: Sequence[Array | None]) -> Array:
        """For each stored value, `bases[b]` plus the sum over the modes of steps[m, b] * t.

        t is the item of `tables[m]` at the coordinate's place among the mode's members, or that
        place itself where there is no table.
        """
        sums, blocks = bases, np.arange(self.count)
        for mode in self.mode_order:
            counts = self.sizes[mode].take(blocks)
            firsts = self.sectors[mode].starts.take(self.grid[mode]).take(blocks)
            blocks = np.repeat(blocks, counts)
            places = np.arange(len(blocks)) + np.repeat(firsts - starts_of(counts)[:-1], counts)
            table = tables[mode]
            items = places if table is None else table.take(places)
            sums = np.repeat(sums, counts) + items * steps[mode].take(blocks)
        return sums


BlockContent: TypeAlias = tuple[BlockPattern, Array]
AnyPattern: TypeAlias = Pattern | BlockPattern
