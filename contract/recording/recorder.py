"""The first run of a contraction, which records the routines that later runs repeat.

Operations pile up until a loop nest needs their values, since only running a nest shows its
result's pattern. Later runs do the same arithmetic in the same order, so they give the same bits.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from fiberfuse.errors import MemoryLimitError
from fiberfuse.formats.keys import Array
from fiberfuse.job import Job
from fiberfuse.kernels.tape.spec import Axis, Kind, Operation
from fiberfuse.recording.gathers import blocked_order
from fiberfuse.recording.long_sums import with_short_sums
from fiberfuse.recording.simplifying import simplified
from fiberfuse.recording.stored import Stored, narrowed
from fiberfuse.recording.tapes import PaddingMetNaN, TapeRoutine
from fiberfuse.runtime.native import is_single, one_of


class Routine(Protocol):
    inputs: tuple[int, ...]
    results: tuple[int, ...]

    @property
    def nbytes(self) -> int: ...

    def run(self, inputs: Sequence[Array]) -> list[Array]: ...


class Recorder:
    """Buffers are numbered: the operands' values, then one that holds a 1, then the others."""

    def __init__(self, values: Sequence[Array], job: Job, keeps: bool) -> None:
        """Unless it `keeps` its recording, no routine takes notes for later runs."""
        self.dtype = dtype = job.working
        self.job, self.keeps = job, keeps
        self.threads = job.threads
        self.one = len(values)
        self.arrays: dict[int, Array] = dict(enumerate([*values, one_of(dtype)]))
        self.sizes = [array.size for array in self.arrays.values()]
        self.routines: list[Routine] = []
        self.pending: list[Operation] = []
        self.pads = False  # zeros stand in for absent entries of an operand
        self.met_nan = False
        self.weighs = False  # a factor is multiplied by its orbits' sizes, and may overflow early
        self.lack = ""  # what to say if a NaN that stands for a divisor's absent entry comes out
        self.is_dry = False  # nobody wants the results' values, so the last tape need not run
        self.tensors: dict[int, Stored] = {}  # still to be read, by their number in the schedule
        self.views: dict[Any, Any] = {}  # levels that one nest has built, and the next may read
        self.packed: dict[Any, int] = {}  # the buffers of blocks that pending products have packed

    def buffer(self, size: int) -> int:
        self.require(size * self.dtype.itemsize, "a step's values")
        self.sizes.append(size)
        return len(self.sizes) - 1

    def require(self, nbytes: float, what: str) -> None:
        if nbytes > self.job.budget.limit:
            raise MemoryLimitError(
                f"{what} would take {nbytes:,.0f} bytes, and the memory limit is "
                f"{self.job.budget.limit:,.0f}"
            )

    def zeros(self, size: int) -> int:
        buffer = self.buffer(size)
        self.pending.append(Operation(Kind.ZERO, buffer, inner_count=size))
        return buffer

    def find_nan(self, buffer: int) -> None:
        """Zeros that stand in for absent entries make one of an infinity."""
        self.pending.append(Operation(Kind.FIND_NAN, buffer, inner_count=self.sizes[buffer]))

    def move(
        self,
        out: int,
        places: Axis | None,
        source: int,
        origins: Axis | None,
        count: int,
        **how: Any,
    ) -> None:
        """out[places[n]] = source[origins[n]], where None counts up from 0."""
        self.pending.append(
            Operation(
                Kind.MOVE,
                out,
                source,
                inner_count=count,
                out_inner=1 if places is None else places,
                left_inner=1 if origins is None else origins,
                **how,
            )
        )

    def move_rows(self, out: int, rows: Array, source: int, width: int, **how: Any) -> None:
        """Row n of the source goes to row `rows[n]`."""
        starts = narrowed(rows.astype(np.int64) * width)
        if width == 1:
            self.move(out, starts, source, None, len(rows), **how)
        else:
            outer = {"outer_count": len(rows), "out_outer": starts, "left_outer": width}
            self.move(out, None, source, None, width, **outer, **how)

    def gathered(self, source: int, origins: Array | None, count: int, **how: Any) -> int:
        out = self.buffer(count)
        places = None if origins is None else blocked_order(origins)
        if origins is not None and places is not None:
            origins = origins.take(places)
        self.move(out, places, source, origins, count, **how)
        return out

    def flush(self, wanted: Sequence[int] = (), last: bool = False) -> None:
        """Run the pending operations. Only the tensors' buffers and the `wanted` ones are kept."""
        if len(self.arrays) <= self.one + 2 and not self.pending:
            return  # nothing has been made that a later step could have spent
        live = dict.fromkeys([*wanted, *(tensor.buffer for tensor in self.tensors.values())])
        if self.pending:
            self._run_pending(live, last)
        self.arrays = {b: array for b, array in self.arrays.items() if b <= self.one or b in live}

    def take_pending(self, results: Sequence[int]) -> list[Operation]:
        """As a tape should run them, for these results."""
        operations, self.pending = simplified(self.pending, results, self.sizes), []
        self.packed = {}
        if is_single(self.dtype):
            return with_short_sums(operations, self.sizes, self.buffer)
        return operations

    def _run_pending(self, live: Iterable[int], last: bool) -> None:
        written = {op.out for op in self.pending}
        results = [buffer for buffer in live if buffer in written]
        if operations := self.take_pending(results):
            read = [b for op in operations for b in (op.left, op.right) if b in self.arrays]
            # A lone tape takes the operands as they come, which spares each call their sorting.
            lone = last and not self.routines
            inputs = list(range(self.one + (self.one in read)) if lone else dict.fromkeys(read))
            routine = TapeRoutine(operations, inputs, results, self.sizes, self.dtype, self.threads)
            self.require(routine.scratch_bytes, "the intermediate results")
            self.routines.append(routine)
            try:
                values = (
                    [] if last and self.is_dry else routine.run([self.arrays[b] for b in inputs])
                )
            except PaddingMetNaN:
                # The patterns are right whatever the values, so recording can go on.
                self.met_nan, values = True, []
            values = values or [np.zeros(self.sizes[buffer], self.dtype) for buffer in results]
            self.arrays.update(zip(results, values, strict=True))
