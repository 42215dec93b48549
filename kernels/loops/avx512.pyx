"""The value loops for AVX-512."""

include "table.pxi"
