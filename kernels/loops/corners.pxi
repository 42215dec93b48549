# Products of doubles, a corner of the result at a time, whose sums stay in registers. Unlike BLAS,
# these loops read both factors where they lie.

cdef extern from *:
    """
    #if defined(__AVX512F__)
    #define WIDE_LANES 8
    #define CORNER_ROWS 8
    #else
    #define WIDE_LANES 4
    #define CORNER_ROWS 4
    #endif
    #if defined(__FMA__) || defined(__SANITIZE_ADDRESS__)  /* so that they are checked too */
    #define HAS_CORNERS 1
    #else
    #define HAS_CORNERS 0
    #endif
    typedef double Wide __attribute__((vector_size(8 * WIDE_LANES), aligned(1), may_alias));
    #define zero_wide() ((Wide){0})
    #define load_wide(at) (*(const Wide*)(at))
    #define wide_sum(sums, x, at) ((sums) + (x) * load_wide(at))
    #define store_wide(at, x) (*(Wide*)(at) = (x))
    """
    enum:
        WIDE_LANES, CORNER_ROWS, HAS_CORNERS
    ctypedef struct Wide:
        pass
    Wide zero_wide() nogil
    Wide load_wide(double* at) nogil
    Wide wide_sum(Wide sums, double x, double* at) nogil
    void store_wide(double* at, Wide x) nogil

cdef enum:
    CORNER_TERMS = 160  # so that their part of `right` stays in the first cache
    TALL_CORNERS = 96  # rows of `left` that pass all of `right` while the second cache holds them
    SHALLOW_CORNER = 16  # terms; its start would take as long as its sums


cdef struct Strided:
    double* values
    i64 row, column


cdef struct Corner:
    Strided out, left, right  # the rows of `out` and `right` are contiguous
    i64 width, depth  # the last vector ends at `width`, and so may overlap the one before it
    bint adds
    Strided ahead  # with term k, its cell (k & turns, k) is fetched
    i64 turns, laps, lap  # for corner r, it starts `(r & laps) * lap` values later
    i64 count, down, across  # so many corners, each so many rows and columns past the one before


cdef inline Strided from_cell(Strided matrix, i64 i, i64 j) noexcept nogil:
    return Strided(matrix.values + i * matrix.row + j * matrix.column, matrix.row, matrix.column)


cdef inline Strided turned(Strided matrix, bint turns) noexcept nogil:
    return Strided(matrix.values, matrix.column, matrix.row) if turns else matrix


cdef inline i64 even_share(i64 total, i64 most) noexcept nogil:
    cdef i64 shares = (total + most - 1) // most
    return (total + shares - 1) // shares


cdef inline void sum_corners(Corner* c, int height, int vectors) noexcept nogil:
    """Each call is compiled for its `height` and `vectors`."""
    cdef Wide[24] sums
    cdef i64[3] at = [0, WIDE_LANES, 2 * WIDE_LANES]
    cdef Strided out, left, right, ahead
    cdef i64 number, k, turns = c.turns
    cdef int i, j
    at[vectors - 1] = c.width - WIDE_LANES
    for number in range(c.count):
        out = from_cell(c.out, number * c.down, number * c.across)
        left = from_cell(c.left, number * c.down, 0)
        right = from_cell(c.right, 0, number * c.across)
        ahead = c.ahead
        ahead.values += (number & c.laps) * c.lap
        for i in range(height):
            for j in range(vectors):
                sums[3 * i + j] = zero_wide()
                if c.adds:
                    sums[3 * i + j] = load_wide(out.values + i * out.row + at[j])
        for k in range(c.depth):
            prefetch(ahead.values + (k & turns) * ahead.row)
            for i in range(height):
                for j in range(vectors):
                    sums[3 * i + j] = wide_sum(
                        sums[3 * i + j], left.values[i * left.row], right.values + at[j]
                    )
            left.values += left.column
            right.values += right.row
            ahead.values += ahead.column
        for i in range(height):
            for j in range(vectors):
                store_wide(out.values + i * out.row + at[j], sums[3 * i + j])


cdef inline void sum_corners_of(Corner* c, int height) noexcept nogil:
    if c.width > 2 * WIDE_LANES:
        sum_corners(c, height, 3)
    elif c.width > WIDE_LANES:
        sum_corners(c, height, 2)
    else:
        sum_corners(c, height, 1)


cdef void multiply_corners(Corner* c, i64 height) noexcept nogil:
    if height == CORNER_ROWS:
        sum_corners_of(c, CORNER_ROWS)
    elif height == 3:
        sum_corners_of(c, 3)
    elif height == 2:
        sum_corners_of(c, 2)
    else:
        sum_corners_of(c, 1)


cdef inline i64 corner_height(i64 rows) noexcept nogil:
    """Of the first corner. A single row would wait for its own sums, so none is left over."""
    return CORNER_ROWS if rows >= CORNER_ROWS and rows not in (5, 6, 9) else min(rows, 3)


cdef inline i64 corner_width(i64 columns) noexcept nogil:
    """Of the first corner. It never leaves less than a vector."""
    if columns <= 3 * WIDE_LANES:
        return columns
    return 2 * WIDE_LANES if columns <= 4 * WIDE_LANES else 3 * WIDE_LANES


cdef inline void multiply_part(
    Corner* c, Strided out, Strided left, Strided right, i64 m, i64 n
) noexcept nogil:
    """Of the depth that `c` has. The larger factor is fetched ahead."""
    cdef i64 i, j = 0, height, wide, tall, line
    while j < n:
        c.width, c.right, i, line = corner_width(n - j), from_cell(right, 0, j), 0, 0
        wide = max((n - j - WIDE_LANES - 1) // (3 * WIDE_LANES), 1) if c.across else 1
        while i < m:
            height = corner_height(m - i)
            tall = max((m - i - 6) // CORNER_ROWS, 1) if c.down else 1
            c.out, c.left, c.count = from_cell(out, i, j), from_cell(left, i, 0), wide * tall
            if c.turns:
                c.ahead = from_cell(c.left, 2 * CORNER_ROWS, 0)
            else:  # the next columns fill two cache lines, which the corners fetch in turn
                c.ahead = Strided(c.right.values + c.width + 11 - line, 0, right.row)
            multiply_corners(c, height)
            i, line = i + tall * height, line ^ 8
        j += wide * c.width


cdef void multiply_in_corners(
    Strided out, Strided left, Strided right, i64 m, i64 n, i64 k, bint adds
) noexcept nogil:
    """The rows of `out` and `right` are contiguous, and hold a vector at least."""
    cdef Corner c
    cdef i64 depth = k if k <= CORNER_TERMS else even_share(k, CORNER_TERMS), i = 0, s, rows
    c.down, c.across, c.turns, c.laps, c.lap = CORNER_ROWS, 0, 0, 1, -8
    if m > n:
        c.turns, c.laps, c.lap = CORNER_ROWS - 1, -1, CORNER_ROWS * left.row
    elif k <= SHALLOW_CORNER:
        c.down, c.across = 0, 3 * WIDE_LANES
    while i < m:
        rows, s = m - i if m - i < 2 * TALL_CORNERS else TALL_CORNERS, 0
        while s < k:
            c.depth, c.adds = min(depth, k - s), adds or s > 0
            multiply_part(
                &c, from_cell(out, i, 0), from_cell(left, i, s), from_cell(right, s, 0), rows, n
            )
            s += depth
        i += rows
