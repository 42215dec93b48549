"""Running tasks on this thread, or on a `concurrent.futures.Executor`."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import Any

from fiberfuse.errors import detached
from fiberfuse.operands import Operand
from fiberfuse.slicing.tasks import Part, Piece, Results, RunSlice, SliceTask, Tasks

_MOST_SUBMITTED = 4096  # each pending task holds its parts of the operands


class _LastParts:
    """Keeps the parts of the last task, which the next one often reads too."""

    def __init__(self, work: Tasks) -> None:
        self.work = work
        self.kept: dict[Part, Operand] = {}

    def of(self, task: SliceTask) -> list[Operand]:
        self.kept = {part: self.kept[part] for part in task.parts if part in self.kept}
        for part in task.parts:
            if part not in self.kept:
                self.kept[part] = self.work.operand(part)
        return [self.kept[part] for part in task.parts]


def _finished(work: Tasks, partials: Iterator[Any], tick: Callable[[], object]) -> Any:
    """A piece's values, or its MemoryError. The tasks that are left out then tick all the same."""
    left = work.tasks_per_piece

    def ticking() -> Iterator[Any]:
        nonlocal left
        for partial in partials:
            left -= 1
            tick()
            yield partial
            del partial

    try:
        return work.finish(ticking())
    except MemoryError as error:
        failure = detached(error)
    for _ in range(left):
        tick()
    return failure


class ThisThread:
    def __init__(self, run: RunSlice) -> None:
        self.run = run

    def results(self, work: Tasks, pieces: Iterable[Piece], tick: Callable[[], object]) -> Results:
        parts = _LastParts(work)
        for piece in pieces:
            partials = (self.run(task.job, *parts.of(task)) for task in work.tasks(piece))
            yield piece, _finished(work, partials, tick)


class Futures:
    """Submits as many tasks at a time as fit in the memory limit together."""

    def __init__(self, run: RunSlice, executor: Executor) -> None:
        self.run, self.executor = run, executor

    def results(self, work: Tasks, pieces: Iterable[Piece], tick: Callable[[], object]) -> Results:
        parts, failed = _LastParts(work), None
        tasks = (
            (piece, task) for piece in pieces for task in work.tasks(piece) if piece is not failed
        )
        window = min(max(int(work.room / max(work.peak_bytes, 1)), 1), _MOST_SUBMITTED)
        # A task stays here until its result is in, so that it is cancelled if the wait is broken.
        pending: deque[tuple[Piece, Future[Any]]] = deque()

        def refilled() -> bool:
            for piece, task in itertools.islice(tasks, window - len(pending)):
                pending.append((piece, self.executor.submit(self.run, task.job, *parts.of(task))))
            return bool(pending)

        def partials() -> Iterator[Any]:
            for _ in range(work.tasks_per_piece):
                refilled()
                pending[0][1].exception()  # waits
                yield pending.popleft()[1].result()

        try:
            while refilled():
                piece = pending[0][0]
                values = _finished(work, partials(), tick)
                if isinstance(values, MemoryError):
                    failed = piece
                    while pending and pending[0][0] is failed:
                        pending.popleft()[1].cancel()
                yield piece, values
                del values
        finally:
            for _, future in pending:
                future.cancel()
