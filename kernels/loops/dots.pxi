# Products of doubles whose factors both lie along the sums, as dot products of several rows with
# several others. Neither factor is copied.

cdef extern from *:
    """
    typedef long long Bits __attribute__((vector_size(8 * WIDE_LANES), aligned(1), may_alias));
    static const long long lane_masks[16] = {[8 ... 15] = -1};
    #define last_lanes(at, count) \\
        ((Wide)((Bits)load_wide(at) & *(const Bits*)(lane_masks + 8 - WIDE_LANES + (count))))
    #define wide_product_sum(sums, x, y) ((sums) + (x) * (y))
    #if WIDE_LANES == 8
    #define as_pack(x) \\
        ((Pack){(x)[0], (x)[1], (x)[2], (x)[3]} + (Pack){(x)[4], (x)[5], (x)[6], (x)[7]})
    #else
    #define as_pack(x) ((Pack)(x))
    #endif
    #define pack_lane(x, n) ((x)[n])
    """
    Wide last_lanes(double* at, i64 count) nogil  # the others are zeros
    Wide wide_product_sum(Wide sums, Wide x, Wide y) nogil
    Pack as_pack(Wide x) nogil
    double pack_lane(Pack x, int n) nogil

cdef enum:
    DOT_VALUES = 1 << 14  # of the narrow factor at a time, which the second cache holds
    LONGEST_DOTS = 512


cdef inline Pack four_totals(Wide* sums) noexcept nogil:
    cdef Pack a = as_pack(sums[0]), b = as_pack(sums[1]), c = as_pack(sums[2]), d = as_pack(sums[3])
    a, c = doubles_plus(evens(a, b), odds(a, b)), doubles_plus(evens(c, d), odds(c, d))
    return doubles_plus(lows(a, c), highs(a, c))


cdef inline void sum_dots(
    Strided out, Strided large, i64 rows, Strided narrow, int height, i64 k, bint adds,
    double* ahead,
) noexcept nogil:
    """Up to four `rows` with some of `narrow`. Each call is compiled for their `height`."""
    cdef Wide[12] sums
    cdef Wide[3] theirs
    cdef (double*)[4] starts
    cdef i64 s = 0
    cdef int i, j
    cdef Pack totals
    cdef double* cell
    for i in range(4):
        starts[i] = large.values + min(i, rows - 1) * large.row
        for j in range(height):
            sums[4 * j + i] = zero_wide()
    while s + WIDE_LANES <= k:
        prefetch(ahead + s)
        for j in range(height):
            theirs[j] = load_wide(narrow.values + j * narrow.row + s)
        for i in range(4):
            for j in range(height):
                sums[4 * j + i] = wide_product_sum(
                    sums[4 * j + i], load_wide(starts[i] + s), theirs[j]
                )
        s += WIDE_LANES
    if s < k:
        for j in range(height):
            theirs[j] = last_lanes(narrow.values + j * narrow.row + k - WIDE_LANES, k - s)
        for i in range(4):
            for j in range(height):
                sums[4 * j + i] = wide_product_sum(
                    sums[4 * j + i], last_lanes(starts[i] + k - WIDE_LANES, k - s), theirs[j]
                )
    for j in range(height):
        totals, cell = four_totals(sums + 4 * j), out.values + j * out.column
        if rows >= 4 and out.row == 1:
            store_pack(cell, doubles_plus(load_pack(cell), totals) if adds else totals)
            continue
        for i in range(4):
            if i < rows:
                cell[i * out.row] = pack_lane(totals, i) + (cell[i * out.row] if adds else 0)


cdef void multiply_in_dots(
    Strided out, Strided large, Strided narrow, i64 m, i64 n, i64 k, bint adds
) noexcept nogil:
    """`out` is `large` times the transpose of `narrow`. Their rows hold a vector at least."""
    cdef i64 depth = even_share(k, min(max(DOT_VALUES // n, 128), LONGEST_DOTS)), s = 0, i, j, turn
    cdef Strided rows, others, corner
    cdef double* ahead
    while s < k:
        depth, i = k - s if k - s < depth + depth // 2 else depth, 0
        while i < m:
            rows, j, turn = from_cell(large, i, s), 0, 0
            while j < n:
                corner, others = from_cell(out, i, j), from_cell(narrow, j, s)
                ahead = rows.values + (4 + (turn & 3)) * rows.row
                if n - j == 1:
                    sum_dots(corner, rows, m - i, others, 1, depth, adds, ahead)
                    j += 1
                elif n - j == 2 or n - j == 4:
                    sum_dots(corner, rows, m - i, others, 2, depth, adds, ahead)
                    j += 2
                else:
                    sum_dots(corner, rows, m - i, others, 3, depth, adds, ahead)
                    j += 3
                turn += 1
            i += 4
        s, adds = s + depth, True
