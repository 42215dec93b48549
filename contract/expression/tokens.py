"""Cut named notation into tokens. A tensor with its indices is a single token."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from fiberfuse.errors import ExpressionError
from fiberfuse.expression.limits import MAX_NAME_LENGTH, MAX_ORDER
from fiberfuse.expression.messages import syntax_error, with_newlines


class Token(NamedTuple):
    """`kind` is "tensor", "permutation", "number", "conj", "end", or the operator itself."""

    kind: str
    start: int
    end: int
    starts_line: bool
    word: str = ""
    groups: tuple[tuple[str, ...], ...] = ()  # of indices; slashes separate them


# A name takes in every non-ASCII character that is no operator; `_check_names` is stricter.
NOT_IN_NAME = r"\s\x00-&(-/:-@\[-^`{-\x7f−×·⋅"
NAME = rf"[^{NOT_IN_NAME}0-9'][^{NOT_IN_NAME}]*+"
INDEX_LIST = rf"[ \t]*+\(\s*+(?:{NAME}\s*+(?:[,/]\s*+{NAME}\s*+)*+)?\)"
_MANTISSA = r"(?:[0-9]++\.?[0-9]*+|\.[0-9]++)"
_TOKEN = re.compile(
    rf"""(?P<blank>\s*+)(?:
      (?P<conj>conj\s*+\()
    | (?P<tensor>(?P<name>{NAME})(?P<indices>{INDEX_LIST})?)
    | (?P<number>{_MANTISSA}(?:[eE][-+−]?[0-9]++)?(?:j(?![^{NOT_IN_NAME}]|(?=\(){INDEX_LIST}))?)
    | (?P<operator>[-+−]=|[-+−*×·⋅/()=;])
    | (?P<end>\Z)
    | (?P<stray>.))""",
    re.VERBOSE,
)
_IGNORED = re.compile(r"#[^\r\n]*|\\(?=\r?\n)|\A\ufeff")
_BRACKET = re.compile(r"([ \t]*+)\(([^()]*+)(.?)")
_INDEX = re.compile(rf"\s*+({NAME})?\s*+")
_LONG_NAME = re.compile(rf"(?<![^{NOT_IN_NAME}])[^{NOT_IN_NAME}]{{{MAX_NAME_LENGTH + 1}}}")
_OPERATORS = {"−": "-", "−=": "-=", "×": "*", "·": "*", "⋅": "*"}


class Tokens(dict[int, Token]):
    """Tokens by number, up to one of the kind "end".

    Each is cut when it is first asked for, so what follows a fault costs nothing. `code` is the
    text with blanks in place of comments, which keeps the offsets.
    """

    def __init__(self, text: str) -> None:
        self.code = _IGNORED.sub(lambda match: " " * len(match[0]), with_newlines(text))
        self._text = text
        self._rest = _scan(text, self.code, 0)

    def __missing__(self, number: int) -> Token:
        while len(self) <= number:
            self[len(self)] = next(self._rest)
        return self[number]

    def after(self, position: int) -> Tokens:
        """Those from a position on, numbered from 0."""
        later = Tokens("")
        later.code, later._text = self.code, self._text
        later._rest = _scan(self._text, self.code, position)
        return later

    def at(self, position: int) -> Token:
        """The token that starts there, out of turn."""
        return next(_scan(self._text, self.code, position))


def _scan(text: str, code: str, position: int) -> Iterator[Token]:
    for match in _TOKEN.finditer(code, position):
        kind = match.lastgroup or ""
        start, end = match.span(kind)
        word = match[kind]
        starts_line = "\n" in match["blank"]
        if kind == "tensor":
            yield _tensor(text, code, match, starts_line)
        elif kind == "operator":
            yield Token(_OPERATORS.get(word, word), start, end, starts_line, word)
        elif kind == "stray":
            hint = "; indices stand in parentheses, as in A(i,j)" * (word == "[")
            raise syntax_error(f"unexpected {word!r}{hint}", text, start)
        elif kind == "end":
            yield Token(kind, match.start(), match.start(), starts_line)
        elif kind == "number" and code.startswith(".", end):
            raise syntax_error("unexpected '.' after a number", text, end)
        else:
            yield Token(kind, start, end, starts_line, word.replace("−", "-"))


def _tensor(text: str, code: str, match: re.Match[str], starts_line: bool) -> Token:
    start, end = match.span("tensor")
    name, bracket = match.group("name", "indices")
    if end - start > MAX_NAME_LENGTH and (long := _LONG_NAME.search(match["tensor"])):
        problem = f"this name is longer than the limit of {MAX_NAME_LENGTH} characters"
        raise syntax_error(problem, text, start + long.start())
    if not match["tensor"].isascii():
        _check_names(text, code, start, end)
    if bracket is None:
        # `s (A(i) + B(i))` scales a sum, but `T(a b)` and `T (a,)` are slips in an index list.
        found = _BRACKET.match(code, end)
        if found and ("," in found[2] or not (found[1] or found[3] == "(")):
            raise _index_list_error(text, code, name, found.start(2))
        return Token("tensor", start, end, starts_line, name, ((),))
    inside = "".join(bracket.split())[1:-1]
    if inside.count(",") + inside.count("/") >= MAX_ORDER:
        problem = f"{name} has more than the limit of {MAX_ORDER} indices"
        raise syntax_error(problem, text, start)
    if "/" not in inside:
        indices = tuple(inside.split(",")) if inside else ()
        return Token("tensor", start, end, starts_line, name, (indices,))
    if name != "P":
        problem = "only the permutation operator P has '/' between its indices"
        raise syntax_error(problem, text, code.index("/", start))
    groups = tuple(tuple(group.split(",")) for group in inside.split("/"))
    return Token("permutation", start, end, starts_line, name, groups)


def _check_names(text: str, code: str, start: int, end: int) -> None:
    """Letters, digits, accents, primes and daggers make names; a pasted dash does not."""
    for position, char in enumerate(code[start:end], start):
        if char.isascii() or char.isalnum() or char.isspace() or char in "′″‴†":
            continue
        if not unicodedata.category(char).startswith("M"):
            raise syntax_error(f"unexpected {char!r}", text, position)


def _index_list_error(text: str, code: str, name: str, position: int) -> ExpressionError:
    while (found := _INDEX.match(code, position)) and found[1]:
        if not code.startswith((",", "/"), found.end()):
            problem = f"expected ',' or ')' in the indices of {name}"
            return syntax_error(problem, text, found.end(1))
        position = found.end() + 1
    return syntax_error(f"expected the name of an index of {name}", text, position)
