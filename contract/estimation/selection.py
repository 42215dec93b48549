"""The part of a tensor that a factor uses: cut to its spaces, on its diagonals, or at hubs."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fiberfuse.estimation.outlines import SampledOutline
from fiberfuse.estimation.statistics import (
    PatternStatistics,
    Statistics,
    block_statistics,
    dense_statistics,
    volume,
)
from fiberfuse.estimation.summaries import Summary
from fiberfuse.formats.block_pattern import BlockPattern
from fiberfuse.formats.inclusions import Inclusion
from fiberfuse.formats.keys import Array, pack, sort_words
from fiberfuse.formats.pattern import CoordinatePattern, Pattern
from fiberfuse.formats.positions import columns_at, places_in
from fiberfuse.formats.stretches import concatenate
from fiberfuse.formats.symmetry import Symmetry

_ENTRIES_AT_ONCE = 2**15  # so that a selection takes memory only for what it keeps


class Side(NamedTuple):
    """The entries `inside` the `hubs` of a mode, or the others. Each hub takes 64 bits."""

    mode: int
    hubs: bytes
    inside: bool


class Selection(NamedTuple):
    """Mode m of the source is cut to `cuts[m]` and becomes mode `modes[m]` of the result.

    Further modes of the result repeat those in `copies`. Only a source with an index for each entry
    can be cut to a `side`.
    """

    source: int
    cuts: tuple[range | None, ...]
    modes: tuple[int, ...]
    copies: tuple[int, ...] = ()
    side: Side | None = None

    def shape(self, source_shape: tuple[int, ...]) -> tuple[int, ...]:
        extents = {
            mode: extent if cut is None else len(cut)
            for mode, cut, extent in zip(self.modes, self.cuts, source_shape, strict=True)
        }
        return (*extents.values(), *[extents[mode] for mode in self.copies])

    def mode_order(self, source_order: tuple[int, ...]) -> tuple[int, ...]:
        order = dict.fromkeys(self.modes[mode] for mode in source_order)
        return (*order, *range(len(order), len(order) + len(self.copies)))

    def symmetry(self, source: Symmetry | None) -> Symmetry | None:
        """What exchanges only modes that are cut alike, and leaves the diagonals alone."""
        if not source or self.copies or self.side:
            return None
        modes = self.modes
        colours = [m if modes.count(modes[m]) > 1 else cut for m, cut in enumerate(self.cuts)]
        return source.keeping(colours).on([*map(modes.index, range(max(modes) + 1))]) or None

    def inclusion(self, source: BlockPattern) -> Inclusion:
        return Inclusion.selecting(source, self.modes, self.cuts)


def _selected_among(
    selection: Selection, source: Pattern, start: int, stop: int
) -> tuple[Array, list[Array]]:
    """Of the source's entries in that stretch, the selected ones' positions and new coordinates."""
    positions = np.arange(start, stop)
    # The coordinates of a short pattern are kept, and quicker to get.
    whole = len(positions) == source.nnz
    coords = source.coords if whole else columns_at(source, positions, range(source.ndim))
    keep = np.ones(len(positions), np.bool_)
    if side := selection.side:
        keep = np.isin(coords[side.mode], np.frombuffer(side.hubs, np.int64)) == side.inside
    first: dict[int, Array] = {}
    for old, (cut, mode) in enumerate(zip(selection.cuts, selection.modes, strict=True)):
        column = coords[old]
        if cut is not None:
            column, inside = places_in(cut, column)
            keep &= inside
        if first.setdefault(mode, column) is not column:
            keep &= column == first[mode]
    kept = np.flatnonzero(keep)
    columns = [column.take(kept) for column in first.values()]
    return kept + start, columns + [columns[mode] for mode in selection.copies]


class SelectedStatistics(PatternStatistics):
    """`positions` are those of the selected entries among the source's."""

    def __init__(self, selection: Selection, source: Statistics) -> None:
        assert source.pattern is not None
        nnz = source.pattern.nnz
        found = [
            _selected_among(selection, source.pattern, start, min(start + _ENTRIES_AT_ONCE, nnz))
            for start in range(0, max(nnz, 1), _ENTRIES_AT_ONCE)
        ]
        positions = concatenate([positions for positions, _ in found])
        shape = selection.shape(source.shape)
        selected = np.empty((len(shape), len(positions)), np.int64)
        for mode, row in enumerate(selected):
            np.concatenate([columns[mode] for _, columns in found], out=row)
        del found
        order = selection.mode_order(source.pattern.mode_order)
        if any(cut is not None and cut.step < 0 for cut in selection.cuts):
            extents = [shape[mode] for mode in order]
            moves = sort_words(pack(selected[list(order)], extents, len(positions)))[1]
            if moves is not None:
                positions, selected = positions.take(moves), selected.take(moves, axis=1)
        super().__init__(CoordinatePattern(shape, order, selected))
        self.positions = positions


def selected_statistics(selection: Selection, source: Statistics) -> Statistics:
    shape = selection.shape(source.shape)
    order = source.mode_order and selection.mode_order(source.mode_order)
    if source.dense and not selection.copies:
        dense = dense_statistics(shape)
        dense.mode_order = order
        return dense
    if source.blocks is not None and not selection.copies:
        blocks = selection.inclusion(source.blocks).whole()[0]
        if isinstance(source.blocks, Summary):
            blocks = Summary(blocks, source.blocks.laws.selected(selection.modes, selection.cuts))
        return block_statistics(blocks, selection.symmetry(source.symmetry))
    if source.pattern is not None:
        return SelectedStatistics(selection, source)
    if isinstance(source, SampledOutline):
        sample = SelectedStatistics(selection, PatternStatistics(source.outlined)).pattern
        nnz = source.nnz * (sample.nnz + 1) / (source.outlined.nnz + 1)
        part = SampledOutline(sample, min(nnz, volume(shape)))
        part.nnz_bound = min(source.nnz_bound, volume(shape))
        return part
    share = math.prod(shape[: len(shape) - len(selection.copies)]) / max(math.prod(source.shape), 1)
    estimate = Statistics(shape, source.nnz * share, order)
    estimate.nnz_bound = min(source.nnz_bound, volume(shape))
    return estimate
