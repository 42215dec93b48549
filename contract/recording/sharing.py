"""Cutting a tape into the stretches that run between looks for Ctrl-C, and that threads share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fiberfuse.estimation import costs
from fiberfuse.formats.keys import Array
from fiberfuse.kernels.index import joins
from fiberfuse.kernels.tape.spec import Kind, Operation
from fiberfuse.runtime.threads import SMALLEST_SHARED_JOB

LONGEST_PART = 3e7  # nanoseconds between two chances to notice Ctrl-C
_SHORTEST_PART = 12_000  # nanoseconds; a shorter one does not repay its handing over
_PARTS_PER_THREAD = 6  # so that a thread that falls behind can be helped out
_STREAMING = Kind.ZERO, Kind.FIND_NAN
_SAMPLED_PLACES = 1021  # a prime, so that no period of the list hides from the sample


class Stretch(NamedTuple):
    """Whole operations [first, last) or, with `bounds`, the parts of operation `first`."""

    first: int
    last: int
    bounds: Array | None = None
    threads: int = 1


class Division(NamedTuple):
    """The operations may be rearranged within themselves, but give the same bits."""

    operations: list[Operation]
    stretches: list[Stretch]
    cost: float


def _cost(op: Operation) -> float:
    if op.group_costs is not None:
        return float(op.group_costs.sum())
    if op.kind == Kind.PANELS:
        return costs.panels(op.outer_count * op.inner_count, op.column_count, op.sum_count)
    each = costs.STREAM if op.kind in _STREAMING else costs.MOVE
    each += costs.CACHE_MISS * op.fetches_ahead
    return costs.OPERATION + op.outer_count * op.inner_count * op.sum_count * each


def divided(operations: Sequence[Operation], threads: int) -> Division:
    done, stretches, first, pending = list(operations), [], 0, 0.0
    each = [_cost(op) for op in operations]
    if sum(each) < 3 * SMALLEST_SHARED_JOB:
        # A tape that runs in one call saves more by that than by threads.
        return Division(done, [Stretch(0, len(done))] if done else [], sum(each))
    for number, (op, cost) in enumerate(zip(operations, each, strict=True)):
        shared = threads > 1 and cost > SMALLEST_SHARED_JOB and not op.collides
        if not shared and pending + cost <= LONGEST_PART:
            pending += cost
            continue
        if first < number:
            stretches.append(Stretch(first, number))
        fewest = int(cost / LONGEST_PART) + 1
        parts = max(fewest, min(int(cost / _SHORTEST_PART), _PARTS_PER_THREAD * threads) * shared)
        if op.groups is not None and op.group_costs is not None:
            spent = np.cumsum(op.group_costs)
            cuts = np.searchsorted(spent, np.arange(1, parts) * (cost / parts * 1.0001), "right")
            bounds = op.groups[[0, *cuts, len(spent)]].tolist()
        elif shared and op.kind == Kind.LIST:
            done[number], bounds = _by_places(op, parts, max(fewest, min(threads, parts)))
        else:
            bounds = [op.outer_count * op.inner_count * part // parts for part in range(parts + 1)]
        rising = np.array(sorted(set(bounds)), np.int64)
        stretches.append(Stretch(number, number + 1, rising, threads if shared else 1))
        first, pending = number + 1, 0.0
    if first < len(operations):
        stretches.append(Stretch(first, len(operations)))
    return Division(done, stretches, sum(each))


def _by_places(op: Operation, parts: int, fewest: int) -> tuple[Operation, list[int]]:
    """A list in parts that add to different places, each in the order that it had.

    A list that must be rearranged for that gets the `fewest`, since each may read all over.
    """
    places, count = np.asarray(op.out_inner), op.inner_count
    if (places[1:] >= places[:-1]).all():
        starts = np.searchsorted(places, places[np.arange(parts) * count // parts])
        return op, [*starts.tolist(), count]
    sample = np.sort(places[:: max(count // _SAMPLED_PLACES, 1)])
    cuts = sample[np.arange(1, fewest) * len(sample) // fewest]
    starts, order = joins.bucket(np.searchsorted(cuts, places, "right"), fewest)
    left, right = np.take(op.left_inner, order), np.take(op.right_inner, order)
    op = op._replace(out_inner=places.take(order), left_inner=left, right_inner=right)
    return op, starts.tolist()
