"""Einsum subscripts for NumPy's other ways of saying a contraction."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from fiberfuse.errors import ExpressionError, OperandTypeError, ShapeError
from fiberfuse.expression.limits import MAX_ORDER
from fiberfuse.expression.messages import counted

# NumPy's letters for the labels 0 to 51. They ascend, so implicit outputs follow the integers.
_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


def from_sublists(args: Sequence[object]) -> tuple[str, tuple[object, ...]]:
    """Subscripts and operands for `einsum(op0, sublist0, op1, sublist1, ..., [output])`."""
    if len(args) < 2:
        raise ExpressionError(
            "einsum needs subscripts and operands, or operands that each have a list of labels"
        )
    paired = len(args) - len(args) % 2
    inputs = [
        _labels(sublist, f"the sublist of operand {number}")
        for number, sublist in enumerate(args[1:paired:2])
    ]
    used = {label for labels in inputs for label in labels if label is not None}
    if max(used, default=0) < len(_LETTERS):
        symbols = {label: _LETTERS[label] for label in used}
    else:
        symbols = {label: _symbol(rank) for rank, label in enumerate(sorted(used))}

    def spelt(labels: list[int | None]) -> str:
        return "".join("..." if label is None else symbols[label] for label in labels)

    subscripts = ",".join(map(spelt, inputs))
    if paired < len(args):
        output = _labels(args[-1], "the output sublist")
        seen = set()
        for label in output:
            if label is not None and label not in used:
                raise ExpressionError(f"label {label} is in the output but in no operand")
            if label in seen:
                raise ExpressionError(f"label {label} is repeated in the output")
            seen.add(label)
        subscripts += "->" + spelt(output)
    return subscripts, tuple(args[0:paired:2])


def tensordot_subscripts(a_ndim: int, b_ndim: int, axes: Any) -> str:
    """Subscripts for `numpy.tensordot(a, b, axes)`."""
    if _is_list(axes):
        pair = list(islice(axes, 3))
        if len(pair) != 2:
            raise ShapeError(f"axes must be an integer or a pair of axis lists, not {axes!r}")
        a_axes, b_axes = _axes(pair[0], a_ndim, "a"), _axes(pair[1], b_ndim, "b")
        if len(a_axes) != len(b_axes):
            raise ShapeError(
                f"axes lists {counted(len(a_axes), 'axis', 'axes')} of a but {len(b_axes)} of b"
            )
    else:
        count = _integer(axes, "axes")
        if not 0 <= count <= min(a_ndim, b_ndim):
            raise ShapeError(
                f"cannot sum over {count} axes of operands with {a_ndim} and {b_ndim} dimensions"
            )
        a_axes, b_axes = list(range(a_ndim - count, a_ndim)), list(range(count))
    a = [_symbol(axis) for axis in range(a_ndim)]
    b = [_symbol(a_ndim + axis) for axis in range(b_ndim)]
    for a_axis, b_axis in zip(a_axes, b_axes, strict=True):
        b[b_axis] = a[a_axis]
    summed = {a[axis] for axis in a_axes}
    output = [label for label in a + b if label not in summed]
    return f"{''.join(a)},{''.join(b)}->{''.join(output)}"


def _symbol(rank: int) -> str:
    if rank < len(_LETTERS):
        return _LETTERS[rank]
    from opt_einsum.parser import get_symbol

    return str(get_symbol(rank))


def _integer(value: Any, role: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise OperandTypeError(f"{role} must be an integer, not {value!r}") from None


def _is_list(value: object) -> bool:
    """A 0-d array claims to be iterable, but is one number."""
    return isinstance(value, Iterable) and getattr(value, "shape", None) != ()


def _labels(sublist: Any, role: str) -> list[int | None]:
    """The integers of a sublist, with None for an ellipsis."""
    if not _is_list(sublist):
        raise OperandTypeError(f"{role} must be a list of integers, not {type(sublist).__name__}")
    items = islice(sublist, MAX_ORDER + 2)  # one too many, even beside an ellipsis
    labels = [None if item is ... else _integer(item, f"a label in {role}") for item in items]
    if any(label is not None and label < 0 for label in labels):
        raise ExpressionError(f"{role} has a negative label")
    if labels.count(None) > 1:
        raise ExpressionError(f"{role} has more than one Ellipsis")
    if len(labels) - labels.count(None) > MAX_ORDER:
        raise ExpressionError(f"{role} has more than the limit of {MAX_ORDER} labels")
    return labels


def _axes(given: Any, ndim: int, name: str) -> list[int]:
    axes = []
    for item in given if _is_list(given) else [given]:
        axis = _integer(item, f"an axis of {name}")
        if not -ndim <= axis < ndim:
            raise ShapeError(f"{name} has {counted(ndim, 'dimension')}, so it has no axis {axis}")
        if axis % ndim in axes:
            raise ShapeError(f"axis {axis % ndim} of {name} is listed twice")
        axes.append(axis % ndim)
    return axes
