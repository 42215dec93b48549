# The table through which nests and tapes reach the loops.

from fiberfuse.kernels.nest.spec cimport LEAF_KIND_COUNT
from fiberfuse.kernels.nest.structs cimport FlushTile, LeafLoop
from fiberfuse.kernels.tape.spec cimport KIND_COUNT
from fiberfuse.kernels.tape.structs cimport BatchLoop, TapeLoop

cdef struct Loops:  # for one value type and one instruction set
    LeafLoop leaves[LEAF_KIND_COUNT]
    FlushTile flush_tile
    TapeLoop operations[KIND_COUNT]
    BatchLoop batch_operations[KIND_COUNT]  # NULL for a kind that does not run in lanes
