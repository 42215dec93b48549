"""The first run of a nest, as two tasks for `crew.Crew`.

Each part leaves a piece of the result, and the pieces are then put end to end.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport fabs
from libc.stdint cimport int32_t, uint32_t
from libc.string cimport memcpy, memmove

from fiberfuse.kernels.arrays cimport indices_of, new_array
from fiberfuse.kernels.nest.interpreter cimport Node, run_nest
from fiberfuse.kernels.nest.interrupts cimport overwrite, stops_at
from fiberfuse.kernels.nest.loading cimport Nest
from fiberfuse.kernels.nest.strands cimport (
    NestTask, Strand, begin_part, outcome_of, writes_in_place,
)
from fiberfuse.kernels.nest.structs cimport OUT_OF_MEMORY, RUNNING, Hits, Run, State, Workspace
from fiberfuse.kernels.scalars cimport Indices, i64, set_index
from fiberfuse.kernels.signals cimport STRETCH, answer_signals, copy_bytes, heed_signals
from fiberfuse.kernels.tasks cimport STOP, Outcome, Task

cnp.import_array()

cdef extern from "Python.h" nogil:  # as malloc and its kin, but tracemalloc sees the pieces
    void* PyMem_RawMalloc(size_t size)
    void* PyMem_RawRealloc(void* block, size_t size)
    void PyMem_RawFree(void* block)

cdef struct Fiber:  # of the result's last keyed level
    i64 key, end

cdef struct Piece:
    i64 start, stop  # of the outermost loop
    i64 count, fiber_count, hit_count
    i64 first  # key of the whole result
    i64* keys  # or, once they are split into fibers, coordinates of 32 bits
    char* values
    Fiber* fibers
    int32_t* drained
    uint32_t* hits

cdef struct Member:
    State* state
    i64 bytes, hit_count  # of its pieces so far

cdef struct Harvest:
    Node* root
    Piece* pieces
    Member* members
    int member_count, level_count, words
    i64 entry_bytes, last_extent, most_bytes, most_hits, total
    double tol
    char kind  # of the dtype
    bint notes_drained, in_place, fills_gaps, overgrown
    char* keys
    char* values


cdef inline bint is_small(const char* value, char kind, i64 size, double tol) noexcept nogil:
    """False for a NaN, and where rounding leaves a doubt."""
    cdef double real, imaginary
    if kind == b"f":
        return fabs((<double*>value)[0] if size == 8 else (<float*>value)[0]) <= tol
    if kind == b"c":
        real = ((<double*>value)[0] if size == 16 else (<float*>value)[0]) / tol
        imaginary = ((<double*>value)[1] if size == 16 else (<float*>value)[1]) / tol
        return real * real + imaginary * imaginary < 0.99999
    return fabs((<i64*>value)[0] if size == 8 else (<int32_t*>value)[0]) <= min(tol, 1e15)


cdef inline void drop_small(Run* run, char kind, i64 size, double tol) noexcept nogil:
    """Of single values with one-word keys."""
    cdef i64 i, kept = 0
    cdef bint stays
    for i in range(run.count):
        stays = not is_small(run.values + size * i, kind, size, tol)
        run.keys[kept] = run.keys[i]
        memmove(run.values + size * kept, run.values + size * i, size)
        kept += stays
    run.count = kept


cdef int split_keys(State* state, Piece* piece, const i64* keys, i64 extent) noexcept nogil:
    """Note the fibers of rising keys, and write their coordinates. These may overlay the keys."""
    cdef char* coordinates = <char*>piece.keys
    cdef i64 i = 0, base, room = 0
    cdef int32_t coordinate
    cdef void* moved
    while i < piece.count:
        if piece.fiber_count == room:
            room = 2 * room + 64
            moved = PyMem_RawRealloc(piece.fibers, room * sizeof(Fiber))
            if moved == NULL:
                state.status = OUT_OF_MEMORY
                return -1
            piece.fibers = <Fiber*>moved
        piece.fibers[piece.fiber_count].key = keys[i] // extent
        base = piece.fibers[piece.fiber_count].key * extent
        while i < piece.count and keys[i] - base < extent:
            coordinate = <int32_t>(keys[i] - base)
            memcpy(coordinates + 4 * i, &coordinate, 4)
            i += 1
            if stops_at(state, i):
                return -1
        piece.fibers[piece.fiber_count].end = i
        piece.fiber_count += 1
    return 0


cdef int duplicate(State* state, void** copy, const void* source, i64 size) noexcept nogil:
    """Without a source, only the room."""
    copy[0] = PyMem_RawMalloc(size + 1)
    if copy[0] == NULL:
        state.status = OUT_OF_MEMORY
        return -1
    return source != NULL and overwrite(state, copy[0], source, size)


cdef int fill_gaps(State* state, Piece* piece, char* cells, i64 size) noexcept nogil:
    """Move each cell to its key's place among those of the part, with zeros between them."""
    cdef i64 i, place, end = piece.stop - piece.start
    for i in range(piece.count - 1, -1, -1):
        place = piece.keys[i] - piece.start
        if place + 1 < end and overwrite(
            state, cells + size * (place + 1), NULL, size * (end - place - 1)
        ):
            return -1
        if place == i:
            return 0
        memcpy(cells + size * place, cells + size * i, size)
        end = place
        if stops_at(state, i):
            return -1
    return overwrite(state, cells, NULL, size * end)


cdef int run_in_place(Harvest* harvest, State* state, Piece* piece) noexcept nogil:
    """The part has a key for each of its coordinates at most, and their room in the result."""
    cdef Workspace* last = state.workspaces
    cdef Workspace own = last[0]
    cdef Run result = state.result
    cdef i64 room = piece.stop - piece.start
    cdef char* cells = harvest.values + piece.start * harvest.entry_bytes
    if duplicate(state, <void**>&piece.keys, NULL, 8 * room):
        return -1
    last.cells, last.keys, last.capacity, last.borrowed = cells, piece.keys, room, True
    state.result = Run(NULL, cells, NULL, 0, room, True, False)
    run_nest(state, harvest.root)
    piece.count = state.result.count
    last[0], state.result = own, result
    if state.status != RUNNING:
        return -1
    if not harvest.fills_gaps:
        return split_keys(state, piece, piece.keys, harvest.last_extent)
    if fill_gaps(state, piece, cells, harvest.entry_bytes):
        return -1
    PyMem_RawFree(piece.keys)
    piece.keys, piece.count = NULL, 0
    return 0


cdef int run_and_copy(Harvest* harvest, State* state, Piece* piece) noexcept nogil:
    """The strand's own run serves part after part, and so stays in the cache."""
    cdef Run* run = &state.result
    run.notes_drained = harvest.notes_drained
    run_nest(state, harvest.root)
    if state.status != RUNNING:
        return -1
    if harvest.tol >= 0 and harvest.entry_bytes == 8:
        drop_small(run, harvest.kind, 8, harvest.tol)
    elif harvest.tol >= 0 and harvest.entry_bytes == 4:
        drop_small(run, harvest.kind, 4, harvest.tol)
    elif harvest.tol >= 0:
        drop_small(run, b"c", 16, harvest.tol)
    piece.count = run.count
    if harvest.notes_drained and duplicate(
        state, <void**>&piece.drained, run.drained, 4 * run.count
    ):
        return -1
    if duplicate(state, <void**>&piece.values, run.values, run.count * harvest.entry_bytes):
        return -1
    if not harvest.last_extent:
        return duplicate(state, <void**>&piece.keys, run.keys, 8 * harvest.words * run.count)
    return (
        duplicate(state, <void**>&piece.keys, NULL, 4 * run.count)
        or split_keys(state, piece, run.keys, harvest.last_extent)
    )


cdef Outcome collect_part(Task* task, int number, long part) noexcept nogil:
    cdef Harvest* harvest = <Harvest*>task.owner
    cdef Member* member = harvest.members + number
    cdef State* state = member.state
    cdef Piece* piece = harvest.pieces + part
    cdef Hits* hits = &state.hits
    cdef i64 hits_left = harvest.most_hits, taken = 0
    cdef int other
    # The other members' counts may lag, which only puts off the end of their allowance.
    for other in range(harvest.member_count):
        hits_left -= harvest.members[other].hit_count
    hits.count, hits.allowance = 0, max(hits_left // harvest.member_count, 0)
    begin_part(state, harvest.level_count, piece.start, piece.stop)
    if (run_in_place if harvest.in_place else run_and_copy)(harvest, state, piece):
        return outcome_of(state)
    if hits.allowance and hits.count:
        piece.hit_count = hits.count
        member.hit_count += hits.count
        duplicate(state, <void**>&piece.hits, hits.notes, 4 * hits.count)
    member.bytes += piece.count * (harvest.entry_bytes + 8 * harvest.words)
    for other in range(harvest.member_count):
        taken += harvest.members[other].bytes
    if taken > harvest.most_bytes:
        harvest.overgrown = True
        return STOP
    return outcome_of(state)


cdef Outcome place_piece(Task* task, int number, long part) noexcept nogil:
    cdef Harvest* harvest = <Harvest*>task.owner
    cdef State* state = harvest.members[number].state
    cdef Piece* piece = harvest.pieces + part
    cdef i64 i, size = harvest.entry_bytes
    cdef i64* keys = <i64*>harvest.keys + piece.first
    cdef int word
    if harvest.last_extent:
        overwrite(state, harvest.keys + 4 * piece.first, piece.keys, 4 * piece.count)
    for i in range(0 if harvest.last_extent else piece.count):
        for word in range(harvest.words):
            keys[word * harvest.total + i] = piece.keys[i * harvest.words + word]
        if stops_at(state, i):
            break
    if not harvest.in_place:
        overwrite(state, harvest.values + size * piece.first, piece.values, size * piece.count)
    PyMem_RawFree(piece.keys)
    PyMem_RawFree(piece.values)
    piece.keys, piece.values = NULL, NULL
    return outcome_of(state)


@cython.final
@cython.no_gc_clear
cdef class Collection(NestTask):
    """Run it as a task, call `make_room`, and run it again. Each member has an attached strand.

    Part n runs the outermost loop from `bounds[n]` to `bounds[n + 1]`.

    With a `last_extent`, which must fit in 32 bits, the keys must have one word and rise from part
    to part. They then come as arrays that levels can hold: `fiber_bounds` and `keys` are the last
    level, and `root_bounds` and `fiber_keys` all those above it as one. Otherwise `keys` has a row
    for each word.
    """

    cdef readonly cnp.ndarray keys, values, fiber_keys, fiber_bounds, root_bounds
    cdef Harvest harvest
    cdef Nest nest
    cdef cnp.ndarray memory
    cdef long part_count

    def __init__(
        self, list bounds not None, list strands not None, i64 last_extent, i64 most_bytes
    ):
        cdef Harvest* harvest = &self.harvest
        cdef long number, parts = len(bounds) - 1
        cdef cnp.npy_intp size = parts * sizeof(Piece) + len(strands) * sizeof(Member)
        self.strands, self.nest = strands, (<Strand?>strands[0]).nest
        self.memory = cnp.PyArray_ZEROS(1, &size, cnp.NPY_UINT8, 0)
        harvest.pieces = <Piece*>cnp.PyArray_DATA(self.memory)
        harvest.members = <Member*>(harvest.pieces + parts)
        self.part_count = parts
        for number in range(parts):
            harvest.pieces[number].start = bounds[number]
            harvest.pieces[number].stop = bounds[number + 1]
        for number in range(len(strands)):
            harvest.members[number].state = &(<Strand?>strands[number]).state
        harvest.root, harvest.member_count = self.nest.root, len(strands)
        harvest.level_count, harvest.words = self.nest.level_count, self.nest.result_words
        harvest.entry_bytes = self.nest.result_width * self.nest.dtype.itemsize
        harvest.last_extent, harvest.most_bytes, harvest.tol = last_extent, most_bytes, -1
        self.task = Task(collect_part, harvest)

    def __dealloc__(self):
        cdef Piece* piece
        cdef long number
        for number in range(self.part_count):
            piece = self.harvest.pieces + number
            PyMem_RawFree(piece.keys)
            PyMem_RawFree(piece.values)
            PyMem_RawFree(piece.fibers)
            PyMem_RawFree(piece.drained)
            PyMem_RawFree(piece.hits)

    def take_notes(self, bint drained, i64 most_hits):
        """For replays: how a FLAGGED or LISTED result was drained, and where fibers met."""
        self.harvest.notes_drained, self.harvest.most_hits = drained, most_hits

    def drop_up_to(self, double tol):
        """Leave out entries that are surely of this magnitude or less. Integers count as signed.

        No replay can follow.
        """
        if self.nest.dtype.itemsize < 4 or self.nest.result_width * self.harvest.words != 1:
            raise ValueError("only single numbers under one-word keys can be dropped")
        self.harvest.tol, self.harvest.kind = tol, self.nest.dtype.kind

    def write_in_place(self, bint fills_gaps):
        """For a result whose only key is the outermost loop's coordinate. Says whether it can be.

        If it `fills_gaps` with zeros, `values` is a whole array after the first task. No replay can
        follow that.
        """
        if writes_in_place(self.nest.workspaces) and self.harvest.last_extent:
            self.allocate_values(self.harvest.pieces[self.part_count - 1].stop)
            self.harvest.in_place, self.harvest.fills_gaps = True, fills_gaps
        return self.harvest.in_place

    cdef allocate_values(self, i64 keys):
        self.values = new_array(keys * self.nest.result_width, self.nest.dtype.type_num)
        self.harvest.values = <char*>cnp.PyArray_DATA(self.values)

    def check(self):
        NestTask.check(self)
        if self.harvest.overgrown:
            raise MemoryError(f"a step's result has grown past {self.harvest.most_bytes:,} bytes")

    def make_room(self):
        """Allocate the result, and give the bytes that are left to be copied into it."""
        cdef Harvest* harvest = &self.harvest
        cdef long number
        for number in range(self.part_count):
            harvest.pieces[number].first = harvest.total
            harvest.total += harvest.pieces[number].count
        if harvest.in_place:
            self.close_gaps()
        else:
            self.allocate_values(harvest.total)
        if harvest.last_extent:
            self.keys = new_array(harvest.total, cnp.NPY_INT32)
            self.join_fibers()
        else:
            self.keys = new_array(harvest.words * harvest.total, cnp.NPY_INT64)
            self.keys = self.keys.reshape(harvest.words, harvest.total)
        harvest.keys = <char*>cnp.PyArray_DATA(self.keys)
        self.task.run = place_piece
        return cnp.PyArray_NBYTES(self.keys) + (
            0 if harvest.in_place else cnp.PyArray_NBYTES(self.values)
        )

    cdef close_gaps(self):
        cdef char* values = self.harvest.values
        cdef i64 size = self.harvest.entry_bytes, length = self.harvest.total
        cdef Piece* piece
        cdef long number
        for number in range(self.part_count):
            piece = self.harvest.pieces + number
            if piece.first < piece.start:
                memmove(
                    values + size * piece.first, values + size * piece.start, size * piece.count
                )
                answer_signals()
        if length * self.nest.result_width < len(self.values):
            self.values.resize(length * self.nest.result_width, refcheck=False)

    cdef join_fibers(self):
        """A fiber may go on from one piece into the next."""
        cdef i64 count = 0, fiber, last = -1, due = STRETCH
        cdef Piece* piece
        cdef long number
        for number in range(self.part_count):
            piece = self.harvest.pieces + number
            if piece.fiber_count:
                count += piece.fiber_count - (piece.fibers[0].key == last)
                last = piece.fibers[piece.fiber_count - 1].key
        self.fiber_keys = new_indices(count, last)
        self.fiber_bounds = new_indices(count + 1, self.harvest.total)
        cdef Indices keys = indices_of(self.fiber_keys), bounds = indices_of(self.fiber_bounds)
        count, last = 0, -1
        set_index(bounds, 0, 0)
        for number in range(self.part_count):
            piece = self.harvest.pieces + number
            for fiber in range(piece.fiber_count):
                count += piece.fibers[fiber].key != last
                last = piece.fibers[fiber].key
                set_index(keys, count - 1, last)
                set_index(bounds, count, piece.first + piece.fibers[fiber].end)
                due = heed_signals(count, due)
        self.root_bounds = new_indices(2, count)
        set_index(indices_of(self.root_bounds), 0, 0)
        set_index(indices_of(self.root_bounds), 1, count)
        for array in (self.keys, self.fiber_keys, self.fiber_bounds, self.root_bounds):
            cnp.PyArray_CLEARFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)

    def parts(self, bint with_drained):
        """What `Parts` is made from."""
        cdef Piece* piece
        cdef long number
        found = []
        for number in range(self.part_count):
            piece = self.harvest.pieces + number
            found.append((
                piece.start, piece.stop, piece.count * self.nest.result_width,
                taken_notes(<void**>&piece.drained, piece.count) if with_drained else None,
                taken_notes(<void**>&piece.hits, piece.hit_count),
            ))
        return found


cdef cnp.ndarray new_indices(i64 length, i64 largest):
    return new_array(length, cnp.NPY_INT64 if largest >> 31 > 0 else cnp.NPY_INT32)


cdef taken_notes(void** notes, i64 count):
    if notes[0] == NULL:
        return None
    array = new_array(count, cnp.NPY_INT32)
    copy_bytes(cnp.PyArray_DATA(array), notes[0], 4 * count)
    PyMem_RawFree(notes[0])
    notes[0] = NULL
    return array
