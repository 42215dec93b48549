"""An expression in named notation, and how a call's operands meet its names."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from fiberfuse.errors import ExpressionError
from fiberfuse.expression.flattening import Flattener
from fiberfuse.expression.free_indices import check_order
from fiberfuse.expression.grammar import Reader
from fiberfuse.expression.interface import Binding, Expression, chosen_outputs
from fiberfuse.expression.messages import counted, listed, permutation_hint
from fiberfuse.expression.program import Program
from fiberfuse.expression.pruning import needed_part, with_runs_joined
from fiberfuse.expression.sizing import sized_statements


class NamedExpression(Expression):
    """Statements such as `X(a,b) = T(a,c) H(c,b)`."""

    def __init__(self, text: str, edition: int) -> None:
        flattener = Flattener(text)
        reader = Reader(text, flattener.try_out)
        for statement in reader.statements():
            flattener.add(statement)
        self.text, self.edition = text, edition
        self.names = tuple(dict.fromkeys(reader.inputs))
        self._name_set = set(self.names)
        self._factor_names = tuple(reader.inputs)
        self._flat = flattener.program
        self._without_left_side = statement if statement.indices is None else None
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
            missing = [name for name in self.names if name not in given]
            hint = self._hint_for_p() * ("P" in missing)
            raise ExpressionError(f"no operand is given for {listed(missing)}{hint}")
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
        statements = sized_statements(self._flat, operand_of, shapes, spaces, self.edition > 1)
        if self._without_left_side and self.edition > 1:
            check_order(self._without_left_side, statements[-1].indices, self.text)
        if outputs is None:
            wanted = [len(statements) - 1]
        else:
            wanted = chosen_outputs(outputs, self._flat.assigned)
        sources = tuple(len(names) + number for number in wanted)
        program = needed_part(Program(names, tuple(statements), sources))
        return with_runs_joined(program) if self.edition > 1 else program

    def _count_error(self, operands: int) -> ExpressionError:
        needs = f"{counted(len(self.names), 'operand')} ({listed(self.names)})"
        if len(self._factor_names) > len(self.names):
            needs += f", or {len(self._factor_names)} with one for each factor"
        others = len(self.names) - 1, len(self._factor_names) - self._factor_names.count("P")
        hint = self._hint_for_p() * (operands in others)
        return ExpressionError(f"the expression takes {needs}, but the call has {operands}{hint}")

    def _hint_for_p(self) -> str:
        terms = (term for statement in self._flat.statements for term in statement.terms)
        inputs = (factor for term in terms for factor in term.factors if factor.source >= 0)
        return permutation_hint(factor.indices for factor in inputs if factor.name == "P")
