# Loops over contiguous values, written so that the C compiler vectorises them. Those
# that have an `out` add to its first `n` values; the others write nothing.

cdef enum:
    LONGEST_DOT = 4 * LONGEST_RUN  # taken at once; its terms go to at least four running sums


cdef inline void add_row(value_t* out, value_t s, const value_t* a, i64 n) noexcept nogil:
    cdef i64 r
    for r in range(n):
        out[r] = plus(out[r], times(s, <value_t>a[r]))


cdef inline void add_short_row(value_t* out, value_t s, value_t* a, i64 n) noexcept nogil:
    """As `add_row`, without the compiler's checks for overlap and alignment."""
    cdef i64 r = 0, step = 32 // sizeof(value_t)
    while r + 2 * step <= n:
        store_pack(out + r, add_scaled(load_pack(out + r), s, a + r))
        store_pack(out + r + step, add_scaled(load_pack(out + r + step), s, a + r + step))
        r += 2 * step
    if r + step <= n:
        store_pack(out + r, add_scaled(load_pack(out + r), s, a + r))
        r += step
    while r < n:
        out[r] = plus(out[r], times(s, a[r]))
        r += 1


cdef inline void add_four_rows(
    value_t* out, value_t* scales, i64 scale_stride, value_t* a, i64 stride, i64 n
) noexcept nogil:
    cdef i64 r
    cdef value_t s0 = scales[0], s1 = scales[scale_stride], x, y
    cdef value_t s2 = scales[2 * scale_stride], s3 = scales[3 * scale_stride]
    for r in range(n):
        x = plus(times(s0, a[r]), times(s1, a[stride + r]))
        y = plus(times(s2, a[2 * stride + r]), times(s3, a[3 * stride + r]))
        out[r] = plus(out[r], plus(x, y))


cdef inline void add_row_product(
    value_t* out, value_t s, value_t* a, value_t* b, i64 n
) noexcept nogil:
    cdef i64 r
    for r in range(n):
        out[r] = plus(out[r], times(times(s, a[r]), b[r]))


cdef inline value_t short_dot(value_t* a, value_t* b, i64 n) noexcept nogil:
    # Two vectors of sums, because one would wait for its own additions.
    cdef Pack first = zero_pack(), second = zero_pack()
    cdef value_t total = 0
    cdef i64 r = 0, step = 32 // sizeof(value_t)
    cdef size_t _lane
    if n >= step:
        while r + 2 * step <= n:
            first = add_product(first, a + r, b + r)
            second = add_product(second, a + r + step, b + r + step)
            r += 2 * step
        if r + step <= n:
            first = add_product(first, a + r, b + r)
            r += step
        total = pack_sum(pack_plus(first, second, total), total)
    # A loop of known length, so that the compiler does not vectorise these few.
    for _lane in range(32 // sizeof(value_t) - 1):
        if r == n:
            break
        total = plus(total, times(a[r], b[r]))
        r += 1
    return total


cdef value_t long_dot(value_t* a, value_t* b, i64 n) noexcept nogil:
    cdef i64 half = n // 2
    if n <= LONGEST_DOT:
        return short_dot(a, b, n)
    return plus(long_dot(a, b, half), long_dot(a + half, b + half, n - half))


cdef inline value_t short_dot_of_three(value_t* a, value_t* b, value_t* c, i64 n) noexcept nogil:
    cdef Pack first = zero_pack(), second = zero_pack(), pair
    cdef value_t total = 0
    cdef i64 r = 0, step = 32 // sizeof(value_t)
    while r + step <= n:
        pair = pack_times(load_pack(a + r), load_pack(b + r), total)
        first, second = second, pack_plus(first, pack_times(pair, load_pack(c + r), total), total)
        r += step
    total = pack_sum(pack_plus(first, second, total), total)
    while r < n:
        total = plus(total, times(times(a[r], b[r]), c[r]))
        r += 1
        keep_scalar()
    return total


cdef value_t long_dot_of_three(value_t* a, value_t* b, value_t* c, i64 n) noexcept nogil:
    cdef i64 half = n // 2
    if n <= LONGEST_DOT:
        return short_dot_of_three(a, b, c, n)
    return plus(
        long_dot_of_three(a, b, c, half), long_dot_of_three(a + half, b + half, c + half, n - half)
    )


cdef inline value_t dot(value_t* a, value_t* b, i64 n) noexcept nogil:
    cdef i64 start = 0, length = 32
    if value_t is uint8_t:
        # A sum of booleans ends at its first True. Growing stretches keep the looks for it few.
        while n - start > 4 * length:
            if short_dot(a + start, b + start, length):
                return 1
            start, length = start + length, 4 * length
        return short_dot(a + start, b + start, n - start)
    else:
        return short_dot(a, b, n) if n <= LONGEST_DOT else long_dot(a, b, n)
