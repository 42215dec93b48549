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
from fiberfuse.job import Job
from fiberfuse.kernels.nest.collecting import Collection
from fiberfuse.kernels.nest.loading import Nest
from fiberfuse.kernels.nest.replays import Parts, Replay
from fiberfuse.kernels.nest.spec import NestSpec
from fiberfuse.kernels.nest.strands import Strand
from fiberfuse.methods.nest import notes
from fiberfuse.methods.nest.binding import Bound
from fiberfuse.runtime import blas, native
from fiberfuse.runtime.threads import share

T = TypeVar("T")

_SHARED_COPY = 2**19  # bytes
_NO_PARTS = Parts([])


class LoadedNest:
    """A nest for one dtype, and the strands that its last first run has left for the next."""

    def __init__(self, spec: NestSpec, dtype: np.dtype[Any], idle_bytes: float) -> None:
        """Strands that hold more than `idle_bytes` each are not kept."""
        tiled = any(workspace.tiled_level >= 0 for workspace in spec.workspaces)
        gemm = blas.gemm_address(dtype) if tiled else 0
        self.uses_blas = gemm != 0
        self.nest = Nest(spec, dtype, native.loops_address(dtype), gemm)
        self.idle: deque[list[Strand]] = deque(maxlen=1)
        self.idle_bytes = idle_bytes


class Wanted(NamedTuple):
    """How a first run gives its result. `Collection` says what each of these asks of the nest."""

    last_extent: int
    in_place: bool
    fills_gaps: bool
    drop_tol: float | None
    keeps: bool  # later runs are to follow
    notes_keys: bool


class NestRoutine:
    """Parts are cut before the run, so the result does not depend on which thread takes which."""

    def __init__(self, loaded: LoadedNest, bound: Bound, bounds: list[int], job: Job) -> None:
        """`bounds` are the coordinates of the outer loop at which the parts begin and end."""
        self.inputs, self.levels, self.padding = bound.buffers, bound.levels, bound.padding
        self.results: tuple[int, ...] = ()
        self.nest, self.uses_blas = loaded.nest, loaded.uses_blas
        self.idle, self.idle_bytes = loaded.idle, loaded.idle_bytes
        self.bounds, self.budget = bounds, job.budget
        self.threads = min(job.threads, len(bounds) - 1)
        self.tiles = 0  # that the first run gave to BLAS
        self.parts = _NO_PARTS
        # One run's strands, whose workspaces the next need not allocate and touch again.
        self.spare: deque[list[Strand]] = deque(maxlen=0)
        self.spare_bytes = 0

    @property
    def nbytes(self) -> int:
        arrays = [array for level in self.levels if level for array in level]
        arrays += self.padding
        arrays += [noted for part in self.parts.found for noted in part[3:]]
        sizes = {id(array): array.nbytes for array in arrays if array is not None}
        return sum(sizes.values()) + self.spare_bytes + 10_000

    def _attached(
        self,
        strands: list[Strand],
        inputs: Sequence[Array],
        work: Callable[[bytearray, int], T],
    ) -> T:
        """Do the work on the given strands or on new ones, which are added to that list."""
        operands, cancelled = list(inputs), bytearray(1)
        on_main = threading.get_ident() == threading.main_thread().ident
        try:
            while len(strands) < self.threads:
                room = int(min(self.budget.for_a_thread(self.threads), 2**62))
                strands.append(Strand(self.nest, room))
            for strand in strands:
                strand.attach(operands, self.levels, cancelled, on_main and strand is strands[0])
            if self.uses_blas:
                done = blas.single_threaded(partial(work, cancelled), self.threads)
            else:
                done = work(cancelled, self.threads)
        except MemoryError as error:
            limit = self.budget.limit
            raise MemoryLimitError(f"{error} (the limit is {limit:,.0f} bytes)") from None
        for strand in strands:
            strand.detach()
        return done

    def collect(self, inputs: Sequence[Array], job: Job, wanted: Wanted) -> Collection:
        """The first run. For later ones it notes where fibers met, and the keys if asked to."""
        strands, parts = _taken(self.idle), len(self.bounds) - 1

        def work(cancelled: bytearray, threads: int) -> Collection:
            room = int(min(self.budget.for_a_result, 2**62))
            found = Collection(self.bounds, strands, wanted.last_extent, room)
            if wanted.keeps:
                found.take_notes(wanted.notes_keys, int(notes.most_hits(job, kept=True)))
            if wanted.drop_tol is not None:
                found.drop_up_to(wanted.drop_tol)
            in_place = wanted.in_place and found.write_in_place(wanted.fills_gaps)
            share(found, parts, threads, cancelled)
            if not (in_place and wanted.fills_gaps):
                share(found, parts, threads if found.make_room() > _SHARED_COPY else 1, cancelled)
            return found

        found = self._attached(strands, inputs, work)
        if self.uses_blas:
            self.tiles = sum(strand.tiles for strand in strands)
        if self.idle_bytes and max([strand.nbytes for strand in strands]) <= self.idle_bytes:
            self.idle.append(strands)
        if wanted.keeps:
            held = self.threads * max(strand.replay_bytes for strand in strands)
            if held <= notes.most_workspace_bytes(job, self.threads):
                self.spare, self.spare_bytes = deque(maxlen=1), held
        return found

    def follow(self, found: Collection, job: Job, keeps: bool) -> None:
        """Make later runs fill the parts of that first one."""
        self.idle = deque(maxlen=0)  # those strands are counted with their size class
        self.parts = Parts(found.parts(keeps and len(found.values) <= notes.most_keys(job, True)))

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        strands = _taken(self.spare)

        def work(cancelled: bytearray, threads: int) -> Array:
            replay = Replay(self.parts, strands)
            share(replay, len(self.bounds) - 1, threads, cancelled)
            return replay.values

        values = self._attached(strands, inputs, work)
        self.spare.append(strands)
        return [values]


def _taken(spare: deque[list[Strand]]) -> list[Strand]:
    """Another thread may have been quicker."""
    try:
        return spare.pop()
    except IndexError:
        return []
