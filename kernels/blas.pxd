# The matrix product of Fortran's BLAS, for any of its four value types.

ctypedef void (*Gemm)(
    char*, char*, int*, int*, int*, void*, void*, int*, void*, int*, void*, void*, int*
) noexcept nogil
