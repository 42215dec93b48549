"""The executables of recent calls, by expression, options and patterns. None holds a tensor."""

from __future__ import annotations

import operator
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, TypeVar

from fiberfuse.errors import OptionError
from fiberfuse.executable import Executable
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.kernels.tape.shortcuts import Direct, Recall
from fiberfuse.runtime import memory
from fiberfuse.runtime.allocator import return_freed_pages
from fiberfuse.runtime.budget import cache_bytes

T = TypeVar("T")

_MOST_ENTRIES = 4096
_WORTH_RETURNING = 2**20  # bytes
_NEGLIGIBLE = 0.01  # of the free memory: a cache that holds less is not why a call fails


class CacheInfo(NamedTuple):
    entries: int
    nbytes: int
    limit: int


class Entry:
    """`direct`, if there is one, is what `recall` runs in place of the executable."""

    __slots__ = ("direct", "executable", "finalizers", "nbytes", "recent")

    def __init__(self, executable: Executable, direct: Direct | None) -> None:
        self.executable = executable
        self.direct = direct
        self.nbytes = executable.nbytes
        self.recent = False
        self.finalizers: list[weakref.finalize[Any, Any]] = []


class _Cache:
    """A hit takes no lock and only marks its entry; eviction gives marked ones a second chance."""

    def __init__(self) -> None:
        self.entries: dict[Hashable, Entry] = {}
        self.nbytes = 0
        self.chosen_limit: int | None = None
        self.new_lock()

    def new_lock(self) -> None:
        self.lock = threading.RLock()  # a finalizer may run while this thread holds it

    @property
    def limit(self) -> int:
        return cache_bytes(self.nbytes) if self.chosen_limit is None else self.chosen_limit

    def find(self, key: Hashable) -> Executable | None:
        if (entry := self.entries.get(key)) is None:
            return None
        entry.recent = True
        return entry.executable

    def store(
        self,
        key: Hashable,
        executable: Executable,
        direct: Direct | None,
        lenders: Iterable[object],
    ) -> None:
        """`lenders` are patterns over foreign buffers, which the entry must not outlive."""
        entry = Entry(executable, direct)
        with self.lock:
            self.forget(key)
            if entry.nbytes > (limit := self.limit):
                return
            self.shrink(limit - entry.nbytes, _MOST_ENTRIES - 1)
            self.entries[key] = entry
            self.nbytes += entry.nbytes
            entry.finalizers = [weakref.finalize(lender, self.forget, key) for lender in lenders]

    def reweigh(self, key: Hashable) -> None:
        """Count an entry again, since a run may have added to its executable."""
        entry = self.entries.get(key)
        if entry is None or (nbytes := entry.executable.nbytes) == entry.nbytes:
            return
        with self.lock:
            if self.entries.get(key) is entry:
                self.nbytes += nbytes - entry.nbytes
                entry.nbytes = nbytes
                self.shrink(self.limit, _MOST_ENTRIES)

    def forget(self, key: Hashable) -> None:
        with self.lock:
            if entry := self.entries.pop(key, None):
                self.nbytes -= entry.nbytes
                for finalizer in entry.finalizers:
                    finalizer.detach()

    def shrink(self, nbytes: int, count: int) -> None:
        with self.lock:
            while self.entries and (self.nbytes > nbytes or len(self.entries) > count):
                key, entry = next(iter(self.entries.items()))
                if entry.recent:
                    entry.recent = False
                    self.entries[key] = self.entries.pop(key)
                else:
                    self.forget(key)


calls = _Cache()
recall = Recall(calls.entries, SparseTensor)
os.register_at_fork(after_in_child=calls.new_lock)


def giving_way(work: Callable[[], T], memory_limit: int | None) -> T:
    """Do the work, and once more with an empty cache if that may have taken its memory."""
    try:
        return work()
    except MemoryError:
        free = memory.free_bytes()
        if calls.nbytes < _NEGLIGIBLE * free or (memory_limit is not None and memory_limit < free):
            raise
    clear_cache()
    return work()


def cache_info() -> CacheInfo:
    """How many calls are remembered, the bytes that they take, and the limit on those."""
    return CacheInfo(len(calls.entries), calls.nbytes, calls.limit)


def clear_cache() -> None:
    """Forget every remembered call, and give its memory back to the system."""
    large = calls.nbytes > _WORTH_RETURNING
    calls.shrink(0, 0)
    if large:
        return_freed_pages()
        memory.look_again()


def set_cache_limit(nbytes: int) -> None:
    """Bound the bytes that remembered calls may take; 0 remembers none.

    Until then the bound is an eighth of the memory that the process may use, and 1 GiB at most.
    """
    if not hasattr(nbytes, "__index__") or nbytes < 0:
        raise OptionError(f"the cache limit must be a number of bytes, not {nbytes!r}")
    calls.chosen_limit = operator.index(nbytes)
    calls.shrink(calls.limit, _MOST_ENTRIES)
