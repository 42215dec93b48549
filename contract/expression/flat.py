"""Named notation as sums of plain products, before its indices have extents."""

from __future__ import annotations

from typing import NamedTuple

from fiberfuse.expression.coefficients import Number
from fiberfuse.expression.program import Indices
from fiberfuse.expression.syntax import Permutation


class FlatFactor(NamedTuple):
    """A factor. `source` is the `occurrence` of an input, or `~n` for statement n."""

    source: int
    name: str
    indices: Indices
    conjugate: bool = False
    spaced_as: Indices | None = None  # the indices whose spaces it takes, if not its own


class FlatTerm(NamedTuple):
    """`divisors` wait here until factors outside the parentheses have brought all their indices."""

    coefficient: Number
    factors: tuple[FlatFactor, ...]
    text: str
    position: int
    divisors: tuple[tuple[FlatTerm, ...], ...] = ()

    @property
    def held(self) -> set[str]:
        return {index for factor in self.factors for index in factor.indices}

    @property
    def divided_along(self) -> set[str]:
        return {index for divisor in self.divisors for part in divisor for index in part.held}

    def renamed(self, renaming: dict[str, str], negate: bool = False) -> FlatTerm:
        factors = tuple(
            FlatFactor(source, name, tuple(map(renaming.get, indices, indices)), conjugate)
            for source, name, indices, conjugate, _ in self.factors
        )
        coefficient = self.coefficient.negated() if negate else self.coefficient
        divisors = tuple(tuple(part.renamed(renaming) for part in own) for own in self.divisors)
        return FlatTerm(coefficient, factors, self.text, self.position, divisors)


class FlatStatement(NamedTuple):
    """An `anonymous` statement is a part of a later one, and is only ever read whole."""

    name: str
    indices: Indices
    terms: tuple[FlatTerm, ...]
    anonymous: bool
    copies: tuple[int, ...] = ()
    divisor: tuple[FlatTerm, ...] = ()


class FlatProgram(NamedTuple):
    """`assigned` gives each name's last statement; `permutations` are all that were applied."""

    statements: list[FlatStatement]
    assigned: dict[str, int]
    permutations: list[Permutation]
