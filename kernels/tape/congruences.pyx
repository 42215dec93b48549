"""C.T @ M @ C for many symmetric matrices M, each stored as its lower triangle, row by row.

Two such passes transform integrals over pairs. Between them the values lie in `half`, of the shape
(batches of new pairs, old pairs, BATCH), so that both passes move whole cache lines.
"""

cimport cython
cimport numpy as cnp
from libc.string cimport memcpy

from fiberfuse.kernels.arrays cimport new_array
from fiberfuse.kernels.blas cimport Gemm
from fiberfuse.kernels.loops.structs cimport Loops
from fiberfuse.kernels.scalars cimport i64, prefetch
from fiberfuse.kernels.tape.spec cimport PAIR_BATCH, Kind
from fiberfuse.kernels.tape.structs cimport Operation
from fiberfuse.kernels.tasks cimport GO_ON, Outcome, Task

cnp.import_array()

cdef enum:
    BAND = 16  # rows of a result that are made together, up to the diagonal of the last


cdef inline i64 triangle(i64 rows) noexcept nogil:
    return rows * (rows + 1) // 2


@cython.final
cdef class Congruences:
    """A task for `crew.Crew`, with a part for each batch of matrices. Arrays are C-ordered doubles.

    The first pass reads the rows of `whole`, a triangle over the old pairs, and makes the new pairs
    (p, q) with p from `first` to `stop`. The second writes their rows of `whole`, which is a
    matrix or a triangle.
    """

    cdef Task task
    cdef object held
    cdef Loops* loops
    cdef Gemm gemm
    cdef double* whole
    cdef double* half
    cdef double* columns
    cdef double* scratch
    cdef i64 old, new, first, stop, line, each
    cdef bint is_second, is_triangle

    def __init__(
        self, bint is_second, cnp.ndarray whole not None, cnp.ndarray half not None,
        cnp.ndarray columns not None, i64 first, i64 stop, int members, size_t loops, size_t gemm,
    ):
        self.task = Task(run_batch, <void*>self)
        self.is_second = is_second
        self.loops, self.gemm, self.first, self.stop = <Loops*>loops, <Gemm>gemm, first, stop
        self.old, self.new, self.is_triangle = columns.shape[0], columns.shape[1], whole.ndim == 1
        # An odd number of cache lines, so that the lines of a batch fall into different sets.
        self.line = 8 * (triangle(max(self.old, self.new)) // 8 + 1 | 1)
        self.each = PAIR_BATCH * self.line + self.old * (self.old + BAND) + BAND * self.new
        scratch = new_array(members * self.each, cnp.NPY_DOUBLE)
        self.held = whole, half, columns, scratch
        self.whole, self.half = <double*>cnp.PyArray_DATA(whole), <double*>cnp.PyArray_DATA(half)
        self.columns = <double*>cnp.PyArray_DATA(columns)
        self.scratch = <double*>cnp.PyArray_DATA(scratch)

    cdef void transform(self, double* own, int number, i64 first, i64 stop) noexcept nogil:
        """Replace one line's triangle by those rows of the result's."""
        cdef double* line = own + number * self.line
        cdef double* square = own + PAIR_BATCH * self.line
        cdef double* band = square + self.old * self.old
        cdef double* result = band + BAND * self.old
        cdef i64 old = self.old, new = self.new, rows, i, j
        cdef i64[12] shape
        cdef Operation op
        op.blocks = shape
        for i in range(old):
            memcpy(square + i * old, line + triangle(i), (i + 1) * sizeof(double))
            for j in range(i):
                square[j * old + i] = line[triangle(i) + j]
        while first < stop:
            rows = min(BAND, stop - first)
            shape[:] = [rows, old, old, first, 0, 0, new, old, old, True, False, False]
            self.multiply(&op, band, self.columns, square)
            shape[:] = [rows, first + rows, old, 0, 0, 0, old, new, new, False, False, False]
            self.multiply(&op, result, band, self.columns)
            for i in range(rows):
                first += 1
                memcpy(line, result + i * new, first * sizeof(double))
                line += first

    cdef void multiply(self, Operation* op, double* out, double* a, double* b) noexcept nogil:
        self.loops.operations[<int>Kind.MATRICES](op, out, a, b, 0, 1, self.gemm)

    cdef void first_pass(self, double* own, i64 start) noexcept nogil:
        cdef i64 pairs = triangle(self.old), made = triangle(self.stop) - triangle(self.first)
        cdef i64 count = min(PAIR_BATCH, pairs - start), n, at
        cdef double* cells
        for n in range(count):
            cells = self.whole + triangle(start + n)
            memcpy(own + n * self.line, cells, (start + n + 1) * sizeof(double))
        for at in range(start + 1, pairs):
            cells = self.whole + triangle(min(at + 16, pairs - 1)) + start
            prefetch(cells)
            prefetch(cells + count - 1)
            cells = self.whole + triangle(at) + start
            for n in range(min(count, at - start)):
                own[n * self.line + at] = cells[n]
        for n in range(count):
            self.transform(own, n, self.first, self.stop)
        for at in range((made + PAIR_BATCH - 1) // PAIR_BATCH):
            cells = self.half + (at * pairs + start) * PAIR_BATCH
            for n in range(count):
                memcpy(
                    cells + n * PAIR_BATCH, own + n * self.line + at * PAIR_BATCH,
                    PAIR_BATCH * sizeof(double),
                )

    cdef void second_pass(self, double* own, i64 start) noexcept nogil:
        cdef i64 pairs = triangle(self.old), pair = triangle(self.first) + start, rows = self.first
        cdef i64 count = min(PAIR_BATCH, triangle(self.stop) - pair), length, n, at
        cdef double* cells = self.half + start * pairs
        for at in range(pairs):
            for n in range(PAIR_BATCH):
                own[n * self.line + at] = cells[at * PAIR_BATCH + n]
        for n in range(count):
            while triangle(rows) <= pair + n:
                rows += 1
            self.transform(own, n, 0, rows if self.is_triangle else self.new)
            length = pair + n + 1 if self.is_triangle else triangle(self.new)
            at = triangle(pair + n) if self.is_triangle else (pair + n) * length
            memcpy(self.whole + at, own + n * self.line, length * sizeof(double))

    cdef void run_part(self, int member, long part) noexcept nogil:
        if self.is_second:
            self.second_pass(self.scratch + member * self.each, part * PAIR_BATCH)
        else:
            self.first_pass(self.scratch + member * self.each, part * PAIR_BATCH)

    @property
    def address(self):
        return <size_t>&self.task

    def check(self):
        """No part can fail."""


cdef Outcome run_batch(Task* task, int member, long part) noexcept nogil:
    (<Congruences>task.owner).run_part(member, part)
    return GO_ON
