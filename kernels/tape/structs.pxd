# What a tape and the loops of its operations share. `spec.py` documents the fields.

from libc.stdint cimport int32_t

from fiberfuse.kernels.blas cimport Gemm
from fiberfuse.kernels.scalars cimport Indices, i64
from fiberfuse.kernels.tape.spec cimport Kind

cdef struct Axis:  # offset number i is table[i], or i * stride without a table
    Indices table
    i64 stride

cdef struct Operation:
    Kind kind
    int out, left, right, modes
    i64 outer_count, inner_count, sum_count
    Axis out_outer, out_inner, left_outer, left_inner, left_sum
    Axis right_outer, right_inner, right_sum
    bint accumulate, conjugate, scaled
    bint fetches_ahead, in_runs
    double coefficient[2]  # the bytes of one value
    i64* blocks
    i64 column_count
    Axis right_column
    int32_t* woven  # all of a LIST in another form, or NULL; see weaving.pxd

cdef struct Lanes:  # one buffer of LANES problems
    void* data
    i64 entry_stride, lane_stride

ctypedef int (*TapeLoop)(Operation*, void*, void*, void*, i64, i64, Gemm) noexcept nogil
ctypedef void (*BatchLoop)(Operation*, Lanes, Lanes, Lanes, void*) noexcept nogil
