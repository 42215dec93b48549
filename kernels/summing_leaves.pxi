# The leaves whose inner loop multiplies a fiber by a dense row or by another fiber.

cdef enum:
    FIBERS_AT_ONCE = 128
    SHORT_FIBER = 32  # the sums of neighbours overlap, so that one running sum is enough
    SEARCH_RATIO = 24  # searching a fiber beats probing with it when it is this much longer


cdef inline value_t sum_with_dense(
    int32_t* crd, value_t* values, i64 start, i64 stop, value_t* dense, i64 stride
) noexcept nogil:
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
    int32_t* crd, value_t* values, i64 start, i64 stop, value_t* dense, i64 stride
) noexcept nogil:
    cdef i64 middle = start + (stop - start) // 2
    if stop - start <= SUM_BLOCK:
        return sum_short_fiber(crd, values, start, stop, dense, stride)
    return plus(
        sum_long_fiber(crd, values, start, middle, dense, stride),
        sum_long_fiber(crd, values, middle, stop, dense, stride),
    )


cdef i64 sum_fibers(
    int32_t* pos, i64 fibers, int32_t* crd, value_t* values, value_t* dense, value_t scale,
    value_t* out, i64 room,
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
            total, q = sum_long_fiber(crd, values, q, stop, dense, 1), stop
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
            pos + start, stop - start, crd, values, dense, scale,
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
        if stop - start <= SUM_BLOCK:
            total = sum_short_fiber(crd, values, start, stop, weights, stride)
        else:
            total = sum_long_fiber(crd, values, start, stop, weights, stride)
        total = times(outer_product(state, &outer, fixed, c, p), total)
        if add_to_target(state, &target, c, p, total) or worked(state, stop - start):
            return -1
    return 0


cdef int scale_leaf(State* state, Leaf* leaf, value_t* _) noexcept nogil:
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
    cdef i64 p, c, q, fiber, start, stop, stride = last.inner_coordinate
    for p in range(outer.start, outer.stop):
        c = coordinate_at(&outer, p)
        fiber = at(parent, c, p)
        start, stop = index_at(pos, fiber), index_at(pos, fiber + 1)
        if start == stop:
            continue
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
    return 0


cdef inline uint64_t probe_eight(uint8_t* present, int32_t* crd) noexcept nogil:
    return (
        present[crd[0]] + 2 * present[crd[1]] + 4 * (present[crd[2]] + 2 * present[crd[3]])
        + 16 * (present[crd[4]] + 2 * present[crd[5]] + 4 * (present[crd[6]] + 2 * present[crd[7]]))
    )


cdef inline bint sum_by_probing(
    Level* level, i64 start, i64 stop, value_t* values, Level* probed, value_t* others,
    value_t* total,
) noexcept nogil:
    # Hits are noted as bits, without a branch, since whether a probe hits cannot be predicted.
    cdef int32_t* crd
    cdef int32_t* table = probed.table
    cdef uint8_t* present = probed.present
    cdef uint64_t hits, found = 0
    cdef i64 length, q
    cdef value_t result = 0
    others += probed.table_start
    while start < stop:
        crd = <int32_t*>level.crd.data + start
        length = min(stop - start, 64)
        hits = q = 0
        if start + length + 7 <= level.size:  # the last eight may then run into the next fiber
            while q < length:
                hits |= probe_eight(present, crd + q) << q
                prefetch(values + start + q)
                q += 8
            hits &= ~<uint64_t>0 >> (64 - length)
        else:
            for q in range(length):
                hits |= <uint64_t>present[crd[q]] << q
        found |= hits
        while hits:
            q = lowest_bit(hits)
            hits &= hits - 1
            result = plus(result, times(values[start + q], others[table[crd[q]]]))
        start += length
    total[0] = result
    return found != 0


cdef inline bint sum_by_searching(
    int32_t* crd, i64 start, i64 stop, value_t* values,
    int32_t* sought, i64 first, i64 last, value_t* others, value_t* total,
) noexcept nogil:
    # Four searches of the whole fiber go in step, so that their loads overlap.
    cdef i64[4] low, place
    cdef i64 length, half
    cdef int n
    cdef bint found = False
    cdef value_t result = 0
    while first <= last:
        for n in range(4):
            place[n] = min(first + n, last)
            low[n] = start
        length = stop - start
        while length > 1:
            half = length >> 1
            for n in range(4):
                low[n] += half & -<i64>(crd[low[n] + half] <= sought[place[n]])
            length -= half
        for n in range(4):
            if crd[low[n]] == sought[place[n]] and first + n <= last:
                result = plus(result, times(values[low[n]], others[place[n]]))
                found = True
        first += 4
    total[0] = result
    return found


cdef int probe_leaf(State* state, Leaf* leaf, value_t* _) noexcept nogil:
    cdef value_t fixed, total
    cdef Outer outer
    open_outer(state, leaf, &outer, &fixed)
    cdef Target target = target_of(state, leaf)
    cdef Stream* factors = outer.factors + leaf.outer_count
    cdef Level* level = state.levels + leaf.inner_level
    cdef Level* probed = state.levels + leaf.probed_level
    cdef Indices pos = level.pos
    cdef value_t* values = <value_t*>state.values[factors[0].tensor]
    cdef value_t* others = <value_t*>state.values[factors[1].tensor]
    cdef Walk parent = walk_of(state, leaf.streams + INNER_PARENT)
    cdef int32_t* crd = <int32_t*>level.crd.data
    cdef int32_t* probed_crd = <int32_t*>probed.crd.data
    cdef i64 p, c, start, stop, fiber = walk_of(state, leaf.streams + PROBED_PARENT).base
    cdef i64 first = index_at(probed.pos, fiber), end = index_at(probed.pos, fiber + 1)
    cdef bint found
    if first == end:
        return 0
    # Every way of summing takes the products in rising order, so all give the same bits.
    for p in range(outer.start, outer.stop):
        c = coordinate_at(&outer, p)
        fiber = at(parent, c, p)
        start, stop = index_at(pos, fiber), index_at(pos, fiber + 1)
        if p + 2 < outer.stop:
            prefetch(crd + index_at(pos, at(parent, coordinate_at(&outer, p + 2), p + 2)))
        if stop - start > SEARCH_RATIO * (end - first):
            found = sum_by_searching(
                crd, start, stop, values, probed_crd, first, end - 1, others, &total
            )
        elif table_ready(probed, first, end, stop - start):
            found = sum_by_probing(level, start, stop, values, probed, others, &total)
        else:
            found = sum_by_searching(
                probed_crd, first, end, others, crd, start, stop - 1, values, &total
            )
        if found:
            total = times(outer_product(state, &outer, fixed, c, p), total)
            if add_to_target(state, &target, c, p, total):
                return -1
        if worked(state, stop - start + 4):
            return -1
    return 0
