"""Bounds on shapes and on the memory that dense storage may take."""

import math
import operator
from collections.abc import Iterable
from typing import SupportsIndex

from fiberfuse.errors import MemoryLimitError, OperandTypeError, ShapeError
from fiberfuse.runtime.memory import total_bytes

MAX_ORDER = 64
MAX_EXTENT = 2**63 - 1
# The most cells that an operation may fill in without having been asked for a dense result.
MAX_IMPLICIT_CELLS = 2**24


def integers(given: Iterable[SupportsIndex] | SupportsIndex, what: str) -> tuple[int, ...]:
    """One integer or several as a tuple of Python ints."""
    try:
        if type(given) is tuple or (
            isinstance(given, Iterable) and getattr(given, "ndim", None) != 0
        ):
            return tuple(map(operator.index, given))
        return (operator.index(given),)  # type: ignore[arg-type]
    except TypeError:
        raise OperandTypeError(f"{what} must consist of integers, not {given!r}") from None


def checked_shape(shape: Iterable[SupportsIndex] | SupportsIndex) -> tuple[int, ...]:
    extents = integers(shape, "a shape")
    if len(extents) > MAX_ORDER:
        raise ShapeError(f"a tensor has at most {MAX_ORDER} modes, not {len(extents)}")
    for mode, extent in enumerate(extents):
        if not 0 <= extent <= MAX_EXTENT:
            raise ShapeError(f"mode {mode} has extent {extent}, outside 0 to 2**63 - 1")
    return extents


def require_memory(nbytes: int, what: str) -> None:
    """Refuse what cannot fit: the system might grant the pages, and kill us as we touch them."""
    if nbytes > total_bytes():
        raise MemoryLimitError(
            f"{what} would take {nbytes:,} bytes, and this process may use {total_bytes():,}"
        )


def require_small(shape: tuple[int, ...], what: str) -> None:
    """Refuse to densify a large tensor for a caller who may not expect it."""
    if math.prod(shape) > MAX_IMPLICIT_CELLS:
        raise MemoryLimitError(
            f"{what} would fill in all cells of shape {shape}; call todense() if that is meant"
        )
