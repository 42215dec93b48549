# The leaves that sum rows or take their dot products, a batch of pieces at a time.

cdef enum:
    WIDEST_SPAN = 64  # values: eight packs of floats

cdef struct Span:  # the columns that one pass over a batch sums
    i64 first, width
    int count  # of pieces
    bint weighted, scaled


cdef inline void sum_rows_in_packs(
    Stack* stack, Span span, value_t* fixed, value_t* cells, int packs
) noexcept nogil:
    """`packs` is a constant at each call, so that the sums stay in registers.

    The last pack ends with the span, so it may hold some values of the pack before it again.
    """
    cdef Pack[8] sums
    cdef i64[8] places
    cdef value_t scale = 0
    cdef value_t* scales
    cdef value_t* rows
    cdef value_t* row
    cdef Piece* piece
    cdef i64 turn, c, step = 32 // sizeof(value_t)
    cdef int r, number
    for r in range(packs):
        places[r] = r * step if r < packs - 1 else span.width - step
    for number in range(span.count):
        piece = stack.pieces + number
        scales, rows = <value_t*>piece.scales, <value_t*>piece.rows + span.first
        for r in range(packs):
            sums[r] = zero_pack()
        for turn in range(piece.length):
            c = piece.crd[turn]
            if piece.fetches_ahead:
                fetch_lines(rows + piece.crd[turn + LOOK_AHEAD] * stack.rows.coordinate, 32 * packs)
            scale, row = scales[c * stack.scales.coordinate], rows + c * stack.rows.coordinate
            for r in range(packs):
                sums[r] = add_scaled(sums[r], scale, row + places[r])
            scales += stack.scales.position
            rows += stack.rows.position
        if span.scaled:
            for r in range(packs):
                sums[r] = pack_scaled(sums[r], fixed[number])
        if span.weighted:
            row = <value_t*>piece.others + span.first
            for r in range(packs):
                sums[r] = pack_times(sums[r], load_pack(row + places[r]), scale)
        row = cells + piece.offset + span.first
        if piece.adds:
            for r in range(packs):
                sums[r] = pack_plus(sums[r], load_pack(row + places[r]), scale)
        for r in range(packs):
            store_pack(row + places[r], sums[r])


cdef void sum_narrow_rows(Stack* stack, Span span, value_t* fixed, value_t* cells) noexcept nogil:
    """Up to three columns, of which the last ones may be the same."""
    cdef value_t[3] sums
    cdef i64[3] places
    cdef value_t scale
    cdef value_t* row
    cdef Piece* piece
    cdef i64 turn, c
    cdef int r, number
    for r in range(3):
        places[r] = span.first + min(r, span.width - 1)
    for number in range(span.count):
        piece = stack.pieces + number
        sums[0] = sums[1] = sums[2] = 0
        for turn in range(piece.length):
            c = piece.crd[turn]
            scale = (<value_t*>piece.scales)[step_of(&stack.scales, c, turn)]
            row = <value_t*>piece.rows + step_of(&stack.rows, c, turn)
            for r in range(3):
                sums[r] = plus(sums[r], times(scale, row[places[r]]))
            keep_scalar()
        for r in range(3):
            if span.scaled:
                sums[r] = times(sums[r], fixed[number])
            if span.weighted:
                sums[r] = times(sums[r], (<value_t*>piece.others)[places[r]])
            if piece.adds:
                sums[r] = plus(sums[r], cells[piece.offset + places[r]])
        for r in range(3):
            cells[piece.offset + places[r]] = sums[r]


cdef void sum_rows(Stack* stack, Span span, value_t* fixed, value_t* cells) noexcept nogil:
    """Write or add each piece's sum of rows to the span's columns of `cells`, at its offset."""
    cdef i64 packs = (span.width * sizeof(value_t) + 31) >> 5
    if span.width * sizeof(value_t) < 32:
        sum_narrow_rows(stack, span, fixed, cells)
    elif packs == 1:
        sum_rows_in_packs(stack, span, fixed, cells, 1)
    elif packs == 2:
        sum_rows_in_packs(stack, span, fixed, cells, 2)
    elif packs == 3:
        sum_rows_in_packs(stack, span, fixed, cells, 3)
    elif packs == 4:
        sum_rows_in_packs(stack, span, fixed, cells, 4)
    elif value_t is float or value_t is double:
        if packs == 5:
            sum_rows_in_packs(stack, span, fixed, cells, 5)
        elif packs == 6:
            sum_rows_in_packs(stack, span, fixed, cells, 6)
        elif packs == 7:
            sum_rows_in_packs(stack, span, fixed, cells, 7)
        else:
            sum_rows_in_packs(stack, span, fixed, cells, 8)


cdef void sum_rows_wide(Stack* stack, Span span, value_t* fixed, value_t* cells) noexcept nogil:
    """As `sum_rows`, to wide cells. Neighbours with one target are summed before they go there."""
    cdef value_t[BATCH * WIDEST_SPAN] sums
    cdef i64[BATCH] offsets
    cdef Piece* pieces = stack.pieces
    cdef int number, rows = 0
    for number in range(span.count):
        offsets[number] = pieces[number].offset
        pieces[number].adds = number and offsets[number] == offsets[number - 1]
        rows += not pieces[number].adds
        pieces[number].offset = (rows - 1) * span.width - span.first
    sum_rows(stack, span, fixed, &sums[0])
    for number in range(span.count):
        if not pieces[number].adds:
            add_wide(
                cells + 2 * (offsets[number] + span.first),
                &sums[pieces[number].offset + span.first], span.width,
            )
        pieces[number].offset = offsets[number]


cdef inline i64 place_pieces(State* state, Leaf* leaf, Piece* pieces, int count) noexcept nogil:
    """Turn each offset into one in all the workspace's cells. Give the pieces' length, or -1."""
    cdef Workspace* workspace = state.workspaces + leaf.workspace
    cdef bint fills_cells = (
        workspace.kind == ORDERED and workspace.width == leaf.inner_extent and not workspace.wide
    )
    cdef i64 length = 0, entry
    cdef int number
    for number in range(count):
        length += pieces[number].length
        pieces[number].adds = not (fills_cells and is_new_key(workspace, pieces[number].key))
        if pieces[number].adds:
            entry = cell_number(state, workspace, pieces[number].key)
        elif workspace.count == workspace.capacity and make_room(state, workspace):
            entry = -1
        else:
            entry = append_key(workspace, pieces[number].key)
        if entry < 0:
            return -1
        pieces[number].offset += entry * workspace.width
    return length


cdef int row_sum_leaf(State* state, Leaf* leaf, value_t* _) noexcept nogil:
    """cell[key][offset + j] += the outer loop's sum of s * row[j], perhaps times other[j]."""
    cdef value_t one = 1
    cdef value_t[BATCH] fixed
    cdef value_t* cells
    cdef Stack stack
    cdef Span span = Span(0, 0, 0, leaf.inner_count == 2, leaf.fixed_count > 0)
    cdef i64 length, width = leaf.inner_extent, step = 32 // sizeof(value_t), most = 4 * step
    if value_t is float or value_t is double:
        most = 8 * step
    open_stack(state, leaf, &stack, &one)
    while stack.turn < stack.stop:
        span.first, span.count = 0, next_pieces(state, leaf, &stack, &fixed[0])
        length = place_pieces(state, leaf, &stack.pieces[0], span.count)
        if length < 0 or worked(state, (length + BATCH) * width):
            return -1
        cells = <value_t*>state.workspaces[leaf.workspace].cells
        while span.first < width:
            span.width = width - span.first
            if width < step:
                span.width = min(span.width, 3)
            elif span.width > most:
                span.width = most if span.width >= most + step else most - step
            if is_wide(state.workspaces + leaf.workspace, one):
                sum_rows_wide(&stack, span, &fixed[0], cells)
            else:
                sum_rows(&stack, span, &fixed[0], cells)
            span.first += span.width
    return 0


cdef inline void dot_rows(
    Stack* stack, Piece* piece, i64 width, bint three, value_t* totals
) noexcept nogil:
    """Write each turn's dot product, times the first outer factor, to `totals`."""
    cdef value_t* scales = <value_t*>piece.scales
    cdef value_t* rows = <value_t*>piece.rows
    cdef value_t* others = <value_t*>piece.others
    cdef value_t* row
    cdef value_t* other
    cdef value_t* third
    cdef value_t total
    cdef i64 turn, c, ahead = min(width * <i64>sizeof(value_t), 512)
    for turn in range(piece.length):
        c = piece.crd[turn]
        if piece.fetches_ahead:
            fetch_lines(rows + piece.crd[turn + LOOK_AHEAD] * stack.rows.coordinate, ahead)
        row, other = rows + step_of(&stack.rows, c, turn), others + step_of(&stack.others, c, turn)
        if three:
            third = <value_t*>piece.thirds + step_of(&stack.thirds, c, turn)
            if width <= LONGEST_DOT:
                total = short_dot_of_three(row, third, other, width)
            else:
                total = long_dot_of_three(row, third, other, width)
        else:
            total = dot(row, other, width)
        totals[turn] = times(scales[step_of(&stack.scales, c, turn)], total)


cdef int add_totals(
    State* state, Leaf* leaf, Piece* piece, value_t fixed, value_t* totals
) noexcept nogil:
    """Add a piece's `totals`, times the remaining factors, to their cells."""
    cdef Target target = target_of(state, leaf)
    cdef Stream* factors = leaf.factors + leaf.fixed_count
    cdef i64 turn, p, c
    cdef value_t total
    target.key.base, target.offset.base = piece.key, piece.offset
    for turn in range(piece.length):
        p = piece.start + turn
        c = p if leaf.outer_level < 0 else piece.crd[turn]
        total = times(fixed, totals[turn]) if leaf.fixed_count else totals[turn]
        if leaf.outer_count > 1:
            total = later_factors(state, factors, leaf.outer_count, total, c, p)
        if add_to_target(state, &target, c, p, total):
            return -1
    return 0


cdef int dot_leaf(State* state, Leaf* leaf, value_t* _) noexcept nogil:
    """cell[key][offset] += s * the sum of row[j] * other[j], perhaps times third[j]."""
    cdef value_t one = 1
    cdef value_t[BATCH] fixed
    cdef value_t[LONGEST_PIECE] kept
    cdef value_t* totals = &kept[0]
    cdef Stack stack
    cdef Piece* piece
    cdef Target target = target_of(state, leaf)
    cdef i64 width = leaf.inner_extent
    cdef int number
    cdef bint direct = (
        target.workspace.borrowed and target.workspace.keys == NULL and appends_each(&target)
        and leaf.outer_count <= 1 and not leaf.fixed_count
    )
    open_stack(state, leaf, &stack, &one)
    while stack.turn < stack.stop:
        for number in range(next_pieces(state, leaf, &stack, &fixed[0])):
            piece = stack.pieces + number
            if direct:
                totals = room_for(state, target.workspace, piece.length, one)
                if totals == NULL:
                    return -1
                target.workspace.count += piece.length
            # These lengths are common, and run much faster when the compiler knows them.
            if leaf.inner_count == 3 and width == 32:
                dot_rows(&stack, piece, 32, True, totals)
            elif leaf.inner_count == 3:
                dot_rows(&stack, piece, width, True, totals)
            elif width == 16:
                dot_rows(&stack, piece, 16, False, totals)
            elif width == 32:
                dot_rows(&stack, piece, 32, False, totals)
            else:
                dot_rows(&stack, piece, width, False, totals)
            if not direct and add_totals(state, leaf, piece, fixed[number], totals):
                return -1
            if worked(state, piece.length * width):
                return -1
    return 0
