# The MATRICES operation: products by BLAS or, where they are small or thin, by our own loops.

cdef enum:
    SMALLEST_BLAS_CALL = 600  # multiplies; below this the call costs more than it saves
    DEEPEST_BLAS_PRODUCT = LONGEST_RUN * LONGEST_RUN // 2  # terms; the runs' sums are a run too
    PANEL_TOTALS = 1 << 13  # doubles, on the stack
    PANEL_COLUMNS = 64
    NARROW_SIDE = 72  # more rows and columns than these repay BLAS's copy of the factors
    SMALL_SIDE = 100  # unless the sums are short too
    SMALLEST_AVX512_FACTOR = 1500  # values; for AVX-512, OpenBLAS does not copy small ones

cdef struct Matrices:  # a row of `Operation.blocks`
    i64 m, n, k
    i64 left, right, out  # offsets
    i64 left_leading, right_leading, out_leading
    i64 left_transposed, right_transposed, adds


cdef void multiply_small_matrices(
    Matrices* shape, value_t* out, value_t* left, value_t* right
) noexcept nogil:
    """Write or add left right to `out`. The pointers have had their offsets."""
    cdef i64 m = shape.m, n = shape.n, k = shape.k, i, j, s
    cdef i64 left_row = 1 if shape.left_transposed else shape.left_leading
    cdef i64 left_sum = shape.left_leading if shape.left_transposed else 1
    cdef i64 right_sum = 1 if shape.right_transposed else shape.right_leading
    cdef i64 right_column = shape.right_leading if shape.right_transposed else 1
    cdef value_t total
    cdef value_t* row
    if n == 1 and shape.out_leading == 1 and left_row == 1 and m > 1:
        # A column is the row of the transposed product.
        m, n, left, right = 1, m, right, left
        left_sum, right_sum, right_column = right_sum, left_sum, 1
    for i in range(m):
        row = out + i * shape.out_leading
        if left_sum == 1 and right_sum == 1 and (k > 4 or right_column != 1):
            for j in range(n):
                total = dot(left + i * left_row, right + j * right_column, k)
                row[j] = plus(row[j], total) if shape.adds else total
        elif right_column == 1 and n > 1 and not (shape.adds and is_single(out[0])):
            if not shape.adds:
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
                row[j] = plus(row[j], total) if shape.adds else total


cdef void multiply_by_blas(
    Matrices* shape, value_t* out, value_t* left, value_t* right, Gemm gemm
) noexcept nogil:
    """As `multiply_small_matrices`. Some of BLAS's kernels take all of a call's terms as one
    running sum, so in single precision each run of them is a call that adds to `out`."""
    cdef int m = <int>shape.m, n = <int>shape.n, depth, out_leading = <int>shape.out_leading
    cdef int left_leading = <int>shape.left_leading, right_leading = <int>shape.right_leading
    cdef value_t one = 1, kept = 1 if shape.adds else 0
    cdef char left_form = b"T" if shape.left_transposed else b"N"
    cdef char right_form = b"T" if shape.right_transposed else b"N"
    cdef i64 k = 0
    while k < shape.k:
        depth = <int>(min(shape.k - k, LONGEST_RUN) if is_single(one) else shape.k)
        # BLAS reads rows as columns, so it computes the transposed product.
        gemm(
            &right_form, &left_form, &n, &m, &depth, &one,
            right + (k if shape.right_transposed else k * right_leading), &right_leading,
            left + (k * left_leading if shape.left_transposed else k), &left_leading,
            &kept, out, &out_leading,
        )
        k, kept = k + depth, one


cdef inline void multiply_whole(
    Matrices* shape, value_t* out, value_t* left, value_t* right, Gemm gemm
) noexcept nogil:
    out, left, right = out + shape.out, left + shape.left, right + shape.right
    if gemm == NULL:
        multiply_small_matrices(shape, out, left, right)
    else:
        multiply_by_blas(shape, out, left, right, gemm)


cdef inline Matrices part_of(Matrices* whole, i64 i, i64 j, i64 k) noexcept nogil:
    """What is left of a product from row `i`, column `j` and term `k` on."""
    cdef Matrices part = whole[0]
    part.m, part.n, part.k = whole.m - i, whole.n - j, whole.k - k
    part.left += k * part.left_leading + i if part.left_transposed else i * part.left_leading + k
    if part.right_transposed:
        part.right += j * part.right_leading + k
    else:
        part.right += k * part.right_leading + j
    part.out += i * part.out_leading + j
    return part


cdef void multiply_in_panels(
    Matrices* whole, i64 depth, value_t* out, value_t* left, value_t* right, Gemm gemm
) noexcept nogil:
    """For each panel of `out`, add up the products of `depth` terms in double precision."""
    cdef double[PANEL_TOTALS] totals
    cdef value_t* wide = <value_t*><void*>totals
    cdef i64 cells = sizeof(totals) // (2 * sizeof(value_t)), panel, stretch, row
    cdef i64 columns = min(whole.n, max(cells // whole.m, PANEL_COLUMNS)), rows = cells // columns
    cdef i64 across = (whole.n + columns - 1) // columns
    cdef Matrices part = whole[0]
    for panel in range((whole.m + rows - 1) // rows * across):
        memset(totals, 0, 2 * min(rows, whole.m) * columns * sizeof(value_t))
        for stretch in range((whole.k + depth - 1) // depth):
            part = part_of(whole, panel // across * rows, panel % across * columns, stretch * depth)
            part.m, part.n, part.k = min(part.m, rows), min(part.n, columns), min(part.k, depth)
            for row in range(part.m if whole.adds and not stretch else 0):
                add_wide(wide + 2 * row * columns, out + part.out + row * part.out_leading, part.n)
            part.adds = False
            multiply_whole(&part, out, left, right, gemm)
            for row in range(part.m):
                add_wide(wide + 2 * row * columns, out + part.out + row * part.out_leading, part.n)
        for row in range(part.m):
            narrow(
                out + part.out + row * part.out_leading, wide + 2 * row * columns,
                floats_in(part.n, out[0]),
            )


cdef inline bint suits_blas(Matrices* shape) noexcept nogil:
    cdef i64 leading = shape.left_leading | shape.right_leading | shape.out_leading
    return (
        min(shape.m, shape.n) > 1 and shape.m * shape.n * shape.k >= SMALLEST_BLAS_CALL
        and not (shape.m | shape.n | shape.k | leading) >> 31
    )


cdef inline bint multiplied_in_place(
    Matrices* shape, double* out, double* left, double* right
) noexcept nogil:
    """False where BLAS is quicker, although it copies the factors first."""
    cdef i64 m = shape.m, n = shape.n, k = shape.k, side = min(m, n)
    cdef i64 deepest = 2 * CORNER_TERMS if m <= n else SMALL_SIDE
    cdef Strided c = Strided(out + shape.out, shape.out_leading, 1)
    cdef Strided a = Strided(left + shape.left, shape.left_leading, 1)
    cdef Strided b = Strided(right + shape.right, shape.right_leading, 1)
    a, b = turned(a, shape.left_transposed), turned(b, shape.right_transposed)
    if not HAS_CORNERS or side < 2 or not k or (side > NARROW_SIDE and max(side, k) > SMALL_SIDE):
        return False
    if WIDE_LANES == 8 and (max(m, n) * k < SMALLEST_AVX512_FACTOR or k < 4 * WIDE_LANES):
        return False
    if b.column == 1 and n >= WIDE_LANES and (side <= NARROW_SIDE // 2 or k <= deepest):
        multiply_in_corners(c, a, b, m, n, k, shape.adds)
    elif a.column != 1 or b.row != 1 or k < 3 * WIDE_LANES:
        return False
    elif m > n:
        multiply_in_dots(c, a, turned(b, True), m, n, k, shape.adds)
    else:
        multiply_in_dots(turned(c, True), turned(b, True), a, n, m, k, shape.adds)
    return True


cdef int multiply_matrices(
    Operation* op, value_t* out, value_t* left, value_t* right, i64 start, i64 stop, Gemm blas
) noexcept nogil:
    """Write or add the products [start, stop) of `op.blocks` to `out`."""
    cdef Matrices* shape
    cdef Gemm gemm
    cdef i64 number, deepest
    cdef bint dots
    for number in range(start, stop):
        shape = <Matrices*>op.blocks + number
        if value_t is double:
            if multiplied_in_place(shape, out, left, right):
                continue
        dots = shape.right_transposed and not shape.left_transposed  # which go in blocks anyway
        gemm = blas if suits_blas(shape) else <Gemm>NULL
        deepest = DEEPEST_BLAS_PRODUCT if gemm != NULL else shape.k if dots else LONGEST_RUN
        if is_single(out[0]) and shape.k > deepest:
            multiply_in_panels(shape, deepest, out, left, right, gemm)
        else:
            multiply_whole(shape, out, left, right, gemm)
    return 0
