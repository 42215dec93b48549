"""What recent calls have left: executables by their patterns' content, cheap keys of first sights,
size classes and long expressions. None holds a tensor."""

from __future__ import annotations

import operator
import os
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

from fiberfuse.errors import OptionError
from fiberfuse.expression import Binding, Expression, parse
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.kernels.index.listing import MOST_FACTORS
from fiberfuse.kernels.tape.shortcuts import Direct, Recall
from fiberfuse.options import Options
from fiberfuse.recording.tapes import drop_large_scratch, large_scratch_bytes
from fiberfuse.runtime import memory
from fiberfuse.runtime.allocator import return_freed_pages
from fiberfuse.runtime.budget import cache_bytes
from fiberfuse.runtime.threads import default_threads

T = TypeVar("T")

_MOST_ENTRIES = 4096  # more would slow the garbage collector, however small they are
_MOST_SPARED = 8  # entries that were found again, in the search for one that never was
_SIGHTING_BYTES = 300  # an entry without content, and its place in the tables
_LONG_TEXT = 2000  # characters; a shorter text's parsed form is small beside its recording
_BYTES_PER_CHARACTER = 100  # of a parsed expression
_WORTH_RETURNING = 2**20  # bytes
_NEGLIGIBLE = 0.01  # of the free memory: a cache that holds less is not why a call fails


class CacheInfo(NamedTuple):
    entries: int
    nbytes: int
    limit: int


class Entry:
    """`direct`, if there is one, is what `recall` runs in place of an executable.

    The entry of a call has its `glance`. After a first sight it has nothing else.
    """

    __slots__ = ("content", "direct", "finalizers", "glance", "nbytes", "recent")

    def __init__(self, content: Any, glance: int | None, direct: Direct | None) -> None:
        self.content, self.glance, self.direct = content, glance, direct
        self.nbytes: int = _SIGHTING_BYTES if content is None else content.nbytes
        self.recent = False
        self.finalizers: Sequence[weakref.finalize[Any, Any]] = ()


class _Cache:
    """A hit takes no lock and only marks its entry.

    Entries go in no particular order. Were it the oldest, a loop over a few more calls than there
    is room for would always have lost the one that it needs next.
    """

    def __init__(self) -> None:
        self.entries: dict[Hashable, Entry] = {}
        self.glances: dict[int, int] = {}  # how many entries have each
        self.nbytes = 0
        self.chosen_limit: int | None = None
        self._candidates: list[Hashable] = []
        self.new_lock()

    def new_lock(self) -> None:
        self.lock = threading.RLock()  # a finalizer may run while this thread holds it

    @property
    def limit(self) -> int:
        return cache_bytes(self.nbytes) if self.chosen_limit is None else self.chosen_limit

    def find(self, key: Hashable) -> Any:
        if (entry := self.entries.get(key)) is None:
            return None
        entry.recent = True
        return entry.content

    def store(
        self,
        key: Hashable,
        content: Any,
        glance: int | None = None,
        direct: Direct | None = None,
        lenders: Sequence[object] = (),
    ) -> None:
        """`lenders` are patterns over foreign buffers, which the entry must not outlive."""
        entry = Entry(content, glance, direct)
        with self.lock:
            # A cheap key is not worth a look at the memory that is left.
            limit = sys.maxsize if content is None and self.chosen_limit is None else self.limit
            if entry.nbytes > limit:
                return
            self.forget(key)
            if content is not None and not lenders:
                self.forget(glance)  # which otherwise still knows the call when they are gone
            if self.nbytes + entry.nbytes > limit or len(self.entries) >= _MOST_ENTRIES:
                self.shrink(limit - entry.nbytes, _MOST_ENTRIES - 1)
            if glance is not None:
                self.glances[glance] = self.glances.get(glance, 0) + 1
            self.entries[key] = entry
            self.nbytes += entry.nbytes
            if lenders:
                entry.finalizers = [weakref.finalize(x, self.forget, key) for x in lenders]

    def reweigh(self, key: Hashable) -> None:
        """Count an entry again, since a run may have added to its content."""
        entry = self.entries.get(key)
        if entry is None or (nbytes := entry.content.nbytes) == entry.nbytes:
            return
        with self.lock:
            if self.entries.get(key) is entry:
                self.nbytes += nbytes - entry.nbytes
                entry.nbytes = nbytes
                self.shrink(self.limit, _MOST_ENTRIES)

    def forget(self, key: Hashable) -> None:
        if key not in self.entries:
            return
        with self.lock:
            if entry := self.entries.pop(key, None):
                self.nbytes -= entry.nbytes
                if entry.glance is not None and (count := self.glances.pop(entry.glance, 0)) > 1:
                    self.glances[entry.glance] = count - 1
                for finalizer in entry.finalizers:
                    finalizer.detach()

    def shrink(self, nbytes: int, count: int) -> None:
        spared = 0
        with self.lock:
            while self.entries and (self.nbytes > nbytes or len(self.entries) > count):
                self._candidates = self._candidates or list(set(self.entries))
                key = self._candidates.pop()
                entry = self.entries.get(key)
                if entry is not None and entry.recent and spared < _MOST_SPARED:
                    spared += 1
                elif entry is not None:
                    self.forget(key)
                    spared = 0
            if not self.entries:
                self._candidates = []


calls = _Cache()
recall = Recall(calls.entries, SparseTensor)
os.register_at_fork(after_in_child=calls.new_lock)


def class_key(head: Hashable, binding: Binding, operands: Sequence[Any]) -> Hashable:
    return recall.size_class((head, binding, default_threads()), operands)


def run_first_sight(
    text: str, options: Options, head: Hashable, binding: Binding, operands: Sequence[Any]
) -> Any:
    """The result, if the call is new and its size class can run it at once; otherwise None."""
    if len(operands) > MOST_FACTORS or (glance := recall.glance(head, operands)) in calls.glances:
        return None
    onto = options.onto
    size_class = calls.find(
        class_key(options.class_head(text) if onto else head, binding, operands)
    )
    result = None if size_class is None else size_class.result_at_once(operands, onto)
    if result is not None:
        calls.store(glance, None, glance)
    return result


class _Parsed(NamedTuple):
    expression: Expression
    nbytes: int


def parsed(text: str) -> Expression:
    """Long texts are kept by their size, where `parse` keeps only the last few."""
    if type(text) is not str or len(text) <= _LONG_TEXT:
        return parse(text)
    found: _Parsed | None = calls.find(text)
    if found is None:
        calls.store(text, found := _Parsed(parse(text), _BYTES_PER_CHARACTER * len(text)))
    return found.expression


def _spare_bytes() -> int:
    return calls.nbytes + large_scratch_bytes()


def giving_way(work: Callable[[], T], memory_limit: int | None) -> T:
    """Do the work, and once more with an empty cache if that may have taken its memory."""
    try:
        return work()
    except MemoryError:
        free = memory.free_bytes()
        if _spare_bytes() < _NEGLIGIBLE * free or (
            memory_limit is not None and memory_limit < free
        ):
            raise
    clear_cache()
    return work()


def cache_info() -> CacheInfo:
    """How many calls are remembered, the bytes that they take, and the limit on those.

    >>> ff.cache_info().limit > 0
    True
    """
    return CacheInfo(sum(list(calls.glances.values())), calls.nbytes, calls.limit)


def clear_cache() -> None:
    """Forget every remembered call, and free its memory and frozen calls' large scratch space.

    >>> ff.clear_cache()
    >>> ff.cache_info().nbytes
    0
    """
    large = _spare_bytes() > _WORTH_RETURNING
    calls.shrink(0, 0)
    drop_large_scratch()
    if large:
        return_freed_pages()
        memory.look_again()


def set_cache_limit(nbytes: int) -> None:
    """Bound the bytes that remembered calls may take; 0 remembers none.

    Until then the bound is an eighth of the memory that the process may use, and 1 GiB at most.

    >>> usual = ff.cache_info().limit
    >>> ff.set_cache_limit(2**20)
    >>> ff.cache_info().limit
    1048576
    >>> ff.set_cache_limit(usual)
    """
    if not hasattr(nbytes, "__index__") or nbytes < 0:
        raise OptionError(f"the cache limit must be a number of bytes, not {nbytes!r}")
    calls.chosen_limit = operator.index(nbytes)
    calls.shrink(calls.limit, _MOST_ENTRIES)
