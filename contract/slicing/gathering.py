"""A statement's whole result, put together from its pieces as they come."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from fiberfuse.errors import MemoryLimitError
from fiberfuse.formats.stretches import assign
from fiberfuse.formats.tensor import SparseTensor, wrap
from fiberfuse.runtime.budget import Budget
from fiberfuse.slicing import refusals
from fiberfuse.slicing.growing import GrowingTensor
from fiberfuse.slicing.joining import interleaved
from fiberfuse.slicing.parts import as_slice
from fiberfuse.slicing.pieces import Finished
from fiberfuse.slicing.tasks import Box, Piece, Work

_HEADROOM = 1.25  # times the bytes that are still to come, so that the last slices have room too


def whole_result(work: Work, pieces: Finished, room: Budget, streamable: bool) -> Any:
    """A tensor, or an array for every result whose pattern is not in question.

    `streamable` says that the caller could have taken it through `contract_slices`.
    """
    if work.slices.keyed:
        return _concatenated(work, pieces, _Watch(work, room, streamable))
    listed = work.onto is not None and work.job.form == "values"
    total = None
    for _, piece, values in pieces:
        if not piece.box:
            return values if not isinstance(values, np.ndarray) else np.require(values, None, "W")
        if total is None:
            shape = (int(work.slices.result_nnz),) if listed else work.statement.shape
            total = np.empty(shape, work.finish.dtype)
        if listed and piece.part is not None:
            piece.part.put(total, values)
        else:
            assign(total[tuple(map(as_slice, work.ranges(piece.box)))], values)
        del values
    return total


class _Watch:
    """Follows a result as it grows into the room of its slices."""

    def __init__(self, work: Work, budget: Budget, streamable: bool) -> None:
        self.work, self.advice = work, refusals.ADVICE * streamable
        self.budget, self.room = budget, budget.limit
        self.planned: Box | None = None
        self.begun = 0  # planned pieces
        self.before = 0.0  # the result's bytes when the last of those began

    def refuse(self, nbytes: float, box: Box) -> NoReturn:
        statement, reached = self.work.statement, self.work.ranges(box)[0].stop
        cause = refusals.outgrown(statement, nbytes, reached, self.room)
        raise MemoryLimitError(cause + self.advice)

    def note(self, held: float, planned: Box, piece: Piece, nbytes: float) -> None:
        """A piece of `nbytes` is about to join the `held` bytes."""
        work, left = self.work, self.room - held - nbytes
        if left < 0:
            self.refuse(held + nbytes, piece.box)
        work.budget = min(work.budget, Budget(max(left, self.budget.least_for_slices)))
        if planned is self.planned:
            return
        # Ever smaller slices take very long, in vain if the result is going to be too large.
        each = min(held / max(self.begun, 1), held - self.before)
        to_come = each * (work.slices.pieces - self.begun - 1)
        squeezed = left < min(
            work.slices.shared_budget.limit, self.room - self.budget.for_an_unsure_result
        )
        if squeezed and left < _HEADROOM * to_come:
            self.refuse(held + nbytes, piece.box)
        self.planned, self.begun, self.before = planned, self.begun + 1, held


def _concatenated(work: Work, pieces: Finished, watch: _Watch) -> SparseTensor:
    statement = work.statement
    total = GrowingTensor(statement.shape, work.finish.dtype)
    # Planned pieces come in the result's order unless a later index is cut inside a longer range.
    depth = max((statement.indices.index(cut.index) for cut in work.slices.cuts), default=0)
    for band, members in itertools.groupby(pieces, lambda item: _band(work.ranges(item[0]))):
        waiting, held = [], total.nbytes
        for planned, piece, values in members:
            if not piece.box and not values.pattern.borrowed and values.data.flags.writeable:
                return wrap(values.pattern, values.data)
            watch.note(held, planned, piece, values.nbytes)
            corner = [cut.start for cut in work.ranges(piece.box)]
            if len(band) > depth:
                total.append(corner, values)
                held = total.nbytes
            else:
                waiting.append((corner, values))
                held += values.nbytes
            del values
        if waiting:
            # The pieces are held until all of their entries have been copied.
            left = watch.room - (2 * held - total.nbytes)
            if left < -work.finish.limit:
                watch.refuse(held, piece.box)
            box, limit = [*band, *work.ranges({})[len(band) :]], max(left, work.finish.limit / 2)
            for merged in interleaved(waiting, box, statement.shape, limit):
                total.append([0] * len(box), merged)
                del merged
    return total.finished()


def _band(ranges: Sequence[range]) -> tuple[range, ...]:
    """The leading ranges, up to the first with several coordinates."""
    last = next((n for n, cut in enumerate(ranges) if len(cut) > 1), len(ranges))
    return tuple(ranges[: last + 1])
