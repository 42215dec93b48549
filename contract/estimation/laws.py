"""A point group's conservation laws as equations over GF(2), which count cells without blocks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from fiberfuse.formats.keys import Array

LABEL_BITS = 4
_IRREPS = 2**LABEL_BITS
_MOST_CHARACTERS = 2**16  # in one sum; further laws count as independent


class Labels(NamedTuple):
    """The irrep of each coordinate of a mode, and how many have each."""

    irreps: bytes
    counts: tuple[int, ...]

    @staticmethod
    def of(irreps: Array) -> Labels:
        return Labels(irreps.astype(np.uint8).tobytes(), tuple(np.bincount(irreps).tolist()))

    def cut(self, cut: range | None) -> Labels:
        return self if cut is None else Labels.of(np.frombuffer(self.irreps, np.uint8).take(cut))


class Laws(NamedTuple):
    """Each row has a total in its low bits, and above them a bit for each mode whose label it adds.

    The rows are a reduced basis. They hold only modes that have labels.
    """

    modes: tuple[Labels | None, ...]
    rows: tuple[int, ...] = ()

    @staticmethod
    def conserving(modes: Sequence[Labels], total: int) -> Laws:
        return Laws(tuple(modes), _basis([(2 ** len(modes) - 1) << LABEL_BITS | total]))

    @property
    def share(self) -> float:
        """Of all cells, those that keep the laws."""
        return _share(self.rows, tuple([mode.counts if mode else () for mode in self.modes]))

    def placed(self, places: Sequence[int], modes: Sequence[Labels | None]) -> Laws:
        """With our mode m as mode `places[m]`. What we say of a mode whose labels are not ours is
        lost, as it is of one whose place is -1."""
        rows = list(self.rows)
        for mode, place in enumerate(places):
            if place < 0 or modes[place] != self.modes[mode]:
                bit = 1 << mode + LABEL_BITS
                pivot = next((row for row in rows if row & bit), 0)
                rows = [row ^ pivot if row & bit else row for row in rows]
        moved = []
        for row in rows:
            moved.append(row % _IRREPS)
            for mode, place in enumerate(places):
                if row >> mode + LABEL_BITS & 1:
                    moved[-1] ^= 1 << place + LABEL_BITS
        return Laws(tuple(modes), _basis(moved))

    def on(self, kept: Sequence[int]) -> Laws:
        """Summed over the other modes, as if those had every irrep."""
        places = [kept.index(mode) if mode in kept else -1 for mode in range(len(self.modes))]
        return self.placed(places, [self.modes[mode] for mode in kept])

    def selected(self, places: Sequence[int], cuts: Sequence[range | None]) -> Laws:
        own = tuple([mode and mode.cut(cut) for mode, cut in zip(self.modes, cuts, strict=True)])
        return Laws(own, self.rows).placed(places, _labels_of([(own, places)]))


def _labels_of(
    sides: Iterable[tuple[Sequence[Labels | None], Sequence[int]]],
) -> list[Labels | None]:
    """For each place, the first that are known."""
    found: dict[int, Labels | None] = {}
    for modes, places in sides:
        for labels, place in zip(modes, places, strict=True):
            found[place] = found.get(place) or labels
    return [found[place] for place in range(len(found))]


def together(sides: Sequence[tuple[Laws, Sequence[int]]]) -> Laws:
    """Those of a product, given the places of each factor's modes."""
    modes = _labels_of([(laws.modes, places) for laws, places in sides])
    rows = [row for laws, places in sides for row in laws.placed(places, modes).rows]
    return Laws(tuple(modes), _basis(rows))


def in_common(addends: Sequence[Laws]) -> Laws:
    """Those of a sum. They allow just its cells if one addend has those of all the others."""
    places = range(len(addends[0].modes))
    modes = _labels_of([(laws.modes, places) for laws in addends])
    distinct = dict.fromkeys(laws.placed(places, modes).rows for laws in dict.fromkeys(addends))
    return Laws(tuple(modes), reduce(_intersection, distinct))


def _basis(rows: Iterable[int]) -> tuple[int, ...]:
    basis: list[int] = []
    for row in rows:
        for known in basis:
            row = min(row, row ^ known)
        if row:
            basis = [*(min(known, known ^ row) for known in basis), row]
    return tuple(sorted(basis))


def _intersection(one: tuple[int, ...], other: tuple[int, ...]) -> tuple[int, ...]:
    """By Zassenhaus's algorithm."""
    width = max((*one, *other), default=0).bit_length()
    rows = _basis([*(row << width | row for row in one), *(row << width for row in other)])
    return tuple([row for row in rows if not row >> width])


@lru_cache(maxsize=1024)
def _share(rows: tuple[int, ...], counts: tuple[tuple[int, ...], ...]) -> float:
    """A law is a mean over the group's characters, and in those the modes' sums come apart."""
    if not rows:
        return 1.0
    size = 1 << (max(*map(len, counts), *(row % _IRREPS + 1 for row in rows), 1) - 1).bit_length()
    if size ** len(rows) > _MOST_CHARACTERS:
        return _share(rows[:1], counts) * _share(rows[1:], counts)
    table = np.array([[(-1.0) ** (a & b).bit_count() for a in range(size)] for b in range(size)])
    characters = np.indices((size,) * len(rows)).reshape(len(rows), -1)
    terms = np.prod(
        [table[row % _IRREPS].take(x) for row, x in zip(rows, characters, strict=True)], 0
    )
    for mode, own in enumerate(counts):
        if holding := [n for n, row in enumerate(rows) if row >> mode + LABEL_BITS & 1]:
            spectrum = (table[:, : len(own)] * own).sum(axis=1) / max(sum(own), 1)
            terms *= spectrum.take(np.bitwise_xor.reduce(characters[holding]))
    share = float(terms.mean())
    return share if share > 1e-15 else 0.0
