"""A statement's result, block by block or put together."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from fiberfuse.errors import MemoryLimitError
from fiberfuse.formats.tensor import SparseTensor, wrap
from fiberfuse.slicing import refusals
from fiberfuse.slicing.budgets import LEAST_SHARE
from fiberfuse.slicing.cuts import boxes
from fiberfuse.slicing.joining import GrowingTensor, interleaved
from fiberfuse.slicing.parts import as_slice
from fiberfuse.slicing.tasks import Block, Box, Work, Workers, detached

# Told of tasks that are done, and of tasks that were not foreseen.
Progress = Callable[[int, int], object]
# Each block with its values, after the planned box that it lies in.
Finished = Generator[tuple[Box, Block, Any], None, None]


def blocks_of(work: Work, workers: Workers, progress: Progress, halving: bool = True) -> Finished:
    """With `halving`, a block that proves too large is done again in halves.

    Whoever stops early closes the generator, which cancels its tasks. A traceback may hold it long.
    """
    if work.slices.refusal:
        raise MemoryLimitError(work.slices.refusal)
    return _results(work, workers, progress, halving, None)


def _results(
    work: Work,
    workers: Workers,
    progress: Progress,
    halving: bool,
    within: tuple[Box, list[Box]] | None,
) -> Finished:
    """`within` has a planned box, and some halves inside it.

    As a closure this would refer to itself, and keep the operands' parts until the next collection.
    """
    wanted = boxes(work.slices.cuts) if within is None else within[1]
    results = workers.results(work, map(work.block, wanted), lambda: progress(1, 0))
    with closing(results):
        for block, values in results:
            planned = block.box if within is None else within[0]
            if not isinstance(values, MemoryError):
                yield planned, block, values
                del values
                continue
            halves = _halves(work, block.box) if halving else []
            if not halves:
                raise detached(values)
            progress(0, 2 * work.tasks_per_block)
            yield from _results(work, workers, progress, halving, (planned, halves))


def _halves(work: Work, box: Box) -> list[Box]:
    for index, cut in zip(work.statement.indices, work.ranges(box), strict=True):
        if len(cut) > 1:
            return [{**box, index: half} for half in (cut[: len(cut) // 2], cut[len(cut) // 2 :])]
    return []


def whole_result(work: Work, blocks: Finished, room: float, streamable: bool) -> Any:
    """A tensor, or an array for every result whose pattern is not in question.

    `streamable` says that the caller could have taken it through `contract_slices`.
    """
    if work.slices.keyed:
        return _concatenated(work, blocks, room, streamable)
    listed = work.onto is not None and work.job.form == "values"
    total = None
    for _, block, values in blocks:
        if not block.box:
            return values if not isinstance(values, np.ndarray) else np.require(values, None, "W")
        if total is None:
            shape = (int(work.slices.result_nnz),) if listed else work.statement.shape
            total = np.empty(shape, work.finish.dtype)
        total[block.places if listed else tuple(map(as_slice, work.ranges(block.box)))] = values
        del values
    return total


def _concatenated(work: Work, blocks: Finished, room: float, streamable: bool) -> SparseTensor:
    statement = work.statement
    total = GrowingTensor(statement.shape, work.finish.dtype)

    def check(nbytes: float, box: Box) -> None:
        work.budget = min(work.budget, max(room - nbytes, LEAST_SHARE * room))
        if nbytes > room:
            reached, estimate = work.ranges(box)[0].stop, work.slices.result_bytes
            cause = refusals.outgrown(statement, nbytes, reached, room, estimate)
            raise MemoryLimitError(cause + refusals.ADVICE * streamable)

    # Planned blocks come in the result's order unless a later index is cut inside a longer range.
    depth = max((statement.indices.index(cut.index) for cut in work.slices.cuts), default=0)
    for band, members in itertools.groupby(blocks, lambda item: _band(work.ranges(item[0]))):
        waiting, nbytes = [], 0
        for _, block, values in members:
            corner = [cut.start for cut in work.ranges(block.box)]
            if not block.box and not values.pattern.borrowed and values.data.flags.writeable:
                return wrap(values.pattern, values.data)
            if len(band) > depth:
                check(total.nbytes + values.nbytes, block.box)
                total.append(corner, values)
            else:
                waiting.append((corner, values))
                nbytes += values.nbytes
                check(total.nbytes + nbytes, block.box)
            del values
        if waiting:
            limit = max(room - total.nbytes, work.finish.limit)
            total.append([0] * len(statement.shape), interleaved(waiting, statement.shape, limit))
    return total.finished()


def _band(ranges: Sequence[range]) -> tuple[range, ...]:
    """The leading ranges, up to the first with several coordinates."""
    last = next((n for n, cut in enumerate(ranges) if len(cut) > 1), len(ranges))
    return tuple(ranges[: last + 1])
