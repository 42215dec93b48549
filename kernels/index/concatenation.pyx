"""Joining large buffers into one `bytes` object at the speed of copying an array."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.memoryview cimport PyMemoryView_GET_BUFFER

from fiberfuse.kernels.signals cimport copy_bytes

cdef extern from *:
    """
    #include <stdint.h>
    #include <sys/mman.h>

    /* Faulting in small pages costs several times the copy itself. NumPy gives its large arrays
       the same advice; CPython does not. The advice may fail without harm. */
    static void advise_huge_pages(char *start, size_t size) {
    #ifdef MADV_HUGEPAGE
        const size_t huge_page = (size_t)1 << 21;
        size_t skipped = -(uintptr_t)start % huge_page;
        if (size >= skipped + huge_page)
            madvise(start + skipped, (size - skipped) / huge_page * huge_page, MADV_HUGEPAGE);
    #endif
    }
    """
    void advise_huge_pages(char* start, size_t size)


def concatenate(list pieces):
    """The same as `b"".join(pieces)` for contiguous buffers of bytes."""
    cdef list views = [memoryview(piece).cast("B") for piece in pieces if len(piece)]
    cdef Py_ssize_t size = sum([len(view) for view in views])
    cdef const Py_buffer* source
    joined = PyBytes_FromStringAndSize(NULL, size)
    cdef char* target = PyBytes_AS_STRING(joined)
    advise_huge_pages(target, size)
    for view in views:
        source = PyMemoryView_GET_BUFFER(view)
        with nogil:
            copy_bytes(target, source.buf, source.len)
        target += source.len
    return joined
