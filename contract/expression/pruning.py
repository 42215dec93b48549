"""Fewer statements with the same outputs."""

from __future__ import annotations

from collections import Counter

from fiberfuse.expression.program import Program, Statement, Term


def needed_part(program: Program) -> Program:
    """The program without the statements that no output reads. Operands keep their numbers."""
    names, statements, outputs = program
    numbered = list(enumerate(statements, len(names)))
    needed = {*range(len(names)), *outputs}
    for source, statement in reversed(numbered):
        if source in needed:
            needed.update([factor.source for factor in statement.factors])
    if len(needed) == len(names) + len(statements):
        return program
    moved = {source: rank for rank, source in enumerate(sorted(needed))}
    kept = [
        statement.with_factors(lambda factor: factor._replace(source=moved[factor.source]))
        for source, statement in numbered
        if source in needed
    ]
    return Program(names, tuple(kept), tuple(moved[source] for source in outputs))


def with_runs_joined(program: Program) -> Program:
    """One sum for each run of `+=` whose partial sums nothing else reads.

    Each statement of a run would copy the sum so far, which takes quadratic time and memory.
    """
    names, statements, outputs = program
    if len(statements) == 1:
        return program
    reads = Counter(f.source for statement in statements for f in statement.factors)
    reads.update(outputs)
    heads: dict[int, Statement] = {}
    sums: dict[int, list[Term]] = {}  # each belongs to the last statement of its run so far
    for source, statement in enumerate(statements, len(names)):
        heads[source], sums[source] = statement, list(statement.terms)
        for number, term in enumerate(statement.terms):
            earlier = term.factors[0].source
            if earlier in heads and reads[earlier] == 1 and _carries_over(term, statement):
                # The new terms take the old indices, so that no term is renamed twice.
                renaming = dict(zip(term.factors[0].indices, heads[earlier].indices, strict=True))
                del sums[source][number]
                sums[earlier] += [with_free_indices(added, renaming) for added in sums[source]]
                sums[source] = sums.pop(earlier)
                heads[source] = statement._replace(
                    indices=tuple(map(renaming.__getitem__, statement.indices))
                )
                break
    if len(sums) == len(statements):
        return program
    joined = [head._replace(terms=tuple(sums.get(source, ()))) for source, head in heads.items()]
    return needed_part(Program(names, tuple(joined), outputs))


def _carries_over(term: Term, statement: Statement) -> bool:
    """Whether the term is just the whole earlier value of the statement's name."""
    factor = term.factors[0]
    return (
        len(term.factors) == 1
        and factor.name == statement.name
        and not (term.has_number or factor.cuts or factor.conjugate)
        and sorted(factor.indices) == sorted(statement.indices)
    )


def with_free_indices(term: Term, free: dict[str, str]) -> Term:
    """A summed index whose name is taken gains primes."""
    if all(old == new for old, new in free.items()):
        return term
    renaming, taken = dict(free), {*free.values(), *term.extents}
    for index in term.extents:
        if index not in free:
            name = index
            if index in free.values():
                while name in taken:
                    name += "'"
                taken.add(name)
            renaming[index] = name
    factors = [f._replace(indices=tuple(renaming[i] for i in f.indices)) for f in term.factors]
    extents = {renaming[index]: extent for index, extent in term.extents.items()}
    return term._replace(factors=tuple(factors), extents=extents)
