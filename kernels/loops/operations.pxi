# The operations of a tape, as `tape/spec.py` describes them. Each runs the part [start, stop) of
# its range and gives 0, but for `find_nan`.

cdef enum:
    BLOCK_FIELDS = 9
    LIST_LOOK_AHEAD = 48
    SMALLEST_BLAS_CALL = 600  # multiplies; below this the call costs more than it saves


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


cdef int multiply_listed(
    Operation* op, value_t* out, value_t* left, value_t* right, i64 start, i64 stop, Gemm _
) noexcept nogil:
    cdef int32_t* o = <int32_t*>op.out_inner.table.data
    cdef int32_t* a = <int32_t*>op.left_inner.table.data
    cdef int32_t* b = <int32_t*>op.right_inner.table.data
    cdef value_t scale = coefficient_of(op, out)
    cdef i64 i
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
    Operation* op, value_t* out, value_t* left, value_t* right, i64 start, i64 stop
) noexcept nogil:
    cdef int32_t* a = <int32_t*>op.left_inner.table.data
    cdef int32_t* b = <int32_t*>op.right_inner.table.data
    cdef i64 left_stride = op.left_inner.stride, right_stride = op.right_inner.stride
    cdef i64 i, k = 0
    cdef value_t* x
    cdef value_t* y
    cdef value_t* u
    cdef value_t* v
    memset(out + start, 0, (stop - start) * sizeof(value_t))
    while k < op.sum_count:
        x = left + offset_at(op.left_sum, k)
        y = right + offset_at(op.right_sum, k)
        k += 1
        if a != NULL and k < op.sum_count:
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
    cdef i64 row, first, length, width = op.inner_count
    while start < stop:
        row = 0 if start < width else start // width
        first = start - row * width
        length = min(width - first, stop - start, 1024)  # keeps the sums in the first cache
        multiply_run(
            op, out + row * width, left + offset_at(op.left_outer, row),
            right + offset_at(op.right_outer, row), first, first + length,
        )
        start += length
    return 0


cdef void multiply_small_matrices(
    Operation* op, i64* block, value_t* out, value_t* left, value_t* right
) noexcept nogil:
    cdef i64 m = block[0], n = block[1], k = block[2], i, j, s
    cdef i64 left_row = 1 if op.left_transposed else block[6]
    cdef i64 left_sum = block[6] if op.left_transposed else 1
    cdef i64 right_sum = 1 if op.right_transposed else block[7]
    cdef i64 right_column = block[7] if op.right_transposed else 1
    cdef value_t total
    cdef value_t* row
    if n == 1 and block[8] == 1 and left_row == 1 and m > 1:
        # A column is the row of the transposed product.
        m, n, left, right = 1, m, right, left
        left_sum, right_sum, right_column = right_sum, left_sum, 1
    for i in range(m):
        row = out + i * block[8]
        if left_sum == 1 and right_sum == 1 and (k > 4 or right_column != 1):
            for j in range(n):
                row[j] = dot(left + i * left_row, right + j * right_column, k)
        elif right_column == 1 and n > 1:
            memset(row, 0, n * sizeof(value_t))
            for s in range(0, k - 3, 4):
                add_four_rows(
                    row, left + i * left_row + s * left_sum, left_sum, right + s * right_sum,
                    right_sum, n,
                )
            for s in range(k & ~3, k):
                add_row(row, left[i * left_row + s * left_sum], right + s * right_sum, n)
        else:
            for j in range(n):
                total = 0
                for s in range(k):
                    total = plus(total, times(
                        left[i * left_row + s * left_sum], right[s * right_sum + j * right_column]
                    ))
                row[j] = total


cdef int multiply_matrices(
    Operation* op, value_t* out, value_t* left, value_t* right, i64 start, i64 stop, Gemm gemm
) noexcept nogil:
    cdef i64* block
    cdef i64 number
    cdef int[BLOCK_FIELDS] size
    cdef int field
    cdef value_t one = 1, nothing = 0
    cdef char left_form = b"T" if op.left_transposed else b"N"
    cdef char right_form = b"T" if op.right_transposed else b"N"
    for number in range(start, stop):
        block = op.blocks + BLOCK_FIELDS * number
        if (
            gemm == NULL
            or min(block[0], block[1]) == 1
            or block[0] * block[1] * block[2] < SMALLEST_BLAS_CALL
            or (block[0] | block[1] | block[2] | block[6] | block[7] | block[8]) >> 31
        ):
            multiply_small_matrices(op, block, out + block[5], left + block[3], right + block[4])
            continue
        for field in range(BLOCK_FIELDS):
            size[field] = <int>block[field]
        # BLAS reads rows as columns, so it computes the transposed product.
        gemm(
            &right_form, &left_form, &size[1], &size[0], &size[2], &one, right + block[4],
            &size[7], left + block[3], &size[6], &nothing, out + block[5], &size[8],
        )
    return 0


cdef int find_nan(
    Operation* _op, value_t* out, value_t* _left, value_t* _right, i64 start, i64 stop, Gemm _
) noexcept nogil:
    cdef i64 i
    cdef double found = 0
    if value_t is not uint64_t and value_t is not uint8_t:
        for i in range(start, stop):
            found += 1.0 if out[i] != out[i] else 0.0
    return found != 0
