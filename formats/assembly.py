"""From entries in any order to a pattern and its values, in any layout."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from fiberfuse.errors import CoordinateError, OperandTypeError, ShapeError
from fiberfuse.formats.block_entries import entry_pattern, stored_entries
from fiberfuse.formats.block_moves import combined, common_sectors, reordered, values_in
from fiberfuse.formats.block_pattern import AnyContent, AnyPattern, BlockPattern
from fiberfuse.formats.block_search import into_blocks, into_sectors
from fiberfuse.formats.keys import (
    INT32_MAX,
    Array,
    Columns,
    Word,
    index_dtype,
    pack,
    ranks,
    run_starts,
    sort_words,
    unpack,
)
from fiberfuse.formats.layouts import Layout, layout_of
from fiberfuse.formats.limits import require_memory
from fiberfuse.formats.pattern import DENSE, CoordinatePattern, Pattern, compressed, keyed_depth
from fiberfuse.formats.stretches import concatenate, full, put, select, take, take_rows
from fiberfuse.formats.totals import sums_of_runs
from fiberfuse.formats.values import as_values, numeric_array, plain_array
from fiberfuse.kernels.index.checks import find_outside, rises
from fiberfuse.kernels.index.joins import bucket


def from_entries(
    shape: tuple[int, ...], layout: Layout, coords: ArrayLike, data: ArrayLike
) -> AnyContent:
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


def assemble(shape: tuple[int, ...], layout: Layout, columns: Columns, values: Array) -> AnyContent:
    """Entries inside `shape`, one column for each mode. Nothing is aliased.

    Duplicates add up, and a sum of integers that does not fit their dtype is refused.
    """
    extents = [shape[mode] for mode in layout.mode_order]
    words = pack([columns[mode] for mode in layout.mode_order], extents, len(values))
    return assemble_words(shape, layout, words, values, wraps=False)


def assemble_words(
    shape: tuple[int, ...], layout: Layout, words: Sequence[Word], values: Array, wraps: bool = True
) -> AnyContent:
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


def assemble_like(model: AnyPattern, words: Sequence[Word], values: Array) -> AnyContent:
    """As `assemble_words`, in the shape and layout of `model`, and if possible on its sectors."""
    layout = layout_of(model)._replace(blocks=False)
    pattern, values = assemble_words(model.shape, layout, words, values)
    if isinstance(model, BlockPattern):
        assert isinstance(pattern, Pattern)
        return into_sectors(pattern, values, model.sectors)
    return pattern, values


def convert(pattern: AnyPattern, data: Array, layout: Layout) -> AnyContent:
    """The same entries in another layout, with values of their own."""
    if layout == layout_of(pattern):
        return pattern, data.copy()
    if isinstance(pattern, BlockPattern):
        if layout.blocks:
            pattern, values = reordered(pattern, data, layout.mode_order)
            return pattern, data.copy() if values is data else values
        in_order = layout.mode_order == pattern.mode_order
        pattern, positions = stored_entries(pattern) if in_order else entry_pattern(pattern)
        data = take(data, positions)
        if layout == layout_of(pattern):
            return pattern, data
    elif layout.blocks and layout.mode_order == pattern.mode_order:
        return into_blocks(pattern, data, layout.pads)
    is_turned = layout.mode_order != pattern.mode_order and not (layout.coo or layout.blocks)
    if is_turned and transposes_by_counting(pattern) and not layout.dense[1]:
        return _transposed(pattern, data, layout)
    return assemble_words(pattern.shape, layout, pattern.words(layout.mode_order), data)


def transposes_by_counting(pattern: object) -> bool:
    """Whether it is a matrix of sparse fibers, with about as many entries as columns or more."""
    return (
        type(pattern) is Pattern
        and pattern.ndim == 2
        and not pattern.dense[1]
        and pattern.shape[pattern.mode_order[1]] / 4 <= pattern.nnz <= INT32_MAX
        and pattern.nnz > 0
    )


def _transposed(pattern: Pattern, data: Array, layout: Layout) -> AnyContent:
    """This takes half the memory of a sort."""
    (_, rows), (pos, columns) = pattern.levels
    assert pos is not None and columns is not None
    if rows is None:
        rows = np.arange(len(pos) - 1, dtype=index_dtype(len(pos)))
    starts, order = bucket(columns, pattern.shape[layout.mode_order[0]])
    below, top = take(rows.repeat(np.diff(pos)), order), DENSE
    if not layout.dense[0]:
        filled = np.flatnonzero(np.diff(starts))
        top = compressed(np.array([0, len(filled)]), filled)
        starts = np.append(take(starts, filled), pattern.nnz)
    levels = top, compressed(starts, below)
    return Pattern(pattern.shape, layout.mode_order, levels, pattern.nnz), take(data, order)


def convert_like(model: AnyPattern, pattern: AnyPattern, data: Array) -> AnyContent:
    """In the layout of `model`, and on its blocks if they have the same cells. May give `data`."""
    if not isinstance(model, BlockPattern):
        layout = layout_of(model)
        return (pattern, data) if layout == layout_of(pattern) else convert(pattern, data, layout)
    if not isinstance(pattern, BlockPattern):
        pattern, data = assemble_like(model, pattern.words(model.mode_order), data)
        assert isinstance(pattern, BlockPattern)
    sectors = common_sectors(model, pattern) if pattern.nnz == model.nnz else None
    if sectors is not None and combined(model, pattern, sectors, both=True) is model:
        return model, values_in(model, pattern, data)
    return reordered(pattern, data, model.mode_order)
