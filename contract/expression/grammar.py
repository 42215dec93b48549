"""Read the tokens of named notation into a tree.

program    = statement {(";" | line break) statement}
statement  = [tensor ("=" | "+=" | "-=")] sum
sum        = product {("+" | "-") product}
product    = {"+" | "-"} item {["*" {"+" | "-"}] item | "/" constant}
item       = number | tensor | permutation | "(" sum ")" | "conj(" sum ")"
"""

from __future__ import annotations

from functools import reduce

from fiberfuse.errors import ExpressionError
from fiberfuse.expression.coefficients import ONE, Number, read_number
from fiberfuse.expression.limits import MAX_BRACKETED_INDICES, MAX_NESTING
from fiberfuse.expression.messages import syntax_error
from fiberfuse.expression.syntax import (
    Bracket,
    Permutation,
    WrittenFactor,
    WrittenStatement,
    WrittenTerm,
)
from fiberfuse.expression.tokens import Token, Tokens

_ASSIGNMENTS = ("=", "+=", "-=")
_ITEMS = ("tensor", "number", "permutation", "(", "conj")
_SIGNS = ("+", "-")
_MOST_INNER_TEXT = 2000  # characters kept of a term in parentheses, since each level has a copy


def read_program(text: str) -> tuple[list[WrittenStatement], list[str]]:
    """The statements, and the name of each factor that reads an input."""
    reader = _Reader(text)
    return reader.program(), reader.inputs


class _Reader:
    def __init__(self, text: str) -> None:
        self.inputs: list[str] = []
        self._text = text
        self._tokens = Tokens(text)
        self._code = self._tokens.code
        self._at = 0
        self._bracketed_indices = 0
        self._assigned: set[str] = set()
        self._read: set[str] = set()
        self._target: Token | None = None  # the left side of the statement being read

    def program(self) -> list[WrittenStatement]:
        statements: list[WrittenStatement] = []
        while True:
            while self._tokens[self._at].kind == ";":
                self._at += 1
            if statements and self._tokens[self._at].kind == "end":
                return statements
            if statements and statements[-1].indices is None:
                problem = "only the last statement may lack a left side"
                raise syntax_error(problem, self._text, statements[-1].terms[0].position)
            statements.append(self._statement())
            token = self._tokens[self._at]
            if token.kind not in (";", "end") and not (token.starts_line and token.kind in _ITEMS):
                raise self._unexpected(token)

    def _statement(self) -> WrittenStatement:
        self._target = None
        if not self._at_left_side():
            return WrittenStatement("result", None, self._sum(0))
        target, operator = self._tokens[self._at], self._tokens[self._at + 1]
        self._target = target
        self._at += 2
        indices = target.groups[0]
        self._check_distinct(target, "the left side")
        previous: tuple[WrittenTerm, ...] = ()
        if operator.kind != "=":
            text = self._text_of(target.start, target.end)
            previous = (WrittenTerm(ONE, (self._tensor(target),), text, target.start),)
        terms = self._sum(0)
        if operator.kind == "-=":
            terms = tuple(term._replace(coefficient=term.coefficient.negated()) for term in terms)
        self._assigned.add(target.word)
        return WrittenStatement(target.word, indices, previous + terms)

    def _sum(self, depth: int) -> tuple[WrittenTerm, ...]:
        terms = [self._product(depth)]
        while self._tokens[self._at].kind in _SIGNS:
            terms.append(self._product(depth))
        return tuple(terms)

    def _product(self, depth: int) -> WrittenTerm:
        tokens = self._tokens
        self._at += tokens[self._at].kind == "+"
        first = self._at
        start = tokens[first].start
        coefficient = ONE
        items: list[WrittenFactor | Bracket | Permutation] = []
        operator = "*"
        outermost = depth == 0
        last_permutation = None
        while True:
            while tokens[self._at].kind in _SIGNS:
                if tokens[self._at].kind == "-":
                    coefficient = coefficient.negated()
                self._at += 1
            token = tokens[self._at]
            item = self._item(depth)
            if isinstance(item, Number):
                coefficient = self._scaled(coefficient, operator, item, token)
            elif operator == "/":
                raise self._error("only a number can follow '/'", token)
            elif isinstance(item, list):
                items += item
                depth += len(item)
                last_permutation = token
            else:
                items.append(item)
            following = tokens[self._at]
            if following.kind in ("*", "/"):
                operator = following.kind
                self._at += 1
            elif following.kind in _ITEMS and not (outermost and self._at_next_statement()):
                operator = "*"
            else:
                break
        if last_permutation and isinstance(items[-1], Permutation):
            problem = "a permutation operator must stand before the tensors that it acts on"
            raise self._error(problem, last_permutation)
        end = tokens[self._at - 1].end
        if outermost:
            self._check_permuted_indices([tokens[at] for at in range(first, self._at)])
        if outermost or end - start <= _MOST_INNER_TEXT:
            text = self._text_of(start, end)
        else:
            text = self._text_of(start, start + _MOST_INNER_TEXT) + "..."
        return WrittenTerm(coefficient, tuple(items), text, start)

    def _item(self, depth: int) -> Number | WrittenFactor | Bracket | list[Permutation]:
        token = self._tokens[self._at]
        if token.kind not in _ITEMS or (token.starts_line and self._at_left_side()):
            if token.starts_line and self._at:
                previous = self._tokens[self._at - 1]
                raise self._error(
                    f"expected a tensor or a number after '{previous.word}'", previous
                )
            raise self._error("expected a tensor, a number or '('", token)
        if depth > MAX_NESTING:
            raise self._error(f"the nesting is deeper than the limit of {MAX_NESTING}", token)
        self._at += 1
        if token.kind == "tensor":
            return self._tensor(token)
        if token.kind == "number":
            try:
                return read_number(token.word)
            except ExpressionError as error:
                raise self._error(str(error), token) from None
        if token.kind == "permutation":
            self._check_distinct(token, "the permutation operator")
            # P(i/j/k) is P(i/j,k) P(j/k).
            groups = token.groups
            return [Permutation(groups[n - 1], sum(groups[n:], ())) for n in range(1, len(groups))]
        return self._bracket(token, depth + 1)

    def _bracket(self, opening: Token, depth: int) -> Number | Bracket:
        terms = self._sum(depth)
        closing = self._tokens[self._at]
        if closing.kind != ")":
            raise self._error("this '(' is never closed", opening)
        self._at += 1
        conjugate = opening.kind == "conj"
        if any(term.items for term in terms):
            indices = frozenset(i for term in terms for item in term.items for i in item.indices)
            self._bracketed_indices += len(indices)
            if self._bracketed_indices > MAX_BRACKETED_INDICES:
                problem = f"the parentheses pass the limit of {MAX_BRACKETED_INDICES:,} indices"
                raise self._error(problem, opening)
            return Bracket(terms, indices, conjugate)
        try:
            total = reduce(Number.plus, (term.coefficient for term in terms))
        except ExpressionError as error:
            raise self._error(str(error), opening) from None
        return total.conjugated() if conjugate else total

    def _tensor(self, token: Token) -> WrittenFactor:
        if token.word in self._assigned:
            return WrittenFactor(token.word, token.groups[0], None)
        self._read.add(token.word)
        self.inputs.append(token.word)
        return WrittenFactor(token.word, token.groups[0], len(self.inputs) - 1)

    def _scaled(self, coefficient: Number, operator: str, number: Number, token: Token) -> Number:
        try:
            return coefficient.times(number.inverse() if operator == "/" else number)
        except ExpressionError as error:
            raise self._error(str(error), token) from None

    def _at_left_side(self) -> bool:
        tokens = self._tokens
        return tokens[self._at].kind == "tensor" and tokens[self._at + 1].kind in _ASSIGNMENTS

    def _at_next_statement(self) -> bool:
        """Whether a line that starts with a factor starts a statement or continues the product."""
        first, target = self._tokens[self._at], self._target
        if not first.starts_line:
            return False
        if self._at_left_side():
            return True
        # A line that is not indented and reads the name just introduced can only be meant to
        # follow that name's statement: it is a last statement without a left side.
        if target is None or target.word in self._assigned or target.word in self._read:
            return False
        at = self._at
        while self._tokens[at].word != target.word:
            at += 1
            if self._tokens[at].starts_line or self._tokens[at].kind in (";", "end"):
                return False
        return self._column(first) <= self._column(target)

    def _column(self, token: Token) -> int:
        return token.start - self._code.rfind("\n", 0, token.start)

    def _check_distinct(self, token: Token, where: str) -> None:
        indices = sum(token.groups, ())
        if len(set(indices)) < len(indices):
            repeated = next(index for index in indices if indices.count(index) > 1)
            raise self._error(f"index {repeated} is repeated in {where}", token)

    def _check_permuted_indices(self, term: list[Token]) -> None:
        operators = [token for token in term if token.kind == "permutation"]
        if not operators:
            return
        held = {index for token in term if token.kind == "tensor" for index in token.groups[0]}
        for operator in operators:
            for index in sum(operator.groups, ()):
                if index not in held:
                    raise self._error(
                        f"P permutes index {index}, which no tensor of its term has; "
                        "commas separate indices, as in P(i/j,k)",
                        operator,
                    )

    def _text_of(self, start: int, end: int) -> str:
        return " ".join(self._code[start:end].split())

    def _unexpected(self, token: Token) -> ExpressionError:
        if token.kind == ")":
            return self._error("this ')' closes nothing", token)
        return self._error(
            f"unexpected '{token.word}': a left side is one tensor, at the start of a line "
            "or after ';'",
            token,
        )

    def _error(self, problem: str, token: Token) -> ExpressionError:
        return syntax_error(problem, self._text, token.start)
