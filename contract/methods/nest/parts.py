"""A stage as a loop nest: cutting it into parts for threads, and joining the parts' results."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fiberfuse.estimation.trees import Tree
from fiberfuse.formats.keys import INT32_MAX, Array, Word, ranks
from fiberfuse.formats.pattern import DENSE, Level, Pattern
from fiberfuse.job import Job
from fiberfuse.kernels.index.levels import even_cuts
from fiberfuse.kernels.loops.spec import LONGEST_RUN
from fiberfuse.kernels.nest.collecting import Collection
from fiberfuse.kernels.nest.spec import NestSpec
from fiberfuse.methods.nest import notes
from fiberfuse.methods.nest.assignments import Assignment
from fiberfuse.methods.nest.binding import Bound, Lowered, bind, bound_in_order
from fiberfuse.methods.nest.long_sums import may_sum_long
from fiberfuse.methods.nest.routine import LoadedNest, NestRoutine, Wanted
from fiberfuse.methods.stages import Factors, LastUse
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.stored import Sparse, Stored, contiguous, empty, simplest
from fiberfuse.runtime.native import is_single
from fiberfuse.runtime.threads import SMALLEST_SHARED_JOB

# Multiplies of a nest in order. With fewer, merging the results of threads would cost its gain.
LONGEST_UNMERGED = 2**19
_LONGEST_UNSHARED = 2**13  # or even waking one
_PARTS_PER_THREAD = 24  # taken as threads come free, which evens out what the weights miss
_SHORTEST_PART = 25_000.0  # nanoseconds
_SMALL_STRAND = 2**14  # bytes


def _part_bounds(
    extent: int, levels: tuple[Level, ...], extents: Sequence[int], parts: int
) -> list[int]:
    """Coordinates of the outer loop that cut it into parts with about as many entries each."""
    if not levels:
        return sorted({extent * part // parts for part in range(parts + 1)})
    return even_cuts(levels, extents, parts)


def _part_count(cost: float, nnz: float, disjoint: bool, job: Job) -> int:
    """Parts that may reach the same entries each add a result of their own to be merged."""
    if job.in_order and job.in_order.thinned_parts:
        return max(job.in_order.thinned_parts, _PARTS_PER_THREAD * job.threads)
    threads, most = job.threads, _LONGEST_UNSHARED if disjoint else LONGEST_UNMERGED
    if cost <= SMALLEST_SHARED_JOB or (job.in_order and job.in_order.multiplies <= most):
        return 1
    if not disjoint and nnz * 1000 * threads >= cost:
        return threads
    return int(max(min(cost / _SHORTEST_PART, _PARTS_PER_THREAD * threads), threads))


class NestRunner:
    """All that a nest's runs have in common, whichever patterns they meet."""

    def __init__(self, assignment: Assignment, cost: float, lowered: Lowered, job: Job) -> None:
        indices, _, keyed, *_ = assignment.target
        spec, extents, nnz = lowered.spec, lowered.sums[0].extents, assignment.tree.size.nnz
        self.lowered, self.indices, self.keyed = lowered, indices, keyed
        self.shape = shape = tuple([extents[index] for index in indices])
        self.cells = math.prod(shape)
        # Unless the outer loop is the result's first index, every part may reach every entry.
        self.disjoint = disjoint = keyed > 0 and assignment.loops[0] == indices[0]
        self.parts = _part_count(cost, nnz, disjoint, job) if lowered.outer_extent else 1
        if not disjoint:
            self.parts = min(self.parts, LONGEST_RUN)  # their results are added in one running sum
        splits = keyed > 0 and spec.result_words == 1 and shape[keyed - 1] <= INT32_MAX
        self.last_extent = shape[keyed - 1] if splits else 0
        self.gives_levels = splits and (disjoint or self.parts == 1)  # without a merge
        self.drops = splits and spec.result_width == 1 and job.thins_in_nests
        self.by_coordinate = disjoint and keyed == 1 and lowered.outer_extent == shape[0]
        self.is_filled = self.cells <= min(2 * nnz, job.budget.for_a_list / job.itemsize)
        self.notes_keys = lowered.scatters and nnz < notes.most_keys(job, kept=True)
        self.is_single = is_single(job.working)
        self.idle_bytes = _idle_bytes(spec, job) if job.in_order else 0.0
        self._last: tuple[tuple[bool, ...], LoadedNest | None] = (), None

    def _routine(self, bound: Bound, job: Job) -> NestRoutine:
        extent = self.lowered.outer_extent
        bounds = [0, max(extent, 1)]
        if self.parts > 1:
            bounds = _part_bounds(extent, *bound.weighing, self.parts)
        return NestRoutine(self._loaded_for(bound, job), bound, bounds, job)

    def _wanted(self, rises: bool, last_use: LastUse, keeps: bool) -> Wanted:
        drop_tol, as_array = last_use.drop_tol if rises and self.drops else None, last_use.as_array
        return Wanted(
            self.last_extent * rises,
            self.by_coordinate and drop_tol is None and (as_array or self.is_filled),
            as_array,
            drop_tol,
            keeps,
            keeps and self.notes_keys,
        )

    def run_once(
        self, patterns: Sequence[Any], inputs: Sequence[Array], job: Job, last_use: LastUse
    ) -> tuple[Array, Pattern | None]:
        """Of a nest in order that `gives_levels`. An empty or full result has no pattern."""
        bound, inputs = bound_in_order(self.lowered, patterns, inputs)
        routine = self._routine(bound, job)
        found = routine.collect(inputs, job, self._wanted(True, last_use, False))
        return found.values, self._pattern_of(found) if 0 < len(found.values) < self.cells else None

    def record(self, factors: Factors, tensors: Mapping[Tree, Stored]) -> Stored:
        recorder = factors.recorder
        routine = self._routine(bind(recorder, self.lowered, tensors), recorder.job)
        rises = self.disjoint or len(routine.bounds) == 2
        wanted = self._wanted(rises, factors.last_use, recorder.keeps)
        recorder.flush(routine.inputs)
        found = routine.collect([recorder.arrays[b] for b in routine.inputs], recorder.job, wanted)
        routine.follow(found, recorder.job, recorder.keeps)
        values = found.values
        if not len(values):
            return empty(self.indices, self.shape)
        buffer = recorder.buffer(len(values))
        recorder.arrays[buffer] = values
        routine.results = (buffer,)
        recorder.routines.append(routine)
        if rises and len(values) == self.cells:
            return contiguous(buffer, self.indices, self.shape)
        if wanted.last_extent:
            return Sparse(buffer, self.indices, self._pattern_of(found))
        words = list(found.keys)
        del found
        return self._from_words(recorder, buffer, words, rises)

    def _loaded_for(self, bound: Bound, job: Job) -> LoadedNest:
        spec, sums = self.lowered.spec, self.lowered.sums
        wide = tuple([may_sum_long(x, bound.levels) for x in sums]) if self.is_single else ()
        last_wide, loaded = self._last
        if loaded is None or wide != last_wide:
            if any(wide):
                pairs = zip(spec.workspaces, wide, strict=True)
                spec = spec._replace(workspaces=tuple([x._replace(wide=flag) for x, flag in pairs]))
            loaded = LoadedNest(spec, job.working, self.idle_bytes)
            self._last = wide, loaded
        return loaded

    def _pattern_of(self, found: Collection) -> Pattern:
        """The last keyed level is as the nest gave it. Those above come from its fibers' keys."""
        shape, keyed = self.shape, self.keyed
        above: tuple[Level, ...] = ()
        if keyed == 2:
            above = (Level(found.root_bounds, found.fiber_keys),)
        elif keyed > 2:
            upper, words = range(keyed - 1), [found.fiber_keys.astype(np.int64)]
            dense = [False] * len(upper)
            above = Pattern.from_sorted_words(shape[: keyed - 1], upper, words, dense).levels
        levels = (*above, Level(found.fiber_bounds, found.keys), *[DENSE] * (len(shape) - keyed))
        return Pattern(shape, tuple(range(len(shape))), levels, len(found.values))

    def _from_words(
        self, recorder: Recorder, buffer: int, words: list[Word], rises: bool
    ) -> Stored:
        shape, keyed = self.shape, self.keyed
        if not rises:
            words, places = ranks(words, shape[:keyed])
            width = self.lowered.spec.result_width
            total = recorder.zeros(len(words[0]) * width)
            recorder.move_rows(total, places, buffer, width, accumulate=True, collides=True)
            buffer = total
        dense = [depth >= keyed for depth in range(len(shape))]
        pattern = Pattern.from_sorted_words(shape, range(len(shape)), words, dense)
        return simplest(Sparse(buffer, self.indices, pattern))


def _idle_bytes(spec: NestSpec, job: Job) -> float:
    """What a strand may hold between the calls of a size class: its dense workspaces and little
    else."""
    cell = job.itemsize * (1 + is_single(job.working))
    dense = sum([space.key_count * (space.width * cell + 6) for space in spec.workspaces])
    return min(dense + _SMALL_STRAND, notes.most_workspace_bytes(job, job.threads) / job.threads)
