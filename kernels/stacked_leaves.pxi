# The leaves that run a third loop on top of the outer one. Fibers are mostly short, and entering
# a leaf for each would take longer than its rows do.

cdef enum:
    ROWS_AT_ONCE = 64  # so that a wide row's later spans find these rows' cache lines near

cdef struct Stack:
    i64 start, stop
    Indices crd
    Indices pos  # of the outer loop's level; without data if that loop is dense
    Walk parent, key, offset, first, rows, others  # under the top loop
    Target target
    Outer outer
    Rows first_rows, last_rows


cdef inline Walk top_walk(State* state, Stream* stream) noexcept nogil:
    return Walk(state.slots[stream.slot] * stream.scale, stream.top_coordinate, stream.top_position)


cdef inline void open_stack(State* state, Leaf* leaf, Stack* stack) noexcept nogil:
    cdef Outer* outer = &stack.outer
    cdef Stream* factors = leaf.factors + leaf.fixed_count
    cdef Stream* first = factors + leaf.outer_count
    cdef Stream* last = first + leaf.inner_count - 1
    cdef Level* level
    stack.crd = stack.pos = outer.crd = Indices(NULL, False)
    stack.start, stack.stop = 0, max(leaf.top_extent, 1)
    if leaf.top_level >= 0:
        level = state.levels + leaf.top_level
        stack.crd = level.crd
        stack.start = index_at(level.pos, state.slots[level.parent])
        stack.stop = index_at(level.pos, state.slots[level.parent] + 1)
    if leaf.outermost and leaf.top_extent:
        stack.start = first_of_part(stack.crd, stack.start, stack.stop, state.start)
        stack.stop = first_of_part(stack.crd, stack.start, stack.stop, state.stop)
    if leaf.outer_level >= 0:
        level = state.levels + leaf.outer_level
        stack.pos, outer.crd = level.pos, level.crd
    outer.factors, outer.factor_count = factors, leaf.outer_count
    outer.first_values, outer.first = state.values[factors.tensor], walk_of(state, factors)
    stack.target = target_of(state, leaf)
    stack.first_rows, stack.last_rows = rows_of(state, leaf, first), rows_of(state, leaf, last)
    stack.parent = top_walk(state, leaf.streams + OUTER_PARENT)
    stack.key = top_walk(state, leaf.streams + KEY)
    stack.offset = top_walk(state, leaf.streams + OFFSET)
    stack.first = top_walk(state, factors)
    stack.rows, stack.others = top_walk(state, first), top_walk(state, last)


cdef inline bint enter_top(
    State* state, Leaf* leaf, Stack* stack, i64 position, value_t* fixed
) noexcept nogil:
    """Move all to one turn of the top loop, and say whether the outer loop has any turn there."""
    cdef Outer* outer = &stack.outer
    cdef i64 c = position if stack.crd.data == NULL else index_at(stack.crd, position), fiber
    cdef Stream* factor
    cdef value_t value
    cdef int number
    outer.start, outer.stop = 0, leaf.outer_extent
    if stack.pos.data != NULL:
        fiber = at(stack.parent, c, position)
        outer.start, outer.stop = index_at(stack.pos, fiber), index_at(stack.pos, fiber + 1)
    if leaf.outermost and not leaf.top_extent:
        outer.start = first_of_part(outer.crd, outer.start, outer.stop, state.start)
        outer.stop = first_of_part(outer.crd, outer.start, outer.stop, state.stop)
    if outer.start == outer.stop:
        return False
    fixed[0] = 1
    for number in range(leaf.fixed_count):
        factor = leaf.factors + number
        value = (<value_t*>state.values[factor.tensor])[at(top_walk(state, factor), c, position)]
        fixed[0] = times(fixed[0], value) if number else value
    outer.first.base = at(stack.first, c, position)
    stack.target.key.base = at(stack.key, c, position)
    stack.target.offset.base = at(stack.offset, c, position)
    stack.first_rows.walk.base = at(stack.rows, c, position)
    stack.last_rows.walk.base = at(stack.others, c, position)
    return True


cdef inline value_t scale_at(Outer* outer, value_t fixed, i64 c, i64 p) noexcept nogil:
    if not outer.factor_count:
        return fixed
    return times(fixed, (<value_t*>outer.first_values)[at(outer.first, c, p)])


cdef inline void sum_rows_in_packs(
    Stack* stack, value_t fixed, value_t* out, value_t* weights, bint adds, i64 start, i64 stop,
    i64 first, i64 width, int count,
) noexcept nogil:
    """`count` is a constant at each call, so that the sums stay in registers.

    The last pack ends with the span, so it may hold some values of the pack before it again.
    """
    cdef Pack[8] sums
    cdef i64[8] places
    cdef value_t scale
    cdef value_t* row
    cdef i64 p, c, step = 32 // sizeof(value_t)
    cdef int r
    for r in range(count):
        sums[r] = zero_pack()
        places[r] = r * step if r < count - 1 else width - step
    for p in range(start, stop):
        c = coordinate_at(&stack.outer, p)
        fetch_ahead(&stack.first_rows, &stack.outer, p, first, 32 * count, fixed)
        scale = scale_at(&stack.outer, fixed, c, p)
        row = <value_t*>stack.first_rows.values + at(stack.first_rows.walk, c, p) + first
        for r in range(count):
            sums[r] = add_scaled(sums[r], scale, row + places[r])
    if weights != NULL:
        for r in range(count):
            sums[r] = pack_times(sums[r], load_pack(weights + first + places[r]), fixed)
    if adds:
        for r in range(count):
            sums[r] = pack_plus(sums[r], load_pack(out + first + places[r]), fixed)
    for r in range(count):
        store_pack(out + first + places[r], sums[r])


cdef inline void sum_narrow_rows(
    Stack* stack, value_t fixed, value_t* out, value_t* weights, bint adds, i64 start, i64 stop,
    i64 width,
) noexcept nogil:
    """Rows shorter than a pack, four columns at a time, of which some may be the same."""
    cdef value_t[4] sums
    cdef i64[4] places
    cdef value_t scale
    cdef value_t* row
    cdef i64 p, c, first
    cdef int r
    for first in range(0, width, 4):
        for r in range(4):
            sums[r], places[r] = 0, min(first + r, width - 1)
        for p in range(start, stop):
            c = coordinate_at(&stack.outer, p)
            scale = scale_at(&stack.outer, fixed, c, p)
            row = <value_t*>stack.first_rows.values + at(stack.first_rows.walk, c, p)
            for r in range(4):
                sums[r] = plus(sums[r], times(scale, row[places[r]]))
        for r in range(4):
            if weights != NULL:
                sums[r] = times(sums[r], weights[places[r]])
            if adds:
                sums[r] = plus(sums[r], out[places[r]])
        for r in range(4):
            out[places[r]] = sums[r]


cdef inline void sum_rows(
    Stack* stack, value_t fixed, value_t* out, value_t* weights, bint adds, i64 start, i64 stop,
    i64 width,
) noexcept nogil:
    cdef i64 first = 0, span, step = 32 // sizeof(value_t), most = 4 * step
    if value_t is float or value_t is double:
        most = 8 * step
    if width < step:
        sum_narrow_rows(stack, fixed, out, weights, adds, start, stop, width)
        return
    while first < width:
        span = width - first
        if span > most:
            span = most if span >= most + step else most - step  # leaves a whole pack
        if span <= step:
            sum_rows_in_packs(stack, fixed, out, weights, adds, start, stop, first, span, 1)
        elif span <= 2 * step:
            sum_rows_in_packs(stack, fixed, out, weights, adds, start, stop, first, span, 2)
        elif span <= 3 * step:
            sum_rows_in_packs(stack, fixed, out, weights, adds, start, stop, first, span, 3)
        elif span <= 4 * step:
            sum_rows_in_packs(stack, fixed, out, weights, adds, start, stop, first, span, 4)
        elif value_t is float or value_t is double:
            if span <= 5 * step:
                sum_rows_in_packs(stack, fixed, out, weights, adds, start, stop, first, span, 5)
            elif span <= 6 * step:
                sum_rows_in_packs(stack, fixed, out, weights, adds, start, stop, first, span, 6)
            elif span <= 7 * step:
                sum_rows_in_packs(stack, fixed, out, weights, adds, start, stop, first, span, 7)
            else:
                sum_rows_in_packs(stack, fixed, out, weights, adds, start, stop, first, span, 8)
        first += span


cdef int row_sum_leaf(State* state, Leaf* leaf, value_t* _) noexcept nogil:
    cdef Stack stack
    open_stack(state, leaf, &stack)
    cdef Workspace* workspace = stack.target.workspace
    cdef value_t fixed
    cdef value_t* out
    cdef value_t* weights = NULL
    cdef i64 position, start, stop, width = leaf.inner_extent
    cdef bint adds, fills_cells = workspace.kind == ORDERED and workspace.width == width
    for position in range(stack.start, stack.stop):
        if not enter_top(state, leaf, &stack, position, &fixed):
            continue
        adds = not (fills_cells and is_new_key(workspace, stack.target.key.base))
        if adds:
            out = target_at(state, &stack.target, 0, 0, fixed)
        elif workspace.count == workspace.capacity and make_room(state, workspace):
            out = NULL
        else:
            out = <value_t*>workspace.cells + width * append_key(workspace, stack.target.key.base)
        if out == NULL:
            return -1
        if leaf.inner_count == 2:
            weights = <value_t*>stack.last_rows.values + stack.last_rows.walk.base
        start = stack.outer.start
        while start < stack.outer.stop:
            stop = min(start + ROWS_AT_ONCE, stack.outer.stop)
            sum_rows(&stack, fixed, out, weights, adds, start, stop, width)
            if worked(state, (stop - start) * width):
                return -1
            start, adds = stop, True
    return 0


cdef inline int add_dots(
    State* state, Leaf* leaf, Stack* stack, i64 width, value_t _
) noexcept nogil:
    cdef value_t fixed, total
    cdef Rows* rows = &stack.first_rows
    cdef Rows* others = &stack.last_rows
    cdef i64 position, p, c, ahead = min(width * <i64>sizeof(value_t), 512)
    for position in range(stack.start, stack.stop):
        if not enter_top(state, leaf, stack, position, &fixed):
            continue
        for p in range(stack.outer.start, stack.outer.stop):
            c = coordinate_at(&stack.outer, p)
            fetch_ahead(rows, &stack.outer, p, 0, ahead, fixed)
            total = dot(
                <value_t*>rows.values + at(rows.walk, c, p),
                <value_t*>others.values + at(others.walk, c, p),
                width,
            )
            total = times(outer_product(state, &stack.outer, fixed, c, p), total)
            if add_to_target(state, &stack.target, c, p, total) or worked(state, width):
                return -1
    return 0


cdef int dot_leaf(State* state, Leaf* leaf, value_t* _) noexcept nogil:
    cdef Stack stack
    cdef value_t kind = 0
    open_stack(state, leaf, &stack)
    if value_t is float or value_t is double:
        # These lengths are common, and run much faster when the compiler knows them.
        if leaf.inner_extent == 16:
            return add_dots(state, leaf, &stack, 16, kind)
        if leaf.inner_extent == 32:
            return add_dots(state, leaf, &stack, 32, kind)
    return add_dots(state, leaf, &stack, leaf.inner_extent, kind)
