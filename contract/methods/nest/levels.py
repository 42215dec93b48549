"""The shape of a nest's levels: which indices merge into one, and which levels are compressed."""

from __future__ import annotations

import math
from collections.abc import Mapping

from fiberfuse.expression.program import Indices
from fiberfuse.methods.nest.cursors import Cursor, Offset
from fiberfuse.methods.nest.loops import fits_dense_level
from fiberfuse.methods.nest.multiway import LONGEST_MERGED_LOOP
from fiberfuse.recording.stored import Sparse


def merged_loops(
    extents: Mapping[str, int],
    order: Indices,
    depth: int,
    openings: set[int],
    cursors: list[Cursor],
    offsets: list[Offset],
) -> list[Indices]:
    """Indices that travel together in everything that is read or written run as one loop."""
    loops: list[Indices] = []
    for position, index in enumerate(order, start=depth):
        extent = extents[index]
        if (
            loops
            and position not in openings
            and math.prod(map(extents.__getitem__, loops[-1])) * extent <= LONGEST_MERGED_LOOP
            and all(user.merges(loops[-1][-1], index, extent) for user in cursors)
            and all(offset.merges(loops[-1][-1], index, extent) for offset in offsets)
        ):
            loops[-1] += (index,)
        else:
            loops.append((index,))
    if depth == 0 and len(loops) == 1 and len(order) > 1:
        return [order[:1], order[1:]]  # threads need an outer loop
    return loops


def compressed_cursors(
    cursors: list[Cursor], loop: Indices, extent: int, later: Indices
) -> list[Cursor]:
    """The cursors whose level at this loop is compressed. The others are indexed directly."""
    sparse = [c for c in cursors if c.holds(loop[0]) and loop[0] not in c.full]
    fill = {
        cursor: fibers_after(cursor, loop, extent) / cursor.fibers / extent for cursor in sparse
    }
    sparse.sort(key=lambda cursor: (cursor.may_be_dense(loop), fill[cursor]))
    kept: list[Cursor] = []
    for cursor in sparse:
        # Gaps in a dense level show one loop later, which costs little if that is the next.
        if not (
            cursor.may_be_dense(loop)
            and fits_dense_level(cursor.fibers * extent, cursor.nnz)
            and (
                (fill[cursor] >= 0.5 and (len(sparse) > 1 or cursor.starts_dense(loop)))
                or (kept and any(map(cursor.holds, later[:1])))
            )
        ):
            kept.append(cursor)
    return kept


def fibers_after(cursor: Cursor, loop: Indices, extent: int) -> float:
    source = cursor.source
    if not isinstance(source, Sparse) or not cursor.may_be_dense(loop):
        return float(min(cursor.nnz, cursor.fibers * extent))
    bound = [*(index for level, _ in cursor.levels for index in level), *loop]
    assert cursor.known is not None
    return cursor.known.distinct(tuple(map(source.indices.index, bound)))
