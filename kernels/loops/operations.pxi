# The operations of a tape, as `tape/spec.py` describes them. Each runs the part [start, stop) of
# its range: it reads `left`, `right` and its tables, writes `out` alone, and gives 0. `find_nan`
# only reads `out`, and gives 1 if it finds one.

cdef enum:
    LIST_LOOK_AHEAD = 48
    STRIDED_SUMS = 1024  # taken at once, so that they stay in the first cache


cdef inline i64 offset_at(Axis axis, i64 number) noexcept nogil:
    return number * axis.stride if axis.table.data == NULL else index_at(axis.table, number)


cdef inline bint is_contiguous(Axis axis) noexcept nogil:
    return axis.table.data == NULL and axis.stride == 1


cdef inline bint is_narrow_table(Axis axis) noexcept nogil:
    return axis.table.data != NULL and not axis.table.wide


cdef inline value_t coefficient_of(Operation* op, value_t* _) noexcept nogil:
    cdef value_t coefficient
    memcpy(&coefficient, op.coefficient, sizeof(value_t))
    return coefficient


cdef int zero(
    Operation* _op, value_t* out, value_t* _left, value_t* _right, i64 start, i64 stop, Gemm _
) noexcept nogil:
    memset(out + start, 0, (stop - start) * sizeof(value_t))
    return 0


cdef inline void add_runs(
    Operation* op, value_t* out, value_t* left, value_t* right, i64 start, i64 stop, bint scaled
) noexcept nogil:
    """A sum in memory would wait for its own last store."""
    cdef int32_t* o = <int32_t*>op.out_inner.table.data
    cdef int32_t* a = <int32_t*>op.left_inner.table.data
    cdef int32_t* b = <int32_t*>op.right_inner.table.data
    cdef value_t scale = coefficient_of(op, out), first
    cdef Total total
    cdef i64 place, last_ahead = stop - LIST_LOOK_AHEAD if op.fetches_ahead else 0
    while start < stop:
        place = o[start]
        total = add_term(Total(0, 0, 0), out[place])
        while start < stop and o[start] == place:
            if start < last_ahead:
                prefetch(left + a[start + LIST_LOOK_AHEAD])
            first = times(scale, left[a[start]]) if scaled else left[a[start]]
            total = add_term(total, times(first, right[b[start]]))
            start += 1
            keep_scalar()
        store_total(out + place, total)


cdef inline void add_woven(
    int32_t* stream, value_t* out, value_t* left, value_t* right
) noexcept nogil:
    cdef int32_t* places
    cdef value_t w, x, y, z
    cdef i64 _turn, depth
    while stream[0]:
        depth, places, stream = stream[0], stream + 1, stream + 5
        w, x, y, z = out[places[0]], out[places[1]], out[places[2]], out[places[3]]
        for _turn in range(depth):
            w = plus(w, times(left[stream[0]], right[stream[4]]))
            x = plus(x, times(left[stream[1]], right[stream[5]]))
            keep_scalar()
            y = plus(y, times(left[stream[2]], right[stream[6]]))
            z = plus(z, times(left[stream[3]], right[stream[7]]))
            stream += 8
        out[places[0]], out[places[1]], out[places[2]], out[places[3]] = w, x, y, z
    places = stream + 2
    for _turn in range(stream[1]):
        out[places[0]] = plus(out[places[0]], times(left[places[1]], right[places[2]]))
        places += 3


cdef int multiply_listed(
    Operation* op, value_t* out, value_t* left, value_t* right, i64 start, i64 stop, Gemm _
) noexcept nogil:
    """out[o[i]] += coefficient * left[a[i]] * right[b[i]]."""
    cdef int32_t* o = <int32_t*>op.out_inner.table.data
    cdef int32_t* a = <int32_t*>op.left_inner.table.data
    cdef int32_t* b = <int32_t*>op.right_inner.table.data
    cdef value_t scale = coefficient_of(op, out)
    cdef i64 i
    if op.woven != NULL and stop - start == op.inner_count:
        add_woven(op.woven, out, left, right)
        return 0
    if op.in_runs:
        if op.scaled:
            add_runs(op, out, left, right, start, stop, True)
        else:
            add_runs(op, out, left, right, start, stop, False)
        return 0
    if op.fetches_ahead and not op.scaled:
        for i in range(start, stop - LIST_LOOK_AHEAD):
            prefetch(left + a[i + LIST_LOOK_AHEAD])
            out[o[i]] = plus(out[o[i]], times(left[a[i]], right[b[i]]))
        start = max(start, stop - LIST_LOOK_AHEAD)
    if op.scaled:
        for i in range(start, stop):
            out[o[i]] = plus(out[o[i]], times(times(scale, left[a[i]]), right[b[i]]))
    else:
        for i in range(start, stop):
            out[o[i]] = plus(out[o[i]], times(left[a[i]], right[b[i]]))
    return 0


cdef inline void move_run(
    Operation* op, value_t* out, value_t* source, i64 start, i64 stop
) noexcept nogil:
    """The part [start, stop) of one row of a MOVE, whose outer offsets the pointers have had."""
    cdef Axis to = op.out_inner, origin = op.left_inner
    cdef int32_t* o = <int32_t*>to.table.data
    cdef int32_t* a = <int32_t*>origin.table.data
    cdef value_t scale = coefficient_of(op, out), value
    cdef bint plain = not (op.accumulate or op.scaled or op.conjugate)
    cdef bint adding = op.accumulate and not op.conjugate
    cdef i64 i, place
    if plain and is_contiguous(to) and is_contiguous(origin):
        memcpy(out + start, source + start, (stop - start) * sizeof(value_t))
    elif plain and is_contiguous(to) and is_narrow_table(origin):
        for i in range(start, stop):
            out[i] = source[a[i]]
    elif plain and is_narrow_table(to) and is_contiguous(origin):
        for i in range(start, stop):
            out[o[i]] = source[i]
    elif plain and is_narrow_table(to) and is_narrow_table(origin):
        for i in range(start, stop):
            out[o[i]] = source[a[i]]
    elif adding and op.scaled and is_narrow_table(to) and is_narrow_table(origin):
        for i in range(start, stop):
            out[o[i]] = plus(out[o[i]], times(scale, source[a[i]]))
    elif adding and not op.scaled and is_narrow_table(to) and is_narrow_table(origin):
        for i in range(start, stop):
            out[o[i]] = plus(out[o[i]], source[a[i]])
    else:
        for i in range(start, stop):
            value = source[offset_at(origin, i)]
            if op.conjugate:
                value = conjugated(value)
            if op.scaled:
                value = times(scale, value)
            place = offset_at(to, i)
            out[place] = plus(out[place], value) if op.accumulate else value


cdef int move(
    Operation* op, value_t* out, value_t* source, value_t* _right, i64 start, i64 stop, Gemm _
) noexcept nogil:
    """Write or add values of `source` to their places in `out`, scaled or conjugated."""
    cdef i64 row, first, length, width = op.inner_count
    row = start // width if start else 0
    first = start - row * width
    while start < stop:
        length = min(width - first, stop - start)
        move_run(
            op, out + offset_at(op.out_outer, row), source + offset_at(op.left_outer, row),
            first, first + length,
        )
        start += length
        row += 1
        first = 0
    return 0


cdef inline void multiply_run(
    Operation* op, value_t* out, value_t* left, value_t* right, i64 start, i64 stop, i64 k,
    i64 k_stop,
) noexcept nogil:
    """Write to out[start:stop] the sums of the terms from `k` to `k_stop`."""
    cdef int32_t* a = <int32_t*>op.left_inner.table.data
    cdef int32_t* b = <int32_t*>op.right_inner.table.data
    cdef i64 left_stride = op.left_inner.stride, right_stride = op.right_inner.stride
    cdef i64 i
    cdef value_t* x
    cdef value_t* y
    cdef value_t* u
    cdef value_t* v
    memset(out + start, 0, (stop - start) * sizeof(value_t))
    while k < k_stop:
        x = left + offset_at(op.left_sum, k)
        y = right + offset_at(op.right_sum, k)
        k += 1
        if a != NULL and k < k_stop:
            u = left + offset_at(op.left_sum, k)
            v = right + offset_at(op.right_sum, k)
            k += 1
            for i in range(start, stop):
                out[i] = plus(out[i], plus(times(x[a[i]], y[b[i]]), times(u[a[i]], v[b[i]])))
        elif a != NULL:
            for i in range(start, stop):
                out[i] = plus(out[i], times(x[a[i]], y[b[i]]))
        elif left_stride == 1 and right_stride == 0:
            add_row(out + start, y[0], x + start, stop - start)
        elif left_stride == 0 and right_stride == 1:
            add_row(out + start, x[0], y + start, stop - start)
        else:
            for i in range(start, stop):
                out[i] = plus(out[i], times(x[i * left_stride], y[i * right_stride]))


cdef int multiply_strided(
    Operation* op, value_t* out, value_t* left, value_t* right, i64 start, i64 stop, Gemm _
) noexcept nogil:
    """Write each value of `out` as a sum of products along the summed axis."""
    cdef i64 row, first, length, k, width = op.inner_count
    cdef bint in_runs = is_single(out[0]) and op.sum_count > LONGEST_RUN
    cdef i64 run = LONGEST_RUN if in_runs else op.sum_count
    cdef double[2 * STRIDED_SUMS] totals
    while start < stop:
        row = 0 if start < width else start // width
        first = start - row * width
        length = min(width - first, stop - start, STRIDED_SUMS)
        if in_runs:
            memset(totals, 0, 2 * length * sizeof(value_t))
        k = 0
        while k < op.sum_count:
            multiply_run(
                op, out + row * width, left + offset_at(op.left_outer, row),
                right + offset_at(op.right_outer, row), first, first + length,
                k, min(k + run, op.sum_count),
            )
            if in_runs:
                add_wide(totals, out + row * width + first, length)
            k += run
        if in_runs:
            narrow(out + row * width + first, totals, floats_in(length, out[0]))
        start += length
    return 0


cdef int find_nan(
    Operation* _op, value_t* out, value_t* _left, value_t* _right, i64 start, i64 stop, Gemm _
) noexcept nogil:
    cdef i64 i
    cdef double found = 0
    if value_t is not uint64_t and value_t is not uint32_t and value_t is not uint8_t:
        for i in range(start, stop):
            found += 1.0 if out[i] != out[i] else 0.0
    return found != 0
