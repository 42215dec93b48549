"""From a scheduled assignment and the real patterns to the nest that the executor runs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial

from fiberfuse.estimation.statistics import octet_fill
from fiberfuse.estimation.trees import Tree
from fiberfuse.expression.program import Indices
from fiberfuse.kernels.nest.spec import (
    Advance,
    Emit,
    Leaf,
    LeafKind,
    Level,
    Loop,
    NestSpec,
    Node,
    Produce,
    Workspace,
    WorkspaceKind,
)
from fiberfuse.methods.nest import leaf_kinds
from fiberfuse.methods.nest.assignments import Assignment
from fiberfuse.methods.nest.binding import Input, Lowered, view_of
from fiberfuse.methods.nest.cursors import Cursor, Move, Offset, Writer
from fiberfuse.methods.nest.leaves import LeafLoop, build_leaf, stacked, with_meetings
from fiberfuse.methods.nest.levels import compressed_cursors, fibers_after, merged_loops
from fiberfuse.methods.nest.long_sums import Sums
from fiberfuse.methods.nest.loops import fits_table
from fiberfuse.methods.nest.multiway import restricted
from fiberfuse.methods.nest.views import Octets, View, build_octets
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.stored import Dense, Sparse, Stored, key_weights
from fiberfuse.recording.strided import record_copy

_TABLE_BYTES = 64  # for each coordinate: a thread has a table for each level, and workspaces
_MOST_PADDED_ENTRIES = 2**27  # fibers and padded values are numbered in 32 bits


class Lowering:
    """`stored` gets the copies of arrays that the nest reads in their place."""

    def __init__(
        self,
        recorder: Recorder,
        assignment: Assignment,
        stored: dict[Tree, Stored],
        extents: Mapping[str, int],
    ) -> None:
        self.recorder = recorder
        self.stored = stored
        self.rough = recorder.job.in_order is not None  # no pattern may bear on the nest
        self.extents = extents
        self.work = sum(max(s.multiplies, s.cost) for s in assignment.assignments())
        self.operand_count = sum(
            read.producer is None for nested in assignment.assignments() for read in nested.reads
        )
        self.operands: list[Cursor] = []
        self.padded: dict[Cursor, Octets] = {}
        self.writers: list[Writer] = []
        self.levels: list[Level] = []
        self.slot_count = 1
        self.outer_loop: Indices = ()
        self.scatters = False
        self.root = self.add_writer(assignment)
        indices, depth, keyed, *_ = assignment.target
        self.prefix = [
            Offset({index: weight for index, weight in weights.items() if index in indices[:depth]})
            for weights in key_weights(indices[:keyed], extents)
        ]

    def add_writer(self, assignment: Assignment) -> Writer:
        writer = Writer(assignment, len(self.writers), self.extents)
        self.writers.append(writer)
        for read in assignment.reads:
            if read.producer is None:
                source = self.readable(self.stored[read.tree], read.tree, assignment)
                self.stored[read.tree], leaf = source, read.tree.leaf
                known = leaf.statistics if leaf and self.rough else source.statistics()
                cursor = Cursor(read, assignment.loops, source, len(self.operands), known)
                self.operands.append(cursor)
            else:
                producer = self.add_writer(read.producer)
                number = self.operand_count + producer.workspace
                cursor = Cursor(read, assignment.loops, producer, number)
                # Sealing wants its levels side by side. Merged loops leave some of these unused.
                producer.first_level = len(self.levels)
                self.levels += [Level(1, 0, 0)] * len(producer.key_extents)
            writer.cursors.append(cursor)
        return writer

    def readable(self, tensor: Stored, tree: Tree, assignment: Assignment) -> Stored:
        """A dense array is copied if that lets the innermost loop read it in order."""
        if not isinstance(tensor, Dense):
            return tensor
        spreads = [read.tree.size.spreads for read in assignment.reads]
        strided = any(
            tensor.stride_of.get(index, 1) != 1
            and all(s[index].full for s in spreads if index in s)
            for index in assignment.loops[-1:]
        )
        if tensor.offset or (strided and tensor.nnz <= assignment.multiplies / 2):
            return record_copy(self.recorder, tensor, restricted(assignment.loops, tree))
        return tensor

    def lowered(self) -> Lowered:
        (root,) = self.body(self.root, 0)
        spec = NestSpec(
            root,
            tuple(self.levels),
            tuple(map(self.workspace, self.writers)),
            self.slot_count,
            self.operand_count,
            len(self.prefix),
            self.root.width,
        )
        extent = self.extent(self.outer_loop) if self.outer_loop else 0
        inputs, sums = tuple(map(self.input, self.operands)), tuple(map(self.sums, self.writers))
        return Lowered(spec, inputs, extent, self.scatters, sums)

    def input(self, cursor: Cursor) -> Input:
        assert not isinstance(cursor.source, Writer)
        loops, numbers = [loop for loop, _ in cursor.levels], [n for _, n in cursor.levels]
        return Input(
            cursor.tree,
            tuple([tuple(map(cursor.source.indices.index, loop)) for loop in loops]),
            tuple([number is None for number in numbers]),
            tuple(numbers),
            tuple(map(self.extent, loops)),
            loops[:1] == [self.outer_loop],
            self.padded.get(cursor),
        )

    def sums(self, writer: Writer) -> Sums:
        levels = [cursor.levels for cursor in writer.cursors]
        return Sums(writer.assignment.target.indices, writer.leaf, levels, self.extents)

    def view(self, cursor: Cursor, source: Sparse) -> View:
        return view_of(self.recorder, source.pattern, *self.input(cursor)[1:3])

    def workspace(self, writer: Writer) -> Workspace:
        kind = WorkspaceKind[writer.assignment.target.workspace.upper()]
        cursors = (c for s in self.writers for c in s.cursors if c.source is writer)
        levels = tuple(n for cursor in cursors for _, n in cursor.levels if n is not None)
        keys = math.prod(writer.key_extents)
        dense = kind in (WorkspaceKind.FLAGGED, WorkspaceKind.LISTED)
        words, width = len(writer.key), writer.width
        return Workspace(kind, keys if dense else 0, words, width, levels, *writer.tiled)

    def extent(self, loop: Indices) -> int:
        return math.prod(self.extents[index] for index in loop)

    def fits_table(self, extent: int) -> bool:
        room = self.recorder.job.budget.for_a_thread(self.recorder.threads)
        return fits_table(extent, self.work) and _TABLE_BYTES * extent <= room

    def new_slot(self) -> int:
        self.slot_count += 1
        return self.slot_count - 1

    def body(self, head: Writer, depth: int) -> tuple[Node, ...]:
        """What runs for `head`, and for those that share its loops, inside `depth` of them."""
        members = head.sharing(depth)
        emits = head is self.root and head.assignment.target.depth == depth
        key_slots = tuple(word.slot for word in self.prefix)
        nodes: list[Node] = [
            Produce(producer.workspace, self.body(producer, depth))
            for member in members
            for producer in member.producers()
            if producer.assignment.target.depth == depth
        ]
        nodes.append(self.loops(head, members, depth))
        return (Emit(head.workspace, key_slots, tuple(nodes)),) if emits else tuple(nodes)

    def loops(self, head: Writer, members: list[Writer], depth: int) -> Node:
        order = head.assignment.loops
        # A workspace opens at each of these depths, so loops cannot merge or form a leaf there.
        openings = {member.assignment.target.depth for member in members} - {*range(depth + 1)}
        cursors = [
            cursor
            for member in members
            for cursor in member.cursors
            if not any(cursor.source is other for other in members)
        ]
        offsets = [*head.key, head.offset] if head.assignment.target.depth <= depth else []
        if head is self.root and not offsets:
            offsets = self.prefix
        loops = merged_loops(self.extents, order[depth:], depth, openings, cursors, offsets)
        if not openings and len(loops) <= 2:
            leaf = self.leaf(head, loops, depth)
            if leaf is not None:
                return leaf
        loop, extent = loops[0], self.extent(loops[0])
        if depth == 0:
            self.outer_loop = loop
        compressed = compressed_cursors(cursors, loop, extent, order[depth + len(loop) :])
        levels, advances = [], []
        for cursor in cursors:
            tabled = len(compressed) > 1 and cursor.depth < depth and self.fits_table(extent)
            move = self.descend(cursor, loop, cursor in compressed, tabled)
            if move is None:
                continue
            parent, cursor.slot, cursor.depth = cursor.slot, self.new_slot(), depth + len(loop)
            if move.level is None:
                advances.append(Advance(cursor.slot, parent, move.scale, move.stride))
            else:
                levels.append(move.level)
                self.levels[move.level] = self.levels[move.level]._replace(slot=cursor.slot)
        for offset in offsets:
            if (move := offset.move(loop)) is not None:
                parent, offset.slot = offset.slot, self.new_slot()
                advances.append(Advance(offset.slot, parent, 1, move.stride))
        body = self.body(head, depth + len(loop))
        node = Loop(extent, tuple(levels), tuple(advances), body, depth == 0)
        return stacked(with_meetings(node, self.levels), self.levels)

    def descend(self, cursor: Cursor, loop: Indices, compressed: bool, tabled: bool) -> Move | None:
        """Give the cursor its level for this loop."""
        if not cursor.holds(loop[0]):
            return None
        source, extent, number = cursor.source, self.extent(loop), None
        if compressed:
            level = Level(extent, cursor.slot, 0, tabled)
            if isinstance(source, Writer):
                number = source.first_level + len(cursor.levels)
                word = next(n for n, word in enumerate(source.key) if loop[0] in word.strides)
                self.levels[number] = level._replace(word=word)
            else:
                number = len(self.levels)
                self.levels.append(level)
        cursor.fibers = (
            max(fibers_after(cursor, loop, extent), 1e-9) if compressed else cursor.fibers * extent
        )
        cursor.levels.append((loop, number))
        del cursor.waiting[: len(loop)]
        if isinstance(source, Dense):
            return Move(stride=source.stride_of[loop[-1]])
        return Move(number, extent, 1)

    def leaf(self, head: Writer, loops: list[Indices], depth: int) -> Leaf | None:
        """The last loops, two at most, as a leaf; None if the first must be interpreted."""
        cursors = head.cursors
        inner = loops[-1] if loops else ()
        outer = loops[0] if len(loops) == 2 else ()
        outer_fibers = (
            compressed_cursors(cursors, outer, self.extent(outer), inner) if outer else []
        )
        inner_fibers = [
            c for c in cursors if inner and c.holds(inner[0]) and inner[0] not in c.full
        ]
        if len(outer_fibers) > 1:
            return None
        probed = None
        if len(inner_fibers) > 1:
            resting = [c for c in inner_fibers if not (outer and c.holds(outer[0]))]
            movers = sum(cursor.holds(inner[0]) for cursor in cursors)
            summed = inner[0] not in head.assignment.target.indices
            tabled = len(head.key) == 1 and self.fits_table(self.extent(inner))
            masks = (
                head.assignment.probing.scatters
                and len(resting) == 1
                and all(self.may_pad(c) for c in inner_fibers if c not in resting)
            )
            if not ((summed or masks) and leaf_kinds.can_probe(movers, bool(resting), tabled)):
                return None
            probed = min(resting, key=lambda cursor: (cursor.depth, cursor.nnz))
        if depth == 0:
            self.outer_loop = outer
        leaf_loops = []
        for loop, fibers in ((outer, outer_fibers), (inner, inner_fibers)):
            moves = {
                cursor: self.descend(
                    cursor, loop, cursor in fibers, cursor is probed and loop is inner
                )
                for cursor in (cursors if loop else ())
            }
            leaf_loops.append(LeafLoop(loop, self.extent(loop), moves))
        outermost, job = depth == 0 and bool(outer), self.recorder.job
        inner_fibers = [cursor for cursor in inner_fibers if cursor is not probed]
        source, octet_cost = inner_fibers[0].source if inner_fibers else None, None
        if isinstance(source, Sparse) and self.may_pad(inner_fibers[0]):
            octet_cost = partial(self.octet_cost, inner_fibers[0], source, head)
        leaf = build_leaf(head, leaf_loops[0], leaf_loops[1], probed, outermost, job, octet_cost)
        head.leaf = leaf.kind, outer, inner
        self.scatters |= head is self.root and leaf.kind in leaf_kinds.SCATTERING
        if leaf.kind == LeafKind.NOTE:
            assert isinstance(source, Sparse)
            pos = self.view(inner_fibers[0], source).levels[-1].pos
            assert pos is not None
            head.tiled = leaf.inner_level, len(pos)
        if leaf.kind in leaf_kinds.ON_OCTETS:
            assert isinstance(source, Sparse)
            self.padded[inner_fibers[0]] = octets = build_octets(self.view(inner_fibers[0], source))
            leaf = leaf._replace(present=octets.present)
        return leaf

    def may_pad(self, cursor: Cursor) -> bool:
        source = cursor.source
        return isinstance(source, Sparse) and source.nnz < _MOST_PADDED_ENTRIES and not self.rough

    def octet_cost(self, cursor: Cursor, source: Sparse, head: Writer) -> float:
        fill = octet_fill(self.view(cursor, source).levels[-1])
        job, own = self.recorder.job, head.assignment
        return leaf_kinds.octet_cost(job, own.multiplies, own.probing, source.nnz, fill)
