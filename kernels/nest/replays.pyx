"""A later run of a nest, as a task for `crew.Crew`."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, uint32_t

from fiberfuse.kernels.arrays cimport indices_of, new_array
from fiberfuse.kernels.nest.interpreter cimport Node, run_nest
from fiberfuse.kernels.nest.loading cimport Nest
from fiberfuse.kernels.nest.strands cimport (
    NestTask, Strand, begin_part, outcome_of, writes_in_place,
)
from fiberfuse.kernels.nest.structs cimport Hits, Run, State, Workspace
from fiberfuse.kernels.scalars cimport i64
from fiberfuse.kernels.tasks cimport GO_ON, Outcome, Task

cnp.import_array()

cdef struct Part:
    i64 start, stop  # of the outermost loop
    i64 first, count  # of the result's values
    int32_t* drained
    Hits hits


@cython.final
cdef class Parts:
    """What a first run found out about each part. Any number of replays may read it at once."""

    cdef cnp.ndarray memory
    cdef Part* parts
    cdef readonly list found
    cdef readonly i64 size  # of the result

    def __init__(self, list found not None):
        """`found` has start, stop, the number of values, and two kinds of notes or None."""
        cdef Part* part
        self.found = found
        self.memory = new_array(len(found) * sizeof(Part) // 8 + 1, cnp.NPY_INT64)
        self.parts = part = <Part*>cnp.PyArray_DATA(self.memory)
        for start, stop, count, drained, hits in found:
            part.start, part.stop, part.first, part.count = start, stop, self.size, count
            part.drained = <int32_t*>indices_of(drained).data
            part.hits = Hits(NULL, 0, 0, 0, False)
            if hits is not None:
                part.hits = Hits(<uint32_t*>indices_of(hits).data, 0, len(hits), 0, True)
            self.size += part.count
            part += 1


cdef struct Filling:
    Node* root
    Part* parts
    State** states  # of each member
    char* values
    i64 itemsize, width
    int level_count


cdef Outcome fill_part(Task* task, int member, long number) noexcept nogil:
    """Write one part's stretch of the result's values, on the member's strand."""
    cdef Filling* filling = <Filling*>task.owner
    cdef Part* part = filling.parts + number
    cdef State* state = filling.states[member]
    cdef Workspace* last = state.workspaces
    cdef Run result = state.result
    if not part.count:
        return GO_ON
    begin_part(state, filling.level_count, part.start, part.stop)
    state.hits, last.drained = part.hits, part.drained
    state.result = Run(
        NULL, filling.values + part.first * filling.itemsize, NULL, 0, part.count // filling.width,
        True, False,
    )
    if writes_in_place(last):
        last.cells, last.capacity, last.borrowed = state.result.values, state.result.capacity, True
    run_nest(state, filling.root)
    if writes_in_place(last):
        last.cells, last.capacity = NULL, 0
    state.result, state.hits.notes = result, NULL
    return outcome_of(state)


@cython.final
cdef class Replay(NestTask):
    """Writes the result's `values`."""

    cdef readonly cnp.ndarray values
    cdef Filling filling
    cdef Parts parts
    cdef cnp.ndarray states

    def __init__(self, Parts parts not None, list strands not None):
        cdef Nest nest = (<Strand?>strands[0]).nest
        cdef int member
        self.parts, self.strands = parts, strands
        self.values = new_array(parts.size, nest.dtype.type_num)
        self.states = new_array(len(strands), cnp.NPY_INTP)
        self.filling = Filling(
            nest.root, parts.parts, <State**>cnp.PyArray_DATA(self.states),
            <char*>cnp.PyArray_DATA(self.values), nest.dtype.itemsize, nest.result_width,
            nest.level_count,
        )
        for member in range(len(strands)):
            self.filling.states[member] = &(<Strand?>strands[member]).state
        self.task = Task(fill_part, &self.filling)
