"""Assignments to a packed tensor. They also write the entries that the symmetry ties to theirs."""

import numpy as np

from fiberfuse.errors import OptionError
from fiberfuse.formats import assignments, packed_arithmetic
from fiberfuse.formats.assignments import Assignment
from fiberfuse.formats.block_pattern import AnyContent
from fiberfuse.formats.edits import Inserts
from fiberfuse.formats.indexing import find
from fiberfuse.formats.keys import Array, pack, ranks, unpack
from fiberfuse.formats.layouts import Layout
from fiberfuse.formats.packed_blocks import PackedBlocks
from fiberfuse.formats.packed_entries import PackedEntries
from fiberfuse.formats.packed_layouts import convert_like, excerpt, from_orbits
from fiberfuse.formats.packed_moves import signed
from fiberfuse.formats.packing import (
    PackedPattern,
    StoredContent,
    broken,
    differing,
    tolerance,
    unpacked,
)
from fiberfuse.formats.stretches import arange, concatenate, full, put, select, take
from fiberfuse.formats.subscripts import Selection
from fiberfuse.formats.subsets import subset


def require_zero(point: tuple[int, ...], entry: np.generic) -> None:
    if entry != 0:
        raise OptionError(f"the symmetry forces entry {point} to be 0, so it cannot be {entry}")


def with_inserts(pattern: PackedPattern, data: Array, inserts: Inserts) -> StoredContent:
    coords = np.array(list(inserts.entries), np.int64).T
    values = np.fromiter(inserts.entries.values(), data.dtype, coords.shape[1])
    return _plus(pattern, data, *_orbits(pattern, coords, values))


def written_in_place(pattern: PackedPattern, assigned: Assignment) -> tuple[Array, Array] | None:
    """As `assignments.written_in_place`, of the stored values."""
    assert assigned.selection
    whole, numbers = _numbered(pattern, assigned.selection)
    if (written := assignments.written_in_place(whole, assigned)) is None:
        return None
    _assigned_orbits(pattern, assigned)
    numbers = take(numbers, written[0])
    stored = np.flatnonzero(numbers)
    numbers = take(numbers, stored)
    return abs(numbers) - 1, signed(written[1], stored, np.sign(numbers))


def with_assignment(pattern: PackedPattern, data: Array, assigned: Assignment) -> StoredContent:
    """The pattern stays if it can, and `data` is left as it is."""
    assert assigned.selection
    added, values = _assigned_orbits(pattern, assigned)
    stays = np.ones(pattern.nnz, bool)
    stays[_covered(pattern, assigned.selection)] = False
    if isinstance(pattern, PackedBlocks):
        return _plus(pattern, np.where(stays, data, data.dtype.type(0)), added, values)
    rest = PackedEntries(subset(pattern.stored, np.flatnonzero(stays)), pattern.symmetry)
    result, values = convert_like(pattern, *_plus(rest, select(data, stays), added, values))
    return pattern if result.fingerprint == pattern.fingerprint else result, values


def _assigned_orbits(pattern: PackedPattern, assigned: Assignment) -> tuple[PackedEntries, Array]:
    """Refuses values that contradict the symmetry."""
    order = list(pattern.mode_order)
    extents = [pattern.shape[mode] for mode in order]
    rows = unpack(assigned.words, extents)
    least = pattern.symmetry.on(order).least(rows)
    orbits = ranks(pack(least.coords, extents, len(assigned.values)), extents)[1]
    firsts = np.unique(orbits, return_index=True)[1]
    firsts = firsts[~least.vanishes.take(firsts)]
    coords = rows.take(firsts, axis=1)[np.argsort(order)]
    added, values = _orbits(pattern, coords, take(assigned.values, firsts))
    _require_consistent(added, values, assigned)
    return added, values


def _orbits(pattern: PackedPattern, coords: Array, values: Array) -> tuple[PackedEntries, Array]:
    layout = Layout(pattern.mode_order, (False,) * pattern.ndim)
    return from_orbits(pattern.shape, layout, pattern.symmetry, coords, values)


def _plus(
    pattern: PackedPattern, data: Array, added: PackedEntries, values: Array
) -> StoredContent:
    result = packed_arithmetic.combine(np.add, (pattern, data), (added, values))
    assert isinstance(result, tuple)
    return result


def _numbered(pattern: PackedPattern, selection: Selection) -> AnyContent:
    """An excerpt whose values count the stored ones from 1, with the signs between them."""
    return excerpt(pattern, arange(pattern.nnz + 1)[1:], selection.wanted)


def _covered(pattern: PackedPattern, selection: Selection) -> Array:
    """The positions of the stored values that stand for an entry of the part."""
    whole, numbers = _numbered(pattern, selection)
    numbers = take(numbers, find(whole, selection).positions)
    return abs(select(numbers, numbers != 0)) - 1


def _require_consistent(added: PackedEntries, values: Array, assigned: Assignment) -> None:
    """Within the part, the new orbits must give just what was assigned."""
    assert assigned.selection
    whole, values = unpacked(added, values)
    positions, order = find(whole, assigned.selection).positions, added.mode_order
    extents, count = [added.shape[mode] for mode in order], len(assigned.values)
    both = zip(assigned.words, whole.words(order), strict=True)
    words, slots = ranks([concatenate([a, take(b, positions)]) for a, b in both], extents)
    given, implied = (full(len(words[0]), 0, values.dtype) for _ in range(2))
    put(given, slots[:count], assigned.values)
    put(implied, slots[count:], take(values, positions))
    if (faults := differing(given, implied, tolerance(given))).any():
        at = int(faults.argmax())
        point = unpack([word[at : at + 1] for word in words], extents)[np.argsort(order), 0]
        raise broken(tuple(point.tolist()), given[at], implied[at])
