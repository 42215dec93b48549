"""Many runs of one tape, each on other parts of its arrays and with some of its rows."""

cimport cython
cimport numpy as cnp

from fiberfuse.kernels.arrays cimport indices_of, new_array
from fiberfuse.kernels.scalars cimport i64
from fiberfuse.kernels.tape.executor cimport Tape
from fiberfuse.kernels.tape.structs cimport Operation
from fiberfuse.kernels.tasks cimport GO_ON, Outcome, Task

cnp.import_array()


@cython.final
cdef class Repeats:
    """A task for `crew.Crew`, whose part p does the runs from `parts[p]` to `parts[p + 1]`.

    Run r finds input or result b at `starts[r, b]` of `arrays[b]`, and does the range
    `ranges[kinds[r], n]` of operation n. Each member has one of the `scratches`. All tables are
    of int64.
    """

    cdef Tape tape
    cdef object held
    cdef Task task
    cdef i64* starts
    cdef i64* kinds
    cdef i64* ranges
    cdef i64* parts
    cdef char** buffers  # the arrays, and then all buffers for each member
    cdef readonly bint found_nan

    def __init__(
        self, Tape tape not None, list arrays not None, list scratches not None,
        cnp.ndarray starts not None, cnp.ndarray kinds not None, cnp.ndarray ranges not None,
        cnp.ndarray parts not None,
    ):
        cdef int number, member
        cdef char* scratch
        table = new_array((1 + len(scratches)) * tape.buffer_count, cnp.NPY_INTP)
        self.tape, self.held = tape, (table, arrays, scratches, starts, kinds, ranges, parts)
        self.task = Task(run_repeats, <void*>self)
        self.starts, self.kinds = <i64*>indices_of(starts).data, <i64*>indices_of(kinds).data
        self.ranges, self.parts = <i64*>indices_of(ranges).data, <i64*>indices_of(parts).data
        self.buffers = <char**>cnp.PyArray_DATA(table)
        for number in range(tape.input_count + tape.result_count):
            self.buffers[number] = <char*>cnp.PyArray_DATA(<cnp.ndarray?>arrays[number])
        for member in range(len(scratches)):
            scratch = <char*>cnp.PyArray_DATA(<cnp.ndarray?>scratches[member])
            for number in range(tape.input_count + tape.result_count, tape.buffer_count):
                self.buffers[(1 + member) * tape.buffer_count + number] = (
                    scratch + tape.size_of[number] * tape.itemsize
                )

    cdef void run_one(self, char** own, i64 run) noexcept nogil:
        cdef int number, outer = self.tape.input_count + self.tape.result_count
        cdef i64* starts = self.starts + run * outer
        cdef i64* bounds = self.ranges + 2 * self.kinds[run] * self.tape.operation_count
        cdef Operation* op
        for number in range(outer):
            own[number] = self.buffers[number] + starts[number] * self.tape.itemsize
        for number in range(self.tape.operation_count):
            op = self.tape.operations + number
            if bounds[2 * number] < bounds[2 * number + 1] and (
                self.tape.loops.operations[<int>op.kind](
                    op, own[op.out], own[op.left], own[op.right],
                    bounds[2 * number], bounds[2 * number + 1], self.tape.gemm,
                )
            ):
                self.found_nan = True

    cdef void run_part(self, int member, long part) noexcept nogil:
        cdef i64 run
        for run in range(self.parts[part], self.parts[part + 1]):
            self.run_one(self.buffers + (1 + member) * self.tape.buffer_count, run)

    @property
    def address(self):
        return <size_t>&self.task

    def check(self):
        """No part of a tape can fail."""


cdef Outcome run_repeats(Task* task, int member, long part) noexcept nogil:
    (<Repeats>task.owner).run_part(member, part)
    return GO_ON
