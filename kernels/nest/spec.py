"""A fused loop nest as data: what `nest.Nest` is built from.

A running nest keeps integers in numbered *slots*: one position for each level of each tensor,
and the key and offset that each assignment writes to. Slot 0 is always 0. *Tensors* are numbered
too: first the arrays of values that a run is given, then the workspaces.
"""

from __future__ import annotations

from enum import IntEnum
from typing import Any, NamedTuple

from numpy.typing import NDArray

MOST_MEETING_FIBERS = 12


class WorkspaceKind(IntEnum):
    CELL = 0  # no key: a scalar or a dense array that is written whole
    FLAGGED = 1  # dense over its keys, with a flag each, which are scanned
    LISTED = 2  # the same, with a list of the touched keys
    HASHED = 3  # the only kind whose key may have several words
    ORDERED = 4  # keys arrive in order and are appended


class LeafKind(IntEnum):
    """What the inner loop does. All but GENERAL need a one-word key and 32-bit coordinates."""

    GENERAL = 0  # one fiber or a dense range; any factors, any target
    ROWS = 1  # dense; adds one contiguous row, or the product of two, to a contiguous target
    DOT = 2  # dense; sums the product of two or three contiguous rows
    SCATTER = 3  # adds a fiber to a FLAGGED or LISTED workspace of width 1
    GATHER = 4  # sums a fiber, alone or times a dense row
    PROBE = 5  # sums a fiber times a tabled fiber that the outer loop does not move
    NOTE = 6  # SCATTER from an operand into a FLAGGED workspace, put off to run as a dense tile
    # SCATTER into a FLAGGED workspace, eight keys at a time. The level has the first coordinate
    # of each octet that holds entries, and the factor has eight values for it, padded with zeros.
    OCTETS = 7
    # ROWS whose target and second row the outer loop does not move; at most one outer factor.
    ROW_SUM = 8
    SCALE = 9  # appends a fiber, alone or times a dense row, to an ORDERED workspace of width 1
    POINT = 10  # there is none, and no outer loop either
    # The whole body of a loop over several fibers, which hands it many turns at once. Its first
    # inner factors are those fibers, in the order of the loop's levels.
    MEETINGS = 11
    OCTET_DOT = 12  # PROBE whose own fiber is padded as for OCTETS
    MASKED_OCTETS = 13  # OCTETS times a tabled fiber that the outer loop does not move


class Level(NamedTuple):
    """A compressed level, whose arrays come with each run, or from sealing a workspace."""

    extent: int
    parent: int  # slot
    slot: int
    tabled: bool = False  # probed through a table by coordinate; needs 32-bit coordinates
    word: int = 0  # of the workspace's key


class Advance(NamedTuple):
    """A dense level: slots[slot] = slots[parent] * scale + coordinate * stride."""

    slot: int
    parent: int
    scale: int
    stride: int


class Workspace(NamedTuple):
    kind: WorkspaceKind
    key_count: int  # for FLAGGED and LISTED
    words: int
    width: int  # values in the cell of one key
    levels: tuple[int, ...] = ()  # that sealing fills, outermost first
    tiled_level: int = -1  # whose fibers a NOTE leaf adds to this workspace
    tiled_fibers: int = 0  # more than that level has
    wide: bool = False  # values of single precision are summed in double, and rounded as they leave


class Stream(NamedTuple):
    """A position inside a leaf: slots[slot] * scale, plus a multiple of each loop variable."""

    tensor: int = 0
    slot: int = 0
    scale: int = 1
    outer_coordinate: int = 0
    outer_position: int = 0
    inner_coordinate: int = 0
    inner_position: int = 0
    top_coordinate: int = 0
    top_position: int = 0


class Leaf(NamedTuple):
    """workspace[key][offset] += product of the factors, under two loops.

    A loop runs over one fiber of its level, or over its extent if it has none (-1). ROW_SUM and
    DOT may have a third loop on top, which then moves the fixed factors too.
    """

    kind: LeafKind
    workspace: int
    outer_level: int
    outer_extent: int
    inner_level: int
    inner_extent: int
    probed_level: int
    outer_parent: Stream
    inner_parent: Stream
    probed_parent: Stream
    offset: Stream
    key: tuple[Stream, ...]
    fixed_factors: tuple[Stream, ...]
    outer_factors: tuple[Stream, ...]
    inner_factors: tuple[Stream, ...]
    outermost: bool  # the first loop is the one that threads share out
    fetches_ahead: bool = False  # the first inner factor's rows are not in the nearer caches
    fetches_others: bool = False  # nor are the last one's
    present: NDArray[Any] | None = None  # a bool for each value of the octets
    top_level: int = -1
    top_extent: int = 0  # without a top loop


class Loop(NamedTuple):
    """Runs the body for each coordinate that all the levels hold."""

    extent: int
    levels: tuple[int, ...]
    advances: tuple[Advance, ...]
    body: tuple[Node, ...]
    outermost: bool


class Produce(NamedTuple):
    """Fills a workspace and seals it as a tensor. If it is empty, later siblings are skipped."""

    workspace: int
    body: tuple[Node, ...]


class Emit(NamedTuple):
    """Fills a workspace and appends it to the result, its keys added to those in the slots."""

    workspace: int
    key_slots: tuple[int, ...]
    body: tuple[Node, ...]


Node = Leaf | Loop | Produce | Emit


class NestSpec(NamedTuple):
    root: Node
    levels: tuple[Level, ...]
    workspaces: tuple[Workspace, ...]
    slot_count: int
    operand_count: int
    result_words: int
    result_width: int
