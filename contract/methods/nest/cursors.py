"""What a nest reads and writes, followed loop by loop while the nest is being lowered."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from fiberfuse.estimation.statistics import Statistics
from fiberfuse.expression.program import Indices
from fiberfuse.kernels.nest.spec import LeafKind, Stream
from fiberfuse.methods.nest.assignments import Assignment, Read
from fiberfuse.methods.nest.multiway import restricted
from fiberfuse.recording.stored import Dense, Sparse, Stored, key_weights, row_major_strides


class Move(NamedTuple):
    """How one loop moves a position: through a compressed level, or to position * scale +
    coordinate * stride."""

    level: int | None = None
    scale: int = 1
    stride: int = 0


def after_outer(stream: Stream, move: Move | None) -> Stream:
    if move is None:
        return stream
    if move.level is not None:
        return Stream(stream.tensor, outer_position=1)
    return stream._replace(scale=move.scale, outer_coordinate=move.stride)


def after_inner(stream: Stream, move: Move | None) -> Stream:
    if move is None:
        return stream
    if move.level is not None:
        return Stream(stream.tensor, inner_position=1)
    return stream._replace(
        scale=stream.scale * move.scale,
        outer_coordinate=stream.outer_coordinate * move.scale,
        outer_position=stream.outer_position * move.scale,
        inner_coordinate=move.stride,
    )


class Offset:
    """A sum of coordinates times strides: a word of a key, or a place in a cell."""

    def __init__(self, strides: Mapping[str, int]) -> None:
        self.strides = strides
        self.slot = 0

    def merges(self, outer: str, inner: str, extent: int) -> bool:
        return self.strides.get(outer, 0) == self.strides.get(inner, 0) * extent

    def move(self, loop: Indices) -> Move | None:
        return Move(stride=self.strides[loop[-1]]) if loop[-1] in self.strides else None


class Cursor:
    """One factor: a stored tensor, of which so much is `known`, or a producer's workspace."""

    def __init__(
        self,
        read: Read,
        loops: Indices,
        source: Stored | Writer,
        number: int,
        known: Statistics | None = None,
    ) -> None:
        self.tree, self.source, self.known = read.tree, source, known
        self.number = number  # of the tensor
        self.nnz = read.tree.size.nnz if known is None else known.nnz
        self.slot = 0
        self.depth = 0  # the loops entered when it last moved
        self.waiting = list(restricted(loops, read.tree))
        self.levels: list[tuple[Indices, int | None]] = []  # a level's number, if compressed
        self.fibers = 1.0  # at the last level so far
        if isinstance(source, Writer):
            target = source.assignment.target
            del self.waiting[: target.depth]
            self.depth = target.depth
            self.full = frozenset(target.indices[target.keyed :])
        elif isinstance(source, Dense):
            self.full = frozenset(source.indices)
        else:
            self.full = frozenset(i for i, spread in read.tree.size.spreads.items() if spread.full)

    @property
    def stream(self) -> Stream:
        return Stream(self.number, self.slot)

    def holds(self, index: str) -> bool:
        return index in self.waiting

    def merges(self, outer: str, inner: str, extent: int) -> bool:
        if not self.holds(outer) or not self.holds(inner):
            return self.holds(outer) == self.holds(inner)
        if isinstance(self.source, Dense):
            strides = self.source.stride_of
            return strides[outer] == strides[inner] * extent
        if isinstance(self.source, Writer) and len(self.source.key) > 1:
            return False
        return (outer in self.full) == (inner in self.full)

    def starts_dense(self, loop: Indices) -> bool:
        """Whether the loop would be its first level, which is stored dense."""
        if self.levels or not isinstance(self.source, Sparse):
            return False
        pattern = self.source.pattern
        return pattern.dense[0] and loop == (self.source.indices[pattern.mode_order[0]],)

    def may_be_dense(self, loop: Indices) -> bool:
        """A dense level with gaps needs a compressed one below it, to show them as empty."""
        later = self.waiting[len(loop) :]
        return isinstance(self.source, Sparse) and not self.full.issuperset(later)


class Writer:
    """One assignment of a nest: its cursors, its workspace, and the slots of its key and offset."""

    def __init__(self, assignment: Assignment, workspace: int, extents: Mapping[str, int]) -> None:
        self.assignment = assignment
        self.workspace = workspace
        self.cursors: list[Cursor] = []
        indices, depth, keyed, *_ = assignment.target
        self.key_extents = [extents[index] for index in indices[depth:keyed]]
        self.key = [Offset(weights) for weights in key_weights(indices[depth:keyed], extents)]
        cell = [extents[index] for index in indices[keyed:]]
        self.offset = Offset(dict(zip(indices[keyed:], row_major_strides(cell), strict=True)))
        self.width = math.prod(cell)
        self.first_level = 0
        self.tiled = -1, 0  # the level, and more than the number of its fibers
        self.leaf: tuple[LeafKind, Indices, Indices] = LeafKind.POINT, (), ()  # with its loops

    def producers(self) -> list[Writer]:
        return [cursor.source for cursor in self.cursors if isinstance(cursor.source, Writer)]

    def sharing(self, depth: int) -> list[Writer]:
        """This assignment and the fused ones that still share its loops after `depth` of them."""
        deeper = [p for p in self.producers() if p.assignment.target.depth > depth]
        return [self, *(member for producer in deeper for member in producer.sharing(depth))]
