"""A whole program as one graph of steps, in which equal steps stand once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from fiberfuse.estimation.diagrams import Vertex, diagram_of
from fiberfuse.estimation.selection import Selection
from fiberfuse.estimation.statistics import Statistics
from fiberfuse.expression.program import Coefficient


class Use(NamedTuple):
    """A node with an index on each of its modes."""

    node: int
    indices: tuple[str, ...]

    def renamed(self, names: dict[str, str]) -> Use:
        return Use(self.node, tuple(names.get(index, index) for index in self.indices))


Addend = tuple[Coefficient, Use]


class Given(NamedTuple):
    """An operand of the call, or a pattern of `onto`."""

    position: int


class Conjugate(NamedTuple):
    source: int


class Product(NamedTuple):
    """One or two factors, summed over the indices that are not the result's."""

    factors: tuple[Use, ...]
    indices: tuple[str, ...]


class Sum(NamedTuple):
    addends: tuple[Addend, ...]
    indices: tuple[str, ...]


class Quotient(NamedTuple):
    """Each of the divisor's terms is a number and any factors."""

    numerator: Use
    divisor: tuple[tuple[Coefficient, tuple[Use, ...]], ...]

    @property
    def indices(self) -> tuple[str, ...]:
        return self.numerator.indices

    @property
    def uses(self) -> tuple[Use, ...]:
        return self.numerator, *[use for _, factors in self.divisor for use in factors]


Node = Given | Selection | Conjugate | Product | Sum | Quotient


class Output(NamedTuple):
    use: Use
    indices: tuple[str, ...]


def sources_of(node: Node) -> list[int]:
    if isinstance(node, Product):
        return [factor.node for factor in node.factors]
    if isinstance(node, Sum):
        return [use.node for _, use in node.addends]
    if isinstance(node, Quotient):
        return [use.node for use in node.uses]
    return [] if isinstance(node, Given) else [node.source]


def plain_product(factors: Sequence[Use], kept: Sequence[str]) -> tuple[Any, Product]:
    """What a diagram would give for factors without symmetry, in a tenth of the time."""
    keyed = []
    ordered = sorted(factors)
    twins = len(ordered) == 2 and ordered[0].node == ordered[1].node
    for arrangement in (ordered, ordered[::-1]) if twins else (ordered,):
        number: dict[str, int] = {}
        structure = tuple(
            (node, tuple([number.setdefault(index, len(number)) for index in indices]))
            for node, indices in arrangement
        )
        indices = tuple([index for index in number if index in kept])
        key = structure, tuple([number[index] for index in indices])
        keyed.append((key, Product(tuple(arrangement), indices)))
    return min(keyed)


class Graph:
    """Nodes come after their sources. `terms[n]` is the term for which node n was first made."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.statistics: list[Statistics] = []
        self.names: list[str] = []
        self.terms: list[int] = []
        self.outputs: list[Output] = []
        self.numbers: dict[Any, int] = {}
        self.written: dict[int, Output] = {}  # the arrays that are statements, by their nodes

    def add(self, key: Any, node: Node, statistics: Statistics, name: str, term: int) -> int:
        self.numbers[key] = len(self.nodes)
        self.nodes.append(node)
        self.statistics.append(statistics)
        self.names.append(name)
        self.terms.append(term)
        return len(self.nodes) - 1

    def canonical_product(
        self, factors: Sequence[Use], kept: Sequence[str]
    ) -> tuple[Any, Product, int]:
        """Products with equal keys and signs are equal. They may differ in their indices' names
        and order, and by their factors' symmetries."""
        symmetries = [self.statistics[factor.node].symmetry for factor in factors]
        if not any(symmetries):
            return *plain_product(factors, kept), 1
        diagram = diagram_of(
            [Vertex(*x, own) for x, own in zip(factors, symmetries, strict=True)], kept
        )
        return diagram.key, Product(tuple(factors), diagram.kept), diagram.sign

    def use_counts(self) -> Counter[int]:
        """How often each node that an output needs is read."""
        counts = Counter(output.use.node for output in self.outputs)
        for number in range(len(self.nodes) - 1, -1, -1):
            if number in counts:
                counts.update(sources_of(self.nodes[number]))
        return counts

    def inner_products(self, counts: Counter[int] | None = None) -> set[int]:
        """The products that only one other product reads, and that may be fused into it."""
        counts = counts or self.use_counts()
        return {
            factor.node
            for number in counts
            if isinstance(node := self.nodes[number], Product)
            for factor in node.factors
            if counts[factor.node] == 1 and isinstance(self.nodes[factor.node], Product)
        }

    def wanted_order(self, number: int, indices: tuple[str, ...]) -> tuple[str, ...] | None:
        """The order of a node's indices in which an output needs it, or else an array is written.

        Arrays that are written alike then lie alike, and meet without a transposed copy.
        """
        wish = next((x for x in self.outputs if x.use.node == number), self.written.get(number))
        return wish and tuple(indices[wish.use.indices.index(index)] for index in wish[1])
