"""The part of a tensor of blocks inside a range on each mode, taken block by block."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fiberfuse.formats.block_pattern import BlockPattern
from fiberfuse.formats.inclusions import Inclusion
from fiberfuse.formats.keys import Array


class BlockPart:
    def __init__(self, whole: BlockPattern, ranges: Sequence[range | None]) -> None:
        self.whole = whole
        self.inclusion = Inclusion.selecting(whole, range(whole.ndim), ranges)
        found, holders = self.inclusion.whole()
        self.pattern, order = BlockPattern.of_blocks(found.sectors, found.grid)
        self.holders = holders if order is None else holders.take(order)

    def take(self, values: Array) -> Array:
        """The part's values, from those of the whole."""
        part = np.empty(self.pattern.nnz, values.dtype)
        for (block, place), view in zip(
            self._places(values), self.pattern.views(part), strict=True
        ):
            view[...] = block[place]
        return part

    def put(self, values: Array, part: Array) -> None:
        for (block, place), view in zip(
            self._places(values), self.pattern.views(part), strict=True
        ):
            block[place] = view

    def _places(self, values: Array) -> Iterator[tuple[Array, Any]]:
        """For each block of the part: the block that holds it, and a subscript into that."""
        blocks = list(self.whole.views(values))
        members = [
            [None] * sectors.count if places is None else np.split(places, sectors.starts[1:-1])
            for sectors, places in zip(self.pattern.sectors, self.inclusion.places, strict=True)
        ]
        for holder, numbers in zip(
            self.holders.tolist(), self.pattern.grid.T.tolist(), strict=True
        ):
            block = blocks[holder]
            chosen = [own[number] for own, number in zip(members, numbers, strict=True)]
            if all(x is None or x[-1] - x[0] == len(x) - 1 for x in chosen):
                yield (
                    block,
                    tuple(slice(None) if x is None else slice(x[0], x[-1] + 1) for x in chosen),
                )
            else:
                pairs = zip(chosen, block.shape, strict=True)
                yield block, np.ix_(*(np.arange(n) if x is None else x for x, n in pairs))
