"""Listing the keys of a workspace in rising order, and forgetting that they are present."""

from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from fiberfuse.kernels.nest.cells cimport find_bucket
from fiberfuse.kernels.nest.interrupts cimport overwrite, stops_at
from fiberfuse.kernels.nest.structs cimport Ranked, State, Workspace
from fiberfuse.kernels.scalars cimport i64, lowest_bit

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
    """Write the flagged keys to `touched` in order, clear the flags, and give their number."""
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
    """Sort `touched` in place, and clear the flags of its keys."""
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


cdef void sort_few_entries(Workspace* workspace) noexcept nogil:
    cdef Ranked* order = workspace.order
    cdef i64* keys = workspace.keys
    cdef int words = workspace.words
    cdef i64 i, j
    for i in range(workspace.count):
        j = i
        while j and precedes(keys + i * words, keys + order[j - 1].entry * words, words):
            order[j] = order[j - 1]
            j -= 1
        order[j] = Ranked(keys[i * words], i)


cdef int sort_by_byte(
    State* state, Ranked* order, Ranked* target, i64 count, int shift
) noexcept nogil:
    cdef i64[256] starts
    cdef i64 i, digit, total = 0
    memset(starts, 0, sizeof(starts))
    for i in range(count):
        starts[(order[i].word >> shift) & 255] += 1
        if stops_at(state, i):
            return -1
    for digit in range(256):
        total += starts[digit]
        starts[digit] = total - starts[digit]
    for i in range(count):
        digit = (order[i].word >> shift) & 255
        target[starts[digit]] = order[i]
        starts[digit] += 1
        if stops_at(state, i):
            return -1
    return 0


cdef int sort_many_entries(State* state, Workspace* workspace) noexcept nogil:
    """Each entry carries the word that it is sorted by, so that the passes read in order.

    The first buckets serve as the second array.
    """
    cdef i64 count = workspace.count, i, entry, differing
    cdef int words = workspace.words, word, shift
    cdef Ranked* order = workspace.order
    cdef Ranked* spare = <Ranked*>workspace.buckets
    for word in range(words - 1, -1, -1):
        differing = 0
        for i in range(count):
            entry = i if word == words - 1 else order[i].entry
            order[i] = Ranked(workspace.keys[entry * words + word], entry)
            differing |= order[i].word ^ order[0].word
            if stops_at(state, i):
                return -1
        for shift in range(0, 64, 8):
            if (differing >> shift) & 255:
                if sort_by_byte(state, order, spare, count, shift):
                    return -1
                order, spare = spare, order
    if order == workspace.order:
        return 0
    return overwrite(state, workspace.order, order, count * sizeof(Ranked))


cdef int sort_hashed_entries(State* state, Workspace* workspace) noexcept nogil:
    """Fill the workspace's `order`, each with the first word of its key, and empty the buckets."""
    cdef i64 count = workspace.count, i, used = workspace.capacity
    if 16 * count <= workspace.capacity:
        used = count
        # Latest first: a key's search passes only the buckets of earlier keys.
        for i in range(count - 1, -1, -1):
            workspace.buckets[find_bucket(workspace, workspace.keys + i * workspace.words)] = 0
            if stops_at(state, i):
                return -1
    if count <= 3 * FEW_KEYS:
        sort_few_entries(workspace)
    elif sort_many_entries(state, workspace):
        return -1
    return overwrite(state, workspace.buckets, NULL, used * sizeof(Ranked))
