"""Give every index of a flat program its extent, and check that all factors agree."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from fiberfuse.errors import ExpressionError, OptionError, ShapeError
from fiberfuse.expression.flat import FlatProgram, FlatStatement, FlatTerm
from fiberfuse.expression.intermediates import Intermediates
from fiberfuse.expression.messages import counted, shortened
from fiberfuse.expression.program import Factor, Shape, Statement, Term
from fiberfuse.expression.spaces import Cuts, Spaces


def sized_statements(
    program: FlatProgram,
    operand_of: Sequence[int],
    shapes: Sequence[Shape],
    spaces: Mapping[Any, Any] | None,
    keeps_spaces: bool,
) -> list[Statement]:
    """`operand_of` gives the operand for each factor that reads an input.

    Unless a name `keeps_spaces`, its value is cut by its size alone, as an operand is.
    """
    sizing = _Sizing(program.statements, operand_of, shapes)
    if spaces is not None:
        _check_permutations(program, sizing.survey(spaces, keeps_spaces))
    return [sizing.statement(statement) for statement in program.statements]


def _check_permutations(program: FlatProgram, spaces: Spaces) -> None:
    """A product is computed once and then transposed, which cannot move it to another block."""
    for permutation in program.permutations:
        first, *others = permutation.indices
        for other in others:
            if not spaces.agree(first, other):
                raise OptionError(
                    f"P({','.join(permutation.left)}/{','.join(permutation.right)}) exchanges "
                    f"{first} and {other}, which lie in different spaces"
                )


class _Sizing:
    def __init__(
        self, flat: Sequence[FlatStatement], operand_of: Sequence[int], shapes: Sequence[Shape]
    ) -> None:
        self._flat = flat
        self._operand_of = operand_of
        self._operand_count = len(shapes)
        self._shapes = list(shapes)  # of every source so far
        self._spaces: Spaces | None = None
        self._intermediates: Intermediates | None = None
        self._cuts: dict[tuple[int, tuple[str, ...]], tuple[Cuts, Shape]] = {}

    def survey(self, option: Mapping[Any, Any], keeps_spaces: bool) -> Spaces:
        """Show the spaces every size that is known before anything is cut."""
        factors = [
            [written for term in flat.terms + flat.divisor for written in term.factors]
            for flat in self._flat
        ]
        spaces = Spaces(
            option, {index for some in factors for written in some for index in written.indices}
        )
        shapes: list[Sequence[int | None]] = list(self._shapes)
        for flat, some in zip(self._flat, factors, strict=True):
            extents: dict[str, int | None] = {}
            for written in some:
                shape = shapes[self._source(written.source)]
                spaces.observe(written.name, written.spaced_as or written.indices, shape)
                extents.update(zip(written.indices, shape, strict=False))
            known = [None if i in spaces else extents.get(i) for i in flat.indices]
            shapes.append(known + [known[mode] for mode in flat.copies])
        self._spaces = spaces
        self._intermediates = Intermediates(spaces) if keeps_spaces else None
        return spaces

    def statement(self, flat: FlatStatement) -> Statement:
        terms, divisor = tuple(map(self._term, flat.terms)), tuple(map(self._term, flat.divisor))
        first = terms[0]
        for term in terms[1:] + divisor:
            for index in flat.indices:
                if term.extents.get(index, first.extents[index]) != first.extents[index]:
                    raise ShapeError(
                        f"index {index} has extent {first.extents[index]} in "
                        f"{self._holder(first.factors, index)} but {term.extents[index]} in "
                        f"{self._holder(term.factors, index)}, in the term '{shortened(term.text)}'"
                    )
        shape = tuple([first.extents[index] for index in flat.indices])
        statement = Statement(flat.name, flat.indices, shape, terms, flat.copies, divisor)
        self._shapes.append(statement.result_shape)
        if self._intermediates:
            self._intermediates.assign(flat, shape)
        return statement

    def _term(self, term: FlatTerm) -> Term:
        extents: dict[str, int] = {}
        factors: list[Factor] = []
        for written in term.factors:
            source = self._source(written.source)
            shape = self._shapes[source]
            if len(shape) != len(written.indices):
                raise ShapeError(
                    f"{written.name} has {counted(len(shape), 'dimension')} but "
                    f"{counted(len(written.indices), 'index', 'indices')} "
                    f"in the term '{shortened(term.text)}'"
                )
            cuts = None
            if self._spaces and not self._is_anonymous(source):
                spaced = written._replace(indices=written.spaced_as or written.indices)
                key = source, spaced.indices
                if key not in self._cuts:
                    self._cuts[key] = (
                        self._intermediates.cut(spaced, shape)
                        if self._intermediates and written.source < 0
                        else self._spaces.cut(written.name, spaced.indices, shape)
                    )
                cuts, shape = self._cuts[key]
            factors.append(Factor(source, written.name, written.indices, cuts, written.conjugate))
            for index, size in zip(written.indices, shape, strict=True):
                if extents.setdefault(index, size) != size:
                    raise ShapeError(
                        f"index {index} has extent {extents[index]} in "
                        f"{self._holder(factors, index)} but {size} in "
                        f"{self._holder(factors[-1:], index)}, in the term '{shortened(term.text)}'"
                    )
        try:
            coefficient = term.coefficient.rounded()
        except OverflowError:
            raise ExpressionError(
                f"the coefficient of the term '{shortened(term.text)}' is too large for "
                "floating point"
            ) from None
        return Term(coefficient, tuple(factors), extents, term.text)

    def _source(self, flat_source: int) -> int:
        if flat_source < 0:
            return self._operand_count + ~flat_source
        return self._operand_of[flat_source]

    def _is_anonymous(self, source: int) -> bool:
        return source >= self._operand_count and self._flat[source - self._operand_count].anonymous

    def _holder(self, factors: Sequence[Factor], index: str) -> str:
        """The name of the first tensor with this index, looking into anonymous statements."""
        factor = next(factor for factor in factors if index in factor.indices)
        source, name, indices = factor[:3]
        while self._is_anonymous(source):
            flat = self._flat[source - self._operand_count]
            index = flat.indices[(*range(len(flat.indices)), *flat.copies)[indices.index(index)]]
            written = next(written for written in flat.terms[0].factors if index in written.indices)
            source, name, indices = self._source(written.source), written.name, written.indices
        return name
