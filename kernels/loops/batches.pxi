# The list operations of a tape for LANES problems at once, one problem to a vector lane.
# Each runs its whole range, and reads and writes as in `operations.pxi`.

cdef inline void load_lanes(Lanes buffer, i64 entry, value_t* lanes) noexcept nogil:
    cdef value_t* first = <value_t*>buffer.data + entry * buffer.entry_stride
    cdef int lane
    if buffer.lane_stride == 1:
        for lane in range(LANES):
            lanes[lane] = first[lane]
    else:
        for lane in range(LANES):
            lanes[lane] = first[lane * buffer.lane_stride]


cdef inline void store_lanes(Lanes buffer, i64 entry, value_t* lanes) noexcept nogil:
    cdef value_t* first = <value_t*>buffer.data + entry * buffer.entry_stride
    cdef int lane
    if buffer.lane_stride == 1:
        for lane in range(LANES):
            first[lane] = lanes[lane]
    else:
        for lane in range(LANES):
            first[lane * buffer.lane_stride] = lanes[lane]


cdef void zero_lanes(
    Operation* op, Lanes out, Lanes _left, Lanes _right, value_t* _
) noexcept nogil:
    # Scratch buffers and rows of the result alike lie side by side.
    memset(out.data, 0, op.inner_count * LANES * sizeof(value_t))


cdef void add_runs_in_lanes(
    Operation* op, Lanes out, Lanes left, Lanes right, value_t* _
) noexcept nogil:
    """As `add_runs`, for single precision."""
    cdef int32_t* o = <int32_t*>op.out_inner.table.data
    cdef int32_t* a = <int32_t*>op.left_inner.table.data
    cdef int32_t* b = <int32_t*>op.right_inner.table.data
    cdef value_t[LANES] x, y
    cdef value_t scale = coefficient_of(op, &x[0])
    cdef bint scaled = op.scaled
    cdef double[2 * LANES] totals
    cdef i64 place, i = 0
    cdef int lane
    while i < op.inner_count:
        place = o[i]
        memset(totals, 0, sizeof(totals))
        load_lanes(out, place, &x[0])
        add_wide(totals, &x[0], LANES)
        while i < op.inner_count and o[i] == place:
            load_lanes(left, a[i], &x[0])
            load_lanes(right, b[i], &y[0])
            for lane in range(LANES):
                x[lane] = times(times(scale, x[lane]) if scaled else x[lane], y[lane])
            add_wide(totals, &x[0], LANES)
            i += 1
        narrow(x, totals, floats_in(LANES, x[0]))
        store_lanes(out, place, &x[0])


cdef inline void add_products_in_lanes(
    Operation* op, Lanes out, Lanes left, Lanes right, value_t* _
) noexcept nogil:
    cdef int32_t* o = <int32_t*>op.out_inner.table.data
    cdef int32_t* a = <int32_t*>op.left_inner.table.data
    cdef int32_t* b = <int32_t*>op.right_inner.table.data
    cdef value_t[LANES] x, y, total
    cdef value_t scale = coefficient_of(op, &x[0])
    cdef i64 i
    cdef int lane
    for i in range(op.inner_count):
        load_lanes(left, a[i], &x[0])
        load_lanes(right, b[i], &y[0])
        load_lanes(out, o[i], &total[0])
        if op.scaled:
            for lane in range(LANES):
                x[lane] = times(scale, x[lane])
        for lane in range(LANES):
            total[lane] = plus(total[lane], times(x[lane], y[lane]))
        store_lanes(out, o[i], &total[0])


cdef inline bint is_scratch(Lanes buffer) noexcept nogil:
    return buffer.entry_stride == LANES and buffer.lane_stride == 1


cdef void multiply_listed_lanes(
    Operation* op, Lanes out, Lanes left, Lanes right, value_t* _
) noexcept nogil:
    """Strides that the compiler knows spare the loop its branches."""
    cdef Lanes sums = Lanes(out.data, LANES, 1), others = Lanes(right.data, LANES, 1)
    if op.in_runs and is_single(coefficient_of(op, _)):
        add_runs_in_lanes(op, out, left, right, _)
    elif is_scratch(out) and is_scratch(right) and is_scratch(left):
        add_products_in_lanes(op, sums, Lanes(left.data, LANES, 1), others, _)
    elif is_scratch(out) and is_scratch(right) and left.lane_stride == 0:
        add_products_in_lanes(op, sums, Lanes(left.data, left.entry_stride, 0), others, _)
    else:
        add_products_in_lanes(op, out, left, right, _)


cdef void move_lanes(
    Operation* op, Lanes out, Lanes source, Lanes _right, value_t* _
) noexcept nogil:
    cdef value_t[LANES] x, total
    cdef value_t scale = coefficient_of(op, &x[0])
    cdef i64 row, i, place
    cdef int lane
    for row in range(op.outer_count):
        for i in range(op.inner_count):
            load_lanes(source, offset_at(op.left_outer, row) + offset_at(op.left_inner, i), &x[0])
            place = offset_at(op.out_outer, row) + offset_at(op.out_inner, i)
            if op.conjugate:
                for lane in range(LANES):
                    x[lane] = conjugated(x[lane])
            if op.scaled:
                for lane in range(LANES):
                    x[lane] = times(scale, x[lane])
            if op.accumulate:
                load_lanes(out, place, &total[0])
                for lane in range(LANES):
                    x[lane] = plus(total[lane], x[lane])
            store_lanes(out, place, &x[0])
