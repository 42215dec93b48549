# Trees grown by always joining the most promising pair of neighbours.

cdef enum:
    PARTNERS = 8  # tried for each index, so that an index in every tensor does not cost n squared

cdef struct Greed:
    bint absorbing  # take only products no larger than one of their factors, the cheapest first
    double relief  # otherwise, the weight of the factors' entries against the product's
    double noise


cdef int offer_partners(Forest forest, Heap heap, int node, Greed greed) except -1 nogil:
    cdef int[PARTNERS] partners
    cdef int index, other, count
    cdef double score, own = forest.nodes[node].tensor.entries, others
    cdef Tensor product
    for index in forest.indices_of(node)[:forest.nodes[node].rank]:
        count = forest.roots_with(index, partners, PARTNERS)
        for other in partners[:count]:
            # Two leaves would each offer the other, unless they are only samples of many.
            if other == node or (other > node and count < PARTNERS):
                continue
            product, others = forest.product(other, node), forest.nodes[other].tensor.entries
            if greed.absorbing:
                if product.entries > max(own, others):
                    continue
                score = product.cost
            else:
                score = product.entries - greed.relief * (own + others)
                score = copysign(log2(1 + fabs(score)), score)
                if greed.noise:
                    score += greed.noise * log2(-log2(random_share(&forest.random)))
            heap.push(score, other, node)
            forest.worked(2 * HEAP_WORK)
    return 0


cdef int join_greedily(Forest forest, Heap heap, Greed greed) except -1 nogil:
    cdef int node
    cdef Entry pair
    heap.length = 0
    for node in range(forest.count):
        if forest.is_root(node):
            offer_partners(forest, heap, node, greed)
    while heap.length:
        pair = heap.pop()
        if forest.is_root(pair.one) and forest.is_root(pair.other):
            offer_partners(forest, heap, forest.join(pair.one, pair.other), greed)
    return 0


cdef int join_the_rest(Forest forest, Heap heap, int* roots) except -1 nogil:
    """Make one tree of parts that share no index. `roots` has room for them all."""
    cdef int node, count = 0
    for node in range(forest.count):
        if forest.is_root(node):
            roots[count] = node
            count += 1
    return forest.join_smallest(heap, roots, count)
