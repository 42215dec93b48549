"""Runners of recent calls, found by expression, options and patterns. None keeps a tensor alive."""

from __future__ import annotations

import operator
import os
import threading
import weakref
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from fiberfuse.errors import OptionError
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.kernels.tape.executor import Direct, Recall

_MOST_ENTRIES = 4096


class CacheInfo(NamedTuple):
    entries: int
    nbytes: int
    limit: int


class Entry:
    """`direct`, if there is one, is what `recall` runs in place of the route."""

    __slots__ = ("direct", "finalizers", "nbytes", "recent", "route")

    def __init__(self, route: Any, direct: Direct | None = None) -> None:
        self.route = route
        self.direct = direct
        self.nbytes: int = route.nbytes
        self.recent = False
        self.finalizers: list[weakref.finalize[Any, Any]] = []


class _Cache:
    """A hit takes no lock and only marks its entry; eviction gives marked ones a second chance."""

    def __init__(self) -> None:
        self.entries: dict[Hashable, Entry] = {}
        self.nbytes = 0
        self.limit = 2**30
        self.new_lock()

    def new_lock(self) -> None:
        self.lock = threading.RLock()  # a finalizer may run while this thread holds it

    def store(self, key: Hashable, entry: Entry, lenders: Iterable[object] = ()) -> None:
        """`lenders` are patterns over foreign buffers, which the entry must not outlive."""
        with self.lock:
            self.forget(key)
            if entry.nbytes > self.limit:
                return
            self.shrink(self.limit - entry.nbytes, _MOST_ENTRIES - 1)
            self.entries[key] = entry
            self.nbytes += entry.nbytes
            entry.finalizers = [weakref.finalize(lender, self.forget, key) for lender in lenders]

    def reweigh(self, key: Hashable) -> None:
        """Count an entry again, after its route has grown."""
        with self.lock:
            if entry := self.entries.get(key):
                self.nbytes += entry.route.nbytes - entry.nbytes
                entry.nbytes = entry.route.nbytes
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


def cache_info() -> CacheInfo:
    """How many calls are remembered, the bytes that they take, and the limit on those."""
    return CacheInfo(len(calls.entries), calls.nbytes, calls.limit)


def clear_cache() -> None:
    """Forget every remembered call."""
    calls.shrink(0, 0)


def set_cache_limit(nbytes: int) -> None:
    """Bound the bytes that remembered calls may take; 0 remembers none."""
    if not hasattr(nbytes, "__index__") or nbytes < 0:
        raise OptionError(f"the cache limit must be a number of bytes, not {nbytes!r}")
    calls.limit = operator.index(nbytes)
    calls.shrink(calls.limit, _MOST_ENTRIES)
