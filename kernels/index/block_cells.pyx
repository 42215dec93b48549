"""Walks over the cells of dense blocks. Arrays are contiguous and int64 unless said otherwise."""

cimport numpy as cnp
from libc.stdint cimport uint64_t

from fiberfuse.kernels.arrays cimport indices_of
from fiberfuse.kernels.scalars cimport Indices, i64, set_index
from fiberfuse.kernels.signals cimport STRETCH, heed_signals

cnp.import_array()


cdef struct Axis:
    const i64* sectors  # of each block
    const i64* starts  # of each sector
    const i64* steps  # of each block
    const i64* table
    # Of the current block: where its sector begins and ends, and the current place in between.
    i64 first, end, place
    uint64_t step


cdef const i64* items_of(cnp.ndarray array) except? NULL:
    cdef Indices items = indices_of(array)
    if array is not None and not items.wide:
        raise TypeError("the arrays of blocks must be int64")
    return <i64*>items.data


cdef inline uint64_t term(const Axis* axis) noexcept nogil:
    return axis.step * <uint64_t>(axis.table[axis.place] if axis.table else axis.place)


cdef void sum_block(
    Axis* axes, Py_ssize_t depth, uint64_t base, i64 skipped, i64 count, uint64_t* out
) noexcept nogil:
    """The sums of `count` cells, after the first `skipped`."""
    cdef Py_ssize_t level
    cdef Axis* axis
    cdef i64 i, length
    cdef Axis last = axes[depth - 1]
    for level in range(depth - 1, -1, -1):
        axis = axes + level
        axis.place = axis.first
        if skipped:
            axis.place += skipped % (axis.end - axis.first)
            skipped //= axis.end - axis.first
        if level < depth - 1:
            base += term(axis)
    last.place = axes[depth - 1].place
    while True:
        length = min(count, last.end - last.place)
        if last.table:
            for i in range(length):
                out[i] = base + last.step * <uint64_t>last.table[last.place + i]
        else:
            for i in range(length):
                out[i] = base + last.step * <uint64_t>(last.place + i)
        out += length
        count -= length
        if not count:
            return
        last.place = last.first
        for level in range(depth - 2, -1, -1):
            axis = axes + level
            base -= term(axis)
            axis.place = axis.place + 1 if axis.place + 1 < axis.end else axis.first
            base += term(axis)
            if axis.place != axis.first:
                break


def sum_cells(
    list modes, const i64[::1] offsets, const i64[::1] bases, i64 block, i64 start, i64[::1] out
):
    """Fill `out` with `BlockPattern.cell_sums` from the value `start` on, which is in `block`.

    `modes` has (row of the grid, starts of the sectors, steps, table or None) in mode order.
    """
    cdef Axis axes[64]
    cdef Axis* axis
    cdef Py_ssize_t level, depth = len(modes)
    cdef i64 count, done = 0, due = STRETCH, total = len(out)
    assert 0 < depth <= 64 and len(bases) == len(offsets) - 1
    assert offsets[block] <= start <= offsets[len(bases)] - total
    for level in range(depth):
        sectors, starts, steps, table = modes[level]
        assert len(sectors) == len(steps) == len(bases)
        assert table is None or len(table) == starts[len(starts) - 1]
        axes[level].sectors, axes[level].starts = items_of(sectors), items_of(starts)
        axes[level].steps, axes[level].table = items_of(steps), items_of(table)
    with nogil:
        while done < total:
            due = heed_signals(done, due)
            for level in range(depth):
                axis = axes + level
                axis.first = axis.starts[axis.sectors[block]]
                axis.end = axis.starts[axis.sectors[block] + 1]
                axis.step = axis.steps[block]
            count = min(offsets[block + 1] - start, total - done, <i64>STRETCH)
            sum_block(
                axes, depth, bases[block], start - offsets[block], count, <uint64_t*>&out[done]
            )
            start, done = start + count, done + count
            block += start == offsets[block + 1]


def repeat_fibers(
    const i64[::1] models,
    const i64[::1] rows,
    const i64[::1] bounds,
    const i64[:, ::1] children,
    cnp.ndarray crd_array,
    i64[::1] child_models,
    i64[::1] child_rows,
):
    """Give parent p a copy of the fiber `bounds[models[p]]:bounds[models[p] + 1]` of `children`.

    A child is (coordinate, model, factor, addend), and its row is `rows[p] * factor + addend`.
    The last three arguments are written: `crd_array` of either width, and `child_models` if given.
    """
    cdef Indices crd = indices_of(crd_array)
    cdef i64 parent, row, j, i = 0, due = STRETCH
    cdef bint has_models = child_models is not None
    with nogil:
        for parent in range(models.shape[0]):
            due = heed_signals(i, due)
            row = rows[parent]
            for j in range(bounds[models[parent]], bounds[models[parent] + 1]):
                set_index(crd, i, children[j, 0])
                if has_models:
                    child_models[i] = children[j, 1]
                child_rows[i] = row * children[j, 2] + children[j, 3]
                i += 1


ctypedef fused real_t:
    float
    double


cdef double gather_row(
    real_t* out, const real_t* cells, i64 width, i64 row, const i64* columns, i64 count
) noexcept nogil:
    cdef i64 n, high, low
    cdef double squares = 0
    for n in range(count):
        high, low = max(row, columns[n]), min(row, columns[n])
        out[n] = cells[row * width + columns[n] if width else high * (high + 1) // 2 + low]
        squares += <double>out[n] * out[n]
    return squares


def gather_cells(
    cnp.ndarray cells not None, cnp.ndarray rows not None, cnp.ndarray columns not None,
    bint upper, cnp.ndarray out not None,
):
    """Copy some rows and columns of a matrix of floats or doubles, and sum the copies' squares.

    A matrix with one axis is a symmetric one's lower triangle. If `upper`, row n is copied from
    column n on.
    """
    cdef const i64* down = items_of(rows)
    cdef const i64* across = items_of(columns)
    cdef void* source = cnp.PyArray_DATA(cells)
    cdef void* to = cnp.PyArray_DATA(out)
    cdef i64 width = cells.shape[1] if cells.ndim == 2 else 0, at = 0, n, first, count
    cdef double squares = 0
    for n in range(rows.shape[0]):
        first = n if upper else 0
        count = columns.shape[0] - first
        if cnp.PyArray_ITEMSIZE(cells) == 8:
            squares += gather_row(
                <double*>to + at, <double*>source, width, down[n], across + first, count
            )
        else:
            squares += gather_row(
                <float*>to + at, <float*>source, width, down[n], across + first, count
            )
        at += count
    return squares
