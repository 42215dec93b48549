"""Between the values of an entry-wise pattern and the blocks that hide in it."""

from __future__ import annotations

import math

import numpy as np

from fiberfuse.formats.block_cover import Levels
from fiberfuse.formats.block_entries import entry_pattern
from fiberfuse.formats.block_pattern import BlockPattern
from fiberfuse.formats.block_search import block_positions
from fiberfuse.formats.inclusions import Views, compact
from fiberfuse.formats.keys import Array
from fiberfuse.kernels.index.runs import starts_of
from fiberfuse.recording.blocked import move_blocks
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.stored import Blocked, Dense, Sparse, as_sparse, in_order, narrowed
from fiberfuse.recording.sums import record_dense_sum

_LONG_RUN = 64  # entries; a run that long is moved sooner as a box than through its indices


def record_blocks_of(recorder: Recorder, tensor: Sparse, blocks: BlockPattern) -> Blocked:
    """`blocks` cover an operand's entries, in its mode order. Zeros fill what those leave."""
    if blocks.nnz == tensor.nnz and (views := _among_entries(blocks)):
        return Blocked(tensor.buffer, tensor.indices, blocks, views)
    pads = blocks.nnz > tensor.nnz
    recorder.pads |= pads
    most = tensor.nnz // _LONG_RUN
    if most and (runs := Levels(tensor.pattern).runs(blocks, most)):
        starts, places = runs
        buffer, ones = recorder.buffer(blocks.nnz), np.ones((1, len(starts)), np.int64)
        to, lengths = Views(places, ones), np.diff(starts, append=tensor.nnz)
        _zero_between(recorder, buffer, to.offsets, lengths)
        move_blocks(recorder, buffer, to, tensor.buffer, Views(starts, ones), lengths[None])
    else:
        buffer = recorder.zeros(blocks.nnz) if pads else recorder.buffer(blocks.nnz)
        places = narrowed(block_positions(tensor.pattern, blocks))
        recorder.move(buffer, places, tensor.buffer, None, tensor.nnz)
    return Blocked(buffer, tensor.indices, blocks, compact(blocks))


def _zero_between(recorder: Recorder, buffer: int, starts: Array, lengths: Array) -> None:
    """What the runs leave of the buffer. Clearing it whole would be a second pass over memory."""
    order = np.argsort(starts)
    firsts = np.append(0, (starts + lengths).take(order))
    gaps = np.append(starts.take(order), recorder.sizes[buffer]) - firsts
    firsts, gaps = firsts[gaps > 0], gaps[None, gaps > 0]
    to, one = Views(firsts, np.ones_like(gaps)), Views(0 * firsts, np.zeros_like(gaps))
    move_blocks(recorder, buffer, to, recorder.one, one, gaps, coefficient=0)


def record_entries_of(recorder: Recorder, tensor: Blocked) -> Dense | Sparse:
    """In the natural order of the modes."""
    if tensor.nnz == math.prod(tensor.shape) > 0:
        return record_dense_sum(recorder, [(1, tensor)], tensor.indices)
    tensor = in_order(tensor)
    blocks = tensor.pattern
    if tensor.nnz and (views := _among_entries(blocks)):
        buffer = recorder.buffer(tensor.nnz)
        move_blocks(recorder, buffer, views, tensor.buffer, tensor.views, blocks.sizes)
        return Sparse(buffer, tensor.indices, entry_pattern(blocks)[0])
    return as_sparse(tensor)


def _among_entries(blocks: BlockPattern) -> Views | None:
    """Where blocks lie among their entries once those are sorted, if their sectors are runs.

    All coordinates of a sector have the same entries below them, so they are evenly spaced.
    """
    if any(mode.members is not None for mode in blocks.sectors) or not blocks.count:
        return None
    offsets, strides = np.zeros(blocks.count, np.int64), np.empty_like(blocks.grid)
    below: Array = np.diff(blocks.offsets)  # each block's cells under one node of the level
    parents, begins = np.zeros(blocks.count, np.int64), np.arange(blocks.count) == 0
    for mode in blocks.mode_order:
        before = starts_of(below)
        begins = begins | np.append(True, np.diff(blocks.grid[mode]) != 0)
        firsts, groups = np.flatnonzero(begins), np.cumsum(begins) - 1
        offsets += before.take(firsts.take(groups)) - before.take(parents)
        below = below // blocks.sizes[mode]
        strides[mode], parents = np.add.reduceat(below, firsts).take(groups), firsts.take(groups)
    return Views(offsets, strides)
