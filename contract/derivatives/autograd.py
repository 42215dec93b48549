"""Frozen calls in torch's autograd. Only a tensor of torch's leads here, so torch is loaded."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from fiberfuse.errors import OptionError
from fiberfuse.formats.block_pattern import AnyPattern
from fiberfuse.formats.packed_layouts import convert_like
from fiberfuse.formats.tensor import SparseTensor, wrap
from fiberfuse.formats.value_order import values_on, with_value_order
from fiberfuse.slots import Slot

if TYPE_CHECKING:
    from fiberfuse.frozen import Frozen


def tracked_call(frozen: Frozen, values: Sequence[Any], out: Any) -> Any:
    """For the values of the free operands, of which some require gradients."""
    if out is not None:
        raise OptionError("out cannot take a result that has a gradient")
    free = zip(frozen._bound.free, values, strict=True)
    inputs = [_as_input(frozen._slots[n], given, frozen._names[n]) for n, given in free]
    return frozen._options.returned(_Call.apply(frozen, *inputs))


def _as_input(slot: Slot, given: Any, name: str) -> Any:
    """The backward pass reads the values again, and torch guards only its own against changes."""
    if not isinstance(given, torch.Tensor):
        return copy.deepcopy(given)
    if given.layout == torch.strided or not given.requires_grad:
        return given
    tensor, values = entries_of(given)
    numbers = np.arange(1, tensor.nnz + 1)  # so that the zeros that fill out blocks are known
    if isinstance(slot.pattern, AnyPattern) and slot.shape == tensor.shape:
        tensor = wrap(*convert_like(slot.pattern, tensor.pattern, numbers))
    places = values_on(slot.pattern, None, tensor, name)
    if slot.order is not None:
        places = slot.order.spread(places, to_duplicates=False)
    return picked(values, torch.from_numpy(places))


def picked(values: Any, numbers: Any) -> Any:
    """Counting from 1. The number 0 picks a zero."""
    return torch.cat([values.new_zeros(1), values])[numbers]


def entries_of(given: Any) -> tuple[SparseTensor, Any]:
    """Our tensor for a sparse one of torch's, and its values in our order with their history."""
    given = given.coalesce() if given.layout == torch.sparse_coo else given
    tensor, order = with_value_order(given.detach())
    assert isinstance(tensor, SparseTensor)
    values = given.values().reshape(-1)
    if order is not None:
        values = values[torch.from_numpy(order.places)]
    if order is not None and order.starts is not None:
        entries = torch.from_numpy(np.cumsum(order.starts) - 1)
        values = values.new_zeros(tensor.nnz).index_add(0, entries, values)
    return tensor, values


class _Call(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """The backward pass is a frozen call on torch's tensors too, and so has derivatives."""

    @staticmethod
    def forward(context: Any, frozen: Frozen, *inputs: Any) -> tuple[Any, ...]:
        tensors = [x for x in inputs if isinstance(x, torch.Tensor)]
        context.frozen = frozen
        context.others = [None if isinstance(x, torch.Tensor) else x for x in inputs]
        context.save_for_backward(*tensors)
        results = frozen(*[x.detach() if isinstance(x, torch.Tensor) else x for x in inputs])
        return tuple(map(torch.from_numpy, results if isinstance(results, tuple) else [results]))

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        frozen, saved = context.frozen, iter(context.saved_tensors)
        inputs = [next(saved) if other is None else other for other in context.others]
        wanted = tuple([n for n, needed in enumerate(context.needs_input_grad[1:]) if needed])
        if wanted not in frozen._gradients:
            frozen._gradients[wanted] = frozen.vjp(wanted)
        arguments = [*cotangents, *inputs]
        if not torch.is_grad_enabled():
            arguments = [x.detach() if isinstance(x, torch.Tensor) else x for x in arguments]
        gradients = dict(zip(wanted, frozen._gradients[wanted](*arguments), strict=True))
        return None, *[
            _like(torch.as_tensor(gradients[n]), x) if n in gradients else None
            for n, x in enumerate(inputs)
        ]


def _like(gradient: Any, values: Any) -> Any:
    """Values that served a whole batch take the sum of its gradients."""
    if gradient.numel() != values.numel():
        gradient = gradient.sum(0)
    if gradient.is_complex() and not values.is_complex():
        gradient = gradient.real
    return gradient.reshape(values.shape).to(values.dtype)
