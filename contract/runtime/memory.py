"""How much more memory this process can really have."""

from __future__ import annotations

import functools
import math
import os
import resource
import time
from collections.abc import Iterator
from typing import NamedTuple

from fiberfuse.runtime.allocator import freed_bytes

_FRESH_SECONDS = 0.1  # reading the system's files on every call would slow small ones
_USABLE = 0.9  # the rest is left to the interpreter, and to the allocator's waste
_STEPS_PER_DOUBLING = 4  # coarse, so that plans and their bits seldom follow the noise
_NO_LIMIT = 2**60  # version 1 writes "no limit" as a number near 2**63


class _Controller(NamedTuple):
    """Where one version of cgroups keeps its figures. Cached files give way to our pages."""

    mount: str
    limit: str
    usage: str
    caches: tuple[bytes, ...]


_VERSION_2 = _Controller("", "memory.max", "memory.current", (b"active_file", b"inactive_file"))
_VERSION_1 = _Controller(
    "/memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    (b"total_active_file", b"total_inactive_file"),
)


def _words(path: str) -> list[bytes]:
    """Empty where the system has no such file."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(16384).split()
    except OSError:
        return []


def _number(path: str) -> int:
    words = _words(path)
    return int(words[0]) if words and words[0].isdigit() else _NO_LIMIT


def _named(words: list[bytes], name: bytes) -> int:
    return int(words[words.index(name) + 1]) if name in words else 0


@functools.cache
def _limited_groups(root: str) -> tuple[tuple[str, _Controller], ...]:
    """Our cgroups and their ancestors that have a limit. A container sees its own as the top."""
    groups = []
    for line in _words(f"{root}/proc/self/cgroup"):
        names, _, path = os.fsdecode(line).partition(":")[2].partition(":")
        if path and (not names or "memory" in names.split(",")):
            controller, steps = _VERSION_1 if names else _VERSION_2, path.rstrip("/").split("/")
            for depth in range(1, len(steps) + 1):
                folder = f"{root}/sys/fs/cgroup{controller.mount}{'/'.join(steps[:depth])}"
                if _number(f"{folder}/{controller.limit}") < _NO_LIMIT:
                    groups.append((folder, controller))
    return tuple(groups)


def _allowances(root: str) -> Iterator[int]:
    page = resource.getpagesize()
    system = _words(f"{root}/proc/meminfo")
    yield 1024 * _named(system, b"MemAvailable:") if system else page * os.sysconf("SC_PHYS_PAGES")
    for folder, controller in _limited_groups(root):
        counts = _words(f"{folder}/memory.stat")
        cached = sum(_named(counts, name) for name in controller.caches)
        used = _number(f"{folder}/{controller.usage}") % _NO_LIMIT
        yield _number(f"{folder}/{controller.limit}") - used + cached


def address_room(root: str = "") -> float:
    """What the resource limits leave to be mapped; infinite where there are none."""
    room = math.inf
    for kind, field in ((resource.RLIMIT_AS, 0), (resource.RLIMIT_DATA, 5)):
        limit = resource.getrlimit(kind)[0]
        if limit != resource.RLIM_INFINITY:
            pages = _words(f"{root}/proc/self/statm")
            room = min(room, limit - (resource.getpagesize() * int(pages[field]) if pages else 0))
    return room


def free_bytes(root: str = "") -> int:
    """The least that the system, the cgroups and the resource limits leave, right now."""
    if (room := address_room(root)) < math.inf and not root:
        room += freed_bytes()
    return int(max(min(*_allowances(root), room), 1))


class _Gauge:
    """Moves in coarse steps and only when it must, so that plans do not follow small changes."""

    def __init__(self) -> None:
        self.nbytes = 0.0
        self.expires = -math.inf

    def read(self) -> float:
        now = time.monotonic()
        if now >= self.expires:
            self.settle(free_bytes())
            self.expires = now + _FRESH_SECONDS
        return self.nbytes

    def settle(self, free: int) -> None:
        if not 0.65 * free <= self.nbytes <= 0.95 * free:
            step = math.floor(_STEPS_PER_DOUBLING * math.log2(_USABLE * free))
            self.nbytes = float(math.ceil(2 ** (step / _STEPS_PER_DOUBLING)))


_gauge = _Gauge()
available_bytes = _gauge.read


def look_again() -> None:
    """For whoever has just freed much."""
    _gauge.expires = -math.inf


@functools.cache
def total_bytes(root: str = "") -> int:
    """The most that this process could ever hold: the machine's memory, or its cgroups' limit."""
    limits = (
        _number(f"{folder}/{controller.limit}") for folder, controller in _limited_groups(root)
    )
    return min([resource.getpagesize() * os.sysconf("SC_PHYS_PAGES"), *limits])
