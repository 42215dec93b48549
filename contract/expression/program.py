"""An expression once it has met its operands' shapes: flat statements of flat products.

Pickles of derivatives hold these classes, so a new field goes last and has a default.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

Coefficient = int | float | complex
Indices = tuple[str, ...]
Shape = tuple[int, ...]


class Factor(NamedTuple):
    """One use of a tensor.

    `source` numbers the operands first and then the statements' results. There is one index
    for each mode. A mode of size 1 that broadcasts has an index of its own, which is summed.
    `cuts` is None, or gives for each mode the coordinates that `spaces` keeps (None for all).
    """

    source: int
    name: str
    indices: tuple[str, ...]
    cuts: tuple[range | None, ...] | None = None
    conjugate: bool = False


class Term(NamedTuple):
    """A number times at least one factor. Indices that the statement lacks are summed."""

    coefficient: Coefficient
    factors: tuple[Factor, ...]
    extents: Mapping[str, int]
    text: str

    @property
    def has_number(self) -> bool:
        """A 1.0 changes no value, but may change the dtype."""
        return self.coefficient != 1 or not isinstance(self.coefficient, int)


class Statement(NamedTuple):
    """A sum of at least one term, each of which holds every one of the distinct `indices`.

    With `copies`, the result is a diagonal: after the indices' modes come more, each of which
    repeats the mode that is given. Such a statement is never an output.

    With a `divisor`, each entry of the sum is divided by the sum of those terms. They hold any of
    the indices and no others, and may have no factor.
    """

    name: str
    indices: tuple[str, ...]
    shape: tuple[int, ...]
    terms: tuple[Term, ...]
    copies: tuple[int, ...] = ()
    divisor: tuple[Term, ...] = ()

    @property
    def factors(self) -> Iterator[Factor]:
        return (factor for term in self.terms + self.divisor for factor in term.factors)

    def with_factors(self, new: Callable[[Factor], Factor]) -> Statement:
        terms, divisor = (
            tuple([term._replace(factors=tuple(map(new, term.factors))) for term in some])
            for some in (self.terms, self.divisor)
        )
        return self._replace(terms=terms, divisor=divisor)

    @property
    def result_shape(self) -> Shape:
        return (*self.shape, *[self.shape[mode] for mode in self.copies])

    @property
    def is_anonymous(self) -> bool:
        """Whether it is a part of a later statement, such as a sum in parentheses."""
        return self.name.startswith("(")


class Program(NamedTuple):
    """Statements in the order of their evaluation; `outputs` are the sources to return."""

    operand_names: tuple[str, ...]
    statements: tuple[Statement, ...]
    outputs: tuple[int, ...]

    @property
    def divides(self) -> bool:
        return any(statement.divisor for statement in self.statements)

    @property
    def undivided(self) -> set[int]:
        """The statements that may be written out where they are read."""
        numbered = list(enumerate(self.statements, len(self.operand_names)))
        divisors = {f.source for _, s in numbered for term in s.divisor for f in term.factors}
        return {source for source, statement in numbered if not statement.divisor} - divisors

    def owner(self, number: int) -> str:
        """The name of a statement, or of the one that it is a part of."""
        later = self.statements[number:]
        return next((s.name for s in later if not s.is_anonymous), later[0].name)
