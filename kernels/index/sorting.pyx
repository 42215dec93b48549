"""Stable sorting and ranking of non-negative int64 keys.

The sort is a most-significant-digit radix sort. Each range takes its digit from the span of its
own keys, so unused bits cost nothing, and all passes but the first run in cache.
"""

cimport numpy as cnp
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset

from fiberfuse.kernels.arrays cimport new_array
from fiberfuse.kernels.scalars cimport lowest_bit
from fiberfuse.kernels.signals cimport (
    STRETCH, answer_signals, copy_bytes, heed_signals, stretch_end, stretches, touch_pages,
)

cnp.import_array()

cdef extern from *:
    int __builtin_clzll(unsigned long long) nogil

ctypedef fused index_t:
    int32_t
    int64_t

cdef enum:
    INSERTION_LIMIT = 24
    # Up to this length a range and its scratch copy fit in the second-level cache.
    CACHED_LIMIT = 32768
    CACHED_DIGIT_BITS = 15
    # Beyond it, more write streams than this allows would evict each other.
    STREAMED_DIGIT_BITS = 10
    # Nested ranges share the 63 bits of a key, so at most five take a full table of counters.
    COUNTERS = 5 << CACHED_DIGIT_BITS
    # A shorter range is sorted in too little time to read the clock for it.
    HEEDFUL_LIMIT = 1024

cdef struct Digit:
    int64_t lowest
    int shift
    int64_t buckets


cdef inline cnp.ndarray as_keys(keys):
    return cnp.PyArray_FROM_OTF(keys, cnp.NPY_INT64, cnp.NPY_ARRAY_IN_ARRAY)


cdef inline int bit_length(uint64_t x) noexcept nogil:
    return 64 - __builtin_clzll(x) if x else 0


cdef inline int64_t end_of_rise(const int64_t* keys, int64_t n) except -1 nogil:
    """The length of the start that never falls."""
    cdef int64_t stretch, i
    for stretch in range(stretches(n - 1)):
        for i in range(stretch * STRETCH, stretch_end(stretch, n - 1)):
            if keys[i + 1] < keys[i]:
                return i + 1
    return n


cdef inline bint ascends(const int64_t* keys, int64_t n) except -1 nogil:
    return end_of_rise(keys, n) == n


cdef inline void insertion_sort(int64_t* keys, index_t* order, int64_t n) noexcept nogil:
    cdef int64_t i, j, key
    cdef index_t source
    for i in range(1, n):
        key = keys[i]
        if key < keys[i - 1]:
            source = order[i]
            j = i
            while j > 0 and key < keys[j - 1]:
                keys[j] = keys[j - 1]
                order[j] = order[j - 1]
                j -= 1
            keys[j] = key
            order[j] = source


cdef inline int choose_digit(const int64_t* keys, int64_t n, Digit* digit) except -1 nogil:
    cdef int64_t stretch, i, lowest = keys[0], highest = keys[0]
    cdef int bits = STREAMED_DIGIT_BITS if n > CACHED_LIMIT else bit_length(n - 1)
    for stretch in range(stretches(n)):
        for i in range(stretch * STRETCH, stretch_end(stretch, n)):
            lowest = min(lowest, keys[i])
            highest = max(highest, keys[i])
    assert lowest >= 0
    digit.lowest = lowest
    digit.shift = max(bit_length(highest - lowest) - bits, 0)
    digit.buckets = ((highest - lowest) >> digit.shift) + 1
    return 0


cdef inline int64_t distribute(
    const int64_t* keys, const index_t* order, int64_t n, Digit digit,
    int64_t* to_keys, index_t* to_order, index_t* ends,
) except -1 nogil:
    """Counting sort on one digit; a NULL order is 0, 1, 2, ... Returns the largest bucket."""
    cdef int64_t stretch, i, bucket, size, at = 0, largest = 0
    memset(ends, 0, digit.buckets * sizeof(index_t))
    for stretch in range(stretches(n)):
        for i in range(stretch * STRETCH, stretch_end(stretch, n)):
            ends[(keys[i] - digit.lowest) >> digit.shift] += 1
    for bucket in range(digit.buckets):
        size = ends[bucket]
        ends[bucket] = <index_t>at
        at += size
        largest = max(largest, size)
    for stretch in range(stretches(n)):
        for i in range(stretch * STRETCH, stretch_end(stretch, n)):
            bucket = (keys[i] - digit.lowest) >> digit.shift
            at = ends[bucket]
            assert 0 <= at < n
            ends[bucket] = <index_t>(at + 1)
            to_keys[at] = keys[i]
            to_order[at] = order[i] if order != NULL else <index_t>i
    return largest


cdef int sort_buckets(
    int64_t* keys, index_t* order, int64_t buckets, index_t* ends,
    int64_t* spare_keys, index_t* spare_order,
) except -1 nogil:
    cdef int64_t bucket, start = 0, unsorted = 0
    for bucket in range(buckets):
        if ends[bucket] - start > INSERTION_LIMIT:
            # Small buckets are finished many at a time: no entry leaves its bucket anyway.
            insertion_sort(keys + unsorted, order + unsorted, start - unsorted)
            unsorted = ends[bucket]
            sort_range(
                keys + start, order + start, unsorted - start, ends + buckets,
                spare_keys, spare_order,
            )
        start = ends[bucket]
    insertion_sort(keys + unsorted, order + unsorted, start - unsorted)
    return 0


cdef int sort_range(
    int64_t* keys, index_t* order, int64_t n, index_t* counters,
    int64_t* spare_keys, index_t* spare_order,
) except -1 nogil:
    cdef Digit digit
    if n > HEEDFUL_LIMIT:
        answer_signals()
    if n <= INSERTION_LIMIT:
        insertion_sort(keys, order, n)
    elif not ascends(keys, n):
        choose_digit(keys, n, &digit)
        distribute(keys, order, n, digit, spare_keys, spare_order, counters)
        copy_bytes(keys, spare_keys, n * sizeof(int64_t))
        copy_bytes(order, spare_order, n * sizeof(index_t))
        if digit.shift:
            sort_buckets(keys, order, digit.buckets, counters, spare_keys, spare_order)
    return 0


cdef inline int64_t counters_for(int64_t n) noexcept nogil:
    # A digit has at least five bits and fewer than 2 n buckets, so ranges nest 13 deep at most.
    return min(<int64_t>COUNTERS, 26 * n)


cdef int sort_into(const int64_t* keys, int64_t n, int64_t* to_keys, index_t* order) except -1:
    cdef int64_t i, largest
    cdef Digit digit
    cdef index_t* counters
    cdef int64_t* spare = NULL
    if n <= INSERTION_LIMIT:
        for i in range(n):
            to_keys[i] = keys[i]
            order[i] = <index_t>i
        insertion_sort(to_keys, order, n)
        return 0
    counters = <index_t*>malloc(counters_for(n) * sizeof(index_t))
    if counters == NULL:
        raise MemoryError("no memory left to sort coordinates")
    try:
        with nogil:
            touch_pages(to_keys, n * sizeof(int64_t))
            touch_pages(order, n * sizeof(index_t))
            choose_digit(keys, n, &digit)
            largest = distribute(keys, <index_t*>NULL, n, digit, to_keys, order, counters)
            spare = <int64_t*>malloc(largest * (sizeof(int64_t) + sizeof(index_t)))
            if spare != NULL and digit.shift:
                sort_buckets(
                    to_keys, order, digit.buckets, counters, spare, <index_t*>(spare + largest)
                )
        if spare == NULL:
            raise MemoryError("no memory left to sort coordinates")
    finally:
        free(counters)
        free(spare)
    return 0


def sort_keys(unsorted):
    """The sorted keys and where each came from, or None if the keys are sorted already."""
    cdef cnp.ndarray keys = as_keys(unsorted)
    cdef int64_t n = cnp.PyArray_SIZE(keys)
    cdef const int64_t* source = <int64_t*>cnp.PyArray_DATA(keys)
    cdef bint is_sorted
    with nogil:
        is_sorted = ascends(source, n)
    if is_sorted:
        return None
    cdef cnp.ndarray result = new_array(n, cnp.NPY_INT64)
    cdef cnp.ndarray order = new_array(n, cnp.NPY_INT32 if n <= INT32_MAX else cnp.NPY_INT64)
    cdef int64_t* target = <int64_t*>cnp.PyArray_DATA(result)
    if n <= INT32_MAX:
        sort_into(source, n, target, <int32_t*>cnp.PyArray_DATA(order))
    else:
        sort_into(source, n, target, <int64_t*>cnp.PyArray_DATA(order))
    return result, order


cdef int sort_each_run(
    const uint8_t* starts, int64_t* keys, index_t* order, int64_t n
) except -1:
    cdef int64_t i, start = 0, due = STRETCH
    # Pages of the scratch space beyond the longest run are never touched.
    cdef int64_t* spare = <int64_t*>malloc(
        n * sizeof(int64_t) + (n + counters_for(n) + 1) * sizeof(index_t)
    )
    if spare == NULL:
        raise MemoryError("no memory left to sort coordinates")
    cdef index_t* spare_order = <index_t*>(spare + n)
    try:
        with nogil:
            for i in range(1, n + 1):
                if i == n or starts[i]:
                    due = heed_signals(i, due)
                    sort_range(
                        keys + start, order + start, i - start, spare_order + n, spare, spare_order
                    )
                    start = i
    finally:
        free(spare)
    return 0


def sort_runs(cnp.ndarray starts, cnp.ndarray keys, cnp.ndarray order):
    """Sort `keys` and `order` in place within each run that the flags in `starts` begin."""
    cdef int64_t n = cnp.PyArray_SIZE(keys)
    cdef const uint8_t* flags = <uint8_t*>cnp.PyArray_DATA(starts)
    cdef int64_t* target = <int64_t*>cnp.PyArray_DATA(keys)
    assert cnp.PyArray_SIZE(starts) == n == cnp.PyArray_SIZE(order)
    assert cnp.PyArray_ISCARRAY(keys) and cnp.PyArray_ITEMSIZE(keys) == 8
    if cnp.PyArray_ITEMSIZE(order) == 4:
        sort_each_run(flags, target, <int32_t*>cnp.PyArray_DATA(order), n)
    else:
        sort_each_run(flags, target, <int64_t*>cnp.PyArray_DATA(order), n)


cdef inline int64_t count_bits(uint64_t x) noexcept nogil:
    # The baseline x86-64 instruction set has no population count.
    x -= (x >> 1) & 0x5555555555555555ULL
    x = (x & 0x3333333333333333ULL) + ((x >> 2) & 0x3333333333333333ULL)
    return (((x + (x >> 4)) & 0x0F0F0F0F0F0F0F0FULL) * 0x0101010101010101ULL) >> 56


cdef struct Block:
    uint64_t present  # one bit for each of 64 keys
    int64_t before  # distinct keys in earlier blocks


def rank_keys(unsorted, int64_t space):
    """The distinct keys, sorted, and each entry's number among them, through a bitmap.

    All keys lie below `space`, and fewer than 2**31 are distinct.
    """
    cdef cnp.ndarray keys = as_keys(unsorted)
    cdef int64_t n = cnp.PyArray_SIZE(keys), count = 0, block_count = space // 64 + 1
    cdef int64_t stretch, i
    cdef const int64_t* key = <int64_t*>cnp.PyArray_DATA(keys)
    cdef cnp.ndarray table = new_array(2 * block_count, cnp.NPY_INT64)
    cdef cnp.ndarray ranks = new_array(n, cnp.NPY_INT32)
    cdef Block* blocks = <Block*>cnp.PyArray_DATA(table)
    cdef Block* block
    cdef int32_t* rank = <int32_t*>cnp.PyArray_DATA(ranks)
    cdef uint64_t bits, one = 1
    with nogil:
        for stretch in range(stretches(block_count)):
            for i in range(stretch * STRETCH, stretch_end(stretch, block_count)):
                blocks[i] = Block(0, 0)
        for stretch in range(stretches(n)):
            for i in range(stretch * STRETCH, stretch_end(stretch, n)):
                assert 0 <= key[i] < space
                blocks[key[i] >> 6].present |= one << (key[i] & 63)
        for stretch in range(stretches(block_count)):
            for i in range(stretch * STRETCH, stretch_end(stretch, block_count)):
                blocks[i].before = count
                count += count_bits(blocks[i].present)
        assert count <= INT32_MAX
        for stretch in range(stretches(n)):
            for i in range(stretch * STRETCH, stretch_end(stretch, n)):
                block = blocks + (key[i] >> 6)
                bits = block.present & ((one << (key[i] & 63)) - 1)
                rank[i] = <int32_t>(block.before + count_bits(bits))
    cdef cnp.ndarray distinct = new_array(count, cnp.NPY_INT64)
    cdef int64_t* found = <int64_t*>cnp.PyArray_DATA(distinct)
    with nogil:
        for stretch in range(stretches(block_count)):
            for i in range(stretch * STRETCH, stretch_end(stretch, block_count)):
                bits = blocks[i].present
                while bits:
                    found[0] = 64 * i + lowest_bit(bits)
                    found += 1
                    bits &= bits - 1
    return distinct, ranks


def rank_two_runs(unsorted):
    """As `rank_keys`, by a merge. None unless the keys are two sorted runs, or one."""
    cdef cnp.ndarray keys = as_keys(unsorted)
    cdef const int64_t* key = <int64_t*>cnp.PyArray_DATA(keys)
    cdef int64_t n = cnp.PyArray_SIZE(keys), middle = end_of_rise(key, n)
    if not ascends(key + middle, n - middle):
        return None
    assert n <= INT32_MAX
    cdef cnp.ndarray distinct = new_array(n, cnp.NPY_INT64), ranks = new_array(n, cnp.NPY_INT32)
    cdef int64_t* found = <int64_t*>cnp.PyArray_DATA(distinct)
    cdef int32_t* rank = <int32_t*>cnp.PyArray_DATA(ranks)
    cdef int64_t stretch, _step, left = 0, right = middle, number = -1
    cdef uint64_t a, b, least, spent = ~<uint64_t>0, last = spent
    cdef bint from_right
    with nogil:
        for stretch in range(stretches(n)):
            for _step in range(stretch * STRETCH, stretch_end(stretch, n)):
                a = <uint64_t>key[left] if left < middle else spent
                b = <uint64_t>key[right] if right < n else spent
                from_right, least = b < a, min(a, b)
                number += least != last
                found[number] = last = least
                rank[left + ((right - left) & -<int64_t>from_right)] = <int32_t>number
                left, right = left + 1 - from_right, right + from_right
    distinct.resize(number + 1, refcheck=False)
    return distinct, ranks
