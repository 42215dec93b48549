# Work in numbered parts, which the threads of `crew.Crew` take.

cdef enum Outcome:  # of a part of a task
    GO_ON, STOP
    RAISED  # an exception is set, which only the calling thread may do

ctypedef Outcome (*RunPart)(Task* task, int member, long part) noexcept nogil

cdef struct Task:
    RunPart run
    void* owner
