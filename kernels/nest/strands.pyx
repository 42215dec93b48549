"""One thread's private memory for a nest."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport uint8_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from fiberfuse.kernels.arrays cimport indices_of
from fiberfuse.kernels.nest.fibers cimport clear_table
from fiberfuse.kernels.nest.loading cimport Nest
from fiberfuse.kernels.nest.memory cimport allocate_zeros
from fiberfuse.kernels.nest.spec cimport CELL, FLAGGED, LISTED
from fiberfuse.kernels.nest.structs cimport (
    INTERRUPTED, LARGEST_TILE, NOTES, OUT_OF_MEMORY, OVERFULL, Level, Run, State, Tile, Workspace,
)
from fiberfuse.kernels.scalars cimport i64
from fiberfuse.kernels.signals cimport pending_exception

cnp.import_array()


cdef int allocate_tile(State* state, Workspace* workspace) noexcept nogil:
    cdef Tile* tile = &workspace.tile
    return (
        allocate_zeros(state, <void**>&tile.bases, 4 * NOTES)
        or allocate_zeros(state, <void**>&tile.fibers, 4 * NOTES)
        or allocate_zeros(state, <void**>&tile.distinct_bases, 4 * NOTES)
        or allocate_zeros(state, <void**>&tile.distinct_fibers, 4 * NOTES)
        or allocate_zeros(state, &tile.scales, workspace.entry_bytes * NOTES)
        or allocate_zeros(state, <void**>&tile.row_of, 4 * workspace.key_count)
        or allocate_zeros(state, <void**>&tile.depth_of, 4 * tile.fiber_count)
        or allocate_zeros(state, <void**>&tile.column_of, 4 * tile.column_count)
        or allocate_zeros(state, <void**>&tile.columns, 4 * (tile.column_count + 1))
        or allocate_zeros(state, &tile.matrices, workspace.cell_bytes * LARGEST_TILE)
        # A bit for each value of two matrices, each row rounded up to a word.
        or allocate_zeros(state, <void**>&tile.bits, LARGEST_TILE // 8 + 16 * NOTES)
    )


cdef int allocate_workspace(State* state, Workspace* workspace) noexcept nogil:
    cdef i64 keys = workspace.key_count
    if workspace.kind == CELL:
        return allocate_zeros(state, <void**>&workspace.cells, workspace.cell_bytes)
    if workspace.kind != FLAGGED and workspace.kind != LISTED:
        return 0
    if allocate_zeros(state, <void**>&workspace.cells, keys * workspace.cell_bytes + 192):
        return -1
    workspace.cell_shift = -<size_t>workspace.cells & 63  # or octets would straddle cache lines
    workspace.cells += workspace.cell_shift
    return (
        allocate_zeros(state, <void**>&workspace.flags, keys + 16)
        or allocate_zeros(state, <void**>&workspace.touched, 4 * (keys + 8))
        or allocate_zeros(state, <void**>&workspace.bitmap, keys // 8 + keys // 512 + 32)
        or allocate_zeros(state, <void**>&workspace.groups, keys // 2 + 16)
        or (workspace.tile.flush != NULL and allocate_tile(state, workspace))
    )


cdef void release_workspace(State* state, Workspace* workspace) noexcept nogil:
    cdef Tile* tile = &workspace.tile
    cdef int number
    cdef (void*)[21] blocks = [
        workspace.cells - workspace.cell_shift,
        workspace.flags, workspace.touched, workspace.bitmap, workspace.keys,
        workspace.buckets, workspace.order, workspace.sealed.keys, workspace.sealed.values,
        tile.bases, tile.fibers, tile.distinct_bases, tile.distinct_fibers, tile.scales,
        tile.row_of, tile.depth_of, tile.column_of, tile.columns, tile.matrices, tile.bits,
        workspace.groups,
    ]
    for number in range(21):
        free(blocks[number])
    for number in range(workspace.first_level, workspace.first_level + workspace.level_count):
        free(state.levels[number].pos.data)
        free(state.levels[number].crd.data)


cdef void begin_part(State* state, int level_count, i64 start, i64 stop) noexcept nogil:
    # Tables decide how fibers meet, and so how complex products round. No part inherits one.
    cdef int number
    state.start, state.stop, state.result.count = start, stop, 0
    for number in range(level_count):
        clear_table(state.levels + number)


@cython.no_gc_clear
cdef class Strand:
    """Runs parts of a nest on one thread at a time: only in first runs, or only in replays.

    After an exception or a cancelled part it must not be used again.
    """

    def __init__(self, Nest nest not None, i64 byte_limit):
        cdef State* state = &self.state
        cdef Level* level
        cdef int number, tensors = nest.operand_count + nest.workspace_count
        self.nest = nest
        self.byte_limit = byte_limit
        state.bytes_left = byte_limit
        state.gemm = nest.gemm
        if (
            allocate_zeros(state, <void**>&state.slots, 8 * nest.slot_count)
            or allocate_zeros(state, <void**>&state.values, tensors * sizeof(void*))
            or allocate_zeros(state, <void**>&state.levels, nest.level_count * sizeof(Level))
            or allocate_zeros(
                state, <void**>&state.workspaces, nest.workspace_count * sizeof(Workspace)
            )
        ):
            self.check_status()
        memcpy(state.levels, nest.levels, nest.level_count * sizeof(Level))
        memcpy(state.workspaces, nest.workspaces, nest.workspace_count * sizeof(Workspace))
        self.loaded = True
        for number in range(nest.level_count):
            level = state.levels + number
            if level.tabled and (
                allocate_zeros(state, <void**>&level.present, level.extent)
                or allocate_zeros(state, <void**>&level.table, 4 * level.extent)
            ):
                self.check_status()
        for number in range(nest.workspace_count):
            if allocate_workspace(state, state.workspaces + number):
                self.check_status()
            state.values[nest.operand_count + number] = state.workspaces[number].cells

    def __dealloc__(self):
        cdef State* state = &self.state
        cdef int number
        if self.loaded:
            for number in range(self.nest.workspace_count):
                release_workspace(state, state.workspaces + number)
            for number in range(self.nest.level_count):
                free(state.levels[number].present)
                free(state.levels[number].table)
                free(state.levels[number].spread)
        free(state.result.keys)
        free(state.result.values)
        free(state.result.drained)
        free(state.hits.notes)
        free(state.slots)
        free(state.values)
        free(state.levels)
        free(state.workspaces)

    def attach(
        self, list operands not None, list levels not None, bytearray cancelled not None,
        bint handles_signals,
    ):
        """`levels` has `pos` and `crd` for each of the nest's levels; None for a workspace's.

        Setting the first byte of `cancelled` makes a running part return with no result.
        """
        cdef Level* level
        cdef int number
        for number in range(self.nest.operand_count):
            self.state.values[number] = cnp.PyArray_DATA(<cnp.ndarray?>operands[number])
        for number in range(self.nest.level_count):
            if levels[number] is not None:
                level = self.state.levels + number
                pos, crd = levels[number]
                level.pos, level.crd, level.size = indices_of(pos), indices_of(crd), len(crd)
        self.operands, self.levels = operands, levels
        self.cancelled = cancelled
        self.state.cancelled = <uint8_t*><char*>cancelled
        self.state.handles_signals = handles_signals

    def detach(self):
        """The workspaces stay, empty, for another run on any levels."""
        cdef Run* result = &self.state.result
        begin_part(&self.state, self.nest.level_count, 0, 0)
        self.state.bytes_left += result.capacity * (
            self.state.workspaces.entry_bytes + 8 * self.nest.result_words
            + 4 * result.notes_drained
        )
        free(result.keys)
        free(result.values)
        free(result.drained)
        result[0] = Run(NULL, NULL, NULL, 0, 0, False, False)
        self.operands = self.levels = self.cancelled = None

    @property
    def nbytes(self):
        """That it holds once it is detached."""
        return self.byte_limit - self.state.bytes_left

    @property
    def replay_bytes(self):
        """Of those, what a replay needs too."""
        cdef Workspace* last = self.state.workspaces
        return self.nbytes - last.capacity * (last.cell_bytes + 8) * writes_in_place(last)

    @property
    def tiles(self):
        """How many dense tiles have run through BLAS."""
        return self.state.tiles

    cdef check_status(self):
        if self.state.status == OUT_OF_MEMORY:
            raise MemoryError("no memory is left for a loop nest's workspaces or result")
        if self.state.status == OVERFULL:
            raise RuntimeError("a loop nest gave more entries than its pattern holds")
        if self.state.status == INTERRUPTED:
            pending_exception()


cdef class NestTask:
    """A task for `crew.Crew`, with an attached strand for each of its members."""

    @property
    def address(self):
        return <size_t>&self.task

    def check(self):
        for strand in self.strands:
            (<Strand>strand).check_status()
