"""Rewriting a tape so that it does less: no unused work, and no buffer that is only passed on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from fiberfuse.formats.keys import Array
from fiberfuse.kernels.tape.spec import Axis, Kind, Operation

_SHORT_LIST = 2**14  # a longer one would lose more by scattered writes than it saves


def simplified(
    operations: Sequence[Operation], results: Collection[int], sizes: Sequence[int]
) -> list[Operation]:
    needed = _picks_as_sums(_without_dead_work(operations, results, sizes), sizes)
    if not any(operation.accumulate for operation in needed):
        return needed
    return _adding_early(_forwarded(needed, results, sizes))


def is_flat(operation: Operation) -> bool:
    """Whether the operation is one list of entries, so that entries can be taken out."""
    if operation.kind == Kind.LIST:
        return True
    outers = operation.out_outer, operation.left_outer
    return (
        operation.kind == Kind.MOVE
        and operation.outer_count == 1
        and all(isinstance(axis, int) for axis in outers)
        and any(not isinstance(axis, int) for axis in (operation.out_inner, operation.left_inner))
    )


def table_of(axis: Axis, count: int) -> Array:
    if not isinstance(axis, int):
        return axis
    return np.arange(count, dtype=np.int32 if abs(count * axis) < 2**31 else np.int64) * axis


def _without_dead_work(
    operations: Sequence[Operation], results: Collection[int], sizes: Sequence[int]
) -> list[Operation]:
    # The values of each buffer that something reads; None stands for all of them.
    live: dict[int, Array | None] = dict.fromkeys(results)
    # Only lists are thinned. Tracking the reads of other buffers would cost more than it gives.
    listed = {op.out for op in operations if op.kind == Kind.LIST or op.accumulate}
    kept = []
    for op in reversed(operations):
        if op.out not in live:
            continue
        mask = live[op.out]
        flat = is_flat(op)
        if flat and mask is not None:
            chosen = np.flatnonzero(mask.take(table_of(op.out_inner, op.inner_count)))
            if not len(chosen):
                continue
            if len(chosen) < op.inner_count:
                op = op._replace(
                    inner_count=len(chosen),
                    out_inner=table_of(op.out_inner, op.inner_count).take(chosen),
                    left_inner=table_of(op.left_inner, op.inner_count).take(chosen),
                    right_inner=op.right_inner
                    if isinstance(op.right_inner, int)
                    else op.right_inner.take(chosen),
                )
        for source, axis in ((op.left, op.left_inner), (op.right, op.right_inner)):
            if not flat or source not in listed:
                live[source] = None
                continue
            if source not in live:
                live[source] = np.zeros(sizes[source], np.bool_)
            read = live[source]
            if read is not None:
                read[table_of(axis, op.inner_count)] = True
        kept.append(op)
    return kept[::-1]


def _picks_as_sums(operations: list[Operation], sizes: Sequence[int]) -> list[Operation]:
    """Picking distinct entries of a short list's result is adding them to zeros, which the list
    can then do itself."""
    lists = {op.out for op in operations if op.kind == Kind.LIST and op.inner_count <= _SHORT_LIST}
    if not lists:
        return operations
    writes, reads = Counter(op.out for op in operations), Counter(op.left for op in operations)
    zeroed, rewritten = {op.out for op in operations if op.kind == Kind.ZERO}, []
    for op in operations:
        if (
            op.kind == Kind.MOVE
            and op.left in lists
            and not (op.accumulate or op.conjugate)
            and is_flat(op)
            and (reads[op.left], writes[op.left]) == (1, 2)
            and writes[op.out] == 1 + (op.out in zeroed)
            and op.inner_count < sizes[op.left]
            and len(np.unique(table_of(op.left_inner, op.inner_count))) == op.inner_count
        ):
            if op.out not in zeroed:
                rewritten.append(Operation(Kind.ZERO, op.out, inner_count=sizes[op.out]))
            op = op._replace(accumulate=True)
        rewritten.append(op)
    return rewritten


def _forwarded(
    operations: list[Operation], results: Collection[int], sizes: Sequence[int]
) -> list[Operation]:
    """Let a list whose result is only added to a sum add its products there itself."""
    readers = Counter(source for op in operations for source in (op.left, op.right))
    writers: dict[int, list[int]] = {}
    rewritten: list[Operation | None] = list(operations)
    for number, op in enumerate(operations):
        writers.setdefault(op.out, []).append(number)
        earlier = writers.get(op.left, [])
        if not (
            op.kind == Kind.MOVE
            and op.accumulate
            and is_flat(op)
            and readers[op.left] == 1
            and op.left not in results
            and sizes[op.out] < 2**31
            and [operations[n].kind for n in earlier] == [Kind.ZERO, Kind.LIST]
        ):
            continue
        products = operations[earlier[1]]
        place = np.empty(sizes[op.left], np.int32)
        place[table_of(op.left_inner, op.inner_count)] = table_of(op.out_inner, op.inner_count)
        rewritten[earlier[0]] = rewritten[earlier[1]] = None
        rewritten[number] = products._replace(
            out=op.out,
            out_inner=place.take(products.out_inner),
            coefficient=op.coefficient,
            accumulate=True,
        )
    return [op for op in rewritten if op is not None]


def _overwriting(op: Operation, zero: Operation) -> Operation | None:
    """Boxes that would add to all of a buffer of zeros can write it instead."""
    if op.kind != Kind.BOX_MOVE or op.blocks is None or not op.accumulate:
        return None
    if op.blocks[:, 4::4].prod(axis=1).sum() != zero.inner_count:
        return None
    boxes = op.blocks.copy()
    boxes[:, 0] = 0
    return op._replace(blocks=boxes, accumulate=False)


def _adding_early(operations: list[Operation]) -> list[Operation]:
    """Add each term to its sum as soon as it is ready, so that its buffer can be used again.

    Terms keep their order. One that frees no buffer waits for one that does, since an early sum
    only takes room.
    """
    last_read = {b: n for n, op in enumerate(operations) for b in (op.left, op.right)}
    finished: dict[int, float] = {}  # when each buffer is last written
    earliest: dict[int, float] = {}  # and when that could be
    waiting_zeros: dict[int, Operation] = {}
    unhurried: dict[int, list[int]] = {}  # places in `ordered`, by the buffer that they write
    ordered: list[Operation] = []
    times: list[float] = []
    for number, op in enumerate(operations):
        if op.kind == Kind.ZERO:
            waiting_zeros[op.out] = op
            continue
        time = soonest = float(number)
        if op.accumulate:
            sources = op.left, op.right
            soonest = max(earliest.get(op.out, -1.0), *[finished.get(b, -1.0) for b in sources])
            if any(b in finished and last_read[b] == number for b in sources):
                time = soonest
                for place in unhurried.pop(op.out, ()):
                    times[place] = min(times[place], time)
        if op.out in waiting_zeros and (writing := _overwriting(op, waiting_zeros[op.out])):
            op = writing
            del waiting_zeros[op.out]
        zeroed = [b for b in dict.fromkeys((op.left, op.right, op.out)) if b in waiting_zeros]
        for added in (*map(waiting_zeros.pop, zeroed), op):
            if time > soonest:
                unhurried.setdefault(op.out, []).append(len(ordered))
            finished[added.out], earliest[added.out] = time, soonest
            ordered.append(added)
            times.append(time)
    places = sorted(range(len(times)), key=times.__getitem__)
    return [*waiting_zeros.values(), *map(ordered.__getitem__, places)]
