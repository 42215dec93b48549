"""Emptying a workspace into a run of entries, in the order of its keys."""

from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from fiberfuse.kernels.nest.interrupts cimport overwrite, stops_at, worked
from fiberfuse.kernels.nest.key_order cimport (
    FEW_KEYS, list_flagged_keys, sort_hashed_entries, sort_touched_keys,
)
from fiberfuse.kernels.nest.memory cimport resize
from fiberfuse.kernels.nest.spec cimport CELL, FLAGGED, HASHED, LISTED
from fiberfuse.kernels.nest.structs cimport LAST_DRAINED, OVERFULL, Run, State, Workspace
from fiberfuse.kernels.scalars cimport i64, narrow


cdef int reserve(State* state, Run* run, i64 more, int words, i64 size) noexcept nogil:
    """Make room in the run for `more` entries of `size` bytes."""
    cdef i64 old = run.capacity, new = max(run.count + more, old + old // 2)
    if run.count + more <= old:
        return 0
    if run.borrowed:
        state.status = OVERFULL
        return -1
    if (
        resize(state, <void**>&run.keys, old * 8 * words, new * 8 * words)
        or resize(state, <void**>&run.values, old * size, new * size)
        or (run.notes_drained and resize(state, <void**>&run.drained, old * 4, new * 4))
    ):
        return -1
    run.capacity = new
    return 0


cdef inline void take_cell(char* entry, char* cell, i64 size, bint wide) noexcept nogil:
    """Write a cell's values to an entry of `size` bytes, and clear the cell."""
    if wide:
        narrow(entry, cell, size // sizeof(float))
    else:
        memcpy(entry, cell, size)
    memset(cell, 0, size << wide)


cdef inline void take_touched(
    Workspace* workspace, i64 count, char* values, i64 size, bint wide
) noexcept nogil:
    cdef int32_t* touched = workspace.touched
    cdef char* cells = workspace.cells
    cdef i64 i
    for i in range(count):
        take_cell(values + size * i, cells + (size << wide) * touched[i], size, wide)


cdef void move_touched_cells(Workspace* workspace, i64 count, char* values) noexcept nogil:
    # The usual sizes are constants here, which spares each cell two calls.
    cdef i64 size = workspace.entry_bytes
    if workspace.wide and size == 4:
        take_touched(workspace, count, values, 4, True)
    elif workspace.wide or size not in (4, 8):
        take_touched(workspace, count, values, size, workspace.wide)
    elif size == 8:
        take_touched(workspace, count, values, 8, False)
    else:
        take_touched(workspace, count, values, 4, False)


cdef inline i64 take_drained(
    Workspace* workspace, char* values, i64 size, bint wide
) noexcept nogil:
    cdef const int32_t* keys = workspace.drained
    cdef char* cells = workspace.cells
    cdef i64 count = 0, key = 0
    while key < LAST_DRAINED:
        key = keys[count]
        take_cell(
            values + size * count, cells + (size << wide) * (key & (LAST_DRAINED - 1)), size, wide
        )
        count += 1
    workspace.drained += count
    return count


cdef i64 drain_again(State* state, Workspace* workspace, Run* run) noexcept nogil:
    """As `drain` on a later run, where that need neither find the keys nor copy the cells."""
    cdef i64 count = workspace.count, size = workspace.entry_bytes
    cdef char* values = run.values + run.count * size
    workspace.count = 0
    if workspace.borrowed:
        workspace.cells += count * size
        workspace.capacity -= count
    elif reserve(state, run, 1, 0, size):
        return -1
    elif workspace.wide and size == 4:
        count = take_drained(workspace, values, 4, True)
    elif workspace.wide or size not in (4, 8):
        count = take_drained(workspace, values, size, workspace.wide)
    elif size == 8:
        count = take_drained(workspace, values, 8, False)
    else:
        count = take_drained(workspace, values, 4, False)
    run.count += count
    return count


cdef i64 drain_dense(
    State* state, Workspace* workspace, Run* run, const i64* prefix, int words
) noexcept nogil:
    """For FLAGGED and LISTED workspaces."""
    cdef i64 count = workspace.count, i
    cdef i64* keys
    if workspace.kind == FLAGGED or 16 * count > workspace.key_count:
        count = list_flagged_keys(workspace)
        state.work += workspace.key_count >> 3
    else:
        sort_touched_keys(workspace)
        state.work += (workspace.key_count >> 12) * (count > FEW_KEYS)
    if reserve(state, run, count, words, workspace.entry_bytes):
        return -1
    move_touched_cells(workspace, count, run.values + run.count * workspace.entry_bytes)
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
    """For CELL, ORDERED and HASHED workspaces."""
    cdef i64 count = workspace.count, size = workspace.entry_bytes, i, entry
    cdef bint hashed = workspace.kind == HASHED
    cdef int word, own = 0 if workspace.kind == CELL else workspace.words
    cdef i64* key
    cdef char* values
    if hashed and sort_hashed_entries(state, workspace) or reserve(state, run, count, words, size):
        return -1
    values = run.values + run.count * size
    if hashed or workspace.wide:
        for i in range(count):
            entry = workspace.order[i].entry if hashed else i
            if workspace.wide:
                narrow(values + i * size, workspace.cells + 2 * entry * size, size // sizeof(float))
            else:
                memcpy(values + i * size, workspace.cells + entry * size, size)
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
