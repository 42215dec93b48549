"""Where the values of a symmetric tensor of entries are: at the least entry of each orbit."""

from __future__ import annotations

import functools
import hashlib
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fiberfuse.errors import FormatError
from fiberfuse.formats.keys import Array, Word, pack, run_starts, sort_words, unpack
from fiberfuse.formats.least_images import Least
from fiberfuse.formats.limits import require_memory
from fiberfuse.formats.pattern import CoordinatePattern, Pattern
from fiberfuse.formats.positions import columns_at, is_among
from fiberfuse.formats.stretches import arange, concatenate, select, stretches, take, take_rows
from fiberfuse.formats.symmetry import Element, Symmetry, stored_symmetry
from fiberfuse.runtime.lazy import computed_once

_IMAGES_AT_ONCE = 2**14  # their scratch must be small beside any memory limit
_FEWEST_ORBITS = 64  # at once, however large the group

Images = tuple[Word, Array, Array]  # rows of coordinates in mode order, origins, and signs
_Cuts = Mapping[int, range | Array]  # the coordinates that are wanted, by level


@dataclass(frozen=True)
class Unpacked:
    """The whole tensor's value v is `signs[v]` times the stored value `origins[v]`."""

    pattern: Pattern
    origins: Array
    signs: Array


class PackedEntries:
    """Each entry of `stored` is the least of its orbit, when modes are compared in `mode_order`.

    None is forced to zero, and so the last level is compressed. Nothing here is checked.
    """

    def __init__(self, stored: Pattern, symmetry: Symmetry) -> None:
        self.stored, self.symmetry = stored, symmetry
        self.shape, self.ndim, self.mode_order = stored.shape, stored.ndim, stored.mode_order
        self.nnz, self.borrowed = stored.nnz, stored.borrowed
        self._unpacked: weakref.ref[Unpacked] | None = None

    @property
    def nbytes(self) -> int:
        return self.stored.nbytes

    @property
    def coords(self) -> Word:
        return self.stored.coords

    def keys(self, weights: Sequence[int]) -> Word:
        return self.stored.keys(weights)

    def least(self, point: tuple[int, ...]) -> tuple[tuple[int, ...], int]:
        """The entry that would be stored for a point, and the sign between them, or 0."""
        order = self.mode_order
        least, sign = self.symmetry.on(order).least_labels([point[mode] for mode in order])
        return tuple([least[order.index(mode)] for mode in range(self.ndim)]), sign

    def locate(self, least: tuple[int, ...]) -> int:
        """The position of the value at what `least` gave with a sign, or -1 if it is absent."""
        return self.stored.locate(least)

    def orbit_sizes(self) -> Array:
        """How many entries of the whole tensor each stored value stands for."""
        sizes = np.empty(self.nnz, np.int64)
        for part in stretches(self.nnz):
            sizes[part] = least_entries(self.stored, self.symmetry, part)[1].orbit_sizes
        return sizes

    @computed_once
    def whole_nnz(self) -> float:
        parts = stretches(self.nnz, _IMAGES_AT_ONCE)
        found = (least_entries(self.stored, self.symmetry, part)[1] for part in parts)
        return sum([float(least.orbit_sizes.sum(dtype=np.float64)) for least in found], 0.0)

    def unpacked(self) -> Unpacked:
        """In the layout of `stored`. It is not worked out again while anyone holds it."""
        if whole := self._unpacked and self._unpacked():
            return whole
        count = int(self.whole_nnz)
        require_memory(16 * count * (self.ndim + 2), f"unpacking {count:,} entries")
        words, origins, signs = self._images(self.stored.words(self.mode_order))
        whole = Unpacked(pattern_like(self.stored, words), origins, signs)
        self._unpacked = weakref.ref(whole)
        return whole

    def images_among(
        self, wanted: Sequence[range | Array | None], candidates: Array | None = None
    ) -> Iterator[Images]:
        """The whole tensor's entries that have a wanted coordinate on every mode, a few at a time.

        They come in no order. If there are `candidates`, only the values at those positions count.
        """
        order, extents = self.mode_order, [self.shape[mode] for mode in self.mode_order]
        cuts = {order.index(mode): kept for mode, kept in enumerate(wanted) if kept is not None}
        symmetry = self.symmetry.on(order)
        steps = [*symmetry.steps()]
        most = max(_IMAGES_AT_ONCE // symmetry.order, _FEWEST_ORBITS)
        for at in stretches(self.nnz if candidates is None else len(candidates), _IMAGES_AT_ONCE):
            positions = np.arange(at.start, at.stop) if candidates is None else candidates[at]
            columns = columns_at(self.stored, positions, order)
            rows = [columns[mode] for mode in order]
            orbits = np.flatnonzero(_may_reach(rows, cuts, steps))
            for some in (orbits[part] for part in stretches(len(orbits), most)):
                least = pack([row.take(some) for row in rows], extents, len(some))
                words, origins, signs = self._images(least, cuts)
                yield unpack(words, extents), positions.take(some.take(origins)), signs

    @computed_once
    def sample(self) -> Pattern:
        """Of the whole pattern: the orbits of some evenly spaced entries."""
        order, step = self.mode_order, int(self.whole_nnz / _IMAGES_AT_ONCE) | 1
        positions = np.arange(0, self.nnz, step)
        columns = columns_at(self.stored, positions, order)
        extents = [self.shape[mode] for mode in order]
        words = self._images(pack([columns[mode] for mode in order], extents, len(positions)))[0]
        return Pattern.from_sorted_words(self.shape, order, words, [False] * self.ndim)

    def _images(
        self, words: list[Word], cuts: _Cuts | None = None
    ) -> tuple[list[Word], Array, Array]:
        """The sorted keys of some stored entries' orbits, inside the `cuts`. Each has its origin
        among those entries, and its sign."""
        extents = [self.shape[mode] for mode in self.mode_order]
        origins, signs = arange(len(words[0])), np.ones(len(words[0]), np.int8)
        steps = [*self.symmetry.on(self.mode_order).steps()]
        for done, step in enumerate(steps, 1):
            rows = unpack(words, extents)
            images = [[rows[axis] for axis in axes] for axes, _ in step]
            keys = zip(*[pack(image, extents, len(signs)) for image in images], strict=True)
            words, ways = [concatenate(each) for each in keys], None
            if cuts:
                flags = [_may_reach(image, cuts, steps[done:]) for image in images]
                ways = np.flatnonzero(np.concatenate(flags))
                words = [word.take(ways) for word in words]
            del rows, images, keys
            words, moves = sort_words(words)
            firsts = run_starts(words)
            words = [select(word, firsts) for word in words]
            moves = np.flatnonzero(firsts) if moves is None else select(moves, firsts)
            elements, sources = np.divmod(moves if ways is None else ways[moves], len(signs) or 1)
            origins = take(origins, sources)
            signs = take(signs, sources) * take(np.array([s for _, s in step], np.int8), elements)
        return words, origins, signs

    @computed_once
    def fingerprint(self) -> bytes:
        description = repr(("packed entries", self.symmetry)).encode()
        return hashlib.sha256(description + self.stored.fingerprint).digest()

    @property
    def glance(self) -> tuple[Any, ...]:
        return self.symmetry, self.stored.glance

    @property
    def size_class(self) -> tuple[Any, ...]:
        return self.symmetry, self.stored.size_class

    def permuted(self, axes: Sequence[int]) -> PackedEntries:
        return PackedEntries(self.stored.permuted(axes), self.symmetry.on(axes))

    def owned(self) -> PackedEntries:
        return PackedEntries(self.stored.owned(), self.symmetry) if self.borrowed else self

    def __reduce__(self) -> tuple[Any, ...]:
        return checked_entries, (self.stored, self.symmetry.generators)


def _may_reach(rows: Sequence[Array], cuts: _Cuts, steps: Sequence[Sequence[Element]]) -> Array:
    """Flags for the points that the steps might take into the cuts: exact if there is no step."""
    flags = np.ones(len(rows[0]), bool)
    for level, kept in cuts.items():
        sources = {level}
        for step in reversed(steps):
            sources = {axes[source] for axes, _ in step for source in sources}
        flags &= functools.reduce(np.logical_or, [is_among(kept, rows[s]) for s in sources])
    return flags


def least_entries(pattern: Pattern, symmetry: Symmetry, part: slice) -> tuple[Array, Least]:
    """The coordinates of a stretch of entries, and their least images, with rows in mode order."""
    order = pattern.mode_order
    columns = columns_at(pattern, np.arange(part.start, part.stop), order)
    rows = np.array([columns[mode] for mode in order])
    return rows, symmetry.on(order).least(rows)


def pattern_like(model: Pattern, words: Sequence[Word]) -> Pattern:
    """From sorted and distinct keys, in the model's layout but with a compressed last level."""
    shape, order = model.shape, model.mode_order
    if isinstance(model, CoordinatePattern):
        rows = unpack(words, [shape[mode] for mode in order])
        return CoordinatePattern(shape, order, take_rows(rows, np.argsort(order).tolist()))
    return Pattern.from_sorted_words(shape, order, words, (*model.dense[:-1], False))


def checked_entries(stored: Pattern, generators: Sequence[Element]) -> PackedEntries:
    """From a valid pattern that came with a symmetry. Stored pickles name this function."""
    symmetry = stored_symmetry(generators, stored.shape)
    if stored.dense[-1]:
        raise FormatError("the last level of a packed tensor cannot be dense")
    for part in stretches(stored.nnz):
        rows, least = least_entries(stored, symmetry, part)
        for faults, fault in (
            (
                (rows != least.coords).any(axis=0),
                "is not the least of those that the symmetry ties",
            ),
            (least.vanishes, "is one that the symmetry forces to zero"),
        ):
            if faults.any():
                raise FormatError(f"entry {part.start + faults.argmax()} {fault}")
    return PackedEntries(stored, symmetry)
