"""A tape that does one tile of each kind, rewritten so that a run can do any one of them.

Each row of an operation goes with the kind whose values it reads. The rows are sorted by kind, and
all kinds then use the same places of each buffer.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fiberfuse.formats.keys import Array
from fiberfuse.kernels.index.runs import starts_of
from fiberfuse.kernels.tape.spec import Kind, Operation
from fiberfuse.recording import tables
from fiberfuse.recording.simplifying import is_flat, table_of
from fiberfuse.recording.stored import narrowed

_WHOLE_BUFFER = Kind.ZERO, Kind.FIND_NAN


class Entangled(Exception):
    """Some row is not one kind's alone."""


class Overlay(NamedTuple):
    """Kind k does the range `ranges[k, n]` of operation n. A buffer has room for any kind."""

    operations: list[Operation]
    ranges: Array
    sizes: dict[int, int]


class _Span(NamedTuple):
    """The first and the last value of a buffer that each row touches."""

    buffer: int
    first: Array
    last: Array


class _Segments:
    """A buffer in runs of one kind. The n-th is from `bounds[n]` to `bounds[n + 1]`."""

    def __init__(self, bounds: Array, kinds: Array, count: int) -> None:
        self.bounds, self.kinds = bounds, kinds
        lengths, order = np.diff(bounds), np.argsort(kinds, kind="stable")
        before = starts_of(lengths.take(order))
        edges = before.take(starts_of(np.bincount(kinds, minlength=count)))
        self.sizes, self.shifts = np.diff(edges), np.empty_like(lengths)
        self.shifts[order] = before[:-1]
        self.shifts -= edges.take(kinds) + bounds[:-1]

    @staticmethod
    def of_marks(marks: Sequence[tuple[Array, Array]], size: int, count: int) -> _Segments:
        """From where some rows begin, and their kinds."""
        starts, kinds = map(np.concatenate, zip(*marks, strict=True))
        order = np.argsort(starts, kind="stable")
        starts, kinds = starts.take(order), kinds.take(order)
        changes = np.append(True, kinds[1:] != kinds[:-1])
        return _Segments(np.append(starts[changes], size), kinds[changes], count)

    def holding(self, span: _Span) -> Array:
        found: Array = self.bounds.searchsorted(span.first, "right") - 1
        if found.min() < 0 or (span.last >= self.bounds.take(found + 1)).any():
            raise Entangled
        return found

    def moved(self, span: _Span, kinds: Array) -> Array:
        """Where rows begin once their kind has the buffer to itself."""
        held = self.holding(span)
        if (self.kinds.take(held) != kinds).any():
            raise Entangled
        firsts: Array = span.first + self.shifts.take(held)
        return firsts


def overlaid(
    operations: Sequence[Operation], sizes: Sequence[int], given: Mapping[int, Array], count: int
) -> Overlay:
    """`given` has the inputs and the results, with the bounds of the kinds in each."""
    segments = {b: _Segments(bounds, np.arange(count), count) for b, bounds in given.items()}
    marks: dict[int, list[tuple[Array, Array]]] = {}
    written = {op.out for op in operations}.union(given)  # all but the 1, which any kind may read

    def segments_of(buffer: int) -> _Segments:
        if buffer not in segments:
            if buffer not in marks:
                raise Entangled
            segments[buffer] = _Segments.of_marks(marks[buffer], sizes[buffer], count)
        return segments[buffer]

    all_spans = [[] if op.kind in _WHOLE_BUFFER else _spans(op) for op in operations]
    for spans in all_spans:
        known = [x for x in spans[1:] if x.buffer in marks or x.buffer in segments]
        if known:  # or else the rows copy the 1, and those that read the copy will tell
            own = segments_of(known[0].buffer)
            kinds = own.kinds.take(own.holding(known[0]))
            for span in spans:
                if span.buffer in written and span.buffer not in segments:
                    marks.setdefault(span.buffer, []).append((span.first, kinds))

    done, ranges = [], np.zeros((count, len(operations), 2), np.int64)
    for number, (op, spans) in enumerate(zip(operations, all_spans, strict=True)):
        out = segments_of(op.out)
        if not spans:
            ranges[:, number, 1] = out.sizes
            done.append(op)
            continue
        kinds = out.kinds.take(out.holding(spans[0]))
        firsts = [
            segments_of(x.buffer).moved(x, kinds) if x.buffer in written else x.first for x in spans
        ]
        bounds = starts_of(np.bincount(kinds, minlength=count))
        ranges[:, number, 0], ranges[:, number, 1] = bounds[:-1], bounds[1:]
        op = op._replace(
            fetches_ahead=op.fetches_ahead and out.sizes.max() > tables.UNCACHED_VALUES
        )
        done.append(_moved(op, firsts, np.argsort(kinds, kind="stable")))
    return Overlay(done, ranges, {b: int(own.sizes.max()) for b, own in segments.items()})


def _spans(op: Operation) -> list[_Span]:
    """Of out, left and, if there is one, right."""
    buffers = [buffer for buffer in (op.out, op.left, op.right) if buffer >= 0]
    if op.blocks is None:
        if not (is_flat(op) and op.inner_count):
            raise Entangled
        axes = op.out_inner, op.left_inner, op.right_inner
        places = [table_of(axis, op.inner_count) for axis in axes]
        return [*map(_Span, buffers, places, places)]
    if op.kind == Kind.MATRICES:
        row = np.ascontiguousarray(op.blocks.T)
        m, n, k = row[tables.M] - 1, row[tables.N] - 1, row[tables.K] - 1
        left, right = row[tables.LEFT_LEADING], row[tables.RIGHT_LEADING]
        firsts = row[[tables.OUT, tables.LEFT, tables.RIGHT]]
        reaches = np.array(
            [
                m * row[tables.OUT_LEADING] + n,
                np.where(row[tables.LEFT_TRANSPOSED], k * left + m, m * left + k),
                np.where(row[tables.RIGHT_TRANSPOSED], n * right + k, k * right + n),
            ]
        )
    else:
        boxes = op.blocks.reshape(len(op.blocks), -1, 4).transpose(1, 2, 0).copy()
        if boxes.min() < 0:
            raise Entangled
        firsts, reaches = boxes[0, 1:], ((boxes[1:, :1] - 1) * boxes[1:, 1:]).sum(axis=0)
    return [*map(_Span, buffers, firsts, firsts + reaches)]


def _moved(op: Operation, firsts: Sequence[Array], order: Array) -> Operation:
    """With other starts for its rows, and then in that order."""
    if op.blocks is None:
        out, left, right, *_ = *[narrowed(starts.take(order)) for starts in firsts], 1
        return op._replace(out_inner=out, left_inner=left, right_inner=right)
    columns = (tables.OUT, tables.LEFT, tables.RIGHT) if op.kind == Kind.MATRICES else (1, 2, 3)
    table = op.blocks.take(order, axis=0)
    for column, starts in zip(columns, firsts, strict=False):
        table[:, column] = starts.take(order)
    return op._replace(blocks=table, groups=None, group_costs=None)
