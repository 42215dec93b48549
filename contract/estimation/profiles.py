"""How a tensor's entries are shared among the coordinates of one index."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fiberfuse.estimation.statistics import Statistics
from fiberfuse.formats.keys import Array
from fiberfuse.runtime.lazy import computed_once

_MOST_PRODUCT_BYTES = 2**23  # of one planning


class _Tally:
    count = 0
    product_bytes = 0


class Profile:
    """A search asks the same things of a few vectors again and again, so answers are kept."""

    def __init__(self, tally: _Tally, compute: Callable[[], Array]) -> None:
        self._tally = tally
        self._compute = compute
        self._number = tally.count = tally.count + 1
        self._matches: dict[int, float] = {}
        self._products: dict[int, Profile] = {}

    @computed_once
    def shares(self) -> Array:
        return self._compute()

    def match(self, other: Profile) -> float:
        """The chance that an entry of each has the same coordinate."""
        if other._number < self._number:
            return other.match(self)
        if other._number not in self._matches:
            # Not a BLAS call, whose rounding could follow the number of threads.
            self._matches[other._number] = float(np.einsum("i,i", self.shares, other.shares))
        return self._matches[other._number]

    def joined(self, other: Profile) -> Profile:
        """Of the pairs of entries that match."""
        if other._number < self._number:
            return other.joined(self)
        if other._number not in self._products:
            total, one, two = self.match(other), self.shares, other.shares
            if total < 1e-30 or self._tally.product_bytes > _MOST_PRODUCT_BYTES:
                return max(self, other, key=lambda profile: profile.match(profile))
            tally = self._tally

            def compute() -> Array:
                tally.product_bytes += one.nbytes
                product: Array = one * two
                return product * np.float32(1 / total)

            self._products[other._number] = Profile(tally, compute)
        return self._products[other._number]

    @computed_once
    def support(self) -> Profile:
        """Of the coordinates in use, each counted once."""
        used = self.shares > 0
        return Profile(self._tally, lambda: used / np.float32(max(int(used.sum()), 1)))


class Profiles:
    """The profiles of one planning."""

    def __init__(self) -> None:
        self._tally = _Tally()
        self._known: dict[object, Profile | None] = {}

    def of(self, statistics: Statistics, mode: int) -> Profile | None:
        key = statistics.pattern, mode
        if key not in self._known:
            degrees, nnz = statistics.degrees(mode), statistics.nnz
            self._known[key] = None
            if degrees is not None:
                self._known[key] = Profile(self._tally, lambda: (degrees / nnz).astype(np.float32))
        return self._known[key]
