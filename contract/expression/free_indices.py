"""The free indices of a sum without a left side, found without multiplying it out."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

from fiberfuse.expression.messages import (
    listed,
    permutation_hint,
    shortened,
    syntax_error,
    term_error,
)
from fiberfuse.expression.program import Indices
from fiberfuse.expression.syntax import (
    Bracket,
    Permutation,
    WrittenFactor,
    WrittenStatement,
    WrittenTerm,
)

# For each index, how often it may occur in a multiplied-out term. 2 stands for "twice or more".
Occurrences = dict[str, frozenset[int]]

_NEVER = frozenset([0])
_ONCE = frozenset([1])


def free_indices(terms: Sequence[WrittenTerm], text: str) -> Indices:
    """The indices that occur once, sorted. Every term must have the same."""
    expected = _free_in(terms[0], text)
    for term in terms[1:]:
        found = _free_in(term, text)
        if found != expected:
            problem = (
                f"has the free indices ({listed(found)}), "
                f"but '{shortened(terms[0].text)}' has ({listed(expected)})"
            )
            factors = _factors([terms[0], term])
            problem += permutation_hint(factor.indices for factor in factors if factor.name == "P")
            raise term_error(term.text, problem, text, term.position)
    return expected


def check_order(statement: WrittenStatement, free: Indices, text: str) -> None:
    """NumPy's users expect letters to be sorted, but nobody expects col before row."""
    if all(len(unicodedata.normalize("NFC", index)) == 1 for index in free):
        return
    written = dict.fromkeys(i for factor in _factors(statement.terms) for i in factor.indices)
    appearing = tuple(index for index in written if index in free)
    if appearing != free:
        problem = (
            "without a left side, the order of the free indices is in doubt; write "
            f"'{statement.name}({','.join(appearing)}) =' before this for the order in which they "
            f"appear, or '{statement.name}({','.join(free)}) =' to sort them"
        )
        raise syntax_error(problem, text, statement.terms[0].position)


def _factors(terms: Sequence[WrittenTerm]) -> Iterator[WrittenFactor]:
    for term in terms:
        for item in term.items:
            if isinstance(item, Bracket):
                yield from _factors(item.terms)
            elif isinstance(item, WrittenFactor):
                yield item


def _free_in(term: WrittenTerm, text: str) -> Indices:
    occurrences = _in_product(term)
    free = sorted(index for index, counts in occurrences.items() if 1 in counts)
    for index in free:
        if occurrences[index] != _ONCE:
            problem = f"index {index} is free in only a part of the term '{shortened(term.text)}'"
            raise syntax_error(problem, text, term.position)
    return tuple(free)


def _in_product(term: WrittenTerm) -> Occurrences:
    total: Occurrences = {}
    # From the right, since a permutation operator acts on what follows it.
    for item in reversed(term.items):
        if isinstance(item, Permutation):
            before = {index: total.get(index, _NEVER) for index in item.indices}
            for side, other in ((item.left, item.right), (item.right, item.left)):
                for index in side:
                    total[index] = before[index].union(*(before[partner] for partner in other))
        elif isinstance(item, WrittenFactor):
            for index in item.indices:
                _add(total, index, _ONCE)
        elif isinstance(item, Bracket):  # a divisor frees no index and sums none
            for index, counts in _in_sum(item.terms).items():
                _add(total, index, counts)
    return total


def _in_sum(terms: Sequence[WrittenTerm]) -> Occurrences:
    total: Occurrences = {}
    holders: Counter[str] = Counter()
    for term in terms:
        for index, counts in _in_product(term).items():
            total[index] = total.get(index, counts) | counts
            holders[index] += 1
    return {
        i: counts if holders[i] == len(terms) else counts | _NEVER for i, counts in total.items()
    }


def _add(total: Occurrences, index: str, counts: frozenset[int]) -> None:
    if index in total:
        counts = frozenset([min(a + b, 2) for a in total[index] for b in counts])
    total[index] = counts
