"""From the Python description of a nest to the structs that the interpreter walks."""

cimport numpy as cnp
from libc.stdint cimport uint8_t

from fiberfuse.kernels.blas cimport Gemm
from fiberfuse.kernels.loops.structs cimport Loops
from fiberfuse.kernels.nest.interpreter cimport (
    EMIT, LEAF, LEAF_OF_MEETINGS, LOOP, PRODUCE, Advance, Node,
)
from fiberfuse.kernels.nest.spec cimport WorkspaceKind
from fiberfuse.kernels.nest.structs cimport KEY, MAX_WORDS, Leaf, Level, Stream, Workspace

from fiberfuse.kernels.nest import spec as nest_spec

cnp.import_array()


cdef class Nest:
    """A nest for one value type. It never changes, so any number of strands may run it at once."""

    def __init__(self, spec, cnp.dtype dtype not None, size_t loops, size_t gemm):
        cdef int number
        self.spec = spec
        self.dtype = dtype
        self.blocks = []
        self.loops = <Loops*>loops
        self.gemm = <Gemm>gemm
        self.slot_count = spec.slot_count
        self.operand_count = spec.operand_count
        self.result_words = spec.result_words
        self.result_width = spec.result_width
        self.level_count = len(spec.levels)
        self.workspace_count = len(spec.workspaces)
        self.levels = <Level*>self.zeros(self.level_count * sizeof(Level))
        self.workspaces = <Workspace*>self.zeros(self.workspace_count * sizeof(Workspace))
        for number in range(self.level_count):
            self.load_level(self.levels + number, spec.levels[number])
        for number in range(self.workspace_count):
            self.load_workspace(self.workspaces + number, spec.workspaces[number])
            self.workspaces[number].tensor = self.operand_count + number
        self.root = self.load_body((spec.root,))

    cdef void* zeros(self, size_t size) except NULL:
        cdef cnp.npy_intp length = size // 8 + 1
        block = cnp.PyArray_ZEROS(1, &length, cnp.NPY_INT64, 0)
        self.blocks.append(block)
        return cnp.PyArray_DATA(block)

    cdef load_level(self, Level* level, spec):
        level.extent = spec.extent
        level.parent = spec.parent
        level.slot = spec.slot
        level.tabled = spec.tabled
        level.word = spec.word
        # As sealing writes them. An operand's level gets its arrays when a strand is attached.
        level.pos.wide = True
        level.crd.wide = level.extent >= 2 ** 31

    cdef load_workspace(self, Workspace* workspace, spec):
        if max(spec.words, len(spec.levels), self.result_words) > MAX_WORDS:
            raise ValueError("a workspace has too many levels")
        if spec.wide and self.dtype.type_num not in (cnp.NPY_FLOAT32, cnp.NPY_COMPLEX64):
            raise ValueError("only a workspace of single precision can be wide")
        workspace.kind = <WorkspaceKind><int>spec.kind
        workspace.key_count = spec.key_count
        workspace.words = spec.words
        workspace.width = spec.width
        workspace.wide = spec.wide
        workspace.entry_bytes = spec.width * self.dtype.itemsize
        workspace.cell_bytes = workspace.entry_bytes << workspace.wide
        workspace.level_count = len(spec.levels)
        workspace.first_level = spec.levels[0] if spec.levels else 0
        if spec.tiled_level >= 0:
            level = self.spec.levels[spec.tiled_level]
            workspace.tile.flush = self.loops.flush_tile
            workspace.tile.fiber_count = spec.tiled_fibers
            workspace.tile.column_count = level.extent

    cdef Node* load_body(self, tuple body) except NULL:
        cdef Node* nodes = <Node*>self.zeros(len(body) * sizeof(Node))
        cdef int number
        for number in range(len(body)):
            self.load_node(nodes + number, body[number])
            if number:
                nodes[number - 1].next = nodes + number
        return nodes

    cdef load_node(self, Node* node, spec):
        cdef int number
        if isinstance(spec, nest_spec.Leaf):
            node.kind = LEAF_OF_MEETINGS if spec.kind == nest_spec.LeafKind.MEETINGS else LEAF
            node.run_leaf = self.loops.leaves[<int>spec.kind]
            self.load_leaf(&node.leaf, spec)
            return
        node.body = self.load_body(spec.body)
        if isinstance(spec, nest_spec.Loop):
            node.kind = LOOP
            node.extent = spec.extent
            node.outermost = spec.outermost
            node.advance_count = len(spec.advances)
            node.advances = <Advance*>self.zeros(node.advance_count * sizeof(Advance))
            for number in range(node.advance_count):
                node.advances[number] = spec.advances[number]._asdict()
            numbers = spec.levels
        else:
            node.kind = EMIT if isinstance(spec, nest_spec.Emit) else PRODUCE
            node.workspace = spec.workspace
            numbers = spec.key_slots if node.kind == EMIT else ()
        node.number_count = len(numbers)
        node.numbers = <int*>self.zeros(node.number_count * sizeof(int))
        for number in range(node.number_count):
            node.numbers[number] = numbers[number]

    cdef load_leaf(self, Leaf* leaf, spec):
        cdef int number
        leaf.workspace = spec.workspace
        leaf.top_level = spec.top_level
        leaf.top_extent = spec.top_extent
        leaf.outer_level = spec.outer_level
        leaf.outer_extent = spec.outer_extent
        leaf.inner_level = spec.inner_level
        leaf.inner_extent = spec.inner_extent
        leaf.probed_level = spec.probed_level
        leaf.outermost = spec.outermost
        leaf.fetches_ahead = spec.fetches_ahead
        leaf.fetches_others = spec.fetches_others
        if spec.present is not None:
            leaf.present = <uint8_t*>cnp.PyArray_DATA(<cnp.ndarray?>spec.present)
        leaf.fixed_count = len(spec.fixed_factors)
        leaf.outer_count = len(spec.outer_factors)
        leaf.inner_count = len(spec.inner_factors)
        streams = (
            spec.outer_parent, spec.inner_parent, spec.probed_parent, spec.offset, *spec.key,
            *spec.fixed_factors, *spec.outer_factors, *spec.inner_factors,
        )
        leaf.streams = <Stream*>self.zeros((len(streams) + 1) * sizeof(Stream))
        leaf.factors = leaf.streams + KEY + len(spec.key)
        for number in range(len(streams)):
            leaf.streams[number] = streams[number]._asdict()
