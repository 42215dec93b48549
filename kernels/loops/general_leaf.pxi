# The leaves for any factors and any target.

cdef int add_at_long_key(
    State* state, Leaf* leaf, i64 coordinate, i64 position, i64 inner, i64 offset, value_t amount
) noexcept nogil:
    """Add to the cell of a key of several words, in a HASHED workspace."""
    cdef Workspace* workspace = state.workspaces + leaf.workspace
    cdef i64[MAX_WORDS] key
    cdef Stream* stream
    cdef int word
    for word in range(workspace.words):
        stream = leaf.streams + KEY + word
        key[word] = at(walk_of(state, stream), coordinate, position)
        key[word] += inner * stream.inner_coordinate
    cdef i64 number = hashed_cell(state, workspace, key)
    if number < 0:
        return -1
    cdef value_t* place = value_in(workspace, number * workspace.width + offset, amount)
    ensure(0 <= offset < workspace.width)
    add_to(place, amount, is_wide(workspace, amount))
    return 0


cdef int general_leaf(State* state, Leaf* leaf, value_t* _) noexcept nogil:
    """cell[key(j)][offset(j)] += s * each inner factor at j."""
    cdef value_t fixed, scale, product
    cdef Outer outer
    open_outer(state, leaf, &outer, &fixed)
    cdef Target target = target_of(state, leaf), moved = target
    cdef Workspace* workspace = target.workspace
    cdef Level* level = NULL if leaf.inner_level < 0 else state.levels + leaf.inner_level
    cdef Stream* factors = outer.factors + leaf.outer_count
    cdef (value_t*)[MAX_WORDS] rows
    cdef i64 p, c, q, d, fiber, offset, start = 0, stop = leaf.inner_extent
    cdef int number, count = leaf.inner_count
    cdef i64 last_ahead = last_to_fetch_fibers(state, leaf)
    cdef Walk parent = walk_of(state, leaf.streams + INNER_PARENT)
    ensure(count <= MAX_WORDS)
    # Under one turn of the outer loop, the target is walked by the inner loop's coordinate.
    moved.key = Walk(0, leaf.streams[KEY].inner_coordinate, 0)
    moved.offset = Walk(0, leaf.streams[OFFSET].inner_coordinate, 0)
    for p in range(outer.start, outer.stop):
        c = coordinate_at(&outer, p)
        if p <= last_ahead:
            fetch_fibers(&outer, parent, level, <value_t*>state.values[factors.tensor], p)
        if level != NULL:
            fiber = at(parent, c, p)
            start, stop = index_at(level.pos, fiber), index_at(level.pos, fiber + 1)
        scale = outer_product(state, &outer, fixed, c, p)
        for number in range(count):
            rows[number] = values_at(state, factors + number, c, p, fixed)
        moved.key.base = at(target.key, c, p)
        moved.offset.base = at(target.offset, c, p)
        for q in range(start, stop):
            d = q if level == NULL else index_at(level.crd, q)
            product = scale
            for number in range(count):
                offset = d * factors[number].inner_coordinate + q * factors[number].inner_position
                product = times(product, rows[number][offset])
            if workspace.words > 1:
                if add_at_long_key(state, leaf, c, p, d, at(moved.offset, d, 0), product):
                    return -1
            elif add_to_target(state, &moved, d, 0, product):
                return -1
            if worked(state, 4):
                return -1
    return 0


cdef int point_leaf(State* state, Leaf* leaf, value_t* _) noexcept nogil:
    """cell[key][offset] += s."""
    cdef value_t product
    cdef Target target = target_of(state, leaf)
    fixed_product(state, leaf, &product)
    return add_to_target(state, &target, 0, 0, product)
