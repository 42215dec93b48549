# Finding coordinates in the fibers of a compressed level.

from libc.stdint cimport int32_t

from fiberfuse.kernels.nest.structs cimport Level
from fiberfuse.kernels.scalars cimport Indices, ensure, i64, index_at


cdef inline i64 seek(Indices crd, i64 start, i64 stop, i64 coordinate) noexcept nogil:
    """The first position from `start` that holds `coordinate` or more, or `stop`.

    Doubling steps make this a merge between fibers of like length and a search otherwise.
    """
    cdef i64 step = 1, half, length
    if start >= stop or index_at(crd, start) >= coordinate:
        return start
    while start + step < stop and index_at(crd, start + step) < coordinate:
        start += step
        step *= 2
    length = min(step, stop - start)
    while length > 1:
        half = length >> 1
        start += half if index_at(crd, start + half) < coordinate else 0
        length -= half
    return start + 1


cdef inline void clear_table(Level* level) noexcept nogil:
    cdef i64 position
    cdef int32_t* crd = <int32_t*>level.crd.data
    for position in range(level.table_start, level.table_stop):
        level.present[crd[position]] = 0
    level.table_start = level.table_stop = level.probes = 0


cdef inline bint table_ready(Level* level, i64 start, i64 stop, i64 probes) noexcept nogil:
    """Spread a fiber out by coordinate, once it has had enough probes to pay for that."""
    cdef i64 position
    cdef int32_t* crd = <int32_t*>level.crd.data
    if level.table_start == start and level.table_stop == stop:
        return True
    level.probes = probes + (level.probes if level.asked_start == start else 0)
    level.asked_start = start
    if 8 * level.probes < stop - start:
        return False
    ensure(not level.crd.wide)
    clear_table(level)
    for position in range(start, stop):
        ensure(0 <= crd[position] < level.extent)
        level.present[crd[position]] = 1
        level.table[crd[position]] = <int32_t>(position - start)
    level.table_start = start
    level.table_stop = stop
    return True
