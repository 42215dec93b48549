"""The symmetry of every statement, from that of the operands and from its terms' exchanges."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Container, Hashable, Iterator, Sequence
from typing import NamedTuple

from fiberfuse.estimation.diagrams import MOST_VERTICES, Diagram, Vertex, diagram_of, permuted
from fiberfuse.estimation.selection import Selection
from fiberfuse.expression.program import Coefficient, Factor, Indices, Program, Statement, Term
from fiberfuse.formats.symmetry import Axes, Contradiction, Symmetry, generated, swap

_MOST_MODES = 12  # of a statement whose exchanges are all tried
LARGEST_GROUP = 576  # whose elements are gone through, for every term


class Instance(NamedTuple):
    """A term of the program, by its number, with other indices in the places of its free ones."""

    coefficient: Coefficient
    term: int
    diagram: Diagram
    indices: Indices

    @property
    def renaming(self) -> dict[str, str]:
        return dict(zip(self.diagram.kept, self.indices, strict=True))

    def under(self, names: dict[str, str]) -> tuple[Hashable, Coefficient]:
        """Equal keys stand for equal tensors. The number is this one's multiple of that."""
        labels, sign = self.diagram.symmetry.least_labels([names[i] for i in self.indices])
        return (self.diagram.key, labels), self.coefficient * sign * self.diagram.sign


class Symmetries:
    """`program` has the given one's terms, with each factor's modes in one order for each part of
    its tensor, so that g(i,a,j,b) and g(a,i,b,j) read the same block.

    `of_sources` has a symmetry or None for each source, and `diagrams` one for most terms. A
    statement in `orbits` is the mean over its symmetry of those instances' sum, and does not read
    the `spliced` sums in parentheses.
    """

    def __init__(
        self,
        program: Program,
        operands: Sequence[Symmetry | None],
        masked: Container[int],
        means: bool,
    ) -> None:
        """A `masked` statement may be computed in part. Without `means` there are no orbits."""
        self.of_sources = list(operands)
        self.diagrams: list[Diagram | None] = []
        self.orbits: dict[int, list[Instance]] = {}
        self.spliced: set[int] = set()
        self._tensors: dict[Hashable, int] = {}
        self._parts: dict[int, tuple[Indices, list[Instance], set[int]]] = {}
        readers = Counter(n for s in program.statements for n in {f.source for f in s.factors})
        readers.update(program.outputs * 2)
        statements = []
        for source, statement in enumerate(program.statements, len(operands)):
            statement = statement._replace(terms=tuple(map(self._aligned, statement.terms)))
            statements.append(statement)
            instances, spliced = self._instances(statement)
            symmetry = (
                self._symmetry(statement, instances) if instances and source not in masked else None
            )
            self.of_sources.append(symmetry)
            if not instances or statement.divisor or statement.copies:
                continue
            if symmetry and means and symmetry.order <= LARGEST_GROUP and len(instances) > 1:
                orbits = _orbits(instances, statement.indices, symmetry)
                # The planner takes each term once, so one that lies in two orbits stays in its sum.
                if len({orbit.term for orbit in orbits}) == len(orbits):
                    self.orbits[source] = orbits
                    self.spliced |= spliced
            if statement.is_anonymous and readers[source] == 1:
                self._parts[source] = statement.indices, instances, spliced | {source}
        self.program = program._replace(statements=tuple(statements))

    def _aligned(self, term: Term) -> Term:
        factors, coefficient = [], term.coefficient
        for factor in term.factors:
            if factor.cuts and (symmetry := self.of_sources[factor.source]):
                ranks = [(-1,) if cut is None else (cut.start, cut.stop) for cut in factor.cuts]
                modes = [(rank, mode) for mode, rank in enumerate(ranks)]
                arranged, sign = symmetry.least_labels(modes, lambda x: [rank for rank, _ in x])
                if [rank for rank, _ in arranged] != ranks:
                    indices = tuple([factor.indices[mode] for _, mode in arranged])
                    cuts = tuple([factor.cuts[mode] for _, mode in arranged])
                    factor = factor._replace(indices=indices, cuts=cuts)
                    coefficient = coefficient if sign > 0 else -coefficient
            factors.append(factor)
        return term._replace(coefficient=coefficient, factors=tuple(factors))

    def _diagram(self, term: Term, free: Indices) -> Diagram:
        return diagram_of([*map(self._vertex, term.factors)], free)

    def _vertex(self, factor: Factor) -> Vertex:
        indices = tuple(dict.fromkeys(factor.indices))
        modes = tuple(map(indices.index, factor.indices))
        part = Selection(factor.source, factor.cuts or (None,) * len(modes), modes)
        tensor = self._tensors.setdefault((part, factor.conjugate), len(self._tensors))
        return Vertex(tensor, indices, part.symmetry(self.of_sources[factor.source]))

    def _instances(self, statement: Statement) -> tuple[list[Instance], set[int]]:
        """With the sums in parentheses that were written out for them. None for a long term."""
        first, terms = len(self.diagrams), statement.terms
        if any(len(term.factors) > MOST_VERTICES for term in terms):
            self.diagrams += [None] * len(terms)
            return [], set()
        multiplied = {f.source for t in terms if not _only_renames(t, statement) for f in t.factors}
        instances, spliced = [], set[int]()
        for number, term in enumerate(terms, first):
            self.diagrams.append(diagram := self._diagram(term, statement.indices))
            factor = term.factors[0]
            if factor.source in multiplied or factor.source not in self._parts:
                instances.append(Instance(term.coefficient, number, diagram, diagram.kept))
                continue
            indices, inner, sums = self._parts[factor.source]
            names = dict(zip(indices, factor.indices, strict=True))
            instances += [
                Instance(c * term.coefficient, n, own, tuple([names[i] for i in labels]))
                for c, n, own, labels in inner
            ]
            spliced |= sums
        return instances, spliced

    def _symmetry(self, statement: Statement, instances: Sequence[Instance]) -> Symmetry | None:
        indices, count = statement.indices, len(statement.indices)
        if statement.copies or not 1 < count <= _MOST_MODES:
            return None
        divisor = []
        for term in (term for term in statement.divisor if term.factors):
            diagram = self._diagram(term, indices)
            divisor.append(Instance(term.coefficient, -1, diagram, diagram.kept))
        numerator, denominator = _Sum(instances, indices), _Sum(divisor, indices)
        found = generated(count, ())
        for axes in _exchanges(statement, instances[0]):
            sign = 0 if found.sign_of(axes) else numerator.sign_of(axes)
            if sign and denominator.sign_of(axes) > 0:
                try:
                    found = generated(count, (*found.generators, (axes, sign)))
                except (Contradiction, OverflowError):
                    return None
        return found or None


def _only_renames(term: Term, statement: Statement) -> bool:
    factor, *others = term.factors
    plain = not (others or factor.cuts or factor.conjugate)
    return plain and sorted(factor.indices) == sorted(statement.indices)


def _exchanges(statement: Statement, instance: Instance) -> Iterator[Axes]:
    """Of one pair of modes, of two pairs, and all that leave one term as it is."""
    count, shape = len(statement.indices), statement.shape
    pairs = [(a, b) for a, b in itertools.combinations(range(count), 2) if shape[a] == shape[b]]
    yield from (swap(count, *pair) for pair in pairs)
    for one, other in itertools.combinations(pairs, 2):
        if len({*one, *other}) == 4:
            yield tuple(map(swap(count, *one).__getitem__, swap(count, *other)))
    if own := permuted(instance.diagram.symmetry, instance.indices, statement.indices):
        yield from (axes for axes, _ in own.generators)


class _Sum:
    """No terms are added up, so that a symmetry holds for the pattern as well as for the values."""

    def __init__(self, instances: Sequence[Instance], indices: Indices) -> None:
        self.instances, self.indices = instances, indices
        same = dict(zip(indices, indices, strict=True))
        self.terms = Counter(instance.under(same) for instance in instances)

    def sign_of(self, axes: Axes) -> int:
        """0 if the sum does not keep to that permutation."""
        names = {index: self.indices[a] for index, a in zip(self.indices, axes, strict=True)}
        for sign in (1, -1):
            left = self.terms.copy()
            for instance in self.instances:
                key, coefficient = instance.under(names)
                left[key, sign * coefficient] -= 1
                if left[key, sign * coefficient] < 0:
                    break
            else:
                return sign
        return 0


def renamings(symmetry: Symmetry, indices: Indices) -> list[tuple[dict[str, str], int]]:
    """Each element of the group, with its sign."""
    return [
        ({index: indices[axis] for index, axis in zip(indices, axes, strict=True)}, sign)
        for axes, sign in symmetry.elements()
    ]


def _orbits(instances: Sequence[Instance], indices: Indices, symmetry: Symmetry) -> list[Instance]:
    """The first of the instances that are each other's images, with the coefficient of them all."""
    images, same = renamings(symmetry, indices), dict(zip(indices, indices, strict=True))
    firsts: list[Instance] = []
    known: dict[Hashable, tuple[int, Coefficient]] = {}
    for instance in instances:
        key, coefficient = instance.under(same)
        if key not in known:
            for names, sign in images:
                image, unit = instance._replace(coefficient=sign).under(names)
                known.setdefault(image, (len(firsts), unit))
            firsts.append(instance._replace(coefficient=0))
        number, unit = known[key]
        total = firsts[number].coefficient + coefficient * unit
        firsts[number] = firsts[number]._replace(coefficient=total)
    return firsts
