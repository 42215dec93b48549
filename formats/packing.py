"""Tensors packed under a symmetry, and unpacked again."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from fiberfuse.errors import OperandTypeError, OptionError
from fiberfuse.formats.block_entries import stored_entries
from fiberfuse.formats.block_pattern import AnyContent, AnyPattern, BlockPattern
from fiberfuse.formats.inclusions import Inclusion
from fiberfuse.formats.keys import Array, pack, ranks
from fiberfuse.formats.limits import require_memory
from fiberfuse.formats.packed_blocks import PackedBlocks, has_long_modes, lacking_images
from fiberfuse.formats.packed_entries import PackedEntries, least_entries, pattern_like
from fiberfuse.formats.packed_moves import kept_values, plain_values, scattered, signed
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.positions import columns_at
from fiberfuse.formats.sectors import Sectors
from fiberfuse.formats.stretches import full, put, select, stretches, take
from fiberfuse.formats.symmetry import Symmetry, trivial

PackedPattern: TypeAlias = PackedBlocks | PackedEntries
StoredPattern: TypeAlias = AnyPattern | PackedPattern  # that of any tensor
StoredContent: TypeAlias = tuple[StoredPattern, Array]

# The share of a float's digits in which tied values must agree. Integrals over diffuse orbitals
# come with no more than ten.
_ROUNDING = 0.55


def symmetry_of(pattern: StoredPattern) -> Symmetry:
    return pattern.symmetry if isinstance(pattern, PackedPattern) else trivial(pattern.ndim)


def indexed(pattern: StoredPattern) -> AnyPattern:
    """The plain pattern whose index arrays it holds."""
    if isinstance(pattern, PackedEntries):
        return pattern.stored
    return pattern.whole if isinstance(pattern, PackedBlocks) else pattern


def whole_pattern(pattern: StoredPattern) -> AnyPattern:
    return pattern.unpacked().pattern if isinstance(pattern, PackedEntries) else indexed(pattern)


def unpacked(pattern: StoredPattern, data: Array) -> AnyContent:
    """The whole tensor. One that is not packed comes back as it is."""
    if isinstance(pattern, PackedEntries):
        whole = pattern.unpacked()
        return whole.pattern, signed(data, whole.origins, whole.signs)
    if isinstance(pattern, PackedBlocks):
        return pattern.whole, plain_values(pattern.whole, pattern, data)
    return pattern, data


def require_signed(symmetry: Symmetry, dtype: np.dtype[Any]) -> None:
    if dtype.kind in "bu" and symmetry.has_signs:
        raise OperandTypeError(
            f"a symmetry with the sign -1 needs a dtype that has negative numbers, not {dtype}"
        )


def with_symmetry(pattern: StoredPattern, data: Array, symmetry: Symmetry) -> StoredContent:
    """With values of its own. An orbit is stored if any of its entries is."""
    require_signed(symmetry, data.dtype)
    if symmetry == symmetry_of(pattern):
        return pattern, data.copy()
    if not symmetry:
        return unpacked(pattern, data)
    if isinstance(pattern, BlockPattern | PackedBlocks):
        return _packed_blocks(pattern, data, symmetry)
    whole, values = unpacked(pattern, data)
    assert isinstance(whole, Pattern)
    return _packed_entries(whole, values, symmetry)


def tied_alike(sectors: Sequence[Sectors], symmetry: Symmetry) -> list[Sectors]:
    """The coarsest finer sectors that are equal on the modes that the symmetry exchanges."""
    met: dict[int, Sectors] = {}
    for first, own in zip(symmetry.ties, sectors, strict=True):
        met[first] = met.get(first, own).meet(own)
    return [met[first] for first in symmetry.ties]


def on_tied_sectors(pattern: BlockPattern, symmetry: Symmetry) -> BlockPattern:
    """The same cells, with equal sectors on the modes that the symmetry exchanges."""
    inclusion = Inclusion(pattern, tied_alike(pattern.sectors, symmetry))
    require_memory(int(32 * pattern.ndim * inclusion.most_blocks()), "the blocks on equal sectors")
    grid = inclusion.whole()[0].grid
    return BlockPattern.of_blocks(inclusion.sectors, grid, pattern.mode_order)[0]


def closed_blocks(pattern: BlockPattern, symmetry: Symmetry) -> BlockPattern:
    """With every image of every block."""
    pattern, count = on_tied_sectors(pattern, symmetry), -1
    while count < pattern.count:
        count = pattern.count
        for axes, _ in symmetry.generators:
            require_memory(32 * pattern.grid.nbytes, "the blocks that this symmetry implies")
            if (lacking := lacking_images(pattern, axes)).size:
                grid = np.concatenate([pattern.grid, lacking], axis=1)
                pattern = BlockPattern.of_blocks(pattern.sectors, grid, pattern.mode_order)[0]
    return pattern


def packed_pattern(pattern: BlockPattern, symmetry: Symmetry) -> BlockPattern | PackedBlocks:
    """Of blocks that must have the symmetry as they are."""
    return PackedBlocks(symmetric_blocks(pattern, symmetry), symmetry) if symmetry else pattern


def symmetric_blocks(pattern: BlockPattern, symmetry: Symmetry) -> BlockPattern:
    """On tied sectors. It is an error if they lack an image."""
    pattern = on_tied_sectors(pattern, symmetry)
    for axes, _ in symmetry.generators:
        if (lacking := lacking_images(pattern, axes)).size:
            point = [int(s.firsts[n]) for s, n in zip(pattern.sectors, lacking[:, 0], strict=True)]
            raise OptionError(
                f"the labels break the symmetry: they allow the entry "
                f"{tuple(point[axes.index(mode)] for mode in range(pattern.ndim))} and forbid "
                f"{tuple(point)}, its image under {axes}"
            )
    return pattern


def _packed_blocks(
    source: BlockPattern | PackedBlocks, data: Array, symmetry: Symmetry
) -> StoredContent:
    whole = source if isinstance(source, BlockPattern) else source.whole
    common = symmetry.common(symmetry_of(source))
    target = PackedBlocks(closed_blocks(whole, symmetry), symmetry)
    if has_long_modes(whole):
        data = unpacked(source, data)[1]
        listed, positions = stored_entries(whole)
        entries, values = _packed_entries(listed, take(data, positions), symmetry)
        return target, scattered(target, entries.coords, values)
    values = kept_values(target, source, data)
    if common != symmetry:
        # What both have need not be compared.
        cells = PackedBlocks(target.whole, common).tiles if common else target.whole
        _require_close(
            cells, plain_values(cells, source, data), plain_values(cells, target, values)
        )
    return target, values


def _packed_entries(source: Pattern, data: Array, symmetry: Symmetry) -> StoredContent:
    extents = [source.shape[mode] for mode in source.mode_order]
    keys = [
        np.empty(source.nnz, np.int64) for _ in pack(np.empty((source.ndim, 0), int), extents, 0)
    ]
    signs, is_least = np.empty(source.nnz, np.int8), np.empty(source.nnz, bool)
    sizes = np.empty(source.nnz, np.int64)
    for part in stretches(source.nnz):
        rows, least = least_entries(source, symmetry, part)
        for key, word in zip(keys, pack(least.coords, extents, len(rows[0])), strict=True):
            key[part] = word
        signs[part], sizes[part] = least.signs * ~least.vanishes, least.orbit_sizes
        is_least[part] = (rows == least.coords).all(axis=0)
    words, orbits = ranks(keys, extents)
    values, stays = full(len(words[0]), 0, data.dtype), np.empty(len(words[0]), bool)
    put(values, select(orbits, is_least), select(data, is_least))
    put(stays, orbits, signs != 0)
    implied = signed(values, orbits, signs)
    # An absent entry makes zeros of its whole orbit.
    implied[take(np.bincount(orbits), orbits) < sizes] = 0
    _require_close(source, data, implied)
    stored = pattern_like(source, [select(word, stays) for word in words])
    return PackedEntries(stored, symmetry), select(values, stays)


def tolerance(values: Array) -> float:
    """By how much two of them may differ through rounding."""
    if values.dtype.kind not in "fc":
        return 0.0
    largest = 0.0
    for part in stretches(len(values)):
        sizes = np.abs(values[part].view(values.real.dtype))
        largest = max(largest, float(sizes.max(initial=0, where=np.isfinite(sizes))))
    return largest * math.pow(np.finfo(values.dtype).eps, _ROUNDING)


def differing(given: Array, implied: Array, tol: Any) -> Array:
    """Flags. Two NaNs agree."""
    flags: Array = given != implied
    if given.dtype.kind in "fc" and flags.any():
        with np.errstate(all="ignore"):
            flags &= ~(np.abs(given - implied) <= tol) & ~(np.isnan(given) & np.isnan(implied))
    return flags


def _require_close(pattern: AnyPattern, given: Array, implied: Array) -> None:
    tol = tolerance(given)
    for part in stretches(len(given)):
        if (faults := differing(given[part], implied[part], tol)).any():
            at = part.start + int(faults.argmax())
            columns = columns_at(pattern, np.array([at]), range(pattern.ndim))
            point = tuple(int(columns[mode][0]) for mode in range(pattern.ndim))
            raise broken(point, given[at], implied[at])


def broken(point: tuple[int, ...], given: np.generic, implied: np.generic) -> OptionError:
    return OptionError(
        f"the values break the symmetry: entry {point} is {given}, but the entries that it is "
        f"tied to would make it {implied}"
    )
