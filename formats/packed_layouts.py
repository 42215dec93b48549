"""Tensors that may be packed, in another layout or cut down to a part of their entries."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from fiberfuse.formats import assembly
from fiberfuse.formats.block_moves import combined, common_sectors
from fiberfuse.formats.block_pattern import AnyContent, BlockPattern
from fiberfuse.formats.block_search import fills_enough
from fiberfuse.formats.inclusions import Inclusion, distinct_blocks
from fiberfuse.formats.keys import Array, pack, ranks, unpack
from fiberfuse.formats.layouts import Layout, layout_of
from fiberfuse.formats.packed_blocks import PackedBlocks, has_long_modes
from fiberfuse.formats.packed_entries import Images, PackedEntries
from fiberfuse.formats.packed_moves import kept_values, plain_values, scattered, signed
from fiberfuse.formats.packing import (
    PackedPattern,
    StoredContent,
    StoredPattern,
    closed_blocks,
    indexed,
    symmetry_of,
    unpacked,
    with_symmetry,
)
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.positions import is_among
from fiberfuse.formats.sectors import Sectors
from fiberfuse.formats.stretches import STRETCH, concatenate, stretches
from fiberfuse.formats.symmetry import Symmetry
from fiberfuse.formats.walks import positions_among


def stored_layout(pattern: StoredPattern) -> Layout:
    return layout_of(indexed(pattern))


def from_orbits(
    shape: tuple[int, ...], layout: Layout, symmetry: Symmetry, coords: Array, values: Array
) -> tuple[PackedEntries, Array]:
    """From any one entry of each orbit, of which none is forced to zero."""
    order = list(layout.mode_order)
    extents, ordered = [shape[mode] for mode in order], symmetry.on(order)
    words, least_values = [], []
    for part in stretches(len(values)) if len(values) else [slice(0, 0)]:
        least = ordered.least(coords[order, part])
        count = len(least.signs)
        words.append(pack(least.coords, extents, count))
        least_values.append(signed(values[part], np.arange(count), least.signs))
    keys = [concatenate(each) for each in zip(*words, strict=True)]
    stored, values = assembly.assemble_words(shape, layout, keys, concatenate(least_values))
    assert isinstance(stored, Pattern)
    return PackedEntries(stored, symmetry), values


def covering(
    sectors: Sequence[Sectors],
    order: tuple[int, ...],
    symmetry: Symmetry,
    coords: Array,
    flags: Array | None = None,
) -> BlockPattern:
    """The blocks that hold some entries, or those with flags, or their images.

    Tied modes must have equal sectors.
    """
    counts, found = [mode.count for mode in sectors], [np.empty((len(sectors), 0), np.int64)]
    for part in stretches(coords.shape[1]):
        rows = coords[:, part] if flags is None else coords[:, part].compress(flags[part], axis=1)
        grid = [mode.locate(row)[0] for mode, row in zip(sectors, rows, strict=True)]
        found.append(unpack(ranks(pack(grid, counts, len(grid[0])), counts)[0], counts))
    blocks = distinct_blocks(sectors, np.concatenate(found, axis=1), order)[0]
    return closed_blocks(blocks, symmetry)


def convert(pattern: StoredPattern, data: Array, layout: Layout) -> StoredContent:
    """With values of their own. A dense last level holds every cell, and so cannot be packed."""
    if not isinstance(pattern, PackedPattern) or layout.dense[-1]:
        return assembly.convert(*unpacked(pattern, data), layout)
    if layout._replace(pads=False) == stored_layout(pattern):
        return pattern, data.copy()
    if not layout.blocks:
        return from_orbits(pattern.shape, layout, pattern.symmetry, pattern.coords, data)
    if isinstance(pattern, PackedEntries):
        # Only the whole pattern shows its sectors.
        return with_symmetry(*assembly.convert(*unpacked(pattern, data), layout), pattern.symmetry)
    whole = BlockPattern.of_blocks(pattern.whole.sectors, pattern.whole.grid, layout.mode_order)[0]
    target = PackedBlocks(whole, pattern.symmetry)
    return target, kept_values(target, pattern, data)


def convert_like(model: StoredPattern, pattern: StoredPattern, data: Array) -> StoredContent:
    """As `assembly.convert_like`, and under the model's symmetry, which the values must have."""
    if not isinstance(model, PackedPattern):
        return assembly.convert_like(model, *unpacked(pattern, data))
    if pattern is model or pattern.fingerprint == model.fingerprint:
        return model, data
    if symmetry_of(pattern) != model.symmetry:
        pattern, data = with_symmetry(pattern, data, model.symmetry)
    if isinstance(model, PackedEntries):
        return convert(pattern, data, stored_layout(model))
    if not isinstance(pattern, PackedBlocks):
        assert isinstance(pattern, PackedEntries)
        coords = pattern.coords
        whole = covering(model.whole.sectors, model.mode_order, model.symmetry, coords)
        if not fills_enough(whole, pattern.whole_nnz):
            return convert(pattern, data, stored_layout(model))
        pattern = PackedBlocks(whole, model.symmetry)
        data = scattered(pattern, coords, data)
    ours, theirs = model.whole, pattern.whole
    # Equal counts leave only cells that are forced to zero to differ.
    sectors = common_sectors(ours, theirs) if pattern.nnz == model.nnz else None
    both = sectors and PackedBlocks(combined(ours, theirs, sectors, True), model.symmetry)
    if both and both.nnz == len(data):
        return model, kept_values(model, pattern, data)
    return convert(pattern, data, stored_layout(model))


def excerpt(pattern: StoredPattern, data: Array, wanted: Sequence[range | Array]) -> AnyContent:
    """Unpacked, and of the same shape. It may lack entries that are not wanted on some mode."""
    if isinstance(pattern, PackedEntries):
        images = pattern.images_among(wanted, _candidates(pattern, wanted))
        return of_images(pattern.shape, stored_layout(pattern), images, data)
    if not isinstance(pattern, PackedBlocks):
        return pattern, data
    whole = pattern.whole
    if has_long_modes(whole):
        return unpacked(pattern, data)
    flags = [is_among(kept, np.arange(n)) for n, kept in zip(whole.shape, wanted, strict=True)]
    sectors = [a.meet(Sectors.of_labels(b)) for a, b in zip(whole.sectors, flags, strict=True)]
    grid = Inclusion(whole, sectors).whole()[0].grid
    for mode, (own, is_wanted) in enumerate(zip(sectors, flags, strict=True)):
        grid = grid.compress(is_wanted.take(own.firsts).take(grid[mode]), axis=1)
    part = BlockPattern.of_blocks(sectors, grid, whole.mode_order)[0]
    return part, plain_values(part, pattern, data)


def _candidates(pattern: PackedEntries, wanted: Sequence[range | Array]) -> Array | None:
    """The stored entries that have a wanted coordinate of the narrowest mode on one tied to it."""
    shape, ties = pattern.shape, pattern.symmetry.ties
    narrowest = min(range(pattern.ndim), key=lambda mode: len(wanted[mode]) / (shape[mode] or 1))
    if len(wanted[narrowest]) * ties.count(ties[narrowest]) >= shape[narrowest]:
        return None
    found = []
    for mode in (mode for mode, tie in enumerate(ties) if tie == ties[narrowest]):
        moved = [wanted[narrowest] if m == mode else range(n) for m, n in enumerate(shape)]
        found.append(positions_among(pattern.stored, moved))
    return ranks([concatenate(found).astype(np.int64)], [pattern.nnz])[0][0]


def of_images(
    shape: tuple[int, ...], layout: Layout, images: Iterable[Images], data: Array
) -> AnyContent:
    """From those of `PackedEntries.images_among`."""
    extents = [shape[mode] for mode in layout.mode_order]
    found = [(data[:0], *pack(np.empty((len(shape), 0), np.int64), extents, 0))]
    for rows, origins, signs in images:
        found.append((signed(data, origins, signs), *pack(rows, extents, len(signs))))
    values, *words = map(concatenate, zip(*found, strict=True))
    del found
    return assembly.assemble_words(shape, layout, words, values)


def block_copies(pattern: PackedBlocks, data: Array) -> Iterator[Array]:
    """Of the whole tensor's blocks, read-only. A few are unpacked at a time."""
    whole, first = pattern.whole, 0
    while first < whole.count:
        end = int(whole.offsets.searchsorted(whole.offsets[first] + max(STRETCH, len(data))))
        some = BlockPattern(whole.sectors, whole.grid[:, first:end], whole.mode_order)
        values = plain_values(some, pattern, data)
        values.setflags(write=False)
        yield from some.views(values)
        first = end
