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
_ROUNDS = 20  # of which the best counts, since other processes only ever slow one down
# Nanoseconds for each value, on a machine where the constants of `costs` hold.
_USUAL_GATHER, _USUAL_UPDATE = 1.0, 0.3


class Speed(NamedTuple):
    """Seconds of one core: for a multiply of BLAS in float64, and for a nanosecond of the cost
    model in loops over indices and in passes through memory."""

    blas: float
    loops: float
    memory: float


USUAL_SPEED = Speed(costs.BLAS_MULTIPLY * 1e-9, 1e-9, 1e-9)


@cache
def machine_speed() -> Speed:
    left, right, out = np.ones((3, _PRODUCTS, _SIDE, _SIDE))
    near, far, places = np.ones(_NEAR), np.ones(_FAR), np.arange(_NEAR) * 40_503 % _NEAR
    probes: list[Callable[[], object]] = [lambda: near.take(places), lambda: np.negative(far, far)]
    if threads_with_buffers(NUMPY, 1):
        probes.append(lambda: np.matmul(left, right, out))
    rounds = [[min(timeit.repeat(x, number=1, repeat=2)) for x in probes] for _ in range(_ROUNDS)]
    gather, update, *product = np.min(rounds, axis=0).tolist()
    loops, memory = gather / _NEAR / _USUAL_GATHER, update / _FAR / _USUAL_UPDATE
    # Without room for BLAS's buffers, a run does without it too.
    blas = product[0] / _PRODUCTS / _SIDE**3 if product else costs.ROW_MULTIPLY * loops
    return Speed(blas, loops, memory)
