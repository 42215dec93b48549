"""A statement's result, block by block or put together."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fiberfuse.errors import MemoryLimitError
from fiberfuse.formats.tensor import SparseTensor, wrap
from fiberfuse.slicing.joining import GrowingTensor, interleaved
from fiberfuse.slicing.parts import as_slice
from fiberfuse.slicing.statements import boxes
from fiberfuse.slicing.tasks import Block, Box, Work, Workers, detached

# Told of tasks that are done, and of tasks that were not foreseen.
Progress = Callable[[int, int], object]


def blocks_of(
    work: Work, workers: Workers, progress: Progress, halving: bool = True
) -> Iterator[tuple[Box, Block, Any]]:
    """Each block with its values, after the planned box that it lies in.

    With `halving`, a block that proves too large is done again in halves.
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
) -> Iterator[tuple[Box, Block, Any]]:
    """`within` has a planned box, and some halves inside it.

    As a closure this would refer to itself, and keep the operands' parts until the next collection.
    """
    wanted = boxes(work.slices.cuts) if within is None else within[1]
    for block, values in workers.results(work, map(work.block, wanted), lambda: progress(1, 0)):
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


def whole_result(work: Work, blocks: Iterator[tuple[Box, Block, Any]], room: float) -> Any:
    """A tensor, or an array for every result whose pattern is not in question."""
    if work.slices.keyed:
        return _concatenated(work, blocks, room)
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


def _concatenated(
    work: Work, blocks: Iterator[tuple[Box, Block, Any]], room: float
) -> SparseTensor:
    statement = work.statement
    total = GrowingTensor(statement.shape, work.finish.dtype)

    def check(nbytes: float, box: Box) -> None:
        work.budget = min(work.budget, max(room - nbytes, room / 20))
        if nbytes > room:
            reached = work.ranges(box)[0].stop
            raise MemoryLimitError(
                f"the tensor {statement.name!r} has grown to {nbytes:,.0f} bytes at coordinate "
                f"{reached:,} of {statement.shape[0]:,}, and the memory limit leaves {room:,.0f}; "
                f"before any drop_tol, its estimate was {work.slices.result_bytes:,.0f} bytes"
            )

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
