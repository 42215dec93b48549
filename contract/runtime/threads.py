"""Sharing the parts of a task among threads. They are Python's own, so they survive `fork`."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from fiberfuse.kernels.crew import Crew, threads_asked_for
from fiberfuse.runtime.memory import address_room

SMALLEST_SHARED_JOB = 50_000.0  # nanoseconds
# Of a capped address space. A thread maps a stack, an arena and a buffer of BLAS, and most of the
# room must stay for the work.
ROOM_PER_THREAD = 2**29


class Task(Protocol):
    @property
    def address(self) -> int:
        """Of the kernels' description of the task."""

    def check(self) -> None:
        """Raise the error of a part that failed."""


def default_threads() -> int:
    return threads_asked_for() or core_count()


def core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class _Pool:
    def __init__(self) -> None:
        self.prepare: Callable[[], None] = lambda: None
        self.reset()

    def reset(self) -> None:
        """A forked child has none of its parent's threads."""
        self.crew = Crew()
        self.helpers = 0

    def serve(self) -> None:
        crew = self.crew  # first, so that no helper joins a newer crew unprepared
        self.prepare()
        crew.serve()

    def grow(self, helpers: int) -> None:
        """Where no thread can start, as at exit, the threads that there are take all parts."""
        with suppress(RuntimeError):
            while self.helpers < helpers and address_room() >= ROOM_PER_THREAD:
                threading.Thread(target=self.serve, name="fiberfuse", daemon=True).start()
                self.helpers += 1


_pool = _Pool()
os.register_at_fork(after_in_child=_pool.reset)


def prepare_helpers(prepare: Callable[[], None]) -> None:
    """Have each helper call this before its first part.

    Those that already serve cannot be reached, so new ones take their place while they sleep.
    """
    _pool.prepare = prepare
    _pool.reset()


def share(task: Task, parts: int, threads: int, cancelled: bytearray | None = None) -> None:
    """Run every part once, on this thread and its helpers. On any exception all of them stop.

    Long parts can watch the first byte of `cancelled` for that.
    """
    members = min(threads, parts)
    if _pool.helpers < members - 1:
        _pool.grow(members - 1)
    _pool.crew.run(task.address, parts, members, cancelled or bytearray(1))
    task.check()
