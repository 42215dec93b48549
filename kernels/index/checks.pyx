"""Single passes that check index arrays. NumPy would take several, at microseconds for each."""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint64_t

from fiberfuse.kernels.arrays cimport indices_of
from fiberfuse.kernels.scalars cimport Indices, index_at
from fiberfuse.kernels.signals cimport STRETCH, stretch_end, stretches

cnp.import_array()

cdef enum:
    SAMPLED_ITEMS = 32


cdef cnp.ndarray as_indices(cnp.ndarray array):
    """Contiguous int32 or int64. An unsigned number from 2**63 on becomes negative."""
    cdef bint narrow = cnp.PyArray_TYPE(array) == cnp.NPY_INT32
    return cnp.PyArray_FROM_OTF(
        array,
        cnp.NPY_INT32 if narrow else cnp.NPY_INT64,
        cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST,
    )


def find_outside(cnp.ndarray integers not None, int64_t extent):
    """The first of a row of integers that is not in `range(extent)`, or -1."""
    cdef int64_t stretch, start, i, n = cnp.PyArray_SIZE(integers)
    cdef cnp.ndarray piece
    cdef Indices row
    # In pieces, so that a row of another stride or dtype is never copied whole.
    for stretch in range(stretches(n)):
        start = stretch * STRETCH
        piece = as_indices(integers[start:stretch_end(stretch, n)] if n > STRETCH else integers)
        row = indices_of(piece)
        for i in range(cnp.PyArray_SIZE(piece)):
            if <uint64_t>index_at(row, i) >= <uint64_t>extent:
                return start + i
    return -1


def rises(cnp.ndarray integers not None, bint strictly):
    """Whether each of a row of integers is above the one before, or at least not below it."""
    cdef cnp.ndarray array = as_indices(integers)
    cdef Indices row = indices_of(array)
    cdef int64_t stretch, i, n = cnp.PyArray_SIZE(array) - 1
    cdef int64_t before, after
    cdef bint falls = False
    with nogil:
        for stretch in range(stretches(n)):
            for i in range(stretch * STRETCH, stretch_end(stretch, n)):
                before, after = index_at(row, i), index_at(row, i + 1)
                falls |= (after < before) | (strictly & (after == before))
            if falls:
                break
    return not falls


def sample_hash(arrays):
    """Of the lengths of some index arrays, and a few evenly spaced items of each."""
    cdef uint64_t mixed = 0
    cdef int64_t n, i
    cdef Indices row
    for array in arrays:
        row, n, i = indices_of(array), cnp.PyArray_SIZE(array), 0
        mixed += n
        while i < n:
            mixed = (mixed ^ (mixed >> 29) ^ <uint64_t>index_at(row, i)) * 0x9E3779B97F4A7C15ULL
            i += n // SAMPLED_ITEMS + 1
    return mixed
