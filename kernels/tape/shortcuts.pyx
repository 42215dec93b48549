"""Calls that take a microsecond, in which any Python around the tape would be most of the time."""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.object cimport PyObject_TypeCheck, PyTypeObject
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.string cimport memcpy

from fiberfuse.kernels.ranges cimport take_flags
from fiberfuse.kernels.tape.executor cimport Tape

import numpy as np

from fiberfuse.errors import ShapeError

cnp.import_array()


cdef extern from "Python.h":
    object PyType_GenericAlloc(PyTypeObject* kind, Py_ssize_t items)


cpdef checked_pattern(pattern, cnp.ndarray values):
    """A tensor's values are an array that the user can resize or give another shape."""
    cdef bint is_row = cnp.PyArray_NDIM(values) == 1 and cnp.PyArray_IS_C_CONTIGUOUS(values)
    if not is_row or cnp.PyArray_DIM(values, 0) != <Py_ssize_t>pattern.nnz:
        raise ShapeError(f"a tensor of {pattern.nnz} entries has data of shape {np.shape(values)}")
    return pattern


cdef inline guarded_run(Tape tape, guard, tuple values):
    """None if the run does not stand. Flags left by an earlier run only cost a second look."""
    result = tape.run_briefly(values)
    cdef int flags = 0 if result is None or guard is None else take_flags()
    if not flags:
        return result
    results = result if type(result) is tuple else (result,)
    return result if guard.is_harmless(flags, values, results) else None


cdef class Shortcut:
    """A callable that runs a tape directly on 1-D arrays that fit it exactly.

    Several results come as a tuple. Any other call goes to the subclass's `_call`.
    """

    cdef Tape tape
    cdef cnp.ndarray lengths
    cdef object guard

    def _set_shortcut(self, Tape tape not None, tuple lengths not None, guard):
        self.tape = tape
        self.lengths = np.array(lengths, np.intp)
        self.guard = guard

    cdef bint fits(self, tuple values) except -1:
        cdef Py_ssize_t number
        if self.tape is None or len(values) != cnp.PyArray_DIM(self.lengths, 0):
            return False
        cdef cnp.npy_intp* lengths = <cnp.npy_intp*>cnp.PyArray_DATA(self.lengths)
        for number in range(len(values)):
            if not self.is_row(values[number], lengths[number]):
                return False
        return True

    cdef inline bint is_row(self, array, Py_ssize_t length) noexcept:
        return (
            cnp.PyArray_CheckExact(array)
            and cnp.PyArray_NDIM(array) == 1
            and cnp.PyArray_TYPE(array) == self.tape.type_number
            and cnp.PyArray_ISCARRAY_RO(array)
            and cnp.PyArray_DIM(array, 0) == length
        )

    def __call__(self, *values, **named):
        out = named.get("out") if len(named) == 1 else None
        if self.fits(values) and (not named or (out is not None and self.tape.result_count == 1)):
            result = guarded_run(self.tape, self.guard, values)
            if result is not None and out is None:
                return result
            if result is not None and self.is_row(out, len(result)) and cnp.PyArray_ISCARRAY(out):
                memcpy(cnp.PyArray_DATA(out), cnp.PyArray_DATA(result), cnp.PyArray_NBYTES(out))
                return out
        return self._call(*values, **named)


@cython.final
cdef class Direct:
    """A call that is one tape with one result: the values on `pattern`, or else for `finish`."""

    cdef Tape tape
    cdef object pattern, finish, guard

    def __init__(self, Tape tape not None, pattern, finish, guard):
        if tape.result_count != 1:
            raise ValueError("the tape must have one result")
        self.tape = tape
        self.pattern = pattern
        self.finish = finish
        self.guard = guard


cdef enum Detail:  # in which a key describes a pattern
    CONTENT, GLANCE, SIZE_CLASS
    KNOWN_CONTENT  # a pattern that was never hashed gives no key


cdef inline summary_of(pattern, Detail detail):
    if detail == KNOWN_CONTENT:
        return (<dict?>pattern.__dict__).get("fingerprint")
    if detail == CONTENT:
        return pattern.fingerprint
    return pattern.glance if detail == GLANCE else pattern.size_class


@cython.final
cdef class Recall:
    """Finds a call among the cache's `entries`. It reads and fills the slots of `tensor_type`."""

    cdef dict entries
    cdef type tensor_type

    def __init__(self, dict entries not None, type tensor_type not None):
        self.entries = entries
        self.tensor_type = tensor_type

    cdef tuple describe(self, head, tuple operands, tuple values, Detail detail):
        cdef Py_ssize_t number
        cdef tuple key = PyTuple_New(2 * len(operands) + 1)
        put(key, 0, head)
        for number in range(len(operands)):
            operand = operands[number]
            if PyObject_TypeCheck(operand, <PyTypeObject*>self.tensor_type):
                if operand._inserts is not None:
                    operand._merge_inserts()
                array = operand._entry_values
                layout = summary_of(checked_pattern(operand._pattern, array), detail)
                if layout is None:
                    return None
            elif cnp.PyArray_CheckExact(operand):
                array, layout = operand, layout_of(operand)
            else:
                return None
            put(key, 2 * number + 1, layout)
            put(key, 2 * number + 2, (<cnp.ndarray?>array).descr)
            put(values, number, array)
        return key

    def key(self, head, operands):
        """`head`, then all but the values of each operand; None unless these are tensors or plain
        arrays."""
        return self.describe(head, tuple(operands), PyTuple_New(len(operands)), CONTENT)

    def glance(self, head, operands):
        """A number that is equal for equal keys, and seldom for others. It reads little."""
        return hash(self.describe(head, tuple(operands), PyTuple_New(len(operands)), GLANCE))

    def size_class(self, head, operands):
        """As `key`, with each pattern's layout and rough size in place of its content."""
        return self.describe(head, tuple(operands), PyTuple_New(len(operands)), SIZE_CLASS)

    def run(self, head, tuple operands not None):
        """The result, if the entry of that key is direct and its run holds; otherwise None."""
        cdef tuple values = PyTuple_New(len(operands))
        entry = self.entries.get(self.describe(head, operands, values, KNOWN_CONTENT))
        if entry is None:
            return None
        cdef Direct direct = entry.direct
        if direct is None:
            return None
        entry.recent = True
        result = guarded_run(direct.tape, direct.guard, values)
        if result is None:
            return None
        if direct.pattern is None:
            return direct.finish(result)
        tensor = PyType_GenericAlloc(<PyTypeObject*>self.tensor_type, 0)
        tensor._pattern, tensor._entry_values, tensor._inserts = direct.pattern, result, None
        return tensor


cdef bytes layout_of(cnp.ndarray array):
    """Its shape, strides and alignment. The length is odd, so this is no pattern's fingerprint."""
    cdef size_t size = cnp.PyArray_NDIM(array) * sizeof(cnp.npy_intp)
    layout = PyBytes_FromStringAndSize(NULL, 2 * size + 1)
    cdef char* start = PyBytes_AS_STRING(layout)
    if size:
        memcpy(start, cnp.PyArray_DIMS(array), size)
        memcpy(start + size, cnp.PyArray_STRIDES(array), size)
    start[2 * size] = cnp.PyArray_ISALIGNED(array)
    return layout


cdef inline void put(tuple unfinished, Py_ssize_t position, item) noexcept:
    Py_INCREF(item)
    PyTuple_SET_ITEM(unfinished, position, item)
