# A network, and the trees that grow over it as tensors are joined two at a time.

cdef enum:
    # Work is counted in about nanoseconds.
    WORK_BETWEEN_LOOKS = 1 << 20
    INDEX_WORK = 3
    HEAP_WORK = 60


class Cancelled(Exception):
    """Another thread of the same search has failed, or was interrupted."""


@cython.final
cdef class Hypergraph:
    """Tensors as lists of distinct index numbers. It never changes, so threads may share it.

    `densities` has None for a dense tensor. `prices` gives, for steps with no, one and two sparse
    factors, the cost of the step, of a multiply, of reading an entry and of writing one.
    """

    cdef Arena arena
    cdef readonly int tensor_count
    cdef int index_count
    cdef int* indices  # of tensor t, from index_starts[t] on
    cdef int* index_starts
    cdef int* holders  # of index i, from holder_starts[i] on
    cdef int* holder_starts
    cdef int* uses  # the holders of each index, with the output as one more
    cdef Log* extents
    cdef Tensor* tensors
    cdef Prices prices

    def __cinit__(
        self, list terms, list densities, list extents, list output, prices, double ceiling
    ):
        cdef int index, kind
        if not 0 < len(terms) == len(densities):
            raise ValueError("a network needs tensors, and a density for each")
        self.arena = Arena()
        self.tensor_count, self.index_count = len(terms), len(extents)
        self.extents, self.uses = self.arena.longs(len(extents)), self.arena.ints(len(extents))
        for index in range(self.index_count):
            self.extents[index] = log_of(max(<double>extents[index], 1.0))
        for term in [*terms, output]:
            if len(set(term)) < len(term):
                raise ValueError(f"an index stands twice in {term}")
            for index in term:
                if not 0 <= index < self.index_count:
                    raise ValueError(f"index {index} has no extent")
                self.uses[index] += 1
        for kind in range(3):
            step, multiply, read, write = prices[kind]
            self.prices.by_sparse_factors[kind] = Price(step, multiply, read, write)
        self.prices.ceiling = ceiling
        self.read_tensors(terms, densities)
        self.find_holders()
        self.prices.floor = self.fullness() ** 5

    cdef double fullness(self):
        """The power of their cells that the sparse tensors store: a half for permutations."""
        cdef int tensor
        cdef double cells = 1, entries = 0
        for tensor in range(self.tensor_count):
            if self.tensors[tensor].density:
                cells += self.tensors[tensor].cells
                entries += max(self.tensors[tensor].cells + self.tensors[tensor].density, <Log>0)
        return entries / cells

    cdef read_tensors(self, list terms, list densities):
        """An index of extent 1, or that nothing else uses, bears on no tree and is left out."""
        cdef int tensor, index, end = 0
        cdef Log cells, density
        self.indices = self.arena.ints(sum(map(len, terms)))
        self.index_starts = self.arena.ints(self.tensor_count + 1)
        self.tensors = <Tensor*>self.arena.zeros(self.tensor_count, sizeof(Tensor))
        for tensor in range(self.tensor_count):
            cells = density = 0
            for index in terms[tensor]:
                if self.uses[index] > 1 and self.extents[index]:
                    self.indices[end] = index
                    cells += self.extents[index]
                    end += 1
            if densities[tensor] is not None:
                density = min(log_of(max(<double>densities[tensor], 1e-300)), <Log>-1)
            self.index_starts[tensor + 1] = end
            self.tensors[tensor] = tensor_of(cells, density)

    cdef find_holders(self):
        cdef int tensor, index, place, total = self.index_starts[self.tensor_count]
        self.holders = self.arena.ints(total)
        self.holder_starts = self.arena.ints(self.index_count + 2)
        for place in range(total):
            self.holder_starts[self.indices[place] + 2] += 1
        for index in range(self.index_count):
            self.holder_starts[index + 2] += self.holder_starts[index + 1]
        for tensor in range(self.tensor_count):
            for place in range(self.index_starts[tensor], self.index_starts[tensor + 1]):
                index = self.indices[place]
                self.holders[self.holder_starts[index + 1]] = tensor
                self.holder_starts[index + 1] += 1


cdef struct Node:
    Tensor tensor
    double total  # the cost of the whole subtree
    int left, right
    int above  # some ancestor, or the node itself while it is a root
    int rank
    int64_t first  # of its indices in the pool
    int64_t mark


@cython.final
cdef class Forest:
    """Nodes are the tensors, and then the products in the order in which they were made."""

    cdef Hypergraph graph
    cdef Arena arena
    cdef Node* nodes
    cdef int leaves, count
    cdef int* pool
    cdef int64_t pool_length, pool_room
    cdef int* uses  # the roots that hold each index, with the output as one more
    cdef int* holders  # as in the graph; each stands for its root
    cdef int* holder_counts
    cdef int64_t* marks  # for each index
    cdef int64_t mark  # the last one given out, to indices or to nodes
    cdef uint64_t random
    cdef int64_t work, next_look
    cdef bytearray cancelled
    cdef volatile char* is_cancelled

    def __cinit__(self, Hypergraph graph not None, uint64_t seed, bytearray cancelled not None):
        self.graph, self.arena, self.leaves = graph, Arena(), graph.tensor_count
        self.cancelled, self.is_cancelled = cancelled, <char*>cancelled
        self.random = random_bits(&seed)
        self.nodes = <Node*>self.arena.zeros(2 * self.leaves - 1, sizeof(Node))
        self.uses = self.arena.ints(graph.index_count)
        self.holders = self.arena.ints(graph.index_starts[self.leaves])
        self.holder_counts = self.arena.ints(graph.index_count)
        self.marks = self.arena.longs(graph.index_count)
        self.clear()

    def __dealloc__(self):
        free(self.pool)

    cdef int clear(self) except -1 nogil:
        cdef int leaf, index
        cdef int* starts = self.graph.index_starts
        self.count, self.pool_length = self.leaves, starts[self.leaves]
        reserve(<void**>&self.pool, &self.pool_room, self.pool_length + 1, sizeof(int))
        memcpy(self.pool, self.graph.indices, self.pool_length * sizeof(int))
        memcpy(self.holders, self.graph.holders, self.pool_length * sizeof(int))
        for leaf in range(self.leaves):
            self.nodes[leaf] = Node(
                self.graph.tensors[leaf], 0.0, -1, -1, leaf, starts[leaf + 1] - starts[leaf],
                starts[leaf], 0,
            )
        starts = self.graph.holder_starts
        for index in range(self.graph.index_count):
            self.uses[index] = self.graph.uses[index]
            self.holder_counts[index] = starts[index + 1] - starts[index]
        return self.worked(INDEX_WORK * (self.pool_length + self.leaves))

    cdef inline int worked(self, int64_t amount) except -1 nogil:
        self.work += amount
        if self.work >= self.next_look:
            self.look()
        return 0

    cdef int look(self) except -1 nogil:
        self.next_look = self.work + WORK_BETWEEN_LOOKS
        if self.is_cancelled[0]:
            with gil:
                raise Cancelled
        return answer_signals()

    cdef inline int* indices_of(self, int node) noexcept nogil:
        """Good until the next join."""
        return self.pool + self.nodes[node].first

    cdef inline bint is_root(self, int node) noexcept nogil:
        return self.nodes[node].above == node

    cdef inline bint is_tree(self) noexcept nogil:
        return self.count == 2 * self.leaves - 1

    cdef inline int root_of(self, int node) noexcept nogil:
        while not self.is_root(node):
            self.nodes[node].above = self.nodes[self.nodes[node].above].above
            node = self.nodes[node].above
        return node

    cdef int roots_with(self, int index, int* found, int most) noexcept nogil:
        """Write up to `most` of the roots that hold an index, and say how many."""
        cdef int* holders = self.holders + self.graph.holder_starts[index]
        cdef int* length = self.holder_counts + index
        cdef int count = 0, place, root
        self.mark += 1
        while count < min(most, length[0]):
            place = count
            if length[0] > most:
                place += random_below(&self.random, length[0] - count)
            root = self.root_of(holders[place])
            if self.nodes[root].mark == self.mark:
                length[0] -= 1
                holders[place] = holders[length[0]]
            else:
                self.nodes[root].mark = self.mark
                holders[place] = holders[count]
                holders[count] = found[count] = root
                count += 1
        self.work += 3 * INDEX_WORK * count
        return count

    cdef Tensor product(self, int one, int other) noexcept nogil:
        """Of two roots. Leaves the last mark on the indices that they share."""
        cdef int index
        cdef Log shared = 0, summed = 0
        self.mark += 2
        for index in self.indices_of(one)[:self.nodes[one].rank]:
            self.marks[index] = self.mark - 1
        for index in self.indices_of(other)[:self.nodes[other].rank]:
            if self.marks[index] == self.mark - 1:
                self.marks[index] = self.mark
                shared += self.graph.extents[index]
                summed += self.graph.extents[index] * (self.uses[index] == 2)
        self.work += INDEX_WORK * (self.nodes[one].rank + self.nodes[other].rank + 8)
        cdef Tensor* left = &self.nodes[one].tensor
        cdef Tensor* right = &self.nodes[other].tensor
        return product_of(
            &self.graph.prices, left, right, left.cells + right.cells - shared - summed, summed
        )

    cdef int join(self, int one, int other) except -1 nogil:
        """Make the product of two roots, and give its number."""
        cdef int index, rank = 0, new = self.count
        cdef int64_t end = self.pool_length + self.nodes[one].rank + self.nodes[other].rank
        self.worked(INDEX_WORK * (end - self.pool_length))
        reserve(<void**>&self.pool, &self.pool_room, end, sizeof(int))
        cdef Tensor tensor = self.product(one, other)
        cdef int* kept = self.pool + self.pool_length
        for index in self.indices_of(one)[:self.nodes[one].rank]:
            self.uses[index] -= self.marks[index] == self.mark
            if self.uses[index] > 1:
                kept[rank] = index
                rank += 1
        for index in self.indices_of(other)[:self.nodes[other].rank]:
            if self.marks[index] != self.mark:
                kept[rank] = index
                rank += 1
        cdef double total = tensor.cost + self.nodes[one].total + self.nodes[other].total
        self.nodes[new] = Node(tensor, total, one, other, new, rank, self.pool_length, 0)
        self.nodes[one].above = self.nodes[other].above = new
        self.pool_length += rank
        self.count += 1
        return new

    cdef int join_smallest(self, Heap heap, const int* roots, int count) except -1 nogil:
        """Join one or more roots, always the two with the fewest entries. `heap` is scratch."""
        cdef int root
        heap.length = 0
        for root in roots[:count]:
            heap.push(self.nodes[root].tensor.entries, root, 0)
        while heap.length > 1:
            root = heap.pop().one
            root = self.join(root, heap.pop().one)
            heap.push(self.nodes[root].tensor.entries, root, 0)
        self.work += HEAP_WORK * count
        return heap.pop().one

    cdef int rebuild(self, int* scratch) except -1 nogil:
        """Work a tree out anew, after `left` and `right` of its products have been rearranged.

        `scratch` has room for five numbers for each leaf.
        """
        cdef int* order = scratch  # parents before their children
        cdef int* children = scratch + self.leaves
        cdef int* renamed = scratch + 3 * self.leaves
        cdef int done, side, child, count = self.leaves > 1
        order[0] = self.count - 1
        for done in range(self.leaves - 1):
            children[2 * done] = self.nodes[order[done]].left
            children[2 * done + 1] = self.nodes[order[done]].right
            for child in children[2 * done:2 * done + 2]:
                renamed[child] = child
                if child >= self.leaves:
                    order[count] = child
                    count += 1
        self.clear()
        for done in range(self.leaves - 2, -1, -1):
            side = 2 * done
            renamed[order[done]] = self.join(renamed[children[side]], renamed[children[side + 1]])
        return 0
