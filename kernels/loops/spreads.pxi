# Where two fibers meet at many of their coordinates, looking for those costs more than multiplying
# by zeros elsewhere. So one fiber's values are spread out by coordinate, like a row of an array.
# Only patterns decide for this, so every run rounds alike.

cdef enum:
    SHORTEST_SPREAD = 6  # entries
    SAMPLED_FIBER = 1024  # entries; the ends of a longer one say little about where they lie
    SAMPLED_PROBES = 16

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


cdef bint samples_meet(Spread* spread, int32_t* crd, i64 start, i64 stop) noexcept nogil:
    cdef Indices own = spread.level.crd
    cdef i64 sample, coordinate, hits = 0, place = spread.first
    for sample in range(SAMPLED_PROBES):
        coordinate = crd[start + (stop - start) * (2 * sample + 1) // (2 * SAMPLED_PROBES)]
        place = seek(own, place, spread.end, coordinate)
        hits += place < spread.end and index_at(own, place) == coordinate
    return PROBES_PER_HIT * (hits + 1) >= SAMPLED_PROBES


cdef inline bint ends_overlap(Spread* spread, i64 low, i64 high) noexcept nogil:
    """Enough, if each fiber's entries lie evenly between its ends."""
    cdef i64 shared = min(high, spread.high) - max(low, spread.low) + 1
    cdef i64 pairs = (high - low + 1) * (spread.high - spread.low + 1)
    return PROBES_PER_HIT * shared * (spread.end - spread.first) >= pairs


cdef inline bint meets_often(Spread* spread, int32_t* crd, i64 start, i64 stop) noexcept nogil:
    cdef i64 length = spread.end - spread.first
    if stop - start >= SAMPLED_FIBER:
        if stop - start > PROBES_PER_HIT * length or not samples_meet(spread, crd, start, stop):
            return False
    elif not (spread.is_close and start < stop and ends_overlap(spread, crd[start], crd[stop - 1])):
        return False
    spread.probes += stop - start
    return 4 * spread.probes >= length  # or writing it might never pay


cdef int write_spread(State* state, Spread* spread, value_t* values) noexcept nogil:
    cdef Level* level = spread.level
    cdef int32_t* crd = <int32_t*>level.crd.data
    cdef i64 q, size = (level.extent + 7) * sizeof(value_t)  # to the end of the last octet
    if level.spread == NULL and allocate_zeros(state, &level.spread, size):
        return -1
    for q in range(spread.first, spread.end):
        (<value_t*>level.spread)[crd[q]] = values[q]
    spread.is_written = True
    return 0


cdef inline void clear_spread(Spread* spread, value_t _) noexcept nogil:
    cdef int32_t* crd = <int32_t*>spread.level.crd.data
    cdef value_t* row = <value_t*>spread.level.spread
    cdef i64 q
    if spread.is_written and spread.is_close:
        memset(row + spread.low, 0, (spread.high - spread.low + 1) * sizeof(value_t))
    elif spread.is_written:
        for q in range(spread.first, spread.end):
            row[crd[q]] = 0


cdef inline value_t short_sum_with_spread(
    value_t* row, int32_t* crd, value_t* values, i64 start, i64 stop
) noexcept nogil:
    """The sum of values[q] * row[crd[q]]."""
    cdef value_t w = 0, x = 0, y = 0, z = 0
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


cdef value_t sum_with_spread(
    value_t* row, int32_t* crd, value_t* values, i64 start, i64 stop
) noexcept nogil:
    cdef i64 middle = (start + stop) // 2
    if stop - start <= LONGEST_RUN:
        return short_sum_with_spread(row, crd, values, start, stop)
    return plus(
        sum_with_spread(row, crd, values, start, middle),
        sum_with_spread(row, crd, values, middle, stop),
    )


cdef inline bint shows_a_meeting(value_t total) noexcept nogil:
    """A zero may be a sum of no products, and a NaN one of infinity with an absent entry."""
    cdef value_t zero = 0
    return total != zero and total == total
