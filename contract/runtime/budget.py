"""A call's memory limit, and every share of it that some part of the work may take."""

from __future__ import annotations

import math
from typing import NamedTuple

from fiberfuse.runtime import memory

# Below this, the interpreter's own objects outweigh a slice's arrays.
_SMALLEST_SLICE = 2**17
_SLICING_ITSELF = 3e6  # its code, its plans, and what the allocator keeps of them
_SLICES_AT_ONCE = 4  # that an executor can run within the limit
_LARGEST_CACHE = 2**30  # bytes; a process should not keep more without being asked


class Budget(NamedTuple):
    """All figures are bytes. Whoever takes a share knows the bytes of its own items."""

    limit: float = math.inf

    @staticmethod
    def of(memory_limit: float | None) -> Budget:
        """By default, what the system, the cgroups and the resource limits leave."""
        return Budget(memory.available_bytes() if memory_limit is None else memory_limit)

    def beside(self, held: float) -> Budget:
        return Budget(self.limit - held)

    def for_planning(self, of_a_slice: bool = False) -> float:
        """Counts and samples are gone before the run, so they may take it all. A slice's stand
        beside the degrees of all its parts."""
        return self.limit / 2 if of_a_slice else self.limit

    def for_a_thread(self, threads: int) -> float:
        """Its workspaces and tables."""
        return self.limit / threads

    def for_a_dense_workspace(self, threads: int) -> float:
        """Of each thread. A larger one is hashed instead."""
        return self.limit / 4 / max(threads, 2)

    @property
    def for_a_result(self) -> float:
        """One stored tensor. Making it takes as much again, for its parts or for its tiles."""
        return self.limit / 2

    @property
    def for_a_list(self) -> float:
        """The index work of one list that was costed against the other methods."""
        return self.limit / 4

    @property
    def for_a_shortcut(self) -> float:
        """What is spent on speed without asking what else must fit: a factor filled out to an
        array, or a list that is recorded without a contest."""
        return self.limit / 16

    @property
    def for_notes(self) -> float:
        """Each kind of thing that a nest keeps only to make later runs quicker."""
        return self.limit / 64

    @property
    def for_an_unsure_result(self) -> float:
        """The most that is set aside for entries that may never come."""
        return 0.75 * self.limit

    @property
    def for_a_thinned_result(self) -> float:
        """To start with: most entries may be dropped, and slices shrink if they are not."""
        return self.limit / 4

    @property
    def for_thinning_at_once(self) -> Budget:
        """For a nest that drops entries as it goes, and gives way to slices if too many stay."""
        return Budget(self.limit / 2)

    @property
    def least_for_slices(self) -> float:
        """What slices get however large their result is."""
        return self.limit / 16

    def for_slices(self, reserved: float, streamed: bool, nested: bool) -> Budget:
        """For all that run at once, beside a result of `reserved` bytes.

        A stream holds the piece before this one instead. The result of a slice that is cut again
        was already counted in the room for its piece.
        """
        shared = self.for_a_result if streamed else self.limit - reserved
        shared -= 0 if nested else min(_SLICING_ITSELF, shared / 8)
        return Budget(max(shared, self.for_a_result if nested else self.least_for_slices)).usable()

    def for_one_slice(self, spread: bool) -> Budget:
        return Budget(self.limit / (_SLICES_AT_ONCE if spread else 1)).usable()

    def inside_a_slice(self, outside: float) -> Budget:
        """Beside its parts of the operands, whose bytes are only an estimate."""
        return Budget(max(self.limit - outside, self.limit / 4)).usable()

    def for_joining(self, slices: Budget) -> Budget:
        """A piece whose sum needs somewhat more than was foreseen is not worth doing again."""
        return Budget(slices.limit + min(slices.limit, Budget(self.limit / 8).usable().limit))

    def usable(self) -> Budget:
        return Budget(max(self.limit, _SMALLEST_SLICE))


def cache_bytes(held: int) -> int:
    """The default limit of a cache that holds `held`: most of the memory stays for the work.

    Under a cap on the address space, what the cache frees may be too scattered for a large array.
    """
    return int(min(_LARGEST_CACHE, (memory.available_bytes() + held) / 8))
