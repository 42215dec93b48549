"""Ordering a large gather so that both its reads and its writes use whole cache lines."""

from __future__ import annotations

import numpy as np

from fiberfuse.formats.keys import Array, sort_words

_SMALLEST = 2**18  # values; fewer stay in the cache anyway
_BLOCK_BITS = 15  # so many values fit the second cache
_LINE_BITS = 3  # a cache line holds eight doubles


def _lines_per_value(positions: Array) -> float:
    return len(np.unique(positions >> _LINE_BITS)) / max(len(positions), 1)


def blocked_order(origins: Array) -> Array | None:
    """The places of a transposing gather, taken one block of its source after another.

    None if the gather reads well as it is, or would write no better than it now reads.
    """
    middle = len(origins) // 2
    if len(origins) < _SMALLEST or _lines_per_value(origins[middle : middle + 2048]) < 0.5:
        return None
    blocks = origins >> _BLOCK_BITS
    if _lines_per_value(np.flatnonzero(blocks == blocks[middle])) > 0.3:
        return None
    blocks = blocks.astype(np.int64) - blocks.min()
    return sort_words([blocks])[1]
