# Dense tiles inside a sparse nest. A tiled workspace notes each scaled fiber that is to be added
# to one of its rows. If many rows share few fibers, they all run as one matrix product.

cdef enum:
    BLAS_ADVANTAGE = 14  # padded multiplies in the time of one scattered multiply


cdef int note_leaf(State* state, Leaf* leaf, value_t* _) noexcept nogil:
    """Stands in for `scatter_leaf`, whose inner loop must move the key by 1.

    Writes only notes to the workspace's tile, which it flushes when that is full.
    """
    cdef value_t fixed
    cdef Outer outer
    open_outer(state, leaf, &outer, &fixed)
    cdef Workspace* workspace = state.workspaces + leaf.workspace
    cdef Tile* tile = &workspace.tile
    cdef Walk parent = walk_of(state, leaf.streams + INNER_PARENT)
    cdef Walk key = walk_of(state, leaf.streams + KEY)
    cdef Indices pos = state.levels[leaf.inner_level].pos
    cdef i64 p, c, fiber, length
    tile.level = state.levels + leaf.inner_level
    tile.values = state.values[outer.factors[leaf.outer_count].tensor]
    for p in range(outer.start, outer.stop):
        c = coordinate_at(&outer, p)
        fiber = at(parent, c, p)
        length = index_at(pos, fiber + 1) - index_at(pos, fiber)
        if length == 0:
            continue
        if tile.count == NOTES and flush_tile(state, workspace, _):
            return -1
        tile.bases[tile.count] = <int32_t>at(key, c, p)
        tile.fibers[tile.count] = <int32_t>fiber
        (<value_t*>tile.scales)[tile.count] = outer_product(state, &outer, fixed, c, p)
        tile.count += 1
        tile.multiplies += length
    return 0


cdef inline i64 number_distinct(
    const int32_t* items, i64 count, int32_t* number_of, int32_t* distinct
) noexcept nogil:
    """List the distinct items, and put each one's place in that list, plus 1, in `number_of`."""
    cdef i64 i, found = 0
    for i in range(count):
        if number_of[items[i]] == 0:
            distinct[found] = items[i]
            found += 1
            number_of[items[i]] = <int32_t>found
    return found


cdef inline i64 number_columns(Tile* tile, i64 depth) noexcept nogil:
    """As `number_distinct`, for the coordinates in the distinct fibers, in rising order."""
    cdef int32_t* crd = <int32_t*>tile.level.crd.data
    cdef i64 k, q, column, found = 0, low = tile.level.extent, high = 0, start, stop
    for k in range(depth):
        start = index_at(tile.level.pos, tile.distinct_fibers[k])
        stop = index_at(tile.level.pos, tile.distinct_fibers[k] + 1)
        low, high = min(low, crd[start]), max(high, crd[stop - 1] + 1)
        for q in range(start, stop):
            tile.column_of[crd[q]] = 1
    for column in range(low, high):
        tile.columns[found] = <int32_t>column
        k = tile.column_of[column]
        found += k
        tile.column_of[column] = <int32_t>(found * k)
    return found


cdef bint multiply_tile(
    State* state, Workspace* workspace, i64 height, i64 depth, i64 width, value_t* _
) noexcept nogil:
    """Add the notes to the cells as one matrix product, or give False with the cells unchanged if
    that holds a NaN, which the zeros that pad the tile may have caused."""
    cdef Tile* tile = &workspace.tile
    cdef i64 words = (width + 63) >> 6, i, k, q, column
    cdef int32_t* crd = <int32_t*>tile.level.crd.data
    cdef uint64_t* fiber_bits = tile.bits
    cdef uint64_t* row_bits = fiber_bits + depth * words
    cdef value_t* left = <value_t*>tile.matrices
    cdef value_t* right = left + height * depth
    cdef value_t* out = right + depth * width
    cdef value_t* cells
    cdef uint8_t* flags
    cdef bint wide = is_wide(workspace, left[0])
    cdef Matrices matrices = Matrices(height, width, depth, 0, 0, 0, depth, width, width, 0, 0, 0)
    # A row may note one fiber many times, so its scales are a sum too.
    memset(left, 0, (height * depth << wide) * sizeof(value_t))
    for q in range(tile.count):
        i = (tile.row_of[tile.bases[q]] - 1) * depth + tile.depth_of[tile.fibers[q]] - 1
        add_to(left + (i << wide), (<value_t*>tile.scales)[q], wide)
    if wide:
        narrow(left, left, floats_in(height * depth, left[0]))
    memset(right, 0, depth * width * sizeof(value_t))
    memset(fiber_bits, 0, (depth + height) * words * 8)
    for k in range(depth):
        i = tile.distinct_fibers[k]
        for q in range(index_at(tile.level.pos, i), index_at(tile.level.pos, i + 1)):
            column = tile.column_of[crd[q]] - 1
            right[k * width + column] = (<value_t*>tile.values)[q]
            fiber_bits[k * words + (column >> 6)] |= <uint64_t>1 << (column & 63)
    for q in range(tile.count):
        i = tile.row_of[tile.bases[q]] - 1
        k = tile.depth_of[tile.fibers[q]] - 1
        for column in range(words):
            row_bits[i * words + column] |= fiber_bits[k * words + column]
    multiply_by_blas(&matrices, out, left, right, state.gemm)
    if find_nan(NULL, out, out, out, 0, height * width, NULL):
        return False
    for i in range(height):
        cells = value_in(workspace, tile.distinct_bases[i], left[0])
        flags = workspace.flags + tile.distinct_bases[i]
        for q in range(width):
            column = tile.columns[q]
            add_to(cells + (column << wide), out[i * width + q], wide)
            flags[column] |= (row_bits[i * words + (q >> 6)] >> (q & 63)) & 1
    return True


cdef void scatter_notes(Workspace* workspace, value_t* _) noexcept nogil:
    """Add the noted fibers to the cells one by one."""
    cdef Tile* tile = &workspace.tile
    cdef int32_t* crd = <int32_t*>tile.level.crd.data
    cdef value_t* values = <value_t*>tile.values
    cdef value_t scale
    cdef value_t* cells
    cdef uint8_t* flags
    cdef i64 note, start, stop
    for note in range(tile.count):
        scale = (<value_t*>tile.scales)[note]
        cells = value_in(workspace, tile.bases[note], scale)
        flags = workspace.flags + tile.bases[note]
        start = index_at(tile.level.pos, tile.fibers[note])
        stop = index_at(tile.level.pos, tile.fibers[note] + 1)
        if is_wide(workspace, scale):
            scatter_wide(cells, flags, 1, scale, crd, values, start, stop, True)
        else:
            scatter_flagged(cells, flags, 1, scale, crd, values, start, stop, True)


cdef int flush_tile(State* state, Workspace* workspace, value_t* _) noexcept nogil:
    """Add all that the tile has noted to the cells and flags, and leave it empty."""
    cdef Tile* tile = &workspace.tile
    cdef i64 height = number_distinct(tile.bases, tile.count, tile.row_of, tile.distinct_bases)
    cdef i64 depth = number_distinct(tile.fibers, tile.count, tile.depth_of, tile.distinct_fibers)
    cdef i64 width = 0, i, size, multiplies = tile.multiplies
    cdef bint done = False
    if state.gemm != NULL and min(height, depth) >= 4 and tile.count >= 4 * depth:
        width = number_columns(tile, depth)
        size = height * depth + depth * width + height * width
        if size <= LARGEST_TILE and height * depth * width // BLAS_ADVANTAGE + size < multiplies:
            done = multiply_tile(state, workspace, height, depth, width, _)
            state.tiles += done
    if not done:
        scatter_notes(workspace, _)
    for i in range(height):
        tile.row_of[tile.distinct_bases[i]] = 0
    for i in range(depth):
        tile.depth_of[tile.distinct_fibers[i]] = 0
    for i in range(width):
        tile.column_of[tile.columns[i]] = 0
    tile.count = tile.multiplies = 0
    workspace.count = 1
    return worked(state, multiplies)
