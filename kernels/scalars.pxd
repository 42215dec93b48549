# The arithmetic of the seven value types, and index arrays of either width.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy


cdef extern from "<assert.h>":
    void ensure "assert"(bint holds) nogil  # compiled only in the checked build

cdef extern from *:
    int lowest_bit "__builtin_ctzll"(unsigned long long bits) nogil
    void prefetch "__builtin_prefetch"(const void*) nogil

ctypedef int64_t i64
ctypedef float complex complex64
ctypedef double complex complex128

# Integers run as uint32 or uint64, whose wrapping agrees with theirs; uint8 is bool.
ctypedef fused value_t:
    float
    double
    complex64
    complex128
    uint64_t
    uint32_t
    uint8_t

cdef struct Indices:
    void* data
    bint wide


cdef inline i64 index_at(Indices indices, i64 position) noexcept nogil:
    if indices.wide:
        return (<int64_t*>indices.data)[position]
    return (<int32_t*>indices.data)[position]


cdef inline void set_index(Indices indices, i64 position, i64 index) noexcept nogil:
    if indices.wide:
        (<int64_t*>indices.data)[position] = index
    else:
        (<int32_t*>indices.data)[position] = <int32_t>index


cdef inline bint is_single(value_t _) noexcept nogil:
    """Whether the type is of single precision, in which long running sums go wrong."""
    return value_t is float or value_t is complex64


cdef inline void narrow(void* floats, const void* doubles, i64 count) noexcept nogil:
    """Round `count` doubles to floats, which may lie at the same address."""
    cdef i64 i
    cdef float rounded
    for i in range(count):
        rounded = <float>(<const double*>doubles)[i]
        memcpy(<float*>floats + i, &rounded, sizeof(float))


cdef inline value_t plus(value_t x, value_t y) noexcept nogil:
    if value_t is uint8_t:
        return x | y
    else:
        return x + y


cdef inline value_t times(value_t x, value_t y) noexcept nogil:
    if value_t is uint8_t:
        return x & y
    else:
        return x * y


cdef inline value_t conjugated(value_t x) noexcept nogil:
    if value_t is complex64 or value_t is complex128:
        return x.conjugate()
    else:
        return x
