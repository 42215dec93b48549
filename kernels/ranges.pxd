# Arithmetic stands between `lower_flags` and `keep_flags(raised_flags())`, since NumPy lowers the
# processor's flags, and Python raises them.

cdef extern from "<fenv.h>" nogil:
    """
    #define raised_flags() fetestexcept(FE_OVERFLOW | FE_UNDERFLOW)
    /* Reading the flags is many times quicker than writing them. */
    #define lower_flags() if (raised_flags()) feclearexcept(FE_OVERFLOW | FE_UNDERFLOW)
    """
    int raised_flags()
    void lower_flags()

cdef void keep_flags(int flags) noexcept nogil
cpdef int take_flags() noexcept
