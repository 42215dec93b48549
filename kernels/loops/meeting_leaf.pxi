# The leaf for an innermost loop over any number of fibers. The interpreter finds where they meet.

cdef inline void multiply_meetings(
    State* state, Leaf* leaf, value_t* products, i64 count
) noexcept nogil:
    cdef Stream* factor = leaf.factors + leaf.fixed_count
    cdef value_t* values = <value_t*>state.values[factor.tensor]
    cdef i64* places = state.meetings.positions[0]
    cdef i64 n, step
    cdef int number
    for n in range(count):
        products[n] = values[places[n]]
        keep_scalar()
    for number in range(1, leaf.inner_count):
        factor += 1
        values = <value_t*>state.values[factor.tensor] + state.slots[factor.slot] * factor.scale
        places, step = state.meetings.coordinates, factor.inner_coordinate
        if factor.inner_position:
            places, step = state.meetings.positions[number], 1
        for n in range(count):
            products[n] = times(products[n], values[places[n] * step])
            keep_scalar()


cdef int meetings_leaf(State* state, Leaf* leaf, value_t* _) noexcept nogil:
    """cell[key(j)][offset(j)] += s * each inner factor at j, for each j of `state.meetings`."""
    cdef value_t[MOST_MEETINGS] products
    cdef value_t fixed, total = 0
    cdef Target target = target_of(state, leaf)
    cdef i64 n, count = state.meetings.count
    target.key.coordinate = leaf.streams[KEY].inner_coordinate
    target.offset.coordinate = leaf.streams[OFFSET].inner_coordinate
    fixed_product(state, leaf, &fixed)
    multiply_meetings(state, leaf, &products[0], count)
    if not (moves(target.key) or moves(target.offset)):
        for n in range(count):
            total = plus(total, products[n])
            keep_scalar()
        products[0], count = total, 1
    for n in range(count):
        total = times(fixed, products[n]) if leaf.fixed_count else products[n]
        if add_to_target(state, &target, state.meetings.coordinates[n], 0, total):
            return -1
    return 0
