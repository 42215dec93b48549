# Where several fibers meet, for a stretch of one of them, the driver. Each of the others in turn
# thins out its positions, without a branch where it has a table.

from libc.stdint cimport int32_t, uint8_t

from fiberfuse.kernels.nest.fibers cimport seek
from fiberfuse.kernels.nest.structs cimport Level, Meetings, State
from fiberfuse.kernels.scalars cimport i64, index_at


cdef inline i64 list_tabled(
    Level* level, Level* driver, i64* places, i64 start, i64 stop
) noexcept nogil:
    """As `keep_tabled`, for the places from `start` to `stop`."""
    cdef int32_t* crd = <int32_t*>driver.crd.data
    cdef uint8_t* present = level.present
    cdef i64 place, kept = 0
    for place in range(start, stop):
        places[kept] = place
        kept += present[crd[place]]
    return kept


cdef inline i64 keep_tabled(Level* level, Level* driver, i64* places, i64 count) noexcept nogil:
    """Keep the driver's places whose coordinates the level holds, and give their number."""
    cdef int32_t* crd = <int32_t*>driver.crd.data
    cdef uint8_t* present = level.present
    cdef i64 n, place, kept = 0
    for n in range(count):
        places[kept] = place = places[n]
        kept += present[crd[place]]
    return kept


cdef inline i64 keep_found(
    Level* level, Level* driver, i64* places, i64 count, i64* found
) noexcept nogil:
    """As `keep_tabled`, by a search that never moves back. `found` gets the level's positions."""
    cdef i64 n, coordinate, kept = 0, cursor = level.cursor
    cdef bint meets
    for n in range(count):
        coordinate = index_at(driver.crd, places[n])
        cursor = seek(level.crd, cursor, level.end, coordinate)
        if cursor == level.end:
            break
        meets = index_at(level.crd, cursor) == coordinate
        places[kept], found[kept] = places[n], cursor
        kept += meets
        cursor += meets
    level.cursor = cursor
    return kept


cdef inline void catch_up(Level* level, Meetings* meetings, i64* found) noexcept nogil:
    """Of the positions that were found for more places, keep those of the meetings."""
    cdef i64 n = 0, seen = 0, last = meetings.count - 1
    if index_at(level.crd, found[last]) == meetings.coordinates[last]:
        return
    while n <= last:
        found[n] = found[seen]
        n += index_at(level.crd, found[seen]) == meetings.coordinates[n]
        seen += 1


cdef inline void find_meetings(
    State* state, int* numbers, int level_count, Level* driver, i64 start, i64 stop
) noexcept nogil:
    """Fill `state.meetings` from the driver's positions [start, stop), MOST_MEETINGS at most."""
    cdef Meetings* meetings = &state.meetings
    cdef i64* places = NULL
    cdef i64 n, count = -1
    cdef Level* level
    cdef int number
    for number in range(level_count):
        if state.levels + numbers[number] == driver:
            places = meetings.positions[number]
    for number in range(level_count):
        level = state.levels + numbers[number]
        if level.probing and count < 0:
            count = list_tabled(level, driver, places, start, stop)
        elif level.probing:
            count = keep_tabled(level, driver, places, count)
    if count < 0:
        count = stop - start
        for n in range(count):
            places[n] = start + n
    for number in range(level_count):
        level = state.levels + numbers[number]
        if not level.probing and level != driver:
            count = keep_found(level, driver, places, count, meetings.positions[number])
    meetings.count = count
    for n in range(count):
        meetings.coordinates[n] = index_at(driver.crd, places[n])
    for number in range(level_count if count else 0):
        level = state.levels + numbers[number]
        if level.probing:
            for n in range(count):
                meetings.positions[number][n] = level.cursor + level.table[meetings.coordinates[n]]
        elif level != driver:
            catch_up(level, meetings, meetings.positions[number])
