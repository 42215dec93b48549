"""Making the C allocator give up what it holds for later."""

from __future__ import annotations

import ctypes
import functools


@functools.cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def return_freed_pages() -> None:
    """glibc keeps freed arrays of up to 32 MB resident, which adds up over many slices."""
    if hasattr(_c_library(), "malloc_trim"):
        _c_library().malloc_trim(0)
