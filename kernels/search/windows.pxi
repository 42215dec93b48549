# A connected piece of a tree, with each node's indices as a bitset, for rearranging it quickly.
#
# The subtrees that hang from it are its leaves. A large tree is taken in several windows, so the
# bitsets stay short however many indices the network has.

cdef enum:
    MOST_WINDOW_LEAVES = 1024

cdef struct Branch:
    Tensor tensor
    Log summed
    int left, right


@cython.final
cdef class Window:
    """Its leaves are numbered first, and its top last. It starts before the first window."""

    cdef Forest forest
    cdef Arena arena
    cdef Heap frontier
    cdef Prices* prices
    cdef int leaves, count, words
    cdef Branch* branches
    cdef uint64_t* bits
    cdef int64_t bits_room
    cdef Log* extents  # by the number of the bit
    cdef Log common_extent  # 0 if they differ
    cdef bint sparse
    cdef int* origins  # each branch's node in the forest
    cdef int* numbers  # each node's branch
    cdef int* bit_numbers  # each marked index's bit
    cdef int* tops  # of the windows that are still to come
    cdef int top_count
    cdef int* order  # the products, each before its children
    cdef int* scratch

    def __cinit__(self, Forest forest):
        if not forest.is_tree():
            raise ValueError("only a whole tree can be rearranged")
        self.forest, self.arena, self.frontier = forest, Arena(), Heap()
        self.prices = &forest.graph.prices
        cdef int most = 2 * min(forest.leaves, MOST_WINDOW_LEAVES)
        self.branches = <Branch*>self.arena.zeros(most, sizeof(Branch))
        self.origins, self.order = self.arena.ints(most), self.arena.ints(most)
        self.extents = self.arena.longs(forest.graph.index_count)
        self.bit_numbers = self.arena.ints(forest.graph.index_count)
        self.numbers, self.tops = self.arena.ints(forest.count), self.arena.ints(forest.leaves)
        self.scratch = self.arena.ints(5 * forest.leaves)
        self.tops[0], self.top_count = forest.count - 1, forest.leaves > 2

    def __dealloc__(self):
        free(self.bits)

    cdef bint advance(self) except -1 nogil:
        """Hand this window back and take the next. After the last, the forest is up to date."""
        cdef int number
        cdef Node* node
        for number in range(self.leaves, self.count):
            node = self.forest.nodes + self.origins[number]
            node.left = self.origins[self.branches[number].left]
            node.right = self.origins[self.branches[number].right]
        if not self.top_count:
            self.forest.rebuild(self.scratch)
            return False
        self.top_count -= 1
        self.spread_from(self.tops[self.top_count])
        self.read_indices()
        return True

    cdef int spread_from(self, int top) except -1 nogil:
        """Take in the costliest subtrees first."""
        cdef Node* nodes = self.forest.nodes
        cdef int node, number, products = 0
        self.frontier.length = self.leaves = 0
        self.frontier.push(0, top, 0)
        while self.frontier.length:
            node = self.frontier.pop().one
            if node >= self.forest.leaves and products < MOST_WINDOW_LEAVES - 1:
                self.order[products] = node
                products += 1
                self.frontier.push(-nodes[nodes[node].left].total, nodes[node].left, 0)
                self.frontier.push(-nodes[nodes[node].right].total, nodes[node].right, 0)
                continue
            self.origins[self.leaves] = node
            self.leaves += 1
            if node >= self.forest.leaves:
                self.tops[self.top_count] = node
                self.top_count += 1
        self.count = self.leaves + products
        for number in range(products):
            self.origins[self.count - 1 - number] = self.order[number]
        for number in range(self.count):
            node = self.origins[number]
            self.numbers[node] = number
            self.branches[number] = Branch(nodes[node].tensor, 0, -1, -1)
            if number >= self.leaves:
                self.branches[number].left = self.numbers[nodes[node].left]
                self.branches[number].right = self.numbers[nodes[node].right]
        self.sparse = nodes[top].tensor.density < 0
        return self.forest.worked(HEAP_WORK * self.count)

    cdef int read_indices(self) except -1 nogil:
        cdef int number, node, index, bit, used = 0
        cdef Branch* branch
        self.forest.mark += 1
        for node in self.origins[:self.leaves]:
            for index in self.forest.indices_of(node)[:self.forest.nodes[node].rank]:
                if self.forest.marks[index] != self.forest.mark:
                    self.forest.marks[index], self.bit_numbers[index] = self.forest.mark, used
                    self.extents[used] = self.forest.graph.extents[index]
                    used += 1
        self.common_extent, self.words = self.extents[0], used // 64 + 1
        for bit in range(used):
            if self.extents[bit] != self.common_extent:
                self.common_extent = 0
        reserve(<void**>&self.bits, &self.bits_room, <int64_t>self.count * self.words, 8)
        memset(self.bits, 0, <int64_t>self.count * self.words * 8)
        for number in range(self.count):
            node = self.origins[number]
            for index in self.forest.indices_of(node)[:self.forest.nodes[node].rank]:
                bit = self.bit_numbers[index]
                self.bits_of(number)[bit >> 6] |= 1ULL << (bit & 63)
            self.forest.worked(INDEX_WORK * (self.forest.nodes[node].rank + self.words))
            if number >= self.leaves:
                branch = self.branches + number
                branch.summed = self.span_without(branch.left, number)
        return 0

    cdef inline uint64_t* bits_of(self, int branch) noexcept nogil:
        return self.bits + <int64_t>branch * self.words

    cdef inline Log span(self, uint64_t bits, int word) noexcept nogil:
        """The product of the extents of some indices, from one word of a bitset."""
        if self.common_extent:
            return self.common_extent * bit_count(bits)
        cdef Log span = 0
        while bits:
            span += self.extents[64 * word + lowest_bit(bits)]
            bits &= bits - 1
        return span

    cdef Log span_without(self, int one, int other) noexcept nogil:
        """Of the indices that one branch has and the other lacks."""
        cdef int word
        cdef Log span = 0
        for word in range(self.words):
            span += self.span(self.bits_of(one)[word] & ~self.bits_of(other)[word], word)
        return span

    cdef void put_in_order(self) noexcept nogil:
        cdef int done, count = 1
        cdef Branch* branch
        self.order[0] = self.count - 1
        for done in range(self.leaves - 1):
            branch = self.branches + self.order[done]
            self.order[count] = branch.left
            count += branch.left >= self.leaves
            self.order[count] = branch.right
            count += branch.right >= self.leaves

    cdef double cost(self) noexcept nogil:
        """Of all its products. A move changes the density of those above it, which is set here."""
        cdef int number
        cdef double cost = 0
        cdef Branch* branch
        if self.sparse:
            self.put_in_order()
            for number in range(self.leaves - 2, -1, -1):
                branch = self.branches + self.order[number]
                branch.tensor = product_of(
                    self.prices, &self.branches[branch.left].tensor,
                    &self.branches[branch.right].tensor, branch.tensor.cells, branch.summed,
                )
            self.forest.work += 15 * self.leaves
        for number in range(self.leaves, self.count):
            cost += self.branches[number].tensor.cost
        return cost
