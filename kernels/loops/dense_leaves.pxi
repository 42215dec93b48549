# The leaf that adds contiguous rows, and the reading of such rows.

cdef struct Rows:  # of a dense factor
    void* values
    Walk walk
    i64 last_ahead  # the last position whose row may be fetched early, or -1


cdef inline Rows rows_of(State* state, Leaf* leaf, Stream* factor) noexcept nogil:
    cdef Rows rows
    rows.values = state.values[factor.tensor]
    rows.walk = walk_of(state, factor)
    rows.last_ahead = -1
    if leaf.outer_level >= 0 and rows.walk.coordinate and leaf.fetches_ahead:
        rows.last_ahead = state.levels[leaf.outer_level].size - LOOK_AHEAD - 1
    return rows


cdef inline void fetch_ahead(Rows* rows, Outer* outer, i64 p, i64 size, value_t _) noexcept nogil:
    """The coordinates after a fiber's end are usually those of the fiber that runs next."""
    if p <= rows.last_ahead:
        p = index_at(outer.crd, p + LOOK_AHEAD)
        fetch_lines(<value_t*>rows.values + rows.walk.base + p * rows.walk.coordinate, size)


cdef inline bint is_outer_product(Outer* outer, Target* target, Rows* rows) noexcept nogil:
    """Whether a dense outer loop adds multiples of one row to the rows of one cell."""
    return (
        outer.crd.data == NULL and outer.factor_count == 1 and outer.start < outer.stop
        and not moves(target.key) and not moves(rows.walk)
    )


cdef inline void add_outer_product(
    Outer* outer, value_t fixed, value_t* out, i64 stride, value_t* row, i64 width
) noexcept nogil:
    """out[c * stride + j] += fixed * the outer factor at c * row[j]."""
    cdef value_t* scales = <value_t*>outer.first_values + outer.first.base
    cdef i64 c, first = 0, step = 32 // sizeof(value_t), scale_stride = outer.first.coordinate
    cdef value_t[128] kept  # a local copy, which no store to `out` can change
    cdef value_t scale
    cdef int r
    while width - first >= 4 * step:
        for r in range(4):
            store_pack(kept + r * step, load_pack(row + first + r * step))
        for c in range(outer.start, outer.stop):
            scale = times(fixed, scales[c * scale_stride])
            add_short_row(out + c * stride + first, scale, &kept[0], 4 * step)
        first += 4 * step
    if first < width:
        for c in range(outer.start, outer.stop):
            scale = times(fixed, scales[c * scale_stride])
            add_short_row(out + c * stride + first, scale, row + first, width - first)


cdef int rows_leaf(State* state, Leaf* leaf, value_t* _) noexcept nogil:
    """cell[key][offset + j] += s * row[j], or s * row[j] * other[j]."""
    cdef value_t fixed, scale
    cdef Outer outer
    open_outer(state, leaf, &outer, &fixed)
    cdef Target target = target_of(state, leaf)
    cdef Stream* factors = outer.factors + leaf.outer_count
    cdef Rows rows = rows_of(state, leaf, factors)
    cdef Rows others = rows_of(state, leaf, factors + leaf.inner_count - 1)
    cdef bint two = leaf.inner_count == 2, wide = is_wide(target.workspace, fixed)
    cdef value_t* out
    cdef value_t* row
    cdef value_t* other
    cdef i64 p, c, width = leaf.inner_extent, ahead = min(width * <i64>sizeof(value_t), 512)
    if (
        is_outer_product(&outer, &target, &rows) and not (two or wide)
        and width * outer.stop < 1 << 20
    ):
        out = target_at(state, &target, 0, 0, fixed)
        if out == NULL:
            return -1
        row = <value_t*>rows.values + rows.walk.base
        add_outer_product(&outer, fixed, out, target.offset.coordinate, row, width)
        return -worked(state, width * (outer.stop - outer.start))
    for p in range(outer.start, outer.stop):
        c = coordinate_at(&outer, p)
        fetch_ahead(&rows, &outer, p, ahead, fixed)
        scale = outer_product(state, &outer, fixed, c, p)
        out = target_at(state, &target, c, p, fixed)
        if out == NULL or worked(state, width):
            return -1
        row = <value_t*>rows.values + at(rows.walk, c, p)
        other = <value_t*>others.values + at(others.walk, c, p) if two else NULL
        if wide:
            add_wide_row(out, scale, row, other, width)
        elif two:
            add_row_product(out, scale, row, other, width)
        else:
            add_short_row(out, scale, row, width)
    return 0
