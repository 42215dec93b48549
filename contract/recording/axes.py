"""Runs of a dense array's indices as the axes of a tape's operation."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from fiberfuse.kernels.tape.axes import is_run, offsets_along
from fiberfuse.kernels.tape.spec import Axis
from fiberfuse.recording.stored import Dense

Strides = Mapping[str, int]
_INNER_RUN = 256  # values; long enough to hide the cost of starting a run
LONGEST_TABLE = 4096  # offsets, which then stay in the first cache


def axis_along(indices: Sequence[str], extents: Strides, strides: Strides, start: int = 0) -> Axis:
    if not start and is_run(indices, extents, strides):
        return strides.get(indices[-1], 0) if indices else 0
    return offsets_along(indices, extents, strides, start)


def cell_count(indices: Sequence[str], extents: Strides) -> int:
    return math.prod([extents[index] for index in indices])


def by_stride(tensor: Dense) -> list[str]:
    """The indices of extent above 1, slowest first."""
    modes = sorted(range(len(tensor.shape)), key=lambda mode: -abs(tensor.strides[mode]))
    return [tensor.indices[mode] for mode in modes if tensor.shape[mode] > 1]


def inner_start(order: Sequence[str], extents: Strides, sides: Sequence[Strides]) -> int:
    """Where the inner loop begins in `order`: a long run of one stride, or else a short table."""
    start = len(order)
    while start and all(is_run(order[start - 1 :], extents, strides) for strides in sides):
        start -= 1
    while (
        start
        and cell_count(order[start:], extents) < (_INNER_RUN if start < len(order) - 1 else 32)
        and cell_count(order[start - 1 :], extents) <= LONGEST_TABLE
    ):
        start -= 1
    return start
