"""Which large statements are only read entry by entry on the way to small results, and along which
of their modes they can be taken apart."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fiberfuse.expression.program import Factor, Indices, Program, Statement, Term

_LARGEST_RESULT = 2**18  # cells, of a sum that every tile adds to
_MOST_TILE_MODES = 4  # a statement is written out for each order in which it is read
_MOST_COLOURS = 8


class Reader(NamedTuple):
    """A term of a small statement. `number` counts all terms of the program."""

    source: int
    number: int
    term: Term
    free: Indices


class Chain(NamedTuple):
    """Nothing but the `readers` and the chain itself reads its `statements`.

    A tile has one coordinate on each of their `modes`, whose colours come in one order.
    """

    statements: dict[int, Statement]
    readers: list[Reader]
    modes: dict[int, tuple[int, ...]]

    def tile_indices(self, factor: Factor) -> Indices:
        return tuple([factor.indices[mode] for mode in self.modes[factor.source]])

    def indices_of(self, reader: Reader) -> Indices:
        return next(self.tile_indices(f) for f in reader.term.factors if f.source in self.modes)


def chains_of(program: Program, least_cells: float) -> Iterator[Chain]:
    """All ways to tile the chain that ends in the largest statement which has any."""
    statements = dict(enumerate(program.statements, len(program.operand_names)))
    cells = {source: math.prod(statement.shape) for source, statement in statements.items()}
    tried: set[int] = set()
    for largest in sorted(cells, key=lambda source: -cells[source]):
        if cells[largest] < max(least_cells, 2):
            return
        if largest in tried:
            continue
        large = {n: s for n, s in statements.items() if 4 * cells[n] >= cells[largest]}
        members = _linked(large, statements, largest)
        tried.update(members)
        readers = _readers(statements, members)
        is_inner = readers and members.keys().isdisjoint(program.outputs)
        if is_inner and (found := list(_tilings(members, readers))):
            yield from found
            return


def _linked(
    large: dict[int, Statement], statements: dict[int, Statement], first: int
) -> dict[int, Statement]:
    """The large statements that read each other, or that one statement reads together."""
    sets = [{n, *(f.source for f in s.factors)} & large.keys() for n, s in statements.items()]
    members, count = {first}, 0
    while count < (count := len(members)):
        for some in sets:
            members |= some if some & members else set()
    return {source: large[source] for source in sorted(members)}


def _readers(statements: dict[int, Statement], members: dict[int, Statement]) -> list[Reader]:
    """None unless the chain is read whole, and does not wait for any of its readers."""
    readers, later, numbers = [], set[int](), itertools.count()
    for source, statement in statements.items():
        read = [factor for factor in statement.factors if factor.source in members]
        if any(f.cuts or len({*f.indices}) < len(f.indices) for f in read):
            return []
        waits = any(factor.source in later for factor in statement.factors)
        terms = [(next(numbers), term) for term in statement.terms]
        if source in members:
            if waits or statement.copies:
                return []
        elif read or waits:
            later.add(source)
            own = [(n, t) for n, t in terms if any(f.source in members for f in t.factors)]
            if own and math.prod(statement.shape) > _LARGEST_RESULT:
                return []
            if any(f.source in later for _, term in own for f in term.factors):
                return []
            if any(f.source in members for term in statement.divisor for f in term.factors):
                return []
            readers += [Reader(source, n, term, statement.indices) for n, term in own]
    return readers


def _tilings(members: dict[int, Statement], readers: Sequence[Reader]) -> Iterator[Chain]:
    """Modes that ever have the same index get one colour, and are tiled together."""
    uses: list[list[tuple[int, Indices]]] = []  # the chain's tensors that meet in each term
    for source, statement in members.items():
        for term in statement.terms + statement.divisor:
            uses.append([(source, statement.indices), *_large_factors(term, members)])
    uses += [_large_factors(reader.term, members) for reader in readers]
    colour = {(n, m): (n, m) for n, s in members.items() for m in range(len(s.indices))}
    for tensors in uses:
        first: dict[str, tuple[int, int]] = {}
        for source, indices in tensors:
            for mode, index in enumerate(indices):
                old, new = colour[source, mode], colour[first.setdefault(index, (source, mode))]
                colour = {place: new if own == old else own for place, own in colour.items()}
    colours = sorted(set(colour.values()))[:_MOST_COLOURS]
    for count in range(1, _MOST_TILE_MODES + 1):
        for chosen in itertools.combinations(colours, count):
            modes = {
                n: tuple([m for c in chosen for m in range(len(s.indices)) if colour[n, m] == c])
                for n, s in members.items()
            }
            if all(0 < len(own) <= _MOST_TILE_MODES for own in modes.values()) and all(
                len({frozenset(held[m] for m in modes[n]) for n, held in tensors}) == 1
                for tensors in uses
            ):
                lengths = {tuple([colour[n, m] for m in own]) for n, own in modes.items()}
                if len(lengths) == 1:
                    yield Chain(members, list(readers), modes)


def _large_factors(term: Term, members: dict[int, Statement]) -> list[tuple[int, Indices]]:
    return [(f.source, f.indices) for f in term.factors if f.source in members]
