"""Where the values of a symmetric tensor of entries are: at the least entry of each orbit."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fiberfuse.errors import FormatError
from fiberfuse.formats.keys import Array, Word, pack, run_starts, sort_words, unpack
from fiberfuse.formats.least_images import Least
from fiberfuse.formats.limits import require_memory
from fiberfuse.formats.pattern import CoordinatePattern, Pattern
from fiberfuse.formats.positions import columns_at
from fiberfuse.formats.stretches import arange, concatenate, select, stretches, take, take_rows
from fiberfuse.formats.symmetry import Element, Symmetry, stored_symmetry
from fiberfuse.runtime.lazy import computed_once


class Unpacked(NamedTuple):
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
        least, sign = self.symmetry.on(order).least_point([point[mode] for mode in order])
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

    def unpacked(self) -> Unpacked:
        """In the layout of `stored`."""
        order, count = self.mode_order, int(self.orbit_sizes().sum(dtype=np.float64))
        require_memory(16 * count * (self.ndim + 2), f"unpacking {count:,} entries")
        extents = [self.shape[mode] for mode in order]
        words = self.stored.words(order)
        origins, signs = arange(self.nnz), np.ones(self.nnz, np.int8)
        for step in self.symmetry.on(order).steps():
            rows = unpack(words, extents)
            images = [pack([rows[a] for a in axes], extents, len(signs)) for axes, _ in step]
            del rows
            words, ways = sort_words([concatenate(each) for each in zip(*images, strict=True)])
            del images
            firsts = run_starts(words)
            words = [select(word, firsts) for word in words]
            ways = np.flatnonzero(firsts) if ways is None else select(ways, firsts)
            elements, sources = np.divmod(ways, len(signs) or 1)
            origins = take(origins, sources)
            signs = take(signs, sources) * take(np.array([s for _, s in step], np.int8), elements)
        return Unpacked(pattern_like(self.stored, words), origins, signs)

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
