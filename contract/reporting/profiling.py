"""A run with a clock on every stage, whose results go beside a report's estimates."""

from __future__ import annotations

import copy
import time
from collections.abc import Sequence
from typing import NamedTuple

from fiberfuse.execution.builder import build
from fiberfuse.execution.jobs import Job, Operand, readable, values_of
from fiberfuse.formats.keys import Array
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.planning.planner import Planned
from fiberfuse.planning.stages import Method, Stage
from fiberfuse.recording.recorder import Recorder, Routine
from fiberfuse.recording.recording import ArrayLayout, Recording
from fiberfuse.reporting.figures import Figures, ProfileFigures, Unplanned, count
from fiberfuse.reporting.steps import step_key
from fiberfuse.reporting.survey import survey
from fiberfuse.runtime.native import working_dtype


class _Ran(NamedTuple):
    root: int
    stage: Stage
    method: Method
    nnz: int
    steps_so_far: int  # of the recording


class _Timed:
    """A step of a recording that keeps its shortest time."""

    def __init__(self, step: Routine) -> None:
        self.step = step
        self.inputs, self.results, self.nbytes = step.inputs, step.results, step.nbytes
        self.seconds = float("inf")

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        start = time.perf_counter()
        results = self.step.run(inputs)
        self.seconds = min(self.seconds, time.perf_counter() - start)
        return results


def profiled(expression: str, job: Job, planned: Planned, operands: Sequence[Operand]) -> Figures:
    values = [readable(array, job.dtype) for array in values_of(operands)]
    layouts = [
        x.pattern
        if isinstance(x, SparseTensor)
        else ArrayLayout(x.shape, tuple(stride // array.itemsize for stride in array.strides))
        for x, array in zip(operands, values, strict=True)
    ]
    recorder = Recorder(values, working_dtype(job.dtype), job.policy, job.threads)
    stages: list[_Ran] = []

    def observe(root: int, stage: Stage, method: Method, nnz: int) -> None:
        stages.append(_Ran(root, stage, method, nnz, len(recorder.routines)))

    start = time.perf_counter()
    recording, results = build(planned, layouts, recorder, job.form, job.onto, observe)
    first_seconds = time.perf_counter() - start
    if recorder.met_nan:
        unpadded = job._replace(policy=job.policy._replace(padding=False))
        return profiled(expression, unpadded, planned, operands)
    figures, steps = survey(expression, job, planned)
    for output, result in zip(figures["outputs"], results, strict=True):
        output["measured_nnz"] = result.size
    del results
    seconds = _step_seconds(recording, values)
    figures["profile"] = ProfileFigures(
        first_seconds=first_seconds, seconds=sum(seconds), unplanned=[]
    )
    done = 0
    for root, stage, method, nnz, steps_so_far in stages:
        spent, done = float(sum(seconds[done:steps_so_far])), steps_so_far
        matches = steps.keyed.get(step_key(root, stage.tree), [])
        # Steps with equal keys run in order, and the stored ones are the likelier to be meant.
        waiting = (step for step in matches if "seconds" not in step)
        step = min(waiting, key=lambda step: step["stage"] != step["number"], default=None)
        if step is not None:
            step["method"], step["stage"] = method, step["number"]
            step["measured_nnz"], step["seconds"] = nnz, spent
            if method != "nest":
                step.pop("loops", None)
            continue
        indices, estimate = list(stage.tree.indices), count(stage.tree.size.nnz)
        figures["profile"]["unplanned"].append(
            Unplanned(indices=indices, method=method, nnz=estimate, measured_nnz=nnz, seconds=spent)
        )
    return figures


def _step_seconds(recording: Recording, values: Sequence[Array]) -> list[float]:
    steps = [_Timed(step) for step in recording.routines]
    timed = copy.copy(recording)
    timed.routines, timed.only_tape = tuple(steps), None
    timed.run(values)
    if sum(step.seconds for step in steps) < 0.1:
        timed.run(values)  # so short a run is mostly cold caches
    return [step.seconds for step in steps]
