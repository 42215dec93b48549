# Where two fibers meet at many of their coordinates, looking for those costs more than multiplying
# by zeros elsewhere. So one fiber's values are spread out by coordinate, like a row of an array.
# Only patterns decide for this, so every run rounds alike.

cdef enum:
    SHORTEST_SPREAD = 6  # entries

cdef struct Spread:  # the fiber [first, end) of a level, with coordinates from `low` to `high`
    Level* level
    i64 first, end, low, high
    i64 probes  # that have asked for it
    bint is_close, is_written


cdef inline Spread spread_of(Level* level, i64 first, i64 end) noexcept nogil:
    cdef int32_t* crd = <int32_t*>level.crd.data
    cdef i64 low = crd[first], high = crd[end - 1], length = end - first
    cdef bint is_close = SHORTEST_SPREAD <= length and high - low < PROBES_PER_HIT * length
    return Spread(level, first, end, low, high, 0, is_close, False)


cdef inline bint meets_often(Spread* spread, int32_t* crd, i64 start, i64 stop) noexcept nogil:
    """Judged as if each fiber's entries lay evenly between its ends."""
    cdef i64 low = crd[start], high = crd[stop - 1], length = spread.end - spread.first
    cdef double shared = min(high, spread.high) - max(low, spread.low) + 1
    if PROBES_PER_HIT * shared * length < (high - low + 1.0) * (spread.high - spread.low + 1):
        return False
    spread.probes += stop - start
    return 2 * spread.probes >= length  # or writing it might never pay


cdef int write_spread(State* state, Spread* spread, value_t* values) noexcept nogil:
    cdef Level* level = spread.level
    cdef int32_t* crd = <int32_t*>level.crd.data
    cdef i64 q, size = level.extent * sizeof(value_t)
    if level.spread == NULL and allocate_zeros(state, &level.spread, size):
        return -1
    for q in range(spread.first, spread.end):
        (<value_t*>level.spread)[crd[q]] = values[q]
    spread.is_written = True
    return 0


cdef inline void clear_spread(Spread* spread, value_t _) noexcept nogil:
    cdef i64 size = (spread.high - spread.low + 1) * sizeof(value_t)
    if spread.is_written:
        memset(<value_t*>spread.level.spread + spread.low, 0, size)


cdef inline value_t sum_with_spread(
    State* state, value_t* row, int32_t* crd, value_t* values, i64 start, i64 stop
) noexcept nogil:
    """The sum of values[q] * row[crd[q]]."""
    cdef value_t w = 0, x = 0, y = 0, z = 0
    if stop - start > LONGEST_RUN:
        return sum_long_fiber(state, crd, values, start, stop, row, 1)
    if crd[stop - 1] - crd[start] < stop - start:
        return short_dot(values + start, row + crd[start], stop - start)
    while start + 4 <= stop:
        w = plus(w, times(values[start], row[crd[start]]))
        x = plus(x, times(values[start + 1], row[crd[start + 1]]))
        keep_scalar()
        y = plus(y, times(values[start + 2], row[crd[start + 2]]))
        z = plus(z, times(values[start + 3], row[crd[start + 3]]))
        start += 4
    while start < stop:
        w = plus(w, times(values[start], row[crd[start]]))
        start += 1
        keep_scalar()
    return plus(plus(w, x), plus(y, z))


cdef inline bint shows_a_meeting(value_t total) noexcept nogil:
    """A zero may be a sum of no products, and a NaN one of infinity with an absent entry."""
    cdef value_t zero = 0
    return total != zero and total == total
