"""Sums in parentheses that are cheaper multiplied out: (U V + A) x = U (V x) + A x."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from fiberfuse.estimation import costs
from fiberfuse.expression.inlining import inlined, written_out
from fiberfuse.expression.program import Program, Statement, Term
from fiberfuse.expression.pruning import needed_part

_NOTABLE_ENTRIES = 2**16  # a smaller sum takes less time than planning its terms again
_TERM_PLANNING = 5e5  # nanoseconds; all terms of a rewritten program are planned again
_SHRINKING = 4  # how many times larger than its reader's result a sum must be
_CLEAR_GAIN = 2.0  # beyond the error of the estimates
_GAIN_WORTH_DIGITS = 8.0  # for a difference of two tensors, which is exact where they are close
_MOST_TERMS = 64  # each is searched for its tree
# Sums that multiply each other are often residuals, which lose digits when multiplied out.
_ENTRIES_WORTH_DIGITS = 2**23


class TermEstimate(NamedTuple):
    cost: float
    nnz: float


def multiplied_out(
    program: Program,
    estimates: Sequence[TermEstimate],
    cost_of: Callable[[int, Term], float],
    planning_share: float,
) -> Program | None:
    """None if it is best as written. `estimates` has all terms in order, and `cost_of` judges
    another term for the statement of a source."""
    remaining = iter(estimates)
    numbered = list(enumerate(program.statements, len(program.operand_names)))
    known = {source: [next(remaining) for _ in s.terms] for source, s in numbered}
    sums = _Sums(program, known)
    chosen: set[int] = set()
    saved = 0.0
    for source, statement in reversed(numbered) if sums.entries else ():
        if source in chosen:
            continue
        # A permutation operator reads its sum in several terms.
        readers: dict[frozenset[int], list[tuple[Term, TermEstimate]]] = {}
        for term, estimate in zip(statement.terms, known[source], strict=True):
            if read := sums.read_by([term]):
                readers.setdefault(read, []).append((term, estimate))
        for group in readers.values():
            written, nnz = [term for term, _ in group], max(e.nnz for _, e in group)
            terms, family = sums.expanded(written, {*statement.indices}, nnz)
            gain = _GAIN_WORTH_DIGITS if any(map(sums.is_difference, family)) else _CLEAR_GAIN
            cost = sum(e.cost for _, e in group) + sum(map(sums.cost, family))
            left = cost / gain
            if family and all((left := left - cost_of(source, term)) > 0 for term in terms):
                chosen.update(family)
                saved += cost - cost / gain + left
    if saved <= planning_share * _TERM_PLANNING * len(estimates):
        return None
    for source in sorted(chosen, reverse=True):
        program = inlined(program, source)
    return needed_part(program)


class _Sums:
    """The statements that only one other reads, and that are large enough to think about."""

    def __init__(self, program: Program, known: dict[int, list[TermEstimate]]) -> None:
        self.known = known
        self.statements = dict(enumerate(program.statements, len(program.operand_names)))
        readers = Counter(
            source
            for statement in program.statements
            for source in {factor.source for factor in statement.factors}
        )
        movable = program.undivided.difference(program.outputs)
        self.entries = {
            source: entries
            for source, statement in self.statements.items()
            if readers[source] == 1 and source in movable and not statement.copies
            if (entries := max(estimate.nnz for estimate in known[source])) >= _NOTABLE_ENTRIES
        }

    def cost(self, source: int) -> float:
        return sum(cost + 2 * costs.MOVE * nnz for cost, nnz in self.known[source])

    def read_by(self, terms: Iterable[Term]) -> frozenset[int]:
        return frozenset(f.source for t in terms for f in t.factors if f.source in self.entries)

    def expanded(
        self, terms: list[Term], free: set[str], result_nnz: float
    ) -> tuple[list[Term], list[int]]:
        """The terms with the sums that dwarf their result written out, and those sums."""
        family: list[int] = []
        while large := [
            source
            for source in self.read_by(terms)
            if self.entries[source] > _SHRINKING * result_nnz
            if _is_rounded(self.statements[source]) or _is_only_picked(source, terms, free)
            if self.entries[source] > _ENTRIES_WORTH_DIGITS or not self.is_squared(source, terms)
        ]:
            source, definition = max(large), self.statements[max(large)]
            reads = [sum(factor.source == source for factor in term.factors) for term in terms]
            if sum(len(definition.terms) ** count for count in reads) > _MOST_TERMS:
                break
            terms = [new for term in terms for new in written_out(term, source, definition)]
            family.append(source)
        return terms, family

    def is_difference(self, source: int) -> bool:
        terms = self.statements[source].terms
        plain = {term.coefficient for term in terms if len(term.factors) == 1}
        small = self.entries[source] <= _ENTRIES_WORTH_DIGITS
        return small and any(-coefficient in plain for coefficient in plain)

    def is_squared(self, source: int, terms: Iterable[Term]) -> bool:
        """Whether it multiplies another large sum entry by entry."""
        for term in terms:
            read = [(f.source, {*f.indices}) for f in term.factors if f.source in self.entries]
            held = [indices for _, indices in read]
            if any(own == source and held.count(indices) > 1 for own, indices in read):
                return True
        return False


def _is_rounded(statement: Statement) -> bool:
    """A name for a plain sum keeps its digits. One that holds a product has lost them already."""
    return statement.is_anonymous or any(term.factors[1:] for term in statement.terms)


def _is_only_picked(source: int, terms: Iterable[Term], free: set[str]) -> bool:
    reads = [[f for f in term.factors if f.source == source] for term in terms]
    return all(len(own) < 2 and free.issuperset(f.indices) for own in reads for f in own)
