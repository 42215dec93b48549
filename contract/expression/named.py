"""An expression in named notation, and how a call's operands meet its names."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from fiberfuse.errors import ExpressionError
from fiberfuse.expression.flattening import flatten
from fiberfuse.expression.grammar import read_program
from fiberfuse.expression.interface import Binding, Expression, chosen_outputs
from fiberfuse.expression.messages import counted, listed
from fiberfuse.expression.program import Program, Statement
from fiberfuse.expression.sizing import sized_statements


class NamedExpression(Expression):
    """Statements such as `X(a,b) = T(a,c) H(c,b)`."""

    def __init__(self, text: str) -> None:
        statements, factor_names = read_program(text)
        self.text = text
        self.names = tuple(dict.fromkeys(factor_names))
        self._name_set = set(self.names)
        self._factor_names = tuple(factor_names)
        self._flat = flatten(statements, text)
        # Python normalises keywords, so that `ϕ=` arrives as "φ".
        self._name_of = {unicodedata.normalize("NFKC", name): name for name in self.names}
        self._name_of.update(zip(self.names, self.names, strict=True))

    def bind(
        self, positional: tuple[object, ...], named: Mapping[str, object]
    ) -> tuple[tuple[object, ...], Binding]:
        if not positional and named.keys() == self._name_set:
            return tuple(map(named.__getitem__, self.names)), "names"
        given: dict[str, object] = {}
        if named:
            unknown = [keyword for keyword in named if keyword not in self._name_of]
            if unknown:
                raise ExpressionError(
                    f"unknown keyword {listed(unknown)}: it is neither an option of this call nor "
                    f"one of the expression's inputs, {listed(self.names)}"
                )
            given = {self._name_of[keyword]: operand for keyword, operand in named.items()}
        # SciPy's DOK matrices are mappings too, but they have a shape.
        only = positional[0] if len(positional) == 1 else None
        if not hasattr(only, "shape") and isinstance(only, Mapping):
            given = {n: only[key] for key, n in self._name_of.items() if key in only} | given
        elif not named and len(positional) == len(self.names):
            return positional, "names"
        elif not named and len(positional) == len(self._factor_names):
            return positional, "factors"
        elif len(positional) > len(self.names) or (positional and not named):
            raise self._count_error(len(positional) + len(named))
        else:
            for name, operand in zip(self.names, positional, strict=False):
                if name in given:
                    raise ExpressionError(f"{name} is given both by position and by keyword")
                given[name] = operand
        if len(given) < len(self.names):
            missing = listed(name for name in self.names if name not in given)
            raise ExpressionError(f"no operand is given for {missing}")
        return tuple([given[name] for name in self.names]), "names"

    def resolve(
        self,
        binding: Binding,
        shapes: Sequence[tuple[int, ...]],
        spaces: Mapping[Any, Any] | None = None,
        outputs: Sequence[str] | str | None = None,
    ) -> Program:
        names = self.names if binding == "names" else self._factor_names
        if len(shapes) != len(names):
            raise self._count_error(len(shapes))
        operand_of: Sequence[int] = range(len(names))
        if binding == "names":
            number_of = {name: number for number, name in enumerate(names)}
            operand_of = [number_of[name] for name in self._factor_names]
        statements = sized_statements(self._flat, operand_of, shapes, spaces)
        if outputs is None:
            wanted = [len(statements) - 1]
        else:
            wanted = chosen_outputs(outputs, self._flat.assigned)
        return _needed_part(names, statements, [len(names) + number for number in wanted])

    def _count_error(self, operands: int) -> ExpressionError:
        needs = f"{counted(len(self.names), 'operand')} ({listed(self.names)})"
        if len(self._factor_names) > len(self.names):
            needs += f", or {len(self._factor_names)} with one for each factor"
        return ExpressionError(f"the expression takes {needs}, but the call has {operands}")


def _needed_part(
    names: tuple[str, ...], statements: Sequence[Statement], outputs: Sequence[int]
) -> Program:
    """The program without the statements that no output reads. Operands keep their numbers."""
    numbered = list(enumerate(statements, len(names)))
    needed = {*range(len(names)), *outputs}
    for source, statement in reversed(numbered):
        if source in needed:
            needed.update([factor.source for term in statement.terms for factor in term.factors])
    if len(needed) == len(names) + len(statements):
        return Program(names, tuple(statements), tuple(outputs))
    moved = {source: rank for rank, source in enumerate(sorted(needed))}
    kept = []
    for source, statement in numbered:
        if source in needed:
            terms = [
                term._replace(
                    factors=tuple(f._replace(source=moved[f.source]) for f in term.factors)
                )
                for term in statement.terms
            ]
            kept.append(statement._replace(terms=tuple(terms)))
    return Program(names, tuple(kept), tuple(moved[source] for source in outputs))
