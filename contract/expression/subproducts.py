"""Statements for the steps of long products, so that the derivatives of all factors share them.

By the product rule alone, a term of n factors has n derivatives that each cost as much as it does.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Sequence

from fiberfuse.expression.drafts import Draft
from fiberfuse.expression.program import Factor, Indices, Statement, Term

Pairs = Sequence[tuple[int, int]]
Step = tuple[int, int]  # the number of a term, and of a pair in its tree

_FEWEST_VARYING = 3  # factors; the derivatives of two cost no more than those of the steps would


def split_products(
    draft: Draft,
    trees: Sequence[Pairs],
    varying: Container[int],
    chosen: Collection[Step] | None = None,
) -> dict[Step, int]:
    """Give a statement to the `chosen` steps, or to all, and return their sources.

    `trees` has one for each term in order, or none at all if the job runs in tiles.
    """
    if not trees:
        return {}
    statements, draft.statements = draft.statements, {}
    numbered, made = enumerate(trees), {}
    for source, statement in statements.items():
        terms = []
        for term, (number, pairs) in zip(statement.terms, numbered, strict=False):
            if sum([factor.source in varying for factor in term.factors]) >= _FEWEST_VARYING:
                steps = {n for n in range(len(pairs)) if chosen is None or (number, n) in chosen}
                term, sources = _split(draft, term, statement.indices, pairs, steps)
                made.update({(number, step): source for step, source in sources.items()})
            terms.append(term)
        draft.statements[source] = statement._replace(terms=tuple(terms))
    return made


def _split(
    draft: Draft, term: Term, free: Indices, pairs: Pairs, steps: Container[int]
) -> tuple[Term, dict[int, int]]:
    count = len(term.factors)
    holders = dict.fromkeys(free, 1 << count)  # a bit for each factor, and one for the result
    for number, factor in enumerate(term.factors):
        for index in factor.indices:
            holders[index] = holders.get(index, 0) | 1 << number
    nodes: list[tuple[int, tuple[Factor, ...]]] = [
        (1 << number, (factor,)) for number, factor in enumerate(term.factors)
    ]
    nodes += [(0, ())] * (len(pairs) + 1 - count)  # the pattern of `onto`, if the tree has it
    made = {}
    for step, (left, right) in enumerate(pairs):
        members, factors = nodes[left][0] | nodes[right][0], nodes[left][1] + nodes[right][1]
        product = _product(term, factors)
        kept = tuple([index for index in product.extents if holders[index] & ~members])
        if step in steps and len(factors) > 1 and members != (1 << count) - 1:
            shape = tuple([term.extents[index] for index in kept])
            made[step] = draft.add(Statement("step", kept, shape, (product,)))
            factors = (draft.factor(made[step], kept),)
        nodes.append((members, factors))
    return _product(term, nodes[-1][1])._replace(coefficient=term.coefficient), made


def _product(term: Term, factors: tuple[Factor, ...]) -> Term:
    extents = {index: term.extents[index] for factor in factors for index in factor.indices}
    return Term(1, factors, extents, term.text)
