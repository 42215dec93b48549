"""Conversion to and from dense arrays."""

import math

import numpy as np

from fiberfuse.errors import ShapeError
from fiberfuse.formats.assembly import assemble_words
from fiberfuse.formats.block_pattern import AnyContent, AnyPattern
from fiberfuse.formats.block_search import into_blocks
from fiberfuse.formats.keys import Array, index_dtype, word_weights
from fiberfuse.formats.layouts import Layout
from fiberfuse.formats.limits import require_memory
from fiberfuse.formats.magnitudes import significant
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.positions import stretch_keys
from fiberfuse.formats.stretches import STRETCH, concatenate, runs_of_cells, stretches
from fiberfuse.formats.values import as_values
from fiberfuse.kernels.index.packing import split_level


def from_dense(array: Array, layout: Layout, tol: float) -> AnyContent:
    cells = array.transpose(layout.mode_order)
    if array.size > STRETCH and array.ndim > 1 and not (layout.coo or layout.dense[-1]):
        pattern, values = _in_levels(array.shape, cells, layout, tol)
        return into_blocks(pattern, values, layout.pads) if layout.blocks else (pattern, values)
    positions, parts, start = [], [], 0
    for run in runs_of_cells(cells):
        kept = significant(run, tol).nonzero()[0]
        positions.append(kept + start)
        parts.append(run[kept])
        start += len(run)
    values = concatenate(parts)
    return assemble_words(
        array.shape, layout, [concatenate(positions)], as_values(values, len(values))
    )


def _in_levels(
    shape: tuple[int, ...], cells: Array, layout: Layout, tol: float
) -> tuple[Pattern, Array]:
    """The entries are counted first, so that nothing as long as they is made but the result."""
    bits, count, width = [], 0, cells.shape[-1]
    for run in runs_of_cells(cells):
        flags = significant(run, tol)
        bits.append(np.packbits(flags))
        count += int(np.count_nonzero(flags))
    values, crd = np.empty(count, cells.dtype), np.empty(count, index_dtype(width))
    firsts, rows, start, end, last_row = [], [], 0, 0, -1
    for run, packed in zip(runs_of_cells(cells), bits, strict=True):
        kept = np.unpackbits(packed, count=len(run)).view(np.bool_).nonzero()[0]
        part = slice(end, end + len(kept))
        values[part] = run if len(kept) == len(run) else run[kept]
        pos, crd[part], parents = split_level(kept + start, width, None)
        new = parents != last_row  # a row may go on from the run before
        firsts.append(pos[:-1][new].astype(np.int64) + end)
        rows.append(parents[new])
        start, end, last_row = start + len(run), part.stop, parents[-1] if len(kept) else last_row
    pos = concatenate([*firsts, np.array([count])]).astype(index_dtype(count))
    pattern = Pattern.from_rows(
        shape, layout.mode_order, concatenate(rows), (pos, crd), layout.dense
    )
    return pattern, as_values(values, count)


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
