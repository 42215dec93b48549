"""`out`: writing finished results into the caller's arrays and tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fiberfuse.errors import OperandTypeError, OptionError, ShapeError
from fiberfuse.formats.positions import columns_at
from fiberfuse.formats.stretches import assign
from fiberfuse.formats.tensor import SparseTensor, overwrite

_VALUES_AT_ONCE = 2**14


def checked_targets(out: Any, several: bool) -> list[Any]:
    if several != isinstance(out, tuple | list):
        raise OptionError("out must be a tuple exactly when outputs is one")
    targets = list(out) if several else [out]
    for target in targets:
        if not isinstance(target, np.ndarray | SparseTensor):
            raise OperandTypeError(
                f"out must be a NumPy array or a SparseTensor, not a {type(target).__name__}"
            )
        if isinstance(target, np.ndarray) and not target.flags.writeable:
            raise OptionError("out is read-only")
    return targets


def write_results(results: Sequence[Any], targets: Sequence[Any]) -> None:
    """Results are complete before this, so a target may be an operand. A refusal writes none."""
    if len(targets) != len(results):
        raise OptionError(f"out has {len(targets)} items for {len(results)} outputs")
    for result, target in zip(results, targets, strict=True):
        if target.shape != result.shape:
            raise ShapeError(f"out has shape {target.shape}, but the result has {result.shape}")
        if not np.can_cast(result.dtype, target.dtype, "same_kind"):
            raise OperandTypeError(
                f"a result of {result.dtype} cannot go into out of {target.dtype}"
            )
    for result, target in zip(results, targets, strict=True):
        if isinstance(target, np.ndarray):
            _fill(target, result)
            continue
        if not isinstance(result, SparseTensor):
            result = SparseTensor.from_dense(result)
        pattern = target.pattern
        same = pattern is result.pattern or pattern.fingerprint == result.pattern.fingerprint
        if same and target.data.flags.writeable:
            assign(target.data, result.data)  # so that views of the values stay current
        else:
            overwrite(target, result.pattern, result.data.astype(target.dtype, copy=False))


def _fill(target: Any, result: Any) -> None:
    """A large sparse result goes into its array without a dense copy in between."""
    if not isinstance(result, SparseTensor) or result.size <= _VALUES_AT_ONCE:
        assign(target, result.todense() if isinstance(result, SparseTensor) else result)
        return
    assign(target, 0)
    for start in range(0, result.nnz, _VALUES_AT_ONCE):
        places = np.arange(start, min(start + _VALUES_AT_ONCE, result.nnz))
        columns = columns_at(result.pattern, places, range(result.ndim))
        target[tuple(columns[mode] for mode in range(result.ndim))] = result.data[places]
