"""The operands of a round: for each of its tiles, one row of a source."""

from __future__ import annotations

import numpy as np

from fiberfuse.formats.block_pattern import BlockPattern
from fiberfuse.formats.inclusions import Inclusion
from fiberfuse.formats.keys import Array
from fiberfuse.formats.positions import spans
from fiberfuse.formats.sectors import Sectors, starts_of
from fiberfuse.formats.tensor import SparseTensor, wrap
from fiberfuse.operands import Operand


def in_rows(blocks: BlockPattern, leading: int) -> BlockPattern:
    """The same cells, so that the values at each point of the leading modes follow each other."""
    sectors = [Sectors(np.arange(extent + 1)) for extent in blocks.shape[:leading]]
    inclusion = Inclusion(blocks, [*sectors, *blocks.sectors[leading:]])
    return BlockPattern.of_blocks(inclusion.sectors, inclusion.whole()[0].grid)[0]


class Rows:
    """Of an array, or of a tensor whose pattern is `in_rows`."""

    def __init__(self, source: Operand, leading: int) -> None:
        self.source, self.leading = source, leading
        self.blocks = source.pattern if isinstance(source, SparseTensor) else None
        if isinstance(self.blocks, BlockPattern) and leading:
            self.keys = np.ravel_multi_index(
                tuple(self.blocks.grid[:leading]), source.shape[:leading]
            )

    def bounds(self, points: Array) -> tuple[Array, Array]:
        """The first block of each row, and that after its last."""
        keys = np.ravel_multi_index(tuple(points), self.source.shape[: self.leading])
        return self.keys.searchsorted(keys), self.keys.searchsorted(keys, "right")

    @property
    def has_single_blocks(self) -> bool:
        return self.blocks is None or not self.leading or bool((np.diff(self.keys) > 0).all())

    def pattern(self, points: Array, runs: Array) -> BlockPattern | None:
        """Each of the `runs` of points is a sector, which takes rows of a single block."""
        if not (isinstance(self.blocks, BlockPattern) and self.leading):
            return None
        firsts, ends = self.bounds(points[:, starts_of(runs)[:-1]])
        rest = self.blocks.grid[self.leading :, spans(firsts, ends - firsts)]
        grid = np.vstack([np.repeat(np.arange(len(runs)), ends - firsts), rest])
        return BlockPattern([Sectors.of_sizes(runs), *self.blocks.sectors[self.leading :]], grid)

    def at(self, points: Array, pattern: BlockPattern | None) -> Operand:
        source = self.source
        if not self.leading:
            return source
        if isinstance(source, np.ndarray):
            return np.asarray(source[tuple(points)])
        assert pattern is not None and isinstance(self.blocks, BlockPattern)
        starts, ends = (self.blocks.offsets.take(x).tolist() for x in self.bounds(points))
        rows = [source.data[start:end] for start, end in zip(starts, ends, strict=True)]
        return wrap(pattern, rows[0] if len(rows) == 1 else np.concatenate(rows))
