# What every leaf shares: its outer loop, and the positions that this loop moves. A leaf copies
# these into local variables first, since the compiler must assume that any store changes `Leaf`.
#
# Every leaf reads `state.values`, `state.slots` and the arrays of its levels. It writes the cells
# and keys of `leaf.workspace`, counts its work in `state.work`, and touches nothing else unless it
# says so. It gives 0, or -1 when it must stop. Its last argument only selects the value type.
#
# In the leaves' formulas, s is the product of the fixed factors and of those that the outer loop
# moves, and j runs over the inner loop.

cdef enum:
    LOOK_AHEAD = 8  # entries; about as many rows as arrive from memory in the time that one takes

cdef struct Walk:  # a stream under the loops above the leaf
    i64 base, coordinate, position

cdef struct Outer:
    i64 start, stop
    Indices crd  # without data for a dense loop, whose positions are its coordinates
    int factor_count
    void* first_values
    Walk first
    Stream* factors  # those that the outer loop moves, then those that the inner loop moves

cdef struct Target:
    Workspace* workspace
    Walk key, offset
    bint appends  # single values, in the order of their keys


cdef inline Walk walk_of(State* state, Stream* stream) noexcept nogil:
    cdef Walk walk
    walk.base = state.slots[stream.slot] * stream.scale
    walk.coordinate = stream.outer_coordinate
    walk.position = stream.outer_position
    return walk


cdef inline i64 at(Walk walk, i64 coordinate, i64 position) noexcept nogil:
    return walk.base + coordinate * walk.coordinate + position * walk.position


cdef inline bint moves(Walk walk) noexcept nogil:
    return (walk.coordinate | walk.position) != 0


cdef inline i64 coordinate_at(Outer* outer, i64 position) noexcept nogil:
    return position if outer.crd.data == NULL else index_at(outer.crd, position)


cdef inline void fixed_product(State* state, Leaf* leaf, value_t* fixed) noexcept nogil:
    cdef Stream* factor = leaf.factors
    cdef value_t product = 1, value
    cdef int number
    for number in range(leaf.fixed_count):
        value = (<value_t*>state.values[factor[number].tensor])[state.slots[factor[number].slot]]
        product = times(product, value) if number else value
    fixed[0] = product


cdef inline void open_outer(State* state, Leaf* leaf, Outer* outer, value_t* fixed) noexcept nogil:
    """Find the outer loop's range, and multiply the factors that neither loop moves."""
    cdef Level* level
    cdef i64 parent
    cdef Stream* factor = leaf.factors + leaf.fixed_count
    fixed_product(state, leaf, fixed)
    outer.factors = factor
    outer.factor_count = leaf.outer_count
    # Without outer factors this reads the stream after them, or the spare one at the end.
    outer.first_values = state.values[factor.tensor]
    outer.first = walk_of(state, factor)
    if leaf.outer_level < 0:
        outer.crd.data = NULL
        outer.crd.wide = False
        outer.start = 0
        outer.stop = leaf.outer_extent
    else:
        level = state.levels + leaf.outer_level
        parent = state.slots[level.parent]
        outer.crd = level.crd
        outer.start = index_at(level.pos, parent)
        outer.stop = index_at(level.pos, parent + 1)
    if leaf.outermost:
        outer.start = first_of_part(outer.crd, outer.start, outer.stop, state.start)
        outer.stop = first_of_part(outer.crd, outer.start, outer.stop, state.stop)
    state.work += outer.stop - outer.start


cdef i64 first_of_part(Indices crd, i64 start, i64 stop, i64 coordinate) noexcept nogil:
    return coordinate if crd.data == NULL else seek(crd, start, stop, coordinate)


cdef inline i64 last_to_fetch_fibers(State* state, Leaf* leaf) noexcept nogil:
    """The last position of the outer loop at which `fetch_fibers` is safe and pays, or -1."""
    if (
        not leaf.fetches_ahead or min(leaf.outer_level, leaf.inner_level) < 0
        or not leaf.streams[INNER_PARENT].outer_coordinate
    ):
        return -1
    return state.levels[leaf.outer_level].size - 2 * LOOK_AHEAD - 1


cdef inline void fetch_fibers(
    Outer* outer, Walk parent, Level* level, value_t* values, i64 p
) noexcept nogil:
    """A fiber's bounds are fetched first, so that its entries can be when half the way is gone."""
    cdef i64 far = at(parent, index_at(outer.crd, p + 2 * LOOK_AHEAD), 0)
    cdef i64 near = index_at(level.pos, at(parent, index_at(outer.crd, p + LOOK_AHEAD), 0))
    prefetch(<int32_t*>level.pos.data + (far << level.pos.wide))
    prefetch(<int32_t*>level.crd.data + (near << level.crd.wide))
    prefetch(values + near)


cdef inline value_t* values_at(
    State* state, Stream* factor, i64 coordinate, i64 position, value_t _
) noexcept nogil:
    return <value_t*>state.values[factor.tensor] + at(walk_of(state, factor), coordinate, position)


cdef value_t later_factors(
    State* state, Stream* factors, int count, value_t product, i64 coordinate, i64 position
) noexcept nogil:
    cdef int _number
    for _number in range(1, count):
        factors += 1
        product = times(product, values_at(state, factors, coordinate, position, product)[0])
    return product


cdef inline value_t outer_product(
    State* state, Outer* outer, value_t product, i64 coordinate, i64 position
) noexcept nogil:
    if outer.factor_count == 0:
        return product
    product = times(product, (<value_t*>outer.first_values)[at(outer.first, coordinate, position)])
    if outer.factor_count == 1:
        return product
    return later_factors(state, outer.factors, outer.factor_count, product, coordinate, position)


cdef inline bint is_wide(Workspace* workspace, value_t value) noexcept nogil:
    """Known to be false when the loops of the other value types are compiled."""
    return is_single(value) and workspace.wide


cdef inline value_t* value_in(Workspace* workspace, i64 number, value_t value) noexcept nogil:
    """Where a value lies, by its number among those of all the cells."""
    return <value_t*>workspace.cells + (number << is_wide(workspace, value))


cdef inline Target target_of(State* state, Leaf* leaf) noexcept nogil:
    cdef Target target
    target.workspace = state.workspaces + leaf.workspace
    target.key = walk_of(state, leaf.streams + KEY)
    target.offset = walk_of(state, leaf.streams + OFFSET)
    target.appends = (
        target.workspace.kind == ORDERED and target.workspace.width == 1
        and not target.workspace.wide
    )
    return target


cdef inline value_t* target_at(
    State* state, Target* target, i64 coordinate, i64 position, value_t _
) noexcept nogil:
    """Where a leaf whose inner loop does not move the key adds, or NULL."""
    cdef i64 offset = at(target.offset, coordinate, position)
    cdef Workspace* workspace = target.workspace
    cdef i64 cell = cell_number(state, workspace, at(target.key, coordinate, position))
    ensure(0 <= offset < workspace.width)
    return NULL if cell < 0 else value_in(workspace, cell * workspace.width + offset, _)


cdef int make_room(State* state, Workspace* workspace) noexcept nogil:
    return grow_entries(state, workspace)  # out of line, since it is rare


cdef inline value_t* room_for(
    State* state, Workspace* workspace, i64 count, value_t _
) noexcept nogil:
    """The next cells of an ORDERED workspace of width 1, or NULL."""
    while workspace.count + count > workspace.capacity:
        if make_room(state, workspace):
            return NULL
    return <value_t*>workspace.cells + workspace.count


cdef inline bint appends_each(Target* target) noexcept nogil:
    """Whether each turn of the outer loop gives a new entry, after all the earlier ones."""
    return target.appends and target.key.coordinate != 0


cdef inline int add_to_target(
    State* state, Target* target, i64 coordinate, i64 position, value_t amount
) noexcept nogil:
    cdef Workspace* workspace = target.workspace
    cdef i64 key = at(target.key, coordinate, position)
    cdef value_t* place
    if target.appends and is_new_key(workspace, key):
        if workspace.count == workspace.capacity and make_room(state, workspace):
            return -1
        (<value_t*>workspace.cells)[append_key(workspace, key)] = amount
        return 0
    place = target_at(state, target, coordinate, position, amount)
    if place == NULL:
        return -1
    add_to(place, amount, is_wide(workspace, amount))
    return 0
