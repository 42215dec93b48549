"""One factor of a block product as matrices: its blocks where they lie, or packed together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fiberfuse.estimation import costs
from fiberfuse.expression.program import Indices
from fiberfuse.formats.block_pattern import BlockPattern
from fiberfuse.formats.inclusions import Views, numbered
from fiberfuse.formats.keys import Array
from fiberfuse.kernels.index.block_tables import cells, nested_strides, partner_marks, run_strides
from fiberfuse.kernels.index.runs import starts_of
from fiberfuse.recording.blocked import fastest_last, move_blocks
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.stored import Blocked

PANEL = 2**21  # values of a large factor that are packed, multiplied and dropped together


class Lines(NamedTuple):
    """Lines of blocks in classes. Line l begins at `starts[l]` within class `classes[l]`."""

    classes: Array
    starts: Array
    sizes: Array  # of the classes

    @staticmethod
    def apart(sizes: Array) -> Lines:
        return Lines(np.arange(len(sizes)), np.zeros_like(sizes), sizes)

    @staticmethod
    def merged(sizes: Array, marks: Array) -> Lines:
        """Those with equal marks."""
        classes = np.unique(marks, return_inverse=True)[1]
        order, starts = np.argsort(classes, kind="stable"), np.empty_like(sizes)
        ends = starts_of(sizes.take(order))
        bounds = ends.take(starts_of(np.bincount(classes)))
        starts[order] = ends[:-1]
        return Lines(classes, starts - bounds.take(classes), np.diff(bounds))


def packed_views(
    pattern: BlockPattern,
    indices: Indices,
    offsets: Array,
    groups: Sequence[tuple[Sequence[str], Array]],
) -> Views:
    """Each group of indices runs row by row, in steps of the stride beside it."""
    by_modes = [([*map(indices.index, group)], stride) for group, stride in groups]
    return Views(offsets, nested_strides(pattern.sizes, by_modes))


class MatrixSide:
    """Each block has a line, and a sum that the other side shares. Both include its batch."""

    merged_sums: Lines

    def __init__(self, tensor: Blocked, batch: list[str], kept: Indices, sum_of: Array) -> None:
        self.tensor, self.batch, self.sum_of = tensor, batch, sum_of
        order = fastest_last(tensor)
        self.lines = [index for index in order if index in kept and index not in batch]
        self.sums = [index for index in order if index not in kept]
        self.sums_last = order[-1] in self.sums
        modes = [tensor.indices.index(index) for index in (*batch, *self.lines)]
        pattern = tensor.pattern
        count, (numbers,) = numbered([pattern.sectors[m] for m in modes], pattern.grid[modes])
        self.line_of = numbers.astype(np.int64)
        self.line_sizes, self.sum_sizes = (
            np.empty(count, np.int64),
            np.empty(sum_of.max() + 1, np.int64),
        )
        self.line_sizes[numbers], self.sum_sizes[sum_of] = (
            self.cells(self.lines),
            self.cells(self.sums),
        )
        marks = partner_marks(numbers, sum_of, count, 1)
        if pattern.nnz > 2 * PANEL:
            by_mark, values = np.argsort(marks, kind="stable"), np.diff(pattern.offsets)
            before = starts_of(np.bincount(numbers, values).astype(np.int64).take(by_mark))[:-1]
            firsts = np.searchsorted(marks.take(by_mark), marks.take(by_mark))
            marks[by_mark] += ((before - before.take(firsts)) // PANEL).astype(np.uint64)
        self.merged_lines = Lines.merged(self.line_sizes, marks)

    @staticmethod
    def pair(left: Blocked, right: Blocked, kept: Indices) -> tuple[MatrixSide, MatrixSide]:
        """Every block of each must meet one of the other."""
        shared = [index for index in fastest_last(left) if index in right.indices]
        grids = [
            x.pattern.grid[[x.indices.index(index) for index in shared]] for x in (left, right)
        ]
        count, sums = numbered(
            [left.pattern.sectors[left.indices.index(i)] for i in shared], *grids
        )
        batch = [index for index in shared if index in kept]
        one, other = (
            MatrixSide(x, batch, kept, own) for x, own in zip((left, right), sums, strict=True)
        )
        marks = partner_marks(one.sum_of, one.line_of, count, 1)
        marks += partner_marks(other.sum_of, other.line_of, count, 2**40)
        one.merged_sums = other.merged_sums = Lines.merged(one.sum_sizes, marks)
        return one, other

    def cells(self, indices: Sequence[str]) -> Array:
        return cells(self.tensor.pattern.sizes, map(self.tensor.indices.index, indices))

    def run_stride(self, indices: Sequence[str]) -> Array | None:
        modes = [*map(self.tensor.indices.index, indices)]
        return run_strides(self.tensor.pattern.sizes, self.tensor.views.strides, modes)

    def matrices(self, packs: bool, sums: Lines, order: Sequence[str]) -> Matrices | None:
        """With the summed indices in that order. None if the blocks cannot be taken so."""
        return self._packed(sums, order) if packs else self._in_place(order)

    def _in_place(self, order: Sequence[str]) -> Matrices | None:
        if self.tensor.scales is not None:
            return None
        along, across, batch = map(self.run_stride, (self.lines, order, self.batch))
        if along is None or across is None or batch is None:
            return None
        m, k = self.cells(self.lines), self.cells(self.sums)
        sums_last = ((k == 1) | (across == 1)) & ((m == 1) | (along >= k))
        lines_last = ((m == 1) | (along == 1)) & ((k == 1) | (across >= m))
        if not (sums_last | lines_last).all():
            return None
        leading = np.where(sums_last, np.where(m == 1, k, along), np.where(k == 1, m, across))
        shape = self.line_of, self.sum_of, m, k, self.cells(self.batch)
        lying = self.tensor.views.offsets, batch, leading, sums_last
        return Matrices(self, Lines.apart(self.line_sizes), None, 0.0, *shape, *lying)

    def _packed(self, sums: Lines, order: Sequence[str]) -> Matrices | None:
        lines, pattern = self.merged_lines, self.tensor.pattern
        line_class, sum_class = lines.classes.take(self.line_of), sums.classes.take(self.sum_of)
        _, firsts, matrix = np.unique(line_class * len(sums.sizes) + sum_class, True, True)
        line_class, sum_class = line_class.take(firsts), sum_class.take(firsts)
        m, k = lines.sizes.take(line_class), sums.sizes.take(sum_class)
        batches = self.cells(self.batch).take(firsts)
        starts = starts_of(batches * m * k)
        if starts[-1] != pattern.nnz:  # two hashes have collided, and a matrix would have a gap
            return None
        along, across = (k, np.ones_like(k)) if self.sums_last else (np.ones_like(m), m)
        along, across = along.take(matrix), across.take(matrix)
        offsets = starts.take(matrix) + lines.starts.take(self.line_of) * along
        offsets += sums.starts.take(self.sum_of) * across
        groups = (self.batch, (m * k).take(matrix)), (self.lines, along), (order, across)
        views = packed_views(pattern, self.tensor.indices, offsets, groups)
        cost = pattern.count * costs.BOX + pattern.nnz * (costs.BOX_VALUE + costs.STORE / 2)
        lying = starts[:-1], m * k, k if self.sums_last else m, np.full(len(m), self.sums_last)
        return Matrices(self, lines, views, cost, line_class, sum_class, m, k, batches, *lying)


class Matrices(NamedTuple):
    """A side's matrices. `packing` has the blocks' places in them, if they must be moved."""

    side: MatrixSide
    merging: Lines
    packing: Views | None
    cost: float
    # For each matrix: its classes, its extents, and how it lies.
    lines: Array
    sums: Array
    heights: Array
    depths: Array
    batches: Array
    offsets: Array
    batch_strides: Array
    leading: Array
    sums_last: Array

    def panels(self) -> list[int]:
        """Where packed values are parted, between classes of lines, and where they end."""
        starts = self.offsets[np.append(True, np.diff(self.lines) > 0)]
        firsts = starts[np.append(True, np.diff(starts // PANEL) > 0)]
        return [*firsts.tolist(), self.side.tensor.nnz]

    def record(self, recorder: Recorder, start: int, stop: int) -> int:
        """The buffer in which they lie: if they are packed, the one with those values."""
        tensor = self.side.tensor
        if self.packing is None:
            return tensor.buffer
        blocks = np.flatnonzero((self.packing.offsets >= start) & (self.packing.offsets < stop))
        to, origin = (
            Views(x.offsets.take(blocks), x.strides.take(blocks, axis=1))
            for x in (self.packing, tensor.views)
        )
        to, scales = to._replace(offsets=to.offsets - start), tensor.scales_of(blocks)
        sizes = tensor.pattern.sizes.take(blocks, axis=1)
        rows = np.vstack(
            [*to, *origin, sizes, np.ones(len(blocks), np.int64) if scales is None else scales]
        )
        key = tensor.buffer, rows.take(np.argsort(to.offsets), axis=1).tobytes()
        if key not in recorder.packed or recorder.job.runs != "many":
            recorder.packed[key] = buffer = recorder.buffer(stop - start)
            move_blocks(recorder, buffer, to, tensor.buffer, origin, sizes, scales=scales)
        return recorder.packed[key]

    def place_of(self, blocks: Array) -> tuple[Array, Array]:
        """The class of some blocks' lines, and where they begin in it."""
        lines = self.side.line_of.take(blocks)
        return self.merging.classes.take(lines), self.merging.starts.take(lines)
