# The size and the cost of one product of two tensors, whose entries are taken to lie at random.
#
# Counts are kept as logarithms in fixed point. Those add exactly, so a tree has one cost however
# the search came by it, and no rank is too high.

ctypedef int64_t Log  # to base 2, in units of 2**-FRACTION_BITS

cdef enum:
    FRACTION_BITS = 28
    TABLE_BITS = 10
    LARGEST_EXPONENT = 480  # the product of two counts stays finite

cdef double[(1 << TABLE_BITS) + 1] POWERS
for _step in range((1 << TABLE_BITS) + 1):
    POWERS[_step] = 2.0 ** (_step / <double>(1 << TABLE_BITS))

cdef union Bits:
    double value
    uint64_t bits

cdef struct Price:
    double step, multiply, read, write

cdef struct Prices:
    Price[3] by_sparse_factors
    double floor  # a sparse product has this power of its cells as entries, at the least
    double ceiling  # entries; a larger result is avoided at a cost of several times the work

cdef struct Tensor:
    Log cells
    Log density  # 0 for a dense tensor alone; a full sparse one has -1
    double entries
    double cost  # of the step that makes it


cdef inline Log log_of(double count) noexcept nogil:
    return llround(log2(count) * (1 << FRACTION_BITS))


cdef inline double count_of(Log log) noexcept nogil:
    """For a logarithm of 0 or more, to seven digits."""
    cdef Bits scale
    scale.bits = <uint64_t>(1023 + min(log >> FRACTION_BITS, <Log>LARGEST_EXPONENT)) << 52
    cdef int step = log >> (FRACTION_BITS - TABLE_BITS) & ((1 << TABLE_BITS) - 1)
    cdef double rest = log & ((1 << (FRACTION_BITS - TABLE_BITS)) - 1)
    rest *= 1.0 / (1 << (FRACTION_BITS - TABLE_BITS))
    return scale.value * (POWERS[step] + rest * (POWERS[step + 1] - POWERS[step]))


cdef inline Tensor tensor_of(Log cells, Log density) noexcept nogil:
    if density:
        density = min(max(density, -cells), <Log>-1)
    return Tensor(cells, density, count_of(max(cells + density, <Log>0)), 0.0)


cdef inline Tensor product_of(
    const Prices* prices, const Tensor* one, const Tensor* other, Log cells, Log summed
) noexcept nogil:
    """The result has `cells`, after a sum over indices that span `summed`."""
    cdef Log both = one.density + other.density
    cdef Log density = 0
    if both:
        # Real patterns meet far more often than random ones. Without a floor, a wide product
        # would seem to be empty, and all that follows it free.
        density = min(max(both + summed, <Log>(cells * (prices.floor - 1))), <Log>-1)
    cdef Tensor result = tensor_of(cells, density)
    cdef const Price* price = &prices.by_sparse_factors[(one.density < 0) + (other.density < 0)]
    result.cost = (
        price.step
        + price.multiply * count_of(cells + max(summed + both, density))
        + price.read * (one.entries + other.entries)
        # A sparse step that sums nothing becomes part of a multi-way join, and is not stored.
        + price.write * result.entries * (summed > 0 or not both)
    )
    if result.entries > prices.ceiling:
        result.cost *= 4 * min(result.entries / prices.ceiling, 1e6)
    return result
