"""Read the tokens of named notation into a tree.

program    = statement {(";" | line break) statement}
statement  = [tensor ("=" | "+=" | "-=")] sum
sum        = product {("+" | "-") product}
product    = {"+" | "-"} item {["*" {"+" | "-"}] item | "/" {"+" | "-"} item}
item       = number | tensor | permutation | "(" sum ")" | "conj(" sum ")"
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import dropwhile, takewhile

from fiberfuse.errors import ExpressionError
from fiberfuse.expression import screening
from fiberfuse.expression.coefficients import ONE, Number, read_number
from fiberfuse.expression.limits import (
    MAX_BRACKETED_INDICES,
    MAX_EXPANDED_TERMS,
    MAX_NESTING,
    MAX_ORDER,
)
from fiberfuse.expression.messages import syntax_error
from fiberfuse.expression.syntax import (
    Bracket,
    Divisor,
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
_TRIALS = (1000, 8000, 64_000)  # after so many tokens; later ones would cost more than they save
_LONG_TEXT = 300_000  # characters; a shorter one is read whole in about a second
_TOO_DEEP = f"the nesting is deeper than the limit of {MAX_NESTING}"

_Items = list[WrittenFactor | Bracket | Divisor | Permutation]


class Reader:
    """`inputs` has the name of each factor so far that reads an input.

    As a long statement grows, `try_out` is shown sums that are parts of it, and may refuse them.
    """

    def __init__(self, text: str, try_out: Callable[..., None]) -> None:
        self.inputs: list[str] = []
        self._text = text
        self._tokens = Tokens(text)
        self._code = self._tokens.code
        self._at = 0
        self._bracketed_indices = 0
        self._repeats = 1  # of the product being read, if that is out of turn
        self._assigned: set[str] = set()
        self._read: set[str] = set()
        self._target: Token | None = None  # the left side of the statement being read
        self._try_out = try_out
        self._trials = list(_TRIALS)
        self._open_sums: list[list[WrittenTerm]] = []
        self._open_products: list[tuple[int, _Items]] = []  # each with its position

    def statements(self) -> Iterator[WrittenStatement]:
        """Each is read when it is asked for, so what follows a fault costs nothing."""
        more = True
        self._skip_semicolons()
        while more:
            statement = self._statement()
            token = self._tokens[self._at]
            if token.kind not in (";", "end") and not (token.starts_line and token.kind in _ITEMS):
                raise self._unexpected(token)
            self._skip_semicolons()
            more = self._tokens[self._at].kind != "end"
            if more and statement.indices is None:
                problem = "only the last statement may lack a left side"
                raise syntax_error(problem, self._text, statement.terms[0].position)
            yield statement

    def _skip_semicolons(self) -> None:
        while self._tokens[self._at].kind == ";":
            self._at += 1

    def _statement(self) -> WrittenStatement:
        self._target = None
        if not self._at_left_side():
            return WrittenStatement("result", None, self._sum(0))
        target, operator = self._tokens[self._at], self._tokens[self._at + 1]
        self._target = target
        self._at += 2
        indices = target.groups[0]
        previous: tuple[WrittenTerm, ...] = ()
        if operator.kind != "=":
            text = self._text_of(target.start, target.end)
            previous = (WrittenTerm(ONE, (self._tensor(target),), text, target.start),)
        terms = self._sum(0)
        if operator.kind == "-=":
            terms = tuple(term._replace(coefficient=term.coefficient.negated()) for term in terms)
        self._assigned.add(target.word)
        return WrittenStatement(target.word, indices, previous + terms, bool(previous))

    def _sum(self, depth: int) -> tuple[WrittenTerm, ...]:
        terms: list[WrittenTerm] = []
        self._open_sums.append(terms)
        while not terms or self._tokens[self._at].kind in _SIGNS:
            terms.append(self._product(depth))
        return tuple(self._open_sums.pop())

    def _product(self, depth: int) -> WrittenTerm:
        tokens = self._tokens
        self._at += tokens[self._at].kind == "+"
        first = self._at
        start = tokens[first].start
        coefficient = ONE
        items: _Items = []
        self._open_products.append((start, items))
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
                items.append(self._divisor(item, token))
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
        self._open_products.pop()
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
            raise self._error(_TOO_DEEP, token)
        if self._trials and self._at >= self._trials[0]:
            self._look_for_runaways(token.start)
        self._at += 1
        if token.kind == "tensor":
            return self._tensor(token)
        if token.kind == "number":
            return self._number(token)
        if token.kind == "permutation":
            self._check_distinct(token)
            # P(i/j/k) is P(i/j,k) P(j/k).
            groups = token.groups
            return [Permutation(groups[n - 1], sum(groups[n:], ())) for n in range(1, len(groups))]
        return self._bracket(token, depth + 1)

    def _divisor(self, item: WrittenFactor | Bracket | list[Permutation], token: Token) -> Divisor:
        if isinstance(item, list):
            raise self._error("a permutation operator cannot follow '/'", token)
        if isinstance(item, Bracket):
            if len(item.indices) > MAX_ORDER:
                raise self._error(f"this has more than the limit of {MAX_ORDER} indices", token)
            return Divisor(*item)
        term = WrittenTerm(ONE, (item,), self._text_of(token.start, token.end), token.start)
        return Divisor((term,), frozenset(item.indices), False)

    def _number(self, token: Token) -> Number:
        try:
            return read_number(token.word)
        except ExpressionError as error:
            raise self._error(str(error), token) from None

    def _look_for_runaways(self, position: int) -> None:
        """Refuse now what would else be refused after all of a long text has been read."""
        for terms in self._open_sums:
            self._try_out(terms)
        for start, items in self._open_products:
            text = self._text_of(start, min(position, start + _MOST_INNER_TEXT))
            # Factors that are yet to come may leave an operator fewer terms to copy.
            rest = dropwhile(lambda item: isinstance(item, Permutation), items)
            plain = takewhile(lambda item: not isinstance(item, Permutation), rest)
            self._try_out([WrittenTerm(ONE, tuple(plain), text, start)])
        if self._trials.pop(0) == _TRIALS[0]:
            self._screen()
            if len(self._code) > _LONG_TEXT:
                self._try_out((), self._read_ahead(position))

    def _screen(self) -> None:
        for token in map(self._tokens.at, screening.suspect_tokens(self._code)):
            if token.kind == "number":
                self._number(token)
        if (position := screening.too_deep(self._code)) is not None:
            raise syntax_error(_TOO_DEEP, self._text, position)
        if (position := screening.with_too_many_free_indices(self._code)) is not None:
            problem = f"this has more than the limit of {MAX_ORDER} free indices"
            raise syntax_error(problem, self._text, position)
        if screening.least_expanded_terms(self._code) > MAX_EXPANDED_TERMS:
            problem = f"the expression expands past the limit of {MAX_EXPANDED_TERMS:,} terms"
            raise syntax_error(problem, self._text, 0)

    def _read_ahead(self, position: int) -> Iterator[tuple[WrittenTerm, int]]:
        """Some later products out of turn, and how often each is written."""
        ahead = Reader("", self._try_out)
        ahead._text, ahead._code, ahead._trials = self._text, self._code, []
        ahead._bracketed_indices = self._bracketed_indices
        for start, ahead._repeats in screening.heaviest_products(self._code, position):
            ahead._tokens, ahead._at = self._tokens.after(start), 0
            yield ahead._product(0), ahead._repeats

    def _bracket(self, opening: Token, depth: int) -> Number | Bracket:
        terms = self._sum(depth)
        closing = self._tokens[self._at]
        if closing.kind != ")":
            raise self._error("this '(' is never closed", opening)
        self._at += 1
        conjugate = opening.kind == "conj"
        if any(term.items for term in terms):
            indices = frozenset(i for term in terms for item in term.items for i in item.indices)
            self._bracketed_indices += len(indices) * self._repeats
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

    def _check_distinct(self, token: Token) -> None:
        indices = sum(token.groups, ())
        if len(set(indices)) < len(indices):
            repeated = next(index for index in indices if indices.count(index) > 1)
            raise self._error(f"index {repeated} is repeated in the permutation operator", token)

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
