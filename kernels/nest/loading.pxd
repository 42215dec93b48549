cimport numpy as cnp

from fiberfuse.kernels.blas cimport Gemm
from fiberfuse.kernels.loops.structs cimport Loops
from fiberfuse.kernels.nest.interpreter cimport Node
from fiberfuse.kernels.nest.structs cimport Leaf, Level, Workspace
from fiberfuse.kernels.scalars cimport i64


cdef class Nest:
    cdef readonly object spec
    cdef cnp.dtype dtype
    cdef list blocks  # owns all the structs
    cdef Loops* loops
    cdef Gemm gemm
    cdef Node* root
    cdef Level* levels
    cdef Workspace* workspaces
    cdef int level_count, workspace_count, slot_count, operand_count, result_words
    cdef i64 result_width

    cdef void* zeros(self, size_t size) except NULL
    cdef load_level(self, Level* level, spec)
    cdef load_workspace(self, Workspace* workspace, spec)
    cdef Node* load_body(self, tuple body) except NULL
    cdef load_node(self, Node* node, spec)
    cdef load_leaf(self, Leaf* leaf, spec)
