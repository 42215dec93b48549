# The leaves for the products of two fibers, of which the driver is padded to octets and the other
# is spread out. They multiply whole octets, gaps and all.

cdef inline uint64_t load_eight(uint8_t* flags) noexcept nogil:
    cdef uint64_t eight
    memcpy(&eight, flags, 8)
    return eight


cdef inline value_t short_sum_of_octets(
    value_t* row, int32_t* crd, value_t* values, i64 start, i64 stop
) noexcept nogil:
    """The sum of values[8 * q + r] * row[crd[q] + r]."""
    cdef Pack first = zero_pack(), second = zero_pack()
    cdef value_t total = 0
    cdef i64 q, r, step = 32 // sizeof(value_t)
    if value_t is uint8_t:
        for q in range(start, stop):
            total = plus(total, short_dot(values + 8 * q, row + crd[q], 8))
        return total
    else:
        for q in range(start, stop):
            r = 0
            while r < 8:
                first = add_product(first, values + 8 * q + r, row + crd[q] + r)
                r += step
                if r < 8:
                    second = add_product(second, values + 8 * q + r, row + crd[q] + r)
                    r += step
        return pack_sum(pack_plus(first, second, total), total)


cdef value_t long_sum_of_octets(
    value_t* row, int32_t* crd, value_t* values, i64 start, i64 stop
) noexcept nogil:
    cdef i64 middle = (start + stop) // 2
    if stop - start <= LONGEST_RUN:
        return short_sum_of_octets(row, crd, values, start, stop)
    return plus(
        long_sum_of_octets(row, crd, values, start, middle),
        long_sum_of_octets(row, crd, values, middle, stop),
    )


cdef bint sum_where_both_are(
    Level* probed, int32_t* crd, value_t* values, uint8_t* present, i64 start, i64 stop,
    value_t* total,
) noexcept nogil:
    """Write the sum without the gaps to `total`, and say whether the fibers meet."""
    cdef value_t* row = <value_t*>probed.spread
    cdef Total result = Total(0, 0, 0)
    cdef uint64_t both
    cdef i64 q, r
    cdef bint meet = False
    for q in range(start, stop):
        both = load_eight(present + 8 * q) & load_eight(probed.present + crd[q])
        meet |= both != 0
        for r in range(8 if both else 0):
            if present[8 * q + r] & probed.present[crd[q] + r]:
                result = add_term(result, times(values[8 * q + r], row[crd[q] + r]))
    store_total(total, result)
    return meet


cdef int octet_dot_leaf(State* state, Leaf* leaf, value_t* _) noexcept nogil:
    """As `probe_leaf`, without notes. Reads `leaf.present` too."""
    cdef value_t fixed, total, exact
    cdef Outer outer
    open_outer(state, leaf, &outer, &fixed)
    cdef Target target = target_of(state, leaf)
    cdef Stream* factors = outer.factors + leaf.outer_count
    cdef Level* probed = state.levels + leaf.probed_level
    cdef Indices pos = state.levels[leaf.inner_level].pos
    cdef int32_t* crd = <int32_t*>state.levels[leaf.inner_level].crd.data
    cdef value_t* values = <value_t*>state.values[factors[0].tensor]
    cdef Walk parent = walk_of(state, leaf.streams + INNER_PARENT)
    cdef i64 p, c, start, stop, fiber = walk_of(state, leaf.streams + PROBED_PARENT).base
    cdef i64 first = index_at(probed.pos, fiber), end = index_at(probed.pos, fiber + 1)
    if first == end or outer.start >= outer.stop:
        return 0
    cdef Spread spread = spread_of(probed, first, end)
    if write_spread(state, &spread, <value_t*>state.values[factors[1].tensor]):
        return -1
    cdef value_t* row = <value_t*>probed.spread
    for p in range(outer.start, outer.stop):
        c = coordinate_at(&outer, p)
        fiber = at(parent, c, p)
        start, stop = index_at(pos, fiber), index_at(pos, fiber + 1)
        if start == stop:
            continue
        if worked(state, 4 * (stop - start)):
            return -1
        if stop - start <= LONGEST_RUN:
            total = short_sum_of_octets(row, crd, values, start, stop)
        else:
            total = long_sum_of_octets(row, crd, values, start, stop)
        if not shows_a_meeting(total):
            table_ready(probed, first, end, end - first)
            if not sum_where_both_are(probed, crd, values, leaf.present, start, stop, &exact):
                continue
            total = exact
        total = times(outer_product(state, &outer, fixed, c, p), total)
        if add_to_target(state, &target, c, p, total):
            return -1
    clear_spread(&spread, fixed)
    return -worked(state, end - first)


cdef inline void multiply_octets(
    value_t* out, value_t* a, value_t* b, uint64_t both
) noexcept nogil:
    """out[r] = a[r] * b[r] where byte r of `both` is 1, and zero elsewhere."""
    cdef uint8_t[8] meet
    cdef int r
    if value_t is double:
        store_pack(out, doubles_where(pack_times(load_pack(a), load_pack(b), a[0]), both, 0))
        a, b = a + 4, b + 4
        store_pack(out + 4, doubles_where(pack_times(load_pack(a), load_pack(b), a[0]), both, 1))
    elif value_t is float:
        store_pack(out, floats_where(floats_times(load_pack(a), load_pack(b)), both))
    else:
        memcpy(meet, &both, 8)
        for r in range(8):
            out[r] = 0
            if meet[r]:
                out[r] = times(a[r], b[r])


cdef inline uint64_t add_masked_octets(
    value_t* cells, value_t scale, int32_t* crd, value_t* values, uint8_t* present, i64 count,
    value_t* row, uint8_t* marks, bint wide, bint finite,
) noexcept nogil:
    """Gives 0 unless the fibers meet. A scale that is not `finite` would turn gaps into NaN."""
    cdef value_t[8] products
    cdef uint64_t both, met = 0
    cdef i64 q, d
    for q in range(count):
        d = crd[q]
        both = load_eight(present + 8 * q) & load_eight(marks + d)
        met |= both
        multiply_octets(&products[0], values + 8 * q, row + d, both)
        if finite:
            add_octet(cells + (d << wide), scale, &products[0], wide)
        else:
            add_present(cells + (d << wide), scale, &products[0], <uint8_t*>&both, wide)
    return met


cdef inline void mark_spread(Spread* spread, uint8_t mark) noexcept nogil:
    cdef int32_t* crd = <int32_t*>spread.level.crd.data
    cdef uint8_t* present = spread.level.present
    cdef i64 q
    if not mark and spread.is_close:
        memset(present + spread.low, 0, spread.high - spread.low + 1)
        return
    for q in range(spread.first, spread.end):
        present[crd[q]] = mark


cdef int masked_octet_leaf(State* state, Leaf* leaf, value_t* _) noexcept nogil:
    """cell[key + j] += s * fiber[j] * probed[j], where both have entries. Reads `leaf.present`.

    Also writes the probed level's spread and `present`.
    """
    cdef value_t fixed, scale
    cdef Outer outer
    open_outer(state, leaf, &outer, &fixed)
    cdef Workspace* workspace = state.workspaces + leaf.workspace
    cdef Stream* factors = outer.factors + leaf.outer_count
    cdef Level* probed = state.levels + leaf.probed_level
    cdef Indices pos = state.levels[leaf.inner_level].pos
    cdef int32_t* crd = <int32_t*>state.levels[leaf.inner_level].crd.data
    cdef value_t* values = <value_t*>state.values[factors[0].tensor]
    cdef Walk parent = walk_of(state, leaf.streams + INNER_PARENT)
    cdef Walk key = walk_of(state, leaf.streams + KEY)
    cdef i64 p, c, q, start, stop, fiber = walk_of(state, leaf.streams + PROBED_PARENT).base
    cdef i64 first = index_at(probed.pos, fiber), end = index_at(probed.pos, fiber + 1)
    if first == end or outer.start >= outer.stop:
        return 0
    cdef Spread spread = spread_of(probed, first, end)
    if write_spread(state, &spread, <value_t*>state.values[factors[1].tensor]):
        return -1
    mark_spread(&spread, 1)
    cdef value_t* row = <value_t*>probed.spread
    cdef value_t* cells
    cdef uint8_t* present = leaf.present
    cdef uint8_t* marks = probed.present
    cdef uint8_t* flags
    cdef uint64_t both, met = 0
    cdef bint known = workspace.drained != NULL, wide = is_wide(workspace, fixed)
    for p in range(outer.start, outer.stop):
        c = coordinate_at(&outer, p)
        fiber = at(parent, c, p)
        start, stop = index_at(pos, fiber), index_at(pos, fiber + 1)
        if start == stop:
            continue
        scale = outer_product(state, &outer, fixed, c, p)
        cells = value_in(workspace, at(key, c, p), scale)
        flags = workspace.flags + at(key, c, p)
        ensure(at(key, c, p) + crd[stop - 1] < workspace.key_count)
        if is_finite(scale):
            met |= add_masked_octets(
                cells, scale, crd + start, values + 8 * start, present + 8 * start, stop - start,
                row, marks, wide, True,
            )
        else:
            met |= add_masked_octets(
                cells, scale, crd + start, values + 8 * start, present + 8 * start, stop - start,
                row, marks, wide, False,
            )
        for q in range(start, start if known else stop):
            both = load_eight(present + 8 * q) & load_eight(marks + crd[q])
            both |= load_eight(flags + crd[q])
            memcpy(flags + crd[q], &both, 8)
        if worked(state, 4 * (stop - start)):
            return -1
    mark_spread(&spread, 0)
    clear_spread(&spread, fixed)
    workspace.count |= met != 0
    return -worked(state, end - first)
