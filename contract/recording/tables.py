"""Operations with a row for each block, cut so that threads and Ctrl-C find pieces to take.

Rows come in groups, of which no two write to the same place.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fiberfuse.estimation import costs
from fiberfuse.formats.keys import Array
from fiberfuse.kernels.index.runs import spans, starts_of
from fiberfuse.kernels.tape.spec import Kind, Operation
from fiberfuse.recording.recorder import Recorder
from fiberfuse.runtime.threads import SMALLEST_SHARED_JOB

M, N, K, LEFT, RIGHT, OUT, LEFT_LEADING, RIGHT_LEADING, OUT_LEADING = range(9)
LEFT_TRANSPOSED, RIGHT_TRANSPOSED, ADDS = range(9, 12)
UNCACHED_VALUES = 10**5
_ONE_GROUP = np.arange(2)
_LONGEST_PIECE = 2e8  # nanoseconds
_PIECES_PER_THREAD = 2  # of the work of the longest group; BLAS loses by smaller ones


def record_matrices(recorder: Recorder, buffers: tuple[int, int, int], table: Array) -> None:
    """`buffers` are out, left and right, and `table` is as `Kind.MATRICES` says.

    A row that adds goes with the one before it.
    """
    if len(table) == 1:
        work = matrix_costs(recorder, *table[0, :3].tolist())
        if work <= SMALLEST_SHARED_JOB:  # the cutting would take far longer than the product
            whole = _Cut(_ONE_GROUP, np.array([work]), None)
            recorder.pending.append(whole.operation(Kind.MATRICES, buffers, table))
            return
    groups = np.append(np.flatnonzero(table[:, ADDS] == 0), len(table))
    work = matrix_costs(recorder, table[:, M], table[:, N], table[:, K])
    cut = _cut(recorder, groups, work, lambda: table[groups[:-1], M : N + 1].max(axis=1))
    if cut.rows is not None:
        table = table[cut.rows]
        by_rows = table[:, M] >= table[:, N]
        start, size = cut.shares(np.where(by_rows, table[:, M], table[:, N]))
        row, column = start * by_rows, start * ~by_rows
        table[:, M] = np.where(by_rows, size, table[:, M])
        table[:, N] = np.where(by_rows, table[:, N], size)
        table[:, LEFT] += row * np.where(table[:, LEFT_TRANSPOSED], 1, table[:, LEFT_LEADING])
        table[:, RIGHT] += column * np.where(table[:, RIGHT_TRANSPOSED], table[:, RIGHT_LEADING], 1)
        table[:, OUT] += row * table[:, OUT_LEADING] + column
    recorder.pending.append(cut.operation(Kind.MATRICES, buffers, table))


def record_transposed(recorder: Recorder, buffers: tuple[int, int, int], table: Array) -> None:
    """As `record_matrices`, but each product is written column by column."""
    ours, theirs = (
        (M, LEFT, LEFT_LEADING, LEFT_TRANSPOSED),
        (N, RIGHT, RIGHT_LEADING, RIGHT_TRANSPOSED),
    )
    table[:, ours + theirs] = table[:, theirs + ours]
    table[:, (LEFT_TRANSPOSED, RIGHT_TRANSPOSED)] ^= 1
    table[:, OUT_LEADING] = table[:, N]
    record_matrices(recorder, (buffers[0], buffers[2], buffers[1]), table)


def matrix_costs(recorder: Recorder, m: Any, n: Any, k: Any) -> Any:
    """Of numbers, or of arrays of them."""
    rate = costs.BLAS_MULTIPLY if recorder.job.blas else costs.STRIDED_MULTIPLY
    m, n, k = 1.0 * m, 1.0 * n, 1.0 * k
    multiplies = m * n * k * rate * recorder.dtype.itemsize / 8
    return multiplies + (m * k + k * n + m * n) * costs.STREAM + costs.OPERATION


def record_boxes(
    recorder: Recorder,
    buffers: tuple[int, ...],
    table: Array,
    groups: Array | None = None,
    **how: Any,
) -> None:
    """`buffers` are out, left and perhaps right, and `table` is as `Kind.BOX_MOVE` says, with the
    shape (rows, 1 + modes, 4). By default each row is a group."""
    if not len(table):
        return
    groups = np.arange(len(table) + 1) if groups is None else groups
    cells = table[:, 1:, 0].prod(axis=1, dtype=np.float64)
    work = cells * costs.BOX_VALUE + costs.BOX
    cut = _cut(recorder, groups, work, lambda: _kept_lengths(table[groups[:-1]]).max(1, initial=1))
    if cut.rows is not None:
        table = table[cut.rows]
        lengths = _kept_lengths(table)
        rows = np.flatnonzero(cut.counts > 1)
        # The slowest loop that is long enough, so that the pieces share no cache line.
        strides = abs(table[rows, 1:, 1]) * (lengths[rows] >= cut.counts[rows, None])
        loops = 1 + strides.argmax(axis=1)
        start, table[rows, loops, 0] = cut.shares(table[rows, loops, 0], rows)
        table[rows, 0, 1:] += start[:, None] * table[rows, loops, 1:]
    kind = how.pop("kind", Kind.BOX_PRODUCT if len(buffers) > 2 else Kind.BOX_MOVE)
    operation = cut.operation(kind, buffers, table.reshape(len(table), -1))
    is_far = cells.sum() > UNCACHED_VALUES
    recorder.pending.append(
        operation._replace(modes=table.shape[1] - 1, fetches_ahead=is_far, **how)
    )


def _kept_lengths(boxes: Array) -> Array:
    """Of their loops, and 0 for those that are summed."""
    lengths: Array = boxes[:, 1:, 0] * (boxes[:, 1:, 1] != 0)
    return lengths


class _Cut:
    """Groups in pieces. The new row n is piece `numbers[n]` of `counts[n]` of `rows[n]`."""

    def __init__(self, groups: Array, work: Array, pieces: Array | None) -> None:
        self.groups, self.work = groups, work
        self.rows: Array | None = None
        if pieces is not None and pieces.max() > 1:
            sizes = np.repeat(np.diff(groups), pieces)
            self.rows = spans(np.repeat(groups[:-1], pieces), sizes)
            self.numbers = np.repeat(spans(np.zeros_like(pieces), pieces), sizes)
            self.counts = np.repeat(np.repeat(pieces, pieces), sizes)
            self.groups, self.work = starts_of(sizes), np.repeat(work / pieces, pieces)

    def shares(self, lengths: Array, rows: Array | slice = slice(None)) -> tuple[Array, Array]:
        """Where each piece begins along a loop, and its length."""
        numbers, counts = self.numbers[rows], self.counts[rows]
        start = lengths * numbers // counts
        return start, lengths * (numbers + 1) // counts - start

    def operation(self, kind: Kind, buffers: tuple[int, ...], table: Array) -> Operation:
        out, left, right, *_ = *buffers, -1
        rows = np.ascontiguousarray(table, np.int64)
        return Operation(
            kind,
            out,
            left,
            right,
            len(rows),
            blocks=rows,
            groups=self.groups,
            group_costs=self.work,
        )


def _cut(recorder: Recorder, groups: Array, work: Array, most: Callable[[], Array]) -> _Cut:
    """`work` is that of each row, and `most` the pieces that each group can give."""
    work, threads = np.add.reduceat(work, groups[:-1]), recorder.threads
    total = float(work.sum())
    is_shared = threads > 1 and total > SMALLEST_SHARED_JOB
    heavy = total / threads / _PIECES_PER_THREAD if is_shared else np.inf
    if work.max() <= min(heavy, _LONGEST_PIECE):
        return _Cut(groups, work, None)
    pieces = np.ceil(work / _LONGEST_PIECE)
    pieces = np.where(work > heavy, np.ceil(pieces / threads) * threads, pieces)
    return _Cut(groups, work, np.minimum(pieces, most()).astype(np.int64))
