"""Pieces of error messages, which stay short however long the expression is."""

from __future__ import annotations

import re
from collections.abc import Iterable

from fiberfuse.errors import ExpressionError

_CONTEXT = 60  # characters shown on each side of a caret


def syntax_error(problem: str, text: str, position: int) -> ExpressionError:
    """An error that shows the line of `text` with a caret under `position`."""
    import unicodedata

    text = with_newlines(text)
    start = text.rfind("\n", 0, position) + 1
    end = text.find("\n", position)
    end = len(text) if end < 0 else end
    before, after = text[start:position], text[position:end].rstrip("\r")
    if len(before) > _CONTEXT:
        before = "..." + before[-_CONTEXT:]
    if len(after) > _CONTEXT:
        after = after[:_CONTEXT] + "..."
    line = "".join(char if char.isprintable() else " " for char in before + after)
    width = sum(
        2 if unicodedata.east_asian_width(char) in "WF" else 1
        for char in line[: len(before)]
        if not unicodedata.combining(char)
    )
    where = f"column {position - start + 1}"
    if "\n" in text:
        line_number = text.count("\n", 0, start) + 1
        where = f"line {line_number}, {where}"
    return ExpressionError(f"{printable(problem)} ({where})\n    {line}\n    {' ' * width}^")


def term_error(term: str, problem: str, text: str, position: int) -> ExpressionError:
    return syntax_error(f"the term '{shortened(term)}' {problem}", text, position)


def permutation_hint(uses: Iterable[tuple[str, ...]]) -> str:
    """For an error that may come of a P without a slash, given the indices of each tensor P."""
    for indices in uses:
        # Papers write P(ij).
        exchanged = tuple(indices[0]) if len(indices) == 1 and indices[0].isalpha() else indices
        if len(set(exchanged)) == len(exchanged) > 1:
            written, meant = shortened(",".join(indices)), shortened("/".join(exchanged))
            return f"; P({written}) is a tensor, and the permutation operator is P({meant})"
    return ""


def with_newlines(text: str) -> str:
    """A newline in place of each carriage return that ends a line by itself."""
    return re.sub(r"\r(?!\n)", "\n", text)


def printable(text: str) -> str:
    """A user's text with escapes for what would be invisible, or would steer a terminal.

    Any character may be an einsum label, so blanks in their place would hide indices.
    """
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shortened(text: str, length: int = 200) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def listed(names: Iterable[object]) -> str:
    return shortened(printable(", ".join(map(str, names))))


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"
