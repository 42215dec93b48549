# The leaves whose inner loop multiplies a fiber by a dense row.

cdef enum:
    FIBERS_AT_ONCE = 128
    SHORT_FIBER = 32  # the sums of neighbours overlap, so that one running sum is enough


cdef inline value_t sum_with_dense(
    int32_t* crd, value_t* values, i64 start, i64 stop, value_t* dense, i64 stride
) noexcept nogil:
    """The sum of values[q] * dense[crd[q] * stride]."""
    cdef value_t total = 0, other = 0
    while start + 1 < stop:
        total = plus(total, times(values[start], dense[crd[start] * stride]))
        other = plus(other, times(values[start + 1], dense[crd[start + 1] * stride]))
        start += 2
        keep_scalar()
    if start < stop:
        total = plus(total, times(values[start], dense[crd[start] * stride]))
    return plus(total, other)


cdef inline value_t sum_short_fiber(
    int32_t* crd, value_t* values, i64 start, i64 stop, value_t* dense, i64 stride
) noexcept nogil:
    """Without `dense`, the values alone."""
    cdef value_t total = 0
    cdef i64 q
    if dense == NULL:
        for q in range(start, stop):
            total = plus(total, values[q])
        return total
    if stride == 1:
        return sum_with_dense(crd, values, start, stop, dense, 1)
    return sum_with_dense(crd, values, start, stop, dense, stride)


cdef value_t sum_long_fiber(
    State* state, int32_t* crd, value_t* values, i64 start, i64 stop, value_t* dense, i64 stride
) noexcept nogil:
    """If the nest must stop, the sum is cut short, and the caller's `worked` then says so."""
    cdef i64 middle = start + (stop - start) // 2
    if stop - start <= LONGEST_RUN:
        return sum_short_fiber(crd, values, start, stop, dense, stride)
    if stop - start > 16 * STRETCH and should_stop(state):
        return 0
    return plus(
        sum_long_fiber(state, crd, values, start, middle, dense, stride),
        sum_long_fiber(state, crd, values, middle, stop, dense, stride),
    )


cdef i64 sum_fibers(
    State* state, int32_t* pos, i64 fibers, int32_t* crd, value_t* values, value_t* dense,
    value_t scale, value_t* out, i64 room,
) noexcept nogil:
    """The sums of adjacent fibers, but for the empty ones. Gives their number."""
    cdef i64 fiber, stop, q = pos[0], count = 0
    cdef value_t total
    for fiber in range(fibers):
        stop = pos[fiber + 1]
        if q == stop or count == room:
            continue
        total = 0
        if stop - q > SHORT_FIBER:
            total, q = sum_long_fiber(state, crd, values, q, stop, dense, 1), stop
        while q < stop:
            total = plus(total, times(values[q], dense[crd[q]]))
            q += 1
            keep_scalar()
        out[count] = times(scale, total)
        count += 1
    return count


cdef int append_sums(
    State* state, Outer* outer, Target* target, int32_t* pos, int32_t* crd, value_t* values,
    value_t* dense, value_t scale,
) noexcept nogil:
    """A matrix times a vector, whose rows are too short to bear a leaf's general steps."""
    cdef Workspace* workspace = target.workspace
    cdef i64 p, start, stop, count, entry
    start = outer.start
    while start < outer.stop:
        stop = min(start + FIBERS_AT_ONCE, outer.stop)
        if not workspace.borrowed and room_for(state, workspace, stop - start, scale) == NULL:
            return -1
        entry = workspace.count
        count = sum_fibers(
            state, pos + start, stop - start, crd, values, dense, scale,
            <value_t*>workspace.cells + entry, workspace.capacity - entry,
        )
        workspace.count += count
        if workspace.keys != NULL:
            for p in range(start, stop):
                if pos[p] < pos[p + 1]:
                    workspace.keys[entry] = at(target.key, coordinate_at(outer, p), p)
                    entry += 1
        if worked(state, pos[stop] - pos[start] + FIBERS_AT_ONCE):
            return -1
        start = stop
    return 0


cdef int gather_leaf(State* state, Leaf* leaf, value_t* _) noexcept nogil:
    """cell[key][offset] += s * the sum of fiber[j], or of fiber[j] * row[j]."""
    cdef value_t fixed, total
    cdef Outer outer
    open_outer(state, leaf, &outer, &fixed)
    cdef Target target = target_of(state, leaf)
    cdef Stream* factors = outer.factors + leaf.outer_count
    cdef Stream* last = factors + leaf.inner_count - 1
    cdef Indices pos = state.levels[leaf.inner_level].pos
    cdef int32_t* crd = <int32_t*>state.levels[leaf.inner_level].crd.data
    cdef value_t* values = <value_t*>state.values[factors.tensor]
    cdef value_t* dense = <value_t*>state.values[last.tensor]
    cdef Walk parent = walk_of(state, leaf.streams + INNER_PARENT), row = walk_of(state, last)
    cdef value_t* weights
    cdef i64 p, c, fiber, start, stop, stride = last.inner_coordinate
    cdef bint adjacent = parent.position + parent.coordinate == 1 and (
        parent.position or outer.crd.data == NULL
    )
    if (
        adjacent and appends_each(&target) and not (pos.wide or outer.factor_count)
        and last != factors and stride == 1 and not moves(row)
    ):
        return append_sums(
            state, &outer, &target, <int32_t*>pos.data + parent.base, crd, values,
            dense + row.base, fixed,
        )
    for p in range(outer.start, outer.stop):
        c = coordinate_at(&outer, p)
        fiber = at(parent, c, p)
        start, stop = index_at(pos, fiber), index_at(pos, fiber + 1)
        if start == stop:
            continue
        weights = NULL if last == factors else dense + at(row, c, p)
        if stop - start <= LONGEST_RUN:
            total = sum_short_fiber(crd, values, start, stop, weights, stride)
        else:
            total = sum_long_fiber(state, crd, values, start, stop, weights, stride)
        total = times(outer_product(state, &outer, fixed, c, p), total)
        if add_to_target(state, &target, c, p, total) or worked(state, stop - start):
            return -1
    return 0


cdef int scale_leaf(State* state, Leaf* leaf, value_t* _) noexcept nogil:
    """Append s * fiber[j], or s * fiber[j] * row[j], at key + j."""
    cdef value_t fixed, scale
    cdef Outer outer
    open_outer(state, leaf, &outer, &fixed)
    cdef Workspace* workspace = state.workspaces + leaf.workspace
    cdef Stream* factors = outer.factors + leaf.outer_count
    cdef Stream* last = factors + leaf.inner_count - 1
    cdef Indices pos = state.levels[leaf.inner_level].pos
    cdef int32_t* crd = <int32_t*>state.levels[leaf.inner_level].crd.data
    cdef value_t* values = <value_t*>state.values[factors.tensor]
    cdef value_t* dense = <value_t*>state.values[last.tensor]
    cdef Walk parent = walk_of(state, leaf.streams + INNER_PARENT), row = walk_of(state, last)
    cdef Walk key = walk_of(state, leaf.streams + KEY)
    cdef value_t* weights
    cdef value_t* out
    cdef i64 p, c, q, fiber, start, stop, end, stride = last.inner_coordinate
    for p in range(outer.start, outer.stop):
        c = coordinate_at(&outer, p)
        fiber = at(parent, c, p)
        start, end = index_at(pos, fiber), index_at(pos, fiber + 1)
        while start < end:
            stop = min(start + STRETCH, end)
            scale = outer_product(state, &outer, fixed, c, p)
            out = room_for(state, workspace, stop - start, scale)
            if out == NULL:
                return -1
            if last == factors:
                for q in range(start, stop):
                    out[q - start] = times(scale, values[q])
            else:
                weights = dense + at(row, c, p)
                for q in range(start, stop):
                    out[q - start] = times(times(scale, values[q]), weights[crd[q] * stride])
            if workspace.keys != NULL:
                for q in range(start, stop):
                    workspace.keys[workspace.count + q - start] = at(key, c, p) + crd[q]
            workspace.count += stop - start
            if worked(state, stop - start):
                return -1
            start = stop
    return 0
