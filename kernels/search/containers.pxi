# What the searches need of a standard library: memory with one owner, a heap and random numbers.

@cython.final
cdef class Arena:
    """Owns blocks of memory until it is dropped."""

    cdef void** blocks
    cdef int count

    cdef void* zeros(self, int64_t length, size_t itemsize) except NULL:
        cdef void** blocks = <void**>realloc(self.blocks, (self.count + 1) * sizeof(void*))
        if blocks == NULL:
            raise MemoryError
        self.blocks = blocks
        blocks[self.count] = calloc(max(length, 1), itemsize)
        if blocks[self.count] == NULL:
            raise MemoryError
        self.count += 1
        return blocks[self.count - 1]

    cdef int* ints(self, int64_t length) except NULL:
        return <int*>self.zeros(length, sizeof(int))

    cdef int64_t* longs(self, int64_t length) except NULL:
        return <int64_t*>self.zeros(length, sizeof(int64_t))

    cdef double* doubles(self, int64_t length) except NULL:
        return <double*>self.zeros(length, sizeof(double))

    def __dealloc__(self):
        cdef int number
        for number in range(self.count):
            free(self.blocks[number])
        free(self.blocks)


cdef int reserve(void** block, int64_t* room, int64_t length, size_t itemsize) except -1 nogil:
    """Let a block that has `room` for so many items hold `length`."""
    if length <= room[0]:
        return 0
    cdef void* moved = realloc(block[0], 2 * length * itemsize)
    if moved == NULL:
        with gil:
            raise MemoryError
    block[0], room[0] = moved, 2 * length
    return 0


cdef struct Entry:
    double key
    int one, other


@cython.final
cdef class Heap:
    """Gives the entry with the least key first."""

    cdef Entry* entries
    cdef int64_t length, room

    cdef int push(self, double key, int one, int other) except -1 nogil:
        reserve(<void**>&self.entries, &self.room, self.length + 1, sizeof(Entry))
        cdef int64_t place = self.length
        self.length += 1
        while place and self.entries[(place - 1) >> 1].key > key:
            self.entries[place] = self.entries[(place - 1) >> 1]
            place = (place - 1) >> 1
        self.entries[place] = Entry(key, one, other)
        return 0

    cdef Entry pop(self) noexcept nogil:
        self.length -= 1
        cdef Entry least = self.entries[0], last = self.entries[self.length]
        cdef int64_t place = 0, child = 1
        while child < self.length:
            if child + 1 < self.length and self.entries[child + 1].key < self.entries[child].key:
                child += 1
            if last.key <= self.entries[child].key:
                break
            self.entries[place] = self.entries[child]
            place, child = child, 2 * child + 1
        self.entries[place] = last
        return least

    def __dealloc__(self):
        free(self.entries)


cdef inline uint64_t random_bits(uint64_t* state) noexcept nogil:
    """SplitMix64."""
    state[0] += 0x9E3779B97F4A7C15ULL
    cdef uint64_t mixed = (state[0] ^ state[0] >> 30) * 0xBF58476D1CE4E5B9ULL
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EBULL
    return mixed ^ mixed >> 31


cdef inline int random_below(uint64_t* state, int bound) noexcept nogil:
    return <int>((random_bits(state) >> 32) * <uint64_t>bound >> 32)


cdef inline double random_share(uint64_t* state) noexcept nogil:
    """Above 0 and below 1."""
    return ((random_bits(state) >> 12) + 0.5) / 4503599627370496.0
