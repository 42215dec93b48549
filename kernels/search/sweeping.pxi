# Trees in which one product takes in its neighbours one by one, as a boundary sweeps a lattice.

cdef int offer_neighbours(
    Forest forest, Heap heap, int* versions, int product, int newest, double delay
) except -1 nogil:
    """Score the neighbours of the tensor that `product` took last, by how they would widen it.

    `delay` is added for each step so far. A little below 0, ties go to the latest neighbour, which
    finishes a row before the next. Above 0 they go to the earliest, which grows a ball.
    """
    cdef int[PARTNERS] partners
    cdef int index, other, count
    cdef Tensor grown
    cdef Tensor* own = &forest.nodes[product].tensor
    cdef double growth
    for index in forest.indices_of(newest)[:forest.nodes[newest].rank]:
        count = forest.roots_with(index, partners, PARTNERS)
        for other in partners[:count]:
            if other != product:
                grown = forest.product(product, other)
                growth = grown.cells + grown.density - own.cells - own.density
                growth = growth / (1 << FRACTION_BITS) + delay * (forest.count - forest.leaves)
                versions[other] += 1
                heap.push(growth + 1e-9 * random_share(&forest.random), other, versions[other])
                forest.worked(2 * HEAP_WORK)
    return 0


cdef int sweep_from(
    Forest forest, Heap heap, int* versions, int start, double delay
) except -1 nogil:
    """Join all that is connected to a leaf, and give the leaf that came last."""
    cdef int product = start, newest = start
    cdef Entry least
    forest.clear()
    heap.length = 0
    offer_neighbours(forest, heap, versions, product, newest, delay)
    while heap.length:
        least = heap.pop()
        if forest.is_root(least.one) and least.other == versions[least.one]:
            newest = least.one
            product = forest.join(product, newest)
            offer_neighbours(forest, heap, versions, product, newest, delay)
    return newest
