"""The arguments of `Frozen.vjp` and `Frozen.jvp`, checked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fiberfuse.blueprints import Blueprint
from fiberfuse.derivatives.deriving import Derivative, Deriver
from fiberfuse.errors import ExpressionError, OperandTypeError, OptionError, ShapeError
from fiberfuse.expression.messages import counted
from fiberfuse.formats.foreign import detached
from fiberfuse.formats.keys import Array
from fiberfuse.formats.value_order import pattern_in_own_order
from fiberfuse.options import checked_options
from fiberfuse.slots import Slot

if TYPE_CHECKING:
    from fiberfuse.frozen import Frozen

WithBound = tuple[Blueprint, Mapping[int, Array]]


def vjp_of(frozen: Frozen, operands: Any) -> WithBound:
    deriver = _deriver(frozen, operands)
    return _with_bound(frozen, deriver.vjp(isinstance(operands, tuple | list)))


def jvp_of(frozen: Frozen, operands: Any, tangents: Any, onto: Any) -> WithBound:
    deriver = _deriver(frozen, operands)
    shapes = [frozen._slots[position].shape for position in deriver.positions]
    given = _one_for_each(tangents, len(shapes), "tangents", "operand")
    slots = [None if x is None else Slot.of(detached(x), None) for x in given]
    _require_shapes(slots, shapes, "a tangent", "its operand")
    shapes = [outlet.slot.shape for outlet in frozen._outlets]
    masks = _one_for_each(onto, len(shapes), "onto", "output")
    masks = [pattern_in_own_order(detached(mask), "onto") for mask in masks]
    patterns = checked_options(onto=masks).owning().onto or ()
    _require_shapes(patterns, shapes, "onto", "the result")
    return _with_bound(frozen, deriver.jvp(isinstance(operands, tuple | list), slots, patterns))


def require_inexact(slot: Slot, name: str) -> None:
    if slot.dtype.kind not in "fc":
        raise OperandTypeError(
            f"{name} was frozen as {slot.dtype}, which cannot vary continuously; freeze it with "
            "floating values, or with dtype=float"
        )


def _deriver(frozen: Frozen, operands: Any) -> Deriver:
    positions: list[int] = []
    for key in operands if isinstance(operands, tuple | list) else [operands]:
        position, *others = frozen._bound.positions(key)
        if others:
            raise ExpressionError(f"{key} names {len(others) + 1} operands; give their positions")
        if position in positions:
            raise ExpressionError(f"{frozen._names[position]} is given twice")
        require_inexact(frozen._slots[position], frozen._names[position])
        positions.append(position)
    if not positions:
        raise OptionError("name at least one operand to differentiate with respect to")
    return Deriver(frozen._blueprint, frozen._executable, frozen._outlets, positions)


def _one_for_each(given: Any, count: int, name: str, noun: str) -> Sequence[Any]:
    items = given if isinstance(given, tuple | list) else [given] * (count if given is None else 1)
    if len(items) != count:
        raise OptionError(f"{name} has {counted(len(items), 'item')} for {counted(count, noun)}")
    return items


def _require_shapes(
    tensors: Sequence[Any], shapes: Sequence[tuple[int, ...]], name: str, other: str
) -> None:
    for tensor, shape in zip(tensors, shapes, strict=True):
        if tensor is not None and tensor.shape != shape:
            raise ShapeError(f"{name} has shape {tensor.shape}, but {other} has {shape}")


def _with_bound(frozen: Frozen, derivative: Derivative) -> WithBound:
    """What is bound in the call is bound in its derivative, to the same arrays."""
    blueprint, constants = derivative
    first_constant = len(blueprint.slots) - len(constants)
    shift = first_constant - len(frozen._slots)
    fixed = {position + shift: values for position, values in frozen._bound.fixed.items()}
    return blueprint, fixed | dict(enumerate(constants, first_constant))
