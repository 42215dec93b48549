"""An assignment's last two loops as a leaf: its streams, and the shape that decides its kind."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fiberfuse.estimation import costs
from fiberfuse.expression.program import Indices
from fiberfuse.job import Job
from fiberfuse.kernels.nest.spec import MOST_MEETING_FIBERS, Leaf, LeafKind, Level, Loop, Stream
from fiberfuse.methods.nest import leaf_kinds
from fiberfuse.methods.nest.cursors import Cursor, Move, Offset, Writer, after_inner, after_outer


class LeafLoop(NamedTuple):
    """A loop without indices runs once."""

    indices: Indices
    extent: int
    moves: dict[Cursor, Move | None]

    def level_of(self, cursor: Cursor | None) -> int:
        move = None if cursor is None else self.moves.get(cursor)
        return -1 if move is None or move.level is None else move.level

    def driver(self, but: Cursor | None = None) -> Cursor | None:
        return next((c for c in self.moves if c is not but and self.level_of(c) >= 0), None)


def build_leaf(
    writer: Writer,
    outer: LeafLoop,
    inner: LeafLoop,
    probed: Cursor | None,
    outermost: bool,
    job: Job,
    octet_cost: Callable[[], float] | None,
) -> Leaf:
    """`octet_cost` is None unless the inner loop's fibers can be padded, to octets or tiles."""

    def parent(cursor: Cursor | None) -> Stream:
        return Stream() if cursor is None else after_outer(cursor.stream, outer.moves.get(cursor))

    def value(cursor: Cursor) -> Stream:
        return after_inner(parent(cursor), inner.moves.get(cursor))

    def written(offset: Offset) -> Stream:
        moves = [offset.move(loop.indices) if loop.indices else None for loop in (outer, inner)]
        return after_inner(after_outer(Stream(slot=offset.slot), moves[0]), moves[1])

    leader, driver = outer.driver(), inner.driver(but=probed)
    movers = [cursor for cursor in writer.cursors if inner.moves.get(cursor) is not None]
    movers.sort(key=lambda cursor: (cursor is not driver, outer.moves.get(cursor) is None))
    others = [cursor for cursor in writer.cursors if cursor not in movers]
    leaf = Leaf(
        kind=LeafKind.GENERAL,
        workspace=writer.workspace,
        outer_level=outer.level_of(leader),
        outer_extent=outer.extent,
        inner_level=inner.level_of(driver),
        inner_extent=inner.extent,
        probed_level=inner.level_of(probed),
        outer_parent=Stream() if leader is None else leader.stream,
        inner_parent=parent(driver),
        probed_parent=parent(probed),
        offset=written(writer.offset),
        key=tuple(map(written, writer.key)),
        fixed_factors=tuple(value(c) for c in others if outer.moves.get(c) is None),
        outer_factors=tuple(value(c) for c in others if outer.moves.get(c) is not None),
        inner_factors=tuple(map(value, movers)),
        outermost=outermost,
    )
    far = [mover.nnz * job.itemsize > costs.CACHE_BYTES / 2 for mover in movers]
    kind = leaf_kinds.cheapest_leaf(_shape_of(leaf, writer, job, octet_cost))[0]
    return leaf._replace(kind=kind, fetches_ahead=any(far[:1]), fetches_others=any(far[1:]))


def _rests(stream: Stream) -> bool:
    return not stream.outer_coordinate and not stream.outer_position


def _shape_of(
    leaf: Leaf, writer: Writer, job: Job, octet_cost: Callable[[], float] | None
) -> leaf_kinds.LeafShape:
    assignment, movers = writer.assignment, leaf.inner_factors
    return leaf_kinds.LeafShape(
        job,
        assignment.multiplies,
        fibers=(leaf.inner_level >= 0) + (leaf.probed_level >= 0),
        movers=len(movers),
        key_step=leaf.key[0].inner_coordinate,
        cell_step=leaf.offset.inner_coordinate,
        workspace=assignment.target.workspace,
        scalar_cells=writer.width == 1,
        tile_cost=assignment.target.tile_cost if octet_cost else math.inf,
        octet_cost=octet_cost,
        probing=assignment.probing,
        short_key=len(leaf.key) == 1,
        narrow_inner=leaf.inner_extent < 2**31,
        narrow_outer=leaf.outer_level < 0 or leaf.outer_extent < 2**31,
        contiguous=all(stream.inner_coordinate == 1 for stream in movers),
        sums_rows=all(map(_rests, (leaf.offset, *leaf.key, *movers[1:])))
        and leaf.outer_extent > 1
        and len(leaf.outer_factors) <= 1,
        single=leaf.inner_extent == leaf.outer_extent == 1
        and not (movers or leaf.outer_factors or leaf.outermost),
    )


def stacked(loop: Loop, levels: Sequence[Level]) -> Loop | Leaf:
    """The loop as the top loop of the leaf that is its body, if that leaf can run one."""
    leaf = loop.body[0]
    if not (
        isinstance(leaf, Leaf)
        and leaf.kind in leaf_kinds.WITH_TOP_LOOP
        and max(len(loop.body), len(loop.levels), len(leaf.outer_factors)) <= 1
        and not leaf.top_extent
    ):
        return loop
    advances = {advance.slot: advance for advance in loop.advances}

    def moved(stream: Stream) -> Stream:
        if loop.levels and stream.slot == levels[loop.levels[0]].slot:
            return stream._replace(slot=0, top_position=stream.scale)
        if stream.slot not in advances:
            return stream
        _, parent, scale, stride = advances[stream.slot]
        return stream._replace(
            slot=parent, scale=stream.scale * scale, top_coordinate=stream.scale * stride
        )

    return leaf._replace(
        top_level=loop.levels[0] if loop.levels else -1,
        top_extent=loop.extent,
        outermost=loop.outermost,
        outer_parent=moved(leaf.outer_parent),
        offset=moved(leaf.offset),
        key=tuple(map(moved, leaf.key)),
        fixed_factors=tuple(map(moved, leaf.fixed_factors)),
        outer_factors=tuple(map(moved, leaf.outer_factors)),
        inner_factors=tuple(map(moved, leaf.inner_factors)),
    )


def with_meetings(loop: Loop, levels: Sequence[Level]) -> Loop:
    """A loop over several fibers that only multiplies their entries, with a leaf for many turns."""
    leaf = loop.body[0]
    if not (
        isinstance(leaf, Leaf)
        and leaf.kind == LeafKind.POINT
        and len(loop.body) == 1
        and 2 <= len(loop.levels) <= MOST_MEETING_FIBERS
    ):
        return loop
    advances = {advance.slot: advance for advance in loop.advances}

    def moved(stream: Stream) -> Stream:
        if stream.slot not in advances:
            return stream
        _, parent, scale, stride = advances[stream.slot]
        return stream._replace(slot=parent, scale=scale, inner_coordinate=stride)

    tensors = {factor.slot: factor.tensor for factor in leaf.fixed_factors}
    slots = [levels[number].slot for number in loop.levels]
    fibers = [Stream(tensors[slot], inner_position=1) for slot in slots]
    others = [factor for factor in leaf.fixed_factors if factor.slot not in slots]
    leaf = leaf._replace(
        kind=LeafKind.MEETINGS,
        offset=moved(leaf.offset),
        key=tuple(map(moved, leaf.key)),
        fixed_factors=tuple([x for x in others if x.slot not in advances]),
        inner_factors=(*fibers, *[moved(x) for x in others if x.slot in advances]),
    )
    return loop._replace(advances=(), body=(leaf,))
