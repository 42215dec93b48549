"""What the independent blocks of a factor, as under a symmetry, say about a product."""

from __future__ import annotations

import math
from collections.abc import Collection

from fiberfuse.estimation import costs, sizes
from fiberfuse.estimation.sizes import Size
from fiberfuse.estimation.statistics import PatternStatistics
from fiberfuse.estimation.trees import Tree

_MOST_CONNECTED_ENTRIES = 2**18  # beyond, connecting them is felt in a first call
_CONNECTING_BYTES = 32  # for each entry
_BLOCK_INTENSITY = 6  # multiplies for each entry; with fewer, finding the blocks would not pay


def block_count(
    left: Tree, right: Tree, kept: Collection[str], memory_limit: float
) -> float | None:
    """Into how many independent blocks the product falls, if a factor's pattern shows that."""
    blocks = None
    for factor, other in sorted(((left, right), (right, left)), key=lambda pair: pair[0].size.nnz):
        leaf, size, shared = factor.leaf, factor.size, other.size.spreads
        if size.dense or not size.nnz:
            return 1.0
        if (
            leaf
            and isinstance(leaf.statistics, PatternStatistics)
            and size.nnz * _CONNECTING_BYTES <= memory_limit
            and (blocks is None or (blocks > 1 and size.nnz <= _MOST_CONNECTED_ENTRIES))
        ):
            outer = tuple(mode for mode, i in enumerate(leaf.indices) if i in kept)
            inner = tuple(mode for mode, i in enumerate(leaf.indices) if i in shared)
            blocks = min(blocks or math.inf, leaf.statistics.block_count(outer, inner))
        elif blocks is not None:
            # Taken to share the first factor's blocks if it has about the entries that fill them.
            cells = sizes.projected_nnz(size, kept) * sizes.projected_nnz(size, shared)
            blocks = min(blocks, cells / size.nnz) if cells <= 4 * blocks * size.nnz else 1.0
    return blocks and max(blocks, 1.0)


def block_limit(
    left: Tree, right: Tree, result: Size, pairs: float, memory_limit: float, frugal: bool
) -> float | None:
    """Symmetry lets far fewer rows meet each column than independent entries would."""
    if result.dense or pairs < _BLOCK_INTENSITY * (left.size.nnz + right.size.nnz):
        return None
    known = min((child.size.nnz for child in (left, right) if child.leaf), default=0.0)
    if known > _MOST_CONNECTED_ENTRIES and (frugal or pairs < known * costs.BLOCK_SETUP):
        return None
    blocks = block_count(left, right, result.spreads, memory_limit)
    if blocks is None:
        return None
    rows, columns = (sizes.projected_nnz(child.size, result.spreads) for child in (left, right))
    # Blocks with a hub are far from square: more multiplies than the average block's depth can
    # give one entry must have gone to other entries.
    depth = sizes.projected_nnz(left.size, right.size.spreads) / blocks
    return min(result.nnz, max(rows * columns / blocks, pairs / max(2 * depth, 1.0)))
