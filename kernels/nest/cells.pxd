# Finding the cell of a key in a workspace. A cell holds `width` values and starts as zeros.

from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memset

from fiberfuse.kernels.nest.interrupts cimport overwrite, stops_at
from fiberfuse.kernels.nest.memory cimport resize
from fiberfuse.kernels.nest.spec cimport CELL, FLAGGED, HASHED, LISTED, ORDERED
from fiberfuse.kernels.nest.structs cimport OVERFULL, State, Workspace
from fiberfuse.kernels.scalars cimport ensure, i64


cdef inline i64 find_bucket(Workspace* workspace, const i64* key) noexcept nogil:
    """The bucket that holds the key's entry number plus one, or the empty one where it belongs."""
    cdef uint64_t mixed = 0
    cdef i64 bucket, entry
    cdef int word, words = workspace.words
    for word in range(words):
        mixed = (mixed ^ (mixed >> 29) ^ <uint64_t>key[word]) * 0x9E3779B97F4A7C15ULL
    bucket = <i64>(mixed >> workspace.bucket_shift)
    while True:
        entry = workspace.buckets[bucket] - 1
        if entry < 0:
            return bucket
        for word in range(words):
            if workspace.keys[entry * words + word] != key[word]:
                break
        else:
            return bucket
        bucket = (bucket + 1) & (2 * workspace.capacity - 1)


cdef inline int grow_entries(State* state, Workspace* workspace) noexcept nogil:
    cdef i64 old = workspace.capacity, new = max(2 * old, 16), entry
    cdef i64 key_bytes = 8 * workspace.words, cell_bytes = workspace.cell_bytes
    if workspace.borrowed:
        state.status = OVERFULL
        return -1
    if (
        resize(state, <void**>&workspace.keys, old * key_bytes, new * key_bytes)
        or resize(state, <void**>&workspace.cells, old * cell_bytes, new * cell_bytes)
    ):
        return -1
    if workspace.kind == ORDERED:
        workspace.capacity = new
        return 0
    if (
        resize(state, <void**>&workspace.buckets, old * 16, new * 16)
        or resize(state, <void**>&workspace.order, old * 16, new * 16)
    ):
        return -1
    workspace.capacity = new
    workspace.bucket_shift = 59 if old == 0 else workspace.bucket_shift - 1
    if overwrite(state, workspace.buckets, NULL, new * 16):
        return -1
    for entry in range(workspace.count):
        workspace.buckets[find_bucket(workspace, workspace.keys + entry * workspace.words)] = (
            entry + 1
        )
        if stops_at(state, entry):
            return -1
    return 0


cdef inline i64 cleared(Workspace* workspace, i64 entry) noexcept nogil:
    if workspace.cell_bytes == 8:
        memset(workspace.cells + 8 * entry, 0, 8)
    else:
        memset(workspace.cells + workspace.cell_bytes * entry, 0, workspace.cell_bytes)
    return entry


cdef inline bint is_new_key(Workspace* workspace, i64 key) noexcept nogil:
    ensure(workspace.kind == ORDERED and (not workspace.count or workspace.last_key <= key))
    return workspace.count == 0 or workspace.last_key != key


cdef inline i64 append_key(Workspace* workspace, i64 key) noexcept nogil:
    """Give the number of a new cell of an ORDERED workspace that has room. It is not cleared."""
    cdef i64 count = workspace.count
    ensure(count < workspace.capacity)
    if workspace.keys != NULL:
        workspace.keys[count] = key
    workspace.last_key = key
    workspace.count = count + 1
    return count


cdef inline i64 hashed_cell(State* state, Workspace* workspace, const i64* key) noexcept nogil:
    cdef i64 bucket
    cdef int word
    ensure(workspace.kind == HASHED)
    if workspace.count == workspace.capacity and grow_entries(state, workspace):
        return -1
    bucket = find_bucket(workspace, key)
    if workspace.buckets[bucket]:
        return workspace.buckets[bucket] - 1
    for word in range(workspace.words):
        workspace.keys[workspace.count * workspace.words + word] = key[word]
    workspace.count += 1
    workspace.buckets[bucket] = workspace.count
    return cleared(workspace, workspace.count - 1)


cdef inline i64 cell_number(State* state, Workspace* workspace, i64 key) noexcept nogil:
    """Mark a one-word key as present and give its cell, or -1 when the nest must stop.

    The cells may have moved afterwards.
    """
    if workspace.kind == CELL:
        workspace.count = 1
        return 0
    if workspace.kind == ORDERED:
        if not is_new_key(workspace, key):
            return workspace.count - 1
        if workspace.count == workspace.capacity and grow_entries(state, workspace):
            return -1
        return cleared(workspace, append_key(workspace, key))
    if workspace.kind == HASHED:
        return hashed_cell(state, workspace, &key)
    ensure(0 <= key < workspace.key_count)
    if workspace.kind == LISTED:
        workspace.touched[workspace.count] = <int32_t>key
        workspace.count += 1 - workspace.flags[key]
    else:
        ensure(workspace.kind == FLAGGED)
        workspace.count = 1  # only says that the flags are worth a scan
    workspace.flags[key] = 1
    return key
