"""What a first run leaves behind: routines that depend on patterns alone and run on any values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fiberfuse.formats.keys import Array
from fiberfuse.formats.packing import StoredPattern
from fiberfuse.formats.pattern import KEPT_COORDS_BYTES
from fiberfuse.formats.stretches import copied
from fiberfuse.kernels.crew import Calls
from fiberfuse.kernels.loops.spec import LANES
from fiberfuse.recording.recorder import Routine
from fiberfuse.recording.tapes import TapeRoutine
from fiberfuse.runtime.lazy import computed_once
from fiberfuse.runtime.native import one_of
from fiberfuse.runtime.threads import share


class ArrayLayout(NamedTuple):
    """Strides count values."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Result(NamedTuple):
    buffer: int
    layout: StoredPattern | ArrayLayout


def held_bytes(pattern: StoredPattern) -> int:
    """With the coordinates that a pattern keeps once someone has read them."""
    coords = 8 * pattern.ndim * pattern.nnz
    return pattern.nbytes + coords * (coords <= KEPT_COORDS_BYTES)


class Recording:
    """It may be run by several threads at once.

    It holds no values but its `constants`: buffers that follow from the operands that are bound.
    """

    def __init__(
        self,
        routines: Sequence[Routine],
        operand_count: int,
        dtype: np.dtype[Any],
        results: Sequence[Result],
        sizes: Sequence[int],
        constants: Mapping[int, Array] | None = None,
    ) -> None:
        self.routines = tuple(routines)
        self.dtype = dtype
        self.layouts = [result.layout for result in results]
        self.buffers = tuple(result.buffer for result in results)
        self.one = one_of(dtype)
        self.operand_count, self.sizes, self.constants = operand_count, sizes, constants or {}
        # The tape that does everything, straight from the operands, if there is one.
        self.only_tape = None
        if len(routines) == 1 and isinstance(routines[0], TapeRoutine) and not constants:
            straight = routines[0].inputs[:operand_count] == tuple(range(operand_count))
            if straight and routines[0].results == self.buffers:
                self.only_tape = routines[0]
        # The same, if it also runs in one native call.
        tape = self.only_tape
        self.short_tape = tape.tape if tape is not None and tape.is_one_call else None

    def with_routines(
        self, routines: Sequence[Routine], constants: Mapping[int, Array]
    ) -> Recording:
        results = [*map(Result, self.buffers, self.layouts)]
        return Recording(routines, self.operand_count, self.dtype, results, self.sizes, constants)

    def bytes_of(self, buffers: Iterable[int]) -> int:
        return self.dtype.itemsize * sum([self.sizes[buffer] for buffer in buffers])

    @computed_once
    def spent(self) -> list[list[int]]:
        """For each routine, the buffers that nothing reads after it."""
        last_read = {b: n for n, routine in enumerate(self.routines) for b in routine.inputs}
        return [
            [
                b
                for b in dict.fromkeys(routine.inputs)
                if last_read[b] == n and b not in self.buffers
            ]
            for n, routine in enumerate(self.routines)
        ]

    @computed_once
    def peak_bytes(self) -> int:
        held = peak = 0
        for routine, spent in zip(self.routines, self.spent, strict=True):
            held += self.bytes_of(routine.results)
            scratch = routine.scratch_bytes if isinstance(routine, TapeRoutine) else 0
            peak = max(peak, held + scratch)
            held -= self.bytes_of(
                b for b in spent if b > self.operand_count and b not in self.constants
            )
        return peak

    @computed_once
    def nbytes(self) -> int:
        patterns = [held_bytes(x) for x in self.layouts if not isinstance(x, ArrayLayout)]
        return sum([routine.nbytes for routine in self.routines]) + sum(patterns) + 2000

    @property
    def is_all_tapes(self) -> bool:
        """Only nests take notes."""
        return all(isinstance(routine, TapeRoutine) for routine in self.routines)

    def run(self, values: Sequence[Array]) -> list[Array]:
        """`values` must be of the recording's dtype and laid out as on the first run."""
        if self.only_tape is not None:
            return self.only_tape.run([*values, self.one])
        arrays = dict(enumerate([*values, self.one]))
        for buffer, array in self.constants.items():
            arrays[buffer] = copied(array) if buffer in self.buffers else array
        for routine, spent in zip(self.routines, self.spent, strict=True):
            arrays.update(
                zip(routine.results, routine.run([arrays[b] for b in routine.inputs]), strict=True)
            )
            for buffer in spent:
                del arrays[buffer]
        return [arrays[buffer] for buffer in self.buffers]

    def run_in_lanes(self, rows: Sequence[Array], count: int) -> list[Array] | None:
        """As `run_each`, with the problems side by side; None if they cannot be."""
        routine = self.only_tape
        if routine is None or not routine.runs_in_lanes or count < LANES:
            return None
        ones = np.broadcast_to(self.one, (count, 1))
        return routine.run_batch([*rows, ones][: len(routine.inputs)], count)

    def run_each(
        self, rows: Sequence[Array], count: int, run_one: Callable[[Sequence[Array]], list[Array]]
    ) -> list[Array]:
        """Each operand has a contiguous row of values for each problem, and so has each result."""
        routine = self.only_tape
        sizes = [layout.nnz for layout in self.layouts if isinstance(layout, StoredPattern)]
        results = [np.empty((count, size), self.dtype) for size in sizes]

        def run(_: int, problem: int) -> None:
            for result, values in zip(results, run_one([x[problem] for x in rows]), strict=True):
                result[problem] = values

        # Problems too small to share out by themselves are shared out whole.
        unshared = routine is not None and all(
            stretch.bounds is None for stretch in routine.stretches
        )
        share(Calls(run), count, routine.threads if routine is not None and unshared else 1)
        return results
