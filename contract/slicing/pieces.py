"""A statement's result, piece by piece."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any

from fiberfuse.errors import MemoryLimitError, detached
from fiberfuse.slicing.cuts import boxes
from fiberfuse.slicing.joining import halves
from fiberfuse.slicing.tasks import Box, Piece, Work, Workers

# Told of tasks that are done, and of tasks that were not foreseen.
Progress = Callable[[int, int], object]
# Each piece with its values, after the planned box that it lies in.
Finished = Generator[tuple[Box, Piece, Any], None, None]


def pieces_of(work: Work, workers: Workers, progress: Progress) -> Finished:
    """A piece that proves too large is done again in halves, unless it is itself part of a slice.

    Whoever stops early closes the generator, which cancels its tasks. A traceback may hold it long.
    """
    if work.slices.refusal:
        raise MemoryLimitError(work.slices.refusal.message)
    return _results(work, workers, progress, None)


def _results(
    work: Work,
    workers: Workers,
    progress: Progress,
    within: tuple[Box, list[Box]] | None,
) -> Finished:
    """`within` has a planned box, and some halves inside it.

    As a closure this would refer to itself, and keep the operands' parts until the next collection.
    """
    wanted = boxes(work.slices.cuts) if within is None else within[1]
    results = workers.results(work, map(work.piece, wanted), lambda: progress(1, 0))
    with closing(results):
        for piece, values in results:
            planned = piece.box if within is None else within[0]
            if not isinstance(values, MemoryError):
                yield planned, piece, values
                del values
                continue
            parts = [] if work.job.nested else halves(work.ranges(piece.box))
            if not parts:
                raise detached(values)
            progress(0, 2 * work.tasks_per_piece)
            smaller: list[Box] = [dict(zip(work.statement.indices, p, strict=True)) for p in parts]
            yield from _results(work, workers, progress, (planned, smaller))
