"""Finding the dense blocks that two sparse tensors hide, and recording their product.

As matrices, rows and columns that share no summed coordinate never meet, whatever their order.
Each connected block is gathered, with zeros in its gaps, and multiplied by BLAS.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from fiberfuse.estimation import costs
from fiberfuse.expression.program import Indices
from fiberfuse.formats.connectivity import find_blocks
from fiberfuse.formats.keys import Array, ranks, sort_words, unpack
from fiberfuse.formats.stretches import arange, put, take
from fiberfuse.methods.joins import Join
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.stored import Sparse, Stored, from_sorted_words, key_weights, narrowed
from fiberfuse.recording.tables import record_matrices
from fiberfuse.runtime import blas
from fiberfuse.runtime.blas_buffers import NUMPY


def _starts(sizes: Array) -> Array:
    starts: Array = np.cumsum(sizes) - sizes
    return starts


def _is_identity(positions: Array) -> bool:
    return bool(positions[-1] == len(positions) - 1 and (positions[1:] > positions[:-1]).all())


class _Axis:
    """Rows, columns or summed coordinates, numbered anew within each block."""

    def __init__(self, block: Array, block_count: int) -> None:
        self.block = block
        self.sizes = np.bincount(block, minlength=block_count)
        self.members = np.argsort(block, kind="stable")
        self.local = np.empty(len(block), np.int64)
        self.local[self.members] = np.arange(len(block)) - np.repeat(
            _starts(self.sizes), self.sizes
        )


class _Side:
    """One factor's entries that meet the other factor, as a matrix of lines by sums."""

    def __init__(self, tensor: Sparse, join: Join, keys: Array, used: Array, kept: Indices) -> None:
        self.tensor = tensor
        stored = [tensor.indices[mode] for mode in tensor.pattern.mode_order]
        lines = [index for index in stored if index in kept]
        words = tensor.words(lines)
        meets = take(used, keys)
        self.entries = None if meets.all() else narrowed(np.flatnonzero(meets))
        if self.entries is not None:
            keys, words = keys.take(self.entries), [word.take(self.entries) for word in words]
        self.sums = take(np.cumsum(used, dtype=np.int32) - 1, keys)
        self._line_indices = lines
        self._line_keys, self.lines = ranks(words, [join.extents[index] for index in lines])
        # Gathering is cheapest when the tile's rows run the way the values are stored.
        self.sums_last = not stored or stored[-1] in join.shared

    def places(self, lines: _Axis, sums: _Axis) -> Array:
        """Where each entry lies among the tiles."""
        major, minor = (lines, sums) if self.sums_last else (sums, lines)
        starts = _starts(lines.sizes * sums.sizes)
        bases = starts.take(major.block) + major.local * minor.sizes.take(major.block)
        first, second = (self.lines, self.sums) if self.sums_last else (self.sums, self.lines)
        places: Array = narrowed(take(bases, first) + take(minor.local, second))
        return places

    def record_tiles(self, recorder: Recorder, places: Array, cells: int) -> int:
        source, origins = self.tensor.buffer, self.tensor.located(self.entries)
        if len(places) < cells:
            out = recorder.zeros(cells)
            recorder.move(out, places, source, origins, len(places))
            return out
        gather = np.empty(cells, places.dtype if origins is None else origins.dtype)
        put(gather, places, arange(cells) if origins is None else origins)
        return (
            source
            if gather[0] == 0 and _is_identity(gather)
            else recorder.gathered(source, gather, cells)
        )

    def line_words(
        self, order: Indices, extents: Mapping[str, int], without: Indices
    ) -> list[Array]:
        """What each line's indices, but for some, add to keys that pack `order`."""
        columns = unpack(self._line_keys, [extents[index] for index in self._line_indices])
        own = [(i, x) for i, x in zip(self._line_indices, columns, strict=True) if i not in without]
        nothing = np.zeros(len(self._line_keys[0]), np.int64)
        return [
            sum([column * np.int64(weights.get(index, 0)) for index, column in own], nothing)
            for weights in key_weights(order, extents)
        ]


class Blocks:
    def __init__(self, join: Join, indices: Indices) -> None:
        self.join, self.indices = join, indices
        used = np.zeros(join.key_count, np.bool_)
        used[join.left_keys] = True
        used &= join.starts[1:] > join.starts[:-1]
        self.left = _Side(join.left, join, join.left_keys, used, indices)
        self.right = _Side(join.right, join, join.right_keys, used, indices)
        sides = [(side.sums, side.lines) for side in (self.left, self.right)]
        of_sums, (of_rows, of_columns) = find_blocks(int(used.sum()), sides)
        count = int(of_sums.max()) + 1
        self.rows, self.columns = _Axis(of_rows, count), _Axis(of_columns, count)
        self.sums = _Axis(of_sums, count)
        m, n, k = self.rows.sizes, self.columns.sizes, self.sums.sizes
        self.left_cells, self.right_cells, self.cells = int(m @ k), int(k @ n), int(m @ n)
        self.entries = len(self.left.sums) + len(self.right.sums)
        self.padded = self.entries < self.left_cells + self.right_cells
        self.all_cells = self.left_cells + self.right_cells + self.cells
        multiplies = float((m * n.astype(np.float64) * k).sum())
        self.cost = costs.block_product(multiplies, self.all_cells, self.entries, count)

    def record(self, recorder: Recorder) -> Stored:
        left, right = self.left, self.right
        m, n, k = self.rows.sizes, self.columns.sizes, self.sums.sizes
        left_places = left.places(self.rows, self.sums)
        right_places = right.places(self.columns, self.sums)
        left_tiles = left.record_tiles(recorder, left_places, self.left_cells)
        right_tiles = right.record_tiles(recorder, right_places, self.right_cells)
        out = recorder.buffer(self.cells)
        leading = k if left.sums_last else m, k if right.sums_last else n, n
        forms = (np.full_like(m, flag) for flag in (not left.sums_last, right.sums_last, False))
        table = np.stack(
            [m, n, k, _starts(m * k), _starts(k * n), _starts(m * n), *leading, *forms], axis=1
        )
        record_matrices(recorder, (out, left_tiles, right_tiles), table)
        if self.padded:
            recorder.find_nan(out)
        reached = None
        # A complete tile on either side reaches every cell, as no line is empty.
        if len(left_places) < self.left_cells and len(right_places) < self.right_cells:
            reached = blas.single_threaded(
                lambda _: self._reached_cells(table, left_places, right_places), extension=NUMPY
            )
        return self._result(out, reached)

    def _reached_cells(self, table: Array, left_places: Array, right_places: Array) -> Array:
        """Which cells at least one pair of entries adds to."""
        left, right = np.zeros(self.left_cells, np.float32), np.zeros(self.right_cells, np.float32)
        left[left_places] = right[right_places] = 1
        counts = np.empty(self.cells, np.float32)
        for m, n, k, left_start, right_start, start in table[:, :6].tolist():
            a, b = left[left_start:][: m * k], right[right_start:][: k * n]
            a = a.reshape(m, k) if self.left.sums_last else a.reshape(k, m).T
            b = b.reshape(n, k).T if self.right.sums_last else b.reshape(k, n)
            out = counts[start : start + m * n].reshape(m, n)
            step = max(2**32 // (n * k), 1)  # so that Ctrl-C is noticed
            for row in range(0, m, step):
                np.matmul(a[row : row + step], b, out=out[row : row + step])
        return counts > 0

    def _result(self, out: int, reached: Array | None) -> Stored:
        join, rows, columns = self.join, self.rows, self.columns
        shape = tuple(join.extents[index] for index in self.indices)
        row_words = self.left.line_words(self.indices, join.extents, ())
        column_words = self.right.line_words(self.indices, join.extents, join.left.indices)
        # Cell by cell, in the order of the tiles.
        blocks = rows.block.take(rows.members)
        widths = columns.sizes.take(blocks)
        shift = _starts(columns.sizes).take(blocks) - _starts(widths)
        column = np.arange(self.cells) + np.repeat(shift, widths)
        words = [
            np.repeat(by_row.take(rows.members), widths)
            + take(by_column.take(columns.members), column)
            for by_row, by_column in zip(row_words, column_words, strict=True)
        ]
        positions = None
        if reached is not None and not reached.all():
            positions = narrowed(np.flatnonzero(reached))
            words = [word.take(positions) for word in words]
        words, order = sort_words(words)
        if order is not None:
            positions = order if positions is None else positions.take(order)
        return from_sorted_words(out, self.indices, shape, words, positions)
