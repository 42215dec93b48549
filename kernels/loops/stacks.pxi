# A leaf's outer loop with a third loop on top. Fibers are mostly short and of unforeseeable
# length, so all the addresses of a batch of them are worked out first. What then follows each
# mispredicted end of a fiber is only a few instructions.

cdef enum:
    BATCH = 32  # pieces

cdef struct Piece:  # of the outer loop, under one turn of the top loop
    int32_t* crd  # zeros in a dense loop, whose steps by coordinate count as by position
    i64 start, length
    void* scales  # the first outer factor and the first and last inner ones, at `start`
    void* rows
    void* others
    void* thirds  # the middle one of three inner factors
    i64 key, offset  # at position and coordinate 0
    bint adds, fetches_ahead

cdef struct Track:  # a stream under both loops
    void* values
    Walk top
    i64 coordinate, position

cdef struct Stack:
    i64 turn, stop  # of the top loop
    i64 done  # turns of the outer loop that this turn has had
    i64 last_ahead  # the last position whose row may be fetched early, or -1
    Indices top_crd, pos
    int32_t* crd
    Walk parent, key, offset
    Track scales, rows, others, thirds
    Piece[BATCH] pieces

cdef int32_t[LONGEST_PIECE] no_coordinates


cdef inline Walk top_walk(State* state, Stream* stream) noexcept nogil:
    return Walk(state.slots[stream.slot] * stream.scale, stream.top_coordinate, stream.top_position)


cdef inline Track track_of(State* state, Leaf* leaf, Stream* stream) noexcept nogil:
    cdef i64 merged = stream.outer_coordinate if leaf.outer_level < 0 else 0
    return Track(
        state.values[stream.tensor], top_walk(state, stream), stream.outer_coordinate,
        stream.outer_position + merged,
    )


cdef inline void open_stack(State* state, Leaf* leaf, Stack* stack, void* one) noexcept nogil:
    """`one` holds a 1, which stands in for a missing outer factor."""
    cdef Stream* factors = leaf.factors + leaf.fixed_count
    cdef Stream* first = factors + leaf.outer_count
    cdef Level* level
    stack.top_crd = stack.pos = Indices(NULL, False)
    stack.turn, stack.stop, stack.done, stack.last_ahead = 0, max(leaf.top_extent, 1), 0, -1
    if leaf.top_level >= 0:
        level = state.levels + leaf.top_level
        stack.top_crd = level.crd
        stack.turn = index_at(level.pos, state.slots[level.parent])
        stack.stop = index_at(level.pos, state.slots[level.parent] + 1)
    if leaf.outermost and leaf.top_extent:
        stack.turn = first_of_part(stack.top_crd, stack.turn, stack.stop, state.start)
        stack.stop = first_of_part(stack.top_crd, stack.turn, stack.stop, state.stop)
    state.work += stack.stop - stack.turn
    stack.crd = NULL
    if leaf.outer_level >= 0:
        level = state.levels + leaf.outer_level
        ensure(not level.crd.wide)
        stack.pos, stack.crd = level.pos, <int32_t*>level.crd.data
        if leaf.fetches_ahead and first.outer_coordinate:
            stack.last_ahead = level.size - LOOK_AHEAD - 1
    stack.parent = top_walk(state, leaf.streams + OUTER_PARENT)
    stack.key = top_walk(state, leaf.streams + KEY)
    stack.offset = top_walk(state, leaf.streams + OFFSET)
    stack.scales = Track(one, Walk(0, 0, 0), 0, 0)
    if leaf.outer_count:
        stack.scales = track_of(state, leaf, factors)
    stack.rows = track_of(state, leaf, first)
    stack.others = track_of(state, leaf, first + leaf.inner_count - 1)
    stack.thirds = track_of(state, leaf, first + leaf.inner_count // 2)


cdef inline void* value_at(Track* track, i64 c, i64 turn, i64 start, value_t _) noexcept nogil:
    return <value_t*>track.values + at(track.top, c, turn) + start * track.position


cdef inline i64 step_of(Track* track, i64 c, i64 turn) noexcept nogil:
    return c * track.coordinate + turn * track.position


cdef int next_pieces(State* state, Leaf* leaf, Stack* stack, value_t* fixed) noexcept nogil:
    """Fill the stack's batch, and `fixed` with the product of each piece's fixed factors."""
    cdef i64 turn = stack.turn, done = stack.done, c, fiber, start, stop
    cdef int count = 0, number
    cdef Piece* piece
    cdef Stream* factor
    cdef value_t value = 1
    while turn < stack.stop and count < BATCH:
        c = turn if stack.top_crd.data == NULL else index_at(stack.top_crd, turn)
        start, stop = 0, leaf.outer_extent
        if stack.crd != NULL:
            fiber = at(stack.parent, c, turn)
            start, stop = index_at(stack.pos, fiber), index_at(stack.pos, fiber + 1)
        if leaf.outermost and not leaf.top_extent:
            start = first_of_part(Indices(<void*>stack.crd, False), start, stop, state.start)
            stop = first_of_part(Indices(<void*>stack.crd, False), start, stop, state.stop)
        start += done
        if start < stop:
            piece = stack.pieces + count
            piece.crd = &no_coordinates[0] if stack.crd == NULL else stack.crd + start
            piece.start, piece.length = start, min(stop - start, LONGEST_PIECE)
            piece.fetches_ahead = start + piece.length <= stack.last_ahead
            piece.scales = value_at(&stack.scales, c, turn, start, value)
            piece.rows = value_at(&stack.rows, c, turn, start, value)
            piece.others = value_at(&stack.others, c, turn, start, value)
            if leaf.inner_count == 3:
                piece.thirds = value_at(&stack.thirds, c, turn, start, value)
            if leaf.fetches_others and stack.others.top.coordinate:
                fetch_lines(piece.others, min(leaf.inner_extent * <i64>sizeof(value_t), 256))
            piece.key, piece.offset = at(stack.key, c, turn), at(stack.offset, c, turn)
            for number in range(leaf.fixed_count):
                factor = leaf.factors + number
                value = (<value_t*>state.values[factor.tensor])[
                    at(top_walk(state, factor), c, turn)
                ]
                fixed[count] = times(fixed[count], value) if number else value
            count += 1
        if stop - start > LONGEST_PIECE:
            done += LONGEST_PIECE
        else:
            turn, done = turn + 1, 0
    stack.turn, stack.done = turn, done
    return count
