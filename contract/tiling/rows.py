"""The operands of a tile: one row of each source, where it lies."""

from __future__ import annotations

import math

import numpy as np

from fiberfuse.estimation.grids import one_block
from fiberfuse.formats.block_pattern import BlockPattern
from fiberfuse.formats.inclusions import Inclusion
from fiberfuse.formats.keys import Array
from fiberfuse.formats.sectors import Sectors
from fiberfuse.formats.tensor import SparseTensor, wrap
from fiberfuse.kernels.index.runs import spans
from fiberfuse.operands import Operand
from fiberfuse.recording.stored import row_major_strides
from fiberfuse.tiling.programs import Slots


def in_rows(blocks: BlockPattern, leading: int) -> BlockPattern:
    """The same cells, so that the values at each point of the leading modes follow each other."""
    sectors = [Sectors(np.arange(extent + 1)) for extent in blocks.shape[:leading]]
    inclusion = Inclusion(blocks, [*sectors, *blocks.sectors[leading:]])
    return BlockPattern.of_blocks(inclusion.sectors, inclusion.whole()[0].grid)[0]


class Rows:
    """Of an array, or of a tensor whose pattern is `in_rows`. Tiles are given by their points."""

    def __init__(self, source: Operand, slots: Slots) -> None:
        self.slots, leading = list(slots), len(slots)
        self.weights = np.array(row_major_strides(source.shape[:leading]), np.int64)
        self.keys: Array | None = None  # of each block's row
        if isinstance(source, SparseTensor):
            assert isinstance(source.pattern, BlockPattern)
            self.values, self.blocks = source.data, source.pattern
            self.keys = self.weights @ self.blocks.grid[:leading]
        else:
            self.values, self.blocks = np.ravel(source), one_block(source.shape)

    def starts(self, points: Array) -> Array:
        """Among the `values`."""
        keys: Array = self.weights @ points[self.slots]
        if self.keys is None:
            return keys * math.prod(self.blocks.shape[len(self.slots) :])
        return self.blocks.offsets.take(self.keys.searchsorted(keys))

    def pattern(self, points: Array) -> BlockPattern:
        """Of these tiles' rows one after another, with a first mode that has a sector for each."""
        count, leading = points.shape[1], len(self.slots)
        firsts, ends = np.zeros(count, np.int64), np.ones(count, np.int64)
        if self.keys is not None:
            keys = self.weights @ points[self.slots]
            firsts, ends = self.keys.searchsorted(keys), self.keys.searchsorted(keys, "right")
        rest = self.blocks.grid[leading:, spans(firsts, ends - firsts)]
        grid = np.vstack([np.repeat(np.arange(count), ends - firsts), rest])
        return BlockPattern([Sectors(np.arange(count + 1)), *self.blocks.sectors[leading:]], grid)

    def at(self, point: Array, pattern: BlockPattern) -> SparseTensor:
        (start,) = self.starts(point)
        return wrap(pattern, self.values[start : start + pattern.nnz])
