"""Conversion to and from dense arrays."""

import math

import numpy as np

from fiberfuse.errors import ShapeError
from fiberfuse.formats.assembly import assemble_sorted
from fiberfuse.formats.block_pattern import AnyContent, AnyPattern
from fiberfuse.formats.keys import Array, Word, word_weights
from fiberfuse.formats.layouts import Layout
from fiberfuse.formats.limits import require_memory
from fiberfuse.formats.magnitudes import significant
from fiberfuse.formats.positions import stretch_keys
from fiberfuse.formats.stretches import STRETCH, runs_of_cells, stretches
from fiberfuse.formats.values import as_values


def from_dense(array: Array, layout: Layout, tol: float) -> AnyContent:
    positions, values = _significant_cells(array.transpose(layout.mode_order), tol)
    return assemble_sorted(array.shape, layout, [positions], as_values(values, len(values)))


def _significant_cells(array: Array, tol: float) -> tuple[Word, Array]:
    """Their row-major positions and their values."""
    if array.size <= STRETCH:
        cells = array.reshape(-1)
        kept = significant(cells, tol).nonzero()[0]
        return kept, cells[kept]
    # They are counted first, since joining parts would touch twice the memory.
    bits, count = [], 0
    for run in runs_of_cells(array):
        flags = significant(run, tol)
        bits.append(np.packbits(flags))
        count += int(np.count_nonzero(flags))
    positions, values, start, end = np.empty(count, np.int64), np.empty(count, array.dtype), 0, 0
    for run, packed in zip(runs_of_cells(array), bits, strict=True):
        kept = np.unpackbits(packed, count=len(run)).view(np.bool_).nonzero()[0]
        np.add(kept, start, out=positions[end : end + len(kept)])
        values[end : end + len(kept)] = run[kept]
        start, end = start + len(run), end + len(kept)
    return positions, values


def to_dense(pattern: AnyPattern, data: Array) -> Array:
    what = f"a dense array of shape {pattern.shape}"
    require_memory(math.prod(pattern.shape) * data.itemsize, what)
    try:
        array = np.zeros(pattern.shape, data.dtype)
    except ValueError:
        # NumPy refuses huge extents even beside an extent of 0.
        raise ShapeError(f"NumPy cannot make {what}") from None
    cells = array.reshape(-1)
    positions = stretch_keys(pattern, word_weights(array.shape, range(array.ndim)))
    for part in stretches(len(data)):
        cells[positions(part)] = data[part]
    return array
