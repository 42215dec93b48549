"""opt_einsum's interleaved form, `a, labels, b, labels, ..., output`, with any hashable labels."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from fiberfuse.errors import ExpressionError, OperandTypeError
from fiberfuse.expression.sublists import from_sublists


def is_interleaved(first: object, others: Sequence[object]) -> bool:
    if not others or isinstance(first, str | bytes):
        return False
    # Text with an arrow or a comma is rather an expression in the wrong place.
    labels = others[0]
    return labels.isalpha() if isinstance(labels, str) else isinstance(labels, list | tuple | range)


def from_interleaved(args: Sequence[Any]) -> tuple[str, tuple[object, ...]]:
    """Subscripts and operands. Without an output, the labels that occur once come sorted."""
    inputs, outputs = range(1, len(args), 2), [len(args) - 1] * (len(args) % 2)
    counts: dict[Hashable, int] = {}
    for at in (*inputs, *outputs):
        if not isinstance(args[at], list | tuple | range | str):
            raise OperandTypeError(
                f"argument {at} must be a list of labels, not a {type(args[at]).__name__}"
            )
        for label in args[at]:
            if not isinstance(label, Hashable):
                raise OperandTypeError(f"the label {label!r} in argument {at} is not hashable")
            if at in outputs and label is not ... and label not in counts:
                raise ExpressionError(f"the label {label!r} is in the output but in no operand")
            counts[label] = counts.get(label, 0) + 1
    counts.pop(..., None)
    free: list[Any] = [] if outputs else [label for label, count in counts.items() if count == 1]
    try:
        free.sort()
    except TypeError:
        raise ExpressionError(f"the labels {free} cannot be sorted; list the output's") from None
    numbers = {label: number for number, label in enumerate(dict.fromkeys([*free, *counts]))}
    numbered = list(args)
    for at in (*inputs, *outputs):
        numbered[at] = [numbers.get(label, ...) for label in args[at]]
    return from_sublists(numbered)
