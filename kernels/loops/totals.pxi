# Sums that are kept in double precision while their terms are of single precision: one in
# registers as a `Total`, or many in memory as *wide* values. A wide value takes the room of two.

cdef struct Total:  # each value type uses only its own fields, which stay in registers
    double real, imag
    uint64_t whole


cdef inline Total add_term(Total total, value_t term) noexcept nogil:
    if value_t is uint8_t or value_t is uint32_t or value_t is uint64_t:
        total.whole = plus(<value_t>total.whole, term)
    elif value_t is float or value_t is double:
        total.real += term
    else:
        total.real += term.real
        total.imag += term.imag
    return total


cdef inline void store_total(value_t* place, Total total) noexcept nogil:
    if value_t is uint8_t or value_t is uint32_t or value_t is uint64_t:
        place[0] = <value_t>total.whole
    elif value_t is float or value_t is double:
        place[0] = <value_t>total.real
    else:
        place.real, place.imag = total.real, total.imag


cdef inline i64 floats_in(i64 count, value_t _) noexcept nogil:
    return count * (sizeof(value_t) // sizeof(float))


cdef inline void add_wide(void* totals, value_t* terms, i64 count) noexcept nogil:
    cdef i64 r
    for r in range(floats_in(count, terms[0])):
        (<double*>totals)[r] += (<float*>terms)[r]


cdef inline void add_to(value_t* place, value_t term, bint wide) noexcept nogil:
    if wide:
        add_wide(place, &term, 1)
    else:
        place[0] = plus(place[0], term)


cdef inline void add_wide_row(
    void* totals, value_t s, value_t* a, value_t* b, i64 count
) noexcept nogil:
    """totals += s * a * b, or s * a if `b` is NULL."""
    cdef i64 r
    if b == NULL:
        for r in range(count):
            add_to(<value_t*>totals + 2 * r, times(s, a[r]), True)
    else:
        for r in range(count):
            add_to(<value_t*>totals + 2 * r, times(times(s, a[r]), b[r]), True)
