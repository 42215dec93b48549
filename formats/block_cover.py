"""A pattern's entries laid over sectors: the blocks that they touch, and their places in those."""

from collections.abc import Sequence

import numpy as np

from fiberfuse.formats.block_pattern import BlockPattern
from fiberfuse.formats.keys import Array, ranks, sort_words
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.positions import node_count
from fiberfuse.formats.sectors import Sectors
from fiberfuse.formats.stretches import arange, take
from fiberfuse.kernels.index.slices import merge_level, place_level

_ALWAYS_SHORT = 2**16


def is_long(extent: int, nnz: int) -> bool:
    """Whether a table with an item for each coordinate would dwarf the entries."""
    return extent > _ALWAYS_SHORT + 4 * nnz


class Levels:
    """Those of a pattern with entries, as the kernels take them. Lists run in its mode order.

    A long mode is numbered anew by its coordinates that are `used`.
    """

    def __init__(self, pattern: Pattern) -> None:
        self.pattern = pattern
        self.levels: list[tuple[Array | None, Array | None, int]] = []
        self.used: list[Array | None] = []
        for (pos, crd), mode in zip(pattern.levels, pattern.mode_order, strict=True):
            extent, used = pattern.shape[mode], None
            if crd is not None and is_long(extent, pattern.nnz):
                (used,), crd = ranks([crd.astype(np.int64)], [extent])
                extent = len(used)
            self.levels.append((pos, crd, extent))
            self.used.append(used)
        self.sizes = [node_count(pattern, depth + 1) for depth in range(pattern.ndim)]

    def sectors(self, labels: Sequence[Array]) -> list[Sectors]:
        """By mode, from labels by level. A long mode's sectors are runs of coordinates."""
        found = {}
        for mode, own, used in zip(self.pattern.mode_order, labels, self.used, strict=True):
            if used is None:
                found[mode] = Sectors.of_labels(own)
                continue
            breaks = np.flatnonzero((own[1:] != own[:-1]) | (used[1:] != used[:-1] + 1))
            ends = np.array([0, used[0], used[-1] + 1, self.pattern.shape[mode]], np.int64)
            found[mode] = Sectors(np.unique(np.r_[ends, used[breaks] + 1, used[breaks + 1]]))
        return [found[mode] for mode in sorted(found)]

    def _located(self, sectors: Sectors, depth: int) -> tuple[Array, Array]:
        used = self.used[depth]
        return sectors.locate(arange(sectors.extent) if used is None else used)

    def touched(self, sectors: Sequence[Sectors], most: int) -> BlockPattern | None:
        """The blocks that hold an entry, unless they are more than `most`."""
        order, groups, tree = self.pattern.mode_order, np.zeros(1, np.int64), []
        for depth, (level, size) in enumerate(zip(self.levels, self.sizes, strict=True)):
            mode, is_last = sectors[order[depth]], depth == len(order) - 1
            merged = np.empty((min(size, most) if is_last else size, 2), np.int64)
            children = None if is_last else np.empty(size, np.int64)
            by_group = sort_words([groups])[1]
            by_group = arange(len(groups)) if by_group is None else by_group.astype(np.int64)
            labels = self._located(mode, depth)[0]
            count = merge_level(level, by_group, groups, labels, mode.count, merged, children)
            if count < 0:
                return None
            tree.append(merged[:count].T)
            groups = groups if children is None else children
        grid = np.empty((len(order), count), np.int64)
        nodes = arange(count)
        for mode_number, (parents, labels) in zip(order[::-1], tree[::-1], strict=True):
            grid[mode_number], nodes = take(labels, nodes), take(parents, nodes)
        return BlockPattern.of_blocks(sectors, grid, order)[0]

    def positions(self, blocks: BlockPattern) -> Array:
        """Of each entry among the values of blocks that cover them all, in the same mode order."""
        positions = np.empty(self.sizes[-1], np.int64)
        self._place(blocks, positions, None)
        return positions

    def runs(self, blocks: BlockPattern, most: int) -> tuple[Array, Array] | None:
        """The entries that begin runs of `positions`, and their own; None if more than `most`."""
        starts, positions = np.empty((2, most), np.int64)
        count = self._place(blocks, positions, starts)
        return (starts[:count], positions[:count]) if count >= 0 else None

    def _place(self, blocks: BlockPattern, positions: Array, starts: Array | None) -> int:
        nodes = rows = np.zeros(1, np.int64)
        for depth, (level, size) in enumerate(zip(self.levels, self.sizes, strict=True)):
            mode = blocks.sectors[blocks.mode_order[depth]]
            grid = (*blocks.tree.levels[depth], mode.count)
            given = level, grid, nodes, rows, *self._located(mode, depth), mode.sizes
            if depth < blocks.ndim - 1:
                nodes, rows = np.empty((2, size), np.int64)
                place_level(*given, None, nodes, rows, None)
        return place_level(*given, blocks.offsets, None, positions, starts)
