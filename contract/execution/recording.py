"""What a first run leaves behind: steps that depend on patterns alone and run on any values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fiberfuse.execution.recorder import Step
from fiberfuse.execution.tapes import TapeStep
from fiberfuse.execution.threads import share
from fiberfuse.formats.keys import Array
from fiberfuse.formats.pattern import KEPT_COORDS_BYTES, Pattern
from fiberfuse.kernels.crew import Calls
from fiberfuse.kernels.tape import LANES


class ArrayLayout(NamedTuple):
    """Strides count values."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Result(NamedTuple):
    buffer: int
    layout: Pattern | ArrayLayout


def held_bytes(pattern: Pattern) -> int:
    """With the coordinates that a pattern keeps once someone has read them."""
    coords = 8 * pattern.ndim * pattern.nnz
    return pattern.nbytes + coords * (coords <= KEPT_COORDS_BYTES)


class Recording:
    """Keeps nothing that a later run reads, and may be run by several threads at once."""

    def __init__(
        self,
        steps: Sequence[Step],
        operand_count: int,
        dtype: np.dtype[Any],
        results: Sequence[Result],
        sizes: Sequence[int],
    ) -> None:
        self.steps = tuple(steps)
        self.dtype = dtype
        self.layouts = [result.layout for result in results]
        self.buffers = tuple(result.buffer for result in results)
        self.one = np.ones(1, dtype)
        last_read = {buffer: n for n, step in enumerate(steps) for buffer in step.inputs}
        self.spent = [
            [b for b in dict.fromkeys(step.inputs) if last_read[b] == n and b not in self.buffers]
            for n, step in enumerate(steps)
        ]
        held = self.peak_bytes = 0
        for step, spent in zip(steps, self.spent, strict=True):
            held += dtype.itemsize * sum([sizes[buffer] for buffer in step.results])
            scratch = step.scratch_bytes if isinstance(step, TapeStep) else 0
            self.peak_bytes = max(self.peak_bytes, held + scratch)
            held -= dtype.itemsize * sum([sizes[b] for b in spent if b > operand_count])
        patterns = [held_bytes(layout) for layout in self.layouts if isinstance(layout, Pattern)]
        self.nbytes = sum(step.nbytes for step in steps) + sum(patterns) + 2000
        # The tape that does everything, straight from the operands, if there is one.
        self.only_tape = None
        if len(steps) == 1 and isinstance(steps[0], TapeStep):
            straight = steps[0].inputs[:operand_count] == tuple(range(operand_count))
            if straight and steps[0].results == self.buffers:
                self.only_tape = steps[0]

    def run(self, values: Sequence[Array]) -> list[Array]:
        """`values` must be of the recording's dtype and laid out as on the first run."""
        if self.only_tape is not None:
            return self.only_tape.run([*values, self.one])
        arrays = dict(enumerate([*values, self.one]))
        for step, spent in zip(self.steps, self.spent, strict=True):
            arrays.update(
                zip(step.results, step.run([arrays[b] for b in step.inputs]), strict=True)
            )
            for buffer in spent:
                del arrays[buffer]
        return [arrays[buffer] for buffer in self.buffers]

    def run_batch(
        self, rows: Sequence[Array], count: int, run_one: Callable[[Sequence[Array]], list[Array]]
    ) -> list[Array]:
        """Each operand has a contiguous row of values for each problem, and so has each result."""
        step = self.only_tape
        if step is not None and step.runs_in_lanes and count >= LANES:
            ones = np.broadcast_to(self.one, (count, 1))
            return step.run_batch([*rows, ones][: len(step.inputs)], count)
        sizes = [layout.nnz for layout in self.layouts if isinstance(layout, Pattern)]
        results = [np.empty((count, size), self.dtype) for size in sizes]

        def run(_: int, problem: int) -> None:
            for result, values in zip(results, run_one([x[problem] for x in rows]), strict=True):
                result[problem] = values

        # Problems too small to share out by themselves are shared out whole.
        unshared = step is not None and all(stretch.bounds is None for stretch in step.stretches)
        share(Calls(run), count, step.threads if step is not None and unshared else 1)
        return results
