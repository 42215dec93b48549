"""OpenBLAS's work buffers, under a cap on the address space such as `ulimit -v`.

It maps one for each thread that is inside it, and keeps them. Where a mapping fails it tries again
for ever or ends the process, so under a cap we have them mapped beforehand, while there is room.
"""

from __future__ import annotations

import ctypes
import importlib
import math
import sys
from collections import Counter

from fiberfuse.runtime.memory import address_room
from fiberfuse.runtime.threads import ROOM_PER_THREAD

# Extensions that link to a BLAS. Wheels bring one each.
NUMPY = "numpy._core._multiarray_umath"
SCIPY = "scipy.linalg.cython_blas"

_BUFFER_BYTES = 2**27 + 2**20  # in a default build; those in wheels take a quarter of that

_mapped: Counter[str] = Counter()


def threads_with_buffers(extension: str, wanted: int, taken: int = 0) -> int:
    """How many threads may enter this BLAS beside the `taken` others, `wanted` at most."""
    if _mapped[extension] >= taken + wanted or (room := address_room()) == math.inf:
        return wanted
    affordable = taken + min(wanted, 1 + int(room / ROOM_PER_THREAD))
    needed = _BUFFER_BYTES * (1 if extension in sys.modules else 2)  # loading it takes as much
    if _mapped[extension] < affordable and room >= needed:
        _mapped[extension] = max(_mapped[extension], _map(extension, affordable))
    return min(wanted, max(_mapped[extension] - taken, 0))


def _map(extension: str, count: int) -> int:
    """Hold up to `count` buffers at once, which makes them exist, and say how many there were."""
    library = ctypes.CDLL(importlib.import_module(extension).__file__)
    if not hasattr(library, "blas_memory_alloc"):
        return count  # not OpenBLAS
    library.blas_memory_alloc.restype = ctypes.c_void_p
    held: list[int] = []
    try:
        while len(held) < count and address_room() >= _BUFFER_BYTES:
            held.append(library.blas_memory_alloc(0))
    finally:
        for buffer in held:
            library.blas_memory_free(ctypes.c_void_p(buffer))
    return len(held)
