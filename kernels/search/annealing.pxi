# Simulated annealing over rotations, (a b) d -> (a d) b, as in Kalachev, Panteleev and Yung,
# "Multi-tensor contraction for XEB verification of quantum circuits". A move is judged by the
# ratio of the two steps' costs after and before it, so cheap and costly parts cool together.

cdef enum:
    MOVE_WORK = 36
    WORD_WORK = 2
    CHANCE_BITS = 10

# Quantiles of the exponential distribution, by which a move may raise the cost's logarithm.
cdef double[1 << CHANCE_BITS] LEEWAYS
for _step in range(1 << CHANCE_BITS):
    LEEWAYS[_step] = -log((_step + 0.5) / (1 << CHANCE_BITS)) * (1 << FRACTION_BITS)


cdef inline void try_rotation(
    Window window, int top, uint64_t chance, double temperature
) noexcept nogil:
    cdef Branch* branches = window.branches
    cdef Branch* upper = branches + top
    cdef int inner = upper.left if chance & 1 else upper.right
    if inner < window.leaves:
        inner = upper.left + upper.right - inner
        if inner < window.leaves:
            return
    cdef Branch* lower = branches + inner
    cdef int sinking = upper.left + upper.right - inner
    cdef int staying = lower.left if chance & 2 else lower.right
    cdef int rising = lower.left + lower.right - staying
    cdef uint64_t* stays = window.bits_of(staying)
    cdef uint64_t* sinks = window.bits_of(sinking)
    cdef uint64_t* rises = window.bits_of(rising)
    cdef uint64_t* result = window.bits_of(top)
    cdef Log shared = 0, summed = 0
    cdef uint64_t both
    cdef int word
    for word in range(window.words):
        both = stays[word] & sinks[word]
        shared += window.span(both, word)
        summed += window.span(both & ~(rises[word] | result[word]), word)
    # The two steps together sum the same indices as before.
    cdef Log summed_above = upper.summed + lower.summed - summed
    cdef Tensor below = product_of(
        window.prices, &branches[staying].tensor, &branches[sinking].tensor,
        branches[staying].tensor.cells + branches[sinking].tensor.cells - shared - summed, summed,
    )
    cdef Tensor above = product_of(
        window.prices, &below, &branches[rising].tensor, upper.tensor.cells, summed_above
    )
    cdef double leeway = count_of(<Log>(temperature * LEEWAYS[chance >> (64 - CHANCE_BITS)]))
    if below.cost + above.cost > (lower.tensor.cost + upper.tensor.cost) * leeway:
        return
    lower[0] = Branch(below, summed, staying, sinking)
    upper[0] = Branch(above, summed_above, inner, rising)
    cdef uint64_t* changed = window.bits_of(inner)
    for word in range(window.words):
        changed[word] = (stays[word] | sinks[word]) & (rises[word] | result[word])


cdef int anneal_window(
    Window window, Branch* best, int64_t sweeps, double hot, double cold
) except -1 nogil:
    """Leaves the cheapest shape met in `left` and `right`; all else is then out of date."""
    cdef int64_t sweep
    cdef int top
    cdef double temperature, cost, least = INFINITY
    cdef uint64_t random = random_bits(&window.forest.random)
    for sweep in range(sweeps):
        temperature = 1 / (1 / hot + (1 / cold - 1 / hot) * sweep / sweeps)
        for top in range(window.leaves, window.count):
            try_rotation(window, top, random_bits(&random), temperature)
        cost = window.cost()
        if cost < least:
            least = cost
            memcpy(best, window.branches, window.count * sizeof(Branch))
        window.forest.worked(window.leaves * (MOVE_WORK + WORD_WORK * window.words))
    if sweeps > 0:
        memcpy(window.branches, best, window.count * sizeof(Branch))
    return 0
