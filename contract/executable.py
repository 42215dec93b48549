"""A prepared job as it runs: first along its course, and then by what that has left behind."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fiberfuse.errors import detached
from fiberfuse.estimation.trees import Pairs
from fiberfuse.formats.keys import Array
from fiberfuse.formats.packing import StoredPattern
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.job import Job
from fiberfuse.kernels.ranges import take_flags
from fiberfuse.kernels.tape.shortcuts import Direct
from fiberfuse.methods.stages import LastUse
from fiberfuse.operands import Operand, layout_of, readable, values_of
from fiberfuse.outputs import thinned, typed
from fiberfuse.planning.dense_networks import DenseNetwork
from fiberfuse.planning.planner import Planned
from fiberfuse.preparation import Operands, Preparation, prepared
from fiberfuse.ranges.guard import Guard
from fiberfuse.recording.recording import Recording
from fiberfuse.recording.tapes import PaddingMetNaN
from fiberfuse.runtime.allocator import return_freed_pages
from fiberfuse.scheduling.building import Builder
from fiberfuse.scheduling.dense_networks import build_network
from fiberfuse.scheduling.schedule import Schedule
from fiberfuse.slicing.aligning import aligned
from fiberfuse.slicing.decision import Slicing, plan_slices, sliced
from fiberfuse.slicing.unpacking import packed_results
from fiberfuse.straight import straight_result
from fiberfuse.tiling.choice import Tiling

if TYPE_CHECKING:
    from fiberfuse.tiling.running import TiledRun

Course = Planned | Schedule | DenseNetwork  # those that a first run in one piece can follow

_TIGHT_BUDGET = 2**28  # bytes; in a smaller one, what the allocator keeps is a noticeable share
_DAY = 86_400e9  # nanoseconds


def prepare(job: Job, operands: Operands) -> Executable:
    """Choose the job's trees. No value is read, and nothing is contracted."""
    return Executable(prepared(job, operands, job.replayed), job.replayed)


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
    """

    def __init__(self, preparation: Preparation, keeps: bool) -> None:
        self.preparation, self.job, course = preparation, preparation.job, preparation.course
        self.keeps = keeps and preparation.replays
        self.recording = course if isinstance(course, Recording) else None
        self.slicing: Slicing | None = None
        self.tiles: TiledRun | None = None  # whose jobs have their own guards
        if isinstance(course, Tiling):
            from fiberfuse.tiling import running

            self.tiles, self.keeps = running.TiledRun(course, prepare), True
        self.guard = Guard(self.job, prepare) if self.job.needs_guard and not self.tiles else None
        self._unpadded: Executable | None = None
        self._converts = True  # until a run has shown that the values are readable as they come

    @property
    def trees(self) -> tuple[Pairs, ...]:
        return self.preparation.trees

    def take_plan(self, operands: Operands) -> Planned:
        return self.preparation.take_plan(operands)

    def run(self, operands: Sequence[Operand], executor: Any = None) -> list[Any]:
        """A scalar, array or tensor for each output."""
        if self.tiles is not None:
            return self.tiles.run(operands, executor)
        if self.recording is not None:
            return thinned(self.job, self._replay(self.recording, operands))
        if self.slicing is None and (results := self._first_run(operands)) is not None:
            return thinned(self.job, results)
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
        course = self.preparation.course
        if isinstance(course, Schedule):
            try:
                result = None if self.keeps or self.guard else straight_result(course, operands)
                return self.record(course, operands) if result is None else [result]
            except MemoryError:
                if self.preparation.replays:  # else more entries have stayed than was hoped
                    raise
        if isinstance(course, DenseNetwork) and course.runs_as_it_is:
            with suppress(MemoryError):
                return self.record(course, operands)
        planned = self.take_plan(operands)
        if self.job.drop_tol is not None and (other := aligned(self.job, planned, operands)):
            return_freed_pages()
            return prepare(*other).run(other[1])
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

    def record(self, course: Course, operands: Sequence[Operand], dry: bool = False) -> list[Any]:
        """The first run, in one piece. A `dry` one may give zeros."""
        tight = self.job.nested and self.job.budget.limit < _TIGHT_BUDGET
        if tight:
            return_freed_pages()
        values = self._readable(operands)
        take_flags()
        recording, first = self._built(course, operands, values, dry)
        if self.guard and first is not None and not self.guard.stands(values, first):
            self.guard.mend(self.trees, operands, first, recording.layouts)
        del values
        results = (
            self.without_padding(operands) if first is None else typed(self.job, recording, first)
        )
        self.recording = recording
        self.preparation.drop_course()
        if tight:
            return_freed_pages()
        return results

    def _built(
        self,
        course: Course,
        operands: Sequence[Operand],
        values: Sequence[Array],
        dry: bool,
    ) -> tuple[Recording, list[Array] | None]:
        if isinstance(course, DenseNetwork):
            return build_network(course, values)
        job, planned = self.job, course.planned if isinstance(course, Schedule) else course
        builder = Builder(planned, [*map(layout_of, operands, values)], values, self.keeps)
        builder.recorder.is_dry = dry
        # The guard must see every entry.
        is_part = job.nested and job.drop_tol is None
        if not (self.keeps or self.guard or is_part) and job.onto == (None,):
            builder.last_use = LastUse(job.drop_tol, job.form == "array")
        built = (
            builder.follow(course.steps[-1]) if isinstance(course, Schedule) else builder.build()
        )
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
        return typed(self.job, recording, results)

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

    @property
    def lacks_nothing(self) -> bool:
        """After its first run: whether one that `keeps` would have left the same."""
        if self.keeps or self.job.drop_tol is not None or self.job.in_order:
            return self.keeps
        return self.recording is None or self.recording.is_all_tapes

    def direct(self) -> Direct | None:
        """A way round `run`, if that is one short tape on the values as they come."""
        recording = self.recording
        if recording is None or recording.short_tape is None or self._converts:
            return None
        looks = self.preparation.scanned or self.preparation.tying
        if looks or recording.dtype != self.job.dtype or len(recording.layouts) > 1:
            return None
        if isinstance(layout := recording.layouts[0], StoredPattern) and layout.shape:
            return Direct(recording.short_tape, layout, None, self.guard)
        return Direct(
            recording.short_tape, None, lambda x: typed(self.job, recording, [x])[0], self.guard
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
