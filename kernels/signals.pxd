# Long index work answers signals such as Ctrl-C. What a handler raises leaves the loop as any
# exception does, so whoever holds memory frees it in a `finally`.

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t
from libc.string cimport memcpy


cdef extern from *:
    """
    #include <time.h>

    /* Taking the GIL from a busy thread costs 5 ms, so the clock keeps the looks apart. */
    static __attribute__((cold, noinline, unused)) int look_is_due(void) {
        static __thread double last;
        struct timespec time;
        clock_gettime(CLOCK_MONOTONIC, &time);
        double now = time.tv_sec + 1e-9 * time.tv_nsec;
        if (now - last < 0.05)
            return 0;
        last = now;
        return 1;
    }
    """
    bint look_is_due() nogil

cdef enum:
    STRETCH = 1 << 16  # steps of a loop: milliseconds at most, even if each misses the cache


cdef inline int answer_signals() except -1 nogil:
    if look_is_due():
        with gil:
            PyErr_CheckSignals()
    return 0


cdef inline int pending_exception() except -1:
    """Raise the exception that a handler has left set."""
    return -1


# A test at every step would cost a tight loop up to half its speed, so it is written as
#     for stretch in range(stretches(n)):
#         for i in range(stretch * STRETCH, stretch_end(stretch, n)):

cdef inline int64_t stretches(int64_t n) noexcept nogil:
    return (n + STRETCH - 1) // STRETCH


cdef inline int64_t stretch_end(int64_t stretch, int64_t n) except -1 nogil:
    if stretch:
        answer_signals()
    return min((stretch + 1) * STRETCH, n)


cdef inline int64_t heed_signals(int64_t done, int64_t due) except -1 nogil:
    """For loops with steps of unequal length. Gives the work done at which to look next."""
    if done < due:
        return due
    answer_signals()
    return done + STRETCH


cdef inline int touch_pages(void* fresh, int64_t size) except -1 nogil:
    """Ahead of scattered writes, whose first stretch would fault in all pages at once."""
    cdef int64_t page
    for page in range(size >> 12):
        (<char*>fresh)[page << 12] = 0
        if page & 1023 == 1023:
            answer_signals()
    return 0


cdef inline int copy_bytes(void* target, const void* source, int64_t size) except -1 nogil:
    # Pieces this large are still copied past the cache.
    cdef int64_t done = 0, piece = 1 << 26
    while size - done > piece:
        memcpy(<char*>target + done, <const char*>source + done, piece)
        done += piece
        answer_signals()
    memcpy(<char*>target + done, <const char*>source + done, size - done)
    return 0
