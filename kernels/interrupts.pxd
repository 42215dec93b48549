# A thread counts its work and, every few milliseconds, looks whether it should stop.

from scalars cimport i64
from structs cimport CANCELLED, INTERRUPTED, State


cdef extern from "Python.h":
    int check_signals "PyErr_CheckSignals"()  # leaves the exception set, for `Strand` to raise


cdef inline int signal_arrived() noexcept with gil:
    return check_signals()


cdef inline int should_stop(State* state) noexcept nogil:
    state.work = 0
    if state.cancelled[0]:
        state.status = CANCELLED
        return 1
    if state.handles_signals and signal_arrived():
        state.status = INTERRUPTED
        return 1
    return 0


cdef inline int worked(State* state, i64 amount) noexcept nogil:
    state.work += amount
    return state.work > (1 << 22) and should_stop(state)
