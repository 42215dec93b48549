"""The value loops for AVX2 with FMA."""

include "table.pxi"
