"""The coordinates of one mode, parted into sectors."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from fiberfuse.errors import FormatError
from fiberfuse.formats.keys import Array
from fiberfuse.kernels.index.runs import starts_of
from fiberfuse.runtime.lazy import computed_once

# A program's tensors have few partitions, which meet many times. What follows from those of short
# modes is remembered.
SHORT_MODE = 2**9


class Sectors:
    """Sector s has the coordinates `members[starts[s]:starts[s + 1]]`, which rise.

    No sector is empty, and they are numbered by their first coordinates, so that one partition has
    one form. `members` is None exactly if it would count up from 0. Nothing here is checked.
    """

    def __init__(self, starts: Array, members: Array | None = None) -> None:
        self.starts, self.members = starts, members
        self.count, self.extent = len(starts) - 1, int(starts[-1])
        self.sizes: Array = starts[1:] - starts[:-1]

    @staticmethod
    def of_sizes(sizes: Sequence[int] | Array) -> Sectors:
        """Sectors that follow each other. Those of size 0 are left out."""
        given = np.asarray(sizes, np.int64)
        return Sectors(starts_of(given[given > 0]))

    @staticmethod
    def of_labels(labels: Array) -> Sectors:
        """Coordinates with equal integers share a sector."""
        _, firsts, numbers = np.unique(labels, return_index=True, return_inverse=True)
        numbers = np.argsort(np.argsort(firsts)).take(numbers)
        contiguous = (numbers[1:] >= numbers[:-1]).all()
        narrow = numbers.astype(np.min_scalar_type(len(firsts)))  # which NumPy sorts by radix
        members = None if contiguous else np.argsort(narrow, kind="stable")
        return Sectors(starts_of(np.bincount(numbers)), members)

    @property
    def firsts(self) -> Array:
        """The first coordinate of each sector."""
        return self.coordinates(self.starts[:-1])

    def coordinates(self, places: Array) -> Array:
        """Those at some places of `members`."""
        return places if self.members is None else self.members.take(places)

    def places(self, coordinates: Array) -> Array:
        """Where some coordinates stand in `members`."""
        return coordinates if self.members is None else self._places.take(coordinates)

    @computed_once
    def _places(self) -> Array:
        assert self.members is not None
        places = np.empty(self.extent, np.int64)
        places[self.members] = np.arange(self.extent)
        return places

    def locate(self, coordinates: Array) -> tuple[Array, Array]:
        """The sector of each coordinate, and its place within that sector."""
        places = self.places(coordinates)
        sectors = np.searchsorted(self.starts, places, "right") - 1
        return sectors, places - self.starts.take(sectors)

    def locate_one(self, coordinate: int) -> tuple[int, int]:
        place = coordinate if self.members is None else int(self._places[coordinate])
        sector = int(self.starts.searchsorted(place, "right")) - 1
        return sector, place - int(self.starts[sector])

    @computed_once
    def fingerprint(self) -> bytes:
        digest = hashlib.sha256(np.int64(self.count).tobytes() + self.starts.tobytes())
        digest.update(b"" if self.members is None else self.members.tobytes())
        return digest.digest()

    @property
    def nbytes(self) -> int:
        return 2 * self.starts.nbytes + (0 if self.members is None else self.members.nbytes)

    def equals(self, other: Sectors) -> bool:
        return self is other or self.fingerprint == other.fingerprint

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sectors) and self.equals(other)

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def meet(self, other: Sectors) -> Sectors:
        """The coarsest partition in which every sector lies inside one of each."""
        if other.count <= 1 or self.equals(other):
            return self
        if self.count <= 1:
            return other
        return (_shared_meet if self.extent <= SHORT_MODE else Sectors._meet)(self, other)

    def _meet(self, other: Sectors) -> Sectors:
        if self.members is None and other.members is None:
            return Sectors(np.union1d(self.starts, other.starts))
        every = np.arange(self.extent)
        return Sectors.of_labels(self.locate(every)[0] * other.count + other.locate(every)[0])

    def tiled(self, side: int) -> Sectors:
        """Each sector halved until no part is longer than `side`, so that any two tilings nest."""
        if not self.count or int(self.sizes.max()) <= side:
            return self
        return (_shared_tiles if self.extent <= SHORT_MODE else Sectors._tiled)(self, side)

    def _tiled(self, side: int) -> Sectors:
        parts = 2 ** np.ceil(np.log2(-(-self.sizes // side))).astype(np.int64)
        owners = np.repeat(np.arange(self.count), parts)
        numbers = np.arange(len(owners)) - starts_of(parts).take(owners)
        quotient, rest = np.divmod(self.sizes.take(owners), parts.take(owners))
        sizes = quotient + (numbers + 1) * rest // parts.take(owners)
        sizes -= numbers * rest // parts.take(owners)
        if self.members is None:
            return Sectors.of_sizes(sizes)
        return Sectors.of_labels(np.repeat(np.arange(len(sizes)), sizes).take(self._places))

    def parents(self, finer: Sectors) -> tuple[Array, Array]:
        """For each sector of a finer partition: ours that holds it, and where it begins in that."""
        return self.locate(finer.firsts)


_shared_meet, _shared_tiles = lru_cache(256)(Sectors._meet), lru_cache(256)(Sectors._tiled)


def checked_sectors(starts: Array, members: Array | None, mode: int) -> Sectors:
    """A copy of stored arrays, if they keep every invariant."""
    starts = np.array(starts, np.int64)
    if starts.ndim != 1 or not len(starts) or starts[0] or (starts[1:] <= starts[:-1]).any():
        raise FormatError(f"the starts of the sectors of mode {mode} do not rise strictly from 0")
    if members is None:
        return Sectors(starts)
    members, extent = np.array(members, np.int64), int(starts[-1])
    if members.shape != (extent,) or (np.sort(members) != np.arange(extent)).any():
        raise FormatError(f"the sectors of mode {mode} do not hold each coordinate once")
    labels = np.empty(extent, np.int64)
    labels[members] = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    sectors = Sectors.of_labels(labels)
    if not sectors.equals(Sectors(starts, members)):
        raise FormatError(f"the sectors of mode {mode}, or their coordinates, are out of order")
    return sectors
