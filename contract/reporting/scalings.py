"""How a term's cost grows with the sizes of the spaces, such as i² a⁴."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from fiberfuse.estimation.statistics import volume
from fiberfuse.estimation.trees import Pairs
from fiberfuse.expression import Program, Term
from fiberfuse.expression.program import Indices
from fiberfuse.expression.spaces import Spaces

_RAISED = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")

_Kind = tuple[int, str]  # an extent, and the slice if `spaces` gives one


class Scalings:
    """Indices outside `spaces` are of one space if their extents are equal. Each space goes by
    the alphabetically first of its indices, and `extents` has those that were used."""

    def __init__(self, program: Program, spaces: Mapping[Any, Any] | None) -> None:
        pairs = {x for s in program.statements for term in s.terms for x in term.extents.items()}
        self.spaces = Spaces(spaces or {}, {index for index, _ in pairs})
        members: dict[_Kind, list[str]] = defaultdict(list)
        for index, extent in sorted(pairs, key=lambda x: (not x[0].isalpha(), len(x[0]), x[0])):
            members[self._kind(index, extent)].append(index)
        self._names: dict[_Kind, str] = {}
        taken: set[str] = set()  # a letter may have another extent in another term
        for kind in sorted(members):
            name = next((index for index in members[kind] if index not in taken), members[kind][0])
            while name in taken:
                name += "'"
            self._names[kind] = name
            taken.add(name)
        self._used: set[_Kind] = set()

    @property
    def extents(self) -> dict[str, int]:
        return {self._names[kind]: kind[0] for kind in sorted(self._used)}

    def _kind(self, index: str, extent: int) -> _Kind:
        """An index gets primes where a sum is multiplied out."""
        space = self.spaces.of(index) or self.spaces.of(index.rstrip("'"))
        return extent, "" if space is None else repr(space.slice)

    def of(self, term: Term, free: Indices, pairs: Pairs) -> str:
        """Of the step with the most cells, with the smaller spaces first."""
        loops = max(_loops(term, free, pairs), key=lambda step: volume(map(term.extents.get, step)))
        kinds = [self._kind(index, term.extents[index]) for index in loops]
        powers = Counter(kind for kind in sorted(kinds) if kind[0] != 1 or kind[1])
        self._used.update(powers)
        raised = {kind: str(n).translate(_RAISED) * (n > 1) for kind, n in powers.items()}
        return " ".join(self._names[kind] + power for kind, power in raised.items()) or "1"


def _loops(term: Term, free: Indices, pairs: Pairs) -> Iterator[list[str]]:
    """The indices of each factor and of each step. A last factor may be the mask of `onto`."""
    factors = [*(factor.indices for factor in term.factors), free][: len(pairs) + 1]
    nodes = [Counter(dict.fromkeys(indices, 1)) for indices in factors]
    holders = Counter([*free, *(index for node in nodes for index in node)])

    def kept(node: Counter[str]) -> Counter[str]:
        return Counter({index: count for index, count in node.items() if count < holders[index]})

    yield from map(list, nodes)
    for left, right in pairs:
        nodes.append(kept(nodes[left]) + kept(nodes[right]))
        yield list(nodes[-1])
