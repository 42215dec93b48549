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
from fiberfuse.formats.stretches import concatenate, put, runs_of_cells
from fiberfuse.formats.values import checked_dtype


def from_dense(array: Array, layout: Layout, tol: float) -> Content:
    dtype = checked_dtype(array.dtype)
    positions, values, start = [], [], 0
    for run in runs_of_cells(array.transpose(layout.mode_order)):
        kept = significant(run, tol).nonzero()[0]
        values.append(run[kept].astype(dtype, copy=False))
        kept += start
        positions.append(kept)
        start += len(run)
    # Rebinding frees the pieces before the next copy is made.
    positions = [concatenate(positions)]
    values = [concatenate(values)]
    return assemble_words(array.shape, layout, positions, values[0])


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
