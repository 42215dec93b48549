"""Reverse-mode differentiation of a program.

The adjoint of a source is the gradient of Re <cotangent, result> with respect to it, as in torch.
It is kept in pieces, one for each way in which `spaces` cuts the source, so that no statement has
to put a block into a larger tensor.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Container, Iterable, Mapping, Sequence

from fiberfuse.expression.drafts import Draft, Mask, Ones, Piece, plain_indices
from fiberfuse.expression.inlining import composed, written_out
from fiberfuse.expression.means import Steps, averaged
from fiberfuse.expression.program import Factor, Indices, Statement, Term
from fiberfuse.expression.spaces import Cuts, cuts_and_shape

_MOST_WRITTEN_OUT = 4  # factors of a product that is repeated in each of its readers

Kept = Mapping[str, range | None]  # the coordinates of some indices; None for all
Share = tuple[Factor, Term]  # a use of a source, and what it adds to the adjoint under its indices


class Adjoints:
    """Adds to the draft the statements for the gradients with respect to some `operands`.

    The adjoints of the `confined` sources are computed only where those have entries. Every
    quotient that lacks some must be among them. Of these, the `stored` ones are known to fit.
    """

    def __init__(
        self,
        draft: Draft,
        operands: Collection[int],
        is_complex: bool,
        confined: Container[int],
        stored: Container[int],
    ) -> None:
        self.draft, self.is_complex = draft, is_complex
        self.confined, self.stored = confined, stored
        self.varying = draft.dependents(operands)
        self.unbounded: dict[int, int] = {}  # new statements that may outgrow a source, and that
        self._shares: dict[int, dict[Cuts, list[Share]]] = {}
        self._unstored: set[int] = set()  # statements that are written out where they are read

    def seed(self, cotangent: int, pieces: Iterable[Piece]) -> None:
        """That operand is the cotangent of the result that these pieces make up."""
        for source, cuts in pieces:
            indices = plain_indices(len(self.draft.shapes[source]))
            extents = dict(zip(indices, self.draft.shapes[source], strict=True))
            term = Term(1, (self.draft.factor(cotangent, indices, cuts),), extents, "")
            self._note(self.draft.factor(source, indices), term)

    def sweep(self) -> None:
        for source in reversed(list(self.draft.statements)):
            for cuts, shares in self._shares.pop(source, {}).items():
                self._pass_on(source, self._add_adjoint(source, cuts, shares), cuts)

    def gradient(self, operand: int, steps: Steps) -> list[Piece]:
        """After the sweep. The caller takes from these pieces the operand's entries.

        It is averaged over each of the `steps`, which make up the operand's symmetry.
        """
        pieces = []
        for cuts, shares in self._shares.get(operand, {}).items():
            # Only a whole sum of plain terms is cut down by the `onto` of its output.
            loose = bool(steps) or any(_is_diagonal(use) or _lacking(use, x) for use, x in shares)
            source = self._add_sum(operand, cuts, shares, loose and operand in self.confined)
            if loose:
                self.unbounded[source] = operand
            pieces.append(Piece(source, cuts))
        if steps:
            pieces = averaged(self.draft, pieces, steps)
        return pieces or [Piece(self.draft.add_zeros(self.draft.shapes[operand]))]

    def _note(self, use: Factor, term: Term) -> None:
        if use.source in self.varying:
            pieces = self._shares.setdefault(use.source, {})
            pieces.setdefault(use.cuts, []).append((use, self._written_out(term)))

    def _written_out(self, term: Term) -> Term:
        for source in self._unstored.intersection([factor.source for factor in term.factors]):
            (term,) = written_out(term, source, self.draft.statements[source])
        return term

    def _add_adjoint(self, source: int, cuts: Cuts, shares: Sequence[Share]) -> int:
        """A lone product that would be large is left for its readers to order, with no mask."""
        (use, term), *others = shares
        is_lone = not (others or _is_diagonal(use) or _lacking(use, term))
        is_view = len(term.factors) == 1 and len(term.extents) == len(use.indices)
        confined = source in self.confined
        is_short = len(term.factors) <= _MOST_WRITTEN_OUT
        if is_lone and (is_view or (confined and is_short and source not in self.stored)):
            adjoint = self._add_sum(source, cuts, shares, masked=False)
            self._unstored.add(adjoint)
        else:
            adjoint = self._add_sum(source, cuts, shares, confined)
            self.unbounded[adjoint] = source
        return adjoint

    def _add_sum(self, source: int, cuts: Cuts, shares: Sequence[Share], masked: bool) -> int:
        draft, whole = self.draft, self.draft.shapes[source]
        shape, terms = cuts_and_shape(cuts or (), whole)[1], []
        for use, term in shares:
            if masked:
                more = [draft.factor(draft.constant(Mask(source)), use.indices, cuts)]
            else:
                ones = {index: Ones((term.extents[index],)) for index in _lacking(use, term)}
                more = [draft.factor(draft.constant(x), (index,)) for index, x in ones.items()]
            term = term._replace(factors=(*term.factors, *more))
            terms.append(_renamed(*self._off_diagonal(term, use.indices)))
        return draft.add(Statement("(adjoint)", plain_indices(len(shape)), shape, tuple(terms)))

    def _off_diagonal(self, term: Term, indices: Indices) -> tuple[Term, Indices]:
        """An equal term under distinct indices."""
        distinct = tuple(dict.fromkeys(indices))
        repeated = [mode for mode, index in enumerate(indices) if index in indices[:mode]]
        if not repeated:
            return term, indices
        shape = tuple([term.extents[index] for index in distinct])
        copies = tuple([distinct.index(indices[mode]) for mode in repeated])
        diagonal = self.draft.add(Statement("(diagonal)", distinct, shape, (term,), copies))
        new = plain_indices(len(indices))
        stored = [new[mode] for mode in (*map(indices.index, distinct), *repeated)]
        extents = {name: term.extents[index] for name, index in zip(new, indices, strict=True)}
        return Term(1, (self.draft.factor(diagonal, tuple(stored)),), extents, term.text), new

    def _pass_on(self, source: int, adjoint: int, cuts: Cuts) -> None:
        """Share a piece of a statement's adjoint among the factors of its terms."""
        statement = self.draft.statements[source]
        indices = (*statement.indices, *[statement.indices[mode] for mode in statement.copies])
        kept: dict[str, range | None] = {}
        for index, cut in zip(indices, cuts or (), strict=False):
            kept[index] = _common(kept.get(index), cut)
        # The modes of a diagonal may be cut differently. It lies where they overlap.
        inner = [_within(cut, kept[i]) for i, cut in zip(indices, cuts or (), strict=False)]
        weight = self.draft.factor(adjoint, indices, cuts_and_shape(inner, (0,) * len(inner))[0])
        if statement.divisor:
            weight = self._divided(source, weight, cuts, kept)
        for term in (*statement.terms, *self.draft.quotient_rule(source)):
            self._pass_through(_cut(term, kept), weight, source)

    def _divided(self, source: int, adjoint: Factor, cuts: Cuts, kept: Kept) -> Factor:
        """The adjoint of the numerator. Where that has no entry, the divisor may be anything."""
        draft, statement = self.draft, self.draft.statements[source]
        shape = draft.shapes[adjoint.source]
        extents = dict(zip(statement.indices, shape, strict=True))
        term = self._written_out(Term(1, (adjoint,), extents, statement.terms[0].text))
        divisor = tuple(
            x._replace(
                coefficient=x.coefficient.conjugate(), factors=(*map(self._conjugate, x.factors),)
            )
            for x in (_cut(written, kept) for written in statement.divisor)
        )
        quotient = draft.add(
            Statement("(quotient)", statement.indices, shape, (term,), (), divisor)
        )
        if source in self.confined and adjoint.source in self._unstored:
            draft.multiply(quotient, draft.constant(Mask(source)), cuts)
        return draft.factor(quotient, statement.indices)

    def _pass_through(self, term: Term, weight: Factor, source: int) -> None:
        for place, use in enumerate(term.factors):
            if use.source in self.varying and use.source != source:
                rest = [*term.factors[:place], *term.factors[place + 1 :]]
                if use.conjugate:
                    coefficient, factors = term.coefficient, (*rest, self._conjugate(weight))
                else:
                    coefficient = term.coefficient.conjugate()
                    factors = (*map(self._conjugate, rest), weight)
                self._note(use, Term(coefficient, factors, term.extents, term.text))

    def _conjugate(self, factor: Factor) -> Factor:
        """Real factors stay as they are, so that the planner knows their products again."""
        return factor._replace(conjugate=not factor.conjugate) if self.is_complex else factor


def _is_diagonal(use: Factor) -> bool:
    return len(set(use.indices)) < len(use.indices)


def _lacking(use: Factor, term: Term) -> list[str]:
    """The indices that were summed in this factor alone. The adjoint is constant along them."""
    held = {index for factor in term.factors for index in factor.indices}
    return [index for index in dict.fromkeys(use.indices) if index not in held]


def _renamed(term: Term, free: Indices) -> Term:
    """With plain indices, of which the free ones are the first."""
    old = dict.fromkeys([*free, *(index for f in term.factors for index in f.indices)])
    names = dict(zip(old, plain_indices(len(old)), strict=True))
    factors = [f._replace(indices=tuple([names[i] for i in f.indices])) for f in term.factors]
    return term._replace(factors=tuple(factors), extents={names[i]: term.extents[i] for i in old})


def _cut(term: Term, kept: Kept) -> Term:
    """The part of a term in which some indices run over these coordinates."""
    extents = {index: len(cut) for index, cut in kept.items() if cut is not None}
    if not extents:
        return term
    factors = []
    for factor in term.factors:
        own = factor.cuts or (None,) * len(factor.indices)
        cuts = tuple(map(composed, own, map(kept.get, factor.indices)))
        factors.append(factor._replace(cuts=None if all(x is None for x in cuts) else cuts))
    return term._replace(factors=tuple(factors), extents={**term.extents, **extents})


def _common(first: range | None, second: range | None) -> range | None:
    """The coordinates that both keep. None keeps all."""
    if first is None or second is None or first == second:
        return second if first is None else first
    one, other = (cut if cut.step > 0 else cut[::-1] for cut in (first, second))
    step, stop = math.lcm(one.step, other.step), min(one.stop, other.stop)
    later = one[len(range(one.start, other.start, one.step)) :]
    start = next((x for x in later[: step // one.step] if x in other), None)
    return range(0) if start is None else range(start, stop, step)


def _within(outer: range | None, inner: range | None) -> range | None:
    """The places among some coordinates of those that are kept of them."""
    if outer is None or inner is None or outer == inner:
        return inner if outer is None else None
    start, step = outer.index(inner[0]) if inner else 0, inner.step // outer.step or 1
    return range(start, start + step * len(inner), step)
