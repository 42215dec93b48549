"""How quick this machine is, from a short measurement. No plan ever depends on it."""

from __future__ import annotations

import timeit
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from fiberfuse.estimation import costs
from fiberfuse.runtime.blas_buffers import NUMPY, threads_with_buffers

_SIDE, _PRODUCTS = 64, 16  # the largest matrices that BLAS multiplies on one thread unasked
_NEAR, _FAR = 2**15, 2**21  # values, within a core's caches and beyond them
_TRIES = 7  # of which the best counts, since other processes only ever slow one down
# Nanoseconds for each value, on a machine where the constants of `costs` hold.
_USUAL_GATHER, _USUAL_UPDATE = 1.2, 0.35


class Speed(NamedTuple):
    """Seconds of one core: for a multiply of BLAS in float64, and for a nanosecond of the cost
    model in loops over indices and in passes through memory."""

    blas: float
    loops: float
    memory: float


def _seconds(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=_TRIES))


def _blas_seconds() -> float:
    if not threads_with_buffers(NUMPY, 1):
        return costs.STRIDED_MULTIPLY * 1e-9  # a run would do without BLAS too
    left, right, out = np.ones((3, _PRODUCTS, _SIDE, _SIDE))
    return _seconds(lambda: np.matmul(left, right, out=out)) / _PRODUCTS / _SIDE**3


@cache
def machine_speed() -> Speed:
    near, far = np.ones(_NEAR), np.ones(_FAR)
    places = np.arange(_NEAR) * 40_503 % _NEAR
    return Speed(
        _blas_seconds(),
        _seconds(lambda: near.take(places)) / _NEAR / _USUAL_GATHER,
        _seconds(lambda: np.negative(far, out=far)) / _FAR / _USUAL_UPDATE,
    )
