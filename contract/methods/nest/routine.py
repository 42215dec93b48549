"""Running a nest on threads: once to find its result's pattern, then for values alone."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fiberfuse.errors import MemoryLimitError
from fiberfuse.formats.keys import Array
from fiberfuse.formats.stretches import concatenate
from fiberfuse.job import Job
from fiberfuse.kernels.crew import Calls
from fiberfuse.kernels.nest.loading import Nest
from fiberfuse.kernels.nest.replays import Parts, Replay
from fiberfuse.kernels.nest.strands import Strand
from fiberfuse.methods.nest import notes
from fiberfuse.methods.nest.lowering import Lowered
from fiberfuse.runtime import blas, native
from fiberfuse.runtime.threads import Task, share

_AnyTask = TypeVar("_AnyTask", bound=Task)


class _Found(NamedTuple):
    """By the first run, in one part."""

    keys: Array
    values: Array
    drained: Array | None
    hits: Array | None


class NestRoutine:
    """Parts are cut before the run, so the result does not depend on which thread takes which."""

    def __init__(
        self,
        lowered: Lowered,
        bounds: list[int],
        dtype: np.dtype[Any],
        job: Job,
    ) -> None:
        """`bounds` are the coordinates of the outer loop at which the parts begin and end."""
        spec = lowered.spec
        self.inputs = lowered.inputs
        self.results: tuple[int, ...] = ()
        tiled = any(workspace.tiled_level >= 0 for workspace in spec.workspaces)
        gemm = blas.gemm_address(dtype) if tiled else 0
        self.uses_blas = gemm != 0
        self.nest = Nest(spec, dtype, native.loops_address(dtype), gemm)
        self.bounds, self.budget = bounds, job.budget
        self.threads = min(job.threads, len(bounds) - 1)
        self.nbytes = lowered.nbytes + 10_000
        self.tiles = 0  # that the first run gave to BLAS
        self.parts = Parts([])
        # One run's strands, whose workspaces the next need not allocate and touch again.
        self.spare: deque[list[Strand]] = deque(maxlen=0)

    def _share(
        self,
        task_for: Callable[[list[Strand]], _AnyTask],
        strands: list[Strand],
        inputs: Sequence[Array],
    ) -> _AnyTask:
        """Run every part, on the given strands or on new ones, which are added to that list."""
        operands, cancelled, limit = list(inputs), bytearray(1), self.budget.limit
        room = int(min(self.budget.for_a_thread(self.threads), 2**62))
        on_main = threading.current_thread() is threading.main_thread()
        try:
            while len(strands) < self.threads:
                strands.append(Strand(self.nest, room))
            for member, strand in enumerate(strands):
                strand.attach(operands, cancelled, on_main and member == 0)
            task = task_for(strands)
            work = partial(share, task, len(self.bounds) - 1, cancelled=cancelled)
            if self.uses_blas:
                blas.single_threaded(work, self.threads)
            else:
                work(self.threads)
        except MemoryError as error:
            raise MemoryLimitError(f"{error} (the limit is {limit:,.0f} bytes)") from None
        for strand in strands:
            strand.detach()
        return task

    def collect(
        self, inputs: Sequence[Array], job: Job, notes_keys: bool
    ) -> tuple[list[Array], Array]:
        """The first run: the words of the parts' keys and their values, part after part.

        It notes for later runs where fibers met and, if asked to, the keys that were drained.
        """
        strands: list[Strand] = []
        found: dict[int, _Found] = {}
        sizes: list[int] = []
        hit_counts: list[int] = []

        def run(member: int, part: int) -> None:
            start, stop = self.bounds[part : part + 2]
            allowance = int(notes.most_hits(job) - sum(hit_counts)) // self.threads
            found[part] = own = _Found(*strands[member].collect(start, stop, notes_keys, allowance))
            hit_counts.append(0 if own.hits is None else len(own.hits))
            sizes.append(own.keys.nbytes + own.values.nbytes)
            if sum(sizes) > self.budget.for_a_result:
                raise MemoryError(f"a step's result has grown past {sum(sizes):,} bytes")

        self._share(lambda _: Calls(run), strands, inputs)
        self.tiles = sum(strand.tiles for strand in strands)
        held = self.threads * max(strand.nbytes for strand in strands)
        strands.clear()
        if held <= notes.most_workspace_bytes(job, self.threads):
            self.spare = deque(maxlen=1)
            self.nbytes += held
        keys, values, drained, hits = zip(*map(found.pop, sorted(found)), strict=True)
        counts = [len(part) for part in values]
        if sum(counts) > notes.most_keys(job):
            drained = (None,) * len(counts)
        self.nbytes += sum([noted.nbytes for noted in (*drained, *hits) if noted is not None])
        self.parts = Parts(
            [*zip(self.bounds, self.bounds[1:], counts, drained, hits, strict=False)]
        )
        count = self.nest.spec.result_words
        words = [_joined([part[word::count] for part in keys]) for word in range(count)]
        del keys
        return words, _joined(values)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        try:
            strands = self.spare.pop()
        except IndexError:
            strands = []
        replay = self._share(lambda own: Replay(self.parts, own), strands, inputs)
        self.spare.append(strands)
        return [replay.values]


def _joined(parts: Sequence[Array]) -> Array:
    return np.ascontiguousarray(parts[0]) if len(parts) == 1 else concatenate(parts)
