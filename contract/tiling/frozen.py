"""A tiled job as the one routine of a recording, which is what a frozen call runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fiberfuse.formats.keys import Array
from fiberfuse.formats.tensor import SparseTensor, wrap
from fiberfuse.operands import Operand, readable
from fiberfuse.recording.recording import Recording, Result
from fiberfuse.recording.stored import full_pattern
from fiberfuse.tiling.running import TiledRun


class _TiledRoutine:
    nbytes = 0  # its run is counted by the executable

    def __init__(self, tiles: TiledRun, operands: Sequence[Operand], count: int) -> None:
        self.tiles = tiles
        self.layouts: list[Any] = [getattr(x, "pattern", x.shape) for x in operands]
        self.inputs = tuple(range(len(operands)))
        self.results = tuple(range(len(operands) + 1, len(operands) + 1 + count))

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        operands = [
            values.reshape(layout) if isinstance(layout, tuple) else wrap(layout, values)
            for layout, values in zip(self.layouts, inputs, strict=True)
        ]
        results = [
            x.data if isinstance(x, SparseTensor) else np.array([x])
            for x in self.tiles.run(operands)
        ]
        return [readable(values, values.dtype) for values in results]


def tiled_recording(tiles: TiledRun, zeros: Sequence[Operand]) -> Recording:
    layouts = [getattr(x, "pattern", full_pattern(())) for x in tiles.run(zeros, dry=True)]
    routine = _TiledRoutine(tiles, zeros, len(layouts))
    sizes = [*[0] * (len(zeros) + 1), *[layout.nnz for layout in layouts]]
    results = [*map(Result, routine.results, layouts)]
    return Recording([routine], len(zeros), tiles.tiling.job.working, results, sizes)
