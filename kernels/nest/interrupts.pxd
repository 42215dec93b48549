# A thread of a nest counts its work, and now and then looks whether it should stop. Every loop
# whose length the operands set must be counted, also where its turns find nothing to do.

from libc.string cimport memcpy, memset

from fiberfuse.kernels.nest.structs cimport CANCELLED, INTERRUPTED, RUNNING, State
from fiberfuse.kernels.scalars cimport i64
from fiberfuse.kernels.signals cimport STRETCH, look_is_due


cdef extern from "Python.h":
    int check_signals "PyErr_CheckSignals"()  # leaves the exception set, for `Strand` to raise

cdef enum:
    PIECE_BYTES = 1 << 24


cdef inline int signal_arrived() noexcept with gil:
    return check_signals()


cdef inline bint should_stop(State* state) noexcept nogil:
    """Once this has said yes, it always does."""
    if state.status != RUNNING:
        return True
    if state.cancelled[0]:
        state.status = CANCELLED
    elif state.handles_signals and look_is_due() and signal_arrived():
        state.status = INTERRUPTED
    else:
        state.work = 0
    return state.status != RUNNING


cdef inline int worked(State* state, i64 amount) noexcept nogil:
    state.work += amount
    return state.work > 4 * STRETCH and should_stop(state)


cdef inline bint stops_at(State* state, i64 step) noexcept nogil:
    """For a loop that is mostly short, and too tight to count each step."""
    return step & (STRETCH - 1) == STRETCH - 1 and should_stop(state)


cdef inline int overwrite(State* state, void* target, const void* source, i64 size) noexcept nogil:
    """With the source's bytes, or with zeros if it is NULL. Gives 0, or -1 when it must stop."""
    cdef i64 done = 0
    while done < size:
        if done and should_stop(state):
            return -1
        if source == NULL:
            memset(<char*>target + done, 0, min(size - done, PIECE_BYTES))
        else:
            memcpy(<char*>target + done, <const char*>source + done, min(size - done, PIECE_BYTES))
        done += PIECE_BYTES
    return 0
