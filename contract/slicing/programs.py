"""Rewriting a job so that its statements, and their terms, can run one at a time."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from fiberfuse.estimation.trees import Pairs
from fiberfuse.expression import Factor, Program, Statement, Term
from fiberfuse.formats.block_pattern import AnyPattern
from fiberfuse.formats.packing import PackedPattern
from fiberfuse.job import Job
from fiberfuse.runtime.budget import Budget

# An index of extent 1. It gives a scalar intermediate a pattern, so that it can be absent.
_UNIT = "·"


def last_readers(program: Program) -> dict[int, int]:
    """For each source that is read, the number of the last statement that does."""
    return {f.source: n for n, s in enumerate(program.statements) for f in s.factors}


def needed_statements(program: Program) -> list[int]:
    first, needed = len(program.operand_names), set(program.outputs)
    for number in reversed(range(len(program.statements))):
        if first + number in needed:
            needed.update(factor.source for factor in program.statements[number].factors)
    return sorted(source - first for source in needed if source >= first)


def with_separate_outputs(job: Job) -> Job:
    """Every output becomes a statement that nothing reads, and may be thinned or masked."""
    assert job.trees is not None
    program, read = job.program, last_readers(job.program)
    first = len(program.operand_names)
    statements, trees, outputs = list(program.statements), list(job.trees), []
    for source in program.outputs:
        statement = statements[source - first]
        if source in read or program.outputs.count(source) > 1 or statement.divisor:
            name, indices, shape = statement[:3]
            extents = dict(zip(indices, shape, strict=True))
            copy = Term(1, (Factor(source, name, indices),), extents, name)
            source = first + len(statements)
            statements.append(statement._replace(terms=(copy,), divisor=()))
            trees.append(())
        outputs.append(source)
    program = Program(program.operand_names, tuple(statements), tuple(outputs))
    return replace(job, program=_with_unit_indices(program), trees=tuple(trees))


def _with_unit_indices(program: Program) -> Program:
    """A factor that gains an index has one more than its tensor has modes."""
    first = len(program.operand_names)
    numbered = list(enumerate(program.statements, first))
    scalars = {n for n, s in numbered if not s.indices and n not in program.outputs}
    scalars -= {f.source for _, s in numbered for term in s.divisor for f in term.factors}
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
    onto = job.onto[job.program.outputs.index(len(job.program.operand_names) + number)]
    assert not isinstance(onto, PackedPattern)
    return job, onto


def partial_dtype(job: Job) -> np.dtype[Any]:
    """Of partial sums and intermediates, so that a result is rounded or narrowed once."""
    if job.exact is not None:
        return job.exact
    return np.dtype(np.float32) if job.dtype == np.float16 else job.dtype


def term_job(
    job: Job, statement: Statement, term: Term, tree: Pairs, onto: AnyPattern | None, budget: Budget
) -> Job:
    """One term as a job whose operands are its factors and then the divisor's, already cut.

    No two factors share an operand, so no product is stored only because two others read it.
    """
    numbers = itertools.count()
    shape = tuple(term.extents[index] for index in statement.indices)
    divisor = tuple([part._replace(extents=term.extents) for part in statement.divisor])
    alone = Statement(statement.name, statement.indices, shape, (term,), (), divisor)
    alone = alone.with_factors(lambda factor: factor._replace(source=next(numbers), cuts=None))
    names = tuple([factor.name for factor in alone.factors])
    program = Program(names, (alone,), (len(names),))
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
