from fiberfuse.kernels.nest.structs cimport State, Workspace


cdef int seal(State* state, Workspace* workspace) noexcept nogil
