# Emptying a workspace into a run of entries, in the order of its keys.

cdef int reserve(State* state, Run* run, i64 more, int words, i64 cell_bytes) noexcept nogil:
    cdef i64 old = run.capacity, new = max(run.count + more, old + old // 2)
    if run.count + more <= old:
        return 0
    if run.borrowed:
        state.status = OVERFULL
        return -1
    if (
        resize(state, <void**>&run.keys, old * 8 * words, new * 8 * words)
        or resize(state, <void**>&run.values, old * cell_bytes, new * cell_bytes)
        or (run.notes_drained and resize(state, <void**>&run.drained, old * 4, new * 4))
    ):
        return -1
    run.capacity = new
    return 0


cdef void move_touched_cells(Workspace* workspace, i64 count, char* values) noexcept nogil:
    cdef i64 i, size = workspace.cell_bytes
    cdef int32_t* touched = workspace.touched
    cdef char* cells = workspace.cells
    if size == 8:
        for i in range(count):
            memcpy(values + 8 * i, cells + 8 * <i64>touched[i], 8)
            memset(cells + 8 * <i64>touched[i], 0, 8)
    elif size == 4:
        for i in range(count):
            memcpy(values + 4 * i, cells + 4 * <i64>touched[i], 4)
            memset(cells + 4 * <i64>touched[i], 0, 4)
    else:
        for i in range(count):
            memcpy(values + size * i, cells + size * touched[i], size)
            memset(cells + size * touched[i], 0, size)


cdef inline i64 move_drained_cells(Workspace* workspace, char* values, i64 size) noexcept nogil:
    cdef const int32_t* keys = workspace.drained
    cdef char* cells = workspace.cells
    cdef i64 count = 0, key = 0
    while key < LAST_DRAINED:
        key = keys[count]
        memcpy(values + size * count, cells + size * (key & (LAST_DRAINED - 1)), size)
        memset(cells + size * (key & (LAST_DRAINED - 1)), 0, size)
        count += 1
    workspace.drained += count
    return count


cdef i64 drain_again(State* state, Workspace* workspace, Run* run) noexcept nogil:
    """As `drain` on a later run, where that need neither find the keys nor copy the cells."""
    cdef i64 count = workspace.count, size = workspace.cell_bytes
    cdef char* values = run.values + run.count * size
    workspace.count = 0
    if workspace.borrowed:
        workspace.cells += count * size
        workspace.capacity -= count
    elif reserve(state, run, 1, 0, size):
        return -1
    elif size == 8:
        count = move_drained_cells(workspace, values, 8)
    elif size == 4:
        count = move_drained_cells(workspace, values, 4)
    else:
        count = move_drained_cells(workspace, values, size)
    run.count += count
    return count


cdef i64 drain_dense(
    State* state, Workspace* workspace, Run* run, const i64* prefix, int words
) noexcept nogil:
    cdef i64 count = workspace.count, i
    cdef i64* keys
    if workspace.kind == FLAGGED or 16 * count > workspace.key_count:
        count = list_flagged_keys(workspace)
        state.work += workspace.key_count >> 3
    else:
        sort_touched_keys(workspace)
        state.work += (workspace.key_count >> 12) * (count > FEW_KEYS)
    if reserve(state, run, count, words, workspace.cell_bytes):
        return -1
    move_touched_cells(workspace, count, run.values + run.count * workspace.cell_bytes)
    if run.notes_drained:
        memcpy(run.drained + run.count, workspace.touched, 4 * count)
        run.drained[run.count + count - 1] += LAST_DRAINED
    if run.keys == NULL:
        return count
    keys = run.keys + run.count * words
    if words == 1:
        for i in range(count):
            keys[i] = prefix[0] + workspace.touched[i]
    else:
        for i in range(count):
            memcpy(keys + i * words, prefix, 8 * words)
            keys[(i + 1) * words - 1] += workspace.touched[i]
    return count


cdef i64 drain_entries(
    State* state, Workspace* workspace, Run* run, const i64* prefix, int words
) noexcept nogil:
    cdef i64 count = workspace.count, size = workspace.cell_bytes, i, entry
    cdef bint hashed = workspace.kind == HASHED
    cdef int word, own = 0 if workspace.kind == CELL else workspace.words
    cdef i64* key
    cdef char* values
    if hashed and sort_hashed_entries(state, workspace) or reserve(state, run, count, words, size):
        return -1
    values = run.values + run.count * size
    if hashed:
        for i in range(count):
            memcpy(values + i * size, workspace.cells + workspace.order[i].entry * size, size)
            if worked(state, size):
                return -1
    elif overwrite(state, values, workspace.cells, count * size):
        return -1
    for i in range(count if run.keys != NULL else 0):
        key = run.keys + (run.count + i) * words
        for word in range(words):
            key[word] = prefix[word]
        entry = workspace.order[i].entry if hashed else i
        key += words - own
        if hashed:
            key[0] += workspace.order[i].word
        for word in range(hashed, own):
            key[word] += workspace.keys[entry * own + word]
        if stops_at(state, i):
            return -1
    return count


cdef i64 drain(
    State* state, Workspace* workspace, Run* run, const i64* prefix, int words
) noexcept nogil:
    """Append a workspace that is not empty to the run, and give the number of its keys or -1.

    Each key is added to the last words of `prefix`.
    """
    cdef i64 count
    if workspace.kind == FLAGGED or workspace.kind == LISTED:
        count = drain_dense(state, workspace, run, prefix, words)
    else:
        count = drain_entries(state, workspace, run, prefix, words)
    workspace.count = 0
    run.count += max(count, 0)
    return count
