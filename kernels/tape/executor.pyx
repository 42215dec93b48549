"""The executor of tapes. `spec.py` describes what it runs."""

cimport cython
cimport numpy as cnp
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from fiberfuse.kernels.arrays cimport indices_of, new_array
from fiberfuse.kernels.blas cimport Gemm
from fiberfuse.kernels.loops.spec cimport LANES
from fiberfuse.kernels.loops.structs cimport Loops
from fiberfuse.kernels.ranges cimport keep_flags, lower_flags, raised_flags
from fiberfuse.kernels.scalars cimport i64
from fiberfuse.kernels.tape.spec cimport Kind
from fiberfuse.kernels.tape.structs cimport Axis, Lanes, Operation
from fiberfuse.kernels.tape.weaving cimport woven
from fiberfuse.kernels.tasks cimport GO_ON, Outcome, Task

import numpy as np

cnp.import_array()

cdef enum:
    BRIEF = 20000  # units of work; releasing the GIL for less costs more than it gives
    FEW_BUFFERS = 64


cdef Axis axis_of(axis) except *:
    if isinstance(axis, cnp.ndarray):
        return Axis(indices_of(axis), 0)
    return Axis(indices_of(None), axis)


cdef load_operation(Operation* op, spec, cnp.dtype dtype):
    op.kind = <Kind><int>spec.kind
    op.out = spec.out
    op.left = max(spec.left, 0)
    op.right = max(spec.right, 0)
    op.inner_count = spec.inner_count
    op.outer_count = spec.outer_count
    op.sum_count = spec.sum_count
    op.out_inner = axis_of(spec.out_inner)
    op.left_inner = axis_of(spec.left_inner)
    op.right_inner = axis_of(spec.right_inner)
    op.out_outer = axis_of(spec.out_outer)
    op.left_outer = axis_of(spec.left_outer)
    op.right_outer = axis_of(spec.right_outer)
    op.left_sum = axis_of(spec.left_sum)
    op.right_sum = axis_of(spec.right_sum)
    op.column_count = spec.column_count
    op.right_column = axis_of(spec.right_column)
    op.accumulate = spec.accumulate
    op.fetches_ahead = spec.fetches_ahead
    op.in_runs = spec.in_runs
    op.conjugate = spec.conjugate
    op.modes = spec.modes
    op.blocks = <i64*>indices_of(spec.blocks).data
    op.scaled = spec.coefficient != 1
    if op.scaled:
        number = spec.coefficient
        if dtype.kind == b"u":
            number %= np.iinfo(dtype).max + 1
        coefficient = np.array(number, dtype)
        memcpy(op.coefficient, cnp.PyArray_DATA(coefficient), dtype.itemsize)


def run_lists(list steps not None, list factors not None, cnp.dtype dtype not None, size_t loops):
    """What a tape of these `ListedStep`s would give, bit for bit. None if it leaves the range.

    The factors must be contiguous, of the dtype, and as long as the steps take them to be.
    """
    cdef list buffers = factors[:]
    cdef cnp.ndarray out, stream
    cdef cnp.npy_intp size
    cdef Operation op
    cdef int flags = 0
    memset(&op, 0, sizeof(op))
    for left, right, size, places, lefts, rights in steps:
        op.inner_count = len(places)
        op.out_inner = axis_of(places)
        op.left_inner, op.right_inner = axis_of(lefts), axis_of(rights)
        stream = woven(&op)
        op.woven = NULL if stream is None else <int32_t*>cnp.PyArray_DATA(stream)
        out = cnp.PyArray_ZEROS(1, &size, dtype.type_num, 0)
        lower_flags()
        (<Loops*>loops).operations[<int>Kind.LIST](
            &op, cnp.PyArray_DATA(out), cnp.PyArray_DATA(<cnp.ndarray?>buffers[left]),
            cnp.PyArray_DATA(<cnp.ndarray?>buffers[right]), 0, op.inner_count, NULL,
        )
        flags |= raised_flags()
        buffers.append(out)
    return None if flags else buffers.pop()


@cython.final
cdef class Tape:
    """A tape for one value type. Any number of threads may run it at once."""

    def __init__(
        self, spec, cnp.dtype dtype not None, size_t loops, size_t gemm, bint keeps_scratch
    ):
        cdef int number
        cdef Operation* op
        self.spec = spec
        self.type_number = dtype.type_num
        self.itemsize = dtype.itemsize
        self.one = np.array([1], dtype)
        self.loops = <Loops*>loops
        self.gemm = <Gemm>gemm
        self.keeps_scratch = keeps_scratch
        self.operation_count = len(spec.operations)
        self.input_count = spec.input_count
        self.result_count = len(spec.result_sizes)
        self.scratch_size = spec.scratch_size
        self.sizes = np.array(
            (0,) * spec.input_count + spec.result_sizes + spec.scratch_offsets, np.int64
        )
        self.size_of = <i64*>cnp.PyArray_DATA(self.sizes)
        self.buffer_count = len(self.sizes)
        self.memory = np.zeros(self.operation_count * sizeof(Operation) // 8 + 1, np.int64)
        self.operations = <Operation*>cnp.PyArray_DATA(self.memory)
        self.runs_in_lanes, self.woven_lists = True, []
        for number in range(self.operation_count):
            op = self.operations + number
            load_operation(op, spec.operations[number], dtype)
            self.runs_in_lanes &= self.loops.batch_operations[<int>op.kind] != NULL
            self.work += BRIEF if op.blocks else (
                op.inner_count * op.outer_count * op.sum_count * op.column_count
            )
            stream = woven(op) if op.kind == Kind.LIST else None
            if stream is not None:
                self.woven_lists.append(stream)
                self.woven_bytes += cnp.PyArray_NBYTES(stream)
                op.woven = <int32_t*>cnp.PyArray_DATA(stream)

    cdef cnp.ndarray take_scratch(self):
        scratch = self.spare_scratch
        self.spare_scratch = None
        if scratch is None:
            return new_array(self.scratch_size, self.type_number)
        return scratch

    cdef void return_scratch(self, cnp.ndarray scratch) noexcept:
        if self.keeps_scratch:
            self.spare_scratch = scratch

    cdef list place_buffers(self, void** buffers, inputs, cnp.ndarray scratch):
        """Fill in the address of every buffer, and give the new result arrays."""
        cdef int number
        cdef list results = []
        for number in range(self.input_count):
            buffers[number] = cnp.PyArray_DATA(<cnp.ndarray?>inputs[number])
        for number in range(self.input_count, self.input_count + self.result_count):
            result = new_array(self.size_of[number], self.type_number)
            buffers[number] = cnp.PyArray_DATA(result)
            results.append(result)
        self.place_scratch(buffers, scratch)
        return results

    cdef inline void place_scratch(self, void** buffers, cnp.ndarray scratch) noexcept:
        cdef char* start = <char*>cnp.PyArray_DATA(scratch)
        cdef int number
        for number in range(self.input_count + self.result_count, self.buffer_count):
            buffers[number] = start + self.size_of[number] * self.itemsize

    cdef inline int run_part(self, void** buffers, int number, i64 start, i64 stop) noexcept nogil:
        cdef Operation* op = self.operations + number
        return self.loops.operations[<int>op.kind](
            op, buffers[op.out], buffers[op.left], buffers[op.right], start, stop, self.gemm
        )

    cdef int run_whole(self, void** buffers, int first, int last) noexcept nogil:
        cdef int number, found_nan = 0
        cdef Operation* op
        lower_flags()
        for number in range(first, last):
            op = self.operations + number
            found_nan |= self.run_part(buffers, number, 0, op.outer_count * op.inner_count)
        keep_flags(raised_flags())
        return found_nan

    cdef inline int run_all(self, void** buffers) noexcept:
        if self.work < BRIEF:
            return self.run_whole(buffers, 0, self.operation_count)
        with nogil:
            return self.run_whole(buffers, 0, self.operation_count)

    def run(self, inputs):
        """Run on this thread and give the results, or None if a FIND_NAN found one."""
        table, scratch = new_array(self.buffer_count + 1, cnp.NPY_INTP), self.take_scratch()
        cdef void** buffers = <void**>cnp.PyArray_DATA(table)
        results = self.place_buffers(buffers, inputs, scratch)
        cdef int found_nan = self.run_all(buffers)
        self.return_scratch(scratch)
        return None if found_nan else results

    cdef run_briefly(self, tuple arrays):
        """As `run`, but gives a lone result or a tuple. An input that is left over holds a 1."""
        cdef (void*)[FEW_BUFFERS] few
        cdef void** buffers = &few[0]
        cdef int number
        if self.buffer_count > FEW_BUFFERS:
            table = new_array(self.buffer_count, cnp.NPY_INTP)
            buffers = <void**>cnp.PyArray_DATA(table)
        buffers[self.input_count - 1] = cnp.PyArray_DATA(self.one)
        for number in range(min(len(arrays), self.input_count)):
            buffers[number] = cnp.PyArray_DATA(<cnp.ndarray>arrays[number])
        results = None if self.result_count == 1 else PyTuple_New(self.result_count)
        for number in range(self.result_count):
            result = new_array(self.size_of[self.input_count + number], self.type_number)
            buffers[self.input_count + number] = cnp.PyArray_DATA(result)
            if self.result_count == 1:
                results = result
            else:
                Py_INCREF(result)
                PyTuple_SET_ITEM(results, number, result)
        scratch = self.take_scratch()
        self.place_scratch(buffers, scratch)
        cdef int found_nan = self.run_all(buffers)
        self.return_scratch(scratch)
        return None if found_nan else results

    def run_batch(self, list arrays not None, i64 start, i64 stop):
        """Run the problems [start, stop), at least LANES of them, side by side.

        Only if it `runs_in_lanes`. `arrays` are the inputs and the results, each with
        a contiguous row for each problem; the rows of a result are adjacent.
        """
        cdef int number, outer = self.input_count + self.result_count
        cdef i64 size = self.itemsize, first
        cdef cnp.ndarray array
        cdef Operation* op
        scratch = new_array(self.scratch_size * LANES, self.type_number)
        table = new_array(self.buffer_count * 4 + 4, cnp.NPY_INT64)
        cdef Lanes* lanes = <Lanes*>cnp.PyArray_DATA(table)
        cdef char** rows = <char**>(lanes + self.buffer_count)
        for number in range(outer):
            array = arrays[number]
            rows[number] = <char*>cnp.PyArray_DATA(array)
            lanes[number] = Lanes(NULL, 1, cnp.PyArray_STRIDE(array, 0) // size)
        for number in range(outer, self.buffer_count):
            lanes[number] = Lanes(
                <char*>cnp.PyArray_DATA(scratch) + self.size_of[number] * size * LANES,
                LANES, 1,
            )
        with nogil:
            while start < stop:
                first = min(start, stop - LANES)  # the last group repeats some problems
                for number in range(outer):
                    lanes[number].data = rows[number] + first * lanes[number].lane_stride * size
                for number in range(self.operation_count):
                    op = self.operations + number
                    self.loops.batch_operations[<int>op.kind](
                        op, lanes[op.out], lanes[op.left], lanes[op.right], NULL
                    )
                start += LANES


@cython.final
cdef class Pass:
    """One run of a tape that the caller steps through, so that threads can share operations.

    After `divide` it is a task for `crew.Crew`.
    """

    cdef Tape tape
    cdef object inputs
    cdef cnp.ndarray scratch, table
    cdef void** buffers
    cdef list results
    cdef bint found_nan
    cdef Task task
    cdef int divided
    cdef cnp.ndarray bounds
    cdef i64* bound

    def __init__(self, Tape tape not None, inputs):
        self.tape = tape
        self.inputs = inputs
        self.scratch = tape.take_scratch()
        self.table = new_array(tape.buffer_count + 1, cnp.NPY_INTP)
        self.buffers = <void**>cnp.PyArray_DATA(self.table)
        self.results = tape.place_buffers(self.buffers, inputs, self.scratch)

    def run_whole(self, int first, int last):
        """Run the operations [first, last)."""
        with nogil:
            if self.tape.run_whole(self.buffers, first, last):
                self.found_nan = True

    def divide(self, int number, cnp.ndarray bounds not None):
        """Cut the range outer_count * inner_count of one operation at int64 `bounds`."""
        self.divided, self.bounds, self.bound = number, bounds, <i64*>indices_of(bounds).data
        self.task = Task(run_divided, <void*>self)

    cdef void run_part(self, long part) noexcept nogil:
        if self.tape.run_part(self.buffers, self.divided, self.bound[part], self.bound[part + 1]):
            self.found_nan = True

    @property
    def address(self):
        return <size_t>&self.task

    def check(self):
        """No part of a tape can fail."""

    def finish(self):
        """The results, or None if a FIND_NAN found one. No part may still be running."""
        self.tape.return_scratch(self.scratch)
        return None if self.found_nan else self.results


cdef Outcome run_divided(Task* task, int _member, long part) noexcept nogil:
    (<Pass>task.owner).run_part(part)
    return GO_ON
