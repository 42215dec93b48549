"""Rewriting a tape of single precision so that none of its running sums is long.

A product of dense arrays sees to its own sums. What is left are the places that lists and moves
add to again and again: within one list, or over the many terms of a sum.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from fiberfuse.formats.keys import Array
from fiberfuse.kernels.loops.spec import LONGEST_RUN
from fiberfuse.kernels.tape.spec import Kind, Operation


def with_short_sums(
    operations: Sequence[Operation], sizes: Sequence[int], new_buffer: Callable[[int], int]
) -> list[Operation]:
    """`new_buffer` gives the number of a new buffer of some size, and enters that in `sizes`."""
    at_most = Counter[int]()
    for op in operations:
        at_most[op.out] += op.inner_count if op.kind == Kind.LIST else op.accumulate
    counted: list[tuple[Operation, int]] = []
    for op in operations:
        if op.kind == Kind.LIST and at_most[op.out] > LONGEST_RUN:
            counted += _with_hubs_apart(op)
        else:
            counted.append((op, op.accumulate))
    while True:
        additions = Counter[int]()
        for op, count in counted:
            additions[op.out] += count
        long = {out: count for out, count in additions.items() if count > LONGEST_RUN}
        if not long:
            return [op for op, _ in counted]
        counted = _in_subtotals(counted, long, sizes, new_buffer)


def short_lists(op: Operation) -> list[Operation]:
    """For a list that is alone in adding to its buffer."""
    return [op] if op.inner_count <= LONGEST_RUN else [part for part, _ in _with_hubs_apart(op)]


def _with_hubs_apart(op: Operation) -> list[tuple[Operation, int]]:
    """One or two lists, each with the most times that it adds to any place.

    The places with too many products get a list of their own, in which each is one run. The kernels
    sum a run in double precision and add it once.
    """
    places = np.asarray(op.out_inner)
    added = places[np.append(True, places[1:] != places[:-1])] if op.in_runs else places
    # The list of one term among many may be far shorter than the buffer that it adds to.
    if added.max() > 8 * len(added):
        distinct, counts = np.unique(added, return_counts=True)
    else:
        counts = np.bincount(added)
        distinct = np.arange(len(counts))
    is_hub = counts >= LONGEST_RUN
    if not is_hub.any():
        return [(op, int(counts.max()))]
    of_hubs = np.isin(places, distinct[is_hub])
    chosen, others = np.flatnonzero(of_hubs), np.flatnonzero(~of_hubs)
    hubs = part_of_list(op, chosen.take(np.argsort(places.take(chosen), kind="stable")))
    rest = [(part_of_list(op, others), int(counts[~is_hub].max()))] if len(others) else []
    return [*rest, (hubs._replace(in_runs=True), 1)]


def part_of_list(op: Operation, products: Array) -> Operation:
    return op._replace(
        inner_count=len(products),
        out_inner=np.take(op.out_inner, products),
        left_inner=np.take(op.left_inner, products),
        right_inner=np.take(op.right_inner, products),
    )


def _in_subtotals(
    counted: Sequence[tuple[Operation, int]],
    due: dict[int, int],
    sizes: Sequence[int],
    new_buffer: Callable[[int], int],
) -> list[tuple[Operation, int]]:
    """Send the additions that are `due` to some buffers through subtotals, each a short sum."""
    done: list[tuple[Operation, int]] = []
    subtotals: dict[int, tuple[int, int]] = {}  # the buffer of each open one, and its additions

    def close(out: int) -> None:
        subtotal = subtotals.pop(out)[0]
        adding = Operation(Kind.MOVE, out, subtotal, inner_count=sizes[out], accumulate=True)
        done.append((adding, 1))

    for op, count in counted:
        out = op.out
        if not count or out not in due:
            done.append((op, count))
            continue
        if out in subtotals and subtotals[out][1] + count > LONGEST_RUN:
            close(out)
        if out not in subtotals:
            subtotals[out] = new_buffer(sizes[out]), 0
            done.append((Operation(Kind.ZERO, subtotals[out][0], inner_count=sizes[out]), 0))
        subtotal, taken = subtotals[out]
        done.append((op._replace(out=subtotal), count))
        subtotals[out] = subtotal, taken + count
        due[out] -= count
        if not due[out]:
            close(out)
    return done
