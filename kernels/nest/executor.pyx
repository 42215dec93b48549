"""The executor of fused loop nests. `nest/spec.py` describes what it runs."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from fiberfuse.kernels.arrays cimport indices_of, new_array
from fiberfuse.kernels.blas cimport Gemm
from fiberfuse.kernels.loops.structs cimport Loops
from fiberfuse.kernels.nest.cells cimport find_bucket
from fiberfuse.kernels.nest.fibers cimport clear_table, seek, table_ready
from fiberfuse.kernels.nest.interrupts cimport overwrite, stops_at, worked
from fiberfuse.kernels.nest.memory cimport APART, allocate_zeros, resize
from fiberfuse.kernels.nest.spec cimport CELL, FLAGGED, HASHED, LISTED, ORDERED, WorkspaceKind
from fiberfuse.kernels.nest.structs cimport (
    CANCELLED, INTERRUPTED, KEY, LARGEST_TILE, LAST_DRAINED, MAX_WORDS, NOTES, OUT_OF_MEMORY,
    OVERFULL, RUNNING, Hits, Leaf, LeafLoop, Level, Ranked, Run, State, Stream, Tile, Workspace,
)
from fiberfuse.kernels.scalars cimport i64, index_at, lowest_bit, narrow, set_index
from fiberfuse.kernels.signals cimport STRETCH, copy_bytes, pending_exception
from fiberfuse.kernels.tasks cimport GO_ON, RAISED, STOP, Outcome, Task

from fiberfuse.kernels.nest import spec as nest_spec

cnp.import_array()

include "key_order.pxi"
include "draining.pxi"
include "sealing.pxi"
include "interpreter.pxi"
include "loading.pxi"
include "strands.pxi"
include "replays.pxi"
