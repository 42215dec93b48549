# Every loop that touches values, for each value type. Each `.pyx` here compiles this file for
# one instruction set.

from libc.math cimport fabs, isfinite
from libc.stdint cimport INT64_MAX, int32_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, llabs, realloc
from libc.string cimport memcpy, memmove, memset

from fiberfuse.kernels.blas cimport Gemm
from fiberfuse.kernels.loops.spec cimport LANES, LONGEST_PIECE, LONGEST_RUN, PROBES_PER_HIT
from fiberfuse.kernels.loops.structs cimport Loops
from fiberfuse.kernels.nest.cells cimport (
    append_key, cell_number, grow_entries, hashed_cell, is_new_key,
)
from fiberfuse.kernels.nest.fibers cimport seek, table_ready
from fiberfuse.kernels.nest.interrupts cimport should_stop, worked
from fiberfuse.kernels.nest.memory cimport allocate_zeros
from fiberfuse.kernels.nest.spec cimport FLAGGED, LEAF_KIND_COUNT, ORDERED, LeafKind
from fiberfuse.kernels.nest.structs cimport (
    INNER_PARENT, KEY, LARGEST_TILE, MAX_WORDS, MOST_MEETINGS, NOTES, OFFSET, OUTER_PARENT,
    PROBED_PARENT, FlushTile, Hits, Leaf, LeafLoop, Level, State, Stream, Tile, Workspace,
)
from fiberfuse.kernels.scalars cimport (
    Indices, complex128, complex64, conjugated, ensure, i64, index_at, is_single, lowest_bit,
    narrow, plus, prefetch, times, value_t,
)
from fiberfuse.kernels.signals cimport STRETCH
from fiberfuse.kernels.tape.spec cimport DEEPEST_PANEL, KIND_COUNT, PANEL_BYTES, Kind
from fiberfuse.kernels.tape.structs cimport Axis, BatchLoop, Lanes, Operation, TapeLoop

include "packs.pxi"
include "vectors.pxi"
include "totals.pxi"
include "walks.pxi"
include "general_leaf.pxi"
include "dense_leaves.pxi"
include "stacks.pxi"
include "stacked_leaves.pxi"
include "scattering_leaves.pxi"
include "summing_leaves.pxi"
include "spreads.pxi"
include "probing_leaf.pxi"
include "octet_pairs.pxi"
include "meeting_leaf.pxi"
include "operations.pxi"
include "planes.pxi"
include "corners.pxi"
include "dots.pxi"
include "matrices.pxi"
include "panels.pxi"
include "boxes.pxi"
include "batches.pxi"
include "tiles.pxi"


cdef size_t new_table(value_t* _) except 0:
    """It lasts as long as the process."""
    cdef Loops* table = <Loops*>calloc(1, sizeof(Loops))
    cdef int kind
    if table == NULL:
        raise MemoryError
    table.leaves[<int>LeafKind.GENERAL] = <LeafLoop>general_leaf[value_t]
    table.leaves[<int>LeafKind.ROWS] = <LeafLoop>rows_leaf[value_t]
    table.leaves[<int>LeafKind.DOT] = <LeafLoop>dot_leaf[value_t]
    table.leaves[<int>LeafKind.SCATTER] = <LeafLoop>scatter_leaf[value_t]
    table.leaves[<int>LeafKind.GATHER] = <LeafLoop>gather_leaf[value_t]
    table.leaves[<int>LeafKind.PROBE] = <LeafLoop>probe_leaf[value_t]
    table.leaves[<int>LeafKind.NOTE] = <LeafLoop>note_leaf[value_t]
    table.leaves[<int>LeafKind.OCTETS] = <LeafLoop>octet_leaf[value_t]
    table.leaves[<int>LeafKind.ROW_SUM] = <LeafLoop>row_sum_leaf[value_t]
    table.leaves[<int>LeafKind.SCALE] = <LeafLoop>scale_leaf[value_t]
    table.leaves[<int>LeafKind.POINT] = <LeafLoop>point_leaf[value_t]
    table.leaves[<int>LeafKind.MEETINGS] = <LeafLoop>meetings_leaf[value_t]
    table.leaves[<int>LeafKind.OCTET_DOT] = <LeafLoop>octet_dot_leaf[value_t]
    table.leaves[<int>LeafKind.MASKED_OCTETS] = <LeafLoop>masked_octet_leaf[value_t]
    table.flush_tile = <FlushTile>flush_tile[value_t]
    table.operations[<int>Kind.ZERO] = <TapeLoop>zero[value_t]
    table.operations[<int>Kind.LIST] = <TapeLoop>multiply_listed[value_t]
    table.operations[<int>Kind.MOVE] = <TapeLoop>move[value_t]
    table.operations[<int>Kind.STRIDED] = <TapeLoop>multiply_strided[value_t]
    table.operations[<int>Kind.MATRICES] = <TapeLoop>multiply_matrices[value_t]
    table.operations[<int>Kind.PANELS] = <TapeLoop>multiply_panels[value_t]
    table.operations[<int>Kind.FIND_NAN] = <TapeLoop>find_nan[value_t]
    table.operations[<int>Kind.BOX_MOVE] = <TapeLoop>run_boxes[value_t]
    table.operations[<int>Kind.BOX_PRODUCT] = <TapeLoop>run_boxes[value_t]
    table.operations[<int>Kind.BOX_QUOTIENT] = <TapeLoop>run_boxes[value_t]
    table.batch_operations[<int>Kind.ZERO] = <BatchLoop>zero_lanes[value_t]
    table.batch_operations[<int>Kind.LIST] = <BatchLoop>multiply_listed_lanes[value_t]
    table.batch_operations[<int>Kind.MOVE] = <BatchLoop>move_lanes[value_t]
    for kind in range(LEAF_KIND_COUNT):
        if table.leaves[kind] == NULL:
            raise ImportError(f"leaf {kind} has no loop")
    for kind in range(KIND_COUNT):
        if table.operations[kind] == NULL:
            raise ImportError(f"operation {kind} has no loop")
    return <size_t>table


ADDRESSES = {
    "float32": new_table(<float*>NULL),
    "float64": new_table(<double*>NULL),
    "complex64": new_table(<complex64*>NULL),
    "complex128": new_table(<complex128*>NULL),
    "uint64": new_table(<uint64_t*>NULL),
    "uint32": new_table(<uint32_t*>NULL),
    "bool": new_table(<uint8_t*>NULL),
}
