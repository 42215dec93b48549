"""Operands as the engine takes them: their statistics, and their values as kernels read them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fiberfuse.estimation.ledger import tensor_bytes
from fiberfuse.estimation.statistics import Statistics, dense_statistics, pattern_statistics, volume
from fiberfuse.formats.keys import Array
from fiberfuse.formats.packing import StoredPattern
from fiberfuse.formats.stretches import copied
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.kernels.tape.shortcuts import checked_pattern
from fiberfuse.recording.recording import ArrayLayout
from fiberfuse.runtime.native import is_read_as, working_dtype
from fiberfuse.specs import TensorSpec, is_labelled, spec_statistics

Operand = SparseTensor | Array


def is_dense(operand: Operand | TensorSpec) -> bool:
    return isinstance(operand, np.ndarray) or (
        isinstance(operand, TensorSpec) and operand.nnz is None
    )


def statistics_of(operand: Operand | TensorSpec) -> Statistics:
    if isinstance(operand, TensorSpec):
        return spec_statistics(operand)
    if isinstance(operand, SparseTensor):
        return pattern_statistics(operand.pattern)
    return dense_statistics(operand.shape, operand.strides)


def stored_size(operand: Operand | TensorSpec) -> tuple[float, float]:
    """Its values and its bytes as the caller holds it, which may be packed."""
    if isinstance(operand, TensorSpec):
        nnz = volume(operand.shape) if operand.nnz is None else operand.nnz
        indexed = operand.nnz is not None and not is_labelled(operand)
        return nnz, tensor_bytes(nnz, operand.shape, operand.dtype.itemsize, not indexed)
    return operand.nnz if isinstance(operand, SparseTensor) else operand.size, operand.nbytes


def values_of(operands: Sequence[Operand]) -> list[Array]:
    return [x.data if isinstance(x, SparseTensor) else x for x in operands]


def readable(values: Array, dtype: np.dtype[Any]) -> Array:
    """The values as the kernels read them: the array itself wherever that can be."""
    working = working_dtype(dtype)
    if values.dtype is working and values.flags.carray:
        return values
    if values.dtype != working and is_read_as(values.dtype, working):
        values = values.view(working)
    if (
        values.dtype == working
        and values.flags.aligned
        and not any(stride % working.itemsize for stride in values.strides)
    ):
        return values
    if 0 not in values.strides:
        return copied(values, working)
    # A broadcast array may stand for more values than memory could hold.
    distinct = values[tuple(slice(None if stride else 1) for stride in values.strides)]
    return np.broadcast_to(copied(distinct, working), values.shape)


def layout_of(operand: Operand, values: Array) -> StoredPattern | ArrayLayout:
    """Where each entry lies among the readable `values`."""
    if not isinstance(operand, SparseTensor):
        return ArrayLayout(values.shape, tuple([s // values.itemsize for s in values.strides]))
    return checked_pattern(operand.pattern, values)


def with_copied_modes(operand: Operand, copies: Sequence[int]) -> Operand:
    """Its entries on the diagonal of further modes, each of which repeats one of its own."""
    if not copies:
        return operand
    if isinstance(operand, SparseTensor):
        coords, values = operand.coords, operand.data
    else:
        coords, values = np.indices(operand.shape).reshape(operand.ndim, -1), operand.reshape(-1)
    modes = [*range(operand.ndim), *copies]
    return SparseTensor.from_coo(coords[modes], values, [operand.shape[mode] for mode in modes])
