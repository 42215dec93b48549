"""An array that grows at its end without being copied."""

from typing import Any

import numpy as np

from fiberfuse.formats.keys import Array

_WORTH_MAPPING = 2**20  # bytes
_ALWAYS_MAPPED = 2**25  # glibc may put anything smaller on its heap, where growing copies it


class GrowingArray:
    """The allocator moves a mapped array's pages and does not copy them."""

    def __init__(self, dtype: Any) -> None:
        self.array: Array = np.empty(0, dtype)

    def extend(self, items: Array, shift: int = 0) -> None:
        start = len(self.array)
        if self.array.nbytes <= _WORTH_MAPPING < (start + len(items)) * self.array.itemsize:
            # A mapped block stays so when it shrinks. NumPy does not fill a read-only array, so no
            # page is touched; np.empty would ask for huge pages, after which it could not be moved.
            self.array.flags.writeable = False
            self.array.resize(_ALWAYS_MAPPED // self.array.itemsize, refcheck=False)
            self.array.flags.writeable = True
        self.array.resize(start + len(items), refcheck=False)
        self.array[start:] = items
        if shift:
            self.array[start:] += shift
