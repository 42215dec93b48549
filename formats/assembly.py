"""From entries in any order to a pattern and its values, in any layout."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from fiberfuse.errors import CoordinateError, OperandTypeError, ShapeError
from fiberfuse.formats.block_search import into_blocks
from fiberfuse.formats.keys import Array, Columns, Word, pack, ranks, run_starts, sort_words, unpack
from fiberfuse.formats.layouts import Layout, layout_of
from fiberfuse.formats.limits import require_memory
from fiberfuse.formats.pattern import Content, CoordinatePattern, Pattern, keyed_depth
from fiberfuse.formats.stretches import concatenate, full, put, select, take, take_rows
from fiberfuse.formats.totals import sums_of_runs
from fiberfuse.formats.values import as_values, numeric_array, plain_array
from fiberfuse.kernels.index.checks import find_outside, rises


def from_entries(
    shape: tuple[int, ...], layout: Layout, coords: ArrayLike, data: ArrayLike
) -> Content:
    """Check a user's entries and assemble them. One number as `data` is every entry's value."""
    values = numeric_array(data, "data")
    columns, count = _checked_columns(coords, shape, values.size)
    values = as_values(values if values.ndim else full(count, values, values.dtype), count)
    return assemble(shape, layout, columns, values)


def _checked_columns(
    coords: ArrayLike, shape: tuple[int, ...], value_count: int
) -> tuple[list[Array], int]:
    array = None
    if isinstance(coords, (list, tuple)):
        # Stacking the rows would copy them, and turn int64 beside uint64 into floats.
        given = [plain_array(column, "coords") for column in coords]
        count = given[0].size if given else value_count
    else:
        array = plain_array(coords, "coords")
        is_table = array.ndim == 2 and len(array) == len(shape)
        given = [array[mode] for mode in range(len(shape))] if is_table else [array]
        count = array.shape[-1] if array.ndim else 0
    columns = given
    if len(shape) == 1 and all(column.ndim == 0 for column in columns):
        columns, count = [np.array(columns).reshape(-1)], len(columns)
    elif shape and not columns:
        columns, count = [np.empty(0, np.int64)] * len(shape), 0
    if [column.shape for column in columns] != [(count,)] * len(shape):
        rows = [column.shape for column in given[:8]]
        found = f"rows of shapes {rows}" if array is None else f"shape {array.shape}"
        raise ShapeError(f"coords must have shape ({len(shape)}, nnz), but has {found}")
    if count:
        for mode, column in enumerate(columns):
            _check_column(column, mode, shape[mode])
    return columns, count


def _check_column(column: Array, mode: int, extent: int) -> None:
    if column.dtype.kind not in "iu":
        raise OperandTypeError(
            f"coordinates must be integers below 2**63, but mode {mode} has dtype {column.dtype}"
        )
    if (entry := find_outside(column, extent)) >= 0:
        raise CoordinateError(
            f"entry {entry} has coordinate {column[entry]} in mode {mode}, of extent {extent}"
        )


def assemble(shape: tuple[int, ...], layout: Layout, columns: Columns, values: Array) -> Content:
    """Entries inside `shape`, one column for each mode. Nothing is aliased.

    Duplicates add up, and a sum of integers that does not fit their dtype is refused.
    """
    extents = [shape[mode] for mode in layout.mode_order]
    words = pack([columns[mode] for mode in layout.mode_order], extents, len(values))
    return assemble_words(shape, layout, words, values, wraps=False)


def assemble_words(
    shape: tuple[int, ...], layout: Layout, words: Sequence[Word], values: Array, wraps: bool = True
) -> Content:
    """As `assemble`, from coordinates packed in the layout's mode order.

    With `wraps`, sums of integers wrap around, as the parts of a contraction's sum must.
    """
    words, order = sort_words(words)
    values = concatenate([values]) if order is None else take(values, order)
    if not rises(words[0], strictly=True) and not (starts := run_starts(words)).all():
        words = [select(word, starts) for word in words]
        values = sums_of_runs(values, starts, wraps)
    if layout.coo:
        coords = unpack(words, [shape[mode] for mode in layout.mode_order])
        if list(layout.mode_order) != sorted(layout.mode_order):
            coords = take_rows(coords, [layout.mode_order.index(m) for m in range(len(shape))])
        return CoordinatePattern(shape, layout.mode_order, coords), values
    depth = keyed_depth(layout.dense)
    if depth < len(shape):
        extents = [shape[mode] for mode in layout.mode_order]
        words, values = _fill_blocks(unpack(words, extents), values, extents, depth)
    pattern = Pattern.from_sorted_words(shape, layout.mode_order, words, layout.dense)
    return into_blocks(pattern, values, layout.pads) if layout.blocks else (pattern, values)


def _fill_blocks(
    rows: Word, values: Array, extents: list[int], depth: int
) -> tuple[list[Word], Array]:
    """The keys of the dense blocks below level `depth`, and the values of all their cells."""
    words, block = ranks(pack(rows[:depth], extents[:depth], len(values)), extents[:depth])
    blocks = len(words[0]) if depth else 1
    cells = math.prod(extents[depth:])
    require_memory(blocks * cells * values.itemsize, f"dense levels of extents {extents[depth:]}")
    filled = np.zeros(blocks * cells, values.dtype)
    if len(values):
        (positions,) = pack([block, *rows[depth:]], [blocks, *extents[depth:]], len(values))
        put(filled, positions, values)
    return words, filled


def convert(pattern: Pattern, data: Array, layout: Layout) -> Content:
    """The same entries in another layout, with values of their own."""
    if layout == layout_of(pattern):
        return pattern, data.copy()
    return assemble_words(pattern.shape, layout, pattern.words(layout.mode_order), data)
