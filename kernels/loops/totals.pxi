# A running sum that is kept in double precision: in single precision, one of millions of terms
# would be off by percents.

cdef struct Total:  # each value type uses only its own fields, which stay in registers
    double real, imag
    uint64_t whole


cdef inline Total add_term(Total total, value_t term) noexcept nogil:
    if value_t is uint8_t or value_t is uint64_t:
        total.whole = plus(<value_t>total.whole, term)
    elif value_t is float or value_t is double:
        total.real += term
    else:
        total.real += term.real
        total.imag += term.imag
    return total


cdef inline void store_total(value_t* place, Total total) noexcept nogil:
    if value_t is uint8_t or value_t is uint64_t:
        place[0] = <value_t>total.whole
    elif value_t is float or value_t is double:
        place[0] = <value_t>total.real
    else:
        place.real, place.imag = total.real, total.imag
