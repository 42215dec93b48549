"""A ledger of the bytes that a run holds, moment by moment."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from fiberfuse.estimation.statistics import occupied, volume
from fiberfuse.expression.program import Indices
from fiberfuse.formats.keys import word_ranges

# Bytes for each entry. `benchmarks/scale.py memory` sets their sums against measured peaks.
KEY = 8
POSITION = 4
SORTING = 32  # keys, their sorted copy, the order, and the sort's own scratch
_LAST = 2**62


class Allocation(NamedTuple):
    """Bytes held from moment `start` to `stop`, both included. A cut of any of `indices` shrinks
    them in proportion. `replayed` ones are also there on later runs."""

    nbytes: float
    indices: Indices
    start: int
    stop: int
    replayed: bool


class StoredStep(NamedTuple):
    """A tensor that a stage stores, and the term that it is first made for."""

    nbytes: float
    nnz: float
    indices: Indices
    term: int


class Held(NamedTuple):
    """A stored tensor. `order` is that of its levels, if a nest could read them as they are."""

    nnz: float
    indices: Indices
    dense: bool
    order: Indices | None
    values: int | None = None  # the numbers of its allocations
    pattern: int | None = None
    on_tape: bool = False


def peak_bytes(allocations: Sequence[Allocation]) -> float:
    changes = [(a.start, a.nbytes) for a in allocations]
    changes += [(a.stop + 1, -a.nbytes) for a in allocations]
    return max(itertools.accumulate(change for _, change in sorted(changes)), default=0.0)


def level_bytes(nnz: float, shape: Sequence[int]) -> float:
    """Of the compressed levels over entries that lie at random."""
    fibers = sum(occupied(volume(shape[:depth]), nnz) for depth in range(1, len(shape)))
    index = POSITION if max(shape, default=0) < 2**31 else KEY
    return nnz * index + fibers * (index + POSITION)


def tensor_bytes(nnz: float, shape: Sequence[int], itemsize: int) -> float:
    return nnz * itemsize + level_bytes(nnz, shape)


def key_bytes(shape: Sequence[int]) -> int:
    """Of one entry's packed coordinates."""
    return KEY * len(word_ranges(shape))


def sorting_bytes(shape: Sequence[int]) -> int:
    """For each entry."""
    return SORTING + 2 * (key_bytes(shape) - KEY)


class Ledger:
    """A moment is a stage, or a piece of index work whose scratch is gone before the next."""

    def __init__(self, itemsize: int) -> None:
        self.itemsize = itemsize
        self.allocations: list[Allocation] = []
        self.now = 0
        self.largest = StoredStep(0.0, 0.0, (), 0)

    def allocate(
        self, nbytes: float, indices: Indices, stop: int = _LAST, replayed: bool = True
    ) -> int:
        self.allocations.append(Allocation(nbytes, indices, self.now, stop, replayed))
        return len(self.allocations) - 1

    def scratch(self, nbytes: float, indices: Indices, replayed: bool = False) -> None:
        self.allocate(nbytes, indices, self.now, replayed)

    def recorded(self, nbytes: float, indices: Indices) -> None:
        self.allocate(nbytes, indices)

    def release(self, *numbers: int | None, moment: int | None = None) -> None:
        for number in numbers:
            if number is not None:
                stop = self.now if moment is None else moment
                self.allocations[number] = self.allocations[number]._replace(stop=stop)

    def store(
        self, nnz: float, indices: Indices, dense: bool, index_bytes: float, term: int
    ) -> Held:
        values = self.allocate(nnz * self.itemsize, indices)
        pattern = None if dense else self.allocate(nnz * index_bytes, indices, replayed=False)
        nbytes = nnz * (self.itemsize + (0 if dense else index_bytes))
        self.largest = max(self.largest, StoredStep(nbytes, nnz, indices, max(term, 0)))
        return Held(nnz, indices, dense, None, values, pattern, True)

    def backdate(self, number: int, start: int) -> None:
        self.allocations[number] = self.allocations[number]._replace(start=start)

    def closed(self) -> tuple[Allocation, ...]:
        return tuple(a._replace(stop=min(a.stop, self.now)) for a in self.allocations)
