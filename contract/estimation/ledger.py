"""A ledger of the bytes that a run holds, moment by moment."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fiberfuse.estimation.statistics import Statistics, occupied, volume
from fiberfuse.expression.program import Indices
from fiberfuse.formats.keys import word_ranges

# Bytes for each entry. `benchmarks/scale.py memory` sets their sums against measured peaks.
KEY = 8
POSITION = 4
SORTING = 32  # keys, their sorted copy, the order, and the sort's own scratch

FEW_COORDINATES = 2**15  # are quicker to unpack than levels are to build, but take far more room

_LAST = 2**62


class Allocation(NamedTuple):
    """Bytes held from moment `start` to `stop`, both included. A cut of any of `indices` shrinks
    them in proportion. `replayed` ones are also there on later runs."""

    nbytes: float
    indices: Indices
    start: int
    stop: int
    replayed: bool


class Holding(NamedTuple):
    """A stored tensor's place in the ledger. `order` is that of its levels, if a nest could read
    them as they are."""

    known: Statistics
    indices: Indices
    order: Indices | None = None
    nbytes: float = 0.0
    values: int | None = None  # the numbers of its allocations
    pattern: int | None = None
    on_tape: bool = False

    def renamed(self, indices: Indices) -> Holding:
        names = dict(zip(self.indices, indices, strict=True))
        order = self.order and tuple(names[index] for index in self.order)
        return self._replace(indices=indices, order=order)


def level_bytes(nnz: float, shape: Sequence[int]) -> float:
    """Of the compressed levels over entries that lie at random."""
    fibers = sum(occupied(volume(shape[:depth]), nnz) for depth in range(1, len(shape)))
    index = POSITION if max(shape, default=0) < 2**31 else KEY
    return nnz * index + fibers * (index + POSITION)


def tensor_bytes(nnz: float, shape: Sequence[int], itemsize: int, dense: bool = False) -> float:
    return nnz * itemsize + (0 if dense else level_bytes(nnz, shape))


def key_bytes(shape: Sequence[int]) -> int:
    """Of one entry's packed coordinates."""
    return KEY * len(word_ranges(shape))


def sorting_bytes(shape: Sequence[int]) -> int:
    """For each entry."""
    return SORTING + 2 * (key_bytes(shape) - KEY)


def levelling_bytes(shape: Sequence[int]) -> int:
    """For each entry, beside the levels that are being derived from whole coordinates."""
    return 2 * key_bytes(shape)


def unpacking_bytes(shape: Sequence[int]) -> int:
    """For each entry of a whole tensor, while its pattern is worked out from packed entries."""
    return sorting_bytes(shape) + key_bytes(shape) + POSITION * len(shape)


class Ledger:
    """A moment is a step, or a piece of index work whose scratch is gone before the next."""

    def __init__(self, itemsize: int) -> None:
        self.itemsize = itemsize
        self.allocations: list[Allocation] = []
        self.now = 0

    def allocate(
        self, nbytes: float, indices: Indices, stop: int = _LAST, replayed: bool = True
    ) -> int:
        self.allocations.append(Allocation(nbytes, indices, self.now, stop, replayed))
        return len(self.allocations) - 1

    def scratch(self, nbytes: float, indices: Indices, replayed: bool = False) -> None:
        self.allocate(nbytes, indices, self.now, replayed)

    def recorded(self, nbytes: float, indices: Indices) -> None:
        self.allocate(nbytes, indices)

    def throughout(self, nbytes: float, indices: Indices) -> None:
        """Steps on blocks all go on one tape, whose tables and results exist before it runs."""
        self.backdate(self.allocate(nbytes, indices), 0)

    def release(self, *numbers: int | None, moment: int | None = None) -> None:
        for number in numbers:
            if number is not None:
                stop = self.now if moment is None else moment
                self.allocations[number] = self.allocations[number]._replace(stop=stop)

    def store(
        self, known: Statistics, indices: Indices, index_bytes: float | None = None
    ) -> Holding:
        """By default as a tape does: with whole coordinates, or with levels made from keys."""
        if index_bytes is None:
            index_bytes = known.nnz * KEY * len(indices)
            if known.nnz * len(indices) > FEW_COORDINATES:
                keys = known.nnz * key_bytes(known.shape)
                index_bytes = min(index_bytes, level_bytes(known.nnz, known.shape) + keys)
            index_bytes *= known.is_indexed
        values = self.allocate(known.held * self.itemsize, indices)
        pattern = None if known.dense else self.allocate(index_bytes, indices, replayed=False)
        nbytes = known.held * self.itemsize + (0 if known.dense else index_bytes)
        return Holding(known, indices, None, nbytes, values, pattern, on_tape=True)

    def backdate(self, number: int, start: int) -> None:
        self.allocations[number] = self.allocations[number]._replace(start=start)

    def closed(self) -> tuple[Allocation, ...]:
        return tuple(a._replace(stop=min(a.stop, self.now)) for a in self.allocations)
