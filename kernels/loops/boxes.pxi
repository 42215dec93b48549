# The BOX operations: nested loops over strided boxes of values.

cdef enum:
    MOST_EDGES = 130  # the modes of two factors, and two of length 1
    PATCH_WIDTH = 32  # cache lines that a transposing loop keeps in use
    PATCH_HEIGHT = 32
    SHORT_ROW = 64
    LONG_ROW = 256
    FETCHED_BYTES = 1 << 15  # of a box that is fetched while the one before it is worked on


cdef inline i64 edge_rank(Edge edge) noexcept nogil:
    """Loops go from the fastest in `out` to the slowest, and then come those that are summed."""
    return llabs(edge.out) if edge.out else INT64_MAX


cdef int arrange_edges(const Edge* given, int count, Edge* edges) noexcept nogil:
    """Write the loops, innermost first, and say how many. Only the first of the inner two may be
    summed, and among the others those that are summed come last."""
    cdef int used = 0, kept = 0, fastest = 1, n, place
    cdef Edge edge
    for n in range(count):
        if given[n].length > 1:
            place = used
            while place and edge_rank(edges[place - 1]) > edge_rank(given[n]):
                edges[place] = edges[place - 1]
                place -= 1
            edges[place] = given[n]
            used += 1
    count, used = used, 0
    for n in range(count):
        edge = edges[used - 1 if used else 0]
        if (
            used and edges[n].out == edge.out * edge.length
            and edges[n].left == edge.left * edge.length
            and edges[n].right == edge.right * edge.length
        ):
            edges[used - 1].length *= edges[n].length
        else:
            edges[used] = edges[n]
            kept += edges[n].out != 0
            used += 1
    while kept < 2:
        memmove(edges + kept + 1, edges + kept, (used - kept) * sizeof(Edge))
        edges[kept] = Edge(1, 1, 0, 0)
        kept, used = kept + 1, used + 1
    # The second loop is the fastest in `left`, so that a transposition uses whole cache lines.
    for n in range(2, kept):
        if 0 < llabs(edges[n].left) < min(llabs(edges[0].left), llabs(edges[fastest].left)):
            fastest = n
    edges[1], edges[fastest] = edges[fastest], edges[1]
    if edges[0].length < 4 and edges[1].length > 2 * edges[0].length and edges[1].left != 1:
        edges[0], edges[1] = edges[1], edges[0]
    for n in range(kept, used):
        if edges[n].left == 1 and edges[n].length >= 4:
            edge = edges[n]
            memmove(edges + 1, edges, n * sizeof(Edge))
            edges[0] = edge
            break
    return used


cdef inline void fetch_box(Edge* row, int modes, value_t* out, value_t* left) noexcept nogil:
    """The processor cannot foresee small boxes. Those that lie in one piece are easy to fetch."""
    cdef i64 cells = 1, out_span = 1, left_span = 1
    cdef int n
    for n in range(1, modes + 1):
        if row[n].out < 0 or row[n].left < 0:
            return
        cells *= row[n].length
        out_span += (row[n].length - 1) * row[n].out
        left_span += (row[n].length - 1) * row[n].left
    if cells * sizeof(value_t) <= FETCHED_BYTES:
        if left_span <= 2 * cells:
            fetch_lines(left + row.left, left_span * sizeof(value_t))
        if out_span <= 2 * cells:
            fetch_lines(out + row.out, out_span * sizeof(value_t))


cdef inline void scale_run(
    value_t* out, value_t* source, i64 stride, value_t scale, i64 length, bint adds
) noexcept nogil:
    cdef i64 i
    if adds:
        for i in range(length):
            out[i] = plus(out[i], times(scale, source[i * stride]))
    else:
        for i in range(length):
            out[i] = times(scale, source[i * stride])


cdef inline void move_edge(
    Operation* op, value_t* out, value_t* source, Edge edge, bint adds
) noexcept nogil:
    cdef value_t value, scale = coefficient_of(op, out)
    cdef i64 i
    if edge.out != 1 or op.conjugate:
        for i in range(edge.length):
            value = conjugated(source[i * edge.left]) if op.conjugate else source[i * edge.left]
            value = times(scale, value) if op.scaled else value
            out[i * edge.out] = plus(out[i * edge.out], value) if adds else value
    elif edge.left == 0:
        value = times(scale, source[0]) if op.scaled else source[0]
        for i in range(edge.length):
            out[i] = plus(out[i], value) if adds else value
    elif op.scaled and edge.left == 1:
        scale_run(out, source, 1, scale, edge.length, adds)
    elif op.scaled:
        scale_run(out, source, edge.left, scale, edge.length, adds)
    elif adds and edge.left == 1:
        for i in range(edge.length):
            out[i] = plus(out[i], source[i])
    elif adds:
        for i in range(edge.length):
            out[i] = plus(out[i], source[i * edge.left])
    elif edge.left == 1 and edge.length >= 16:
        memcpy(out, source, edge.length * sizeof(value_t))
    else:
        for i in range(edge.length):
            out[i] = source[i * edge.left]


cdef inline void multiply_edge(
    value_t* out, value_t* left, value_t* right, Edge edge, bint adds
) noexcept nogil:
    cdef value_t value
    cdef i64 i
    if edge.out == 0:
        value = 0
        if edge.right == 1:
            value = dot(left, right, edge.length)
        elif edge.right == 0:
            for i in range(edge.length):
                value = plus(value, times(left[i], right[0]))
        else:
            for i in range(edge.length):
                value = plus(value, times(left[i], right[i * edge.right]))
        out[0] = plus(out[0], value) if adds else value
    elif edge.out == 1 and edge.left == 1 and edge.right == 0:
        scale_run(out, left, 1, right[0], edge.length, adds)
    elif edge.out == 1 and edge.left == 0 and edge.right == 1:
        scale_run(out, right, 1, left[0], edge.length, adds)
    elif edge.out == 1 and edge.left == 1 and edge.right == 1 and not adds:
        for i in range(edge.length):
            out[i] = times(left[i], right[i])
    else:
        for i in range(edge.length):
            value = times(left[i * edge.left], right[i * edge.right])
            out[i * edge.out] = plus(out[i * edge.out], value) if adds else value


cdef inline value_t quotient(value_t x, value_t y) noexcept nogil:
    """A complex divisor is scaled by its larger part (Smith, 1962), so that no square overflows."""
    cdef double ratio, scale
    cdef value_t result = x
    if value_t is float or value_t is double:
        result = x / y
    elif value_t is complex64 or value_t is complex128:
        if y.real == 0 and y.imag == 0:
            result.real, result.imag = x.real / fabs(y.real), x.imag / fabs(y.real)
        elif fabs(y.real) >= fabs(y.imag):
            ratio = <double>y.imag / y.real
            scale = y.real + y.imag * ratio
            result.real = (x.real + x.imag * ratio) / scale
            result.imag = (x.imag - x.real * ratio) / scale
        else:
            ratio = <double>y.real / y.imag
            scale = y.imag + y.real * ratio
            result.real = (x.real * ratio + x.imag) / scale
            result.imag = (x.imag * ratio - x.real) / scale
    return result


cdef inline void divide_edge(value_t* out, value_t* left, value_t* right, Edge edge) noexcept nogil:
    cdef i64 i
    if edge.out == 1 and edge.left == 1 and edge.right == 1:
        for i in range(edge.length):
            out[i] = quotient(left[i], right[i])
    else:
        for i in range(edge.length):
            out[i * edge.out] = quotient(left[i * edge.left], right[i * edge.right])


cdef inline void run_patch(
    Operation* op, value_t* out, value_t* left, value_t* right, Edge inner, Edge outer, bint adds
) noexcept nogil:
    cdef i64 j
    cdef double scale
    if value_t is double:
        if op.kind == Kind.BOX_MOVE and (inner.length < SHORT_ROW or inner.left != 1):
            scale = coefficient_of(op, out) if op.scaled else 1
            if moved_plane(out, left, inner, outer, scale, adds):
                return
    for j in range(outer.length):
        if op.kind == Kind.BOX_MOVE:
            move_edge(op, out + j * outer.out, left + j * outer.left, inner, adds)
        elif op.kind == Kind.BOX_QUOTIENT:
            divide_edge(out + j * outer.out, left + j * outer.left, right + j * outer.right, inner)
        else:
            multiply_edge(
                out + j * outer.out, left + j * outer.left, right + j * outer.right, inner, adds
            )


cdef inline void fetch_patch(
    value_t* values, i64 width, i64 across, i64 height, i64 down
) noexcept nogil:
    """The processor foresees only long rows, and would wait for a few lines at a time."""
    cdef i64 j
    if down == 1 and across != 1:
        width, across, height, down = height, down, width, across
    if down == width:
        width, height = width * height, 1
    for j in range(height if across == 1 and down else 0):
        fetch_lines(values + j * down, width * sizeof(value_t) + 56)


cdef inline void run_plane(
    Operation* op, value_t* out, value_t* left, value_t* right, Edge inner, Edge outer, bint adds
) noexcept nogil:
    """In patches, whose lines the first cache holds."""
    cdef bint scattered = max(llabs(inner.out), llabs(inner.left)) > 1 and outer.length > 1
    cdef bint fetches = op.fetches_ahead and (scattered or inner.length < LONG_ROW)
    cdef i64 width = inner.length, height = outer.length, i = 0, j
    cdef i64 across = PATCH_WIDTH if scattered and width > PATCH_WIDTH * 3 // 2 else width
    cdef i64 down = PATCH_HEIGHT if fetches and height > PATCH_HEIGHT * 3 // 2 else height
    cdef value_t* to
    cdef value_t* source
    while i < width:
        inner.length, j = min(across, width - i), 0
        while j < height:
            outer.length = min(down, height - j)
            to, source = out + i * inner.out + j * outer.out, left + i * inner.left + j * outer.left
            if fetches:
                fetch_patch(source, inner.length, inner.left, outer.length, outer.left)
                fetch_patch(to, inner.length, inner.out, outer.length, outer.out)
            run_patch(op, to, source, right + i * inner.right + j * outer.right, inner, outer, adds)
            j += down
        i += across


cdef int run_boxes(
    Operation* op, value_t* out, value_t* left, value_t* right, i64 start, i64 stop, Gemm _
) noexcept nogil:
    """Write or add the boxes [start, stop) of `op.blocks` to `out`."""
    cdef Edge[MOST_EDGES] edges
    cdef i64[MOST_EDGES] turns
    cdef Edge at  # the offsets, and as its length whether `out` already holds something there
    cdef Edge* row
    cdef i64 number
    cdef int count, n
    for number in range(start, stop):
        row = <Edge*>op.blocks + number * (op.modes + 1)
        at, count = row[0], arrange_edges(row + 1, op.modes, edges)
        if op.fetches_ahead and number + 1 < stop:
            fetch_box(row + op.modes + 1, op.modes, out, left)
        memset(turns, 0, count * sizeof(i64))
        n = 0
        while n < count:
            run_plane(
                op, out + at.out, left + at.left, right + at.right, edges[0], edges[1], at.length
            )
            n = 2
            while n < count and turns[n] == edges[n].length - 1:
                at.out -= turns[n] * edges[n].out
                at.left -= turns[n] * edges[n].left
                at.right -= turns[n] * edges[n].right
                turns[n] = 0
                n += 1
            if n < count:
                turns[n] += 1
                at.out += edges[n].out
                at.left += edges[n].left
                at.right += edges[n].right
                at.length |= edges[n].out == 0
    return 0
