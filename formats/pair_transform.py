"""Integrals over pairs, with eightfold symmetry, in another basis."""

import itertools
import math
from typing import TypeVar

import numpy as np

from fiberfuse.formats.keys import Array
from fiberfuse.formats.limits import require_memory
from fiberfuse.kernels.tape.congruences import Congruences
from fiberfuse.kernels.tape.spec import PAIR_BATCH
from fiberfuse.runtime import blas, native
from fiberfuse.runtime.threads import default_threads, share

_Count = TypeVar("_Count", int, Array)
_FEW_VALUES = 2**22  # of half-transformed integrals; more are made in rounds


def pair_count(count: _Count) -> _Count:
    pairs: _Count = count * (count + 1) // 2
    return pairs


def transformed(cells: Array, left: Array, right: Array | None) -> Array:
    """An 8-fold array, or with `right` a 4-fold one. The orbitals are the matrices' columns."""
    old, new = left.shape
    assert cells.shape == (pair_count(pair_count(old)),) and (right is None or len(right) == old)
    rows, columns = pair_count(new), 0 if right is None else pair_count(right.shape[1])
    shape = (pair_count(rows),) if right is None else (rows, columns)
    rounds = min(rows * pair_count(old) // max(len(cells) // 2, _FEW_VALUES) + 1, new)
    bounds = [round(new * math.sqrt(n / rounds)) for n in range(rounds + 1)] if new else []
    batches = [
        -((pair_count(a) - pair_count(b)) // PAIR_BATCH) for a, b in itertools.pairwise(bounds)
    ]
    between = max(batches, default=0) * PAIR_BATCH * pair_count(old)
    require_memory(8 * (math.prod(shape) + between), "transforming the integrals")
    given, first, second = (
        np.require(x, np.float64, ["C", "A"])
        for x in (cells, left, left if right is None else right)
    )
    result, half = np.zeros(shape), np.empty(between)
    kernels = native.loops_address(half.dtype), blas.gemm_address(half.dtype)

    def run(threads: int) -> None:
        for some, count in zip(itertools.pairwise(bounds), batches, strict=True):
            task = Congruences(False, given, half, first, *some, threads, *kernels)
            share(task, -(-pair_count(old) // PAIR_BATCH), threads)
            share(Congruences(True, result, half, second, *some, threads, *kernels), count, threads)

    if old and result.size:
        blas.single_threaded(run, default_threads())
    return result
