"""Runs of integers that follow each other. Planning on blocks makes thousands of short ones."""

cimport numpy as cnp
from libc.stdint cimport uint64_t

from fiberfuse.kernels.arrays cimport as_int64, int64_items, new_array
from fiberfuse.kernels.scalars cimport i64
from fiberfuse.kernels.signals cimport STRETCH, heed_signals, stretch_end, stretches

cnp.import_array()


cpdef cnp.ndarray starts_of(sizes):
    """Where each of some runs begins if they follow each other, and then where the last ends."""
    cdef cnp.ndarray given = as_int64(sizes)
    cdef i64 count = cnp.PyArray_SIZE(given), stretch, n
    cdef cnp.ndarray starts = new_array(count + 1, cnp.NPY_INT64)
    cdef uint64_t* size = <uint64_t*>int64_items(given)
    cdef uint64_t* start = <uint64_t*>int64_items(starts)
    start[0] = 0
    for stretch in range(stretches(count)):
        for n in range(stretch * STRETCH, stretch_end(stretch, count)):
            start[n + 1] = start[n] + size[n]
    return starts


cpdef cnp.ndarray spans(starts, counts):
    """The concatenation of range(start, start + count)."""
    cdef cnp.ndarray firsts = as_int64(starts), lengths = as_int64(counts)
    cdef i64* first = int64_items(firsts)
    cdef i64* length = int64_items(lengths)
    cdef i64 count = cnp.PyArray_SIZE(firsts), total = 0, due = STRETCH, n, i
    if cnp.PyArray_SIZE(lengths) != count:
        raise ValueError("each span needs a start and a count")
    for n in range(count):
        if length[n] < 0 or length[n] + <uint64_t>total >> 62:
            raise ValueError("a span's count is negative, or all are too many")
        total += length[n]
    cdef cnp.ndarray joined = new_array(total, cnp.NPY_INT64)
    cdef i64* out = int64_items(joined)
    total = 0
    for n in range(count):
        for i in range(length[n]):
            out[total + i] = first[n] + i
        total += length[n]
        due = heed_signals(total + n, due)
    return joined


cdef cnp.ndarray counted(cnp.ndarray keys, i64 count):
    cdef cnp.npy_intp length = count
    cdef cnp.ndarray counts = cnp.PyArray_ZEROS(1, &length, cnp.NPY_INT64, 0)
    cdef i64* key = int64_items(keys)
    cdef i64 n
    for n in range(cnp.PyArray_SIZE(keys)):
        if not 0 <= key[n] < count:
            raise IndexError(f"the key {key[n]} is not below {count}")
        int64_items(counts)[key[n]] += 1
    return counts


def matches(keys, others, i64 count):
    """Every pair of positions with equal keys, in the order of `keys`. All are below `count`."""
    cdef cnp.ndarray ours = as_int64(keys), theirs = as_int64(others)
    cdef cnp.ndarray wanted = counted(ours, count), counts = counted(theirs, count)
    cdef cnp.ndarray ends = starts_of(counts)
    cdef cnp.ndarray by_key = new_array(cnp.PyArray_SIZE(theirs), cnp.NPY_INT64)
    cdef i64* key = int64_items(theirs)
    cdef i64* end = int64_items(ends)
    cdef i64* size = int64_items(counts)
    cdef i64 total = 0, due = STRETCH, n, i
    for n in range(cnp.PyArray_SIZE(theirs)):
        int64_items(by_key)[end[key[n]]] = n
        end[key[n]] += 1
    for n in range(count):
        total += int64_items(wanted)[n] * size[n]
    cdef cnp.ndarray lefts = new_array(total, cnp.NPY_INT64)
    cdef cnp.ndarray rights = new_array(total, cnp.NPY_INT64)
    key, total = int64_items(ours), 0
    for n in range(cnp.PyArray_SIZE(ours)):
        for i in range(end[key[n]] - size[key[n]], end[key[n]]):
            int64_items(lefts)[total], int64_items(rights)[total] = n, int64_items(by_key)[i]
            total += 1
        due = heed_signals(total + n, due)
    return lefts, rights
