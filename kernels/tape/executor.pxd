cimport cython
cimport numpy as cnp

from fiberfuse.kernels.blas cimport Gemm
from fiberfuse.kernels.loops.structs cimport Loops
from fiberfuse.kernels.scalars cimport i64
from fiberfuse.kernels.tape.structs cimport Operation


@cython.final
cdef class Tape:
    cdef readonly object spec
    cdef readonly bint runs_in_lanes
    cdef int type_number
    cdef i64 itemsize
    cdef cnp.ndarray one
    cdef Loops* loops
    cdef Gemm gemm
    cdef cnp.ndarray memory, sizes
    cdef Operation* operations
    cdef list woven_lists
    cdef readonly i64 woven_bytes
    cdef i64* size_of  # a result's size, or a scratch buffer's offset
    cdef int operation_count, input_count, result_count, buffer_count
    cdef i64 scratch_size, work
    cdef public bint keeps_scratch
    cdef public cnp.ndarray spare_scratch  # None while a run is using it

    cdef cnp.ndarray take_scratch(self)
    cdef void return_scratch(self, cnp.ndarray scratch) noexcept
    cdef list place_buffers(self, void** buffers, inputs, cnp.ndarray scratch)
    cdef inline void place_scratch(self, void** buffers, cnp.ndarray scratch) noexcept
    cdef inline int run_part(self, void** buffers, int number, i64 start, i64 stop) noexcept nogil
    cdef int run_whole(self, void** buffers, int first, int last) noexcept nogil
    cdef inline int run_all(self, void** buffers) noexcept
    cdef run_briefly(self, tuple arrays)
