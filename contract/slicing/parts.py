"""The part of an operand inside a range on each mode, taken with little memory."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fiberfuse.formats.block_pattern import AnyContent, AnyPattern, BlockPattern
from fiberfuse.formats.keys import Array, pack, sort_words
from fiberfuse.formats.layouts import Layout
from fiberfuse.formats.packed_blocks import PackedBlocks
from fiberfuse.formats.packed_entries import Images, PackedEntries
from fiberfuse.formats.packed_layouts import of_images
from fiberfuse.formats.packed_moves import plain_values
from fiberfuse.formats.packing import indexed
from fiberfuse.formats.pattern import DENSE, CoordinatePattern, Pattern, compressed
from fiberfuse.formats.positions import columns_at, entries_under, node_count, places_in
from fiberfuse.formats.sectors import Sectors
from fiberfuse.formats.tensor import SparseTensor, wrap
from fiberfuse.operands import Operand
from fiberfuse.slicing.block_parts import BlockPart

Ranges = Sequence[range | None]

ENTRIES_AT_ONCE = 2**14  # their scratch must be small beside any budget


def part_of(operand: Operand, ranges: Ranges) -> Operand:
    """Ranges beyond the operand's modes add modes of extent 1. Values are views if they can be."""
    added = len(ranges) - operand.ndim
    if not isinstance(operand, SparseTensor):
        cuts = [slice(None) if cut is None else as_slice(cut) for cut in ranges[: operand.ndim]]
        view: Array = operand[(*cuts, ..., *[None] * added)]
        return view
    pattern, ranges = operand.pattern, ranges[: operand.ndim]
    if isinstance(pattern, PackedEntries):
        inside, values = _unpacked_part(pattern, operand.data, ranges)
        return wrap(with_unit_modes(inside, added), values)
    plain = indexed(pattern)
    part = located_part(plain, ranges)
    if part.pattern is plain and not added:
        return operand
    if isinstance(pattern, PackedBlocks):
        assert isinstance(part.pattern, BlockPattern)
        values = plain_values(part.pattern, pattern, operand.data, ranges)
    else:
        values = part.take(operand.data)
    return wrap(with_unit_modes(part.pattern, added), values)


def _unpacked_part(pattern: PackedEntries, data: Array, ranges: Ranges) -> AnyContent:
    order = pattern.mode_order

    def renumbered(images: Images) -> Images:
        for row, mode in zip(images[0], order, strict=True):
            if cut := ranges[mode]:
                row[:] = places_in(cut, row)[0]
        return images

    shape = tuple(n if x is None else len(x) for x, n in zip(ranges, pattern.shape, strict=True))
    images = map(renumbered, pattern.images_among(ranges))
    return of_images(shape, Layout(order, (False,) * len(order)), images, data)


class EntryPart(NamedTuple):
    """A part of a pattern, and where its entries are among those of the whole."""

    pattern: AnyPattern
    positions: slice | Array

    def take(self, values: Array) -> Array:
        return values[self.positions]

    def put(self, values: Array, part: Array) -> None:
        values[self.positions] = part


def located_part(pattern: AnyPattern, ranges: Ranges) -> EntryPart | BlockPart:
    if isinstance(pattern, Pattern):
        return EntryPart(*pattern_part(pattern, ranges))
    cuts = [None if cut == range(n) else cut for cut, n in zip(ranges, pattern.shape, strict=True)]
    if all(cut is None for cut in cuts):
        return EntryPart(pattern, slice(None))
    return BlockPart(pattern, cuts)


def as_slice(cut: range) -> slice:
    if not cut:
        return slice(0, 0)
    return slice(cut.start, cut.stop if cut.stop >= 0 else None, cut.step)


def with_unit_modes(pattern: AnyPattern, count: int) -> AnyPattern:
    if not count:
        return pattern
    order = (*pattern.mode_order, *range(pattern.ndim, pattern.ndim + count))
    if isinstance(pattern, BlockPattern):
        sectors = *pattern.sectors, *[Sectors.of_sizes([1])] * count
        return BlockPattern(sectors, np.pad(pattern.grid, ((0, count), (0, 0))), order)
    levels = (*pattern.levels, *[DENSE] * count)
    return Pattern(pattern.shape + (1,) * count, order, levels, pattern.nnz, pattern.borrowed)


def pattern_part(pattern: Pattern, ranges: Ranges) -> tuple[Pattern, slice | Array]:
    """The part, and where its entries are among the pattern's."""
    cuts = {
        mode: cut
        for mode, cut in enumerate(ranges)
        if cut is not None and cut != range(pattern.shape[mode])
    }
    start, stop = 0, pattern.nnz
    if not cuts:
        return pattern, slice(start, stop)
    top = cuts.get(pattern.mode_order[0])
    if top and top.step == 1:
        del cuts[pattern.mode_order[0]]
        pattern, start = _subtrees(pattern, top)
    if not cuts:
        return pattern, slice(start, start + pattern.nnz)
    pattern, positions = _filtered(pattern, cuts)
    return pattern, positions + start


def _subtrees(pattern: Pattern, cut: range) -> tuple[Pattern, int]:
    """A cut of the first level, which reads nothing outside it, and its first entry's position."""
    top = pattern.mode_order[0]
    shape = (*pattern.shape[:top], len(cut), *pattern.shape[top + 1 :])
    if isinstance(pattern, CoordinatePattern):
        start, stop = _span(pattern.coords[top], cut)
        order, rows = pattern.mode_order, list(pattern.coords[:, start:stop])
        rows[top] = rows[top] - cut.start
        words = pack([rows[mode] for mode in order], [shape[mode] for mode in order], stop - start)
        del rows
        return Pattern.from_sorted_words(shape, order, words, pattern.dense), start
    crd = pattern.levels[0].crd
    start, stop, levels = cut.start, cut.stop, [DENSE]
    if crd is not None:
        start, stop = _span(crd, cut)
        shifted = crd[start:stop].astype(np.int64) - cut.start
        levels = [compressed(np.array([0, stop - start]), shifted)]
    for mode, (pos, crd) in zip(pattern.mode_order[1:], pattern.levels[1:], strict=True):
        if pos is None or crd is None:
            start, stop = start * shape[mode], stop * shape[mode]
            levels.append(DENSE)
        else:
            pos = pos[start : stop + 1]
            start, stop = int(pos[0]), int(pos[-1])
            levels.append(compressed(pos - start, crd[start:stop]))
    return Pattern(shape, pattern.mode_order, tuple(levels), stop - start, pattern.borrowed), start


def _span(coordinates: Array, cut: range) -> tuple[int, int]:
    # numpy.searchsorted would convert the whole array to the bounds' dtype.
    return bisect_left(coordinates, cut.start, key=int), bisect_left(coordinates, cut.stop, key=int)


def _filtered(pattern: Pattern, cuts: dict[int, range]) -> tuple[Pattern, Array]:
    order = pattern.mode_order
    shape = tuple(len(cuts[m]) if m in cuts else n for m, n in enumerate(pattern.shape))
    extents = [shape[mode] for mode in order]
    nothing = np.empty(0, np.int64)
    found = [(nothing, *pack([nothing] * len(order), extents, 0))]
    for positions in _entries_inside(pattern, cuts) if all(shape) and pattern.nnz else ():
        columns = columns_at(pattern, positions, order)
        columns |= {mode: places_in(cut, columns[mode])[0] for mode, cut in cuts.items()}
        words = pack([columns[mode] for mode in order], extents, len(positions))
        found.append((positions, *words))
    positions, *words = map(np.concatenate, zip(*found, strict=True))
    del found
    words, moves = sort_words(words)  # only a negative step upsets the order
    part = Pattern.from_sorted_words(shape, order, words, [False] * len(order))
    return part, positions if moves is None else positions.take(moves)


def _entries_inside(pattern: Pattern, cuts: dict[int, range]) -> Iterator[Array]:
    """A stretch at a time. No level below the last cut one is scanned."""
    upper, depth = pattern, 1 + max(map(pattern.mode_order.index, cuts))
    if depth < pattern.ndim and not isinstance(pattern, CoordinatePattern):
        order, levels = pattern.mode_order[:depth], pattern.levels[:depth]
        upper = Pattern(pattern.shape, order, levels, node_count(pattern, depth))
    # The entries under these nodes are of the part, which has room for a position of each.
    step = min(8 * ENTRIES_AT_ONCE * upper.nnz // pattern.nnz + 1, ENTRIES_AT_ONCE)
    for start in range(0, upper.nnz, step):
        inside = _inside(upper, np.arange(start, min(start + step, upper.nnz)), cuts)
        if upper is not pattern and len(inside):
            inside = entries_under(pattern, depth, inside)
        for first in range(0, len(inside), ENTRIES_AT_ONCE):
            yield inside[first : first + ENTRIES_AT_ONCE]


def _inside(pattern: Pattern, positions: Array, cuts: dict[int, range]) -> Array:
    """Those of the positions whose entries lie inside the cuts. Deep levels are the cheapest."""
    for mode in reversed(pattern.mode_order):
        if mode in cuts:
            column = columns_at(pattern, positions, [mode])[mode]
            positions = positions[places_in(cuts[mode], column)[1]]
    return positions
