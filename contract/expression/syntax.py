"""Named notation as a tree, before anything is multiplied out."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations
from math import comb
from typing import NamedTuple

from fiberfuse.expression.coefficients import Number
from fiberfuse.expression.program import Indices


class WrittenFactor(NamedTuple):
    """`occurrence` counts the factors that read inputs; it is None for an assigned name."""

    name: str
    indices: Indices
    occurrence: int | None


class Permutation(NamedTuple):
    """P(left/right): every way to exchange k indices of each side, with the sign (-1)**k."""

    left: Indices
    right: Indices

    @property
    def indices(self) -> Indices:
        return self.left + self.right

    @property
    def term_count(self) -> int:
        return comb(len(self.indices), len(self.left))

    def exchanges(self) -> Iterator[tuple[dict[str, str], bool]]:
        """Each renaming, the identity first, and whether it changes the sign."""
        for size in range(min(len(self.left), len(self.right)) + 1):
            for some in combinations(self.left, size):
                for others in combinations(self.right, size):
                    yield dict(zip(some + others, others + some, strict=True)), size % 2 == 1


class Bracket(NamedTuple):
    """A sum in parentheses or in conj(); `indices` are all that it mentions."""

    terms: tuple[WrittenTerm, ...]
    indices: frozenset[str]
    conjugate: bool


class Divisor(NamedTuple):
    """What follows a "/", unless that is a number."""

    terms: tuple[WrittenTerm, ...]
    indices: frozenset[str]
    conjugate: bool


class WrittenTerm(NamedTuple):
    """A term as written, with its numbers gathered. `position` is its offset in the text."""

    coefficient: Number
    items: tuple[WrittenFactor | Bracket | Divisor | Permutation, ...]
    text: str
    position: int


class WrittenStatement(NamedTuple):
    """A statement. `indices` is None if it has no left side. With `+=` or `-=` it `updates`:
    its first term is the whole earlier value."""

    name: str
    indices: Indices | None
    terms: tuple[WrittenTerm, ...]
    updates: bool = False
