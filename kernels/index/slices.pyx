"""Comparing the slices of a pattern, and laying its entries over sectors.

A slice is what a pattern holds at one coordinate of one mode. A level is `(pos, crd, extent)`,
where the first two are None if it is dense. All other arrays are contiguous and of 64 bits.
"""

cimport numpy as cnp
from libc.stdint cimport uint64_t

import numpy as np

from fiberfuse.kernels.arrays cimport indices_of
from fiberfuse.kernels.scalars cimport Indices, i64, index_at
from fiberfuse.kernels.signals cimport STRETCH, heed_signals

cnp.import_array()


cdef struct Level:
    Indices pos, crd
    i64 extent

cdef struct Walk:
    Level levels[64]
    Py_ssize_t last
    i64 done, due
    uint64_t* tables[64]  # what is written for each level
    # For sketches: each coordinate's row of the table, and for the current path its rows and marks.
    const i64* labels[64]
    i64 buckets[64]
    uint64_t* rows[64]
    uint64_t marks[64]


cdef Level level_of(tuple given) except *:
    cdef Level level
    level.pos, level.crd, level.extent = indices_of(given[0]), indices_of(given[1]), given[2]
    return level


cdef int start_walk(Walk* walk, list levels) except -1:
    assert 0 < len(levels) <= 64
    walk.last, walk.done, walk.due = len(levels) - 1, 0, STRETCH
    for depth in range(len(levels)):
        walk.levels[depth] = level_of(levels[depth])
    return 0


cdef inline i64 first_child(const Level* level, i64 parent) noexcept nogil:
    return index_at(level.pos, parent) if level.pos.data else parent * level.extent


cdef inline i64 coordinate(const Level* level, i64 parent, i64 child) noexcept nogil:
    return index_at(level.crd, child) if level.crd.data else child - parent * level.extent


cdef inline int count_steps(Walk* walk, i64 steps) except -1 nogil:
    walk.done += steps + 1
    walk.due = heed_signals(walk.done, walk.due)
    return 0


cdef inline uint64_t mixed(uint64_t x) noexcept nogil:
    """The output function of SplitMix64."""
    x += 0x9E3779B97F4A7C15ULL
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL
    return x ^ (x >> 31)


cdef int hash_below(
    Walk* walk, Py_ssize_t depth, i64 parent, uint64_t path, uint64_t* subtree
) except -1 nogil:
    """A slice is the set of (path to a node, subtree below it) at one coordinate of a level."""
    cdef Level level = walk.levels[depth]
    cdef uint64_t* hashes = walk.tables[depth]
    cdef uint64_t below, total = 0
    cdef i64 i, at, start = first_child(&level, parent), end = first_child(&level, parent + 1)
    count_steps(walk, end - start)
    if depth == walk.last:
        for i in range(start, end):
            at = coordinate(&level, parent, i)
            hashes[at] += path
            total += mixed(at)
    else:
        for i in range(start, end):
            at = coordinate(&level, parent, i)
            hash_below(walk, depth + 1, i, mixed(path + <uint64_t>at), &below)
            if below:
                hashes[at] += mixed(path ^ below)
                total += mixed(mixed(below) + <uint64_t>at)
    subtree[0] = total
    return 0


def hash_slices(list levels):
    """For each level, a hash of the slice at each coordinate. That of an empty one is 0."""
    cdef Walk walk
    cdef uint64_t whole
    start_walk(&walk, levels)
    hashes = [np.zeros(level[2], np.int64) for level in levels]
    for depth, table in enumerate(hashes):
        walk.tables[depth] = <uint64_t*>cnp.PyArray_DATA(table)
    with nogil:
        hash_below(&walk, 0, 0, 0x243F6A8885A308D3ULL, &whole)
    return hashes


cdef int sketch_below(Walk* walk, Py_ssize_t depth, i64 parent, uint64_t path) except -1 nogil:
    """An entry's key is the sum of its coordinates' marks, less that of the slice's own."""
    cdef Level level = walk.levels[depth]
    cdef Py_ssize_t other
    cdef uint64_t key, value
    cdef uint64_t* least
    cdef i64 i, at, start = first_child(&level, parent), end = first_child(&level, parent + 1)
    count_steps(walk, end - start)
    for i in range(start, end):
        at = coordinate(&level, parent, i)
        walk.marks[depth] = mixed(64 * <uint64_t>at + depth)
        walk.rows[depth] = walk.tables[depth] + walk.labels[depth][at] * walk.buckets[depth]
        key = path + walk.marks[depth]
        if depth < walk.last:
            sketch_below(walk, depth + 1, i, key)
            continue
        for other in range(depth + 1):
            value = mixed(key - walk.marks[other]) >> 1
            least = walk.rows[other] + (value & (walk.buckets[other] - 1))
            least[0] = min(least[0], value)
    return 0


def sketch_slices(list levels, list labels, list sketches):
    """One-permutation MinHash: lower `sketches[level][label, bucket]` to its entries' least hash.

    `labels` has a row's number for each coordinate. Rows have a power of two of buckets.
    """
    cdef Walk walk
    start_walk(&walk, levels)
    for depth in range(len(levels)):
        rows, table = labels[depth], sketches[depth]
        assert rows.dtype == table.dtype == np.int64 and len(rows) == levels[depth][2]
        walk.labels[depth] = <i64*>cnp.PyArray_DATA(rows)
        walk.tables[depth] = <uint64_t*>cnp.PyArray_DATA(table)
        walk.buckets[depth] = table.shape[1]
    with nogil:
        sketch_below(&walk, 0, 0, 0)


cdef uint64_t outline(const Walk* walk, Py_ssize_t depth, i64 node) noexcept nogil:
    """Equal for nodes of a level with equal subtrees: their size, and first and last leaf."""
    cdef i64 start = node, end = node + 1
    cdef const Level* leaves = &walk.levels[walk.last]
    for depth in range(depth + 1, walk.last + 1):
        start, end = first_child(&walk.levels[depth], start), first_child(&walk.levels[depth], end)
    if start == end or not leaves.crd.data:
        return end - start
    return mixed(mixed(end - start) + index_at(leaves.crd, start)) + index_at(leaves.crd, end - 1)


def largest_block_at(list levels, list sizes, i64 entry, i64 window):
    """The most cells that a whole block around an entry can have. `sizes` counts a level's nodes.

    A block's coordinates on a level are siblings with equal subtrees. Of more than `window`
    siblings only so many are looked at, which makes this an estimate.
    """
    cdef Walk walk
    cdef Level* level
    cdef Py_ssize_t depth
    cdef i64 i, low, high, middle, start, siblings, seen, twins, node = entry
    cdef uint64_t own
    cdef double cells = 1
    start_walk(&walk, levels)
    for depth in range(walk.last, -1, -1):
        level, low, high = &walk.levels[depth], 0, sizes[depth - 1] if depth else 1
        while high - low > 1:
            middle = (low + high) >> 1
            low, high = (middle, high) if first_child(level, middle) <= node else (low, middle)
        start = first_child(level, low)
        siblings = first_child(level, low + 1) - start
        if depth == walk.last:
            cells = siblings
        else:
            own, seen, twins = outline(&walk, depth, node), min(siblings, window), 0
            start = min(max(start, node - seen // 2), start + siblings - seen)
            for i in range(start, start + seen):
                twins += outline(&walk, depth, i) == own
            cells *= 1 + (twins - 1) * <double>siblings / seen
        node = low
    return cells


def merge_level(
    tuple given,
    const i64[::1] order,
    const i64[::1] groups,
    const i64[::1] labels,
    i64 label_count,
    i64[:, ::1] merged,
    i64[::1] child_groups,
):
    """Children with one label, whose parents are in one group, form a group. Gives their number.

    `order` sorts the parents by group. Each new group's (parents' group, label) is written to
    `merged`, and each child's group to `child_groups` if given. Gives -1 if `merged` is too short.
    """
    cdef Level level = level_of(given)
    cdef i64[::1] latest = np.full(label_count, -1, np.int64)
    cdef i64 k, i, parent, start, end, label, group = -1, oldest = 0, count = 0
    cdef i64 done = 0, due = STRETCH
    cdef bint has_groups = child_groups is not None
    with nogil:
        for k in range(order.shape[0]):
            parent = order[k]
            if groups[parent] != group:
                group, oldest = groups[parent], count
            start, end = first_child(&level, parent), first_child(&level, parent + 1)
            done += end - start + 1
            due = heed_signals(done, due)
            for i in range(start, end):
                label = labels[coordinate(&level, parent, i)]
                if latest[label] < oldest:
                    if count == merged.shape[0]:
                        with gil:
                            return -1
                    merged[count, 0], merged[count, 1], latest[label] = group, label, count
                    count += 1
                if has_groups:
                    child_groups[i] = latest[label]
    return count


def place_level(
    tuple given,
    tuple grid_level,
    const i64[::1] nodes,
    const i64[::1] rows,
    const i64[::1] labels,
    const i64[::1] places,
    const i64[::1] sizes,
    const i64[::1] offsets,
    i64[::1] child_nodes,
    i64[::1] child_rows,
    i64[::1] run_starts,
):
    """Follow a level down the same level of a grid that covers all entries.

    A parent is at one of the grid's `nodes`, and in one of the `rows` of the blocks below that.
    A coordinate has a sector in `labels` and a place in that, and a sector has one of `sizes`.
    The last three arguments are written. In the last level, `offsets` of the blocks are given in
    place of `child_nodes`, and the children's rows are positions of values. With `run_starts`,
    only the entries that begin a run of positions are listed. Returns their number, or -1 if they
    are too many.
    """
    cdef Level level = level_of(given), grid = level_of(grid_level)
    cdef i64[::1] slots = np.zeros(len(sizes), np.int64)
    cdef i64 parent, i, at, label, row, start, end, node = -1, done = 0, due = STRETCH
    cdef i64 position, following = -1, runs = 0
    cdef bint is_last = offsets is not None, by_runs = run_starts is not None
    with nogil:
        for parent in range(nodes.shape[0]):
            start, end = first_child(&level, parent), first_child(&level, parent + 1)
            done += end - start + 1
            due = heed_signals(done, due)
            if start < end and nodes[parent] != node:
                node = nodes[parent]
                for i in range(first_child(&grid, node), first_child(&grid, node + 1)):
                    slots[coordinate(&grid, node, i)] = offsets[i] if is_last else i
            row = rows[parent]
            for i in range(start, end):
                at = coordinate(&level, parent, i)
                label = labels[at]
                position = row * sizes[label] + places[at]
                if not is_last:
                    # A node without entries below it may get any slot, which is never used.
                    child_rows[i], child_nodes[i] = position, slots[label]
                    continue
                position += slots[label]
                if not by_runs:
                    child_rows[i] = position
                elif position != following:
                    if runs == run_starts.shape[0]:
                        with gil:
                            return -1
                    run_starts[runs], child_rows[runs] = i, position
                    runs += 1
                following = position + 1
    return runs
