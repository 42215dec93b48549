# The best tree over a few subtrees, by dynamic programming over their subsets.

cdef enum:
    MOST_PARTS = 20
    SUBSET_WORK = 40
    SPLIT_WORK = 3

cdef struct Subset:
    Tensor tensor
    Log inside  # the span of the indices that nothing outside the subset holds
    Log touched  # at first, that of the indices which no other part holds
    int half  # of its best split

MOST_EXACT_TENSORS = MOST_PARTS


@cython.final
cdef class Reordering:
    cdef Window window
    cdef Arena arena
    cdef Subset* subsets
    cdef double* totals  # the cost of each subset's best tree, without that of its parts
    cdef int[MOST_PARTS] parts
    cdef int[MOST_PARTS] products  # the branches above the parts, with the top first
    cdef int most, count, reused

    def __cinit__(self, Window window, int most):
        if not 2 <= most <= MOST_PARTS:
            raise ValueError(f"2 to {MOST_PARTS} subtrees can be reordered at once, not {most}")
        self.window, self.arena, self.most = window, Arena(), min(most, window.forest.leaves)
        self.subsets = <Subset*>self.arena.zeros(1 << self.most, sizeof(Subset))
        self.totals = self.arena.doubles(1 << self.most)

    cdef double choose_parts(self, int top) noexcept nogil:
        """Open the costliest steps under `top`, and give their cost."""
        cdef Branch* branches = self.window.branches
        cdef int number, chosen = 0, opened
        cdef double cost = 0, highest
        self.parts[0], self.count = top, 1
        while chosen >= 0 and self.count < self.most:
            opened = self.products[self.count - 1] = self.parts[chosen]
            cost += branches[opened].tensor.cost
            self.parts[chosen] = branches[opened].left
            self.parts[self.count] = branches[opened].right
            self.count += 1
            chosen, highest = -1, -1
            for number in range(self.count):
                opened = self.parts[number]
                if opened >= self.window.leaves and branches[opened].tensor.cost > highest:
                    chosen, highest = number, branches[opened].tensor.cost
        return cost

    cdef int measure_subsets(self) except -1 nogil:
        cdef int word, part, holders, subset
        cdef uint64_t used, bit
        cdef Log span
        memset(self.subsets, 0, sizeof(Subset) << self.count)
        for word in range(self.window.words):
            used = 0
            for part in self.parts[:self.count]:
                used |= self.window.bits_of(part)[word]
            while used:
                bit, holders = 1ULL << lowest_bit(used), 0
                used ^= bit
                for part in range(self.count):
                    holders |= (self.window.bits_of(self.parts[part])[word] & bit != 0) << part
                span = self.window.span(bit, word)
                self.subsets[holders].touched += span
                if not self.window.bits_of(self.products[0])[word] & bit:
                    self.subsets[holders].inside += span
        for part in range(self.count):
            for subset in range(1 << self.count):
                if subset >> part & 1:
                    self.subsets[subset].touched += self.subsets[subset ^ 1 << part].touched
                    self.subsets[subset].inside += self.subsets[subset ^ 1 << part].inside
            self.window.forest.worked(1 << self.count)
        return 0

    cdef int solve(self, double bound) except -1 nogil:
        """Subsets that cannot be had for less than `bound` keep that as their total."""
        cdef int subset, half, rest, everything = (1 << self.count) - 1
        cdef Subset* subsets = self.subsets
        cdef double* totals = self.totals
        cdef double below, least, unavoidable
        cdef Log cells
        cdef Tensor tensor
        for subset in range(1, everything + 1):
            rest = subset & (subset - 1)
            if not rest:
                subsets[subset].tensor = self.window.branches[self.parts[lowest_bit(subset)]].tensor
                totals[subset] = 0
                continue
            cells = subsets[everything].touched - subsets[everything ^ subset].touched
            cells -= subsets[subset].inside
            unavoidable = 0
            if not self.window.sparse:
                unavoidable = count_of(cells) * (
                    self.window.prices.by_sparse_factors[0].multiply
                    + self.window.prices.by_sparse_factors[0].write
                )
            least, half = bound, rest if unavoidable < bound else 0
            self.window.forest.worked(SUBSET_WORK + (SPLIT_WORK << bit_count(half)))
            while half:
                below = totals[half] + totals[subset ^ half]
                if below + unavoidable < least:
                    tensor = product_of(
                        self.window.prices, &subsets[half].tensor, &subsets[subset ^ half].tensor,
                        cells,
                        subsets[subset].inside - subsets[half].inside
                        - subsets[subset ^ half].inside,
                    )
                    if below + tensor.cost < least:
                        least = below + tensor.cost
                        subsets[subset].tensor, subsets[subset].half = tensor, half
                half = (half - 1) & rest
            totals[subset] = least
        return 0

    cdef int build(self, int subset) noexcept nogil:
        """Give the branches above the parts the best shape, and return the subset's branch."""
        if not subset & (subset - 1):
            return self.parts[lowest_bit(subset)]
        cdef int word, part, branch = self.products[self.reused], half = self.subsets[subset].half
        cdef uint64_t outside
        self.reused += 1
        cdef int left = self.build(half), right = self.build(subset ^ half)
        for word in range(self.window.words):
            outside = self.window.bits_of(self.products[0])[word]
            for part in range(self.count):
                if not subset >> part & 1:
                    outside |= self.window.bits_of(self.parts[part])[word]
            self.window.bits_of(branch)[word] = outside & (
                self.window.bits_of(left)[word] | self.window.bits_of(right)[word]
            )
        self.window.branches[branch] = Branch(
            self.subsets[subset].tensor, self.window.span_without(left, branch), left, right
        )
        return branch

    cdef int improve(self, int top, double worthwhile) except -1 nogil:
        cdef double cost = self.choose_parts(top), bound = cost * (1 - 1e-9)
        if self.count > 2 and cost >= worthwhile:
            self.measure_subsets()
            self.solve(bound)
            if self.totals[(1 << self.count) - 1] < bound:
                self.reused = 0
                self.build((1 << self.count) - 1)
        return 0

    cdef int run(self, double worthwhile) except -1 nogil:
        """Improve each piece of the window that costs `worthwhile` or more."""
        cdef int top
        if self.window.leaves <= self.most:
            return self.improve(self.window.count - 1, 0)
        for top in range(self.window.leaves, self.window.count):
            self.improve(top, worthwhile)
        return self.window.forest.worked(HEAP_WORK * self.window.leaves)
