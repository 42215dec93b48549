"""Searching for contraction trees without the GIL: ways to grow a tree, and ways to improve it."""

cimport cython
from libc.math cimport INFINITY, copysign, fabs, llround, log, log2
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcpy, memset

from fiberfuse.kernels.signals cimport answer_signals


cdef extern from * nogil:
    int bit_count "__builtin_popcountll"(uint64_t bits)
    int lowest_bit "__builtin_ctzll"(uint64_t bits)

cdef int _step

include "containers.pxi"
include "steps.pxi"
include "forests.pxi"
include "greedy.pxi"
include "elimination.pxi"
include "bisection.pxi"
include "sweeping.pxi"
include "windows.pxi"
include "annealing.pxi"
include "reordering.pxi"


@cython.final
cdef class Trial:
    """One tree in the making, for one thread. The seed and the calls decide what it becomes.

    Its methods answer signals, and raise `Cancelled` once the first byte of `cancelled` is set.
    """

    cdef Forest forest

    def __cinit__(self, Hypergraph graph not None, uint64_t seed, bytearray cancelled not None):
        self.forest = Forest(graph, seed, cancelled)

    def follow(self, pairs):
        """Make these products. Each takes the next number after the tensors'."""
        cdef int one, other
        for one, other in pairs:
            if not (
                0 <= min(one, other) < max(one, other) < self.forest.count
                and self.forest.is_root(one)
                and self.forest.is_root(other)
            ):
                raise ValueError(f"nodes {one} and {other} cannot be joined")
            self.forest.join(one, other)

    def absorb(self):
        """Make the products that are no larger than one of their factors."""
        cdef Heap heap = Heap()
        with nogil:
            join_greedily(self.forest, heap, Greed(True, 0, 0))

    def grow_greedily(self, double relief, double noise):
        """Finish the tree, by the least of a product's entries less `relief` times its factors'."""
        cdef Heap heap = Heap()
        cdef Arena arena = Arena()
        cdef int* roots = arena.ints(self.forest.leaves)
        with nogil:
            join_greedily(self.forest, heap, Greed(False, relief, noise))
            join_the_rest(self.forest, heap, roots)

    def eliminate(self, double fill_weight, double noise):
        """Finish the tree index by index: by least fill at a weight of 1, by least size at 0."""
        cdef Elimination elimination = Elimination(self.forest, fill_weight, noise)
        with nogil:
            elimination.run()
        self.grow_greedily(1, 0)

    def bisect(self, double imbalance):
        """Make a tree anew. The sides of a cut differ by up to `imbalance` of their sum."""
        if not 0 <= imbalance <= 1:
            raise ValueError(f"an imbalance lies between 0 and 1, unlike {imbalance}")
        cdef Bisection bisection = Bisection(self.forest, imbalance)
        with nogil:
            self.forest.clear()
            bisection.run()

    def sweep(self, double delay):
        """Make a tree anew, in which one product takes in its neighbours from a far corner on."""
        cdef Heap heap = Heap()
        cdef Arena arena = Arena()
        cdef int* versions = arena.ints(self.forest.leaves)
        cdef int start = random_below(&self.forest.random, self.forest.leaves)
        with nogil:
            # With this delay the first sweep is breadth first, and so ends far away.
            start = sweep_from(self.forest, heap, versions, start, 1e3)
            sweep_from(self.forest, heap, versions, start, delay)
        self.grow_greedily(1, 0)

    def anneal(self, int64_t sweeps, double hot, double cold):
        """At temperature t, a move that doubles two steps' cost has a chance of exp(-1 / t)."""
        if not 0 < cold <= hot < 100:
            raise ValueError(f"cannot cool from {hot} to {cold}")
        cdef Window window = Window(self.forest)
        cdef Branch* best = <Branch*>window.arena.zeros(
            2 * min(self.forest.leaves, MOST_WINDOW_LEAVES), sizeof(Branch)
        )
        with nogil:
            while window.advance():
                anneal_window(window, best, sweeps, hot, cold)

    def reorder(self, int parts, double share):
        """Rearrange in the best way each piece of so many subtrees that has `share` of the cost.

        With as many parts as there are tensors, this gives the best tree of all.
        """
        cdef Window window = Window(self.forest)
        cdef Reordering reordering = Reordering(window, parts)
        cdef double worthwhile = share * self.cost
        with nogil:
            while window.advance():
                reordering.run(worthwhile)

    @property
    def pairs(self):
        cdef Node* nodes = self.forest.nodes
        cdef int n
        return tuple(
            [(nodes[n].left, nodes[n].right) for n in range(self.forest.leaves, self.forest.count)]
        )

    @property
    def cost(self):
        cdef int n
        cdef double cost = 0
        for n in range(self.forest.leaves, self.forest.count):
            cost += self.forest.nodes[n].tensor.cost
        return cost

    @property
    def largest(self):
        """The entries of the largest product but the result."""
        cdef int n
        cdef double largest = 0
        for n in range(self.forest.leaves, self.forest.count - self.forest.is_tree()):
            largest = max(largest, self.forest.nodes[n].tensor.entries)
        return largest

    @property
    def work(self):
        """So far, in about nanoseconds."""
        return self.forest.work

    def roots(self):
        """The number, the indices and the density of each node that is in no product yet."""
        cdef int n, index
        cdef Node* node
        found = []
        for n in range(self.forest.count):
            node = self.forest.nodes + n
            if self.forest.is_root(n):
                indices = [index for index in self.forest.indices_of(n)[:node.rank]]
                density = 1 / count_of(-node.tensor.density) if node.tensor.density else None
                found.append((n, indices, density))
        return found
