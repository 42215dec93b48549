# The PANELS operation: a large array of any strides times small matrices, without a copy of it.
#
# A panel holds a few of the array's rows, one in each lane of its vectors, with all their terms.
# A complex term is two real ones: the value, and the value times i. The lanes of
# one term are PANEL_BYTES long, which is four packs.

ctypedef fused real_t:
    float
    double
    uint64_t
    uint32_t
    uint8_t


cdef inline void fill_panel(
    Operation* op, value_t* panel, value_t* left, i64* terms, i64 first, i64 count
) noexcept nogil:
    """Lanes beyond `count` repeat the last row."""
    cdef i64[PANEL_BYTES] rows
    cdef i64 lanes = PANEL_BYTES // sizeof(value_t), step = 32 // sizeof(value_t), i, k, gaps = 0
    cdef value_t* term
    for i in range(lanes):
        rows[i] = offset_at(op.left_inner, first + min(i, count - 1))
    for i in range(lanes):
        gaps |= rows[i] - rows[i - i % step] - i % step
    for k in range(op.sum_count):
        term = left + terms[k]
        if gaps:
            for i in range(0, lanes, 2):
                keep_scalar()
                panel[i], panel[i + 1] = term[rows[i]], term[rows[i + 1]]
        else:
            for i in range(4):
                store_pack(panel + i * step, load_pack(term + rows[i * step]))
        panel += lanes
        if value_t is complex64 or value_t is complex128:
            for i in range(lanes):
                panel[i].real, panel[i].imag = -panel[i - lanes].imag, panel[i - lanes].real
            panel += lanes


cdef inline void put_packs(char* out, Pack first, Pack second, i64 room) noexcept nogil:
    """As many of their bytes as there is `room` for."""
    cdef Pack[2] both
    if room >= 64:
        store_pack(out, first)
        store_pack(out + 32, second)
    elif room > 0:
        both[0], both[1] = first, second
        memcpy(out, both, room)


cdef inline void multiply_four_columns(
    char* out, i64 spacing, i64 room, real_t* panel, real_t** columns, i64* terms, i64 depth
) noexcept nogil:
    """With half of a panel, since that gives as many sums as there are registers for."""
    cdef Pack a0, a1, b0, b1, c0, c1, d0, d1
    cdef real_t* a = columns[0]
    cdef real_t* b = columns[1]
    cdef real_t* c = columns[2]
    cdef real_t* d = columns[3]
    cdef i64 k, term, step = 32 // sizeof(real_t)
    a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = zero_pack()
    for k in range(depth):
        term = terms[k]
        a0, a1 = add_scaled(a0, a[term], panel), add_scaled(a1, a[term], panel + step)
        b0, b1 = add_scaled(b0, b[term], panel), add_scaled(b1, b[term], panel + step)
        c0, c1 = add_scaled(c0, c[term], panel), add_scaled(c1, c[term], panel + step)
        d0, d1 = add_scaled(d0, d[term], panel), add_scaled(d1, d[term], panel + step)
        panel += 4 * step
    put_packs(out, a0, a1, room)
    put_packs(out + spacing, b0, b1, room)
    put_packs(out + 2 * spacing, c0, c1, room)
    put_packs(out + 3 * spacing, d0, d1, room)


cdef inline void multiply_column(
    char* out, i64 room, real_t* panel, real_t* column, i64* terms, i64 depth
) noexcept nogil:
    cdef Pack a, b, c, d
    cdef real_t scale
    cdef i64 k, step = 32 // sizeof(real_t)
    a = b = c = d = zero_pack()
    for k in range(depth):
        scale = column[terms[k]]
        a, b = add_scaled(a, scale, panel), add_scaled(b, scale, panel + step)
        c, d = add_scaled(c, scale, panel + 2 * step), add_scaled(d, scale, panel + 3 * step)
        panel += 4 * step
    put_packs(out, a, b, room)
    put_packs(out + 64, c, d, room - 64)


cdef void multiply_panel(
    Operation* op, char* out, i64 room, real_t* panel, real_t* right, i64* terms, i64 parts
) noexcept nogil:
    """A value has so many real `parts`, and `terms` has the offset of each in a column."""
    cdef (real_t*)[4] columns
    cdef i64 spacing = op.inner_count * parts * sizeof(real_t), depth = op.sum_count * parts
    cdef i64 column, n, half
    for column in range(0, op.column_count & ~3, 4):
        for n in range(4):
            columns[n] = right + parts * offset_at(op.right_column, column + n)
        for half in range(1 + (room > 64)):
            multiply_four_columns(
                out + column * spacing + 64 * half, spacing, room - 64 * half,
                panel + 64 // sizeof(real_t) * half, &columns[0], terms, depth,
            )
    for column in range(op.column_count & ~3, op.column_count):
        multiply_column(
            out + column * spacing, room, panel,
            right + parts * offset_at(op.right_column, column), terms, depth,
        )


cdef int multiply_panels(
    Operation* op, value_t* out, value_t* left, value_t* right, i64 start, i64 stop, Gemm _
) noexcept nogil:
    """Write all columns of the rows [start, stop)."""
    cdef char[(2 * DEEPEST_PANEL + 1) * PANEL_BYTES] space
    cdef value_t* panel = <value_t*>(&space[0] + -<size_t>&space[0] % PANEL_BYTES)
    cdef i64[DEEPEST_PANEL] left_terms
    cdef i64[2 * DEEPEST_PANEL] terms
    cdef i64 lanes = PANEL_BYTES // sizeof(value_t), width = op.inner_count, parts = 1, k, count
    cdef i64 outer = start // width, first = start % width, room
    cdef char* place
    cdef value_t* matrix
    ensure(op.sum_count <= DEEPEST_PANEL)
    if value_t is complex64 or value_t is complex128:
        parts = 2
    for k in range(op.sum_count):
        left_terms[k] = offset_at(op.left_sum, k)
    for k in range(op.sum_count * parts):
        terms[k] = parts * offset_at(op.right_sum, k // parts) + k % parts
    while start < stop:
        count = min(lanes, width - first, stop - start)
        fill_panel(op, panel, left + offset_at(op.left_outer, outer), left_terms, first, count)
        place = <char*>(out + outer * op.column_count * width + first)
        room = count * sizeof(value_t)
        matrix = right + offset_at(op.right_outer, outer)
        if value_t is complex64:
            multiply_panel(op, place, room, <float*>panel, <float*>matrix, &terms[0], parts)
        elif value_t is complex128:
            multiply_panel(op, place, room, <double*>panel, <double*>matrix, &terms[0], parts)
        else:
            multiply_panel(op, place, room, panel, matrix, &terms[0], parts)
        start, first = start + count, first + count
        if first == width:
            outer, first = outer + 1, 0
    return 0
