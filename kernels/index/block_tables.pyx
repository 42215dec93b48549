"""Arithmetic on tables of int64 with a row for each mode and a column for each block.

They are short, so that NumPy would spend its time on starting each step.
"""

cimport numpy as cnp
from libc.stdint cimport uint64_t
from libc.string cimport memset

from fiberfuse.kernels.arrays cimport as_int64, int64_items, new_array
from fiberfuse.kernels.scalars cimport i64

cnp.import_array()


cdef cnp.ndarray new_table(i64 modes, i64 blocks):
    cdef cnp.npy_intp[2] shape = [modes, blocks]
    return cnp.PyArray_ZEROS(2, shape, cnp.NPY_INT64, 0)


cdef cnp.ndarray ones(i64 count):
    cdef cnp.ndarray array = new_array(count, cnp.NPY_INT64)
    cdef i64 n
    for n in range(count):
        int64_items(array)[n] = 1
    return array


cdef i64 width_of(cnp.ndarray table) except -1:
    if cnp.PyArray_NDIM(table) != 2:
        raise ValueError("a table of blocks has two axes")
    return cnp.PyArray_DIM(table, 1)


cdef i64* row_of(cnp.ndarray table, i64 mode, i64 blocks) except NULL:
    if width_of(table) != blocks or not 0 <= mode < cnp.PyArray_DIM(table, 0):
        raise IndexError(f"the table has no row {mode} of {blocks} blocks")
    return int64_items(table) + mode * blocks


cdef i64* column_items(cnp.ndarray array, i64 blocks) except NULL:
    if cnp.PyArray_SIZE(array) != blocks:
        raise ValueError(f"there must be a number for each of {blocks} blocks")
    return int64_items(array)


def looked_up(grid, tables):
    """Each mode's row through its table. None leaves the row as it is."""
    cdef cnp.ndarray given = as_int64(grid), table
    cdef i64 blocks = width_of(given), mode, n
    cdef cnp.ndarray found = new_table(len(tables), blocks)
    cdef i64* row
    cdef i64* out
    for mode, own in enumerate(tables):
        row, out = row_of(given, mode, blocks), row_of(found, mode, blocks)
        table = None if own is None else as_int64(own)
        for n in range(blocks):
            if table is not None and not 0 <= row[n] < cnp.PyArray_SIZE(table):
                raise IndexError(f"mode {mode} has no sector {row[n]}")
            out[n] = row[n] if table is None else int64_items(table)[row[n]]
    return found


def cells(sizes, modes):
    """Of each block, on those modes."""
    cdef cnp.ndarray given = as_int64(sizes)
    cdef i64 blocks = width_of(given), n
    cdef cnp.ndarray product = ones(blocks)
    cdef i64* size
    for mode in modes:
        size = row_of(given, mode, blocks)
        for n in range(blocks):
            int64_items(product)[n] *= <uint64_t>size[n]
    return product


def nested_strides(sizes, groups):
    """Each group is of modes that run row by row, and the stride of the last, or None for 1."""
    cdef cnp.ndarray given = as_int64(sizes), last
    cdef i64 blocks = width_of(given), n
    cdef cnp.ndarray strides = new_table(cnp.PyArray_DIM(given, 0), blocks)
    cdef i64* inner
    cdef i64* size
    cdef i64* out
    for modes, own in groups:
        last = ones(blocks) if own is None else as_int64(own)
        inner, size = column_items(last, blocks), NULL
        for mode in reversed(modes):
            out = row_of(strides, mode, blocks)
            for n in range(blocks):
                out[n] = inner[n] * <uint64_t>(size[n] if size else 1)
            inner, size = out, row_of(given, mode, blocks)
    return strides


def run_strides(sizes, strides, modes):
    """The one stride by which those modes advance together in each block, or 0 for one cell.

    None if some block has none.
    """
    cdef cnp.ndarray lengths = as_int64(sizes), steps = as_int64(strides)
    cdef i64 blocks = width_of(lengths), n
    cdef cnp.ndarray found = new_array(blocks, cnp.NPY_INT64), passed = ones(blocks)
    cdef i64* first = int64_items(found)
    cdef i64* inside = int64_items(passed)
    cdef i64* size
    cdef i64* step
    memset(first, 0, blocks * sizeof(i64))
    for mode in reversed(modes):
        size, step = row_of(lengths, mode, blocks), row_of(steps, mode, blocks)
        for n in range(blocks):
            if size[n] > 1:
                first[n] = step[n] if inside[n] == 1 else first[n]
                if step[n] != first[n] * inside[n]:
                    return None
                inside[n] *= size[n]
    return found


def ranks_in_space(counts, grids, i64 most):
    """How many different blocks some grids hold together, and each one's rank among them.

    Mode m has `counts[m]` sectors. None if they allow more than `most` blocks.
    """
    cdef i64 space = 1, blocks, count, mode, n, distinct = 0
    cdef cnp.ndarray given, keys
    cdef i64* key
    cdef i64* row
    for count in counts:
        if count and space > most // count:
            return None
        space *= count
    cdef cnp.ndarray table = new_table(1, space)
    cdef i64* rank = int64_items(table)
    found = []
    for grid in grids:
        given = as_int64(grid)
        blocks = width_of(given)
        keys = new_array(blocks, cnp.NPY_INT64)
        key = int64_items(keys)
        memset(key, 0, blocks * sizeof(i64))
        for mode, count in enumerate(counts):
            row = row_of(given, mode, blocks)
            for n in range(blocks):
                if not 0 <= row[n] < count:
                    raise IndexError(f"mode {mode} has no sector {row[n]}")
                key[n] = key[n] * count + row[n]
        for n in range(blocks):
            rank[key[n]] = 1
        found.append(keys)
    for n in range(space):
        rank[n], distinct = distinct, distinct + rank[n]
    for keys in found:
        key = int64_items(keys)
        for n in range(cnp.PyArray_SIZE(keys)):
            key[n] = rank[key[n]]
    return distinct, found


def box_rows(sizes, views, bint adds):
    """The table of a BOX operation. Each of the `views` has offsets and strides."""
    cdef cnp.ndarray given = as_int64(sizes), offsets
    cdef i64 blocks = width_of(given), modes = cnp.PyArray_DIM(given, 0), column, mode, n
    cdef i64 width = 4 * (1 + modes)
    cdef cnp.ndarray table = new_table(blocks, width)
    cdef i64* out = int64_items(table)
    cdef i64* row
    if len(views) > 3:
        raise ValueError("a box has three buffers at most")
    for column in range(1 + len(views)):
        if column:
            offsets, given = as_int64(views[column - 1][0]), as_int64(views[column - 1][1])
            row = column_items(offsets, blocks)
        for n in range(blocks):
            out[n * width + column] = row[n] if column else adds
        for mode in range(modes):
            row = row_of(given, mode, blocks)
            for n in range(blocks):
                out[n * width + 4 * (1 + mode) + column] = row[n]
    return table.reshape(blocks, 1 + modes, 4)


def partner_marks(owners, partners, i64 count, uint64_t seed):
    """For each of `count` owners, a hash of the set of its partners."""
    cdef cnp.ndarray ours = as_int64(owners), theirs = as_int64(partners)
    cdef cnp.npy_intp length = count
    cdef cnp.ndarray marks = cnp.PyArray_ZEROS(1, &length, cnp.NPY_UINT64, 0)
    cdef i64* owner = int64_items(ours)
    cdef i64* partner = column_items(theirs, cnp.PyArray_SIZE(ours))
    cdef uint64_t mixed
    cdef i64 n
    for n in range(cnp.PyArray_SIZE(ours)):
        if not 0 <= owner[n] < count:
            raise IndexError(f"the owner {owner[n]} is not below {count}")
        mixed = (<uint64_t>partner[n] + seed) * 0x9E3779B97F4A7C15ULL
        mixed = (mixed ^ (mixed >> 29)) * 0xBF58476D1CE4E5B9ULL
        (<uint64_t*>cnp.PyArray_DATA(marks))[owner[n]] += mixed ^ (mixed >> 32)
    return marks
