"""`out`: writing finished results into the caller's arrays and tensors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fiberfuse.errors import OperandTypeError, OptionError, ShapeError
from fiberfuse.formats.dense import from_dense
from fiberfuse.formats.keys import Array
from fiberfuse.formats.packed_layouts import convert_like, stored_layout
from fiberfuse.formats.packing import StoredPattern
from fiberfuse.formats.positions import columns_at
from fiberfuse.formats.store import overwrite
from fiberfuse.formats.stretches import assign
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.formats.values import narrowed, require_fit
from fiberfuse.formats.writes import Write, complete

_VALUES_AT_ONCE = 2**14  # the scratch for so many stays in the cache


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
    """Results are complete before this, so a target may be an operand.

    A refusal writes nothing, and an interrupt either nothing or everything.
    """
    if len(targets) != len(results):
        raise OptionError(f"out has {len(targets)} items for {len(results)} outputs")
    writes: list[Write] = []
    for result, target in zip(results, targets, strict=True):
        if target.shape != result.shape:
            raise ShapeError(f"out has shape {target.shape}, but the result has {result.shape}")
        if target.dtype != result.dtype:
            _require_castable(result, target.dtype)
        if isinstance(target, np.ndarray):
            writes += _writes_to_array(result, target)
        else:
            writes.append(_write_to_tensor(result, target))
    complete(writes)


def _require_castable(result: Any, dtype: np.dtype[Any]) -> None:
    if not np.can_cast(result.dtype, dtype, "same_kind"):
        raise OperandTypeError(f"a result of {result.dtype} cannot go into out of {dtype}")
    values = result.data if isinstance(result, SparseTensor) else np.asarray(result)
    require_fit(values, dtype, "a value for out")


def _write_to_tensor(result: Any, target: SparseTensor) -> Write:
    """The target keeps its layout, and where it can its pattern and its array of values."""
    own = target.pattern
    pattern: StoredPattern
    if not isinstance(result, SparseTensor):
        pattern, values = from_dense(
            np.asarray(result), stored_layout(own)._replace(blocks=False), 0
        )
    else:
        pattern, values = result.pattern, result.data
    if pattern is not own:
        pattern, values = convert_like(own, pattern, values)
    same = pattern is own or (pattern.nnz == own.nnz and pattern.fingerprint == own.fingerprint)
    if same and target.data.flags.writeable:
        return partial(assign, target.data, values)
    return partial(overwrite, target, pattern, narrowed(values, target.dtype))


def _writes_to_array(result: Any, target: Array) -> list[Write]:
    """A large sparse result goes into its array without a dense copy in between."""
    if not isinstance(result, SparseTensor):
        return [partial(assign, target, result)]
    if result.size <= _VALUES_AT_ONCE:
        return [partial(assign, target, result.todense())]

    pattern, data = result._whole()

    def scatter(start: int) -> None:
        places = np.arange(start, min(start + _VALUES_AT_ONCE, len(data)))
        columns = columns_at(pattern, places, range(result.ndim))
        target[tuple(columns[mode] for mode in range(result.ndim))] = data[places]

    starts = range(0, len(data), _VALUES_AT_ONCE)
    return [partial(assign, target, 0), *(partial(scatter, start) for start in starts)]
