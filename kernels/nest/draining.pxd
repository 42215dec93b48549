from fiberfuse.kernels.nest.structs cimport Run, State, Workspace
from fiberfuse.kernels.scalars cimport i64


cdef i64 drain(
    State* state, Workspace* workspace, Run* run, const i64* prefix, int words
) noexcept nogil
cdef i64 drain_again(State* state, Workspace* workspace, Run* run) noexcept nogil
