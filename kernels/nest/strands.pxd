from fiberfuse.kernels.nest.loading cimport Nest
from fiberfuse.kernels.nest.memory cimport APART
from fiberfuse.kernels.nest.spec cimport ORDERED
from fiberfuse.kernels.nest.structs cimport INTERRUPTED, RUNNING, State, Workspace
from fiberfuse.kernels.scalars cimport i64
from fiberfuse.kernels.tasks cimport GO_ON, RAISED, STOP, Outcome, Task


cdef class Strand:
    cdef State state
    cdef char[APART] padding
    cdef Nest nest
    cdef object operands, levels, cancelled
    cdef i64 byte_limit
    cdef bint loaded

    cdef check_status(self)


cdef class NestTask:
    cdef Task task
    cdef list strands


cdef void begin_part(State* state, int level_count, i64 start, i64 stop) noexcept nogil


cdef inline bint writes_in_place(Workspace* workspace) noexcept nogil:
    """Whether the cells of the result's workspace are, in a replay, the result's own values."""
    return workspace.kind == ORDERED and not workspace.wide


cdef inline Outcome outcome_of(State* state) noexcept nogil:
    return GO_ON if state.status == RUNNING else RAISED if state.status == INTERRUPTED else STOP
