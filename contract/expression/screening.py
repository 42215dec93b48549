"""Searches for what breaks a limit far into a long text, which reading would take seconds to reach.

They may miss a fault, which the reader then meets. They never refuse what it would accept.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fiberfuse.expression.limits import MAX_DIGITS, MAX_NAME_LENGTH, MAX_NESTING, MAX_ORDER
from fiberfuse.expression.tokens import INDEX_LIST, NAME, NOT_IN_NAME

Array = NDArray[Any]

# A token that breaks a limit by itself is at least this long, or has a large exponent.
_LONG = min(MAX_NAME_LENGTH, 2 * MAX_ORDER, MAX_DIGITS)
_LONG_LIST = re.compile(rf"\([^()]{{{_LONG}}}")
_EXPONENT = re.compile(r"[eE](?<=[0-9.].)[-+−]?+0*+([0-9]{3,9})")
_COEFFICIENT = r"(?:[0-9.]++(?:[eE][0-9]++)?+)?+"  # which may touch its tensor, as in 2A(i)
_TENSOR = re.compile(
    rf"(?<![^{NOT_IN_NAME}])(?<!\.){_COEFFICIENT}(?!conj\s*\(){NAME}({INDEX_LIST})"
)
_LEADING_BRACKET = re.compile(rf"[-+−=;(]\s*+(?=\([(\s]{{0,{MAX_NESTING}}}+(?!conj){NAME})")
_SIGN_IN_PRODUCT = re.compile(r"[*×·⋅/]\s*+[-+−]")
_PERMUTING_STATEMENT = re.compile(r"=[^=]*?P\([^()/]*+/")
_MAY_GROW = re.compile(r"\([^()]*+\(|/|[0-9][eE]|[0-9]{9}")
# By ASCII code. Other characters are encoded as "?", and count as parts of names.
_IN_WORD = np.array([bool(re.match(f"[^{NOT_IN_NAME}]|[.?]", chr(n))) for n in range(128)])
_IS_BLANK = np.array([chr(n).isspace() for n in range(128)])
# A sign after an "e" may be that of an exponent.
_ENDS_ITEM = np.array(
    [chr(n) in ")_'" or (chr(n).isalnum() and chr(n) not in "eE") for n in range(128)]
)
_SHORTEST_SUSPECT, _MOST_READ = 16, 100_000  # characters


def suspect_tokens(code: str) -> list[int]:
    """Where the names and numbers start that could be past a limit by themselves."""
    starts, ends = _words(_ascii(code))
    within = [match.start() for match in _LONG_LIST.finditer(code)]
    within += [match.start() for match in _EXPONENT.finditer(code) if int(match[1]) > MAX_DIGITS]
    suspect = ends - starts >= _LONG
    words = np.searchsorted(starts, within, "right") - 1
    suspect[words[words >= 0]] = True
    positions: list[int] = starts[suspect].tolist()
    return positions


def heaviest_products(code: str, position: int) -> Iterator[tuple[int, int]]:
    """Where some outermost products start after a position, and how often each is written,
    under any names of tensors and any plain numbers.

    As many as can be read in a moment: first those that are more than plain tensors, and among
    them those that fill most of the text.
    """
    characters = _ascii(code)
    steps = (characters == ord("(")).view(np.int8) - (characters == ord(")")).view(np.int8)
    places = np.flatnonzero(~_IS_BLANK[characters])
    shown = np.append(characters[places], np.uint8(0))
    is_sign = (shown == ord("+")) | (shown == ord("-"))
    starts = is_sign[1:-1] & _ENDS_ITEM[shown[:-2]] & (shown[2:] != ord("="))
    starts |= shown[:-2] == ord("=")
    places = places[1:][starts]
    places = places[(steps.cumsum(dtype=np.int32)[places - 1] == 0) & (places > position)]
    # A last line may be a statement of its own, which only the whole program can tell.
    end = [] if len(places) and "\n" in code[places[-1] :].rstrip() else [len(code)]
    bounds = np.append(places, np.array(end, np.int64))
    long = np.flatnonzero(np.diff(bounds) >= _SHORTEST_SUSPECT)
    forms = _forms(code, bounds[long], bounds[long + 1])
    counts, number_of, left = (
        Counter(forms),
        dict(zip(forms, long.tolist(), strict=True)),
        _MOST_READ,
    )
    for form in sorted(counts, key=lambda x: (not _MAY_GROW.search(x), -counts[x] * len(x))):
        start, end = bounds[number_of[form] : number_of[form] + 2].tolist()
        if end - start <= left:
            left -= end - start
            yield start, counts[form]


def _forms(code: str, starts: Array, ends: Array) -> list[str]:
    """Of some pieces of the text: with one letter for each tensor's name, and one digit for each
    short number. Pieces of one form expand alike."""
    characters = np.frombuffer(f"{code} ".encode("utf-32-le", "surrogatepass"), np.uint32).copy()
    plain = _ascii(f"{code} ")
    firsts, stops = _words(plain)
    is_digit = ((plain >= ord("0")) & (plain <= ord("9"))) | (plain == ord("."))
    digits, lengths = is_digit.cumsum(dtype=np.int32), stops - firsts
    is_name = (plain[stops] == ord("(")) & ~is_digit[firsts] & (lengths > 1)
    is_name &= (lengths != len("conj")) | (plain[stops - 1] != ord("j"))
    is_number = (digits[stops - 1] - digits[firsts] == lengths - 1) & is_digit[firsts]
    is_number &= lengths < _SHORTEST_SUSPECT
    characters[firsts[is_name]], characters[firsts[is_number]] = ord("A"), ord("1")
    steps = np.zeros(len(plain), np.int8)
    steps[firsts[is_name | is_number] + 1] += 1
    steps[stops[is_name | is_number]] -= 1
    kept = np.flatnonzero(steps.cumsum(dtype=np.int8) == 0)
    text = characters[kept].tobytes().decode("utf-32-le", "surrogatepass")
    pieces = zip(kept.searchsorted(starts).tolist(), kept.searchsorted(ends).tolist(), strict=True)
    return [text[start:end] for start, end in pieces]


def too_deep(code: str) -> int | None:
    """The position of a parenthesis that lies within more than the limit of others."""
    characters = _ascii(code)
    places = np.flatnonzero((characters == ord("(")) | (characters == ord(")")))
    steps = np.where(characters[places] == ord("("), np.int8(1), np.int8(-1))
    deep = steps.cumsum(dtype=np.int32) > MAX_NESTING + 1
    return int(places[deep.argmax()]) if deep.any() else None


def with_too_many_free_indices(code: str) -> int | None:
    """The position of a last statement that has no left side, if it is past the limit."""
    start = code.rfind(";", 0, len(code.rstrip("; \t\r\n"))) + 1
    if code.find("=", start) >= 0:
        return None
    lists = " ".join(_TENSOR.findall(code, start))
    counts = Counter(lists.translate(str.maketrans("(),/", "    ")).split())
    return start if list(counts.values()).count(1) > MAX_ORDER else None


def least_expanded_terms(code: str) -> int:
    """A product that starts with tensors in parentheses makes one, and a statement with P two."""
    products = 0 if _SIGN_IN_PRODUCT.search(code) else len(_LEADING_BRACKET.findall(code))
    return products + 2 * len(_PERMUTING_STATEMENT.findall(code))


def _words(characters: Array) -> tuple[Array, Array]:
    """Where each name or number starts and ends."""
    edges = np.flatnonzero(np.diff(_IN_WORD[characters], prepend=False, append=False))
    return edges[::2], edges[1::2]


def _ascii(code: str) -> Array:
    return np.frombuffer(code.encode("ascii", "replace"), np.uint8)
