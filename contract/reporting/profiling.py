"""A run with a clock on every stage, whose results go beside a report's estimates."""

from __future__ import annotations

import copy
import time
from collections.abc import Sequence
from dataclasses import replace

from fiberfuse.estimation.statistics import Statistics
from fiberfuse.formats.keys import Array
from fiberfuse.methods.stages import Factors, Stage
from fiberfuse.operands import Operand, layout_of, readable, values_of
from fiberfuse.planning.planner import Planned
from fiberfuse.recording.recorder import Routine
from fiberfuse.recording.recording import Recording
from fiberfuse.reporting.counts import Counts
from fiberfuse.reporting.figures import Asked, Figures, ProfileFigures, Unplanned
from fiberfuse.reporting.survey import survey
from fiberfuse.scheduling.building import Builder
from fiberfuse.scheduling.schedule import Step
from fiberfuse.scheduling.walk import schedule_of


class _StageByStage(Builder):
    """Ends a routine with each stage. `ends` has the number of routines then, by its result."""

    ends: dict[int, int]

    def outcome(self, step: Step, factors: Factors | None) -> Statistics:
        result = super().outcome(step, factors)
        if isinstance(step.work, Stage):
            self.recorder.flush()
            self.ends[step.target] = len(self.recorder.routines)
        return result


class _Timed:
    """A routine that keeps its shortest time."""

    def __init__(self, routine: Routine) -> None:
        self.routine = routine
        self.inputs, self.results, self.nbytes = routine.inputs, routine.results, routine.nbytes
        self.seconds = float("inf")

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        start = time.perf_counter()
        results = self.routine.run(inputs)
        self.seconds = min(self.seconds, time.perf_counter() - start)
        return results


def profiled(asked: Asked, planned: Planned, operands: Sequence[Operand]) -> Figures:
    values = [readable(array, planned.job.working) for array in values_of(operands)]
    builder = _StageByStage(planned, [*map(layout_of, operands, values)], values)
    builder.ends = {}
    start = time.perf_counter()
    schedule = schedule_of(planned, builder)
    recording, results = builder.finish()
    first_seconds = time.perf_counter() - start
    if results is None:
        unpadded = planned._replace(job=replace(planned.job, padding=False))
        return profiled(asked, unpadded, operands)
    counts = Counts(planned)
    counts.known = {step.target: counts.estimate(step) for step in schedule.steps}
    figures, listing = survey(asked, schedule, counts)
    for output, result in zip(figures["outputs"], results, strict=True):
        output["measured_nnz"] = result.size
    del results
    seconds = _routine_seconds(recording, values)
    profile = ProfileFigures(first_seconds=first_seconds, seconds=sum(seconds), unplanned=[])
    done = 0
    first_regions = {step.node: step.region for step in reversed(schedule.steps)}
    for step in (step for step in schedule.steps if step.target in builder.ends):
        nnz, end = int(step.result.nnz), builder.ends[step.target]
        spent, done = float(sum(seconds[done:end])), end
        shown = listing.steps[(listing.labels[step.target].step or 0) - 1]
        shown["measured_nnz"], shown["seconds"] = nnz, spent
        if step.region is not first_regions[step.node]:
            indices, method, estimate = shown["indices"], shown["method"], shown["nnz"]
            profile["unplanned"].append(
                Unplanned(
                    indices=indices, method=method, nnz=estimate, measured_nnz=nnz, seconds=spent
                )
            )
    figures["profile"] = profile
    return figures


def _routine_seconds(recording: Recording, values: Sequence[Array]) -> list[float]:
    routines = [_Timed(routine) for routine in recording.routines]
    timed = copy.copy(recording)
    timed.routines, timed.only_tape = tuple(routines), None
    timed.run(values)
    if sum(routine.seconds for routine in routines) < 0.1:
        timed.run(values)  # so short a run is mostly cold caches
    return [routine.seconds for routine in routines]
