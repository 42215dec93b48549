# From NumPy arrays to the pointers that the loops use. The caller keeps the arrays alive.

cimport numpy as cnp

from fiberfuse.kernels.scalars cimport Indices, i64


cdef inline Indices indices_of(cnp.ndarray array) except *:
    cdef Indices indices
    indices.data = NULL
    indices.wide = False
    if array is None:
        return indices
    if not (
        cnp.PyArray_ISCARRAY_RO(array)
        and cnp.PyArray_ISSIGNED(array)
        and cnp.PyArray_ITEMSIZE(array) >= 4
    ):
        raise TypeError("indices must be a contiguous array of int32 or int64")
    indices.data = cnp.PyArray_DATA(array)
    indices.wide = cnp.PyArray_ITEMSIZE(array) == 8
    return indices


cdef inline cnp.ndarray new_array(cnp.npy_intp length, int type_number):
    return cnp.PyArray_EMPTY(1, &length, type_number, 0)


cdef inline cnp.ndarray as_int64(given):
    """Contiguous, and a copy only where that takes one."""
    return cnp.PyArray_FROM_OTF(given, cnp.NPY_INT64, cnp.NPY_ARRAY_IN_ARRAY)


cdef inline i64* int64_items(cnp.ndarray array) noexcept:
    return <i64*>cnp.PyArray_DATA(array)
