"""Noticing dense arrays that are mostly zeros, where looking costs little beside the work."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fiberfuse.formats.positions import GOLDEN_RATIO
from fiberfuse.formats.stretches import runs_of_cells
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.job import Job

# Values, and nanoseconds of planned work, below which even a look at an array is felt.
_SMALLEST_ARRAY, _LEAST_WORK = 4096, 1e6
_WORK_PER_VALUE = 8.0  # nanoseconds of planned work for each value that a conversion would read
_BYTES_PER_VALUE = 10  # while an array becomes a sparse tensor
# Of the probes: near costs.BLAS_MULTIPLY over costs.SCATTER_MULTIPLY, where sparse loops win.
_SPARSE_SHARE = 0.05
_PROBES = np.arange(1, 513) * GOLDEN_RATIO % 1


def worth_scanning(operands: Sequence[Any], job: Job, cost: float) -> tuple[int, ...]:
    """The positions of the operands to look at. This follows from shapes and patterns alone."""
    sizes = {n: x.size for n, x in enumerate(operands) if isinstance(x, np.ndarray)}
    large = {n: size for n, size in sizes.items() if size >= _SMALLEST_ARRAY}
    fits = _BYTES_PER_VALUE * sum(large.values()) < job.planning_bytes
    return tuple(large) if fits and pays_for_reading(operands, job, cost) else ()


def pays_for_reading(operands: Sequence[Any], job: Job, cost: float) -> bool:
    if job.program.divides:  # a zero over a zero is NaN, where an absent entry stays so
        return False
    values = sum([x.size for x in operands if isinstance(x, np.ndarray)])
    return cost > max(_WORK_PER_VALUE * values, _LEAST_WORK)


def sparsified(operands: Sequence[Any], positions: Sequence[int]) -> list[Any] | None:
    """The operands, with the arrays that are mostly zeros as sparse tensors; None if none is."""
    if not positions:
        return None
    chosen = {
        id(array): array
        for array in (operands[position] for position in positions)
        if np.count_nonzero(array.flat[(_PROBES * array.size).astype(np.intp)])
        <= _SPARSE_SHARE * len(_PROBES)
    }
    # A dense zero is a stored one: times NaN or infinity it gives NaN, which an absent one cannot.
    if not chosen or not all(map(is_finite, operands)):
        return None
    tensors = {key: SparseTensor.from_dense(array) for key, array in chosen.items()}
    return [tensors.get(id(operand), operand) for operand in operands]


def is_finite(operand: Any) -> bool:
    if not isinstance(operand, np.ndarray | SparseTensor) or operand.dtype.kind not in "fc":
        return True
    values = operand.data if isinstance(operand, SparseTensor) else operand
    return all(np.isfinite(run).all() for run in runs_of_cells(values))
