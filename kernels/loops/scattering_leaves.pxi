# The leaves that add scaled fibers to a dense workspace and flag the keys that they touch.

cdef inline void scatter_flagged(
    value_t* cells, uint8_t* flags, i64 stride, value_t scale, int32_t* crd, value_t* values,
    i64 q, i64 stop, bint flagging,
) noexcept nogil:
    """cells[crd[q] * stride] += scale * values[q] up to `stop`; with `flagging`, flag each."""
    # A fiber's coordinates differ, so four cells can be read before the first is written.
    cdef i64 a, b, c, d
    cdef value_t w, x, y, z
    while q + 4 <= stop:
        a, b, c, d = crd[q] * stride, crd[q + 1] * stride, crd[q + 2] * stride, crd[q + 3] * stride
        w = plus(cells[a], times(scale, values[q]))
        x = plus(cells[b], times(scale, values[q + 1]))
        y = plus(cells[c], times(scale, values[q + 2]))
        z = plus(cells[d], times(scale, values[q + 3]))
        cells[a], cells[b], cells[c], cells[d] = w, x, y, z
        if flagging:
            flags[a] = flags[b] = flags[c] = flags[d] = 1
        q += 4
    while q < stop:
        a = crd[q] * stride
        cells[a] = plus(cells[a], times(scale, values[q]))
        if flagging:
            flags[a] = 1
        q += 1


cdef inline void scatter_wide(
    value_t* cells, uint8_t* flags, i64 stride, value_t scale, int32_t* crd, value_t* values,
    i64 start, i64 stop, bint flagging,
) noexcept nogil:
    """As `scatter_flagged`, to wide cells."""
    cdef i64 q, d
    for q in range(start, stop):
        d = crd[q] * stride
        add_to(cells + 2 * d, times(scale, values[q]), True)
        if flagging:
            flags[d] = 1


cdef int scatter_leaf(State* state, Leaf* leaf, value_t* _) noexcept nogil:
    """cell[key(j)] += s * fiber[j]."""
    cdef value_t fixed, scale
    cdef Outer outer
    open_outer(state, leaf, &outer, &fixed)
    cdef Workspace* workspace = state.workspaces + leaf.workspace
    cdef Indices pos = state.levels[leaf.inner_level].pos
    cdef int32_t* crd = <int32_t*>state.levels[leaf.inner_level].crd.data
    cdef value_t* values = <value_t*>state.values[outer.factors[leaf.outer_count].tensor]
    cdef Walk parent = walk_of(state, leaf.streams + INNER_PARENT)
    cdef Walk key = walk_of(state, leaf.streams + KEY)
    cdef i64 stride = leaf.streams[KEY].inner_coordinate
    cdef value_t* cells = <value_t*>workspace.cells
    cdef uint8_t* flags = workspace.flags
    cdef int32_t* touched = workspace.touched
    cdef bint listed = workspace.kind != FLAGGED, known = workspace.drained != NULL
    cdef bint wide = is_wide(workspace, fixed)
    cdef i64 p, c, q, d, fiber, base, start, stop, count = workspace.count
    cdef i64 last_ahead = last_to_fetch_fibers(state, leaf)
    for p in range(outer.start, outer.stop):
        if p <= last_ahead:
            fetch_fibers(&outer, parent, state.levels + leaf.inner_level, values, p)
        c = coordinate_at(&outer, p)
        fiber = at(parent, c, p)
        start, stop = index_at(pos, fiber), index_at(pos, fiber + 1)
        if start == stop:
            continue
        scale = outer_product(state, &outer, fixed, c, p)
        base = at(key, c, p)
        ensure(base + crd[stop - 1] * stride < workspace.key_count)
        if wide and (known or not listed):
            count = 1
            scatter_wide(
                cells + 2 * base, flags + base, stride, scale, crd, values, start, stop, not known
            )
        elif known:
            count = 1
            if stride == 1:
                for q in range(start, stop):
                    d = base + crd[q]
                    cells[d] = plus(cells[d], times(scale, values[q]))
            else:
                scatter_flagged(cells + base, flags, stride, scale, crd, values, start, stop, False)
        elif listed:
            for q in range(start, stop):
                d = base + crd[q] * stride
                add_to(cells + (d << wide), times(scale, values[q]), wide)
                touched[count] = <int32_t>d
                count += 1 - flags[d]
                flags[d] = 1
        elif stride == 1:
            count = 1
            scatter_flagged(cells + base, flags + base, 1, scale, crd, values, start, stop, True)
        else:
            count = 1
            scatter_flagged(
                cells + base, flags + base, stride, scale, crd, values, start, stop, True
            )
        if worked(state, stop - start):
            return -1
    workspace.count = count
    return 0


cdef inline bint is_finite(value_t x) noexcept nogil:
    if value_t is float or value_t is double:
        return isfinite(x)
    elif value_t is complex64 or value_t is complex128:
        return isfinite(x.real) and isfinite(x.imag)
    else:
        return True


cdef void add_present(
    value_t* cells, value_t scale, value_t* values, uint8_t* present, bint wide
) noexcept nogil:
    """cells[r] += scale * values[r], for those of the eight that are present."""
    cdef int r
    for r in range(8):
        if present[r]:
            add_to(cells + (r << wide), times(scale, values[r]), wide)


cdef inline void add_octet(
    value_t* cells, value_t scale, value_t* values, bint wide
) noexcept nogil:
    if wide:
        add_wide_row(cells, scale, values, <value_t*>NULL, 8)
    else:
        add_short_row(cells, scale, values, 8)


cdef int octet_leaf(State* state, Leaf* leaf, value_t* _) noexcept nogil:
    """cell[key + j] += s * fiber[j], for eight j at a time. Reads `leaf.present` too."""
    cdef value_t fixed, scale
    cdef Outer outer
    open_outer(state, leaf, &outer, &fixed)
    cdef Workspace* workspace = state.workspaces + leaf.workspace
    cdef Indices pos = state.levels[leaf.inner_level].pos
    cdef int32_t* crd = <int32_t*>state.levels[leaf.inner_level].crd.data
    cdef value_t* values = <value_t*>state.values[outer.factors[leaf.outer_count].tensor]
    cdef Walk parent = walk_of(state, leaf.streams + INNER_PARENT)
    cdef Walk key = walk_of(state, leaf.streams + KEY)
    cdef uint8_t* present = leaf.present
    cdef value_t* cells
    cdef uint8_t* flags
    cdef uint64_t old, new
    cdef i64 p, c, q, d, fiber, start, stop
    cdef bint finite, known = workspace.drained != NULL, wide = is_wide(workspace, fixed)
    for p in range(outer.start, outer.stop):
        c = coordinate_at(&outer, p)
        fiber = at(parent, c, p)
        start, stop = index_at(pos, fiber), index_at(pos, fiber + 1)
        if start == stop:
            continue
        scale = outer_product(state, &outer, fixed, c, p)
        finite = is_finite(scale)  # otherwise the zeros that pad an octet would turn into NaN
        # The last octet of a row may add zeros to the next row, or to the workspace's spare end.
        cells = value_in(workspace, at(key, c, p), scale)
        flags = workspace.flags + at(key, c, p)
        ensure(at(key, c, p) + crd[stop - 1] < workspace.key_count)
        workspace.count = 1
        if known and finite:
            for q in range(start, stop):
                add_octet(cells + (<i64>crd[q] << wide), scale, values + 8 * q, wide)
        else:
            for q in range(start, stop):
                d = crd[q]
                memcpy(&old, flags + d, 8)
                memcpy(&new, present + 8 * q, 8)
                new |= old
                if finite:
                    add_octet(cells + (d << wide), scale, values + 8 * q, wide)
                else:
                    add_present(cells + (d << wide), scale, values + 8 * q, present + 8 * q, wide)
                memcpy(flags + d, &new, 8)
        if worked(state, 4 * (stop - start)):
            return -1
    return 0
