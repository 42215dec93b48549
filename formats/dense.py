"""Conversion to and from dense arrays."""

import math

import numpy as np

from fiberfuse.errors import ShapeError
from fiberfuse.formats.assembly import assemble_words
from fiberfuse.formats.keys import Array
from fiberfuse.formats.layouts import Layout
from fiberfuse.formats.limits import require_memory
from fiberfuse.formats.magnitudes import significant
from fiberfuse.formats.pattern import Content, Pattern
from fiberfuse.formats.stretches import put
from fiberfuse.formats.values import checked_dtype


def from_dense(array: Array, layout: Layout, tol: float) -> Content:
    stored = array.transpose(layout.mode_order)
    positions = np.flatnonzero(significant(stored, tol))
    if stored.flags.c_contiguous:
        values = stored.reshape(-1)[positions]
    else:
        values = stored[np.unravel_index(positions, stored.shape)]
    values = values.astype(checked_dtype(array.dtype), copy=False)
    return assemble_words(array.shape, layout, [positions], values)


def to_dense(pattern: Pattern, data: Array) -> Array:
    what = f"a dense array of shape {pattern.shape}"
    require_memory(math.prod(pattern.shape) * data.itemsize, what)
    try:
        array = np.zeros(pattern.shape, data.dtype)
    except ValueError:
        # NumPy refuses huge extents even beside an extent of 0.
        raise ShapeError(f"NumPy cannot make {what}") from None
    (positions,) = pattern.words(range(pattern.ndim))
    put(array.reshape(-1), positions, data)
    return array
