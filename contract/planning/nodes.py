"""Adding factors, products and sums to a graph, each only if it does not hold them yet."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from fiberfuse.estimation.selection import Selection, selected_statistics
from fiberfuse.estimation.statistics import Statistics
from fiberfuse.estimation.trees import Tree, TreeLeaf
from fiberfuse.expression.program import Coefficient, Factor, Indices, Term
from fiberfuse.formats.symmetry import Symmetry
from fiberfuse.planning.factoring import sum_statistics
from fiberfuse.planning.graph import Addend, Conjugate, Given, Graph, Quotient, Sum, Use
from fiberfuse.planning.symmetries import renamings
from fiberfuse.runtime.native import in_steps


class Nodes:
    """`sources` has each source's node, and which of the source's modes each mode of that is."""

    def __init__(self, working: np.dtype[Any]) -> None:
        self.graph, self.working = Graph(), working
        self.sources: dict[int, tuple[int, Sequence[int]]] = {}
        self._signs: dict[int, int] = {}  # of products, against what their keys stand for

    def given(self, position: int, known: Statistics, name: str) -> int:
        return self.graph.add(position, Given(position), known, name, -1)

    def leaf(self, use: Use) -> TreeLeaf:
        return TreeLeaf(use.node, self.graph.statistics[use.node], use.indices)

    def factor(self, factor: Factor) -> Use:
        graph = self.graph
        node, modes = self.sources[factor.source]
        indices = tuple([factor.indices[mode] for mode in modes])
        distinct = tuple(dict.fromkeys(indices))
        if factor.cuts is not None or len(distinct) < len(indices):
            cuts = tuple(factor.cuts[mode] if factor.cuts else None for mode in modes)
            node = self.selected(Selection(node, cuts, tuple(map(distinct.index, indices))))
        if factor.conjugate:
            if ("conj", node) not in graph.numbers:
                name = f"conj {graph.names[node]}"
                graph.add(("conj", node), Conjugate(node), graph.statistics[node], name, -1)
            node = graph.numbers["conj", node]
        return Use(node, distinct)

    def selected(self, selection: Selection) -> int:
        graph, key = self.graph, ("select", selection)
        if key not in graph.numbers:
            known = selected_statistics(selection, graph.statistics[selection.source])
            graph.add(key, selection, known, graph.names[selection.source], -1)
        return graph.numbers[key]

    def tree(self, tree: Tree, term: Term, number: int, unshared: Container[Tree]) -> Addend:
        uses: dict[Tree, Use] = {}
        extents, sign = dict(term.extents), 1
        for node in tree.walk():
            if node.leaf is not None:
                uses[node] = Use(node.leaf.node, node.leaf.indices)
                extents.update(zip(node.leaf.indices, node.leaf.statistics.shape, strict=True))
            else:
                factors = [uses[child] for child in node.children]
                own, uses[node] = self.product(factors, node, extents, number, node not in unshared)
                sign *= own
        return sign, uses[tree]

    def product(
        self,
        factors: Sequence[Use],
        tree: Tree,
        extents: Mapping[str, int],
        term: int,
        shared: bool = True,
    ) -> tuple[int, Use]:
        """It is that sign times the node."""
        graph = self.graph
        key, product, sign = graph.canonical_product(factors, tree.indices)
        key = key if shared else (key, term)
        if key not in graph.numbers:
            known = tree.size.statistics(product.indices, extents)
            self._signs[graph.add(key, product, known, "", term)] = sign
        return sign * self._signs[graph.numbers[key]], Use(graph.numbers[key], product.indices)

    def sum(
        self,
        addends: Sequence[Addend],
        indices: Indices,
        term: int,
        symmetry: Symmetry | None = None,
    ) -> Use:
        graph = self.graph
        addends = [self._in_range(*addend, term) for addend in addends]
        listed = [(c, use.node, tuple(map(indices.index, use.indices))) for c, use in addends]
        key = "sum", tuple(listed)
        if key not in graph.numbers:
            known = [(graph.statistics[use.node], use.indices) for _, use in addends]
            estimate = sum_statistics(indices, known, symmetry)
            graph.add(key, Sum(tuple(addends), indices), estimate, "", term)
        return Use(graph.numbers[key], indices)

    def _in_range(self, number: Coefficient, use: Use, term: int) -> Addend:
        """A number that single precision cannot hold is applied in several steps."""
        *steps, number = in_steps(number, self.working)
        for step in steps:
            use = self.sum([(step, use)], use.indices, term)
        return number, use

    def mean(
        self, addends: Sequence[Addend], indices: Indices, symmetry: Symmetry, divisor: int = 1
    ) -> list[Addend]:
        """The addends of their sum's mean over the group, each distinct image once."""
        elements, means = renamings(symmetry, indices), []
        for coefficient, (node, held) in addends:
            own, counts = self.graph.statistics[node].symmetry, Counter[Indices]()
            for names, sign in elements:
                labels = tuple([names[index] for index in held])
                labels, turned = own.least_labels(labels) if own else (labels, 1)
                counts[labels] += sign * turned
            parts = symmetry.order * divisor
            means += [(coefficient * n / parts, Use(node, labels)) for labels, n in counts.items()]
        return means

    def quotient(
        self, numerator: Use, divisor: Sequence[Term], term: int, symmetry: Symmetry | None
    ) -> Use:
        """The symmetry is on the numerator's indices."""
        terms = [(part.coefficient, tuple(map(self.factor, part.factors))) for part in divisor]
        graph, node = self.graph, Quotient(numerator, tuple(terms))
        if ("quotient", node) not in graph.numbers:
            known = graph.statistics[numerator.node].with_symmetry(symmetry)
            graph.add(("quotient", node), node, known, "", term)
        return Use(graph.numbers["quotient", node], numerator.indices)
