"""The compiled loops that suit this processor, and the dtypes that they work in."""

from __future__ import annotations

import functools
import importlib.util
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fiberfuse.errors import OptionError
from fiberfuse.kernels import processor

_MODULE = "fiberfuse.kernels.loops."
_LARGEST_SCALE = 2.0**126  # it and its inverse are normal numbers in single precision


def working_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Integers wrap alike at every width, so those of one size run as one type, and short ones
    in 32 bits."""
    if dtype.kind in "iu":
        return np.dtype(np.uint64 if dtype.itemsize == 8 else np.uint32)
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def is_read_as(dtype: np.dtype[Any], working: np.dtype[Any]) -> bool:
    """Whether values have the bits that they would have in that working dtype."""
    is_integer = dtype.kind == "i" and working.kind == "u" and dtype.isnative
    return dtype == working or (is_integer and dtype.itemsize == working.itemsize)


def is_single(dtype: np.dtype[Any]) -> bool:
    """Whether a running sum in this working dtype must not pass `LONGEST_RUN` terms."""
    return dtype.char in "fF"


def in_steps(number: complex, dtype: np.dtype[Any]) -> list[Any]:
    """Factors of the number, each of which this working dtype can hold."""
    steps: list[complex] = []
    while is_single(dtype) and number and not 1 / _LARGEST_SCALE <= abs(number) <= _LARGEST_SCALE:
        steps.append(_LARGEST_SCALE if abs(number) > 1 else 1 / _LARGEST_SCALE)
        number /= steps[-1]
    return [*steps, number]


@functools.cache
def instruction_set() -> str:
    usable = [
        name for name in processor.instruction_sets() if importlib.util.find_spec(_MODULE + name)
    ]
    chosen = os.environ.get("FIBERFUSE_VECTOR") or (usable[-1] if usable else None)
    if chosen is None:
        raise ImportError("fiberfuse was built without loops for this processor; build it again")
    if chosen not in usable:
        raise OptionError(
            f"FIBERFUSE_VECTOR is {chosen!r}, but this build and processor run only {usable}"
        )
    return chosen


_LOOPS = importlib.import_module(_MODULE + instruction_set())


@functools.cache
def loops_address(dtype: np.dtype[Any]) -> int:
    return int(_LOOPS.ADDRESSES[dtype.name])


@functools.cache
def one_of(dtype: np.dtype[Any]) -> NDArray[Any]:
    """An array that holds a 1, which all routines share."""
    return np.ones(1, dtype)
