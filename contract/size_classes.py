"""What calls of one text, layouts and rough sizes share, so that a new pattern needs no planning.

A class's schedules are walked on the sizes that stand for it and never on a member's own, so a
result's bits do not depend on which call came first.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fiberfuse.estimation.ledger import KEY, level_bytes, levelling_bytes
from fiberfuse.estimation.statistics import Statistics, volume
from fiberfuse.estimation.trees import Pairs
from fiberfuse.formats.pattern import CoordinatePattern, Pattern, rough_count
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.job import FixedLoops, Job
from fiberfuse.kernels.index.listing import MOST_ENTRIES
from fiberfuse.kernels.nest.spec import WorkspaceKind
from fiberfuse.methods.joins import LISTING_BYTES
from fiberfuse.methods.nest.in_order import EMPTIEST_ROOT, InOrder, Shape, in_order
from fiberfuse.methods.nest.parts import LONGEST_UNMERGED
from fiberfuse.methods.nest.stage import NestStage
from fiberfuse.operands import statistics_of
from fiberfuse.planning.planner import plan_program
from fiberfuse.runtime.budget import Budget
from fiberfuse.runtime.native import is_single
from fiberfuse.scanning import worth_scanning
from fiberfuse.scheduling.schedule import Schedule, Witness
from fiberfuse.scheduling.walk import schedule_of
from fiberfuse.slicing.decision import LARGE_RESULT
from fiberfuse.straight import straight_result
from fiberfuse.tiny import tiny_result

_SHORT_LIST = 2**13  # multiplies, whose list a repeat runs sooner than it could start a nest
_SMALL_SHARE = 1 / 64  # of the memory that was free; taking less is not worth another look at it
_JOB_BYTES, _SCHEDULE_BYTES = 500, 20_000  # of their Python objects
_PART_BYTES = 1200  # of what a thinned part leaves, beside its entries
_PART_MARGIN = 8  # for a part that is fuller than the mean, in a buffer that doubles as it grows


class Shared(NamedTuple):
    schedule: Schedule
    scanned: tuple[int, ...]  # the arrays that may be worth taking as sparse tensors
    replays: bool = True  # false where a replay would have to store far more than the result


class SizeClass:
    """It holds no pattern, not even of `onto`.

    `limited` says that the job's budget was given, and does not change.
    """

    def __init__(self, job: Job, operands: Sequence[Any], limited: bool = True) -> None:
        self.job, self.limited = job.with_onto((None,) * len(job.onto)), limited
        self.product = _product_in_order(job, operands)
        self._sources = [factor.source for factor in job.program.statements[0].terms[0].factors]
        self._array_cells = sum([x.size for x in operands if isinstance(x, np.ndarray)])
        self._schedules: dict[tuple[int, bool, int], Shared] = {}
        self._tiny_jobs: dict[Pairs, Job] = {}
        self.has_grown = True  # since the cache has weighed it

    def schedule(self, operands: Sequence[Any], keeps: bool) -> Shared | None:
        """None if these operands need planning of their own. `keeps` asks for a quick replay."""
        if (product := self.product) is None:
            return None
        patterns: list[Any] = [
            getattr(operands[source], "pattern", None) for source in self._sources
        ]
        entries = [pattern.nnz for pattern in patterns if pattern]
        thins = self._may_thin_early and self._fits_thinned(patterns, 0)
        if self.limited and not (thins or self._fits(0, sum(entries))):
            return None  # before counting, which takes memory too
        if (multiplies := product.multiplies(patterns)) is None:
            return None
        is_large = self.job.drop_tol is not None and multiplies > LARGE_RESULT
        if is_large or not self._fits(multiplies, sum(entries)):
            parts = self._thinned_parts(multiplies)
            if not (thins and multiplies > MOST_ENTRIES and self._fits_thinned(patterns, parts)):
                return None
            return self._walked(operands, multiplies, False, parts)._replace(replays=False)
        if product.follower is None and max(multiplies, self._array_cells / 4) <= _SHORT_LIST:
            return self._walked(operands, multiplies, listed=True)
        if product.follower is not None and max(multiplies, *entries) <= MOST_ENTRIES:
            return None  # a tiny product
        nest = self._walked(operands, multiplies, listed=False)
        if keeps and self._list_adds_alike(nest.schedule, patterns[product.leader]):
            return self._walked(operands, multiplies, listed=True)
        return nest

    def result_at_once(self, operands: Sequence[Any], onto: Sequence[Any] | None) -> Any:
        """Of a first sight that needs nothing but the class's nest, or is tiny; else None."""
        if self.job.converted or not (self._schedules or self._tiny_jobs):
            return None
        if (found := self.schedule(operands, keeps=False)) is None:
            return (
                tiny_result(self.job, operands, onto[0] if onto else None)
                if self._tiny_jobs
                else None
            )
        if found.scanned or self.job.needs_guard:
            return None
        try:
            return straight_result(found.schedule, operands)
        except MemoryError:
            return None  # the usual way makes room

    def tiny_job(self, pairs: Pairs) -> Job:
        """A path, even an empty one, keeps whoever schedules the job to its tree."""
        if pairs not in self._tiny_jobs:
            self._tiny_jobs[pairs] = replace(self.job, trees=(pairs,), optimize=(), tiny=True)
            self.has_grown = True
        return self._tiny_jobs[pairs]

    @property
    def _may_thin_early(self) -> bool:
        """Whether each part of the nest can drop its entries before the next is made."""
        job, product = self.job, self.product
        assert product is not None
        return (
            job.thins_in_nests
            and product.follower is not None
            and not product.transposed
            and product.loops[0] in job.program.statements[0].indices
            and math.prod(job.program.statements[0].shape) < 2**62
            and job.form == "values"
            and not job.needs_guard
        )

    def _thinned_parts(self, multiplies: int) -> int:
        job = self.job
        room = job.budget.for_thinning_at_once.usable().for_a_thread(job.threads)
        return math.ceil(rough_count(multiplies) * (job.itemsize + KEY) * _PART_MARGIN / room)

    def _fits_thinned(self, patterns: Sequence[Pattern], parts: int) -> bool:
        """The nest watches its workspaces and the entries that stay. This is all the rest."""
        job, nbytes = self.job, float(_PART_BYTES * parts)
        for source, pattern in dict(zip(self._sources, patterns, strict=True)).items():
            nnz, shape = pattern.nnz, pattern.shape
            nbytes += KEY * min(shape[pattern.mode_order[0]], EMPTIEST_ROOT * nnz)
            nbytes += nnz * job.itemsize * (source in job.converted)
            if isinstance(pattern, CoordinatePattern):
                nbytes += nnz * levelling_bytes(shape) + level_bytes(nnz, shape)
        return nbytes <= (job.budget if self.limited else Budget.of(None)).for_a_list

    def _fits(self, multiplies: int, entries: int) -> bool:
        """By a bound that leaves no need for slices."""
        job, product = self.job, self.product
        assert product is not None
        cells = math.prod(job.program.statements[0].shape)
        listed = product.scatters_over is not None or multiplies <= _SHORT_LIST
        values = cells if job.form == "array" else min(cells, multiplies)
        values += self._array_cells * bool(job.converted)
        nbytes = LISTING_BYTES * (entries + multiplies * listed) + 2 * job.itemsize * values
        is_small = nbytes <= _SMALL_SHARE * job.budget.limit
        budget = job.budget if self.limited or is_small else Budget.of(None)
        return nbytes <= budget.for_a_list

    def _list_adds_alike(self, nest: Schedule, leader: Pattern) -> bool:
        """Fibers that are scattered in one go add each entry's products in the order of the summed
        index, as a list does. Complex products might round differently there."""
        job, stage = nest.planned.job, nest.steps[-1].work
        assert isinstance(stage, NestStage) and job.in_order and self.product
        kind = WorkspaceKind[stage.assignment.target.workspace.upper()]
        return (
            self.product.scatters_over is not None
            and job.in_order.multiplies <= LONGEST_UNMERGED
            and kind in (WorkspaceKind.FLAGGED, WorkspaceKind.LISTED)
            and job.dtype.kind != "c"
            and (not is_single(job.working) or self.product.has_short_sums(leader))
        )

    def _walked(
        self, operands: Sequence[Any], multiplies: int, listed: bool, thinned_parts: int = 0
    ) -> Shared:
        key = rough_count(multiplies), listed, thinned_parts
        if key not in self._schedules:
            assert self.product is not None
            loops = FixedLoops(self.product.loops, key[0], thinned_parts)
            job = replace(self.job, runs="once", trees=None, in_order=loops, tiny=listed)
            if thinned_parts:
                job = replace(job, budget=job.budget.for_thinning_at_once)
            planned = plan_program(job, [*map(_rough_statistics, operands)])
            # Where each entry is read once into the result's rows, zeros in an array save nothing.
            by_rows = (
                self.product.width == 1 and loops.loops[0] in job.program.statements[0].indices
            )
            scans = not (by_rows and job.form == "array")
            scanned = worth_scanning(operands, job, planned.cost) if scans else ()
            self._schedules[key] = Shared(schedule_of(planned, Witness()), scanned)
            self.has_grown = True
        return self._schedules[key]

    @property
    def nbytes(self) -> int:
        stages = [shared.schedule.steps[-1].work for shared in list(self._schedules.values())]
        runners = [x.runner for x in stages if isinstance(x, NestStage) and x.runner]
        idle = int(sum([runner.idle_bytes for runner in runners])) * self.job.threads
        return _JOB_BYTES * (1 + len(self._tiny_jobs)) + _SCHEDULE_BYTES * len(stages) + idle


def _rough_statistics(operand: Any) -> Statistics:
    if not isinstance(operand, SparseTensor):
        return statistics_of(operand)
    nnz = min(rough_count(operand.nnz), volume(operand.shape) / 2)
    return Statistics(operand.shape, nnz, operand.pattern.mode_order)


def _product_in_order(job: Job, operands: Sequence[Any]) -> InOrder | None:
    """Everything that this reads is in the key of the class."""
    term = job.lone_product
    if (
        term is None
        or len(term.factors) > 2
        or job.runs != "few"
        or job.onto[0] is not None
        or job.watched
    ):
        return None
    shapes = []
    for factor in term.factors:
        operand, indices = operands[factor.source], factor.indices
        if len(set(indices)) < len(indices) or min(operand.shape, default=0) < 2:
            return None
        if isinstance(operand, np.ndarray) and operand.flags.c_contiguous:
            shapes.append(Shape(indices, operand.shape, True))
        elif isinstance(operand, SparseTensor) and _has_gaps(pattern := operand.pattern):
            order = pattern.mode_order
            extents = tuple([pattern.shape[mode] for mode in order])
            shapes.append(Shape(tuple([indices[mode] for mode in order]), extents, False))
        else:
            return None
    result = job.program.statements[0].indices
    # One factor needs no loops over its levels if it sums nothing, or everything.
    needs_none = len(shapes) == 1 and len(result) in (0, len(indices))
    return None if needs_none else in_order(shapes, result)


def _has_gaps(pattern: Any) -> bool:
    return (
        isinstance(pattern, Pattern)
        and 0 < pattern.nnz < math.prod(pattern.shape) < 2**62
        and max(pattern.shape) < 2**31
        and not pattern.dense[-1]
    )
