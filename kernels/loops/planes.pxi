# Moving a plane of doubles whose rows are short, or become columns, four values at a time.
# The compiler's own vector loops take longer to start than such a row takes to move.

cdef extern from *:
    """
    #define mixed(x, y, a, b, c, d) ((Pack){(x)[a], (y)[b], (x)[c], (y)[d]})
    #define evens(x, y) mixed(x, y, 0, 0, 2, 2)
    #define odds(x, y) mixed(x, y, 1, 1, 3, 3)
    #define lows(x, y) ((Pack){(x)[0], (x)[1], (y)[0], (y)[1]})
    #define highs(x, y) ((Pack){(x)[2], (x)[3], (y)[2], (y)[3]})
    """
    Pack evens(Pack x, Pack y) nogil
    Pack odds(Pack x, Pack y) nogil
    Pack lows(Pack x, Pack y) nogil
    Pack highs(Pack x, Pack y) nogil


cdef struct Edge:  # one loop of a box, as in a row of `Operation.blocks`
    i64 length, out, left, right


cdef inline void put_pack(double* out, Pack values, double scale, bint adds) noexcept nogil:
    values = doubles_scaled(values, scale)
    store_pack(out, doubles_plus(load_pack(out), values) if adds else values)


cdef inline void put_cells(
    double* out, double* source, i64 first, i64 stop, i64 stride, double scale, bint adds
) noexcept nogil:
    cdef i64 i
    for i in range(first, stop):
        keep_scalar()
        out[i] = out[i] + scale * source[i * stride] if adds else scale * source[i * stride]


cdef inline void move_rows(
    double* out, double* source, i64 width, Edge rows, double scale, bint adds
) noexcept nogil:
    cdef i64 i, _
    for _ in range(rows.length):
        for i in range(0, width & ~3, 4):
            put_pack(out + i, load_pack(source + i), scale, adds)
        put_cells(out, source, width & ~3, width, 1, scale, adds)
        out += rows.out
        source += rows.left


cdef inline void move_columns(
    double* out, double* source, Edge cells, Edge rows, double scale, bint adds
) noexcept nogil:
    """The source is contiguous along the `rows`, and `out` along their `cells`."""
    cdef i64 width = cells.length, stride = cells.left, step = rows.out, i, j, row
    cdef Pack a, b, c, d
    cdef double* at
    for j in range(0, rows.length & ~3, 4):
        for i in range(0, width & ~3, 4):
            at = source + j + i * stride
            a, b = load_pack(at), load_pack(at + stride)
            c, d = load_pack(at + 2 * stride), load_pack(at + 3 * stride)
            a, b, c, d = evens(a, b), odds(a, b), evens(c, d), odds(c, d)
            at = out + j * step + i
            put_pack(at, lows(a, c), scale, adds)
            put_pack(at + step, lows(b, d), scale, adds)
            put_pack(at + 2 * step, highs(a, c), scale, adds)
            put_pack(at + 3 * step, highs(b, d), scale, adds)
        for row in range(j, j + 4 if width & 3 else j):
            put_cells(out + row * step, source + row, width & ~3, width, stride, scale, adds)
    for row in range(rows.length & ~3, rows.length):
        put_cells(out + row * step, source + row, 0, width, stride, scale, adds)


cdef bint moved_plane(
    double* out, double* source, Edge inner, Edge outer, double scale, bint adds
) noexcept nogil:
    """False if the plane is not of those kinds. Each call is compiled for its `adds`."""
    if inner.out != 1 or (inner.left != 1 and outer.left != 1):
        return False
    if inner.left == 1 and adds:
        move_rows(out, source, inner.length, outer, scale, True)
    elif inner.left == 1:
        move_rows(out, source, inner.length, outer, scale, False)
    elif adds:
        move_columns(out, source, inner, outer, scale, True)
    else:
        move_columns(out, source, inner, outer, scale, False)
    return True
