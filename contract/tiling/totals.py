"""What the tiles add up to."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fiberfuse.formats.keys import Array
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.operands import Operand
from fiberfuse.recording.stored import row_major_strides
from fiberfuse.tiling.chains import Chain


class Total(NamedTuple):
    """A reader's result, which lies from `start` on among the cells of all.

    A step along a tile's coordinates, or along the modes of its own result, is one of the strides.
    """

    shape: tuple[int, ...]
    start: int
    tile_strides: Array
    own_strides: Array

    @property
    def stop(self) -> int:
        return self.start + math.prod(self.shape)

    def add(self, sums: Array, points: Array, weights: Array, coords: Array, values: Array) -> None:
        """Each tile has a row of `values`, at the same `coords`.

        The first row of `sums` has the cells, and the second is not zero where they were reached.
        """
        values = values.reshape(len(weights), -1).astype(sums.dtype)
        places = self.start + self.own_strides @ coords
        with np.errstate(all="ignore"):
            # In real arithmetic, which makes no NaN of an infinity.
            values.view(values.real.dtype)[...] *= weights[:, None]
            if self.tile_strides.any():
                places = ((self.tile_strides @ points)[:, None] + places).ravel()
                np.add.at(sums[0], places, values.ravel())
            else:
                sums[0, places] += values.sum(axis=0)
        sums[1, places] = 1


def totals_of(chain: Chain) -> list[Total]:
    totals: list[Total] = []
    for reader in chain.readers:
        tiled, free = chain.indices_of(reader), reader.free
        shape = tuple([reader.term.extents[index] for index in free])
        strides = dict(zip(free, row_major_strides(shape), strict=True))
        along_tiles = np.array([strides.pop(index, 0) for index in tiled], np.int64)
        start = totals[-1].stop if totals else 0
        totals.append(Total(shape, start, along_tiles, np.array([*strides.values()], np.int64)))
    return totals


def as_operands(
    totals: Sequence[Total], sums: Array, dtype: np.dtype[Any], is_dense: bool
) -> Iterator[Operand]:
    for total in totals:
        values, reached = (row[total.start : total.stop].reshape(total.shape) for row in sums)
        with np.errstate(over="ignore"):
            values = values.astype(dtype)
        if is_dense or not total.shape:
            yield values
        else:
            yield SparseTensor.from_coo(np.nonzero(reached), values[reached != 0], total.shape)
