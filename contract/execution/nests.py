"""Running a lowered nest on threads: once to find its result's pattern, then for values alone."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from fiberfuse.errors import MemoryLimitError
from fiberfuse.execution import blas, native
from fiberfuse.execution.lowering import Lowered
from fiberfuse.execution.recorder import Recorder
from fiberfuse.execution.stored import Sparse, Stored, empty, narrowed, simplest
from fiberfuse.execution.threads import SMALLEST_SHARED_JOB, Task, share
from fiberfuse.formats.keys import Array, ranks
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.stretches import concatenate
from fiberfuse.kernels.crew import Calls
from fiberfuse.kernels.nest import Nest, Parts, Replay, Strand
from fiberfuse.planning.policy import KEPT_HIT_BYTES, KEPT_KEY_BYTES, KEPT_STRAND_BYTES, Policy
from fiberfuse.planning.stages import Stage

_PARTS_PER_THREAD = 24  # taken as threads come free, which evens out what the weights miss
_SHORTEST_PART = 25_000.0  # nanoseconds
_WEIGHED_FIBERS = 4096


def _part_bounds(lowered: Lowered, parts: int) -> list[int]:
    """Coordinates of the outer loop that cut it into parts with about as many entries each."""
    extent = lowered.outer_extent
    if parts == 1 or not lowered.weighing:
        return sorted({extent * part // parts for part in range(parts + 1)} | {max(extent, 1)})
    crd = lowered.weighing[0][0].crd
    count = extent if crd is None else len(crd)
    nodes = np.arange(0, count, max(count // _WEIGHED_FIBERS, 1))
    before = np.append(nodes, count)
    for level, level_extent in lowered.weighing[1:]:
        before = before * level_extent if level.pos is None else level.pos[before].astype(np.int64)
    weights = before + np.append(nodes, count)
    cuts = np.searchsorted(weights[:-1], np.arange(1, parts) * (weights[-1] / parts))
    starts = nodes[cuts[cuts < len(nodes)]]
    return sorted({0, *(starts if crd is None else crd[starts]).tolist(), extent})


class _Found(NamedTuple):
    """By the first run, in one part."""

    keys: Array
    values: Array
    drained: Array | None
    hits: Array | None


class NestStep:
    """Parts are cut before the run, so the result does not depend on which thread takes which."""

    def __init__(self, recorder: Recorder, lowered: Lowered, parts: int) -> None:
        spec, dtype = lowered.spec, recorder.dtype
        self.inputs = lowered.inputs
        self.results: tuple[int, ...] = ()
        self.uses_blas = any(workspace.tiled_level >= 0 for workspace in spec.workspaces)
        gemm = blas.gemm_address(dtype) if self.uses_blas else 0
        self.nest = Nest(spec, dtype, native.loops_address(dtype), gemm)
        self.bounds = _part_bounds(lowered, parts)
        self.threads = min(recorder.threads, len(self.bounds) - 1)
        self.memory_limit = recorder.policy.memory_limit
        self.nbytes = lowered.nbytes + 10_000
        self.tiles = 0  # that the first run gave to BLAS
        self.parts = Parts([])
        # One run's strands, whose workspaces the next need not allocate and touch again.
        self.spare: deque[list[Strand]] = deque(maxlen=0)

    def _new_strands(self) -> list[Strand]:
        allowed = int(min(self.memory_limit / self.threads, 2**62))
        return [Strand(self.nest, allowed) for _ in range(self.threads)]

    def _share(self, task: Task, strands: list[Strand], inputs: Sequence[Array]) -> None:
        operands, cancelled = list(inputs), bytearray(1)
        on_main = threading.current_thread() is threading.main_thread()
        for member, strand in enumerate(strands):
            strand.attach(operands, cancelled, on_main and member == 0)
        with blas.single_threaded() if self.uses_blas else nullcontext():
            share(task, len(self.bounds) - 1, self.threads, cancelled)
        for strand in strands:
            strand.detach()

    def _refusal(self, error: MemoryError) -> MemoryLimitError:
        return MemoryLimitError(f"{error} (the limit is {self.memory_limit:,.0f} bytes)")

    def collect(
        self, inputs: Sequence[Array], policy: Policy, most_keys: float, most_hits: float
    ) -> tuple[list[Array], Array]:
        """The first run: the words of the parts' keys and their values, part after part.

        It takes notes for later runs: of at most so many drained keys, and so many hits.
        """
        found: dict[int, _Found] = {}
        sizes: list[int] = []
        hit_counts: list[int] = []

        def run(member: int, part: int) -> None:
            start, stop = self.bounds[part : part + 2]
            allowance = int(most_hits - sum(hit_counts)) // self.threads
            found[part] = own = _Found(
                *strands[member].collect(start, stop, most_keys > 0, allowance)
            )
            hit_counts.append(0 if own.hits is None else len(own.hits))
            sizes.append(own.keys.nbytes + own.values.nbytes)
            if 2 * sum(sizes) > self.memory_limit:  # the parts are yet to be joined
                raise MemoryError(f"a step's result has grown past {sum(sizes):,} bytes")

        try:
            strands = self._new_strands()
            self._share(Calls(run), strands, inputs)
        except MemoryError as error:
            raise self._refusal(error) from None
        self.tiles = sum(strand.tiles for strand in strands)
        held = self.threads * max(strand.nbytes for strand in strands)
        strands.clear()
        if held <= policy.may_keep(KEPT_STRAND_BYTES * self.threads):
            self.spare = deque(maxlen=1)
            self.nbytes += held
        keys, values, drained, hits = zip(*map(found.pop, sorted(found)), strict=True)
        counts = [len(part) for part in values]
        if sum(counts) > most_keys:
            drained = (None,) * len(counts)
        self.nbytes += sum([notes.nbytes for notes in (*drained, *hits) if notes is not None])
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
        try:
            strands = strands or self._new_strands()
            replay = Replay(self.parts, strands)
            self._share(replay, strands, inputs)
        except MemoryError as error:
            raise self._refusal(error) from None
        self.spare.append(strands)
        return [replay.values]


def _joined(parts: Sequence[Array]) -> Array:
    return np.ascontiguousarray(parts[0]) if len(parts) == 1 else concatenate(parts)


def record_nest(
    recorder: Recorder,
    stage: Stage,
    lowered: Lowered,
    extents: Mapping[str, int],
    live: Collection[int],
) -> Stored:
    assert stage.assignment is not None
    indices, _, keyed, *_ = stage.assignment.target
    # Unless the outer loop is the result's first index, every part may reach every entry.
    disjoint = keyed > 0 and stage.assignment.loops[0] == indices[0]
    parts = 1
    if lowered.outer_extent and stage.cost > SMALLEST_SHARED_JOB:
        parts = recorder.threads
        if disjoint or stage.tree.size.nnz * 1000 * parts < stage.cost:
            parts = int(max(min(stage.cost / _SHORTEST_PART, _PARTS_PER_THREAD * parts), parts))
    step = NestStep(recorder, lowered, parts)
    recorder.flush({*live, *step.inputs})
    inputs = [recorder.arrays[buffer] for buffer in step.inputs]
    # Complex products may round differently in the loops that follow notes.
    policy, real = recorder.policy, recorder.dtype.kind != "c"
    most_keys = policy.may_keep(KEPT_KEY_BYTES) / 4 * (real and lowered.scatters)
    most_keys *= stage.tree.size.nnz < most_keys
    words, values = step.collect(
        inputs, policy, most_keys, policy.may_keep(KEPT_HIT_BYTES) / 4 * real
    )
    shape = tuple(extents[index] for index in indices)
    if not len(values):
        return empty(indices, shape)
    buffer = recorder.buffer(len(values))
    recorder.arrays[buffer] = values
    step.results = (buffer,)
    recorder.steps.append(step)
    if not disjoint and len(step.bounds) > 2:
        width = lowered.spec.result_width
        words, cells = ranks(words, shape[:keyed])
        total = recorder.zeros(len(words[0]) * width)
        how = {
            "outer_count": len(cells),
            "out_outer": narrowed(cells.astype(np.int64) * width),
            "left_outer": width,
        }
        places, count = (None, width) if width > 1 else (cells, len(cells))
        recorder.move(
            total,
            places,
            buffer,
            None,
            count,
            accumulate=True,
            collides=True,
            **how if width > 1 else {},
        )
        buffer = total
    dense = [depth >= keyed for depth in range(len(shape))]
    pattern = Pattern.from_sorted_words(shape, range(len(shape)), words, dense)
    return simplest(Sparse(buffer, indices, pattern))
