# The leaf that sums the products of two fibers where both have entries.
#
# A first run may note where they meet, so that later ones need not look. For each pair of fibers
# that is their number of hits, then each hit's two positions in them, in 16 bits each.

cdef enum:
    SEARCH_RATIO = 24  # searching a fiber beats probing with it when it is this much longer
    LONGEST_NOTED_FIBER = 1 << 16


cdef inline uint64_t probe_eight(uint8_t* present, int32_t* crd) noexcept nogil:
    return (
        present[crd[0]] + 2 * present[crd[1]] + 4 * (present[crd[2]] + 2 * present[crd[3]])
        + 16 * (present[crd[4]] + 2 * present[crd[5]] + 4 * (present[crd[6]] + 2 * present[crd[7]]))
    )


cdef inline i64 sum_by_probing(
    Level* level, i64 start, i64 stop, value_t* values, Level* probed, value_t* others,
    value_t* total, uint32_t* notes,
) noexcept nogil:
    """Write the sum to `total` and the hits to `notes`, unless NULL. Gives their number."""
    # Hits are noted as bits, without a branch, since whether a probe hits cannot be predicted.
    cdef int32_t* crd
    cdef int32_t* table = probed.table
    cdef uint8_t* present = probed.present
    cdef uint64_t hits
    cdef i64 length, q, first = start, found = 0
    cdef Total result = Total(0, 0, 0)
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
        while hits:
            q = lowest_bit(hits)
            hits &= hits - 1
            result = add_term(result, times(values[start + q], others[table[crd[q]]]))
            if notes != NULL:
                notes[found] = <uint32_t>(start + q - first) | <uint32_t>table[crd[q]] << 16
            found += 1
        start += length
    store_total(total, result)
    return found


cdef inline i64 sum_by_searching(
    int32_t* crd, i64 start, i64 stop, value_t* values,
    int32_t* sought, i64 first, i64 last, value_t* others, value_t* total, uint32_t* notes,
    int shift,
) noexcept nogil:
    """`shift` is that of the searched fiber's positions in the notes."""
    # Four searches of the whole fiber go in step, so that their loads overlap.
    cdef i64[4] low, place
    cdef i64 length, half, origin = first, found = 0
    cdef int n
    cdef Total result = Total(0, 0, 0)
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
                result = add_term(result, times(values[low[n]], others[place[n]]))
                if notes != NULL:
                    notes[found] = (
                        <uint32_t>(low[n] - start) << shift
                        | <uint32_t>(place[n] - origin) << (16 - shift)
                    )
                found += 1
        first += 4
    store_total(total, result)
    return found


cdef inline i64 sum_as_noted(
    Hits* hits, value_t* values, value_t* others, value_t* total
) noexcept nogil:
    """As `sum_by_probing`, by the next pair's notes in `hits`, which it steps past."""
    cdef uint32_t* notes = hits.notes + hits.count + 1
    cdef i64 hit, found = hits.notes[hits.count]
    cdef Total result = Total(0, 0, 0)
    ensure(hits.count + found < hits.capacity)
    for hit in range(found):
        result = add_term(result, times(values[notes[hit] & 0xFFFF], others[notes[hit] >> 16]))
        keep_scalar()
    hits.count += found + 1
    store_total(total, result)
    return found


cdef uint32_t* room_for_hits(Hits* hits, i64 most) noexcept nogil:
    """Where the next hits go. Past the allowance, or the memory, all noting is given up."""
    cdef i64 needed = hits.count + most + 1, capacity = min(2 * needed, hits.allowance)
    cdef void* moved = NULL
    if needed > min(hits.capacity, hits.allowance):
        if needed <= capacity:
            moved = realloc(hits.notes, 4 * capacity)
        if moved == NULL:
            hits.allowance = 0
            return NULL
        hits.notes, hits.capacity = <uint32_t*>moved, capacity
    return hits.notes + hits.count + 1


cdef int probe_leaf(State* state, Leaf* leaf, value_t* _) noexcept nogil:
    """cell[key][offset] += s * the sum of fiber[j] * probed[j], if the fibers meet.

    Also writes the probed level's table and spread, and writes or follows `state.hits`.
    """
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
    cdef i64 found
    cdef Hits* hits = &state.hits
    cdef uint32_t* notes
    cdef bint notable, is_spread
    if first == end:
        return 0
    cdef Spread spread = spread_of(probed, first, end)
    # But for a spread, every way of summing takes the products in rising order, and so gives the
    # same bits.
    for p in range(outer.start, outer.stop):
        c = coordinate_at(&outer, p)
        fiber = at(parent, c, p)
        start, stop = index_at(pos, fiber), index_at(pos, fiber + 1)
        is_spread = meets_often(&spread, crd, start, stop)
        if is_spread:
            if not spread.is_written and write_spread(state, &spread, others):
                return -1
            total = sum_with_spread(<value_t*>probed.spread, crd, values, start, stop)
        notable = not is_spread and max(stop - start, end - first) <= LONGEST_NOTED_FIBER
        if is_spread and shows_a_meeting(total):
            found = 1
        elif notable and hits.known:
            found = sum_as_noted(hits, values + start, others + first, &total)
        else:
            notes = NULL
            if notable and hits.allowance:
                notes = room_for_hits(hits, min(stop - start, end - first))
            if p + 2 < outer.stop:
                prefetch(crd + index_at(pos, at(parent, coordinate_at(&outer, p + 2), p + 2)))
            if stop - start > SEARCH_RATIO * (end - first):
                found = sum_by_searching(
                    crd, start, stop, values, probed_crd, first, end - 1, others, &total, notes, 0
                )
            elif table_ready(probed, first, end, stop - start):
                found = sum_by_probing(level, start, stop, values, probed, others, &total, notes)
            else:
                found = sum_by_searching(
                    probed_crd, first, end, others, crd, start, stop - 1, values, &total, notes, 16
                )
            if notes != NULL:
                hits.notes[hits.count] = <uint32_t>found
                hits.count += found + 1
        if found:
            total = times(outer_product(state, &outer, fixed, c, p), total)
            if add_to_target(state, &target, c, p, total):
                return -1
        if worked(state, stop - start + 4):
            return -1
    clear_spread(&spread, fixed)
    return 0
