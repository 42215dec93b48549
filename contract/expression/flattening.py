"""Flatten the tree of named notation into statements that are sums of plain products.

The meaning is always that of the multiplied-out expression. Terms are gathered in a statement
of their own wherever that keeps the meaning: when they hold the same *visible* indices, those
that the left side, a neighbouring factor or a permutation operator mentions too.
"""

from __future__ import annotations

import copy
import itertools
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence, Set
from math import prod

from fiberfuse.errors import ExpressionError
from fiberfuse.expression.coefficients import ONE
from fiberfuse.expression.flat import FlatFactor, FlatProgram, FlatStatement, FlatTerm
from fiberfuse.expression.free_indices import free_indices
from fiberfuse.expression.limits import MAX_EXPANDED_FACTORS, MAX_EXPANDED_TERMS, MAX_ORDER
from fiberfuse.expression.messages import listed, shortened, term_error
from fiberfuse.expression.numerators import numerator_of
from fiberfuse.expression.program import Indices
from fiberfuse.expression.syntax import (
    Bracket,
    Divisor,
    Permutation,
    WrittenFactor,
    WrittenStatement,
    WrittenTerm,
)


class Flattener:
    """`add` the statements in order, and then take the `program`."""

    def __init__(self, text: str) -> None:
        self.statements: list[FlatStatement] = []
        self.assigned: dict[str, int] = {}
        self.permutations: dict[Permutation, None] = {}
        self._text = text
        self._left_side: dict[str, int] = {}
        self._anonymous_count = 0
        self._expanded_terms = 0
        self._expanded_factors = 0
        self._passed_limit = False  # unlike other faults, that of a part is one of the whole
        self._repeats = 1  # of the product that is tried out

    def add(self, statement: WrittenStatement) -> None:
        name, written, products, updates = statement
        if written is None:
            written = free_indices(products, self._text)
        indices = tuple(dict.fromkeys(written))
        self._left_side = {index: mode for mode, index in enumerate(indices)}
        terms = self._sum(products, frozenset(indices), False)
        for term in terms:
            self._check_divided(term)
            if not term.factors:
                raise self._error(term, "adds a plain number; a number can only scale a tensor")
            held = term.held
            if not held.issuperset(indices):
                missing = listed(index for index in indices if index not in held)
                left_side = shortened(f"{name}({','.join(written)})")
                raise self._error(term, f"lacks index {missing} of the left side {left_side}")
        if indices != written:
            indices, terms = self._on_a_diagonal(written, terms, updates)
        self.assigned[name] = self._append(FlatStatement(name, indices, tuple(terms), False))

    def _check_divided(self, term: FlatTerm) -> None:
        if lacking := sorted(term.divided_along - term.held):
            problem = f"divides along index {listed(lacking)}, which none of its factors has"
            raise self._error(term, problem)
        if term.divisors:
            raise self._error(term, "divides a plain number; a number can only scale a tensor")

    def _on_a_diagonal(
        self, written: Indices, terms: list[FlatTerm], updates: bool
    ) -> tuple[Indices, list[FlatTerm]]:
        """Distinct indices for a left side that repeats some, and its terms under them."""
        distinct = tuple(dict.fromkeys(written))
        repeats = {f"{i}#{mode}": i for mode, i in enumerate(written) if i in written[:mode]}
        indices = tuple(f"{i}#{m}" if f"{i}#{m}" in repeats else i for m, i in enumerate(written))
        earlier, added = terms[:updates], terms[updates:]
        copies, name = tuple(map(distinct.index, repeats.values())), self._anonymous_name()
        number = self._append(FlatStatement(name, distinct, tuple(added), True, copies))
        part = FlatFactor(~number, name, (*distinct, *repeats))
        whole = [
            term._replace(factors=(term.factors[0]._replace(indices=indices, spaced_as=written),))
            for term in earlier
        ]
        return indices, [*whole, FlatTerm(ONE, (part,), _joined_text(added), added[0].position)]

    def _anonymous_name(self) -> str:
        self._anonymous_count += 1
        return f"({self._anonymous_count})"

    @property
    def program(self) -> FlatProgram:
        return FlatProgram(self.statements, self.assigned, list(self.permutations))

    def try_out(
        self, products: Sequence[WrittenTerm], later: Iterable[tuple[WrittenTerm, int]] = ()
    ) -> None:
        """Refuse a part of the next statement if it alone expands too far, or does so with `later`
        products, each of which is written so many times.

        With no index visible it gathers the most, so the whole cannot expand less.
        """
        trial = copy.copy(self)
        trial.statements, trial.permutations = [], {}
        trial._refuse_past_limits(products)
        for product, trial._repeats in later:
            if _leading_operators(product):  # other terms may share its expansion
                self.try_out([product])
            else:
                trial._refuse_past_limits([product])

    def _refuse_past_limits(self, products: Sequence[WrittenTerm]) -> None:
        try:
            self._sum(products, frozenset(), False)
        except ExpressionError:
            if self._passed_limit:
                raise

    def _append(self, statement: FlatStatement) -> int:
        if len(statement.indices) > MAX_ORDER:
            problem = f"has {len(statement.indices)} free indices; the limit is {MAX_ORDER}"
            raise self._error(statement.terms[0], problem)
        self.statements.append(statement)
        return len(self.statements) - 1

    def _sum(
        self, products: Sequence[WrittenTerm], visible: Set[str], conjugate: bool
    ) -> list[FlatTerm]:
        # Terms with the same leading operators share one bundle; every other term has its own.
        bundles: dict[Hashable, list[WrittenTerm]] = {}
        for number, product in enumerate(products):
            operators = _leading_operators(product)
            bundles.setdefault(_effect(operators) if operators else number, []).append(product)
        terms = []
        for bundle in bundles.values():
            if _leading_operators(bundle[0]):
                terms += self._permuted(bundle, visible, conjugate)
            else:
                terms += self._product(bundle[0], visible, conjugate)
        return terms

    def _product(self, product: WrittenTerm, visible: Set[str], conjugate: bool) -> list[FlatTerm]:
        coefficient = product.coefficient.conjugated() if conjugate else product.coefficient
        factors = [
            self._factor(item, conjugate)
            for item in product.items
            if isinstance(item, WrittenFactor)
        ]
        if len(factors) == len(product.items):
            return [FlatTerm(coefficient, tuple(factors), product.text, product.position)]
        items = _operands_of(product)
        mentions = Counter(index for item in items for index in set(item.indices))
        sums = []
        for item in items:
            if isinstance(item, WrittenFactor):
                sums.append([FlatTerm(ONE, (self._factor(item, conjugate),), "", 0)])
            elif isinstance(item, Divisor):
                terms = self._sum(item.terms, item.indices, conjugate != item.conjugate)
                for term in terms:
                    self._check_divided(term)
                sums.append([FlatTerm(ONE, (), "", 0, (tuple(terms),))])
            else:
                seen = {index for index in item.indices if index in visible or mentions[index] > 1}
                terms = self._sum(item.terms, seen, conjugate != item.conjugate)
                sums.append(self._gathered(terms, seen, reused=False))
        count = 1
        for terms in sums:
            count = min(count * len(terms), MAX_EXPANDED_TERMS + 1)
        self._spend(count, sum(_factor_count(t) * count // len(t) for t in sums), product)
        coefficients = [coefficient]
        try:
            for terms in sums:
                coefficients = [c.times(term.coefficient) for c in coefficients for term in terms]
        except ExpressionError as error:
            self._passed_limit = True
            raise self._error(product, f"cannot be multiplied out: {error}") from None
        terms = [
            FlatTerm(
                coefficient,
                tuple(factor for part in parts for factor in part.factors),
                product.text,
                product.position,
                tuple(divisor for part in parts for divisor in part.divisors),
            )
            for coefficient, parts in zip(coefficients, itertools.product(*sums), strict=True)
        ]
        return [self._divided(term, visible) if term.divisors else term for term in terms]

    def _divided(self, term: FlatTerm, visible: Set[str]) -> FlatTerm:
        """Each divisor and its numerator become a statement, if the term has their indices."""
        while term.divisors and term.factors and term.divided_along <= term.held:
            divisor, rest = term.divisors[0], term._replace(divisors=term.divisors[1:])
            along, later = {i for part in divisor for i in part.held}, visible | rest.divided_along
            chosen = numerator_of([{*factor.indices} for factor in term.factors], along, later)
            numerator = FlatTerm(
                ONE, tuple([term.factors[n] for n in chosen]), term.text, term.position
            )
            others = [factor for n, factor in enumerate(term.factors) if n not in chosen]
            kept = along.union(later, *(factor.indices for factor in others))
            others.insert(chosen[0], self._part([numerator], kept, divisor))
            term = rest._replace(factors=tuple(others))
        return term

    def _part(
        self, terms: Sequence[FlatTerm], kept: Set[str], divisor: tuple[FlatTerm, ...] = ()
    ) -> FlatFactor:
        """A statement of its own. It has the left side's order where that has one, so that adding
        to that needs no transposition."""
        written = dict.fromkeys(i for f in terms[0].factors for i in f.indices if i in kept)
        indices = tuple(sorted(written, key=lambda i: self._left_side.get(i, MAX_ORDER)))
        name = self._anonymous_name()
        number = self._append(FlatStatement(name, indices, tuple(terms), True, (), divisor))
        return FlatFactor(~number, name, indices)

    def _permuted(
        self, bundle: Sequence[WrittenTerm], visible: Set[str], conjugate: bool
    ) -> list[FlatTerm]:
        """Apply the operators that all these products start with to the sum of their rests."""
        operators = _leading_operators(bundle[0])
        self.permutations.update(dict.fromkeys(operators))
        seen = {*visible, *(index for operator in operators for index in operator.indices)}
        terms = []
        for product in bundle:
            rest = product._replace(items=product.items[len(operators) :])
            terms += self._product(rest, seen, conjugate)
        terms = self._gathered(terms, seen, reused=True)
        copies = prod(operator.term_count for operator in operators)
        self._spend(copies * len(terms), copies * _factor_count(terms), bundle[0])
        for operator in reversed(operators):
            terms = [
                term.renamed(renaming, negate)
                for renaming, negate in operator.exchanges()
                for term in terms
            ]
        return terms

    def _gathered(self, terms: list[FlatTerm], visible: Set[str], reused: bool) -> list[FlatTerm]:
        """The same sum with one term for each set of visible indices.

        A lone product gets a statement of its own only if it is about to be `reused`, and terms
        with more indices than a tensor can have get none.
        """
        alike: dict[frozenset[str] | None, list[FlatTerm]] = {}
        for term in terms:
            key = frozenset(term.held & visible) if term.factors and not term.divisors else None
            alike.setdefault(key, []).append(term)
        gathered = []
        for held, members in alike.items():
            first = members[0]
            is_lone = len(members) == 1 and not (reused and len(first.factors) > 1)
            if held is None or is_lone or len(held) > MAX_ORDER:
                gathered += members
                continue
            factor = self._part(members, held)
            gathered.append(FlatTerm(ONE, (factor,), _joined_text(members), first.position))
        return gathered

    def _factor(self, tensor: WrittenFactor, conjugate: bool) -> FlatFactor:
        source = ~self.assigned[tensor.name] if tensor.occurrence is None else tensor.occurrence
        return FlatFactor(source, tensor.name, tensor.indices, conjugate)

    def _spend(self, terms: int, factors: int, product: WrittenTerm) -> None:
        self._expanded_terms += terms * self._repeats
        self._expanded_factors += factors * self._repeats
        for spent, limit, what in (
            (self._expanded_terms, MAX_EXPANDED_TERMS, "terms"),
            (self._expanded_factors, MAX_EXPANDED_FACTORS, "factors"),
        ):
            if spent > limit:
                self._passed_limit = True
                raise self._error(product, f"expands past the limit of {limit:,} {what}")

    def _error(self, term: WrittenTerm | FlatTerm, problem: str) -> ExpressionError:
        return term_error(term.text, problem, self._text, term.position)


def _leading_operators(product: WrittenTerm) -> list[Permutation]:
    operators = []
    for item in product.items:
        if not isinstance(item, Permutation):
            break
        operators.append(item)
    return operators


def _effect(operators: Sequence[Permutation]) -> Hashable:
    """Equal for P(i/j) P(a/b) and P(b/a) P(i/j): operators on different indices commute."""
    sides = tuple(frozenset(operator) for operator in operators)
    indices = [index for operator in operators for index in operator.indices]
    return frozenset(sides) if len(set(indices)) == len(indices) else sides


def _operands_of(product: WrittenTerm) -> list[WrittenFactor | Bracket | Divisor]:
    """The items, with a permutation operator and all that follows it put in parentheses."""
    items: list[WrittenFactor | Bracket | Divisor] = []
    for at, item in enumerate(product.items):
        if isinstance(item, Permutation):
            rest = product._replace(coefficient=ONE, items=product.items[at:])
            indices = frozenset(index for part in rest.items for index in part.indices)
            return [*items, Bracket((rest,), indices, False)]
        items.append(item)
    return items


def _factor_count(terms: Sequence[FlatTerm]) -> int:
    return sum(len(term.factors) + sum(map(_factor_count, term.divisors)) for term in terms)


def _joined_text(terms: Sequence[FlatTerm]) -> str:
    first, *others = {term.position: term.text for term in terms}.values()
    signed = [text if text.startswith(("-", "−")) else f"+ {text}" for text in others]
    return shortened(" ".join([first, *signed])) if others else first
