"""The loops above the leaves. Nothing here depends on the value type."""

from libc.string cimport memset

from fiberfuse.kernels.nest.draining cimport drain, drain_again
from fiberfuse.kernels.nest.fibers cimport seek, table_ready
from fiberfuse.kernels.nest.interrupts cimport stops_at, worked
from fiberfuse.kernels.nest.meetings cimport find_meetings
from fiberfuse.kernels.nest.sealing cimport seal
from fiberfuse.kernels.nest.spec cimport CELL
from fiberfuse.kernels.nest.structs cimport MAX_WORDS, MOST_MEETINGS, Level, State, Workspace
from fiberfuse.kernels.scalars cimport i64, index_at, narrow

cdef enum:
    STOPPED = -1
    EMPTY = 1  # a factor of the rest of the body has no entries


cdef inline int run_body(State* state, Node* node) noexcept nogil:
    cdef int outcome
    while node != NULL:
        if node.kind == LEAF:
            outcome = node.run_leaf(state, &node.leaf, NULL)
        elif node.kind == LOOP:
            outcome = run_loop(state, node)
        else:
            outcome = run_workspace(state, node)
        if outcome:
            return 0 if outcome == EMPTY else STOPPED
        node = node.next
    return 0


cdef inline int enter(State* state, Node* node, i64 coordinate) noexcept nogil:
    cdef Advance* advance = node.advances
    cdef i64* slots = state.slots
    cdef int _number
    for _number in range(node.advance_count):
        slots[advance.slot] = slots[advance.parent] * advance.scale + coordinate * advance.stride
        advance += 1
    return STOPPED if worked(state, 16) else run_body(state, node.body)


cdef int run_meetings(State* state, Node* node, Level* driver) noexcept nogil:
    cdef i64 stop, start = driver.cursor
    while start < driver.end:
        stop = min(start + MOST_MEETINGS, driver.end)
        find_meetings(state, node.numbers, node.number_count, driver, start, stop)
        if state.meetings.count and node.body.run_leaf(state, &node.body.leaf, NULL):
            return STOPPED
        if worked(state, 4 * (stop - start)):
            return STOPPED
        start = stop
    return 0


cdef int run_loop(State* state, Node* node) noexcept nogil:
    """Run the body for each coordinate that all the levels hold, with the slots set to it."""
    cdef i64 start = state.start if node.outermost else 0
    cdef i64 stop = state.stop if node.outermost else node.extent
    cdef i64 coordinate, position, parent, effort, least = 0
    cdef Level* level
    cdef Level* driver = NULL
    cdef int number
    if node.number_count == 0:
        for coordinate in range(start, stop):
            if enter(state, node, coordinate):
                return STOPPED
        return 0
    if node.number_count == 1 and not node.outermost:
        level = state.levels + node.numbers[0]
        parent = state.slots[level.parent]
        for position in range(index_at(level.pos, parent), index_at(level.pos, parent + 1)):
            state.slots[level.slot] = position
            if enter(state, node, index_at(level.crd, position)):
                return STOPPED
        return 0
    for number in range(node.number_count):
        level = state.levels + node.numbers[number]
        parent = state.slots[level.parent]
        level.cursor = index_at(level.pos, parent)
        level.end = index_at(level.pos, parent + 1)
        # A tabled fiber is cheap to probe, so it drives only when it is much the shortest.
        effort = (level.end - level.cursor) * (8 if level.tabled else 1)
        if driver == NULL or effort < least:
            driver, least = level, effort
    if least == 0:
        return 0
    for number in range(node.number_count):
        level = state.levels + node.numbers[number]
        level.probing = level.tabled and level != driver and table_ready(
            level, level.cursor, level.end, driver.end - driver.cursor
        )
    if node.outermost:
        driver.cursor = seek(driver.crd, driver.cursor, driver.end, start)
        driver.end = seek(driver.crd, driver.cursor, driver.end, stop)
    if node.body.kind == LEAF_OF_MEETINGS:
        return run_meetings(state, node, driver)
    state.work += least
    for position in range(driver.cursor, driver.end):
        if stops_at(state, position):
            return STOPPED
        coordinate = index_at(driver.crd, position)
        for number in range(node.number_count):
            level = state.levels + node.numbers[number]
            if level == driver:
                state.slots[level.slot] = position
            elif level.probing:
                if not level.present[coordinate]:
                    break
                state.slots[level.slot] = level.cursor + level.table[coordinate]
            else:
                # The driver's coordinates rise, so this cursor never moves back.
                level.cursor = seek(level.crd, level.cursor, level.end, coordinate)
                if level.cursor == level.end:
                    return 0
                if index_at(level.crd, level.cursor) != coordinate:
                    break
                state.slots[level.slot] = level.cursor
        else:
            if enter(state, node, coordinate):
                return STOPPED
    return 0


cdef int run_workspace(State* state, Node* node) noexcept nogil:
    """Fill a workspace, then append it to `state.result` or make it readable as a tensor."""
    cdef Workspace* workspace = state.workspaces + node.workspace
    cdef i64[MAX_WORDS] prefix
    cdef i64 count
    cdef int word
    if workspace.kind == CELL and workspace.stale:
        memset(workspace.cells, 0, workspace.cell_bytes)
        workspace.stale = False
        state.work += workspace.width
    if run_body(state, node.body):
        return STOPPED
    if workspace.tile.count and workspace.tile.flush(state, workspace, NULL):
        return STOPPED
    if workspace.count == 0:
        return EMPTY
    workspace.stale = True
    if node.kind == EMIT:
        if workspace.borrowed or workspace.drained != NULL:
            count = drain_again(state, workspace, &state.result)
        else:
            for word in range(node.number_count):
                prefix[word] = state.slots[node.numbers[word]]
            count = drain(state, workspace, &state.result, prefix, node.number_count)
        return STOPPED if count < 0 or worked(state, count * workspace.width) else 0
    if workspace.kind == CELL:
        workspace.count = 0
        if workspace.wide:
            narrow(workspace.cells, workspace.cells, workspace.entry_bytes // sizeof(float))
        return 0
    return STOPPED if seal(state, workspace) else 0


cdef int run_nest(State* state, Node* root) noexcept nogil:
    """Read `state.values`, and append to `state.result` the part from `state.start` to `stop`.

    Gives 0, or STOPPED with the cause in `state.status`.
    """
    return run_body(state, root)
