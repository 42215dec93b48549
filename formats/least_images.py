"""The least images of many points under a signed group. `coords` has a row for each mode."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fiberfuse.formats.keys import Array
from fiberfuse.formats.stretches import STRETCH

KEY_DIGITS = 15  # the most modes for `least_by_ranks`: a key has so many digits in that base

_Signed = Sequence[tuple[tuple[int, ...], int]]


class Least(NamedTuple):
    """Each of some points' least image. Its coordinate on mode m is the point's on `axes[m]`."""

    coords: Array
    axes: Array
    signs: Array
    vanishes: Array  # an element with the sign -1 leaves the point where it is
    orbit_sizes: Array


def least_by_cosets(classes: _Signed, cosets: _Signed, order: int, coords: Array) -> Least:
    """Each coset's image is sorted within the classes."""
    count = coords.shape[1]
    best: Least | None = None
    for axes, sign in cosets:
        rows, signs = coords[list(axes)], np.full(count, sign, np.int8)
        origins = np.repeat(np.array(axes, np.int8)[:, None], count, axis=1)
        for modes, own in classes:
            for a, b in itertools.combinations(modes, 2):
                wrong = np.flatnonzero(rows[a] > rows[b])
                for array in (rows, origins):
                    array[a, wrong], array[b, wrong] = array[b, wrong], array[a, wrong]
                signs[wrong] *= own
        if best is None:
            best = Least(rows, origins, signs, np.zeros(count, bool), np.ones(count, np.int64))
            continue
        less, equal = np.zeros(count, bool), np.ones(count, bool)
        for row, rival in zip(rows, best.coords, strict=True):
            less |= equal & (row < rival)
            equal &= row == rival
        best.vanishes[equal & (signs != best.signs)] = True
        best.orbit_sizes[equal] += 1
        fresh: tuple[Any, ...] = rows, origins, signs, False, 1
        for array, new in zip(best, fresh, strict=True):
            np.copyto(array, new, where=less)
    assert best is not None
    fixing = best.orbit_sizes
    for modes, own in classes:
        run = np.ones(count, np.int64)
        for a, b in itertools.pairwise(modes):
            run = np.where(best.coords[a] == best.coords[b], run + 1, 1)
            fixing *= run
            best.vanishes[(run > 1) & (own < 0)] = True
    return best._replace(orbit_sizes=order // fixing)


def least_by_ranks(axes: Array, signs: Array, coords: Array) -> Least:
    """One product tries every element, once for all points whose coordinates compare alike."""
    ndim = len(coords)
    digits, ranks = ndim ** np.arange(ndim)[::-1], sum(row < coords for row in coords)
    kinds, numbers = np.unique(digits @ ranks, return_inverse=True)
    weights = digits[np.argsort(axes, axis=1)].T
    best, fixing, vanishes = (np.empty(len(kinds), t) for t in (np.int64, np.int64, bool))
    step = STRETCH // len(signs) + 1
    for part in (slice(first, first + step) for first in range(0, len(kinds), step)):
        keys = (kinds[part, None] // digits % ndim) @ weights
        best[part], ties = keys.argmin(axis=1), keys == keys.min(axis=1, keepdims=True)
        fixing[part], negative = ties.sum(axis=1), (ties & (signs < 0)).sum(axis=1)
        vanishes[part] = (negative > 0) & (negative < fixing[part])
    chosen = best.take(numbers)
    images = np.take_along_axis(coords, axes[chosen].T, axis=0)
    sizes = len(signs) // fixing.take(numbers)
    return Least(images, axes[chosen].T, signs.take(chosen), vanishes.take(numbers), sizes)
