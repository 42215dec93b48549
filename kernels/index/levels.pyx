"""Walks over the levels of one pattern: expanding, searching and checking them.

Index arrays are contiguous, aligned, native and int32 or int64, each with its own width.
"""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint16_t, uint64_t

from fiberfuse.kernels.arrays cimport indices_of, new_array
from fiberfuse.kernels.scalars cimport Indices, index_at
from fiberfuse.kernels.signals cimport STRETCH, heed_signals, stretch_end, stretches

cnp.import_array()


cdef int descend(
    const uint64_t* above, Indices pos, Indices crd, int64_t size, uint64_t weight, uint64_t* keys
) except -1 nogil:
    cdef int64_t stretch, i, start = 0, end, stop, parent = 0
    cdef uint64_t key
    for stretch in range(stretches(size)):
        stop = stretch_end(stretch, size)
        while True:
            key, end = above[parent], min(index_at(pos, parent + 1), stop)
            for i in range(start, end):
                keys[i] = key + weight * <uint64_t>index_at(crd, i)
            start = end
            if end == stop:
                break  # the fiber may go on in the next stretch
            parent += 1
    return 0


cdef int descend_dense(
    const uint64_t* above, int64_t parents, int64_t extent, uint64_t weight, uint64_t* keys
) except -1 nogil:
    cdef int64_t stretch, i, start, stop, parent
    cdef uint64_t key
    for stretch in range(stretches(parents * extent)):
        start, stop = stretch * STRETCH, stretch_end(stretch, parents * extent)
        for parent in range(start // extent, (stop - 1) // extent + 1):
            key = above[parent] - weight * <uint64_t>(parent * extent)
            for i in range(max(parent * extent, start), min((parent + 1) * extent, stop)):
                keys[i] = key + weight * <uint64_t>i
    return 0


def weighted_keys(tuple levels, mode_order, shape, weights, cnp.ndarray out):
    """Fill `out` with the sum of coordinate * weight over the modes, for each stored value."""
    cdef cnp.npy_intp size = 1, parents
    cdef cnp.ndarray above, keys
    cdef int64_t extent, weight
    cdef Py_ssize_t depth
    cdef Indices pos, crd
    cdef uint64_t* source
    cdef uint64_t* target
    if not levels or cnp.PyArray_SIZE(out) == 0:
        out[...] = 0
        return
    keys = cnp.PyArray_ZEROS(1, &size, cnp.NPY_INT64, 0)
    for depth in range(len(levels)):
        pos_array, crd_array = levels[depth]
        extent, weight = shape[mode_order[depth]], weights[mode_order[depth]]
        above, parents = keys, size
        size = parents * extent if crd_array is None else len(crd_array)
        keys = out if depth == len(levels) - 1 else new_array(size, cnp.NPY_INT64)
        assert cnp.PyArray_SIZE(keys) == size
        source, target = <uint64_t*>cnp.PyArray_DATA(above), <uint64_t*>cnp.PyArray_DATA(keys)
        if crd_array is None:
            with nogil:
                descend_dense(source, parents, extent, weight, target)
        else:
            pos, crd = indices_of(pos_array), indices_of(crd_array)
            assert len(pos_array) == parents + 1
            with nogil:
                descend(source, pos, crd, size, weight, target)


def locate(tuple levels, tuple mode_order, tuple shape, tuple point):
    """The position of the value at `point`, which lies inside `shape`, or -1 if it is absent."""
    cdef int64_t position = 0, wanted, low, high, middle, end
    cdef Indices pos, crd
    for (pos_array, crd_array), mode in zip(levels, mode_order):
        wanted = point[mode]
        if crd_array is None:
            position = position * <int64_t>shape[mode] + wanted
            continue
        pos, crd = indices_of(pos_array), indices_of(crd_array)
        low = index_at(pos, position)
        high = end = index_at(pos, position + 1)
        while low < high:
            middle = (low + high) >> 1
            if index_at(crd, middle) < wanted:
                low = middle + 1
            else:
                high = middle
        if low == end or index_at(crd, low) != wanted:
            return -1
        position = low
    return position


cdef int64_t first_bad_fiber(
    Indices pos, int64_t parents, Indices crd, int64_t size, int64_t extent
) except -2 nogil:
    cdef int64_t parent, i, start = 0, end, previous, due = STRETCH
    cdef bint descends
    for parent in range(parents):
        due = heed_signals(start + parent, due)
        end = index_at(pos, parent + 1)
        if end < start or end > size:
            return parent
        previous, descends = -1, False
        for i in range(start, end):
            descends |= index_at(crd, i) <= previous
            previous = index_at(crd, i)
        if descends or previous >= extent:
            return parent
        start = end
    return -1


def find_bad_fiber(cnp.ndarray pos_array, cnp.ndarray crd_array, int64_t extent):
    """The first fiber that leaves `crd`, or does not rise strictly within the extent, or -1.

    Nothing is assumed of the arrays' content, except that `pos` starts at 0.
    """
    cdef Indices pos = indices_of(pos_array), crd = indices_of(crd_array)
    cdef int64_t fiber, parents = len(pos_array) - 1, size = len(crd_array)
    with nogil:
        fiber = first_bad_fiber(pos, parents, crd, size, extent)
    return fiber


def find_unsorted_entry(cnp.ndarray coords, tuple mode_order):
    """The first column of int64 `coords` that is not above the one before it, or -1."""
    cdef int64_t i, n = cnp.PyArray_DIM(coords, 1), found = -1, due = STRETCH
    cdef Py_ssize_t level, depth = len(mode_order)
    cdef const int64_t* rows[64]
    assert depth == cnp.PyArray_DIM(coords, 0) <= 64 and cnp.PyArray_ISCARRAY_RO(coords)
    for level in range(depth):
        rows[level] = <int64_t*>cnp.PyArray_DATA(coords) + n * <int64_t>mode_order[level]
    with nogil:
        for i in range(1, n):
            due = heed_signals(i, due)
            level = 0
            while level < depth and rows[level][i] == rows[level][i - 1]:
                level += 1
            if level == depth or rows[level][i] < rows[level][i - 1]:
                found = i
                break
    return found


def longest_fiber(cnp.ndarray pos_array):
    cdef Indices pos = indices_of(pos_array)
    cdef int64_t stretch, i, longest = 0, parents = len(pos_array) - 1
    with nogil:
        for stretch in range(stretches(parents)):
            for i in range(stretch * STRETCH, stretch_end(stretch, parents)):
                longest = max(longest, index_at(pos, i + 1) - index_at(pos, i))
    return longest


def repeats_more(cnp.ndarray crd_array, cnp.npy_intp extent, uint16_t most):
    """Whether a level has some coordinate more than `most` times. Takes two bytes for each."""
    cdef cnp.ndarray tally = cnp.PyArray_ZEROS(1, &extent, cnp.NPY_UINT16, 0)
    cdef uint16_t* counts = <uint16_t*>cnp.PyArray_DATA(tally)
    cdef Indices crd = indices_of(crd_array)
    cdef int64_t stretch, i, size = len(crd_array)
    with nogil:
        for stretch in range(stretches(size)):
            for i in range(stretch * STRETCH, stretch_end(stretch, size)):
                if counts[index_at(crd, i)] == most:
                    with gil:
                        return True
                counts[index_at(crd, i)] += 1
    return False


def even_cuts(tuple levels not None, extents, int64_t parts):
    """Coordinates of the first level, from 0 to its extent, that cut the entries into about equal
    parts. They are even steps through the last compressed level, traced back to the root."""
    cdef int depth = len(levels), level
    cdef int64_t part, node, low, length, half, count = extents[0]
    cdef Indices pos
    cdef list cuts = [0]
    while depth and levels[depth - 1][1] is None:
        depth -= 1
    if depth:
        count = len(levels[depth - 1][1])
    for part in range(1, parts if count else 0):
        node = count // parts * part + count % parts * part // parts
        for level in range(depth - 1, 0, -1):
            if levels[level][0] is None:
                node //= <int64_t>extents[level]
                continue
            pos, low, length = indices_of(levels[level][0]), 0, len(levels[level][0])
            while length > 1:
                half = length >> 1
                low += half if index_at(pos, low + half) <= node else 0
                length -= half
            node = low
        if depth and levels[0][1] is not None:
            node = index_at(indices_of(levels[0][1]), node)
        if node > cuts[len(cuts) - 1]:
            cuts.append(node)
    cuts.append(extents[0])
    return cuts
