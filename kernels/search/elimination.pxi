# Trees that sum out one index after another: bucket elimination in a minimum-fill order.

cdef enum:
    MOST_NEIGHBOURS = 64  # one word's bits; an index with more, or with more holders, must wait
    FOLLOWED_HOLDERS = 16


@cython.final
cdef class Elimination:
    cdef Forest forest
    cdef Arena arena
    cdef Heap queue, scratch
    cdef int* versions  # of each index's score; older entries of the queue are stale
    cdef int* places  # of each marked index among the neighbours
    cdef int* bucket
    cdef int64_t* seen  # the mark for which a node's entry in `masks` was made
    cdef int64_t* masks
    cdef double noise, fill_weight

    def __cinit__(self, Forest forest, double fill_weight, double noise):
        self.forest, self.fill_weight, self.noise = forest, fill_weight, noise
        self.arena, self.queue, self.scratch = Arena(), Heap(), Heap()
        self.versions = self.arena.ints(forest.graph.index_count)
        self.places = self.arena.ints(forest.graph.index_count)
        self.bucket = self.arena.ints(forest.leaves)
        self.seen = self.arena.longs(2 * forest.leaves)
        self.masks = self.arena.longs(2 * forest.leaves)

    cdef uint64_t neighbours_in(self, int node, int64_t mark) noexcept nogil:
        cdef int index
        cdef uint64_t mask = 0
        if self.seen[node] != mark:
            for index in self.forest.indices_of(node)[:self.forest.nodes[node].rank]:
                if self.forest.marks[index] == mark:
                    mask |= 1ULL << self.places[index]
            self.seen[node], self.masks[node] = mark, <int64_t>mask
            self.forest.work += INDEX_WORK * self.forest.nodes[node].rank
        return <uint64_t>self.masks[node]

    cdef double score(self, int summed) noexcept nogil:
        """The bits of the product's size, and of the pairs of indices that first meet in it."""
        cdef int[MOST_NEIGHBOURS] holders, neighbours
        cdef int node, index, found, count = 0
        cdef uint64_t met
        cdef double size = 0, fill = 0
        if self.forest.uses[summed] > MOST_NEIGHBOURS:
            return 1e9 * self.forest.uses[summed]
        found = self.forest.roots_with(summed, holders, MOST_NEIGHBOURS)
        self.forest.mark += 1
        cdef int64_t mark = self.forest.mark
        for node in holders[:found]:
            size += self.forest.nodes[node].tensor.density
            for index in self.forest.indices_of(node)[:self.forest.nodes[node].rank]:
                if index != summed and self.forest.marks[index] != mark:
                    if count == MOST_NEIGHBOURS:
                        return 1e9 * found
                    self.forest.marks[index], self.places[index] = mark, count
                    neighbours[count] = index
                    size += self.forest.graph.extents[index]
                    count += 1
        for index in neighbours[:count if self.fill_weight else 0]:
            met = 1ULL << self.places[index]
            found = self.forest.roots_with(index, holders, FOLLOWED_HOLDERS)
            for node in holders[:found]:
                met |= self.neighbours_in(node, mark)
            fill += (count - bit_count(met)) * self.forest.graph.extents[index]
        self.forest.work += 2 * INDEX_WORK * count
        return (self.fill_weight * fill + (1 - self.fill_weight) * size) / (1 << FRACTION_BITS)

    cdef int offer(self, int index) except -1 nogil:
        cdef int* starts = self.forest.graph.holder_starts
        # An index of the output has one use more than it has holders.
        if self.forest.graph.uses[index] != starts[index + 1] - starts[index]:
            return 0
        cdef double score = self.score(index)
        score += (self.noise * fabs(score) + 0.5) * random_share(&self.forest.random)
        self.versions[index] += 1
        self.queue.push(score, index, self.versions[index])
        return self.forest.worked(2 * HEAP_WORK)

    cdef int run(self) except -1 nogil:
        cdef int index, count, node
        cdef Entry least
        for index in range(self.forest.graph.index_count):
            self.offer(index)
        while self.queue.length:
            least = self.queue.pop()
            if least.other == self.versions[least.one] and self.forest.uses[least.one] > 1:
                count = self.forest.roots_with(least.one, self.bucket, self.forest.leaves)
                node = self.forest.join_smallest(self.scratch, self.bucket, count)
                for index in self.forest.indices_of(node)[:self.forest.nodes[node].rank]:
                    self.offer(index)
        return 0
