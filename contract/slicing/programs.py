"""Rewriting a job so that its statements, and their terms, can run one at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fiberfuse.estimation.trees import Pairs
from fiberfuse.expression import Factor, Program, Statement, Term
from fiberfuse.formats.block_pattern import AnyPattern
from fiberfuse.job import Job
from fiberfuse.runtime.budget import Budget

# An index of extent 1. It gives a scalar intermediate a pattern, so that it can be absent.
_UNIT = "·"


def _factors(statements: Sequence[Statement]) -> Iterator[Factor]:
    return (f for statement in statements for term in statement.terms for f in term.factors)


def last_readers(program: Program) -> dict[int, int]:
    """For each source that is read, the number of the last statement that does."""
    return {f.source: n for n, s in enumerate(program.statements) for f in _factors([s])}


def needed_statements(program: Program) -> list[int]:
    first, needed = len(program.operand_names), set(program.outputs)
    for number in reversed(range(len(program.statements))):
        if first + number in needed:
            needed.update(factor.source for factor in _factors([program.statements[number]]))
    return sorted(source - first for source in needed if source >= first)


def with_separate_outputs(job: Job) -> Job:
    """Every output becomes a statement that nothing reads, and may be thinned or masked."""
    assert job.trees is not None
    program, read = job.program, last_readers(job.program)
    first = len(program.operand_names)
    statements, trees, outputs = list(program.statements), list(job.trees), []
    for source in program.outputs:
        if source in read or program.outputs.count(source) > 1:
            statement = statements[source - first]
            name, indices, shape = statement[:3]
            extents = dict(zip(indices, shape, strict=True))
            copy = Term(1, (Factor(source, name, indices),), extents, name)
            source = first + len(statements)
            statements.append(statement._replace(terms=(copy,)))
            trees.append(())
        outputs.append(source)
    program = Program(program.operand_names, tuple(statements), tuple(outputs))
    return replace(job, program=_with_unit_indices(program), trees=tuple(trees))


def _with_unit_indices(program: Program) -> Program:
    """A factor that gains an index has one more than its tensor has modes."""
    first = len(program.operand_names)
    numbered = list(enumerate(program.statements, first))
    scalars = {n for n, s in numbered if not s.indices and n not in program.outputs}
    if not scalars:
        return program

    def rewritten(term: Term, gains: bool) -> Term:
        factors, extents = [], dict(term.extents)
        for position, factor in enumerate(term.factors):
            added = [f"{_UNIT}{position}"] * (factor.source in scalars)
            added += [_UNIT] * (gains and not position)
            extents.update(dict.fromkeys(added, 1))
            cuts = factor.cuts and (*factor.cuts, *[None] * len(added))
            factors.append(factor._replace(indices=(*factor.indices, *added), cuts=cuts or None))
        return term._replace(factors=tuple(factors), extents=extents)

    statements = []
    for source, statement in numbered:
        if source in scalars:
            statement = statement._replace(indices=(_UNIT,), shape=(1,))
        terms = tuple(rewritten(term, source in scalars) for term in statement.terms)
        statements.append(statement._replace(terms=terms))
    return program._replace(statements=tuple(statements))


def is_output(program: Program, number: int) -> bool:
    return len(program.operand_names) + number in program.outputs


def statement_job(job: Job, number: int) -> tuple[Job, AnyPattern | None]:
    """The job with the settings of one statement's result, and the pattern that it goes onto."""
    if not is_output(job.program, number):
        return replace(job, form="values", drop_tol=None, streamed=False), None
    return job, job.onto[job.program.outputs.index(len(job.program.operand_names) + number)]


def partial_dtype(job: Job) -> np.dtype[Any]:
    """Of partial sums and intermediates, so that a result is rounded or narrowed once."""
    if job.exact is not None:
        return job.exact
    return np.dtype(np.float32) if job.dtype == np.float16 else job.dtype


def term_job(
    job: Job, statement: Statement, term: Term, tree: Pairs, onto: AnyPattern | None, budget: Budget
) -> Job:
    """One term as a job whose operands are its factors, already cut to the term's extents.

    No two factors share an operand, so no product is stored only because two others read it.
    """
    factors = tuple(f._replace(source=n, cuts=None) for n, f in enumerate(term.factors))
    shape = tuple(term.extents[index] for index in statement.indices)
    alone = Statement(statement.name, statement.indices, shape, (term._replace(factors=factors),))
    program = Program(tuple(factor.name for factor in factors), (alone,), (len(factors),))
    # The tree is fixed, and an optimizer might not pickle. Any name keeps the tree as it is.
    optimize = "greedy" if callable(job.optimize) else job.optimize
    return Job(
        program,
        partial_dtype(job),
        job.form,
        (onto,),
        job.threads,
        budget,
        runs="once",
        optimize=optimize,
        trees=(tree,),
        nested=job.nested,
    )
