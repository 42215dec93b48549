"""Values assigned to parts of a tensor. They wait in a list and are merged all at once."""

import math
import threading
from typing import Any, NamedTuple

import numpy as np

from fiberfuse.errors import ShapeError
from fiberfuse.formats.assembly import assemble_like
from fiberfuse.formats.block_pattern import AnyContent, AnyPattern, BlockPattern
from fiberfuse.formats.dense import from_dense
from fiberfuse.formats.edits import as_entries
from fiberfuse.formats.indexing import find, selected_positions
from fiberfuse.formats.keys import Array, Word, pack, ranks, run_starts, sort_words, unpack
from fiberfuse.formats.layouts import natural_layout
from fiberfuse.formats.limits import require_memory
from fiberfuse.formats.packing import StoredPattern
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.stretches import arange, concatenate, full, put, select, take
from fiberfuse.formats.subscripts import Gather, Selection

_BOOKKEEPING = 64  # entries that take as much memory as an empty assignment
_ALWAYS_KEPT = 2**16  # entries that may wait, however small the tensor is


class Assignment(NamedTuple):
    """The entries that replace all those of a part, as sorted keys in the tensor's mode order."""

    selection: Selection | None  # None for one entry, which replaces only itself
    words: list[Word]
    values: Array


def assignment(
    pattern: StoredPattern, dtype: np.dtype[Any], selection: Selection, value: AnyContent | Array
) -> Assignment:
    """`value` broadcast over the part. An array's zeros are not stored."""
    if isinstance(value, np.ndarray):
        value = from_dense(value, natural_layout(value.ndim), 0)
    by_axis, values = _broadcast(value[0], as_entries(value[1], dtype), selection.shape)
    columns: dict[int, Array] = {}
    kept = np.ones(len(values), bool)
    for gather in selection.gathers:
        extents = [selection.shape[axis] for axis in gather.axes]
        (cells,) = pack([by_axis[axis] for axis in gather.axes], extents, len(values))
        kept &= take(_last_visits(gather, pattern.shape), cells)
        columns.update(zip(gather.modes, (take(c, cells) for c in gather.columns), strict=True))
    for mode, wanted in enumerate(selection.wanted):
        if mode in selection.sliced:
            assert isinstance(wanted, range)
            columns[mode] = wanted.start + wanted.step * by_axis[selection.sliced[mode]]
        elif mode not in columns:
            columns[mode] = np.broadcast_to(np.int64(wanted[0]), len(values))
    words = _words(pattern, [columns[mode] for mode in range(pattern.ndim)], len(values))
    words, order = sort_words([select(word, kept) for word in words])
    values = select(values, kept)
    return Assignment(selection, words, values if order is None else take(values, order))


def _words(pattern: StoredPattern, columns: list[Array], count: int) -> list[Word]:
    order = pattern.mode_order
    return pack([columns[mode] for mode in order], [pattern.shape[mode] for mode in order], count)


def _broadcast(
    source: AnyPattern, values: Array, shape: tuple[int, ...]
) -> tuple[list[Array], Array]:
    extra = source.ndim - len(shape)
    extents, target = (1,) * -extra + source.shape, (1,) * extra + shape
    if any(ours not in (1, theirs) for ours, theirs in zip(extents, target, strict=True)):
        raise ShapeError(f"a value of shape {source.shape} cannot be assigned to shape {shape}")
    columns = [np.zeros(len(values), np.int64)] * -extra + list(source.coords[max(extra, 0) :])
    spread = [axis for axis, ours in enumerate(extents[max(extra, 0) :]) if ours != shape[axis]]
    if not spread or not len(values):
        return columns, values
    copies = math.prod(shape[axis] for axis in spread)
    total = len(values) * copies
    require_memory(8 * (len(shape) + 2) * total, f"assigning {total:,} entries")
    if not total:
        return [column[:0] for column in columns], values[:0]
    source_of, *rows = unpack([arange(total)], [len(values), *(shape[axis] for axis in spread)])
    new = dict(zip(spread, rows, strict=True))
    columns = [new[a] if a in new else take(column, source_of) for a, column in enumerate(columns)]
    return columns, take(values, source_of)


def _last_visits(gather: Gather, shape: tuple[int, ...]) -> Array:
    """Where an index is repeated, the last value counts, as in NumPy."""
    extents, visits = [shape[mode] for mode in gather.modes], arange(len(gather.columns[0]))
    distinct, numbers = ranks(pack(gather.columns, extents, len(visits)), extents)
    last = np.zeros(len(distinct[0]), np.int64)
    np.maximum.at(last, numbers, visits)
    return np.asarray(take(last, numbers) == visits)


def written_in_place(pattern: AnyPattern, assigned: Assignment) -> tuple[Array, Array] | None:
    """Positions and their new values, if those have exactly the entries that the part has now.

    Blocks stay whole, so there it suffices that they have no others.
    """
    assert assigned.selection
    positions, columns, _ = find(pattern, assigned.selection)
    if isinstance(pattern, BlockPattern):
        return _within_blocks(
            pattern, positions, _words(pattern, columns, len(positions)), assigned
        )
    if len(positions) != len(assigned.values):
        return None
    words, order = sort_words(_words(pattern, columns, len(positions)))
    if not all(map(np.array_equal, words, assigned.words)):
        return None
    return positions if order is None else take(positions, order), assigned.values


def _within_blocks(
    pattern: BlockPattern, positions: Array, words: list[Word], assigned: Assignment
) -> tuple[Array, Array] | None:
    both = [concatenate(pair) for pair in zip(words, assigned.words, strict=True)]
    distinct, slots = ranks(both, [pattern.shape[mode] for mode in pattern.mode_order])
    if len(distinct[0]) > len(positions):
        return None
    values = full(len(positions), 0, assigned.values.dtype)
    put(values, slots[len(positions) :], assigned.values)
    return positions, take(values, slots[: len(positions)])


class Assignments:
    """Those that change the pattern, in order. Readers hold the lock, since one may merge them."""

    def __init__(self) -> None:
        self.waiting: list[Assignment] = []
        self.size = 0
        self.lock = threading.Lock()

    def add(self, assigned: Assignment) -> None:
        gathers = assigned.selection.gathers if assigned.selection else []
        indices = sum(gather.columns[0].size for gather in gathers)
        self.size += _BOOKKEEPING + indices + len(assigned.values)
        self.waiting.append(assigned)

    def add_entry(self, pattern: StoredPattern, point: tuple[int, ...], entry: np.generic) -> None:
        words = _words(pattern, list(np.array(point, np.int64).reshape(-1, 1)), 1)
        self.add(Assignment(None, words, np.array([entry])))

    def outweigh(self, pattern: StoredPattern) -> bool:
        """Merging then keeps the memory in bounds, and the time of all merges linear."""
        return self.size > _ALWAYS_KEPT + 2 * pattern.nnz

    def merged(self, pattern: AnyPattern, data: Array) -> AnyContent:
        """An entry has its latest value, and goes if a still later assignment covers it."""
        shape, mode_order = pattern.shape, pattern.mode_order
        all_words = [pattern.words(mode_order), *(assigned.words for assigned in self.waiting)]
        all_values = [data, *(assigned.values for assigned in self.waiting)]
        words, order = sort_words([concatenate(each) for each in zip(*all_words, strict=True)])
        del all_words
        is_latest = np.roll(run_starts(words), -1)
        words = [select(word, is_latest) for word in words]
        latest = np.flatnonzero(is_latest) if order is None else select(order, is_latest)
        union = Pattern.from_sorted_words(shape, mode_order, words, (False,) * len(shape))
        kept, older = np.ones(len(latest), bool), len(data)
        for assigned in self.waiting:
            if assigned.selection:
                covered = selected_positions(union, assigned.selection)
                kept[covered[take(latest, covered) < older]] = False
            older += len(assigned.values)
        words = [select(word, kept) for word in words]
        values = take(concatenate(all_values), select(latest, kept))
        return assemble_like(pattern, words, values)
