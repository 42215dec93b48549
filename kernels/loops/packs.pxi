# 32 bytes of values in one vector register. Compilers vectorise long loops well by themselves,
# but will not reliably keep an array of sums in registers across one.

cdef extern from *:
    """
    #undef CYTHON_INLINE
    #define CYTHON_INLINE inline __attribute__((always_inline))
    #pragma GCC diagnostic ignored "-Wpsabi"
    typedef double Pack __attribute__((vector_size(32), aligned(1), may_alias));
    typedef float FloatPack __attribute__((vector_size(32)));
    #define keep_scalar() __asm__ volatile("")
    #define load_pack(values) (*(const Pack*)(values))
    #define store_pack(values, pack) (*(Pack*)(values) = (pack))
    #define zero_pack() ((Pack){0, 0, 0, 0})
    #define doubles_plus(x, y) ((x) + (y))
    #define doubles_times(x, y) ((x) * (y))
    #define doubles_sum(x) (((x)[0] + (x)[2]) + ((x)[1] + (x)[3]))
    #define floats_plus(x, y) ((Pack)((FloatPack)(x) + (FloatPack)(y)))
    #define floats_times(x, y) ((Pack)((FloatPack)(x) * (FloatPack)(y)))
    #define floats_scaled(x, y) ((Pack)((FloatPack)(x) * (y)))
    /* The values whose flags are 1, of eight bytes of flags; zeros for the others. */
    typedef uint64_t LongPack __attribute__((vector_size(32)));
    typedef uint32_t IntPack __attribute__((vector_size(32)));
    #define flag_bit(n) (1ULL << 8 * (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? 7 - (n) : (n)))
    #define flag_bits(n) ((LongPack){flag_bit(n), flag_bit(n+1), flag_bit(n+2), flag_bit(n+3)})
    #define flag_mask(flags, n) ((LongPack)(((flags) & flag_bits(n)) == flag_bits(n)))
    #define doubles_where(x, flags, half) ((Pack)((LongPack)(x) & flag_mask(flags, 4 * (half))))
    typedef int8_t EightFlags __attribute__((vector_size(8)));
    #define floats_where(x, flags) \\
        ((Pack)((IntPack)(x) & -__builtin_convertvector((EightFlags)(flags), IntPack)))
    """
    ctypedef struct Pack:
        pass
    Pack load_pack(const void* values) nogil
    void store_pack(void* values, Pack pack) nogil
    Pack zero_pack() nogil
    Pack doubles_plus(Pack x, Pack y) nogil
    Pack doubles_times(Pack x, Pack y) nogil
    Pack doubles_scaled "doubles_times"(Pack x, double y) nogil
    double doubles_sum(Pack x) nogil
    Pack floats_plus(Pack x, Pack y) nogil
    Pack floats_times(Pack x, Pack y) nogil
    Pack floats_scaled(Pack x, float y) nogil
    Pack doubles_where(Pack x, uint64_t flags, int half) nogil
    Pack floats_where(Pack x, uint64_t flags) nogil
    void keep_scalar() nogil  # in a loop too short to repay vector code


cdef inline Pack pack_plus(Pack x, Pack y, value_t _) noexcept nogil:
    cdef value_t[32] a, b
    cdef size_t r
    if value_t is double or value_t is complex128:
        return doubles_plus(x, y)
    elif value_t is float or value_t is complex64:
        return floats_plus(x, y)
    else:
        store_pack(a, x)
        store_pack(b, y)
        for r in range(32 // sizeof(value_t)):
            a[r] = plus(a[r], b[r])
        return load_pack(a)


cdef inline Pack pack_times(Pack x, Pack y, value_t _) noexcept nogil:
    cdef value_t[32] a, b
    cdef size_t r
    if value_t is double:
        return doubles_times(x, y)
    elif value_t is float:
        return floats_times(x, y)
    else:
        store_pack(a, x)
        store_pack(b, y)
        for r in range(32 // sizeof(value_t)):
            a[r] = times(a[r], b[r])
        return load_pack(a)


cdef inline Pack add_scaled(Pack sums, value_t scale, value_t* row) noexcept nogil:
    cdef value_t[32] products
    cdef size_t r
    if value_t is double:
        return doubles_plus(sums, doubles_scaled(load_pack(row), scale))
    elif value_t is float:
        return floats_plus(sums, floats_scaled(load_pack(row), scale))
    else:
        for r in range(32 // sizeof(value_t)):
            products[r] = times(scale, row[r])
        return pack_plus(sums, load_pack(products), scale)


cdef inline Pack add_product(Pack sums, value_t* a, value_t* b) noexcept nogil:
    return pack_plus(sums, pack_times(load_pack(a), load_pack(b), a[0]), a[0])


cdef inline value_t pack_sum(Pack pack, value_t _) noexcept nogil:
    cdef value_t[32] lanes
    cdef value_t total = 0
    cdef size_t r
    if value_t is double:
        return doubles_sum(pack)
    else:
        store_pack(lanes, pack)
        for r in range(32 // sizeof(value_t)):
            total = plus(total, lanes[r])
        return total


cdef inline Pack pack_scaled(Pack pack, value_t scale) noexcept nogil:
    cdef value_t[32] lanes
    cdef size_t r
    store_pack(lanes, pack)
    for r in range(32 // sizeof(value_t)):
        lanes[r] = times(lanes[r], scale)
    return load_pack(lanes)


cdef inline void fetch_lines(const void* start, i64 size) noexcept nogil:
    cdef i64 line
    for line in range((size + 63) >> 6):
        prefetch(<const char*>start + 64 * line)
