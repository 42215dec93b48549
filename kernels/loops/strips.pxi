# A large matrix of doubles times a narrow one. BLAS would copy the large one first, and wait for
# memory while it does. Here it is read where it lies, a few rows ahead of the multiplies.

cdef extern from *:
    """
    #if defined(__AVX512F__)
    #define WIDE_LANES 8
    #define STRIP_ROWS 8
    #else
    #define WIDE_LANES 4
    #define STRIP_ROWS 4
    #endif
    #if defined(__FMA__)
    #define HAS_STRIPS 1
    #else
    #define HAS_STRIPS 0
    #endif
    typedef double Wide __attribute__((vector_size(8 * WIDE_LANES), aligned(1), may_alias));
    #define zero_wide() ((Wide){0})
    #define wide_sum(sums, x, at) ((sums) + (x) * *(const Wide*)(at))
    #define store_wide(at, x) (*(Wide*)(at) = (x))
    #define line_start(at) ((double*)(((size_t)(at) + 63) & ~(size_t)63))
    """
    enum:
        WIDE_LANES, STRIP_ROWS, HAS_STRIPS
    ctypedef struct Wide:
        pass
    Wide zero_wide() nogil
    Wide wide_sum(Wide sums, double x, double* at) nogil
    void store_wide(double* at, Wide x) nogil
    double* line_start(double* at) nogil

cdef enum:
    NARROW_VALUES = 1 << 13  # that are copied to the stack at once
    NARROW_COLUMNS = 48  # of those
    STRIP_COLUMNS = 48


cdef struct Strided:
    double* values
    i64 row, column


cdef inline void multiply_corner(
    double* out, Strided large, i64 rows, double* narrow, i64 width, i64 depth, int height,
    int vectors,
) noexcept nogil:
    """Each call is compiled for its `height` and `vectors`, so that the sums stay in registers."""
    cdef Wide[24] sums
    cdef (double*)[8] starts
    cdef i64 k, at = 0
    cdef int i, j
    for i in range(height):
        starts[i] = large.values + min(i, rows - 1) * large.row
        for j in range(vectors):
            sums[3 * i + j] = zero_wide()
    for k in range(depth):
        prefetch(large.values + (8 + (k & 7)) * large.row + at)
        for i in range(height):
            for j in range(vectors):
                sums[3 * i + j] = wide_sum(sums[3 * i + j], starts[i][at], narrow + j * WIDE_LANES)
        narrow += width
        at += large.column
    for i in range(height):
        for j in range(vectors):
            store_wide(out + i * STRIP_COLUMNS + j * WIDE_LANES, sums[3 * i + j])


cdef void multiply_strip(
    double* out, Strided large, i64 rows, double* narrow, i64 width, i64 depth
) noexcept nogil:
    cdef i64 j = 0, vectors
    while j < width:
        vectors = (width - j) // WIDE_LANES
        vectors = 2 if vectors == 4 else min(vectors, 3)
        if vectors == 3:
            multiply_corner(out + j, large, rows, narrow + j, width, depth, STRIP_ROWS, 3)
        elif vectors == 2:
            multiply_corner(out + j, large, rows, narrow + j, width, depth, STRIP_ROWS, 2)
        else:
            multiply_corner(out + j, large, rows, narrow + j, width, depth, STRIP_ROWS, 1)
        j += vectors * WIDE_LANES


cdef inline void move_matrix(Strided to, Strided source, i64 m, i64 n, bint adds) noexcept nogil:
    """Each is contiguous along its rows or along its columns."""
    cdef Edge down = Edge(m, to.row, source.row, 0), across = Edge(n, to.column, source.column, 0)
    if to.column == 1:
        moved_plane(to.values, source.values, across, down, 1, adds)
    else:
        moved_plane(to.values, source.values, down, across, 1, adds)


cdef inline Strided from_cell(Strided matrix, i64 i, i64 j) noexcept nogil:
    return Strided(matrix.values + i * matrix.row + j * matrix.column, matrix.row, matrix.column)


cdef inline Strided turned(Strided matrix, bint turns) noexcept nogil:
    return Strided(matrix.values, matrix.column, matrix.row) if turns else matrix


cdef inline i64 even_share(i64 total, i64 most) noexcept nogil:
    cdef i64 shares = (total + most - 1) // most
    return (total + shares - 1) // shares


cdef void multiply_in_strips(
    Strided out, Strided large, Strided narrow, i64 m, i64 n, i64 k, bint adds
) noexcept nogil:
    cdef double[NARROW_VALUES + 8 * STRIP_COLUMNS + 8] room
    cdef Strided strip = Strided(line_start(room), STRIP_COLUMNS, 1)
    cdef i64 width = (even_share(n, NARROW_COLUMNS) + WIDE_LANES - 1) & -WIDE_LANES
    cdef Strided copy = Strided(strip.values + 8 * STRIP_COLUMNS, width, 1)
    cdef i64 depth = even_share(k, NARROW_VALUES // width), i, j = 0, s, columns, terms, rows
    while j < n:
        columns, s = min(width, n - j), 0
        copy.row = (columns + WIDE_LANES - 1) & -WIDE_LANES
        while s < k:
            terms = min(depth, k - s)
            for i in range(terms):
                store_wide(copy.values + (i + 1) * copy.row - WIDE_LANES, zero_wide())
            move_matrix(copy, from_cell(narrow, s, j), terms, columns, False)
            i = 0
            while i < m:
                rows = min(STRIP_ROWS, m - i)
                multiply_strip(
                    strip.values, from_cell(large, i, s), rows, copy.values, copy.row, terms
                )
                move_matrix(from_cell(out, i, j), strip, rows, columns, adds or s > 0)
                i += rows
            s += terms
        j += columns
