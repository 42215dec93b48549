"""`prepare`, which every call and every slice goes through, and the runnable thing it gives."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fiberfuse.dense_networks import DenseNetwork, dense_network
from fiberfuse.errors import detached
from fiberfuse.estimation.outlines import affordable
from fiberfuse.estimation.statistics import Statistics
from fiberfuse.estimation.trees import Pairs
from fiberfuse.formats.keys import Array
from fiberfuse.formats.packing import StoredPattern
from fiberfuse.formats.stretches import copied
from fiberfuse.formats.tensor import SparseTensor, wrap
from fiberfuse.formats.values import narrowed
from fiberfuse.job import Job
from fiberfuse.kernels.ranges import take_flags
from fiberfuse.kernels.tape.shortcuts import Direct
from fiberfuse.methods.stages import LastUse
from fiberfuse.operands import Operand, layout_of, readable, statistics_of, values_of
from fiberfuse.planning.planner import Planned, plan_in_best_form, plan_program
from fiberfuse.ranges.guard import Guard
from fiberfuse.recording.recording import Recording
from fiberfuse.recording.tapes import PaddingMetNaN
from fiberfuse.runtime.allocator import return_freed_pages
from fiberfuse.scanning import worth_scanning
from fiberfuse.scheduling.building import Builder
from fiberfuse.scheduling.schedule import Schedule
from fiberfuse.size_classes import SizeClass
from fiberfuse.slicing.decision import Slicing, plan_slices, sliced
from fiberfuse.slicing.unpacking import packed_results
from fiberfuse.specs import TensorSpec
from fiberfuse.thinning import without_small_entries
from fiberfuse.ties import worth_tying
from fiberfuse.tiling.choice import may_tile, plan_tiles
from fiberfuse.tiny import tiny_recording

if TYPE_CHECKING:
    from fiberfuse.tiling.running import TiledRun

_TIGHT_BUDGET = 2**28  # bytes; in a smaller one, what the allocator keeps is a noticeable share
_DAY = 86_400e9  # nanoseconds


def prepare(
    job: Job, operands: Sequence[Operand | TensorSpec], first_sight: bool = False
) -> Executable:
    """Choose the job's trees. No value is read, and nothing is contracted."""
    keeps = job.replayed and not first_sight
    found = prepare_in_class(SizeClass(job, operands), operands, job.onto, keeps)
    return found or prepare_in_detail(job, operands, keeps)


def prepare_in_class(
    size_class: SizeClass,
    operands: Sequence[Operand | TensorSpec],
    onto: tuple[StoredPattern | None, ...] | None,
    keeps: bool,
) -> Executable | None:
    """The first half of `prepare`, for work that is not worth estimating."""
    if found := size_class.schedule(operands, keeps):
        (schedule, scanned, replays), planned = found, found[0].planned
        keeps = keeps and replays
        return Executable(planned.job, planned.trees, keeps, scanned=scanned, schedule=schedule)
    if tiny := tiny_recording(size_class.job, operands, onto[0] if onto else None):
        pairs, recording = tiny
        job = size_class.tiny_job(pairs)
        job = job.with_onto(onto) if onto and any(onto) else job
        return Executable(job, (pairs,), keeps, recording=recording)
    return None


def prepare_in_detail(
    job: Job, operands: Sequence[Operand | TensorSpec], keeps: bool
) -> Executable:
    if may_tile(job) and (tiling := plan_tiles(job, _statistics(job, operands))):
        from fiberfuse.tiling.running import TiledRun

        return Executable(job, job.trees or (), True, tiles=TiledRun(tiling, prepare))
    if network := dense_network(job, operands):
        executable, cost = Executable(job, network, keeps), network.rough_cost
    else:
        planned = _planner(job, operands)()
        executable, cost = Executable(planned.job, planned.trees, keeps, planned), planned.cost
    executable.scanned = worth_scanning(operands, executable.job, cost)
    executable.tying = worth_tying(operands, executable.job, cost)
    return executable


def _planner(job: Job, operands: Sequence[Operand | TensorSpec]) -> Callable[[], Planned]:
    """It holds no values."""
    return partial(
        plan_program if job.in_order else plan_in_best_form, job, _statistics(job, operands)
    )


def _statistics(job: Job, operands: Sequence[Operand | TensorSpec]) -> list[Statistics]:
    known = [affordable(statistics_of(x), job.budget.limit) for x in operands]
    for position, symmetry in enumerate(job.tile_symmetries):
        known[position] = known[position].with_symmetry(symmetry or known[position].symmetry)
    return known


def _warn_of_days(planned: Planned) -> None:
    job = planned.job
    days = planned.cost / job.threads / _DAY
    if days > 1 and not (job.nested or job.spread):
        warnings.warn(
            f"this contraction is estimated to take {days:.2g} days with threads={job.threads}; "
            "optimize='auto-hq' may find a better tree, and the report of ff.plan shows its steps",
            RuntimeWarning,
            stacklevel=2,
        )


class Executable:
    """A job for operands of certain patterns, strides and dtypes. It holds no values.

    Its first run leaves a recording, or else its slices or tiles, and later runs follow that.
    Unless it `keeps` that, the run takes no notes for them and may leave no complete recording.
    `scanned` are the dense operands that may be worth taking as sparse ones, and `tying` says
    that the operands' ties are worth a look.
    """

    def __init__(
        self,
        job: Job,
        trees: tuple[Pairs, ...] | DenseNetwork,
        keeps: bool,
        planned: Planned | None = None,
        scanned: tuple[int, ...] = (),
        recording: Recording | None = None,
        schedule: Schedule | None = None,
        tiles: TiledRun | None = None,
    ) -> None:
        self.job, self._trees, self.scanned, self.tying = job, trees, scanned, False
        self.planned = planned  # until it is taken, since it holds the operands' patterns
        self.recording, self.keeps = recording, keeps
        self.schedule = schedule  # its size class's, until the first run has followed it
        self.slicing: Slicing | None = None
        self.tiles = tiles  # whose jobs have their own guards
        self.guard = Guard(job, prepare) if job.needs_guard and not tiles else None
        self._unpadded: Executable | None = None
        self._converts = True  # until a run has shown that the values are readable as they come

    @property
    def trees(self) -> tuple[Pairs, ...]:
        return (self._trees.pairs,) if isinstance(self._trees, DenseNetwork) else self._trees

    def take_plan(self, operands: Sequence[Operand | TensorSpec]) -> Planned:
        return self.take_planner(operands)()

    def take_planner(self, operands: Sequence[Operand | TensorSpec]) -> Callable[[], Planned]:
        """For whoever may never need the plan."""
        planned, self.planned = self.planned, None
        if planned is not None:
            return lambda: planned
        searched = isinstance(self._trees, DenseNetwork)
        return _planner(replace(self.job, trees=self.trees) if searched else self.job, operands)

    def run(self, operands: Sequence[Operand], executor: Any = None) -> list[Any]:
        """A scalar, array or tensor for each output."""
        if self.tiles is not None:
            return self.tiles.run(operands, executor)
        if self.recording is not None:
            return self._thinned(self._replay(self.recording, operands))
        if self.slicing is None and (results := self._first_run(operands)) is not None:
            return self._thinned(results)
        from fiberfuse.slicing.running import run_sliced, workers_for

        assert self.slicing is not None
        workers = workers_for(executor, run_slice)
        return packed_results(self.job, run_sliced(self.slicing, operands, workers))

    def stream(
        self, operands: Sequence[Operand], executor: Any
    ) -> Iterator[tuple[tuple[slice, ...], Any]]:
        """The pieces of a streamed job's result. What is wrong with it is raised at once."""
        from fiberfuse.slicing.running import stream_sliced, workers_for

        workers, slicing = workers_for(executor, run_slice), plan_slices(self.take_plan(operands))
        assert slicing is not None
        return stream_sliced(slicing.unrefused(), operands, workers)

    def _first_run(self, operands: Sequence[Operand]) -> list[Any] | None:
        """The results, or None once the job has been cut into slices."""
        if self.schedule is not None:
            return self.record(self.schedule.planned, operands)
        if isinstance(network := self._trees, DenseNetwork) and network.runs_as_it_is:
            with suppress(MemoryError):
                return self.record(network, operands)
        planned = self.take_plan(operands)
        slicing = plan_slices(planned)
        if slicing is None or not slicing.refusal:
            _warn_of_days(planned)
        if slicing is None:
            try:
                return self.record(planned, operands)
            except MemoryError as error:
                failure = detached(error)
            # An estimate was too low, and a step has said so.
            job = replace(self.job, trees=self.trees, watched=False)
            slicing = sliced(job, planned.operands, failed=True)
            if slicing.cuts_nothing:
                raise failure
        self.slicing = slicing.unrefused()
        return None

    def record(
        self, planned: Planned | DenseNetwork, operands: Sequence[Operand], dry: bool = False
    ) -> list[Any]:
        """The first run, in one piece. A `dry` one may give zeros."""
        tight = self.job.nested and self.job.budget.limit < _TIGHT_BUDGET
        if tight:
            return_freed_pages()
        values = self._readable(operands)
        take_flags()
        recording, first = self._built(planned, operands, values, dry)
        if self.guard and first is not None and not self.guard.stands(values, first):
            self.guard.mend(self.trees, operands, first, recording.layouts)
        del values
        results = self.without_padding(operands) if first is None else self._typed(recording, first)
        self.recording, self._trees = recording, self.trees
        if tight:
            return_freed_pages()
        return results

    def _built(
        self,
        planned: Planned | DenseNetwork,
        operands: Sequence[Operand],
        values: Sequence[Array],
        dry: bool,
    ) -> tuple[Recording, list[Array] | None]:
        if isinstance(planned, DenseNetwork):
            return planned.first_run(values)
        job, schedule, self.schedule = self.job, self.schedule, None
        builder = Builder(planned, [*map(layout_of, operands, values)], values, self.keeps)
        builder.recorder.is_dry = dry
        # The guard must see every entry.
        is_part = job.nested and job.drop_tol is None
        if not (self.keeps or self.guard or is_part) and job.onto == (None,):
            builder.last_use = LastUse(job.drop_tol, job.form == "array")
        if schedule is not None and schedule.planned is planned:
            built = builder.follow(schedule.steps[-1])
        else:
            built = builder.build()
        if builder.recorder.weighs and job.guarded and job.blas:
            self.guard = self.guard or Guard(job, prepare)
        return built

    def _replay(self, recording: Recording, operands: Sequence[Operand]) -> list[Any]:
        values = self._readable(operands)
        try:
            results = self.replayed(recording, values, lambda: operands)
        except PaddingMetNaN:
            return self.without_padding(operands)
        del values
        return self._typed(recording, results)

    def replayed(
        self,
        recording: Recording,
        values: Sequence[Array],
        operands: Callable[[], Sequence[Operand]],
    ) -> list[Array]:
        """The results' values. The `operands` are asked for only if a product left the range."""
        if self.guard is None:
            return recording.run(values)
        take_flags()
        results = recording.run(values)
        if not self.guard.stands(values, results):
            self.guard.mend(self.trees, operands(), results, recording.layouts)
        return results

    def without_padding(self, operands: Sequence[Operand]) -> list[Any]:
        """Zeros that stand in for absent entries spread a NaN or an infinity to other entries."""
        if self._unpadded is not None:
            return self._unpadded.run(operands)
        job = replace(self.job, padding=False, trees=self.trees, drop_tol=None)
        unpadded = prepare(job, operands)
        results = unpadded.record(unpadded.take_plan(operands), operands)
        self._unpadded = unpadded
        return results

    def _readable(self, operands: Sequence[Operand]) -> list[Array]:
        given = values_of(operands)
        if not self._converts:
            return given
        values = [readable(array, self.job.working) for array in given]
        self._converts = any(map(operator.is_not, given, values))
        return values

    def in_dtype(self, values: Array) -> Array:
        """Back from the working dtype."""
        dtype, exact = self.job.dtype, self.job.exact
        if exact is not None:
            return narrowed(values.view(exact), dtype)
        return values.view(dtype) if values.itemsize == dtype.itemsize else copied(values, dtype)

    def _typed(self, recording: Recording, results: Sequence[Array]) -> list[Any]:
        dtype, typed = self.job.dtype, []
        for values, layout in zip(results, recording.layouts, strict=True):
            if values.dtype != dtype:
                values = self.in_dtype(values)
            if not layout.shape:
                typed.append(values[0])
            elif isinstance(layout, StoredPattern):
                typed.append(wrap(layout, values))
            else:
                strides = [stride * dtype.itemsize for stride in layout.strides]
                typed.append(np.ndarray(layout.shape, dtype, values, 0, strides))
        return typed

    def _thinned(self, results: list[Any]) -> list[Any]:
        if self.job.drop_tol is None:
            return results
        return [
            without_small_entries(result, self.job.drop_tol, keeps_pattern=onto is not None)
            for result, onto in zip(results, self.job.onto, strict=True)
        ]

    @property
    def lacks_nothing(self) -> bool:
        """After its first run: whether one that `keeps` would have left the same."""
        if self.keeps or self.job.drop_tol is not None or self.job.in_order:
            return self.keeps
        return self.recording is None or self.recording.is_all_tapes

    def direct(self) -> Direct | None:
        """A way round `run`, if that is one short tape on the values as they come."""
        recording = self.recording
        if recording is None or recording.short_tape is None or self._converts or self.scanned:
            return None
        if self.tying or recording.dtype != self.job.dtype or len(recording.layouts) > 1:
            return None
        if isinstance(layout := recording.layouts[0], StoredPattern) and layout.shape:
            return Direct(recording.short_tape, layout, None, self.guard)
        return Direct(
            recording.short_tape, None, lambda x: self._typed(recording, [x])[0], self.guard
        )

    @property
    def peak_bytes(self) -> float:
        """Of a later run."""
        known = self.tiles or self.recording or self.slicing
        return known.peak_bytes if known else 0.0

    @property
    def nbytes(self) -> int:
        """That it holds."""
        parts = self.recording, self.slicing, self.tiles, self._unpadded, self.guard
        nbytes = sum([x.nbytes for x in parts if x])
        if self.recording is None or self.job.form == "array":  # else they are the results' too
            nbytes += sum([pattern.nbytes for pattern in self.job.onto if pattern])
        return max(nbytes, 2000)


def run_slice(job: Job, *operands: Operand) -> Any:
    """One term on its parts of the operands. A result on `onto` is given as its values.

    Any other is joined to the rest by its entries, even if this slice alone could be blocks.
    """
    (result,) = prepare(job.on(operands), operands).run(operands)
    if not isinstance(result, SparseTensor):
        return result
    if job.onto[0] is not None:
        return result.data
    return result.with_layout("csf") if result.layout == "blocks" else result
