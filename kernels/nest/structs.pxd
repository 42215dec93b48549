# What the interpreter and the leaves share. `spec.py` documents the fields that come from Python;
# the others are the state of one thread.

from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t

from fiberfuse.kernels.blas cimport Gemm
from fiberfuse.kernels.nest.spec cimport MOST_MEETING_FIBERS, WorkspaceKind
from fiberfuse.kernels.scalars cimport Indices, i64

cdef enum:
    MAX_WORDS = 64
    MOST_MEETINGS = 64  # that a leaf is given at once
    NOTES = 1 << 15  # of one tile
    LARGEST_TILE = 1 << 18  # values in its three matrices together
    LAST_DRAINED = 1 << 30  # added to the last key of each emptying of a workspace

cdef enum Status:
    RUNNING, OUT_OF_MEMORY, INTERRUPTED, CANCELLED, OVERFULL

cdef enum:  # the order of a leaf's streams; the factors follow the words of the key
    OUTER_PARENT, INNER_PARENT, PROBED_PARENT, OFFSET, KEY

cdef struct Level:
    Indices pos, crd
    int parent, slot
    i64 extent, size  # the size is 0 for a workspace's level
    int word  # of a workspace's key, if the level is sealed from one
    bint tabled
    i64 cursor, end
    # The fiber [table_start, table_stop) is spread out by coordinate.
    uint8_t* present
    int32_t* table
    i64 table_start, table_stop
    void* spread  # a value for each coordinate, once a leaf needs that; zeros between leaves
    i64 asked_start, probes  # the fiber last asked for, and the probes that it has had
    bint probing  # through the table, in this run of the loop

cdef struct Run:  # entries in the order of their keys
    i64* keys  # NULL where only the values are wanted
    char* values
    int32_t* drained  # if `notes_drained`, each entry's key in its workspace; see LAST_DRAINED
    i64 count, capacity
    bint borrowed, notes_drained

ctypedef int (*FlushTile)(State*, Workspace*, void*) noexcept nogil

cdef struct Tile:  # see tiles.pxi
    FlushTile flush
    Level* level
    void* values
    i64 count, multiplies, fiber_count, column_count
    int32_t* bases
    int32_t* fibers
    void* scales
    int32_t* row_of
    int32_t* depth_of
    int32_t* column_of
    int32_t* distinct_bases
    int32_t* distinct_fibers
    int32_t* columns
    void* matrices
    uint64_t* bits

cdef struct Ranked:  # an entry of a HASHED workspace; as large as two buckets
    i64 word, entry

cdef struct Workspace:
    WorkspaceKind kind
    i64 key_count, width
    i64 cell_bytes, entry_bytes  # of one key's values, here and once they are drained
    bint wide
    int words, tensor, first_level, level_count
    char* cells
    int cell_shift  # bytes by which they start after their allocation
    i64 count, capacity
    i64 last_key  # of an ORDERED one, which needs no `keys` where its cells are `borrowed`
    bint borrowed  # the cells are the rest of the result's values
    const int32_t* drained  # the keys that the first run found here; flags are then not needed
    uint8_t* flags
    int32_t* touched
    int32_t* groups  # of eight flags, those with any set
    uint64_t* bitmap
    i64* keys
    i64* buckets
    Ranked* order
    int bucket_shift
    Run sealed
    i64 level_capacity
    bint stale  # a CELL still holds what its consumer read
    Tile tile

cdef struct Stream:
    int tensor, slot
    i64 scale, top_coordinate, top_position
    i64 outer_coordinate, outer_position, inner_coordinate, inner_position

cdef struct Leaf:
    int workspace, top_level, outer_level, inner_level, probed_level
    i64 top_extent, outer_extent, inner_extent
    bint outermost, fetches_ahead, fetches_others
    uint8_t* present
    Stream* streams
    Stream* factors
    int fixed_count, outer_count, inner_count

cdef struct Hits:  # see probing_leaf.pxi
    uint32_t* notes
    i64 count, capacity
    i64 allowance  # the most notes that this part may take; 0 if it takes none
    bint known  # the notes are an earlier run's

cdef struct Meetings:  # of the fibers of one loop
    i64 count
    i64[MOST_MEETINGS] coordinates
    i64[MOST_MEETING_FIBERS][MOST_MEETINGS] positions

cdef struct State:
    i64* slots
    void** values
    Level* levels
    Workspace* workspaces
    i64 start, stop  # the coordinates of the outermost loop that this thread runs
    i64 work  # since the last look for an interrupt
    i64 bytes_left
    Status status
    const volatile uint8_t* cancelled
    bint handles_signals
    Run result
    Hits hits
    Meetings meetings
    Gemm gemm
    i64 tiles  # that ran through BLAS

ctypedef int (*LeafLoop)(State*, Leaf*, void*) noexcept nogil
