"""Packed operands and results, which store one value for each orbit of cells."""

from __future__ import annotations

import numpy as np

from fiberfuse.estimation.statistics import pattern_statistics
from fiberfuse.expression.program import Indices
from fiberfuse.formats.block_pattern import BlockPattern
from fiberfuse.formats.inclusions import Views
from fiberfuse.formats.keys import Array
from fiberfuse.formats.packed_blocks import PackedBlocks
from fiberfuse.formats.packed_entries import PackedEntries
from fiberfuse.formats.packing import StoredPattern
from fiberfuse.recording.blocked import add_where_stored, zeros_on
from fiberfuse.recording.folded import record_folded_sum, unfolded
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.stored import Blocked, Sparse, Stored, narrowed, on_pattern


def _tiles(pattern: PackedBlocks, chosen: Array) -> BlockPattern:
    return BlockPattern(pattern.tiles.sectors, pattern.tiles.grid[:, chosen], pattern.mode_order)


def _boxes(buffer: int, indices: Indices, pattern: PackedBlocks) -> tuple[Blocked, Array]:
    """The tiles that store all their cells, where they lie, and which the others are."""
    is_box = pattern.boxes
    boxes = _tiles(pattern, is_box)
    views = Views(pattern.offsets[:-1][is_box], boxes.strides)
    return Blocked(buffer, indices, boxes, views), ~is_box


def _starts(pattern: PackedBlocks, others: Array) -> Array:
    """For each tile, where it would begin among the cells of those that are no boxes."""
    cells = np.diff(pattern.tiles.offsets) * others
    starts: Array = np.cumsum(cells) - cells
    return starts


def record_stored(
    recorder: Recorder, buffer: int, indices: Indices, pattern: StoredPattern
) -> Sparse | Blocked:
    """From values as a tensor of the user's has them."""
    if isinstance(pattern, PackedBlocks):
        return _of_packed_blocks(recorder, buffer, indices, pattern)
    if isinstance(pattern, PackedEntries):
        return _of_packed_entries(recorder, buffer, indices, pattern)
    return on_pattern(buffer, indices, pattern)


def _of_packed_blocks(
    recorder: Recorder, buffer: int, indices: Indices, pattern: PackedBlocks
) -> Blocked:
    boxes, others = _boxes(buffer, indices, pattern)
    rest, starts = zeros_on(recorder, _tiles(pattern, others), indices), _starts(pattern, others)
    for kind in pattern.kinds(np.flatnonzero(others)):
        for sign in (1, -1):
            if len(cells := np.flatnonzero(kind.signs == sign)):
                recorder.move(
                    rest.buffer,
                    narrowed(cells),
                    buffer,
                    narrowed(kind.origins.take(cells)),
                    len(cells),
                    coefficient=sign,
                    outer_count=len(kind.tiles),
                    out_outer=narrowed(starts.take(kind.tiles)),
                    left_outer=narrowed(pattern.offsets.take(kind.tiles)),
                )
    tiles = pattern.all_tiles()
    parts = [
        unfolded(x, tiles, pattern.symmetry, pattern.mode_order) for x in (boxes, rest) if x.nnz
    ]
    return record_folded_sum(
        recorder, [(1, part) for part in parts], indices, pattern_statistics(pattern)
    )


def record_onto_packed(recorder: Recorder, tensor: Stored, pattern: PackedBlocks) -> int:
    out = recorder.zeros(pattern.nnz)
    boxes, others = _boxes(out, tensor.indices, pattern)
    rest = zeros_on(recorder, _tiles(pattern, others), tensor.indices)
    add_where_stored(recorder, boxes, tensor)
    add_where_stored(recorder, rest, tensor)
    starts = _starts(pattern, others)
    for kind in pattern.kinds(np.flatnonzero(others)):
        recorder.move(
            out,
            None,
            rest.buffer,
            narrowed(kind.kept),
            len(kind.kept),
            outer_count=len(kind.tiles),
            out_outer=narrowed(pattern.offsets.take(kind.tiles)),
            left_outer=narrowed(starts.take(kind.tiles)),
        )
    return out


def _of_packed_entries(
    recorder: Recorder, buffer: int, indices: Indices, packed: PackedEntries
) -> Sparse:
    whole = packed.unpacked()
    out = recorder.buffer(whole.pattern.nnz)
    for sign in (1, -1):
        if len(places := narrowed(np.flatnonzero(whole.signs == sign))):
            sources = narrowed(whole.origins.take(places))
            recorder.move(out, places, buffer, sources, len(places), coefficient=sign)
    return Sparse(out, indices, whole.pattern)
