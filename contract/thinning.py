"""`drop_tol`: taking the small entries out of a result."""

from __future__ import annotations

from typing import Any

import numpy as np

from fiberfuse.formats.magnitudes import significant
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.subsets import subset
from fiberfuse.formats.tensor import SparseTensor, wrap

_VALUES_AT_ONCE = 2**14  # the scratch for so many stays in the cache


def without_small_entries(result: Any, tol: float, keeps_pattern: bool) -> Any:
    """Entries of magnitude `tol` or less go, or become zeros where the pattern is fixed."""
    if isinstance(result, SparseTensor) and not keeps_pattern:
        return _pruned(result, tol)
    if isinstance(result, np.generic):
        return result if significant(np.array([result]), tol)[0] else result.dtype.type(0)
    values = result.data if isinstance(result, SparseTensor) else result
    access: Any = ["readwrite"]
    runs: Any = np.nditer(
        values, ["external_loop", "buffered", "zerosize_ok"], access, buffersize=_VALUES_AT_ONCE
    )
    with runs:
        for run in runs:
            run[~significant(run, tol)] = 0
    return result


def _pruned(result: SparseTensor, tol: float) -> SparseTensor:
    """Unlike `prune`, this gives up dense levels, which would keep the dropped entries as zeros.

    Blocks are kept whole.
    """
    pattern = result.pattern
    if not isinstance(pattern, Pattern):
        return result.prune(tol)
    kept = np.flatnonzero(significant(result.data, tol))
    if len(kept) == result.nnz:
        return result
    return wrap(subset(pattern, kept), result.data.take(kept))
