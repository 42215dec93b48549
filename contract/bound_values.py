"""Which operands of a frozen call are bound, and where a call's arguments go among the others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from fiberfuse.errors import ExpressionError, OperandTypeError, ShapeError
from fiberfuse.expression.interface import Expression
from fiberfuse.formats.keys import Array

_MISSING = object()


class BoundValues:
    """`names` has one for each operand. They repeat if each factor was given its own."""

    def __init__(
        self, expression: Expression, names: Sequence[str], fixed: Mapping[int, Array]
    ) -> None:
        self.expression, self.names, self.fixed = expression, names, fixed
        self.free = [position for position in range(len(names)) if position not in fixed]

    def adding(self, more: Mapping[int, Array]) -> BoundValues:
        return BoundValues(self.expression, self.names, {**self.fixed, **more})

    def placed(self, given: Any, named: Mapping[str, Any]) -> dict[int, Any]:
        """By position among all operands. The keys of `given` are names, or count the free ones."""
        if not isinstance(given, Mapping) or hasattr(given, "shape"):
            raise OperandTypeError("name the operands, as in bind(H=h), or pass {position: values}")
        pairs, keywords = [], {key: x for key, x in given.items() if isinstance(key, str)}
        for key in (key for key in given if key not in keywords):
            if isinstance(key, bool) or key not in range(len(self.free)):
                raise ShapeError(f"{key!r} is no position of the {len(self.free)} free operands")
            pairs.append((self.free[int(key)], given[key]))
        for group in (group for group in (keywords, named) if group):
            known = dict.fromkeys(self.expression.names, _MISSING)
            found = dict(zip(known, self.expression.bind((known,), group)[0], strict=True))
            pairs += [(n, found[x]) for n, x in enumerate(self.names) if found[x] is not _MISSING]
        placed: dict[int, Any] = {}
        for position, values in pairs:
            if position in self.fixed or position in placed:
                state = "bound already" if position in self.fixed else "given twice"
                raise ExpressionError(f"{self.names[position]} is {state}")
            placed[position] = values
        return placed

    def merged(self, values: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        """The values of all operands, from a call's arguments for the free ones."""
        given: Mapping[Any, Any] = dict(enumerate(values))
        if len(values) == 1 and isinstance(values[0], Mapping) and not hasattr(values[0], "shape"):
            given = {key: x for key, x in values[0].items() if key in self.names}
        elif not named and len(values) == len(self.free):
            return self._in_order(dict(zip(self.free, values, strict=True)))
        placed = None if len(values) > max(len(self.free), 1) else self.placed(given, named)
        if placed is None or len(placed) < len(self.free):
            free = ", ".join(self.names[position] for position in self.free) or "none"
            raise ShapeError(
                f"expected values for the operands that are not bound ({free}), "
                f"but got {len(given) + len(named)}"
            )
        return self._in_order(placed)

    def _in_order(self, placed: dict[int, Any]) -> list[Any]:
        placed.update(self.fixed)
        return [placed[position] for position in range(len(self.names))]
