"""Forward-mode differentiation of a program: the product rule, statement by statement."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from fiberfuse.expression.drafts import Draft
from fiberfuse.expression.program import Term


def add_tangents(draft: Draft, given: Mapping[int, int]) -> dict[int, int]:
    """The source of the tangent of each source that varies, from those of some operands."""
    tangents = dict(given)
    for source, statement in list(draft.statements.items()):
        terms = [*_varied([*statement.terms, *draft.quotient_rule(source)], tangents)]
        if terms:
            name = f"{statement.name}'"
            tangents[source] = draft.add(statement._replace(name=name, terms=tuple(terms)))
    return tangents


def _varied(terms: Iterable[Term], tangents: Mapping[int, int]) -> Iterator[Term]:
    for term in terms:
        for place, factor in enumerate(term.factors):
            if factor.source in tangents:
                varied = factor._replace(source=tangents[factor.source])
                factors = (*term.factors[:place], varied, *term.factors[place + 1 :])
                yield term._replace(factors=factors)
