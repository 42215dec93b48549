"""A product up to the names of its indices, the order of its factors and their symmetries."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from fiberfuse.expression.program import Indices
from fiberfuse.formats.symmetry import Contradiction, Element, Symmetry, generated, swap, trivial

MOST_VERTICES = 12  # of a product whose symmetry is worth finding
_MOST_ARRANGEMENTS = 1000  # beyond these, equal products may go unnoticed

_Numbered = tuple[int, tuple[int, ...], Symmetry]


class Vertex(NamedTuple):
    """A factor with distinct indices. Equal tensors have equal numbers."""

    tensor: int
    indices: Indices
    symmetry: Symmetry | None


class Diagram(NamedTuple):
    """The product is `sign` times the one that `key` stands for, with `indices` in its places.

    The kept indices come first. `group` acts on them all and `symmetry` on the kept ones.
    """

    key: Hashable
    indices: Indices
    sign: int
    factors: tuple[int, ...]  # the given factor in each of the key's places
    group: Symmetry
    symmetry: Symmetry

    @property
    def kept(self) -> Indices:
        return self.indices[: self.symmetry.ndim]

    def symmetry_on(self, indices: Sequence[str]) -> Symmetry | None:
        return permuted(self.symmetry, self.kept, indices)


def permuted(symmetry: Symmetry | None, own: Sequence[str], new: Sequence[str]) -> Symmetry | None:
    """For another order of the same indices. None stands for no symmetry."""
    return symmetry.on([own.index(index) for index in new]) if symmetry else None


def diagram_of(factors: Sequence[Vertex], kept: Collection[str]) -> Diagram:
    numbers: dict[str, int] = {}
    tensors = sorted({factor.tensor for factor in factors})
    numbered = tuple(
        (
            tensors.index(tensor),
            tuple([numbers.setdefault(index, len(numbers)) for index in indices]),
            symmetry or trivial(len(indices)),
        )
        for tensor, indices, symmetry in factors
    )
    names = list(numbers)
    key, order, sign, places, group, symmetry = _canonical(
        numbered, tuple([index not in kept for index in names])
    )
    return Diagram(
        (key, *tensors), tuple([names[number] for number in order]), sign, places, group, symmetry
    )


@lru_cache(maxsize=2**13)
def _canonical(
    factors: tuple[_Numbered, ...], summed: tuple[bool, ...]
) -> tuple[Hashable, Sequence[int], int, tuple[int, ...], Symmetry, Symmetry]:
    """An index is told by its seats: the factors and the classes of modes in which it stands.

    Of all arrangements, those with the least list of seats differ by the group's elements.
    """
    seat_of = [_class_of_each_mode(symmetry) for _, _, symmetry in factors]
    least = None
    found: list[tuple[list[int], int, tuple[int, ...]]] = []
    for places, cosets in _arrangements(factors, summed):
        seats: list[list[int]] = [[is_summed] for is_summed in summed]
        for place, number in enumerate(places):
            indices = factors[number][1]
            for seat, axis in zip(seat_of[number], cosets[number][0], strict=True):
                seats[indices[axis]] += place, seat
        listed = sorted(seats)
        if least is None or listed < least:
            least, found = listed, []
        if listed == least:
            order = sorted(range(len(seats)), key=seats.__getitem__)
            found.append((order, _sign(factors, cosets, order), places))
    assert least is not None
    (order, sign, places), count = found[0], len(summed)
    generators = {(tuple(map(order.index, other)), sign * own) for other, own, _ in found[1:]}
    for at in (at for at in range(1, count) if least[at - 1] == least[at]):
        held = zip(least[at][1::2], least[at][2::2], strict=True)
        signs = [s for p, seat in held for x, s in factors[places[p]][2].classes if x[0] == seat]
        generators.add((swap(count, at - 1, at), math.prod(signs)))
    kept = range(summed.count(False))
    try:
        group = generated(count, tuple(sorted(generators)))
        symmetry = group.on(kept)
    except (Contradiction, OverflowError):  # the first says that the product is all zeros
        group, symmetry = trivial(count), trivial(len(kept))
    key = tuple(map(tuple, least)), tuple([factors[number][0] for number in places])
    return key, order, sign, places, group, symmetry


def _class_of_each_mode(symmetry: Symmetry) -> list[int]:
    firsts = {mode: modes[0] for modes, _ in symmetry.classes for mode in modes}
    return [firsts.get(mode, mode) for mode in range(symmetry.ndim)]


def _arrangements(
    factors: Sequence[_Numbered], summed: Sequence[bool]
) -> Iterator[tuple[tuple[int, ...], tuple[Element, ...]]]:
    """Orders of the factors, each with a coset for every factor."""
    alike: dict[tuple[int, tuple[tuple[int, bool], ...]], list[int]] = {}
    for number, (tensor, indices, symmetry) in enumerate(factors):
        roles = sorted(zip(symmetry.ties, map(summed.__getitem__, indices), strict=True))
        alike.setdefault((tensor, tuple(roles)), []).append(number)
    sets, cosets = [alike[key] for key in sorted(alike)], [x.cosets for _, _, x in factors]
    count = math.prod([*(math.factorial(len(some)) for some in sets), *map(len, cosets)])
    if count > _MOST_ARRANGEMENTS:
        yield tuple(itertools.chain(*sets)), tuple([own[0] for own in cosets])
        return
    for orders in itertools.product(*map(itertools.permutations, sets)):
        for chosen in itertools.product(*cosets):
            yield sum(orders, ()), chosen


def _sign(factors: Sequence[_Numbered], cosets: Sequence[Element], order: Sequence[int]) -> int:
    """Of taking each factor by its coset, and then sorting its classes into that order."""
    total = 1
    for (_, indices, symmetry), (axes, sign) in zip(factors, cosets, strict=True):
        total *= sign
        for modes, own in symmetry.classes:
            ranks = [order.index(indices[axes[mode]]) for mode in modes]
            total *= own ** sum([a > b for a, b in itertools.combinations(ranks, 2)])
    return total
