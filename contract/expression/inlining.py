"""Writing a statement out where it is read."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from fiberfuse.expression.program import Factor, Program, Statement, Term


def inlined(program: Program, source: int) -> Program:
    """The program in which nothing reads that statement, so that it is never stored."""
    definition = program.statements[source - len(program.operand_names)]
    statements = tuple(
        statement._replace(
            terms=tuple(new for t in statement.terms for new in written_out(t, source, definition))
        )
        for statement in program.statements
    )
    return program._replace(statements=statements)


def written_out(term: Term, source: int, definition: Statement) -> Iterator[Term]:
    if all(factor.source != source for factor in term.factors):
        yield term
        return
    choices, taken = [], set(term.extents)
    for factor in term.factors:
        if factor.source == source:
            summed = _free_names(definition, taken)
            choices.append([_substituted(t, definition, factor, summed) for t in definition.terms])
        else:
            choices.append([Term(1, (factor,), term.extents, "")])
    for chosen in itertools.product(*choices):
        coefficient, extents = term.coefficient, dict(term.extents)
        for part in chosen:
            coefficient *= part.coefficient
            extents.update(part.extents)
        factors = tuple(factor for part in chosen for factor in part.factors)
        yield Term(coefficient, factors, extents, term.text)


def _free_names(definition: Statement, taken: set[str]) -> dict[str, str]:
    """For its summed indices, with primes where their own are taken. Reports show them."""
    names = {}
    for index in dict.fromkeys(index for term in definition.terms for index in term.extents):
        if index not in definition.indices:
            names[index] = index
            while names[index] in taken:
                names[index] += "'"
            taken.add(names[index])
    return names


def _substituted(term: Term, definition: Statement, use: Factor, summed: dict[str, str]) -> Term:
    """One of the definition's terms under a reader's indices, cuts and conjugation."""
    extents = {summed[i]: n for i, n in term.extents.items() if i in summed}
    names = summed | dict(zip(definition.indices, use.indices, strict=True))
    outer = dict(zip(definition.indices, use.cuts or (), strict=False))
    factors = []
    for factor in term.factors:
        inner = factor.cuts or (None,) * len(factor.indices)
        cuts = tuple(map(composed, inner, map(outer.get, factor.indices)))
        factors.append(
            factor._replace(
                indices=tuple(names[index] for index in factor.indices),
                cuts=None if all(cut is None for cut in cuts) else cuts,
                conjugate=factor.conjugate != use.conjugate,
            )
        )
    coefficient = term.coefficient.conjugate() if use.conjugate else term.coefficient
    return Term(coefficient, tuple(factors), extents, term.text)


def composed(first: range | None, then: range | None) -> range | None:
    """The coordinates left by one cut and then another. None keeps all."""
    if first is None or then is None:
        return then if first is None else first
    start, step = first.start + then.start * first.step, first.step * then.step
    return range(start, start + step * len(then), step)
