from fiberfuse.kernels.nest.structs cimport State, Workspace
from fiberfuse.kernels.scalars cimport i64

cdef enum:
    FEW_KEYS = 16  # insertion sort is the quickest up to here

cdef i64 list_flagged_keys(Workspace* workspace) noexcept nogil
cdef void sort_touched_keys(Workspace* workspace) noexcept nogil
cdef int sort_hashed_entries(State* state, Workspace* workspace) noexcept nogil


cdef inline bint precedes(const i64* key, const i64* other, int words) noexcept nogil:
    cdef int word
    for word in range(words):
        if key[word] != other[word]:
            return key[word] < other[word]
    return False
