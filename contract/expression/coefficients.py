"""Exact arithmetic on the numbers in an expression, so that each is rounded only once."""

from __future__ import annotations

from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from fiberfuse.errors import ExpressionError
from fiberfuse.expression.limits import MAX_DIGITS, MAX_NUMBER_BITS
from fiberfuse.expression.program import Coefficient

_INTEGER, _REAL, _COMPLEX = range(3)


class Number(NamedTuple):
    """A complex rational. Its `kind` follows how it was written, never its value, as dtypes do."""

    real: int | Fraction
    imag: int | Fraction = 0
    kind: int = _INTEGER

    def negated(self) -> Number:
        return Number(-self.real, -self.imag, self.kind)

    def conjugated(self) -> Number:
        return Number(self.real, -self.imag, self.kind) if self.imag else self

    def plus(self, other: Number) -> Number:
        return _bounded(self.real + other.real, self.imag + other.imag, max(self.kind, other.kind))

    def times(self, other: Number) -> Number:
        if self is ONE or other is ONE:
            return other if self is ONE else self
        kind = max(self.kind, other.kind)
        if kind != _COMPLEX:
            return _bounded(self.real * other.real, 0, kind)
        real = self.real * other.real - self.imag * other.imag
        return _bounded(real, self.real * other.imag + self.imag * other.real, kind)

    def inverse(self) -> Number:
        norm = self.real * self.real + self.imag * self.imag
        if not norm:
            raise ExpressionError("division by zero")
        imag = Fraction(-self.imag, norm) if self.imag else 0
        return _bounded(Fraction(self.real, norm), imag, max(self.kind, _REAL))

    def rounded(self) -> Coefficient:
        """Raises OverflowError beyond the range of floating point."""
        if self.kind == _INTEGER and abs(int(self.real)) < 1 << 63:
            return int(self.real)
        return complex(self.real, self.imag) if self.kind == _COMPLEX else float(self.real)


ONE = Number(1)


@lru_cache(maxsize=64)
def read_number(literal: str) -> Number:
    """The value of `2`, `0.5`, `1e-3` or `2j`."""
    digits = literal.removesuffix("j")
    if len(digits) > MAX_DIGITS or abs(int(digits.lower().partition("e")[2] or 0)) > MAX_DIGITS:
        raise ExpressionError(f"a number's length and exponent are limited to {MAX_DIGITS}")
    if digits != literal:
        return Number(0, Fraction(digits), _COMPLEX)
    return Number(int(digits)) if digits.isdigit() else Number(Fraction(digits), 0, _REAL)


def _bounded(real: int | Fraction, imag: int | Fraction, kind: int) -> Number:
    parts = abs(real.numerator) | real.denominator | abs(imag.numerator) | imag.denominator
    if parts.bit_length() > MAX_NUMBER_BITS:
        raise ExpressionError(f"a coefficient needs more than the limit of {MAX_NUMBER_BITS} bits")
    return Number(real, imag, kind)
