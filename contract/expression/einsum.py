"""NumPy's einsum notation, with opt_einsum's Unicode labels."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from fiberfuse.errors import ExpressionError, ShapeError
from fiberfuse.expression.interface import Binding, Expression, chosen_outputs
from fiberfuse.expression.limits import MAX_ORDER
from fiberfuse.expression.messages import counted, listed, printable, shortened, syntax_error
from fiberfuse.expression.program import Factor, Indices, Program, Shape, Statement, Term
from fiberfuse.expression.spaces import Cuts, Spaces

# `opt_einsum.get_symbol` returns every character from 192 on, so none of those is blank.
_WITHOUT_BLANKS = str.maketrans("", "", " \t\r\n")
_STRAY = re.compile(
    r"\.\.\.|->|([\x00-\x08\x0b\x0c\x0e-\x1f!-+\--@\[-`{-\xb4\xb6-\xbf])"  # \xb5 is the letter µ
)


class EinsumExpression(Expression):
    """Subscripts such as `ij,jk->ik`. An ellipsis is kept as one dot."""

    names = ()

    def __init__(self, text: str) -> None:
        _check_syntax(text)
        self.text = text
        inputs, arrow, output = text.translate(_WITHOUT_BLANKS).replace("...", ".").partition("->")
        self._inputs = inputs.split(",")
        self._has_ellipsis = "." in inputs or "." in output
        if arrow:
            _check_output(text, output, set(inputs))
        else:
            once = [label for label, n in Counter(inputs).items() if n == 1 and label not in ",."]
            output = "." * self._has_ellipsis + "".join(sorted(once))
        self._output = output
        # Before any operand is looked at, of which there may be a million.
        lengths = [len(labels) - ("." in labels) for labels in self._inputs]
        _check_order(f"operand {lengths.index(max(lengths))}", max(lengths))
        _check_order("the output", len(output) - ("." in output))

    def bind(
        self, positional: tuple[object, ...], named: Mapping[str, object]
    ) -> tuple[tuple[object, ...], Binding]:
        if named:
            raise ExpressionError(
                f"unknown keyword {listed(named)}: it is not an option of this call, "
                "and einsum notation takes its operands by position"
            )
        self._check_count(len(positional))
        return positional, "factors"

    def resolve(
        self,
        binding: Binding,
        shapes: Sequence[Shape],
        spaces: Mapping[Any, Any] | None = None,
        outputs: Sequence[str] | str | None = None,
    ) -> Program:
        self._check_count(len(shapes))
        names = tuple([f"operand {number}" for number in range(len(shapes))])
        inputs, output = self._indices(shapes)
        cuts: Sequence[Cuts] = (None,) * len(shapes)
        if spaces is not None:
            cuts, shapes = _cut(spaces, names, inputs, shapes)
        extents = _extents(inputs, shapes)
        factors = []
        for number, (indices, shape) in enumerate(zip(inputs, shapes, strict=True)):
            if 1 in shape:
                indices = tuple(
                    index if size == extents[index] else f"{index}'{number}"
                    for index, size in zip(indices, shape, strict=True)
                )
                extents.update(zip(indices, shape, strict=True))
            factors.append(Factor(number, names[number], indices, cuts[number]))
        term = Term(1, tuple(factors), extents, self.text)
        result = Statement("result", output, tuple([extents[i] for i in output]), (term,))
        copies = 1 if outputs is None else len(chosen_outputs(outputs, {"result": 0}))
        return Program(names, (result,), (len(names),) * copies)

    def _check_count(self, operands: int) -> None:
        if operands != len(self._inputs):
            raise ExpressionError(
                f"the subscripts '{printable(shortened(self.text))}' have "
                f"{counted(len(self._inputs), 'term')}, but the call has "
                f"{counted(operands, 'operand')}"
            )

    def _indices(self, shapes: Sequence[Shape]) -> tuple[list[Indices], Indices]:
        """An index for each mode of each operand and of the output."""
        orders = [*map(len, shapes)]
        is_plain = not self._has_ellipsis and max(*orders, len(self._output)) <= MAX_ORDER
        if is_plain and orders == [*map(len, self._inputs)]:
            return [*map(tuple, self._inputs)], tuple(self._output)
        inputs = []
        widest = 0
        for number, (labels, shape) in enumerate(zip(self._inputs, shapes, strict=True)):
            has_ellipsis = "." in labels
            written = len(labels) - has_ellipsis
            hidden = len(shape) - written
            if hidden < 0 or (hidden and not has_ellipsis):
                shown = printable(shortened(labels.replace(".", "...")))
                raise ShapeError(
                    f"operand {number} has {counted(len(shape), 'dimension')} but "
                    f"{counted(written, 'subscript')}, '{shown}'"
                )
            _check_order(f"operand {number}", len(shape))
            if has_ellipsis:
                widest = max(widest, hidden)
                inputs.append(_spelt_out(labels, hidden))
            else:
                inputs.append(tuple(labels))
        if widest and "." not in self._output:
            raise ExpressionError(
                f"'...' stands for {counted(widest, 'dimension')} of the operands, "
                "but the output has no '...' to hold them"
            )
        output = _spelt_out(self._output, widest)
        _check_order("the output", len(output))
        return inputs, output


def _check_order(what: str, order: int) -> None:
    if order > MAX_ORDER:
        raise ShapeError(f"{what} has {order} dimensions; the limit is {MAX_ORDER}")


def _check_syntax(text: str) -> None:
    arrow = ellipsis = -1
    for match in _STRAY.finditer(text):
        position = match.start()
        if match[1]:
            raise syntax_error(_stray_problem(match[1]), text, position)
        if match[0] == "->":
            if arrow >= 0:
                raise syntax_error("there can be only one '->'", text, position)
            arrow, ellipsis = position, -1
        else:
            if ellipsis >= 0 and text.find(",", ellipsis, position) < 0:
                raise syntax_error("a term can have only one '...'", text, position)
            ellipsis = position
    if arrow >= 0 and (comma := text.find(",", arrow)) >= 0:
        raise syntax_error("there can be only one output after '->'", text, comma)


def _stray_problem(char: str) -> str:
    if char == ".":
        return "'.' must be part of an ellipsis, '...'"
    if char in "->":
        return f"'{char}' must be part of the arrow, '->'"
    if char in "[]":
        return f"'{char}' cannot be a subscript; named notation reads X(i) = A(i,j) B(j)"
    if char in "()=":
        return f"'{char}' cannot be mixed with '->'; named notation reads X(i) = A(i,j) B(j)"
    return f"{char!r} cannot be a subscript; use letters"


def _check_output(text: str, output: str, available: set[str]) -> None:
    seen = set()
    for label in output.replace(".", ""):
        if label in seen:
            raise syntax_error(f"index {label} is repeated in the output", text, text.rfind(label))
        if label not in available:
            problem = f"index {label} is in the output but in no operand"
            raise syntax_error(problem, text, text.rfind(label))
        seen.add(label)


def _spelt_out(labels: str, hidden: int) -> Indices:
    """Modes under an ellipsis line up from the right, so they are numbered from there."""
    before, dot, after = labels.partition(".")
    if not dot:
        return tuple(labels)
    return (*before, *[f"...[{mode}]" for mode in range(-hidden, 0)], *after)


def _extents(inputs: Sequence[Indices], shapes: Sequence[Shape]) -> dict[str, int]:
    """Size 1 broadcasts between operands, but not along a diagonal of one."""
    labels, sizes = [*chain(*inputs)], [*chain(*shapes)]
    extents = dict(zip(labels, sizes, strict=True))
    if [*map(extents.__getitem__, labels)] == sizes:
        return extents
    extents = {}
    owners: dict[str, int] = {}
    for number, (indices, shape) in enumerate(zip(inputs, shapes, strict=True)):
        own: dict[str, int] = {}
        for index, size in zip(indices, shape, strict=True):
            if own.setdefault(index, size) != size:
                raise ShapeError(
                    f"index {printable(index)} is repeated in operand {number} "
                    f"with extents {own[index]} and {size}"
                )
            known = extents.get(index, 1)
            if known == 1:
                extents[index] = size
                owners[index] = number
            elif size != known and size != 1:
                raise ShapeError(
                    f"index {printable(index)} has extent {known} in operand {owners[index]} "
                    f"but {size} in operand {number}"
                )
    return extents


def _cut(
    option: Mapping[Any, Any],
    names: Sequence[str],
    inputs: Sequence[Indices],
    shapes: Sequence[Shape],
) -> tuple[list[Cuts], list[Shape]]:
    """Apply `spaces` to every mode that does not broadcast."""
    modes = [list(zip(*pair, strict=True)) for pair in zip(inputs, shapes, strict=True)]
    wide = {index for operand in modes for index, size in operand if size != 1}
    # No space holds the empty name, which thus hides a broadcast mode.
    cuttable = [
        tuple("" if size == 1 and index in wide else index for index, size in operand)
        for operand in modes
    ]
    spaces = Spaces(option, {index for indices in inputs for index in indices})
    uses = list(zip(names, cuttable, shapes, strict=True))
    for use in uses:
        spaces.observe(*use)
    results = [spaces.cut(*use) for use in uses]
    return [cuts for cuts, _ in results], [shape for _, shape in results]
