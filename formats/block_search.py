"""Finding the blocks in a pattern of entries."""

import numpy as np

from fiberfuse.formats.block_pattern import BlockContent, BlockPattern
from fiberfuse.formats.keys import Array, pack, ranks, unpack
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.sectors import Sectors


def into_blocks(pattern: Pattern, data: Array) -> BlockContent:
    """The same tensor in blocks, with the same mode order."""
    sectors = []
    for mode, extent in enumerate(pattern.shape):
        others = [other for other in range(pattern.ndim) if other != mode]
        rests, rest = ranks(pattern.words(others), [pattern.shape[m] for m in others])
        marks = np.random.default_rng(0).integers(2**62, size=len(rests[0]))
        labels = np.zeros(extent, np.int64)
        np.add.at(labels, pattern.coords[mode], marks.take(rest))
        sectors.append(Sectors.of_labels(labels))
    order = pattern.mode_order
    located = [mode.locate(row) for mode, row in zip(sectors, pattern.coords, strict=True)]
    counts = [sectors[mode].count for mode in order]
    words, numbers = ranks(pack([located[m][0] for m in order], counts, pattern.nnz), counts)
    grid = unpack(words, counts)[[order.index(mode) for mode in range(pattern.ndim)]]
    blocks = BlockPattern(sectors, grid, order)
    positions = blocks.offsets.take(numbers)
    for (_, places), strides in zip(located, blocks.strides, strict=True):
        positions += places * strides.take(numbers)
    values = np.zeros(blocks.nnz, data.dtype)
    values[positions] = data
    return blocks, values
