"""Recording a set of matrix products, cut so that threads and Ctrl-C find pieces to take."""

from __future__ import annotations

import numpy as np

from fiberfuse.estimation import costs
from fiberfuse.formats.keys import Array
from fiberfuse.kernels.tape.spec import Kind, Operation
from fiberfuse.recording.recorder import Recorder
from fiberfuse.runtime.threads import SMALLEST_SHARED_JOB

M, N, K, LEFT, RIGHT, OUT, LEFT_LEADING, RIGHT_LEADING, OUT_LEADING = range(9)

_LONGEST_PIECE = 2e8  # nanoseconds


def record_matrices(
    recorder: Recorder,
    buffers: tuple[int, int, int],
    blocks: Array,
    left_transposed: bool,
    right_transposed: bool,
) -> None:
    """`buffers` are out, left and right, and `blocks` is as `Kind.MATRICES` says."""
    m, n, k = blocks[:, :3].T.astype(np.float64)
    rate = costs.BLAS_MULTIPLY if recorder.job.blas else costs.STRIDED_MULTIPLY
    work = m * n * k * rate * recorder.dtype.itemsize / 8 + (m * k + k * n + m * n) * costs.STREAM
    total, threads = float(work.sum()), recorder.threads
    pieces = np.ceil(work / _LONGEST_PIECE)
    if threads > 1 and total > SMALLEST_SHARED_JOB:
        pieces = np.where(work > total / threads / 2, np.ceil(pieces / threads) * threads, pieces)
    counts = np.minimum(pieces, np.maximum(m, n)).astype(np.int64)
    if counts.max() > 1:
        blocks = np.repeat(blocks, counts, axis=0)
        number = np.arange(len(blocks)) - np.repeat(np.cumsum(counts) - counts, counts)
        counts = np.repeat(counts, counts)
        by_rows = blocks[:, M] >= blocks[:, N]
        length = np.where(by_rows, blocks[:, M], blocks[:, N])
        start = length * number // counts
        size = length * (number + 1) // counts - start
        first_row, first_column = start * by_rows, start * ~by_rows
        blocks[:, M] = np.where(by_rows, size, blocks[:, M])
        blocks[:, N] = np.where(by_rows, blocks[:, N], size)
        blocks[:, LEFT] += first_row * (1 if left_transposed else blocks[:, LEFT_LEADING])
        blocks[:, RIGHT] += first_column * (blocks[:, RIGHT_LEADING] if right_transposed else 1)
        blocks[:, OUT] += first_row * blocks[:, OUT_LEADING] + first_column
    recorder.pending.append(
        Operation(
            Kind.MATRICES,
            *buffers,
            inner_count=len(blocks),
            left_transposed=left_transposed,
            right_transposed=right_transposed,
            blocks=np.ascontiguousarray(blocks, np.int64),
        )
    )
