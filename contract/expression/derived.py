"""The expression of a program that was made from another, and so has no text of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from fiberfuse.expression.interface import Binding, Expression
from fiberfuse.expression.program import Program, Shape


class DerivedExpression(Expression):
    """`text` only describes it. It holds for operands of the shapes that it was derived for."""

    def __init__(self, program: Program, text: str) -> None:
        self.program, self.text, self.names = program, text, program.operand_names

    def bind(
        self, positional: tuple[object, ...], named: Mapping[str, object]
    ) -> tuple[tuple[object, ...], Binding]:
        return (*positional, *[named[name] for name in self.names[len(positional) :]]), "names"

    def resolve(
        self,
        binding: Binding,
        shapes: Sequence[Shape],
        spaces: Mapping[Any, Any] | None = None,
        outputs: Sequence[str] | str | None = None,
    ) -> Program:
        return self.program
