"""Index work on pairs of patterns. Keys are int32 or int64 arrays with values in [0, count)."""

cimport numpy as cnp
from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memset

from fiberfuse.kernels.arrays cimport indices_of, new_array
from fiberfuse.kernels.scalars cimport Indices, ensure, i64, index_at
from fiberfuse.kernels.signals cimport STRETCH, heed_signals, stretch_end, stretches, touch_pages

import numpy as np

cnp.import_array()

cdef enum:  # of `overlap`
    TRIED_FIBERS = 12
    TRIED_ROWS = 64
    TRIED_COLUMNS = 256
    MARK_BITS = 15


def bucket(cnp.ndarray keys not None, i64 count):
    """Where each key's entries start, and the entries' numbers in the order of their keys."""
    cdef Indices key = indices_of(keys)
    cdef i64 length = len(keys), stretch, entry, place
    starts_array = np.zeros(count + 2, np.int64)
    order_array = new_array(length, cnp.NPY_INT32)
    cdef i64* starts = <i64*>cnp.PyArray_DATA(starts_array)
    cdef int32_t* order = <int32_t*>cnp.PyArray_DATA(order_array)
    if length >= 2 ** 31:
        raise OverflowError("too many entries to join")
    with nogil:
        touch_pages(starts, count * sizeof(i64))
        touch_pages(order, length * sizeof(int32_t))
        for stretch in range(stretches(length)):
            for entry in range(stretch * STRETCH, stretch_end(stretch, length)):
                ensure(0 <= index_at(key, entry) < count)
                starts[index_at(key, entry) + 2] += 1
        for stretch in range(stretches(count)):
            for place in range(stretch * STRETCH, stretch_end(stretch, count)):
                starts[place + 2] += starts[place + 1]
        for stretch in range(stretches(length)):
            for entry in range(stretch * STRETCH, stretch_end(stretch, length)):
                place = index_at(key, entry) + 1
                order[starts[place]] = <int32_t>entry
                starts[place] += 1
    return starts_array[:count + 1], order_array


def count_pairs(cnp.ndarray keys not None, cnp.ndarray starts_array not None):
    """How many pairs `pair_up` would give."""
    cdef Indices key = indices_of(keys), starts = indices_of(starts_array)
    cdef i64 stretch, entry, found, total = 0, length = len(keys)
    with nogil:
        for stretch in range(stretches(length)):
            for entry in range(stretch * STRETCH, stretch_end(stretch, length)):
                found = index_at(key, entry)
                total += index_at(starts, found + 1) - index_at(starts, found)
    return total


def overlap(left, right):
    """About how many products add up to one entry, where each fiber of the `left` level sums those
    fibers of the `right` level that its coordinates number. A few fibers are tried, in part."""
    cdef Indices pos = indices_of(left[0]), crd = indices_of(left[1])
    cdef Indices starts = indices_of(right[0]), columns = indices_of(right[1])
    cdef uint64_t[1 << (MARK_BITS - 6)] marks
    cdef uint64_t mark
    cdef i64 fibers = len(left[0]) - 1, fiber = 0, products = 0, entries = 0
    cdef i64 p, q, row, first, start
    while fiber < fibers:
        memset(marks, 0, sizeof(marks))
        first = index_at(pos, fiber)
        for p in range(first, min(index_at(pos, fiber + 1), first + TRIED_ROWS)):
            row = index_at(crd, p)
            start = index_at(starts, row)
            for q in range(start, min(index_at(starts, row + 1), start + TRIED_COLUMNS)):
                mark = <uint64_t>index_at(columns, q) * 0x9E3779B97F4A7C15ULL
                mark >>= 64 - MARK_BITS
                entries += not marks[mark >> 6] >> (mark & 63) & 1
                marks[mark >> 6] |= <uint64_t>1 << (mark & 63)
                products += 1
        fiber += fibers // TRIED_FIBERS + 1
    return <double>products / max(entries, 1)


def pair_up(
    cnp.ndarray keys not None, cnp.ndarray starts_array not None, cnp.ndarray order_array not None
):
    """All pairs of an entry of `keys` and a bucketed entry with the same key, as two arrays."""
    cdef Indices key = indices_of(keys)
    cdef Indices starts = indices_of(starts_array), order = indices_of(order_array)
    cdef i64 total = count_pairs(keys, starts_array), length = len(keys), entry, found, place
    cdef i64 due = STRETCH
    if length >= 2 ** 31:
        raise OverflowError("too many entries to join")
    left_array, right_array = new_array(total, cnp.NPY_INT32), new_array(total, cnp.NPY_INT32)
    cdef int32_t* left = <int32_t*>cnp.PyArray_DATA(left_array)
    cdef int32_t* right = <int32_t*>cnp.PyArray_DATA(right_array)
    total = 0
    with nogil:
        for entry in range(length):
            due = heed_signals(entry + total, due)
            found = index_at(key, entry)
            for place in range(index_at(starts, found), index_at(starts, found + 1)):
                left[total] = <int32_t>entry
                right[total] = <int32_t>index_at(order, place)
                total += 1
    return left_array, right_array


cdef inline i64 find_root(i64* parents, i64 node) noexcept nogil:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


def connect(
    cnp.ndarray parents_array not None, cnp.ndarray nodes not None, cnp.ndarray groups not None,
    i64 group_count,
):
    """Merge the nodes that share a group, in an int64 forest that starts as arange(count).

    Afterwards each node points straight at the least node of its component.
    """
    cdef Indices node = indices_of(nodes), group = indices_of(groups)
    cdef i64* parents = <i64*>indices_of(parents_array).data
    members_array = np.full(group_count, -1, np.int64)
    cdef i64* members = <i64*>cnp.PyArray_DATA(members_array)
    cdef i64 stretch, entry, one, other, length = len(nodes), count = len(parents_array)
    with nogil:
        for stretch in range(stretches(length)):
            for entry in range(stretch * STRETCH, stretch_end(stretch, length)):
                one = find_root(parents, index_at(node, entry))
                other = members[index_at(group, entry)]
                if other >= 0 and other != one:
                    other = find_root(parents, other)
                    parents[max(one, other)] = min(one, other)
                members[index_at(group, entry)] = one
        for stretch in range(stretches(count)):
            for entry in range(stretch * STRETCH, stretch_end(stretch, count)):
                parents[entry] = parents[parents[entry]]
