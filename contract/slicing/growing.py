"""A tensor that grows at its end without being copied."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fiberfuse.formats.growing import GrowingArray
from fiberfuse.formats.keys import INT32_MAX, index_dtype
from fiberfuse.formats.pattern import Pattern, compressed
from fiberfuse.formats.tensor import SparseTensor, wrap


class GrowingTensor:
    """A tensor that is given its pieces in the order of their coordinates."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape = shape
        self.starts = [GrowingArray(np.int32) for _ in shape]
        self.coordinates = [GrowingArray(index_dtype(extent - 1)) for extent in shape]
        self.values = GrowingArray(dtype)
        self.starts[0].extend(np.zeros(1, np.int32))

    @property
    def nbytes(self) -> int:
        return sum(part.array.nbytes for part in (*self.starts, *self.coordinates, self.values))

    def append(self, corner: Sequence[int], piece: SparseTensor) -> None:
        if not piece.nnz:
            return
        pattern, modes = piece.pattern, range(piece.ndim)
        assert isinstance(pattern, Pattern)  # pieces that are joined by their entries have levels
        if any(pattern.dense):
            words = pattern.words(modes)
            pattern = Pattern.from_sorted_words(piece.shape, modes, words, [False] * len(modes))
        continues = True  # the piece's first fiber at this level is the rest of our last one
        for (pos, crd), offset, starts, coordinates in zip(
            pattern.levels, corner, self.starts, self.coordinates, strict=True
        ):
            assert pos is not None and crd is not None
            count = len(coordinates.array)
            repeats = continues and count > 0 and int(coordinates.array[-1]) == int(crd[0]) + offset
            if count + len(crd) > INT32_MAX:
                starts.array = starts.array.astype(np.int64, copy=False)
            starts.extend(pos[int(continues) : -1], count - repeats)
            coordinates.extend(crd[int(repeats) :], offset)
            continues = repeats
        self.values.extend(piece.data)

    def finished(self) -> SparseTensor:
        levels = []
        for starts, coordinates in zip(self.starts, self.coordinates, strict=True):
            starts.extend(np.array([len(coordinates.array)]))
            levels.append(compressed(starts.array, coordinates.array))
        values, modes = self.values.array, tuple(range(len(self.shape)))
        return wrap(Pattern(self.shape, modes, tuple(levels), len(values)), values)
