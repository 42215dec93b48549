"""The offsets along some indices of a dense array, which each of many small steps needs anew."""

cimport numpy as cnp
from libc.stdint cimport INT32_MAX
from libc.stdlib cimport llabs

from fiberfuse.kernels.arrays cimport indices_of, new_array
from fiberfuse.kernels.scalars cimport Indices, i64, index_at, set_index

cnp.import_array()


def is_run(indices, extents, strides):
    """Whether the indices together advance by one stride."""
    following = None
    for index in reversed(indices):
        stride = strides.get(index, 0)
        if following is not None and stride != following:
            return False
        following = stride * extents[index]
    return True


def offsets_along(indices, extents, strides, start=0):
    """In row-major order, and as int32 where that holds them all."""
    cdef i64 done = 1, stride, place
    count, reach = 1, abs(start)
    for index in indices:
        count *= extents[index]
        reach += extents[index] * llabs(strides.get(index, 0))
    table = new_array(count, cnp.NPY_INT32 if reach <= INT32_MAX else cnp.NPY_INT64)
    if not count:
        return table
    cdef Indices offsets = indices_of(table)
    set_index(offsets, 0, start)
    for index in reversed(indices):
        stride = strides.get(index, 0)
        for place in range(done * <i64>(extents[index] - 1)):
            set_index(offsets, done + place, index_at(offsets, place) + stride)
        done *= <i64>extents[index]
    return table
