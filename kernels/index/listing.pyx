"""The best tree for a product of a few small patterns, by exact counts, and its lists.

An entry is one int64 key in which every index of the product has its own bits, so two entries
meet when they agree under a mask, and their product's key is their union.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memset

from fiberfuse.kernels.arrays cimport new_array
from fiberfuse.kernels.scalars cimport ensure, i64

cnp.import_array()

cdef enum:
    FACTOR_BITS = 6
    SUBSETS = 1 << FACTOR_BITS
    LONGEST = 4096  # entries of one factor, and multiplies of the whole tree

MOST_FACTORS = FACTOR_BITS
MOST_ENTRIES = LONGEST


cdef inline i64* keys_of(cnp.ndarray array) noexcept:
    return <i64*>cnp.PyArray_DATA(array)


cdef inline int32_t* table_of(cnp.ndarray array) noexcept:
    return <int32_t*>cnp.PyArray_DATA(array)


cdef inline int bucket_of(i64 key, int bits) noexcept:
    return (<uint64_t>key * 0x9E3779B97F4A7C15ULL) >> (64 - bits)


@cython.final
cdef class Product:
    """A set of factors is a number with a bit for each."""

    cdef int everything
    cdef list entries  # of each set whose best tree is known; None for the others
    cdef i64[SUBSETS] masks  # the indices that a set's product keeps
    cdef int[SUBSETS] multiplies, halves  # of its best tree so far, and that tree's left side
    cdef cnp.ndarray memory
    cdef int32_t* heads
    cdef int32_t* links
    cdef int32_t* lefts  # the pairs of the last match
    cdef int32_t* rights

    def __init__(self, list factors not None, list masks not None, i64 output):
        """Each factor is its distinct keys, within its mask."""
        cdef int subset, number, count = len(factors)
        cdef i64[SUBSETS] held
        cdef cnp.ndarray keys
        if not 2 <= count <= FACTOR_BITS:
            raise ValueError("too few or too many factors")
        self.everything = (1 << count) - 1
        self.entries = [None] * SUBSETS
        held[0] = 0
        for number in range(count):
            keys = cnp.PyArray_FROM_OTF(factors[number], cnp.NPY_INT64, cnp.NPY_ARRAY_IN_ARRAY)
            if len(keys) > LONGEST:
                raise ValueError("a factor has too many entries")
            self.entries[1 << number] = keys
            for subset in range(1 << number):
                held[subset | 1 << number] = held[subset] | <i64>masks[number]
        for subset in range(1, self.everything + 1):
            self.masks[subset] = held[subset] & (output | held[self.everything ^ subset])
            self.multiplies[subset] = LONGEST + 1 if subset & (subset - 1) else 0
        self.memory = new_array(5 * LONGEST, cnp.NPY_INT32)
        self.links = table_of(self.memory)
        self.lefts = self.links + LONGEST
        self.rights = self.lefts + LONGEST
        self.heads = self.rights + LONGEST

    cdef int clear_buckets(self, int count) noexcept:
        cdef int bits = 1
        ensure(count <= LONGEST)
        while 1 << bits < 2 * count:
            bits += 1
        memset(self.heads, 255, sizeof(int32_t) << bits)
        return bits

    cdef int match(self, cnp.ndarray left, cnp.ndarray right, i64 mask, int most) noexcept:
        """Note the pairs of entries that agree under the mask. Give their number, or most + 1."""
        cdef bint swapped = cnp.PyArray_DIM(left, 0) < cnp.PyArray_DIM(right, 0)
        if swapped:
            left, right = right, left
        cdef i64* sought = keys_of(left)
        cdef i64* stored = keys_of(right)
        cdef int32_t* ones = self.rights if swapped else self.lefts
        cdef int32_t* others = self.lefts if swapped else self.rights
        cdef int one, other, bucket, count = 0
        cdef int bits = self.clear_buckets(cnp.PyArray_DIM(right, 0))
        ensure(0 <= most <= LONGEST)
        for other in range(cnp.PyArray_DIM(right, 0)):
            bucket = bucket_of(stored[other] & mask, bits)
            self.links[other] = self.heads[bucket]
            self.heads[bucket] = other
        for one in range(cnp.PyArray_DIM(left, 0)):
            other = self.heads[bucket_of(sought[one] & mask, bits)]
            while other >= 0:
                if not (sought[one] ^ stored[other]) & mask:
                    if count == most:
                        return most + 1
                    ones[count], others[count] = one, other
                    count += 1
                other = self.links[other]
        return count

    cdef int match_sets(self, int left, int right, int most) except -1:
        return self.match(
            self.entries[left], self.entries[right], self.masks[left] & self.masks[right], most
        )

    cdef cnp.ndarray products(self, int subset):
        """The key of each multiply in the last step of the set's best tree."""
        cdef int left = self.halves[subset], number
        cdef int count = self.match_sets(left, subset ^ left, LONGEST)
        cdef i64* ones = keys_of(self.entries[left])
        cdef i64* others = keys_of(self.entries[subset ^ left])
        products = new_array(count, cnp.NPY_INT64)
        for number in range(count):
            keys_of(products)[number] = self.masks[subset] & (
                ones[self.lefts[number]] | others[self.rights[number]]
            )
        return products

    cdef cnp.ndarray distinct(self, cnp.ndarray repeated):
        cdef i64* keys = keys_of(repeated)
        cdef int number, bucket, other, count = 0, bits = self.clear_buckets(len(repeated))
        for number in range(len(repeated)):
            bucket = bucket_of(keys[number], bits)
            other = self.heads[bucket]
            while other >= 0 and keys[other] != keys[number]:
                other = self.links[other]
            if other < 0:
                keys[count] = keys[number]
                self.links[count] = self.heads[bucket]
                self.heads[bucket] = count
                count += 1
        return repeated[:count]

    cdef int offer(self, int left, int right) except -1:
        cdef int both = left | right
        cdef int before = self.multiplies[left] + self.multiplies[right]
        cdef int most = min(self.multiplies[both], self.multiplies[self.everything]) - before - 1
        cdef int count = len(self.entries[left]) * len(self.entries[right])
        if most >= 0 and self.masks[left] & self.masks[right]:
            count = self.match_sets(left, right, most)
        if count <= most:
            self.multiplies[both] = before + count
            self.halves[both] = left
        return 0

    def search(self):
        """The result's keys in no order, or None if every tree takes too many multiplies.

        Sets are settled from the cheapest on, so none that costs more than the whole is made.
        """
        cdef int subset, cheapest
        cdef uint64_t settled = 0, one = 1
        while not settled >> self.everything & 1:
            cheapest = 0
            for subset in range(self.everything, 0, -1):
                if not settled >> subset & 1 and (
                    not cheapest or self.multiplies[subset] < self.multiplies[cheapest]
                ):
                    cheapest = subset
            if self.multiplies[cheapest] > LONGEST:
                return None
            if self.entries[cheapest] is None:
                self.entries[cheapest] = self.distinct(self.products(cheapest))
            for subset in range(1, self.everything):
                if settled >> subset & 1 and not subset & cheapest:
                    self.offer(cheapest, subset)
            settled |= one << cheapest
        return self.entries[self.everything]

    def steps(self, cnp.ndarray wanted not None):
        """After a search, the lists that give the `wanted` keys of the result, in their order.

        A step is (left, right, size, places, lefts, rights). Its operands are numbered like a
        tree's pairs, and it leaves out the products that reach no wanted key.
        """
        cdef list steps = []
        if self.entries[self.everything] is None or len(wanted) > LONGEST:
            raise ValueError("these are not the keys of a search")
        self.add_steps(
            self.everything, cnp.PyArray_FROM_OTF(wanted, cnp.NPY_INT64, cnp.NPY_ARRAY_IN_ARRAY),
            steps,
        )
        return steps

    cdef int add_steps(self, int subset, cnp.ndarray wanted, list steps) except -1:
        cdef int left = self.halves[subset], right = subset ^ left, number, count
        products = self.products(subset)
        ones = self.copied(self.lefts, len(products))
        others = self.copied(self.rights, len(products))
        count = self.match(products, wanted, -1, LONGEST)
        order = self.interleaving(count, len(wanted))
        places, lefts = new_array(count, cnp.NPY_INT32), new_array(count, cnp.NPY_INT32)
        rights = new_array(count, cnp.NPY_INT32)
        for number in range(count):
            table_of(places)[order[number]] = self.rights[number]
            table_of(lefts)[order[number]] = table_of(ones)[self.lefts[number]]
            table_of(rights)[order[number]] = table_of(others)[self.lefts[number]]
        left, right = self.operand(left, lefts, steps), self.operand(right, rights, steps)
        steps.append((left, right, len(wanted), places, lefts, rights))
        return self.everything.bit_length() + len(steps) - 1

    cdef cnp.ndarray copied(self, int32_t* table, int count):
        cdef int number
        copy = new_array(count, cnp.NPY_INT32)
        for number in range(count):
            table_of(copy)[number] = table[number]
        return copy

    cdef int32_t* interleaving(self, int count, int size) noexcept:
        """A position for each pair of the last match: every place's first, then every second.

        Neighbours that added to one place would each wait for the one before.
        """
        cdef int32_t* seen = self.heads
        cdef int32_t* starts = self.heads + size
        cdef int32_t* turns = self.links
        cdef int number, total = 0
        memset(seen, 0, (size + count) * sizeof(int32_t))
        for number in range(count):
            turns[number] = seen[self.rights[number]]
            seen[self.rights[number]] += 1
            starts[turns[number]] += 1
        for number in range(count):
            starts[number], total = total, total + starts[number]
        for number in range(count):
            starts[turns[number]] += 1
            turns[number] = starts[turns[number]] - 1
        return turns

    cdef int operand(self, int subset, cnp.ndarray reads, list steps) except -1:
        """The number of a set's values. Of a product only those that are read are made."""
        cdef int number, entry, count = 0
        if not subset & (subset - 1):
            return subset.bit_length() - 1
        cdef cnp.ndarray keys = self.entries[subset]
        cdef int32_t* renumbered = self.links
        read = new_array(len(keys), cnp.NPY_INT64)
        memset(renumbered, 255, len(keys) * sizeof(int32_t))
        for number in range(len(reads)):
            entry = table_of(reads)[number]
            if renumbered[entry] < 0:
                keys_of(read)[count] = keys_of(keys)[entry]
                renumbered[entry] = count
                count += 1
            table_of(reads)[number] = renumbered[entry]
        return self.add_steps(subset, read[:count], steps)
