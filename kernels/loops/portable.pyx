"""The value loops for any processor."""

include "table.pxi"
