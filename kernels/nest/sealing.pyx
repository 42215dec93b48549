"""Turning a fused producer's workspace into the levels that its consumer reads."""

from libc.stdint cimport int32_t

from fiberfuse.kernels.nest.draining cimport drain
from fiberfuse.kernels.nest.fibers cimport clear_table
from fiberfuse.kernels.nest.interrupts cimport stops_at, worked
from fiberfuse.kernels.nest.key_order cimport precedes
from fiberfuse.kernels.nest.memory cimport resize
from fiberfuse.kernels.nest.structs cimport MAX_WORDS, Level, State, Workspace
from fiberfuse.kernels.scalars cimport i64, index_at, set_index
from fiberfuse.kernels.signals cimport STRETCH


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
    if last == 0 and not levels.crd.wide and count <= STRETCH:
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
        if stops_at(state, entry):
            return -1
    sizes[last] = count
    set_index(levels[0].pos, 1, sizes[0])
    for depth in range(last):
        set_index(levels[depth + 1].pos, sizes[depth], sizes[depth + 1])
    return worked(state, count)
