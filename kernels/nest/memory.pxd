# Allocation for one thread of a nest, charged against that thread's share of the memory limit.

from libc.stdlib cimport calloc, realloc

from fiberfuse.kernels.nest.structs cimport OUT_OF_MEMORY, State
from fiberfuse.kernels.scalars cimport i64

cdef enum:
    APART = 128  # bytes after each block, so that two threads never write to one cache line


cdef inline int resize(State* state, void** block, i64 old_bytes, i64 new_bytes) noexcept nogil:
    """Give 0, or -1 with the block as it was."""
    cdef void* moved = NULL
    if new_bytes - old_bytes <= state.bytes_left:
        moved = realloc(block[0], new_bytes + APART)
    if moved == NULL:
        state.status = OUT_OF_MEMORY
        return -1
    state.bytes_left -= new_bytes - old_bytes
    block[0] = moved
    return 0


cdef inline int allocate_zeros(State* state, void** block, i64 size) noexcept nogil:
    if size <= state.bytes_left:
        block[0] = calloc(size + APART, 1)
    if block[0] == NULL:
        state.status = OUT_OF_MEMORY
        return -1
    state.bytes_left -= size
    return 0
