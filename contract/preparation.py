"""What is decided about a job before any value is read, in as much detail as the job needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fiberfuse.estimation.outlines import affordable
from fiberfuse.estimation.statistics import Statistics
from fiberfuse.estimation.trees import Pairs
from fiberfuse.formats.packing import StoredPattern
from fiberfuse.job import Job
from fiberfuse.operands import Operand, statistics_of
from fiberfuse.planning.dense_networks import DenseNetwork, dense_network
from fiberfuse.planning.planner import Planned, plan_in_best_form, plan_program
from fiberfuse.recording.recording import Recording
from fiberfuse.scanning import worth_scanning
from fiberfuse.scheduling.schedule import Schedule
from fiberfuse.size_classes import SizeClass
from fiberfuse.specs import TensorSpec
from fiberfuse.ties import worth_tying
from fiberfuse.tiling.choice import Tiling, may_tile, plan_tiles
from fiberfuse.tiny import tiny_recording

Operands = Sequence[Operand | TensorSpec]


@dataclass(eq=False)
class Preparation:
    """`course` is what the first run follows:

    Planned       a graph with estimates, which is walked, and sliced if need be. Any job has one.
    Tiling        smaller jobs, which are each prepared in turn.
    DenseNetwork  a tree of arrays, whose sizes need no estimates.
    Schedule      the walk that the job's size class has made already.
    Recording     the lists that the search of a tiny product leaves behind.

    `scanned` are the dense operands that may be worth taking as sparse ones, and `tying` says
    that the operands' ties are worth a look.
    """

    job: Job
    course: Planned | Tiling | DenseNetwork | Schedule | Recording | None
    known_trees: tuple[Pairs, ...] = ()
    scanned: tuple[int, ...] = ()
    tying: bool = False
    replays: bool = True  # false where a replay would have to store far more than the result

    @property
    def trees(self) -> tuple[Pairs, ...]:
        course = self.course  # which another thread may drop
        return (course.pairs,) if isinstance(course, DenseNetwork) else self.known_trees

    def drop_course(self) -> None:
        """Once it has been followed, since it may be large."""
        self.known_trees, self.course = self.trees, None

    def drop_plan(self) -> None:
        """It holds the operands' patterns, which no other course does."""
        if isinstance(self.course, Planned):
            self.course = None

    def take_plan(self, operands: Operands) -> Planned:
        """Of the job in one piece, whatever its course."""
        return self.take_planner(operands)()

    def take_planner(self, operands: Operands) -> Callable[[], Planned]:
        """For whoever may never need the plan."""
        course = self.course
        self.drop_plan()
        if isinstance(course, Planned):
            return lambda: course
        searched = isinstance(course, DenseNetwork)
        return _planner(replace(self.job, trees=self.trees) if searched else self.job, operands)


def prepared(job: Job, operands: Operands, keeps: bool) -> Preparation:
    """`keeps` asks for a quick replay."""
    return in_size_class(SizeClass(job, operands), operands, job.onto, keeps) or in_detail(
        job, operands
    )


def in_size_class(
    size_class: SizeClass,
    operands: Operands,
    onto: tuple[StoredPattern | None, ...] | None,
    keeps: bool,
) -> Preparation | None:
    """For work that is not worth estimating."""
    if found := size_class.schedule(operands, keeps):
        planned = found.schedule.planned
        job = planned.job if found.replays else size_class.job  # which may yet need slices
        return Preparation(job, found.schedule, planned.trees, found.scanned, replays=found.replays)
    if tiny := tiny_recording(size_class.job, operands, onto[0] if onto else None):
        pairs, recording = tiny
        job = size_class.tiny_job(pairs)
        return Preparation(job.with_onto(onto) if onto and any(onto) else job, recording, (pairs,))
    return None


def in_detail(job: Job, operands: Operands) -> Preparation:
    if may_tile(job) and (tiling := plan_tiles(job, _statistics(job, operands))):
        return Preparation(job, tiling, job.trees or ())
    if network := dense_network(job, operands):
        found, cost = Preparation(job, network), network.rough_cost
    else:
        planned = _planner(job, operands)()
        found, cost = Preparation(planned.job, planned, planned.trees), planned.cost
    found.scanned = worth_scanning(operands, found.job, cost)
    found.tying = worth_tying(operands, found.job, cost)
    return found


def _planner(job: Job, operands: Operands) -> Callable[[], Planned]:
    """It holds no values."""
    return partial(
        plan_program if job.in_order else plan_in_best_form, job, _statistics(job, operands)
    )


def _statistics(job: Job, operands: Operands) -> list[Statistics]:
    # The many arrays of a network have few layouts.
    keys = [(x.shape, x.strides) if isinstance(x, np.ndarray) else id(x) for x in operands]
    distinct = dict(zip(keys, operands, strict=True))
    found = {key: affordable(statistics_of(x), job.budget.limit) for key, x in distinct.items()}
    known = [found[key] for key in keys]
    for position, symmetry in enumerate(job.symmetries):
        known[position] = known[position].with_symmetry(symmetry or known[position].symmetry)
    return known
