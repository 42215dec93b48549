# Trees by recursive bisection. One side grows from a random tensor, and passes of Fiduccia and
# Mattheyses's heuristic then make the cut lighter.

cdef enum:
    MOST_CUT_HOLDERS = 64  # an index with more is taken to be cut anyway
    MOST_PASSES = 8
    PATIENCE = 60  # moves without a lighter cut, after which a pass ends

cdef struct Member:
    int side  # -1 outside the part that is being cut
    int version  # of its gain in the queues
    bint locked

cdef struct Split:
    int start, middle, stop


@cython.final
cdef class Bisection:
    cdef Forest forest
    cdef Hypergraph graph
    cdef Arena arena
    cdef Heap first_queue, second_queue  # the members of each side, by their gain
    cdef Member* members
    cdef int* order  # of the tensors; each part is a stretch of it
    cdef int* pins  # for each index, its holders on the first side and on the second
    cdef int* moves
    cdef Split* splits
    cdef int first_count
    cdef double imbalance

    def __cinit__(self, Forest forest, double imbalance):
        self.forest, self.graph, self.imbalance = forest, forest.graph, imbalance
        self.arena, self.first_queue, self.second_queue = Arena(), Heap(), Heap()
        self.members = <Member*>self.arena.zeros(forest.leaves, sizeof(Member))
        self.splits = <Split*>self.arena.zeros(forest.leaves, sizeof(Split))
        self.order, self.moves = self.arena.ints(forest.leaves), self.arena.ints(forest.leaves)
        self.pins = self.arena.ints(2 * self.graph.index_count)

    cdef Log gain(self, int tensor) noexcept nogil:
        """By how much the cut gets lighter if a tensor changes sides."""
        cdef int index, side = self.members[tensor].side
        cdef Log gain = 0
        for index in self.forest.indices_of(tensor)[:self.forest.nodes[tensor].rank]:
            if self.graph.uses[index] <= MOST_CUT_HOLDERS:
                gain += self.graph.extents[index] * (
                    (self.pins[2 * index + 1 - side] > 0) - (self.pins[2 * index + side] > 1)
                )
        return gain

    cdef int offer(self, int tensor) except -1 nogil:
        cdef Member* member = self.members + tensor
        cdef double key = random_share(&self.forest.random) - self.gain(tensor)
        member.version += 1
        if member.side:
            self.second_queue.push(key, tensor, member.version)
        else:
            self.first_queue.push(key, tensor, member.version)
        return self.forest.worked(HEAP_WORK + INDEX_WORK * self.forest.nodes[tensor].rank)

    cdef double least_loss(self, Heap queue) noexcept nogil:
        """Drop stale entries until the first is a move that can be made."""
        cdef Member* member
        while queue.length:
            member = self.members + queue.entries[0].one
            if not member.locked and member.version == queue.entries[0].other:
                return queue.entries[0].key
            queue.pop()
        return INFINITY

    cdef void place(self, int tensor, int side) noexcept nogil:
        cdef int index, before = self.members[tensor].side
        self.members[tensor].side = side
        self.first_count += (side == 0) - (before == 0)
        for index in self.forest.indices_of(tensor)[:self.forest.nodes[tensor].rank]:
            if before >= 0:
                self.pins[2 * index + before] -= 1
            if side >= 0:
                self.pins[2 * index + side] += 1

    cdef int move(self, int tensor) except -1 nogil:
        cdef int index, other
        cdef int* starts = self.graph.holder_starts
        self.place(tensor, 1 - self.members[tensor].side)
        self.members[tensor].locked = True
        for index in self.forest.indices_of(tensor)[:self.forest.nodes[tensor].rank]:
            if self.graph.uses[index] <= MOST_CUT_HOLDERS:
                for other in self.graph.holders[starts[index]:starts[index + 1]]:
                    if self.members[other].side >= 0 and not self.members[other].locked:
                        self.offer(other)
        return 0

    cdef int grow(self, const int* part, int count, int wanted) except -1 nogil:
        cdef int tensor, place = random_below(&self.forest.random, count)
        self.first_queue.length = self.second_queue.length = 0
        for tensor in part[:count]:
            self.place(tensor, 1)
            self.members[tensor].locked = False
        while self.first_count < wanted:
            if self.least_loss(self.second_queue) < INFINITY:
                self.move(self.second_queue.pop().one)
            elif self.members[part[place]].locked:
                place = (place + 1) % count
            else:
                self.move(part[place])
        return 0

    cdef bint lighten(self, const int* part, int count, int fewest) except -1 nogil:
        """One pass, which leaves `fewest` tensors or more on each side. Says if it gained."""
        cdef int tensor, moved = 0, kept = 0
        cdef Log gained = 0, most = 0
        cdef double first, second
        self.first_queue.length = self.second_queue.length = 0
        for tensor in part[:count]:
            self.members[tensor].locked = False
            self.offer(tensor)
        while moved < kept + PATIENCE:
            first = second = INFINITY
            if self.first_count > fewest:
                first = self.least_loss(self.first_queue)
            if count - self.first_count > fewest:
                second = self.least_loss(self.second_queue)
            if min(first, second) == INFINITY:
                break
            tensor = self.first_queue.pop().one if first < second else self.second_queue.pop().one
            gained += self.gain(tensor)
            self.move(tensor)
            self.moves[moved] = tensor
            moved += 1
            if gained > most:
                most, kept = gained, moved
        for tensor in self.moves[kept:moved]:
            self.place(tensor, 1 - self.members[tensor].side)
        return most > 0

    cdef int cut(self, int* part, int count) except -1 nogil:
        """Put the first side ahead of the second, and say how many tensors it has."""
        cdef int place, tensor, side, firsts = 0
        cdef int fewest = max(<int>(count * (1 - self.imbalance) / 2), 1)
        self.grow(part, count, fewest + random_below(&self.forest.random, count // 2 - fewest + 1))
        for place in range(MOST_PASSES if count > 3 else 0):
            if not self.lighten(part, count, fewest):
                break
        for place in range(count):
            tensor = part[place]
            side = self.members[tensor].side
            self.place(tensor, -1)
            if side == 0:
                part[place], part[firsts] = part[firsts], tensor
                firsts += 1
        return firsts

    cdef int run(self) except -1 nogil:
        cdef int number, count = 1
        cdef Split* split
        for number in range(self.forest.leaves):
            self.order[number], self.members[number].side = number, -1
        self.splits[0] = Split(0, 0, self.forest.leaves)
        for number in range(self.forest.leaves - 1):
            split = self.splits + number
            split.middle = split.start
            split.middle += self.cut(self.order + split.start, split.stop - split.start)
            if split.middle - split.start > 1:
                self.splits[count] = Split(split.start, 0, split.middle)
                count += 1
            if split.stop - split.middle > 1:
                self.splits[count] = Split(split.middle, 0, split.stop)
                count += 1
        # From here on, the start of a stretch holds the root of its tree.
        for number in range(self.forest.leaves - 2, -1, -1):
            split = self.splits + number
            self.order[split.start] = self.forest.join(
                self.order[split.start], self.order[split.middle]
            )
        return 0
