"""What the C allocator holds for later, and making it give that up."""

from __future__ import annotations

import ctypes
import functools


@functools.cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None)


class _HeapFigures(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = (
        ("before", ctypes.c_size_t * 8),
        ("free", ctypes.c_size_t),
        ("top", ctypes.c_size_t),
    )


def freed_bytes() -> int:
    """Of the heap. They stay mapped, so they count against a cap, yet serve the next request."""
    if not hasattr(_c_library(), "mallinfo2"):
        return 0
    return int(ctypes.CFUNCTYPE(_HeapFigures)(("mallinfo2", _c_library()))().free)


def return_freed_pages() -> None:
    """glibc keeps freed arrays of up to 32 MB resident, which adds up over many slices."""
    if hasattr(_c_library(), "malloc_trim"):
        _c_library().malloc_trim(0)
