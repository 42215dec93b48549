"""Whether the kernels' arithmetic has overflowed or underflowed, and how large values are."""

cimport numpy as cnp
from cython cimport floating
from libc.math cimport fabs, fabsf

cnp.import_array()


cdef extern from "<fenv.h>" nogil:
    """
    static __thread int kept_flags;
    """
    int kept_flags
    int FE_OVERFLOW, FE_UNDERFLOW

cdef enum:
    WAYS = 16  # running maxima, so that none waits for the last comparison

OVERFLOW, UNDERFLOW = FE_OVERFLOW, FE_UNDERFLOW


cdef void keep_flags(int flags) noexcept nogil:
    global kept_flags
    if flags:
        kept_flags |= flags


cpdef int take_flags() noexcept:
    """Those that this thread and its helpers have raised since it last took them."""
    global kept_flags
    cdef int flags = kept_flags
    kept_flags = 0
    return flags


cdef inline floating larger(floating known, floating value) noexcept nogil:
    if floating is float:
        value = fabsf(value)
    else:
        value = fabs(value)
    return value if value > known else known


cdef double largest_of_run(const floating* values, Py_ssize_t count) noexcept nogil:
    cdef floating[WAYS] found
    cdef floating total = 0
    cdef Py_ssize_t way, start = 0
    if count >= WAYS:
        for way in range(WAYS):
            found[way] = 0
        while start + WAYS <= count:
            for way in range(WAYS):
                found[way] = larger(found[way], values[start + way])
            start += WAYS
        for way in range(WAYS):
            total = larger(total, found[way])
    for way in range(start, count):
        total = larger(total, values[way])
    return total


cdef double largest_from(
    const char* data, int modes, cnp.npy_intp* shape, cnp.npy_intp* strides, Py_ssize_t run,
    bint single,
) noexcept nogil:
    """Each cell is a `run` of real numbers."""
    cdef double found = 0
    cdef Py_ssize_t n
    if not modes:
        if single:
            return largest_of_run(<const float*>data, run)
        return largest_of_run(<const double*>data, run)
    for n in range(shape[0] if strides[0] else 1):
        found = max(
            found,
            largest_from(data + n * strides[0], modes - 1, shape + 1, strides + 1, run, single),
        )
    return found


def largest(cnp.ndarray array not None):
    """The greatest magnitude of a real or imaginary part that is not NaN."""
    cdef int kind = cnp.PyArray_TYPE(array), modes = cnp.PyArray_NDIM(array)
    cdef bint single = kind in (cnp.NPY_FLOAT, cnp.NPY_CFLOAT)
    if not (single or kind in (cnp.NPY_DOUBLE, cnp.NPY_CDOUBLE)):
        raise TypeError(f"expected single or double precision, not {array.dtype}")
    if not cnp.PyArray_ISALIGNED(array):
        raise ValueError("the array must be aligned")
    if not cnp.PyArray_SIZE(array):
        return 0.0
    cdef cnp.npy_intp* shape = cnp.PyArray_DIMS(array)
    cdef cnp.npy_intp* strides = cnp.PyArray_STRIDES(array)
    cdef Py_ssize_t adjacent = cnp.PyArray_ITEMSIZE(array)
    if cnp.PyArray_IS_F_CONTIGUOUS(array):
        modes, adjacent = 0, cnp.PyArray_NBYTES(array)
    while modes and strides[modes - 1] == adjacent:
        modes -= 1
        adjacent *= shape[modes]
    cdef const char* data = <const char*>cnp.PyArray_DATA(array)
    return largest_from(data, modes, shape, strides, adjacent // (4 if single else 8), single)
