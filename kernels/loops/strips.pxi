# A large matrix of doubles times a narrow one. BLAS would copy the large one first, and wait for
# memory while it does. Here it is read where it lies, a few rows ahead of the multiplies.

cdef enum:
    NARROW_VALUES = 1 << 13  # that are copied to the stack at once
    STRIP_COLUMNS = 48  # of those


cdef void multiply_strip(Strided out, Strided large, Strided narrow, i64 m, i64 k) noexcept nogil:
    """A few rows, while the next are fetched."""
    cdef Corner c
    cdef i64 i, j = 0
    c.depth, c.adds, c.ahead, c.turns = k, False, from_cell(large, 8, 0), 7
    c.count, c.down, c.across = 1, 0, 0
    while j < narrow.row:
        c.width, c.right, i = corner_width(narrow.row - j), from_cell(narrow, 0, j), 0
        while i < m:
            c.out, c.left = from_cell(out, i, j), from_cell(large, i, 0)
            multiply_corners(&c, corner_height(m - i))
            i += corner_height(m - i)
        j += c.width


cdef inline void move_matrix(Strided to, Strided source, i64 m, i64 n, bint adds) noexcept nogil:
    """Each is contiguous along its rows or along its columns."""
    cdef Edge down = Edge(m, to.row, source.row, 0), across = Edge(n, to.column, source.column, 0)
    if to.column == 1:
        moved_plane(to.values, source.values, across, down, 1, adds)
    else:
        moved_plane(to.values, source.values, down, across, 1, adds)


cdef inline Strided turned(Strided matrix, bint turns) noexcept nogil:
    return Strided(matrix.values, matrix.column, matrix.row) if turns else matrix


cdef void multiply_in_strips(
    Strided out, Strided large, Strided narrow, i64 m, i64 n, i64 k, bint adds
) noexcept nogil:
    cdef double[NARROW_VALUES + 8 * STRIP_COLUMNS + 8] room
    cdef Strided strip = Strided(<double*>((<size_t>room + 63) & ~<size_t>63), STRIP_COLUMNS, 1)
    cdef i64 width = (even_share(n, STRIP_COLUMNS) + WIDE_LANES - 1) & -WIDE_LANES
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
                rows = min(CORNER_ROWS, m - i)
                multiply_strip(strip, from_cell(large, i, s), copy, rows, terms)
                move_matrix(from_cell(out, i, j), strip, rows, columns, adds or s > 0)
                i += rows
            s += terms
        j += columns
