"""`contract` on tensors that require gradients: a frozen call, which the cache keeps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from fiberfuse.blueprints import Blueprint
from fiberfuse.cache import calls, recall
from fiberfuse.call import Call
from fiberfuse.derivatives.autograd import entries_of, picked, tracked_call
from fiberfuse.errors import OptionError
from fiberfuse.formats.foreign import detached, needs_gradient
from fiberfuse.formats.interop import as_operand
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.frozen import Frozen
from fiberfuse.operands import Operand
from fiberfuse.slots import Slot


class _Result:
    """Makes a tensor of torch's from the values on a pattern. torch wants them sorted."""

    def __init__(self, zeros: SparseTensor, is_sparse: bool) -> None:
        self.shape, self.is_sparse, self.nbytes = zeros.shape, is_sparse and zeros.ndim > 0, 0
        self.coords = self.places = self.signs = None
        if self.is_sparse or Slot.on(zeros.pattern, zeros.dtype).pattern is not None:
            numbered = zeros.with_data(np.arange(1, zeros.nnz + 1))
            listed = numbered.to_torch().to_sparse_coo().coalesce()
            self.coords, numbers = listed.indices(), listed.values()
            self.nbytes = 8 * len(numbers) * (zeros.ndim + 2)
            if not np.array_equal(numbers.numpy(), numbered.data):
                self.places, self.signs = numbers.abs(), numbers.sign()

    def holding(self, values: Any) -> Any:
        if self.coords is None:
            return values.reshape(self.shape)
        if self.places is not None:
            values = picked(values, self.places) * self.signs
        if not self.is_sparse:
            return values.new_zeros(self.shape).index_put(tuple(self.coords), values)
        return torch.sparse_coo_tensor(
            self.coords.clone(), values, self.shape, check_invariants=False, is_coalesced=True
        )


class _Tracked:
    def __init__(self, call: Call, operands: Sequence[Operand]) -> None:
        slots = [Slot.of(operand, None) for operand in operands]
        self.frozen = Frozen(Blueprint(call._replace(options=call.options.owning()), slots))
        patterns, is_sparse = self.frozen.pattern, call.gives_tensors(operands)
        zeros = patterns if isinstance(patterns, tuple) else [patterns]
        self.results = [_Result(tensor, is_sparse) for tensor in zeros]

    @property
    def nbytes(self) -> int:
        """It grows by the gradients that are asked for."""
        total, waiting = sum([result.nbytes for result in self.results]), [self.frozen]
        total += sum([slot.pattern.nbytes for slot in self.frozen._slots if slot.pattern])
        while waiting:
            frozen = waiting.pop()
            total += frozen._executable.nbytes + sum(
                [x.nbytes for x in frozen._bound.fixed.values()]
            )
            waiting += frozen._gradients.values()
        return total


def tracked_contraction(call: Call, given: Sequence[Any], out: Any) -> Any:
    refused = {"out": out, "drop_tol": call.options.drop_tol, "executor": call.executor}
    for name, option in refused.items():
        if option is not None:
            raise OptionError(f"{name} does not apply to tensors that require gradients")
    read = {id(operand): operand for operand in given}
    read = {key: _with_values(operand) for key, operand in read.items()}
    operands, values = zip(*[read[id(operand)] for operand in given], strict=True)
    key = recall.key(("tracked", call.head), operands)
    if (tracked := calls.find(key)) is None:
        tracked = _Tracked(call._replace(progress=False), operands)
        calls.store(key, tracked, hash(key))
    calls.reweigh(key)
    results = tracked_call(
        tracked.frozen, [_narrowed(x, tracked.frozen.dtype) for x in values], None
    )
    results = results if isinstance(results, tuple) else [results]
    return call.options.returned([*map(_Result.holding, tracked.results, results)])


def _with_values(given: Any) -> tuple[Operand, Any]:
    if needs_gradient([given]) and given.layout != torch.strided:
        return entries_of(given)
    operand = as_operand(detached(given))
    if isinstance(operand, SparseTensor):
        return operand, operand.data
    return operand, given if isinstance(given, torch.Tensor) else operand


def _narrowed(values: Any, dtype: np.dtype[Any]) -> Any:
    """A `dtype` may be narrower than the operands', which a frozen call refuses."""
    if isinstance(values, np.ndarray):
        return values if np.can_cast(values.dtype, dtype) else values.astype(dtype)
    return values.to(getattr(torch, dtype.name))
