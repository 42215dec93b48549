from fiberfuse.kernels.nest.structs cimport Leaf, LeafLoop, State
from fiberfuse.kernels.scalars cimport i64

cdef enum NodeKind:
    LOOP, LEAF, LEAF_OF_MEETINGS, PRODUCE, EMIT

cdef struct Advance:
    int slot, parent
    i64 scale, stride

cdef struct Node:
    NodeKind kind
    Node* body
    Node* next
    i64 extent
    bint outermost
    int workspace
    int number_count, advance_count
    int* numbers  # a loop's levels, or the slots of an emitted key
    Advance* advances
    LeafLoop run_leaf
    Leaf leaf

cdef int run_nest(State* state, Node* root) noexcept nogil
