"""The time of a schedule: the cost model's work, at the speeds of this machine.

`benchmarks/seconds.py` sets these estimates against measured calls.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from fiberfuse.estimation import costs
from fiberfuse.estimation.statistics import Statistics, volume
from fiberfuse.expression.program import Indices
from fiberfuse.job import Job
from fiberfuse.methods.blocks import lies_ready
from fiberfuse.methods.hidden_blocks import HiddenBlockStage
from fiberfuse.methods.lists import ListStage
from fiberfuse.methods.nest.stage import NestStage
from fiberfuse.methods.stages import Stage
from fiberfuse.methods.table import choose_stages
from fiberfuse.planning.graph import Given, Output, Quotient, Sum
from fiberfuse.reporting.counts import Counts
from fiberfuse.reporting.speed import USUAL_SPEED, Speed, machine_speed
from fiberfuse.runtime.threads import SMALLEST_SHARED_JOB, core_count
from fiberfuse.scheduling.schedule import Schedule, Step
from fiberfuse.slicing.decision import Slicing
from fiberfuse.tiling.choice import Tiling

# Nanoseconds of what no plan can avoid, and so the cost model leaves out or takes lightly.
_CALL, _ARRAY = 5000.0, 300.0  # to find a recording, and to check one dense operand
_TIES = 3000.0  # to look for ties in it
_REARRANGED = 1.5  # a value that is copied into a matrix for BLAS
_SMALL_STEP, _PLANNED_STEP = 4e5, 2e6  # to plan and record a list or an array, and any other step
_COUNTED_ENTRY = 30.0  # to hash, count and sample an operand's entry
_FOUND_KEY = 12.0  # of a nest's result

_CACHED_VALUES = 2**21
_SELF_IMAGES = 1.25  # tiles that are their own images are multiplied in full
_NEST_SHARE = 0.5  # of its cost, that a repeated nest takes with warm caches
_TILE_SHARE = 0.4  # the same for a tile, which stays in its thread's cache
_HELP = 0.85  # what each further core adds, since parts are uneven and memory is shared
_SERIAL = 0.1  # the share of the work outside BLAS that threads do not speed up


class Timing(NamedTuple):
    """`shares` of a repeated run, for each of the schedule's steps, are those on a usual machine,
    so that nothing but the two times differs between reports on one call."""

    seconds: float
    first_seconds: float
    shares: list[float]


class _Work(NamedTuple):
    """Multiplies of BLAS, and nanoseconds of the cost model. Only a first run does `setup`."""

    blas: float = 0.0
    loops: float = 0.0
    memory: float = 0.0
    setup: float = 0.0

    def seconds(self, job: Job, speed: Speed) -> float:
        width = job.itemsize / 8
        blas = self.blas * speed.blas * width * (2 if job.dtype.kind == "c" else 1)
        if not job.blas:
            blas = self.blas * costs.ROW_MULTIPLY * speed.loops
        others = self.loops * speed.loops * max(width, 1.0) + self.memory * speed.memory * width
        is_shared = blas + others > SMALLEST_SHARED_JOB * speed.loops
        cores = 1 + _HELP * (min(job.threads, core_count()) - 1) * is_shared
        return blas / cores + others * (_SERIAL + (1 - _SERIAL) / cores)


def timing_of(
    schedule: Schedule,
    counts: Counts,
    parting: Slicing | Tiling | None,
    whole_cost: float,
    looks_for_ties: bool,
) -> Timing:
    planned, speed = schedule.planned, machine_speed()
    estimator = _Estimator(schedule, counts)
    works = [*map(estimator.work_of, schedule.steps)]
    works += map(estimator.handing_over, planned.graph.outputs, planned.job.onto)
    if isinstance(parting, Tiling):
        works = _in_tiles(works, parting)
    call = _CALL + (_ARRAY + _TIES * looks_for_ties) * sum(x.dense for x in planned.operands)
    seconds, setup = sum(x.seconds(planned.job, speed) for x in works), sum(x.setup for x in works)
    seconds, setup = seconds + call * speed.loops, setup * speed.loops
    usual = [work.seconds(planned.job, USUAL_SPEED) for work in works]
    total = sum(usual) or 1.0
    shares = [own / total for own in usual]
    if not isinstance(parting, Slicing):
        return Timing(seconds, seconds + setup, shares)
    # Slices are planned and recorded on every call, and repeat the work that lacks a cut index.
    terms = [term for statement in parting.statements.values() for term in statement.terms]
    planning = parting.count * _PLANNED_STEP
    seconds *= max(sum(term.cost for term in terms) - planning, 0.0) / max(whole_cost, 1.0)
    seconds += setup + planning * speed.loops
    return Timing(seconds, seconds + len(terms) * _PLANNED_STEP * speed.loops, shares)


def _in_tiles(works: Sequence[_Work], tiling: Tiling) -> list[_Work]:
    """The same multiplies, and the tiles' passes over their values."""
    passes = tiling.count * tiling.cost * _TILE_SHARE
    scale = passes / (sum(work.loops + work.memory for work in works) or 1.0)
    return [x._replace(loops=scale * (x.loops + x.memory), memory=0.0) for x in works]


class _Estimator:
    def __init__(self, schedule: Schedule, counts: Counts) -> None:
        self.job, self.operands = schedule.planned.job, schedule.planned.operands
        self.counts = counts
        self.given = {step.target for step in schedule.steps if isinstance(step.work, Given)}
        self.made = {x.target for x in schedule.steps if isinstance(x.work, Stage | Sum | Quotient)}

    def work_of(self, step: Step) -> _Work:
        work, result = step.work, self.counts.known[step.target]
        read = sum(self.counts.known[use.node].nnz for use in step.reads)
        read *= result.held / (result.nnz or 1.0)  # a symmetric sum has few blocks of its own
        if isinstance(work, Given):
            return self.reading(work.position, result)
        if isinstance(work, NestStage):
            return self.nest(step, work)
        if isinstance(work, Stage):
            return self.product(step, work, read)
        if not isinstance(work, Sum | Quotient):
            return _Work(setup=read * costs.SORT_SETUP * result.is_indexed)
        if result.is_indexed:
            each = 2 * costs.MOVE + self.misses(result)
            return _Work(loops=read * each, setup=_SMALL_STEP + read * costs.SORT_SETUP)
        boxes = sum(self.boxes(use.node) for use in step.reads)
        return _Work(0.0, read * costs.MOVE + boxes, _written(result), _planning(result))

    def handing_over(self, output: Output, onto: object) -> _Work:
        """A result is copied unless its last step has made it as it is returned."""
        known = self.counts.known[output.use.node]
        is_made = output.use.node in self.made and onto is None and not known.blocks
        if is_made and not (known.is_indexed and self.job.form == "array"):
            return _Work()
        values = volume(known.shape) if self.job.form == "array" else known.held
        return _Work(loops=known.held * costs.MOVE, memory=values * costs.STORE)

    def misses(self, known: Statistics) -> float:
        """What a random access to a tensor's values costs on top."""
        return costs.CACHE_MISS * min(known.nnz * self.job.itemsize / costs.CACHE_BYTES / 8, 1.0)

    def reading(self, position: int, known: Statistics) -> _Work:
        """Entries are counted once. Every run moves them, and packed values, into blocks."""
        if known.symmetry:
            return _Work(0.0, known.held * _REARRANGED, _written(known), 10 * _planning(known))
        if position >= len(self.operands) or not self.operands[position].is_indexed:
            return _Work()
        if known.blocks is None:
            return _Work(setup=known.nnz * _COUNTED_ENTRY * (not self.job.in_order))
        return _Work(0.0, known.nnz * costs.MOVE, _written(known), known.nnz * costs.BLOCK_SETUP)

    def nest(self, step: Step, stage: NestStage) -> _Work:
        """Its cost has a share of the index work, which later runs are spared."""
        assert step.region is not None
        job, target, cost = self.job, stage.assignment.target, stage.cost
        width = max(volume(map(step.region.network.extents.get, target.indices[target.keyed :])), 1)
        if job.in_order:  # such a stage was costed for a single run
            cost = choose_stages(*step.region, stage.order, replace(job, runs="many")).cost
        else:
            cost -= stage.tree.size.nnz / width * costs.PATTERN_SETUP * job.setup_share
        result, reads = (
            self.counts.known[step.target],
            [self.counts.known[n] for n, _ in step.reads],
        )
        memory = _written(result) * (result.nnz >= _CACHED_VALUES)
        if any(known.dense and known.nnz >= _CACHED_VALUES for known in reads):
            memory += stage.multiplies * 2 * costs.STREAM  # its rows come from afar
        setup = _PLANNED_STEP + result.nnz / width * _FOUND_KEY
        return _Work(0.0, max(cost * _NEST_SHARE, costs.NEST_CALL), memory, setup)

    def product(self, step: Step, stage: Stage, read: float) -> _Work:
        result = self.counts.known[step.target]
        multiplies = sum(row.multiplies for row in self.counts.rows(step))
        if isinstance(stage, ListStage):
            each = costs.LIST_MULTIPLY + self.misses(result) / 2
            setup = _SMALL_STEP + (multiplies + result.nnz) * costs.LIST_SETUP
            return _Work(loops=costs.OPERATION + multiplies * each, setup=setup)
        if isinstance(stage, HiddenBlockStage):
            entries = read + result.nnz
            setup = _PLANNED_STEP + entries * costs.SORT_SETUP
            return _Work(multiplies, entries * _REARRANGED, entries * costs.STREAM, setup)
        loops, memory = costs.OPERATION + self.boxes(step.target), _written(result)
        symmetry = stage.tree.symmetry
        batch = set(step.indices).intersection(*[use.indices for use in step.reads])
        multiplies *= _SELF_IMAGES if symmetry else 1.0
        for node, indices in step.reads:
            known = self.counts.known[node]
            read = max(known.held, known.nnz / stage.tree.saving)
            read *= 2 if symmetry and symmetry.halves else 1
            memory += read * costs.STREAM * (1 if read < _CACHED_VALUES else 2)
            order = self.order_of(node, indices)
            order = order and tuple([index for index in order if index not in batch])
            if len(stage.tree.step_indices) == len(step.indices) or not step.indices:
                loops += read * costs.BOX_VALUE * bool(known.blocks)
            elif not lies_ready(known, indices, order, step.indices):
                loops += read * _REARRANGED + self.boxes(node)
        return _Work(multiplies, loops, memory, _planning(result))

    def order_of(self, node: int, indices: Indices) -> Indices | None:
        """In which its values lie without gaps, if that is known."""
        known = self.counts.known[node]
        if known.mode_order is None or (known.blocks and node not in self.given):
            return None
        return tuple([indices[mode] for mode in known.mode_order])

    def boxes(self, node: int) -> float:
        blocks = self.counts.known[node].blocks
        return costs.BOX * (blocks.count if blocks else 1)


def _written(known: Statistics) -> float:
    """A large tensor gets pages that must first be cleared."""
    return known.held * (2 * costs.STREAM if known.held < _CACHED_VALUES else 1.5 * costs.STORE)


def _planning(result: Statistics) -> float:
    return _PLANNED_STEP + 10 * costs.BOX * result.blocks.count if result.blocks else _SMALL_STEP
