"""One tape for the tiles of several kinds, on which each thread does whole tiles in its cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fiberfuse.errors import ShapeError
from fiberfuse.formats.block_pattern import BlockPattern
from fiberfuse.formats.keys import Array
from fiberfuse.formats.tensor import wrap
from fiberfuse.job import Job
from fiberfuse.kernels.index.runs import starts_of
from fiberfuse.kernels.ranges import take_flags
from fiberfuse.kernels.tape.repeats import Repeats
from fiberfuse.recording.sharing import LONGEST_PART
from fiberfuse.recording.tapes import TapeRoutine
from fiberfuse.runtime import blas
from fiberfuse.runtime.budget import Budget
from fiberfuse.runtime.native import one_of
from fiberfuse.runtime.threads import SMALLEST_SHARED_JOB, share
from fiberfuse.tiling.listing import Tiles
from fiberfuse.tiling.overlay import Entangled, overlaid
from fiberfuse.tiling.programs import with_tiles
from fiberfuse.tiling.rows import Rows

_PARTS_PER_THREAD = 32


class Cells(NamedTuple):
    """Of one result. Those of kind k are `coords[:, bounds[k] : bounds[k + 1]]`."""

    coords: Array
    bounds: Array


class TileTape(NamedTuple):
    """`ranges` are as an `Overlay`'s, and `cost` is that of a tile on average."""

    routine: TapeRoutine
    ranges: Array
    cells: list[Cells]
    cost: float
    guarded: bool

    @property
    def nbytes(self) -> int:
        return self.routine.nbytes + self.ranges.nbytes + sum(x.coords.nbytes for x in self.cells)

    def run(
        self, rows: Sequence[Rows], tiles: Tiles, kinds: Array, scratches: list[Array]
    ) -> list[Array] | None:
        """For each result, the values of one tile after another. None if they may not stand."""
        routine, count = self.routine, len(tiles.weights)
        kinds = np.repeat(kinds, np.diff(tiles.bounds))
        ends = [starts_of(np.diff(cells.bounds).take(kinds)) for cells in self.cells]
        results = [np.empty(bounds[-1], routine.dtype) for bounds in ends]
        arrays, starts = [x.values for x in rows], [x.starts(tiles.points) for x in rows]
        if len(routine.inputs) > len(rows):
            arrays.append(one_of(routine.dtype))
            starts.append(np.zeros(count, np.int64))
        table = np.stack([*starts, *[bounds[:-1] for bounds in ends]], axis=1)
        cost = count * self.cost
        parts = min(_PARTS_PER_THREAD * len(scratches), cost / SMALLEST_SHARED_JOB)
        parts = min(int(max(parts, cost / LONGEST_PART)) + 1, count)
        bounds = np.arange(parts + 1) * count // parts
        task = Repeats(routine.tape, arrays + results, scratches, table, kinds, self.ranges, bounds)
        take_flags()
        if routine.holds_blas:
            blas.single_threaded(lambda threads: share(task, parts, threads), len(scratches))
        else:
            share(task, parts, len(scratches))
        return None if (take_flags() and self.guarded) or task.found_nan else results


def tile_tape(
    prepare: Callable[..., Any], job: Job, patterns: Sequence[BlockPattern]
) -> TileTape | None:
    """From a dry run on one tile of each kind. None if its tiles do not come apart as tapes."""
    count = patterns[0].shape[0]
    # Nothing is allocated but these zeros, whose pages no tape touches.
    zeros = [wrap(pattern, np.zeros(pattern.nnz, job.working)) for pattern in patterns]
    job = replace(job, program=with_tiles(job.program, count), threads=1, budget=Budget())
    executable = prepare(job, zeros)
    if executable.recording is None:
        try:
            executable.record(executable.take_plan(zeros), zeros, dry=True)
        except ShapeError:  # a divisor lacks an entry, and only the values show whether that counts
            return None
    recording = executable.recording
    if (routine := recording.only_tape) is None:
        return None
    kinds, cells = np.arange(count + 1), []
    for coords in (layout.coords for layout in recording.layouts):
        cells.append(Cells(coords[1:], coords[0].searchsorted(kinds)))
        if not np.array_equal(coords[0], np.repeat(kinds[:-1], np.diff(cells[-1].bounds))):
            return None
    cost, guarded = routine.cost / count, executable.guard is not None
    operations = routine.operations()
    if count == 1:
        ranges = np.array([[[0, op.inner_count * op.outer_count] for op in operations]], np.int64)
        return TileTape(routine, ranges, cells, cost, guarded)
    given = dict(enumerate(x.offsets.take(x.grid[0].searchsorted(kinds)) for x in patterns))
    given.update(zip(routine.results, [x.bounds for x in cells], strict=True))
    try:
        operations, ranges, sizes = overlaid(operations, recording.sizes, given, count)
    except Entangled:
        return None
    each = [sizes.get(buffer, 0) for buffer in range(len(recording.sizes))]
    routine = TapeRoutine(operations, routine.inputs, routine.results, each, routine.dtype, 1)
    return TileTape(routine, ranges, cells, cost, guarded)
