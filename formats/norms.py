"""The norms of `numpy.linalg.norm` that need no singular values, from the stored entries."""

import math
from typing import Any

import numpy as np

from fiberfuse.formats.block_pattern import AnyPattern
from fiberfuse.formats.keys import Array
from fiberfuse.formats.layouts import checked_modes
from fiberfuse.formats.magnitudes import norm
from fiberfuse.formats.reductions import Groups, Reduced, extreme, total
from fiberfuse.formats.totals import widest


def linalg_norm(
    pattern: AnyPattern, data: Array, ord: Any, axis: Any, keepdims: bool
) -> Reduced | None:
    """None where NumPy would refuse the arguments, or where absent entries do not count as 0."""
    modes = tuple(range(pattern.ndim)) if axis is None else checked_modes(axis, pattern.ndim)
    if (ord is None and (axis is None or len(modes) == 2)) or (
        ord in ("fro", "f") and len(modes) == 2
    ):
        return vector_norm(pattern, data, 2, modes, keepdims)
    if len(modes) == 1:
        return vector_norm(pattern, data, 2 if ord is None else ord, modes, keepdims)
    if len(modes) != 2 or ord not in (1, -1, math.inf, -math.inf):
        return None
    summed, compared = modes if abs(ord) == 1 else modes[::-1]
    sums = total(Groups(pattern, summed, True), _magnitudes(data), None)
    assert isinstance(sums, tuple)
    choose = np.maximum if ord > 0 else np.minimum
    groups = Groups(sums[0], (summed, compared), keepdims)
    return extreme(groups, sums[1].astype(_real_dtype(data)), choose)


def vector_norm(
    pattern: AnyPattern, data: Array, ord: Any, axis: Any, keepdims: bool
) -> Reduced | None:
    if isinstance(ord, str) or ord is None or not (ord >= 0 or ord == -math.inf):
        return None
    groups, double = Groups(pattern, axis, keepdims), np.dtype(np.float64)
    if ord == 2 and groups.count == 1:
        norms = np.array([norm(data)])
    elif ord == 0:
        norms = groups.sums(data != 0, double)
    elif abs(ord) == math.inf:
        norms = groups.extremes(np.maximum if ord > 0 else np.minimum, _magnitudes(data))
    else:
        norms = groups.sums(_magnitudes(data) ** ord, double) ** (1 / ord)
    return groups.result(norms.astype(_real_dtype(data), copy=False))


def _magnitudes(data: Array) -> Array:
    return np.asarray(np.abs(data.astype(widest(np.result_type(data, 1.0)), copy=False)))


def _real_dtype(data: Array) -> np.dtype[Any]:
    return data.real.dtype if data.dtype.kind in "fc" else np.dtype(np.float64)
