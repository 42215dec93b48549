"""The independent blocks of sparse matrices that share one dimension."""

from collections.abc import Sequence

import numpy as np

from fiberfuse.formats.keys import Array
from fiberfuse.formats.stretches import put, take
from fiberfuse.kernels.index import joins


def find_blocks(
    shared_count: int, matrices: Sequence[tuple[Array, Array]]
) -> tuple[Array, list[Array]]:
    """Number the blocks. Two shared coordinates are in one block if an entry of each has the same
    other coordinate in some matrix.

    Each matrix is (shared, other), the coordinates of its entries, with every other coordinate
    from 0 up in use. Gives the block of each shared coordinate, and of each other one by matrix.
    """
    roots = np.arange(shared_count, dtype=np.int64)
    counts = [int(other.max()) + 1 for _, other in matrices]
    for (shared, other), count in zip(matrices, counts, strict=True):
        joins.connect(roots, shared, other, count)
    block_of_shared = (np.cumsum(roots == np.arange(shared_count)) - 1).take(roots)
    blocks_of_others = []
    for (shared, other), count in zip(matrices, counts, strict=True):
        member = np.empty(count, shared.dtype)
        put(member, other, shared)
        blocks_of_others.append(take(block_of_shared, member))
    return block_of_shared, blocks_of_others
