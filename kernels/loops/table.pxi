# Every loop that touches values, for each value type. Each `.pyx` here compiles this file for
# one instruction set.

from libc.math cimport isfinite
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport realloc
from libc.string cimport memcpy, memset

from fiberfuse.kernels.nest.cells cimport (
    append_key, cell_number, grow_entries, hashed_cell, is_new_key,
)
from fiberfuse.kernels.nest.fibers cimport seek, table_ready
from fiberfuse.kernels.nest.interrupts cimport should_stop, worked
from fiberfuse.kernels.scalars cimport (
    Indices, complex64, complex128, conjugated, ensure, i64, index_at, lowest_bit, plus, times,
    value_t,
)
from fiberfuse.kernels.signals cimport STRETCH
from fiberfuse.kernels.structs cimport (
    BATCH_LANES, FLAGGED, LARGEST_TILE, MAX_WORDS, NOTES, ORDERED, Axis, BatchLoop, FlushTile, Gemm,
    Hits, Lanes, Leaf, LeafLoop, Level, Loops, Operation, State, Stream, TapeLoop, Tile, Workspace,
)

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
include "probing_leaf.pxi"
include "operations.pxi"
include "batches.pxi"
include "tiles.pxi"

cdef Loops[6] tables


cdef size_t fill(Loops* table, value_t* _) noexcept:
    # In the order of `nest_spec.LeafKind` and of `tape_spec.Kind`.
    table.leaves[0] = <LeafLoop>general_leaf[value_t]
    table.leaves[1] = <LeafLoop>rows_leaf[value_t]
    table.leaves[2] = <LeafLoop>dot_leaf[value_t]
    table.leaves[3] = <LeafLoop>scatter_leaf[value_t]
    table.leaves[4] = <LeafLoop>gather_leaf[value_t]
    table.leaves[5] = <LeafLoop>probe_leaf[value_t]
    table.leaves[6] = <LeafLoop>note_leaf[value_t]
    table.leaves[7] = <LeafLoop>octet_leaf[value_t]
    table.leaves[8] = <LeafLoop>row_sum_leaf[value_t]
    table.leaves[9] = <LeafLoop>scale_leaf[value_t]
    table.leaves[10] = <LeafLoop>point_leaf[value_t]
    table.flush_tile = <FlushTile>flush_tile[value_t]
    table.operations[0] = <TapeLoop>zero[value_t]
    table.operations[1] = <TapeLoop>multiply_listed[value_t]
    table.operations[2] = <TapeLoop>move[value_t]
    table.operations[3] = <TapeLoop>multiply_strided[value_t]
    table.operations[4] = <TapeLoop>multiply_matrices[value_t]
    table.operations[5] = <TapeLoop>find_nan[value_t]
    table.batch_operations[0] = <BatchLoop>zero_lanes[value_t]
    table.batch_operations[1] = <BatchLoop>multiply_listed_lanes[value_t]
    table.batch_operations[2] = <BatchLoop>move_lanes[value_t]
    return <size_t>table


ADDRESSES = {
    "float32": fill(&tables[0], <float*>NULL),
    "float64": fill(&tables[1], <double*>NULL),
    "complex64": fill(&tables[2], <complex64*>NULL),
    "complex128": fill(&tables[3], <complex128*>NULL),
    "uint64": fill(&tables[4], <uint64_t*>NULL),
    "bool": fill(&tables[5], <uint8_t*>NULL),
}
