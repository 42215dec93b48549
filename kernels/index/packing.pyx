"""Mixed-radix keys: putting coordinates in, and taking them out again."""

cimport numpy as cnp
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint64_t

from fiberfuse.kernels.arrays cimport as_int64, new_array
from fiberfuse.kernels.signals cimport STRETCH, copy_bytes, stretch_end, stretches

cnp.import_array()

cdef extern from *:
    """
    /* Exact division of numbers below 2**63 by a fixed divisor, as one multiplication by
       ceil(2**(63 + shift) / divisor), where 2**shift is the divisor rounded up. */
    typedef struct { uint64_t factor; int shift; } Reciprocal;

    static inline Reciprocal reciprocal_of(uint64_t divisor) {
        Reciprocal r;
        r.shift = divisor > 1 ? 64 - __builtin_clzll(divisor - 1) : 0;
        r.factor = (uint64_t)((((__uint128_t)1 << (63 + r.shift)) + divisor - 1) / divisor);
        return r;
    }

    static inline int64_t quotient(uint64_t key, Reciprocal r) {
        return (int64_t)((uint64_t)(((__uint128_t)(key << 1) * r.factor) >> 64) >> r.shift);
    }
    """
    ctypedef struct Reciprocal:
        pass
    Reciprocal reciprocal_of(uint64_t divisor) nogil
    int64_t quotient(uint64_t key, Reciprocal r) nogil

ctypedef fused crd_t:
    int32_t
    int64_t

ctypedef fused pos_t:
    int32_t
    int64_t


cdef inline cnp.ndarray new_indices(int64_t count, bint wide):
    return new_array(count, cnp.NPY_INT64 if wide else cnp.NPY_INT32)


cdef inline int push_digits(
    uint64_t* keys, const crd_t* digits, int64_t step, int64_t n, uint64_t extent, bint first
) except -1 nogil:
    cdef int64_t stretch, i
    for stretch in range(stretches(n)):
        if first:
            for i in range(stretch * STRETCH, stretch_end(stretch, n)):
                keys[i] = digits[i * step]
        else:
            for i in range(stretch * STRETCH, stretch_end(stretch, n)):
                keys[i] = keys[i] * extent + <uint64_t>digits[i * step]
    return 0


def pack_word(columns, extents, int64_t count):
    """One key for each entry, from one or more columns of any integer dtype and stride."""
    cdef cnp.ndarray column, word = new_array(count, cnp.NPY_INT64)
    cdef uint64_t* keys = <uint64_t*>cnp.PyArray_DATA(word)
    cdef uint64_t extent
    cdef int64_t step
    cdef void* digits
    cdef bint narrow, first = True
    for column, extent in zip(columns, extents):
        if cnp.PyArray_NDIM(column) != 1 or cnp.PyArray_SIZE(column) != count:
            raise ValueError(f"a column of coordinates does not have {count} entries")
        narrow = cnp.PyArray_TYPE(column) == cnp.NPY_INT32
        column = cnp.PyArray_FROM_OTF(
            column,
            cnp.NPY_INT32 if narrow else cnp.NPY_INT64,
            cnp.NPY_ARRAY_ALIGNED | cnp.NPY_ARRAY_FORCECAST,
        )
        digits = cnp.PyArray_DATA(column)
        step = cnp.PyArray_STRIDE(column, 0) // (4 if narrow else 8)
        with nogil:
            if narrow:
                push_digits(keys, <int32_t*>digits, step, count, extent, first)
            else:
                push_digits(keys, <int64_t*>digits, step, count, extent, first)
        first = False
    return word


def unpack_word(word, extents, cnp.ndarray rows):
    """Write the digits of the keys into the contiguous int64 `rows`, one row for each extent."""
    cdef cnp.ndarray keys = as_int64(word)
    cdef int64_t stretch, i, row, rest, extent, n = cnp.PyArray_SIZE(keys)
    cdef const int64_t* source = <int64_t*>cnp.PyArray_DATA(keys)
    cdef int64_t* top = <int64_t*>cnp.PyArray_DATA(rows)
    cdef int64_t* digits
    cdef Reciprocal reciprocal
    if cnp.PyArray_SIZE(rows) != n * len(extents):
        raise ValueError("the words differ in length")
    # The first row holds what is left of the keys, and so ends up as the first digit.
    for row in range(len(extents) - 1, 0, -1):
        extent = max(extents[row], 1)
        reciprocal = reciprocal_of(extent)
        digits = top + row * n
        with nogil:
            for stretch in range(stretches(n)):
                for i in range(stretch * STRETCH, stretch_end(stretch, n)):
                    rest = quotient(source[i], reciprocal)
                    digits[i] = source[i] - rest * extent
                    top[i] = rest
        source = top
    if len(extents) == 1:
        with nogil:
            copy_bytes(top, source, n * sizeof(int64_t))


cdef inline int64_t split(
    const int64_t* keys, const uint8_t* starts, int64_t n, int64_t extent,
    pos_t* pos, crd_t* crd, int64_t* parents,
) except -1 nogil:
    cdef Reciprocal reciprocal = reciprocal_of(extent)
    cdef int64_t stretch, i, parent, previous = -1, fibers = 0
    # Short fibers defeat branch prediction, so the next slot is always written and only kept
    # where a fiber begins.
    for stretch in range(stretches(n)):
        for i in range(stretch * STRETCH, stretch_end(stretch, n)):
            parent = quotient(keys[i], reciprocal)
            crd[i] = <crd_t>(keys[i] - parent * extent)
            pos[fibers] = <pos_t>i
            parents[fibers] = parent
            fibers += (parent != previous) | (starts != NULL and starts[i] != 0)
            previous = parent
    pos[fibers] = <pos_t>n
    return fibers


def split_level(word, int64_t extent, cnp.ndarray starts):
    """Take the last digit off sorted keys: `pos`, `crd` and the keys of the parents.

    `starts`, unless None, flags entries that begin a fiber because a higher word changes.
    """
    cdef cnp.ndarray keys = as_int64(word)
    cdef int64_t fibers, n = cnp.PyArray_SIZE(keys)
    cdef bint wide_pos = n > INT32_MAX, wide_crd = extent - 1 > INT32_MAX
    cdef cnp.ndarray pos = new_indices(n + 1, wide_pos), crd = new_indices(n, wide_crd)
    cdef cnp.ndarray parents = new_array(n, cnp.NPY_INT64)
    cdef const int64_t* source = <int64_t*>cnp.PyArray_DATA(keys)
    cdef const uint8_t* flags = NULL
    cdef void* p = cnp.PyArray_DATA(pos)
    cdef void* c = cnp.PyArray_DATA(crd)
    cdef int64_t* above = <int64_t*>cnp.PyArray_DATA(parents)
    if starts is not None:
        assert cnp.PyArray_SIZE(starts) == n
        flags = <uint8_t*>cnp.PyArray_DATA(starts)
    extent = max(extent, 1)
    with nogil:
        if wide_pos and wide_crd:
            fibers = split(source, flags, n, extent, <int64_t*>p, <int64_t*>c, above)
        elif wide_pos:
            fibers = split(source, flags, n, extent, <int64_t*>p, <int32_t*>c, above)
        elif wide_crd:
            fibers = split(source, flags, n, extent, <int32_t*>p, <int64_t*>c, above)
        else:
            fibers = split(source, flags, n, extent, <int32_t*>p, <int32_t*>c, above)
    if fibers < n:
        shorter = new_indices(fibers + 1, wide_pos)
        copy_bytes(cnp.PyArray_DATA(shorter), p, cnp.PyArray_NBYTES(shorter))
        pos = shorter
    return pos, crd, parents[:fibers]
