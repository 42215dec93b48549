"""A first sight whose size class has a nest: from the operands to the result, with no recording."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fiberfuse.formats.tensor import SparseTensor, wrap
from fiberfuse.kernels.tape.shortcuts import checked_pattern
from fiberfuse.methods.nest.stage import NestStage
from fiberfuse.methods.stages import LastUse
from fiberfuse.operands import Operand, readable
from fiberfuse.outputs import in_dtype
from fiberfuse.recording.stored import empty, full_pattern
from fiberfuse.scheduling.schedule import Schedule


def straight_result(schedule: Schedule, operands: Sequence[Operand]) -> Any:
    """None until a call of the class has lowered the nest, and if its parts must be merged."""
    job, step = schedule.planned.job, schedule.steps[-1]
    runner = step.work.runner if isinstance(step.work, NestStage) else None
    if runner is None or not runner.gives_levels:
        return None
    patterns: list[Any] = []
    inputs = []
    for node, _ in step.reads:
        operand = operands[node]
        if isinstance(operand, SparseTensor):
            inputs.append(readable(operand.data, job.working))
            patterns.append(checked_pattern(operand.pattern, inputs[-1]))
        else:
            inputs.append(readable(operand, job.working))
            patterns.append(None)
    as_array, shape = job.form == "array", runner.shape
    values, pattern = runner.run_once(patterns, inputs, job, LastUse(job.drop_tol, as_array))
    if as_array and len(values) < runner.cells:
        values += values.dtype.type(0)  # later calls add them to zeros, which leaves no -0.0
    if values.dtype != job.dtype:
        values = in_dtype(job, values)
    if len(values) == runner.cells:
        return values.reshape(shape) if as_array else wrap(full_pattern(shape), values)
    tensor = wrap(pattern or empty((), shape).pattern, values)
    return tensor.todense() if as_array else tensor
