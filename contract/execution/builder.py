"""Walking a planned graph for the first time, which gives its results and its recording."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from fiberfuse.estimation.selection import SelectedStatistics, Selection
from fiberfuse.estimation.statistics import Statistics
from fiberfuse.execution.products import SURPRISE, Region
from fiberfuse.formats.keys import Array, sort_words
from fiberfuse.formats.pattern import CoordinatePattern, Pattern
from fiberfuse.methods.nest.views import View
from fiberfuse.planning.graph import Conjugate, Given, Product, Sum, Use, sources_of
from fiberfuse.planning.planner import Planned
from fiberfuse.planning.regions import region_network
from fiberfuse.planning.search.strategy import find_trees, is_automatic, refined
from fiberfuse.planning.stages import Method, Stage
from fiberfuse.recording import stored
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.recording import ArrayLayout, Recording, Result
from fiberfuse.recording.stored import Dense, Sparse, Stored
from fiberfuse.recording.strided import record_copy
from fiberfuse.recording.sums import record_dense_sum, record_onto, record_sum

# "array": every result is dense. "values": those of a sparse tensor, on a pattern of its own.
Form = Literal["array", "values"]
Observer = Callable[[int, Stage, Method, int], None]


def build(
    planned: Planned,
    layouts: Sequence[Pattern | ArrayLayout],
    recorder: Recorder,
    form: Form,
    onto: Sequence[Pattern | None],
    observer: Observer | None = None,
) -> tuple[Recording, list[Array]]:
    """The recording, and its results for the values that the recorder was given.

    An observer hears of each stage and its region's root, and makes each stage a step of its own.
    """
    builder = _Builder(planned, layouts, recorder, onto, observer)
    builder.walk()
    results = [
        builder.result(builder.used(use).transposed(indices), form, pattern)
        for (use, indices), pattern in zip(planned.graph.outputs, onto, strict=True)
    ]
    recorder.flush([result.buffer for result in results], last=True)
    recording = Recording(recorder.routines, len(layouts), recorder.dtype, results, recorder.sizes)
    return recording, [recorder.arrays[result.buffer] for result in results]


class _Builder:
    def __init__(
        self,
        planned: Planned,
        layouts: Sequence[Pattern | ArrayLayout],
        recorder: Recorder,
        onto: Sequence[Pattern | None],
        observer: Observer | None,
    ) -> None:
        self.planned = planned
        self.graph = planned.graph
        self.layouts = layouts
        self.recorder = recorder
        self.onto = onto
        self.observer = observer
        self.reads_left = self.graph.use_counts()
        self.inner = self.graph.inner_products(self.reads_left)
        self.tensors: dict[int, Stored] = {}
        self.statistics: dict[int, Statistics] = {}
        self.views: dict[Any, View] = {}
        self.taken: set[int] = set()

    def walk(self) -> None:
        for number, node in enumerate(self.graph.nodes):
            if number not in self.reads_left or number in self.inner:
                continue
            sources = sources_of(node)
            if isinstance(node, Given):
                tensor = self.operand(node.position)
            elif isinstance(node, Selection):
                tensor = self.selected(number, node)
            elif isinstance(node, Conjugate):
                tensor = self.conjugated(self.tensors[node.source])
            elif isinstance(node, Sum):
                addends = [(coefficient, self.used(use)) for coefficient, use in node.addends]
                tensor = record_sum(self.recorder, addends, node.indices)
            else:
                tensor, sources = self.product(number, node)
            self.tensors[number] = tensor = stored.simplest(tensor)
            known = self.graph.statistics[number]
            exact = known.pattern is not None or isinstance(node, Given)
            self.statistics[number] = known if exact else tensor.statistics()
            for source in sources:
                self.reads_left[source] -= 1
                if not self.reads_left[source]:
                    del self.tensors[source], self.statistics[source]

    def used(self, use: Use) -> Stored:
        return self.tensors[use.node]._replace(indices=use.indices)

    def operand(self, position: int) -> Stored:
        if position >= len(self.layouts):
            mask = self.onto[position - len(self.layouts)]
            assert mask is not None
            return Sparse(
                self.recorder.one, _unnamed(mask.ndim), mask, np.zeros(mask.nnz, np.int32)
            )
        layout = self.layouts[position]
        indices = _unnamed(len(layout.shape))
        if isinstance(layout, Pattern):
            return Sparse(position, indices, layout)
        return Dense(position, indices, layout.shape, layout.strides)

    def selected(self, number: int, selection: Selection) -> Stored:
        source = self.tensors[selection.source]
        shape = selection.shape(source.shape)
        indices = _unnamed(len(shape))
        if isinstance(source, Dense):
            strides, offset = [0] * len(shape), source.offset
            for mode, cut, stride in zip(
                selection.modes, selection.cuts, source.strides, strict=True
            ):
                strides[mode] += stride if cut is None else stride * cut.step
                offset += 0 if cut is None else stride * cut.start
            return Dense(source.buffer, indices, shape, tuple(strides), offset)
        known = self.graph.statistics[number]
        if not isinstance(known, SelectedStatistics):
            known = SelectedStatistics(selection, source.statistics())
        positions = source.located(stored.narrowed(known.positions))
        return Sparse(source.buffer, indices, known.pattern, positions)

    def conjugated(self, tensor: Stored) -> Stored:
        if self.recorder.dtype.kind != "c" or not tensor.nnz:
            return tensor
        if isinstance(tensor, Dense):
            return record_copy(self.recorder, tensor, tensor.indices, conjugate=True)
        buffer = self.recorder.gathered(tensor.buffer, tensor.positions, tensor.nnz, conjugate=True)
        return Sparse(buffer, tensor.indices, tensor.pattern)

    def product(self, number: int, node: Product) -> tuple[Stored, list[int]]:
        """The region's result, and the nodes that it has read."""
        graph, optimize = self.graph, self.recorder.policy.optimize
        network, pairs = region_network(self.planned, number, self.inner, self.statistics)
        surprised = any(
            not 1 / SURPRISE
            < (leaf.statistics.nnz + 1) / (graph.statistics[leaf.node].nnz + 1)
            < SURPRISE
            for leaf in network.leaves
        )
        if surprised and is_automatic(optimize):
            tree = find_trees(network, optimize)[0]
        else:
            tree = refined(network, network.tree_of(pairs))
        region = Region(
            self.recorder,
            network,
            tree,
            {leaf: self.used(Use(leaf.node, leaf.indices)) for leaf in network.leaves},
            lambda: [tensor.buffer for tensor in self.tensors.values()],
            self.views,
            None if self.observer is None else partial(self.observer, number),
        )
        result = region.record(graph.wanted_order(number, node.indices))
        return result.transposed(node.indices), [leaf.node for leaf in network.leaves]

    def result(self, tensor: Stored, form: Form, onto: Pattern | None) -> Result:
        """The tensor in a buffer that holds nothing else and that the caller may keep."""
        recorder, modes = self.recorder, tuple(range(len(tensor.shape)))
        if onto is not None:
            buffer = record_onto(recorder, tensor, onto)
            if form == "values" and modes:
                return Result(buffer, onto)
            tensor = Sparse(buffer, tensor.indices, onto)
        if isinstance(tensor, Sparse) and (form == "array" or not modes):
            tensor = record_dense_sum(recorder, [(1, tensor)], tensor.indices)
        if isinstance(tensor, Dense):
            in_order = tensor.strides == stored.row_major_strides(tensor.shape)
            whole = (
                self.is_own(tensor) and tensor.offset == 0 and min(tensor.strides, default=0) >= 0
            )
            if not whole or (form == "values" and not in_order):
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
            and self.recorder.sizes[tensor.buffer] == tensor.nnz
        )


def _unnamed(order: int) -> tuple[str, ...]:
    return tuple(map(str, range(order)))
