from fiberfuse.kernels.nest.loading cimport Nest
from fiberfuse.kernels.nest.memory cimport APART
from fiberfuse.kernels.nest.spec cimport ORDERED
from fiberfuse.kernels.nest.structs cimport State, Workspace
from fiberfuse.kernels.scalars cimport i64


cdef class Strand:
    cdef State state
    cdef char[APART] padding
    cdef Nest nest
    cdef object operands, cancelled
    cdef i64 byte_limit
    cdef bint loaded

    cdef check_status(self)

cdef void begin_part(State* state, int level_count, i64 start, i64 stop) noexcept nogil


cdef inline bint writes_in_place(Workspace* workspace) noexcept nogil:
    """Whether the cells of the result's workspace are, in a replay, the result's own values."""
    return workspace.kind == ORDERED and not workspace.wide
