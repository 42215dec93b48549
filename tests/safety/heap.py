"""What the C allocator has handed out, for tests of leaks."""

import ctypes
import gc

import pytest

needs_glibc = pytest.mark.skipif(
    not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="asks the allocator of glibc 2.33 or later"
)


def allocated_bytes():
    class Counts(ctypes.Structure):
        _fields_ = [(f"field{n}", ctypes.c_size_t) for n in range(10)]

    gc.collect()
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Counts
    counts = mallinfo2()
    return counts.field4 + counts.field7  # in mapped blocks, and in use on the heap
