"""The size of values: which of them matter, and their norm."""

import math
from typing import Any

import numpy as np

from fiberfuse.errors import OptionError
from fiberfuse.formats.assembly import assemble_like
from fiberfuse.formats.block_pattern import AnyContent, AnyPattern, BlockContent, BlockPattern
from fiberfuse.formats.keys import Array
from fiberfuse.formats.stretches import select, stretches

# Below this, squares that underflowed could be a visible part of a sum of squares.
_SMALLEST_SAFE_SUM = 1e-280


def nearest_float(number: Any) -> float:
    """Infinite for an integer beyond the largest float."""
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def significant(values: Array, tol: float) -> Array:
    """Flags for the values whose magnitude exceeds `tol`, and for NaN."""
    if not isinstance(tol, int | float | np.integer | np.floating) or not tol >= 0:
        raise OptionError(f"tol must be a number that is not negative, not {tol!r}")
    if tol == 0:
        return np.asarray(values != 0)
    if values.dtype.kind in "iu":
        # Floats would round large integers, and the most negative one has no absolute value.
        whole = 2**64 if tol == math.inf else int(tol)
        return np.asarray((values > whole) | (values < -whole))
    # A Python float would be rounded to the values' precision.
    bound = np.float64(nearest_float(tol))
    return np.asarray(~(np.abs(values) <= bound))


def prune(pattern: AnyPattern, data: Array, tol: float) -> AnyContent:
    kept = significant(data, tol)
    if kept.all():
        return pattern, data.copy()
    if isinstance(pattern, BlockPattern):
        return _pruned_blocks(pattern, data, kept)
    words = [select(word, kept) for word in pattern.words(pattern.mode_order)]
    return assemble_like(pattern, words, select(data, kept))


def _pruned_blocks(pattern: BlockPattern, data: Array, kept: Array) -> BlockContent:
    """A block goes if it keeps nothing. In the others, what is dropped becomes 0."""
    survives = np.logical_or.reduceat(kept, pattern.offsets[:-1])
    cells = np.repeat(survives, np.diff(pattern.offsets))
    values, dropped = select(data, cells), ~select(kept, cells)
    for part in stretches(len(values)):
        values[part][dropped[part]] = 0
    if survives.all():
        return pattern, values
    grid = pattern.grid.compress(survives, axis=1)
    return BlockPattern(pattern.sectors, grid, pattern.mode_order), values


def norm(data: Array) -> float:
    """The Frobenius norm in double precision, safe from overflow and underflow of the squares."""
    parts = data.view(data.real.dtype).astype(np.float64, copy=False)
    with np.errstate(over="ignore", under="ignore"):
        squares = float(parts @ parts)
        if _SMALLEST_SAFE_SUM < squares < math.inf:
            return math.sqrt(squares)
        largest = float(np.abs(parts).max(initial=0))
        if not 0 < largest < math.inf:
            return largest
        scaled = parts / largest
        return largest * math.sqrt(scaled @ scaled)
