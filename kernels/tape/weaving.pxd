# A short list, rearranged so that four places at a time keep their sums in registers. Each place
# still gets its products in the list's order, so the bits stay the same.
#
# A woven list is a stream of int32. A group is its depth, its four places, and for each turn four
# positions in `left` and four in `right`. A depth of 0 ends the groups. Then comes the number of
# products that are left over, and the place and two positions of each.

cimport numpy as cnp
from libc.stdint cimport int32_t
from libc.string cimport memset

from fiberfuse.kernels.arrays cimport new_array
from fiberfuse.kernels.scalars cimport i64
from fiberfuse.kernels.tape.structs cimport Operation

cdef enum:
    SHORTEST_WOVEN = 32
    LONGEST_WOVEN = 4096  # beyond this, the ends of the groups are too many to be predicted
    LEAST_DEPTH = 2
    MOST_PLACES = LONGEST_WOVEN // LEAST_DEPTH

cdef struct Place:
    int32_t left  # of its products; once it is in a group, of that group's turns
    int32_t next  # where in the stream its next product goes, or 0 if it is in no group


cdef inline i64 write_groups(Place* places, i64 count, int32_t* stream) noexcept:
    """Their heads, with room for the products. Gives the length of all."""
    cdef int32_t[4] group
    cdef i64 place, length = 0
    cdef int lane, members = 0, depth = LONGEST_WOVEN
    for place in range(count):
        if places[place].left < LEAST_DEPTH:
            continue
        group[members], depth = <int32_t>place, min(depth, places[place].left)
        members += 1
        if members == 4:
            stream[length] = depth
            for lane in range(4):
                stream[length + 1 + lane] = group[lane]
                places[group[lane]] = Place(depth, <int32_t>length + 5 + lane)
            length += 5 + 8 * depth
            members, depth = 0, LONGEST_WOVEN
    return length


cdef inline cnp.ndarray woven(Operation* op):
    """None unless most of the LIST's products fall into groups."""
    cdef int32_t* o = <int32_t*>op.out_inner.table.data
    cdef int32_t* a = <int32_t*>op.left_inner.table.data
    cdef int32_t* b = <int32_t*>op.right_inner.table.data
    cdef Place[MOST_PLACES] places
    cdef Place* place
    cdef i64 i, count = 0, products = op.inner_count
    if op.scaled or op.in_runs or not SHORTEST_WOVEN <= products <= LONGEST_WOVEN:
        return None
    for i in range(products):
        count = max(count, o[i] + 1)
    if count > MOST_PLACES:
        return None
    memset(&places[0], 0, count * sizeof(Place))
    for i in range(products):
        places[o[i]].left += 1
    cdef cnp.ndarray memory = new_array(3 * products + 2, cnp.NPY_INT32)
    cdef int32_t* stream = <int32_t*>cnp.PyArray_DATA(memory)
    cdef int32_t* rest = stream + write_groups(&places[0], count, stream)
    cdef int32_t* single = rest + 2
    for i in range(products):
        place = &places[o[i]]
        if place.next and place.left:
            stream[place.next], stream[place.next + 4] = a[i], b[i]
            place[0] = Place(place.left - 1, place.next + 8)
        else:
            single[0], single[1], single[2] = o[i], a[i], b[i]
            single += 3
    rest[0], rest[1] = 0, (single - rest - 2) // 3
    return memory if 2 * rest[1] <= products else None
