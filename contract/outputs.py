"""The flat values that a recording gives, as the scalars, arrays and tensors of a job's outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fiberfuse.formats.keys import Array
from fiberfuse.formats.packing import StoredPattern
from fiberfuse.formats.stretches import copied
from fiberfuse.formats.tensor import wrap
from fiberfuse.formats.values import narrowed
from fiberfuse.job import Job
from fiberfuse.recording.recording import Recording
from fiberfuse.thinning import without_small_entries


def in_dtype(job: Job, values: Array) -> Array:
    """Back from the working dtype."""
    dtype = job.dtype
    if job.exact is not None:
        return narrowed(values.view(job.exact), dtype)
    return values.view(dtype) if values.itemsize == dtype.itemsize else copied(values, dtype)


def typed(job: Job, recording: Recording, results: Sequence[Array]) -> list[Any]:
    dtype, outputs = job.dtype, []
    for values, layout in zip(results, recording.layouts, strict=True):
        if values.dtype != dtype:
            values = in_dtype(job, values)
        if not layout.shape:
            outputs.append(values[0])
        elif isinstance(layout, StoredPattern):
            outputs.append(wrap(layout, values))
        else:
            strides = [stride * dtype.itemsize for stride in layout.strides]
            outputs.append(np.ndarray(layout.shape, dtype, values, 0, strides))
    return outputs


def thinned(job: Job, outputs: list[Any]) -> list[Any]:
    if job.drop_tol is None:
        return outputs
    return [
        without_small_entries(output, job.drop_tol, keeps_pattern=onto is not None)
        for output, onto in zip(outputs, job.onto, strict=True)
    ]
