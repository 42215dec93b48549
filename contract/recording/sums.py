"""Sums of tensors, and bringing a tensor onto a given pattern."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from fiberfuse.estimation.statistics import Statistics
from fiberfuse.expression.program import Coefficient, Indices
from fiberfuse.formats.block_pattern import BlockPattern
from fiberfuse.formats.inclusions import positions_at
from fiberfuse.formats.keys import Array, ranks, word_ranges
from fiberfuse.formats.packed_blocks import PackedBlocks
from fiberfuse.formats.packed_entries import PackedEntries
from fiberfuse.formats.packing import StoredPattern
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.positions import entries_at
from fiberfuse.formats.stretches import concatenate, select, take
from fiberfuse.kernels.index.checks import rises
from fiberfuse.recording.blocked import add_where_stored, as_blocks, unscaled, zeros_on
from fiberfuse.recording.folded import record_folded_sum
from fiberfuse.recording.packed import record_onto_packed
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.stored import (
    Blocked,
    Dense,
    Sparse,
    Stored,
    as_sparse,
    contiguous,
    empty,
    extents_of,
    from_sorted_words,
    narrowed,
)
from fiberfuse.recording.strided import record_move

Addend = tuple[Coefficient, Stored]

KEYS_AT_ONCE = 2**22  # bounds the scratch of a sum of many terms


def _add_entries(
    recorder: Recorder, out: int, places: Array, tensor: Sparse, coefficient: Coefficient
) -> None:
    origins = tensor.positions
    if origins is None:
        origins = narrowed(np.arange(tensor.nnz))
    recorder.move(
        out, places, tensor.buffer, origins, tensor.nnz, coefficient=coefficient, accumulate=True
    )


def _row_width(tensor: Sparse, indices: Indices) -> int:
    """How many values at a time lie as they would in an array with these indices."""
    pattern, width = tensor.pattern, 1
    levels = zip(pattern.mode_order, pattern.dense, indices, strict=True)
    for mode, is_dense, index in reversed([*levels]):
        if not is_dense or tensor.indices[mode] != index:
            break
        width *= pattern.shape[mode]
    return width if tensor.nnz and tensor.positions is None else 1


def record_dense_sum(recorder: Recorder, addends: Sequence[Addend], indices: Indices) -> Dense:
    extents = extents_of(addends[0][1])
    shape = tuple(extents[index] for index in indices)
    total = contiguous(recorder.zeros(math.prod(shape)), indices, shape)
    for coefficient, tensor in addends:
        if isinstance(tensor, Dense):
            record_move(recorder, total, tensor, coefficient=coefficient, accumulate=True)
        elif isinstance(tensor, Blocked):
            whole = as_blocks(total)
            assert whole is not None
            add_where_stored(recorder, whole, tensor.transposed(indices), coefficient)
        elif (width := _row_width(tensor, indices)) > 1:
            rows = tensor.words(indices)[0][::width] // width
            how = {"coefficient": coefficient, "accumulate": len(addends) > 1}
            recorder.move_rows(total.buffer, rows, tensor.buffer, width, **how)
        elif tensor.nnz:
            places = narrowed(tensor.words(indices)[0])
            _add_entries(recorder, total.buffer, places, tensor, coefficient)
    return total


def record_sum(
    recorder: Recorder,
    addends: Sequence[Addend],
    indices: Indices,
    result: Statistics,
    mask: Pattern | None = None,
) -> Stored:
    """Entries outside a `mask` may be left out."""
    if result.blocks is not None:
        return record_folded_sum(recorder, addends, indices, result)
    if any(isinstance(tensor, Dense) for _, tensor in addends):
        return record_dense_sum(recorder, addends, indices)
    extents = extents_of(addends[0][1])
    shape = tuple(extents[index] for index in indices)
    present = [
        (number, as_sparse(unscaled(recorder, tensor))) for number, tensor in addends if tensor.nnz
    ]
    if not present:
        return empty(indices, shape)
    # The union grows a batch of terms at a time, so that thousands of terms need little memory.
    union = [np.empty(0, np.int64) for _ in word_ranges(shape)]
    batches: list[tuple[Array, Array]] = []  # the new places of the earlier keys and the batch's
    waiting: list[list[Array]] = []
    count = 0
    for number, (_, tensor) in enumerate(present, start=1):
        waiting.append(tensor.words(indices))
        count += tensor.nnz
        if number == len(present) or count > max(KEYS_AT_ONCE, len(union[0])):
            known = len(union[0])
            union, places = ranks(
                [concatenate(w) for w in zip(union, *waiting, strict=True)], shape
            )
            batches.append((places[:known], places[known:]))
            waiting, count = [], 0
    final, parts = None, []
    for moved, places in reversed(batches):
        parts.append(places if final is None else take(final, places))
        final = moved if final is None else take(final, moved)
    places, start, wanted = concatenate(parts[::-1]), 0, None
    if mask is not None and 0 < mask.nnz < len(union[0]):
        wanted = entries_at(mask, tuple(range(len(shape))), union) >= 0
        union = [select(word, wanted) for word in union]
        if not len(union[0]):
            return empty(indices, shape)
        places = take(np.where(wanted, wanted.cumsum(dtype=places.dtype) - 1, -1), places)
    out = recorder.zeros(len(union[0]))
    for coefficient, tensor in present:
        own, start = places[start : start + tensor.nnz], start + tensor.nnz
        if wanted is None:
            _add_entries(recorder, out, own, tensor, coefficient)
        elif len(inside := narrowed(np.flatnonzero(own >= 0))):
            what = take(own, inside), tensor.buffer, tensor.located(inside), len(inside)
            recorder.move(out, *what, coefficient=coefficient, accumulate=True)
    return from_sorted_words(out, indices, shape, union)


def record_onto(
    recorder: Recorder, tensor: Stored, pattern: StoredPattern, is_own: bool = False
) -> int:
    """A buffer with the tensor's value, or zero, for each entry of a pattern of the same modes.

    If the tensor's buffer `is_own`, that may be the one.
    """
    if isinstance(pattern, PackedBlocks):
        return record_onto_packed(recorder, tensor, pattern)
    if isinstance(pattern, PackedEntries):
        pattern = pattern.stored
    if isinstance(pattern, BlockPattern):
        blocks = zeros_on(recorder, pattern, tensor.indices)
        add_where_stored(recorder, blocks, tensor)
        return blocks.buffer
    if isinstance(tensor, Blocked):
        tensor = unscaled(recorder, tensor)
        found, origins = positions_at(tensor.pattern, tensor.views, pattern.coords)
        out = recorder.zeros(pattern.nnz)
        if len(found):
            recorder.move(out, narrowed(found), tensor.buffer, narrowed(origins), len(found))
        return out
    if isinstance(tensor, Dense):
        origins = narrowed(pattern.keys(tensor.strides) + tensor.offset)
        return recorder.gathered(tensor.buffer, origins, pattern.nnz)
    entries = entries_at(tensor.pattern, pattern.mode_order, pattern.words(pattern.mode_order))
    found = narrowed(np.flatnonzero(entries >= 0))
    if len(found) == pattern.nnz > 0:
        is_whole = is_own and tensor.positions is None and tensor.nnz == pattern.nnz
        if is_whole and rises(entries, strictly=True):
            return tensor.buffer
        return recorder.gathered(tensor.buffer, tensor.located(entries), pattern.nnz)
    out = recorder.zeros(pattern.nnz)
    if len(found):
        recorder.move(out, found, tensor.buffer, tensor.located(entries.take(found)), len(found))
    return out
