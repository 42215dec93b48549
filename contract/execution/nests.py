"""Running a lowered nest on threads: once to find its result's pattern, then for values alone."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from functools import partial

import numpy as np

from fiberfuse.errors import MemoryLimitError
from fiberfuse.execution import blas, native
from fiberfuse.execution.lowering import Lowered
from fiberfuse.execution.recorder import Recorder
from fiberfuse.execution.stored import Sparse, Stored, empty, narrowed, simplest
from fiberfuse.execution.threads import SMALLEST_SHARED_JOB, share
from fiberfuse.formats.keys import Array, ranks
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.stretches import concatenate
from fiberfuse.kernels.nest import Nest, Strand
from fiberfuse.planning.policy import KEPT_HIT_BYTES, KEPT_KEY_BYTES, KEPT_STRAND_BYTES, Policy
from fiberfuse.planning.stages import Stage

_PARTS_PER_THREAD = 24  # taken as threads come free, which evens out what the weights miss
_SHORTEST_PART = 60_000.0  # nanoseconds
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


class NestStep:
    """Parts are cut before the run, so the result does not depend on which thread takes which."""

    def __init__(self, recorder: Recorder, lowered: Lowered, parts: int) -> None:
        spec, dtype = lowered.spec, recorder.dtype
        self.inputs = lowered.inputs
        self.results: tuple[int, ...] = ()
        self.dtype = dtype
        self.uses_blas = any(workspace.tiled_level >= 0 for workspace in spec.workspaces)
        gemm = blas.gemm_address(dtype) if self.uses_blas else 0
        self.nest = Nest(spec, dtype, native.loops_address(dtype), gemm)
        self.bounds = _part_bounds(lowered, parts)
        self.threads = recorder.threads
        self.memory_limit = recorder.policy.memory_limit
        self.value_bounds = [0]
        self.tiles = 0  # that the first run gave to BLAS
        self.nbytes = lowered.nbytes + 10_000
        self.scatters = lowered.scatters
        self.drained: list[Array | None] = [None] * (len(self.bounds) - 1)
        self.hits = self.drained.copy()
        self.spare: list[Strand] = []  # whose workspaces need not be allocated and touched again
        self.most_spare = 0

    def _share(
        self, inputs: Sequence[Array], run: Callable[[Strand, int], None], spare: list[Strand]
    ) -> list[Strand]:
        parts, strands, operands = len(self.bounds) - 1, [], list(inputs)
        allowed = int(min(self.memory_limit / min(self.threads, parts), 2**62))

        def start(cancelled: bytearray) -> Callable[[int], None]:
            try:
                strand = spare.pop()
            except IndexError:
                strand = Strand(self.nest, allowed)
            strands.append(strand)
            on_main = threading.current_thread() is threading.main_thread()
            strand.attach(operands, cancelled, on_main)
            return partial(run, strand)

        try:
            with blas.single_threaded() if self.uses_blas else nullcontext():
                share(start, parts, self.threads)
        except MemoryError as error:
            raise MemoryLimitError(
                f"{error} (the limit is {self.memory_limit:,.0f} bytes)"
            ) from None
        return strands

    def collect(
        self, inputs: Sequence[Array], estimate: float, policy: Policy
    ) -> tuple[list[Array], Array]:
        """The first run: the words of the parts' keys and their values, part after part."""
        found: dict[int, tuple[Array, Array]] = {}
        sizes: list[int] = []
        # Complex products may round differently in the loops that follow notes.
        real = self.dtype.kind != "c"
        most_keys = policy.may_keep(KEPT_KEY_BYTES) * real / 4
        most_hits = policy.may_keep(KEPT_HIT_BYTES) * real / 4
        notes = self.scatters and estimate < most_keys

        def noted_hits() -> int:
            return sum([len(hits) for hits in self.hits if hits is not None])

        def run(strand: Strand, part: int) -> None:
            start, stop = self.bounds[part : part + 2]
            allowance = int(most_hits - noted_hits()) // self.threads
            keys, values, self.drained[part], self.hits[part] = strand.collect(
                start, stop, notes, allowance
            )
            found[part] = keys, values
            sizes.append(keys.nbytes + values.nbytes)
            if 2 * sum(sizes) > self.memory_limit:  # the parts are yet to be joined
                raise MemoryError(f"a step's result has grown past {sum(sizes):,} bytes")

        strands = self._share(inputs, run, [])
        self.tiles = sum(strand.tiles for strand in strands)
        largest = max(strand.nbytes for strand in strands)
        del strands
        self.nbytes += 4 * noted_hits()
        if largest * self.threads <= policy.may_keep(KEPT_STRAND_BYTES * self.threads):
            self.most_spare = min(self.threads, len(self.drained))
            self.nbytes += self.most_spare * largest
        keys, values = ([found[part][side] for part in sorted(found)] for side in (0, 1))
        found.clear()
        self.value_bounds += itertools.accumulate(map(len, values))
        if notes and self.value_bounds[-1] <= most_keys:
            self.nbytes += 4 * self.value_bounds[-1]
        else:
            self.drained = [None] * len(self.drained)
        count = self.nest.spec.result_words
        words = [_joined([part[word::count] for part in keys]) for word in range(count)]
        del keys
        return words, _joined(values)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        bounds, starts = self.bounds, self.value_bounds
        values = np.empty(starts[-1], self.dtype)

        def run(strand: Strand, part: int) -> None:
            first, last = starts[part], starts[part + 1]
            if first < last:
                notes = self.drained[part], self.hits[part]
                strand.fill(bounds[part], bounds[part + 1], values[first:last], *notes)

        for strand in self._share(inputs, run, self.spare):
            strand.detach()
            if len(self.spare) < self.most_spare:
                self.spare.append(strand)
        return [values]


def _joined(parts: list[Array]) -> Array:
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
    words, values = step.collect(inputs, stage.tree.size.nnz, recorder.policy)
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
