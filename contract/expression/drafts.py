"""A program that is being made from another. It may gain operands, and no number changes."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from fiberfuse.expression.program import Factor, Indices, Program, Shape, Statement, Term
from fiberfuse.expression.spaces import Cuts


@dataclass(frozen=True)
class Ones:
    """An array."""

    shape: Shape


@dataclass(frozen=True)
class Mask:
    """A one wherever the source has an entry."""

    source: int


@dataclass(frozen=True)
class Nothing:
    """A tensor without entries."""

    shape: Shape


Constant = Ones | Mask | Nothing


class Piece(NamedTuple):
    """A source that is added to the part `cuts` of a result."""

    source: int
    cuts: Cuts = None


def plain_indices(count: int) -> Indices:
    return tuple([f"i{mode}" for mode in range(count)])


class Draft:
    """`operands` and `statements` are keyed by their sources, and are in their final order."""

    def __init__(self, program: Program, shapes: Sequence[Shape]) -> None:
        self.operands = dict(enumerate(program.operand_names))
        self.statements = dict(enumerate(program.statements, len(shapes)))
        self.constants: dict[Constant, int] = {}
        self.shapes = [*shapes, *(statement.result_shape for statement in program.statements)]

    def copy(self) -> Self:
        twin = copy.copy(self)
        vars(twin).update({name: copy.copy(part) for name, part in vars(self).items()})
        return twin

    def new_source(self, shape: Shape) -> int:
        self.shapes.append(shape)
        return len(self.shapes) - 1

    def prepend_operands(self, names: Sequence[str], shapes: Sequence[Shape]) -> list[int]:
        sources = [*map(self.new_source, shapes)]
        self.operands = dict(zip(sources, names, strict=True)) | self.operands
        return sources

    def constant(self, constant: Constant) -> int:
        if constant not in self.constants:
            shape = self.shapes[constant.source] if isinstance(constant, Mask) else constant.shape
            self.constants[constant] = self.new_source(shape)
        return self.constants[constant]

    def add(self, statement: Statement) -> int:
        source = self.new_source(statement.result_shape)
        self.statements[source] = statement
        return source

    def add_copy(self, source: int) -> int:
        """A statement that may be an output, which an operand or a diagonal may not."""
        shape = self.shapes[source]
        indices = plain_indices(len(shape))
        extents = dict(zip(indices, shape, strict=True))
        term = Term(1, (self.factor(source, indices),), extents, "")
        return self.add(Statement("copy", indices, shape, (term,)))

    def add_product(self, source: int, by: int) -> int:
        """Entry by entry."""
        self.multiply(product := self.add_copy(source), by, None)
        return product

    def add_filled(self, source: int) -> int:
        """A copy with zeros for the absent entries."""
        filled = self.add_copy(source)
        statement = self.statements[filled]
        ones = self.factor(self.constant(Ones(statement.shape)), statement.indices)
        zeros = statement.terms[0]._replace(coefficient=0, factors=(ones,))
        self.statements[filled] = statement._replace(terms=(zeros, *statement.terms))
        return filled

    def add_zeros(self, shape: Shape) -> int:
        return self.add_copy(self.constant(Nothing(shape)))

    def factor(self, source: int, indices: Indices, cuts: Cuts = None) -> Factor:
        statement = self.statements.get(source)
        name = statement.name if statement else self.operands.get(source, "constant")
        return Factor(source, name, indices, cuts)

    def dependents(self, operands: Collection[int]) -> set[int]:
        """These, and all that read them."""
        found = set(operands)
        for source, statement in self.statements.items():
            if any(factor.source in found for factor in statement.factors):
                found.add(source)
        return found

    def arrays(self, operands: Collection[int]) -> set[int]:
        """These dense operands, and the statements that are certain to have every entry."""
        found = {*operands, *(n for x, n in self.constants.items() if isinstance(x, Ones))}
        for source, statement in self.statements.items():
            sources = ([factor.source for factor in term.factors] for term in statement.terms)
            if not statement.copies and any(map(found.issuperset, sources)):
                found.add(source)
        return found

    def multiply(self, source: int, by: int, cuts: Cuts) -> None:
        """Entry by entry, before the statement divides."""
        statement = self.statements[source]
        factor = self.factor(by, statement.indices, cuts)
        terms = tuple([x._replace(factors=(*x.factors, factor)) for x in statement.terms])
        self.statements[source] = statement._replace(terms=terms)

    def quotient_rule(self, source: int) -> list[Term]:
        """A change of a divisor D acts on S = N / D as that of -S D, with S fixed, would on N.

        S is the last factor of each of these terms.
        """
        statement = self.statements[source]
        own = self.factor(source, statement.indices)
        extents = dict(zip(statement.indices, statement.shape, strict=True))
        return [Term(-x.coefficient, (*x.factors, own), extents, x.text) for x in statement.divisor]

    def needed_by(self, outputs: Iterable[int]) -> set[int]:
        needed = set(outputs)
        for source, statement in reversed(self.statements.items()):
            if source in needed:
                needed.update([factor.source for factor in statement.factors])
        return needed

    def finished(self, outputs: Sequence[int]) -> tuple[Program, list[Constant]]:
        """The constants that the outputs need become the last operands."""
        needed = self.needed_by(outputs)
        constants = {x: source for x, source in self.constants.items() if source in needed}
        kept = [source for source in self.statements if source in needed]
        moved = {old: new for new, old in enumerate([*self.operands, *constants.values(), *kept])}
        statements = tuple(
            self.statements[source].with_factors(lambda f: f._replace(source=moved[f.source]))
            for source in kept
        )
        names = (*self.operands.values(), *["(constant)"] * len(constants))
        return Program(names, statements, tuple([moved[n] for n in outputs])), list(constants)
