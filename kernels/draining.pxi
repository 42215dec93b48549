# Emptying a workspace in the order of its keys: into the result, or into levels for a consumer.

cdef enum:
    FEW_KEYS = 16  # insertion sort is the quickest up to here


# For each pattern of eight flags: the places of those that are set, and how many they are.
cdef int32_t[256][8] set_flags
cdef uint8_t[256] set_counts


cdef inline int pattern_of(uint64_t flags) noexcept nogil:
    return <int>((flags * 0x0102040810204080ULL) >> 56)


cdef void tabulate_flags() noexcept:
    cdef uint8_t[8] flags
    cdef uint64_t word
    cdef int bits, place, pattern
    for bits in range(256):
        for place in range(8):
            flags[place] = (bits >> place) & 1
        memcpy(&word, flags, 8)
        pattern = pattern_of(word)
        for place in range(8):
            set_flags[pattern][set_counts[pattern]] = place
            set_counts[pattern] += flags[place]


tabulate_flags()


cdef i64 list_flagged_keys(Workspace* workspace) noexcept nogil:
    # No branch depends on a flag, since none could be predicted.
    cdef i64 count = 0, used = 0, group, number
    cdef uint64_t* flags = <uint64_t*>workspace.flags
    cdef int32_t* touched = workspace.touched
    cdef int32_t* groups = workspace.groups
    cdef int pattern, place
    for group in range((workspace.key_count + 7) >> 3):
        groups[used] = <int32_t>group
        used += flags[group] != 0
    for number in range(used):
        group = groups[number]
        pattern = pattern_of(flags[group])
        flags[group] = 0
        for place in range(8):
            touched[count + place] = <int32_t>(8 * group) + set_flags[pattern][place]
        count += set_counts[pattern]
    return count


cdef void sort_touched_keys(Workspace* workspace) noexcept nogil:
    cdef i64 count = workspace.count, i, j, word, words = (workspace.key_count + 63) >> 6
    cdef int32_t* touched = workspace.touched
    cdef uint64_t* bits = workspace.bitmap
    cdef uint64_t* summary = bits + words  # one bit for each word of `bits`
    cdef uint64_t used, rest
    cdef int32_t key
    if count <= FEW_KEYS:
        for i in range(count):
            key = touched[i]
            workspace.flags[key] = 0
            j = i
            while j and touched[j - 1] > key:
                touched[j] = touched[j - 1]
                j -= 1
            touched[j] = key
        return
    for i in range(count):
        key = touched[i]
        workspace.flags[key] = 0
        bits[key >> 6] |= <uint64_t>1 << (key & 63)
        summary[key >> 12] |= <uint64_t>1 << ((key >> 6) & 63)
    j = 0
    for i in range((words + 63) >> 6):
        used = summary[i]
        summary[i] = 0
        while used:
            word = (i << 6) + lowest_bit(used)
            used &= used - 1
            rest = bits[word]
            bits[word] = 0
            while rest:
                touched[j] = <int32_t>((word << 6) + lowest_bit(rest))
                rest &= rest - 1
                j += 1


cdef inline bint precedes(const i64* key, const i64* other, int words) noexcept nogil:
    cdef int word
    for word in range(words):
        if key[word] != other[word]:
            return key[word] < other[word]
    return False


cdef i64* sort_hashed_entries(Workspace* workspace) noexcept nogil:
    """Empty the buckets and give the entry numbers in the order of their keys."""
    cdef i64 count = workspace.count, i, j, total, digit
    cdef int words = workspace.words, word, shift
    cdef i64* keys = workspace.keys
    cdef i64* order = workspace.order
    cdef i64* spare = order + workspace.capacity
    cdef i64[256] starts
    cdef i64 differing
    if 16 * count > workspace.capacity:
        memset(workspace.buckets, 0, 16 * workspace.capacity)
    else:
        # Latest first: a key's search passes only the buckets of earlier keys.
        for i in range(count - 1, -1, -1):
            workspace.buckets[find_bucket(workspace, keys + i * words)] = 0
    if count <= 3 * FEW_KEYS:
        for i in range(count):
            j = i
            while j and precedes(keys + i * words, keys + order[j - 1] * words, words):
                order[j] = order[j - 1]
                j -= 1
            order[j] = i
        return order
    for i in range(count):
        order[i] = i
    for word in range(words - 1, -1, -1):
        differing = 0
        for i in range(count):
            differing |= keys[i * words + word] ^ keys[word]
        for shift in range(0, 64, 8):
            if not (differing >> shift) & 255:
                continue
            memset(starts, 0, sizeof(starts))
            for i in range(count):
                starts[(keys[i * words + word] >> shift) & 255] += 1
            total = 0
            for digit in range(256):
                total += starts[digit]
                starts[digit] = total - starts[digit]
            for i in range(count):
                digit = (keys[order[i] * words + word] >> shift) & 255
                spare[starts[digit]] = order[i]
                starts[digit] += 1
            order, spare = spare, order
    return order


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


cdef i64 drain(
    State* state, Workspace* workspace, Run* run, const i64* prefix, int words
) noexcept nogil:
    """Append a workspace that is not empty to the run, and give the number of its keys or -1.

    Each key is added to the last words of `prefix`.
    """
    cdef i64 count = workspace.count, size = workspace.cell_bytes, i, entry
    cdef WorkspaceKind kind = workspace.kind
    cdef int word, own = workspace.words
    cdef i64* order = NULL
    cdef i64* keys
    cdef char* values
    if kind == FLAGGED or (kind == LISTED and 16 * count > workspace.key_count):
        count = list_flagged_keys(workspace)
    elif kind == LISTED:
        sort_touched_keys(workspace)
    elif kind == HASHED:
        order = sort_hashed_entries(workspace)
    workspace.count = 0
    if reserve(state, run, count, words, size):
        return -1
    values = run.values + run.count * size
    if kind == HASHED:
        for i in range(count):
            memcpy(values + i * size, workspace.cells + order[i] * size, size)
    elif kind == FLAGGED or kind == LISTED:
        move_touched_cells(workspace, count, values)
    else:
        memcpy(values, workspace.cells, count * size)
    if run.notes_drained:
        memcpy(run.drained + run.count, workspace.touched, 4 * count)
        run.drained[run.count + count - 1] += LAST_DRAINED
    if run.keys != NULL:
        keys = run.keys + run.count * words
        if words == 1 and (kind == FLAGGED or kind == LISTED):
            for i in range(count):
                keys[i] = prefix[0] + workspace.touched[i]
        else:
            for i in range(count):
                for word in range(words):
                    keys[word] = prefix[word]
                if kind == FLAGGED or kind == LISTED:
                    keys[words - 1] += workspace.touched[i]
                elif kind != BLOCK:
                    entry = i if order == NULL else order[i]
                    for word in range(own):
                        keys[words - own + word] += workspace.keys[entry * own + word]
                keys += words
    run.count += count
    return count


cdef int reserve_levels(State* state, Workspace* workspace, Level* levels) noexcept nogil:
    cdef i64 old = workspace.level_capacity, new = workspace.sealed.capacity + 2
    cdef int depth, size
    if new <= old:
        return 0
    for depth in range(workspace.level_count):
        size = 8 if levels[depth].crd.wide else 4
        if (
            resize(state, &levels[depth].pos.data, 8 * old, 8 * new)
            or resize(state, &levels[depth].crd.data, size * old, size * new)
        ):
            return -1
    workspace.level_capacity = new
    return 0


cdef int seal(State* state, Workspace* workspace) noexcept nogil:
    """Turn a keyed workspace that is not empty into compressed levels and their values."""
    cdef Level* levels = state.levels + workspace.first_level
    cdef int words = workspace.words, last = workspace.level_count - 1, depth, word, first
    cdef i64[MAX_WORDS] coordinates, sizes
    cdef i64 entry, count, rest = 0, fiber_key = 0
    cdef i64* key
    for depth in range(last + 1):
        sizes[depth] = coordinates[depth] = 0
        clear_table(levels + depth)
    workspace.sealed.count = 0
    # The zeroed coordinates serve as the prefix: a key has no more words than levels.
    count = drain(state, workspace, &workspace.sealed, coordinates, words)
    if count < 0 or reserve_levels(state, workspace, levels):
        return -1
    state.values[workspace.tensor] = workspace.sealed.values
    set_index(levels[0].pos, 0, 0)
    if last == 0 and not levels.crd.wide:
        key = workspace.sealed.keys
        for entry in range(count):
            (<int32_t*>levels.crd.data)[entry] = <int32_t>key[entry]
        set_index(levels.pos, 1, count)
        return worked(state, count)
    for entry in range(count):
        key = workspace.sealed.keys + entry * words
        if (
            entry == 0
            or key[words - 1] - fiber_key >= levels[last].extent
            or (words > 1 and precedes(key - words, key, words - 1))
        ):
            word = -1
            for depth in range(last, -1, -1):
                if levels[depth].word != word:
                    word = levels[depth].word
                    rest = key[word]
                coordinates[depth] = rest % levels[depth].extent
                rest = rest // levels[depth].extent
            fiber_key = key[words - 1] - coordinates[last]
            first = 0
            while entry and coordinates[first] == index_at(levels[first].crd, sizes[first] - 1):
                first += 1
            sizes[last] = entry
            for depth in range(first, last):
                set_index(levels[depth].crd, sizes[depth], coordinates[depth])
                set_index(levels[depth + 1].pos, sizes[depth], sizes[depth + 1])
                sizes[depth] += 1
        set_index(levels[last].crd, entry, key[words - 1] - fiber_key)
    sizes[last] = count
    set_index(levels[0].pos, 1, sizes[0])
    for depth in range(last):
        set_index(levels[depth + 1].pos, sizes[depth], sizes[depth + 1])
    return worked(state, count)
