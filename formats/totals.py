"""Sums of values by slot, which neither lose single precision nor overflow unnoticed."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from fiberfuse.errors import OperandTypeError
from fiberfuse.formats.keys import Array
from fiberfuse.formats.stretches import copied, select, stretches
from fiberfuse.formats.values import narrowed

# Adds up any array that lines up with the values, and gives totals of the dtype.
Adder: TypeAlias = Callable[[Array, np.dtype[Any]], Array]

_WIDEST = {kind: np.dtype(code) for kind, code in zip("biufc", "?qQdD", strict=True)}


def widest(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype of the same kind in which sums are taken."""
    return _WIDEST[dtype.kind]


def exact_totals(add: Adder, values: Array, dtype: np.dtype[Any], what: str) -> Array:
    """Totals in `dtype`. Integers that do not fit it are refused."""
    wide = widest(dtype if dtype.kind in "bfc" or values.dtype.kind not in "iu" else values.dtype)
    totals = add(values, wide)
    if wide.kind in "iu" and _largest(values) * len(values) >= 2**63:
        # Totals are right but for multiples of 2**64, and those show in the sums of the halves.
        values = values.astype(wide, copy=False)
        high = add(values >> 32, wide) + (add(values & (2**32 - 1), wide) >> 32)
        if (high != totals >> 32).any():
            raise OperandTypeError(f"{what} does not fit in 64 bits; use floats")
    return narrowed(totals, dtype, what)


def _largest(integers: Array) -> int:
    return max(int(integers.max(initial=0)), -int(integers.min(initial=0)))


def sums_of_runs(values: Array, starts: Array, wraps: bool = False) -> Array:
    """One sum for each run of values. Integers that overflow are refused, unless it `wraps`."""

    def add(terms: Array, dtype: np.dtype[Any]) -> Array:
        sums = select(terms, starts)
        sums = sums if sums.dtype == dtype else copied(sums, dtype)
        for runs, repeats in _repeats(starts):
            np.add.at(sums, runs, terms[repeats].astype(dtype, copy=False))
        return sums

    if wraps and values.dtype.kind in "iu":
        return add(values, values.dtype)
    return exact_totals(add, values, values.dtype, "the sum of an entry's duplicates")


def _repeats(starts: Array) -> Iterable[tuple[Array, Array]]:
    """A stretch at a time, the values that begin no run: the numbers of their runs, and theirs."""
    seen = 0
    for part in stretches(len(starts)):
        repeats = np.flatnonzero(~starts[part]) + part.start
        # Repeat number k has k + 1 repeats up to itself, which leaves the number of its run.
        yield repeats - np.arange(seen + 1, seen + len(repeats) + 1), repeats
        seen += len(repeats)
