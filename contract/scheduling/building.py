"""The first run: it does each step of the walk, and leaves a recording for later runs."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

import numpy as np

from fiberfuse.errors import ShapeError
from fiberfuse.estimation.selection import SelectedStatistics, Selection
from fiberfuse.estimation.statistics import Statistics
from fiberfuse.formats.block_pattern import BlockPattern
from fiberfuse.formats.inclusions import Views
from fiberfuse.formats.keys import Array, sort_words
from fiberfuse.formats.packing import StoredPattern, indexed
from fiberfuse.formats.pattern import CoordinatePattern, Pattern
from fiberfuse.methods.stages import Factors, LastUse, Stage
from fiberfuse.planning.graph import Conjugate, Given, Quotient, Sum, Use
from fiberfuse.planning.planner import Planned
from fiberfuse.recording import stored
from fiberfuse.recording.blocked import apart_if_small, part_of, record_compact, unscaled
from fiberfuse.recording.folded import in_large_blocks, record_folded_sum
from fiberfuse.recording.hidden import record_blocks_of, record_entries_of
from fiberfuse.recording.packed import record_stored
from fiberfuse.recording.quotients import record_quotient
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.recording import ArrayLayout, Recording, Result
from fiberfuse.recording.stored import Blocked, Dense, Sparse, Stored
from fiberfuse.recording.strided import record_copy
from fiberfuse.recording.sums import record_dense_sum, record_onto, record_sum
from fiberfuse.runtime.lazy import computed_once
from fiberfuse.scheduling.schedule import Step, Witness
from fiberfuse.scheduling.walk import walk


class Builder(Witness):
    """`layouts` says where each operand's entries lie among its `values`."""

    def __init__(
        self,
        planned: Planned,
        layouts: Sequence[StoredPattern | ArrayLayout],
        values: Sequence[Array],
        keeps: bool = True,
    ) -> None:
        self.planned, self.job = planned, planned.job
        self.layouts = layouts
        self.recorder = Recorder(values, self.job, keeps)
        self.tensors = self.recorder.tensors
        self.known: dict[int, Statistics] = {}  # of blocks, which may be held in smaller tiles
        self.taken: set[int] = set()  # the buffers of the results
        self.last_use: LastUse | None = None  # of the only result

    def build(self) -> tuple[Recording, list[Array] | None]:
        """No step is kept, since it would keep the patterns of its factors."""
        deque(walk(self.planned, self), maxlen=0)
        return self.finish()

    def follow(self, step: Step) -> tuple[Recording, list[Array] | None]:
        """As `build`, where a walk that no pattern had a say in gave one stage on the operands."""
        stage = step.work
        assert isinstance(stage, Stage)
        factors = Factors(self.recorder, {})
        factors.last_use = self.last_use or factors.last_use
        for tree, (node, indices) in zip(stage.reads, step.reads, strict=True):
            layout = self.layouts[node]
            if isinstance(layout, ArrayLayout):
                factors.tensors[tree] = Dense(node, indices, layout.shape, layout.strides)
            else:
                factors.tensors[tree] = record_stored(self.recorder, node, indices, layout)
        self.tensors[step.target] = stored.simplest(stage.record(factors).transposed(step.indices))
        return self.finish()

    def finish(self) -> tuple[Recording, list[Array] | None]:
        """After the walk: the recording, and its results unless padding has met a NaN."""
        recorder = self.recorder
        results = [
            self.result(self.used(use).transposed(indices), onto)
            for (use, indices), onto in zip(self.planned.graph.outputs, self.job.onto, strict=True)
        ]
        self.tensors.clear()
        for buffer, _ in results if recorder.pads and self.job.blas else ():
            recorder.find_nan(buffer)
        recorder.flush([result.buffer for result in results], last=True)
        recording = Recording(
            recorder.routines, len(self.layouts), recorder.dtype, results, recorder.sizes
        )
        values = None if recorder.met_nan else [recorder.arrays[r.buffer] for r in results]
        if recorder.lack and (recorder.is_dry or any(np.isnan(x).any() for x in values or ())):
            raise ShapeError(recorder.lack)
        return recording, values

    def factors(self, step: Step) -> Factors | None:
        assert isinstance(step.work, Stage)
        for node in (node for node, _ in step.reads if node in self.known):
            self.tensors[node] = in_large_blocks(
                self.recorder, self.tensors[node], self.known[node]
            )
        tensors = zip(step.work.reads, map(self.used, step.reads), strict=True)
        factors = Factors(self.recorder, dict(tensors))
        if not step.work.reads_blocks:
            factors.take_entries()
        if self.last_use and step.target == self.planned.graph.outputs[0].use.node:
            factors.last_use = self.last_use
        return factors

    def outcome(self, step: Step, factors: Factors | None) -> Statistics:
        work = step.work
        tensor: Stored
        if isinstance(work, Stage):
            assert factors is not None
            tensor = work.record(factors).transposed(step.indices)
        elif isinstance(work, Sum):
            addends = [(coefficient, self.used(use)) for coefficient, use in work.addends]
            mask = self.masks.get(step.target)
            tensor = record_sum(self.recorder, addends, step.indices, step.result, mask)
        elif isinstance(work, Quotient):
            tensor = self.divided(work, step.result)
        elif isinstance(work, Selection):
            tensor = in_large_blocks(self.recorder, self.selected(step, work), step.result)
            tensor = apart_if_small(self.recorder, tensor)
        elif isinstance(work, Conjugate):
            tensor = self.conjugated(self.tensors[work.source])
        else:
            tensor = self.operand(step, work.position)
        self.tensors[step.target] = tensor = stored.simplest(tensor)
        for spent in step.spent:
            del self.tensors[spent]
            self.known.pop(spent, None)
        if isinstance(tensor, Blocked) and step.result.blocks and step.result.nnz == tensor.nnz:
            self.known[step.target] = step.result
            return step.result
        exact = step.result.pattern is not None or isinstance(work, Given)
        return step.result if exact else tensor.statistics()

    @computed_once
    def masks(self) -> dict[int, Pattern]:
        """By node, the patterns of `onto` outside which nothing is wanted of it."""
        graph = self.planned.graph
        counts = graph.use_counts() if any(self.job.onto) else {}
        return {
            use.node: onto
            for (use, indices), onto in zip(graph.outputs, self.job.onto, strict=True)
            if isinstance(onto, Pattern) and use.indices == indices and counts[use.node] == 1
        }

    def used(self, use: Use) -> Stored:
        tensor = self.tensors[use.node]
        return tensor if tensor.indices == use.indices else tensor._replace(indices=use.indices)

    def divided(self, quotient: Quotient, result: Statistics) -> Stored:
        names = self.planned.graph.names
        divisor = [
            (coefficient, [(names[use.node], self.used(use)) for use in factors])
            for coefficient, factors in quotient.divisor
        ]
        return record_quotient(
            self.recorder, self.used(quotient.numerator), divisor, result.symmetry
        )

    def operand(self, step: Step, position: int) -> Stored:
        if position >= len(self.layouts):
            onto = self.job.onto[position - len(self.layouts)]
            assert onto is not None
            mask = indexed(onto)
            if isinstance(mask, BlockPattern):
                ones = Views(np.zeros(mask.count, np.int64), np.zeros_like(mask.grid))
                return Blocked(self.recorder.one, step.indices, mask, ones)
            return Sparse(self.recorder.one, step.indices, mask, np.zeros(mask.nnz, np.int32))
        layout = self.layouts[position]
        recorder, indices, known = self.recorder, step.indices, step.result
        if isinstance(layout, ArrayLayout):
            return Dense(position, indices, layout.shape, layout.strides)
        tensor = record_stored(recorder, position, indices, layout)
        if isinstance(tensor, Sparse) and known.blocks:
            tensor = record_blocks_of(recorder, tensor, known.blocks)
            if known.symmetry:
                return record_folded_sum(recorder, [(1, tensor)], indices, known)
        return tensor

    def selected(self, step: Step, selection: Selection) -> Stored:
        source, known = self.tensors[selection.source], step.result
        if selection.copies:
            source = stored.as_sparse(unscaled(self.recorder, source))
        if isinstance(source, Blocked):
            inclusion = selection.inclusion(source.pattern)
            return part_of(self.recorder, source, inclusion, inclusion.whole(), step.indices)
        if isinstance(source, Dense):
            strides, offset = [0] * len(known.shape), source.offset
            for mode, cut, stride in zip(
                selection.modes, selection.cuts, source.strides, strict=True
            ):
                strides[mode] += stride if cut is None else stride * cut.step
                offset += 0 if cut is None else stride * cut.start
            return Dense(source.buffer, step.indices, known.shape, tuple(strides), offset)
        if not isinstance(known, SelectedStatistics):
            known = SelectedStatistics(selection, source.statistics())
        positions = source.located(stored.narrowed(known.positions))
        return Sparse(source.buffer, step.indices, known.pattern, positions)

    def conjugated(self, tensor: Stored) -> Stored:
        if self.recorder.dtype.kind != "c" or not tensor.nnz:
            return tensor
        if isinstance(tensor, Blocked):
            return record_compact(self.recorder, tensor, conjugate=True)
        if isinstance(tensor, Dense):
            return record_copy(self.recorder, tensor, tensor.indices, conjugate=True)
        buffer = self.recorder.gathered(tensor.buffer, tensor.positions, tensor.nnz, conjugate=True)
        return Sparse(buffer, tensor.indices, tensor.pattern)

    def result(self, tensor: Stored, onto: StoredPattern | None) -> Result:
        """The tensor in a buffer that holds nothing else and that the caller may keep."""
        recorder, form, modes = self.recorder, self.job.form, tuple(range(len(tensor.shape)))
        if onto is not None and stored.is_full(onto):  # which needs no index for each entry
            if not isinstance(tensor, Dense):
                tensor = record_dense_sum(recorder, [(1, tensor)], tensor.indices)
        elif onto is not None:
            buffer = record_onto(recorder, tensor, onto, self.is_own(tensor))
            if form == "values" and modes:
                self.taken.add(buffer)
                return Result(buffer, onto.owned())
            tensor = record_stored(recorder, buffer, tensor.indices, onto)
        if not isinstance(tensor, Dense) and (form == "array" or not modes):
            tensor = record_dense_sum(recorder, [(1, tensor)], tensor.indices)
        if isinstance(tensor, Blocked) and not any(known.blocks for known in self.planned.operands):
            tensor = record_entries_of(recorder, unscaled(recorder, tensor))
        if isinstance(tensor, Blocked):
            tensor = stored.in_order(tensor)
            if not (self.is_own(tensor) and stored.is_compact(tensor)):
                tensor = record_compact(recorder, tensor)
            self.taken.add(tensor.buffer)
            return Result(tensor.buffer, tensor.pattern)
        if isinstance(tensor, Dense):
            row_major = tensor.strides == stored.row_major_strides(tensor.shape)
            whole = (
                self.is_own(tensor) and tensor.offset == 0 and min(tensor.strides, default=0) >= 0
            )
            if not whole or (form == "values" and not row_major):
                tensor = record_copy(recorder, tensor, tensor.indices)
            self.taken.add(tensor.buffer)
            if form == "values":
                return Result(tensor.buffer, stored.full_pattern(tensor.shape))
            return Result(tensor.buffer, ArrayLayout(tensor.shape, tensor.strides))
        pattern, order = tensor.pattern, None
        if pattern.mode_order != modes or isinstance(pattern, CoordinatePattern):
            words, order = sort_words(pattern.words(modes))
            pattern = Pattern.from_sorted_words(pattern.shape, modes, words, [False] * len(modes))
        origins, buffer = tensor.located(order), tensor.buffer
        if not tensor.nnz:
            buffer = recorder.zeros(0)
        elif origins is not None or not self.is_own(tensor):
            buffer = recorder.gathered(tensor.buffer, origins, tensor.nnz)
        self.taken.add(buffer)
        return Result(buffer, pattern.owned())

    def is_own(self, tensor: Stored) -> bool:
        return (
            tensor.buffer > self.recorder.one
            and tensor.buffer not in self.taken
            # A result of padded operands is looked through by the tape that writes it.
            and not (self.recorder.pads and tensor.buffer in self.recorder.arrays)
            and self.recorder.sizes[tensor.buffer] == tensor.nnz
        )
