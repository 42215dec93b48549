"""A job's graph, run step by step with a power of two beside every value."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fiberfuse.estimation.outlines import affordable
from fiberfuse.estimation.selection import SelectedStatistics, Selection
from fiberfuse.estimation.statistics import pattern_statistics
from fiberfuse.estimation.trees import Pairs
from fiberfuse.expression.program import Factor, Program, Statement, Term
from fiberfuse.formats.keys import Array
from fiberfuse.formats.packing import StoredPattern, indexed, unpacked
from fiberfuse.formats.tensor import SparseTensor, wrap
from fiberfuse.job import Job
from fiberfuse.operands import Operand, readable, statistics_of, with_copied_modes
from fiberfuse.planning.graph import (
    Conjugate,
    Given,
    Graph,
    Product,
    Quotient,
    Sum,
    Use,
    sources_of,
)
from fiberfuse.planning.planner import plan_program
from fiberfuse.planning.regions import region_factors
from fiberfuse.ranges.products import product
from fiberfuse.ranges.scaled import Scaled, added, divided, split, values_at
from fiberfuse.recording.recording import ArrayLayout

_MOST_FUSED_FACTORS = 6  # on each side of a step; they all share one range
_FEW_ENTRIES = 4096  # a product that grows by fewer is cheap to store
_NODE_BYTES = 600  # of the Python objects that describe one


def _fused_products(graph: Graph, counts: Counter[int]) -> set[int]:
    """Those that are larger than their factors stay inside a step, which need not store them."""
    below: dict[int, tuple[int, float]] = {}  # the factors, and their entries
    for number in sorted(graph.inner_products(counts)):
        parts = [
            below.get(source, (1, graph.statistics[source].nnz))
            for source in sources_of(graph.nodes[number])
        ]
        count, entries = sum(n for n, _ in parts), sum(nnz for _, nnz in parts)
        if count <= _MOST_FUSED_FACTORS and graph.statistics[number].nnz > entries + _FEW_ENTRIES:
            below[number] = count, entries
    return set(below)


class Rescue:
    """Like the executable that it serves, it holds no values. `prepare` makes each step's own."""

    def __init__(
        self,
        job: Job,
        trees: tuple[Pairs, ...],
        operands: Sequence[Operand],
        prepare: Callable[..., Any],
    ) -> None:
        known = [affordable(statistics_of(x), job.budget.limit) for x in operands]
        graph = plan_program(replace(job, trees=trees), known).graph
        self.job, self.prepare = job, prepare
        self.nodes, self.outputs = graph.nodes, graph.outputs
        self.counts = graph.use_counts()
        self.fused = _fused_products(graph, self.counts)
        self.executables: dict[Hashable, Any] = {}
        self.nbytes = _NODE_BYTES * len(self.nodes)

    def overwrite(
        self,
        operands: Sequence[Operand],
        results: Sequence[Array],
        layouts: Sequence[StoredPattern | ArrayLayout],
    ) -> None:
        with np.errstate(all="ignore"):
            tensors = self._outputs(operands)
            for (use, indices), values, layout in zip(self.outputs, results, layouts, strict=True):
                if isinstance(layout, StoredPattern) and layout.shape:
                    target = Scaled(indices, layout, values, values)
                else:
                    strides = [values.itemsize * n for n in getattr(layout, "strides", ())]
                    values = np.ndarray(layout.shape, values.dtype, values, 0, strides)
                    target = Scaled(indices, None, values, values)
                mended = values_at(_used(tensors, use), target)
                # A step's result may store a zero that the run had absent, and that met infinity.
                np.copyto(values, mended, where=~(np.isnan(mended) & np.isfinite(values)))

    def _outputs(self, operands: Sequence[Operand]) -> dict[int, Scaled]:
        tensors: dict[int, Scaled] = {}
        unread = self.counts.copy()
        for number in sorted(self.counts.keys() - self.fused):
            node = self.nodes[number]
            if isinstance(node, Product):
                tensors[number] = self._product(number, self.fused, tensors)
            elif isinstance(node, Sum):
                addends = [_used(tensors, use).times(c) for c, use in node.addends]
                tensors[number] = added(addends, node.indices)
                del addends
            elif isinstance(node, Quotient):
                terms = [(c, [_used(tensors, use) for use in uses]) for c, uses in node.divisor]
                tensors[number] = divided(_used(tensors, node.numerator), terms)
                del terms
            elif isinstance(node, Given):
                tensors[number] = self._given(node.position, operands)
            elif isinstance(node, Conjugate):
                source = tensors[node.source]
                tensors[number] = source._replace(fractions=np.asarray(source.fractions.conj()))
            else:
                tensors[number] = self._selected(node, tensors[node.source])
            read = sources_of(node)
            for source_number in read:
                read += sources_of(self.nodes[source_number]) * (source_number in self.fused)
                unread[source_number] -= 1
                if not unread[source_number]:
                    tensors.pop(source_number, None)
        return tensors

    def _given(self, position: int, operands: Sequence[Operand]) -> Scaled:
        dtype = self.job.dtype
        if position >= len(operands):
            onto = self.job.onto[position - len(operands)]
            assert onto is not None
            mask = indexed(onto)
            return split(wrap(mask, readable(np.ones(mask.nnz), dtype)), ())
        operand = operands[position]
        if isinstance(operand, SparseTensor):
            return split(wrap(*unpacked(operand.pattern, readable(operand.data, dtype))), ())
        return split(readable(operand, dtype), ())

    def _selected(self, selection: Selection, source: Scaled) -> Scaled:
        if selection.side:
            assert source.pattern is not None
            side = SelectedStatistics(selection, pattern_statistics(source.pattern))
            fractions, exponents = (
                source.fractions[side.positions],
                source.exponents[side.positions],
            )
            return Scaled(source.indices, side.pattern, fractions, exponents)
        factor = Factor(0, "", tuple(map(str, selection.modes)), selection.cuts)
        kept = tuple(dict.fromkeys(factor.indices))
        extents = dict(zip(kept, selection.shape(source.shape), strict=False))
        copies = selection.copies
        wide = np.promote_types(source.fractions.dtype, np.float64)

        def selected(values: Array) -> Any:
            tensor = source.holding(values.astype(wide, "C"))
            return with_copied_modes(self._run((factor,), extents, kept, (), [tensor]), copies)

        fractions, exponents = selected(source.fractions), selected(source.exponents)
        exponents = exponents.data if isinstance(exponents, SparseTensor) else exponents
        return split(fractions, ()).raised(exponents.real.astype(np.int32))

    def _product(self, number: int, fused: Container[int], tensors: dict[int, Scaled]) -> Scaled:
        node = self.nodes[number]
        assert isinstance(node, Product)
        uses, pairs = region_factors(self.nodes, number, fused)
        # Steps that differ only in their indices' names share an executable.
        written = dict.fromkeys(index for use in uses for index in use.indices)
        names = {index: str(n) for n, index in enumerate(written)}
        scaled = [_used(tensors, use.renamed(names)) for use in uses]
        factors = tuple([Factor(n, "", x.indices) for n, x in enumerate(scaled)])
        extents = {i: n for x in scaled for i, n in zip(x.indices, x.shape, strict=True)}
        kept = tuple([names[index] for index in node.indices])
        result = product(scaled, kept, partial(self._run, factors, extents, kept, pairs))
        if result is not None:
            return result
        halves = {n: self._product(n, fused, tensors) for n in sources_of(node) if n in fused}
        return self._product(number, (), tensors | halves)

    def _run(
        self,
        factors: tuple[Factor, ...],
        extents: dict[str, int],
        kept: tuple[str, ...],
        pairs: Pairs,
        operands: list[Operand],
    ) -> Any:
        layouts = [
            x.pattern.fingerprint if isinstance(x, SparseTensor) else (x.shape, x.strides)
            for x in operands
        ]
        key = factors, kept, pairs, *layouts
        if known := self.executables.get(key):
            return known.run(operands)[0]
        shape = tuple([extents[index] for index in kept])
        statement = Statement("", kept, shape, (Term(1, factors, extents, ""),))
        job = Job(
            Program(("",) * len(factors), (statement,), (len(factors),)),
            operands[0].dtype,
            "array" if all(isinstance(x, np.ndarray) for x in operands) else "values",
            (None,),
            self.job.threads,
            self.job.budget,
            optimize=(),
            trees=(pairs,),
            guarded=False,
        )
        executable = self.prepare(job, operands)
        (result,) = executable.run(operands)
        self.executables[key] = executable
        self.nbytes += executable.nbytes
        return result


def _used(tensors: dict[int, Scaled], use: Use) -> Scaled:
    return tensors[use.node]._replace(indices=use.indices)
