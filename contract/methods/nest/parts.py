"""A stage as a loop nest: cutting it into parts for threads, and joining the parts' results."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from fiberfuse.formats.keys import ranks
from fiberfuse.formats.pattern import Pattern
from fiberfuse.kernels.loops.spec import LONGEST_RUN
from fiberfuse.methods.nest import notes
from fiberfuse.methods.nest.assignments import Assignment
from fiberfuse.methods.nest.lowering import Lowered
from fiberfuse.methods.nest.routine import NestRoutine
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.stored import Sparse, Stored, empty, simplest
from fiberfuse.runtime.threads import SMALLEST_SHARED_JOB

_PARTS_PER_THREAD = 24  # taken as threads come free, which evens out what the weights miss
_SHORTEST_PART = 25_000.0  # nanoseconds
_WEIGHED_FIBERS = 4096


def _part_bounds(lowered: Lowered, parts: int) -> list[int]:
    """Coordinates of the outer loop that cut it into parts with about as many entries each."""
    extent = lowered.outer_extent
    if parts == 1 or not lowered.weighing:
        return sorted({extent * part // parts for part in range(parts + 1)} | {max(extent, 1)})
    crd = lowered.weighing[0][0].crd
    count = extent if crd is None else len(crd)
    nodes = np.arange(0, count, max(count // _WEIGHED_FIBERS, 1))
    before = np.append(nodes, count)
    for level, level_extent in lowered.weighing[1:]:
        before = before * level_extent if level.pos is None else level.pos[before].astype(np.int64)
    weights = before + np.append(nodes, count)
    cuts = np.searchsorted(weights[:-1], np.arange(1, parts) * (weights[-1] / parts))
    starts = nodes[cuts[cuts < len(nodes)]]
    return sorted({0, *(starts if crd is None else crd[starts]).tolist(), extent})


def _part_count(cost: float, nnz: float, disjoint: bool, threads: int) -> int:
    """Parts that may reach the same entries each add a result of their own to be merged."""
    if cost <= SMALLEST_SHARED_JOB:
        return 1
    if not disjoint and nnz * 1000 * threads >= cost:
        return threads
    return int(max(min(cost / _SHORTEST_PART, _PARTS_PER_THREAD * threads), threads))


def record_nest(
    recorder: Recorder,
    assignment: Assignment,
    cost: float,
    lowered: Lowered,
    extents: Mapping[str, int],
) -> Stored:
    indices, _, keyed, *_ = assignment.target
    # Unless the outer loop is the result's first index, every part may reach every entry.
    disjoint = keyed > 0 and assignment.loops[0] == indices[0]
    parts = _part_count(cost, assignment.tree.size.nnz, disjoint, recorder.threads)
    if not disjoint:
        parts = min(parts, LONGEST_RUN)  # their results are added in one running sum
    bounds, job = _part_bounds(lowered, parts if lowered.outer_extent else 1), recorder.job
    routine = NestRoutine(lowered, bounds, recorder.dtype, job)
    recorder.flush(routine.inputs)
    inputs = [recorder.arrays[buffer] for buffer in routine.inputs]
    notes_keys = lowered.scatters and assignment.tree.size.nnz < notes.most_keys(job)
    words, values = routine.collect(inputs, job, notes_keys)
    shape = tuple(extents[index] for index in indices)
    if not len(values):
        return empty(indices, shape)
    buffer = recorder.buffer(len(values))
    recorder.arrays[buffer] = values
    routine.results = (buffer,)
    recorder.routines.append(routine)
    if not disjoint and len(bounds) > 2:
        words, cells = ranks(words, shape[:keyed])
        width = lowered.spec.result_width
        total = recorder.zeros(len(words[0]) * width)
        recorder.move_rows(total, cells, buffer, width, accumulate=True, collides=True)
        buffer = total
    dense = [depth >= keyed for depth in range(len(shape))]
    pattern = Pattern.from_sorted_words(shape, range(len(shape)), words, dense)
    return simplest(Sparse(buffer, indices, pattern))
