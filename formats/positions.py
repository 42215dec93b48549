"""Between positions and coordinates, for some of a pattern's entries."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Protocol

import numpy as np

from fiberfuse.formats.block_pattern import AnyPattern, BlockPattern
from fiberfuse.formats.keys import Array, Word, index_dtype, ranks, run_starts
from fiberfuse.formats.pattern import CoordinatePattern, Pattern
from fiberfuse.formats.stretches import concatenate, stretches, take
from fiberfuse.kernels.index.runs import spans

FEWEST_GROUPS = 24  # that a sample must hold
# Its multiples cover a range evenly, and fall in with no period of a pattern.
GOLDEN_RATIO = 0.6180339887498949
_SEARCH_COST = 16  # entries that could be written in the time of one binary search


def _parents(pos: Array, children: Array) -> Array:
    """Only the stretch of the level that the children span is read."""
    if not len(children):
        return children
    low, high = int(children.min()), int(children.max())
    if _SEARCH_COST * len(children) < high - low:
        return np.searchsorted(pos, children.astype(pos.dtype), "right") - 1
    first, last = np.searchsorted(pos, np.array([low, high], pos.dtype), "right") - 1
    sizes = np.diff(pos[first : last + 2].clip(low, high + 1))
    parents = np.arange(first, last + 1, dtype=index_dtype(len(pos)))
    return np.repeat(parents, sizes).take(children - low)


class Keyed(Protocol):
    """Any pattern, packed or not."""

    shape: tuple[int, ...]
    ndim: int

    @property
    def nnz(self) -> int: ...

    def keys(self, weights: Sequence[int]) -> Array: ...


def stretch_keys(
    pattern: Keyed, weights: Sequence[Sequence[int]]
) -> Callable[[slice], tuple[Array, ...]]:
    """Gives a stretch of the `keys` under each list of weights. Blocks never hold them all."""
    if isinstance(pattern, BlockPattern):
        sums = [pattern.key_sums(each) for each in weights]
        return lambda part: tuple([each.of(part) for each in sums])
    keys = [pattern.keys(each) for each in weights]
    return lambda part: tuple([each[part] for each in keys])


def _block_columns(pattern: BlockPattern, positions: Array) -> Iterator[tuple[int, Array]]:
    blocks = np.searchsorted(pattern.offsets, positions, "right") - 1
    rest = positions - pattern.offsets.take(blocks)
    for mode in reversed(pattern.mode_order):
        sectors, numbers = pattern.sectors[mode], pattern.grid[mode].take(blocks)
        rest, places = np.divmod(rest, sectors.sizes.take(numbers))
        yield mode, sectors.coordinates(places + sectors.starts.take(numbers))


def columns_at(pattern: AnyPattern, positions: Array, modes: Collection[int]) -> dict[int, Array]:
    """The coordinates of some entries on some modes, by mode, as 32-bit or 64-bit integers."""
    stored = pattern.mode_order
    if isinstance(pattern, BlockPattern):
        return {m: column for m, column in _block_columns(pattern, positions) if m in modes}
    if isinstance(pattern, CoordinatePattern):
        return {m: pattern.coords[m].take(positions) for m in reversed(stored) if m in modes}
    columns = {}
    top = min((depth for depth, mode in enumerate(stored) if mode in modes), default=len(stored))
    for depth in range(len(stored) - 1, top - 1, -1):
        pos, crd = pattern.levels[depth]
        if pos is None or crd is None:
            positions, column = np.divmod(positions, pattern.shape[stored[depth]])
        else:
            column = crd.take(positions)
            if depth > top:
                positions = _parents(pos, positions)
        if stored[depth] in modes:
            columns[stored[depth]] = column
    return columns


def entries_at(pattern: Pattern, modes: tuple[int, ...], sought: Sequence[Word]) -> Array:
    """The position of each key that packs those modes, or -1."""
    stored, count = pattern.words(modes), len(sought[0])
    if len(stored) == 1 and pattern.mode_order == modes and pattern.nnz:
        entries = np.empty(count, index_dtype(pattern.nnz))
        for part in stretches(count):
            places = stored[0].searchsorted(sought[0][part])
            found = stored[0].take(places, mode="clip") == sought[0][part]
            entries[part] = np.where(found, places, -1)
        return entries
    pairs = zip(sought, stored, strict=True)
    union, places = ranks([concatenate(pair) for pair in pairs], [pattern.shape[m] for m in modes])
    entries = np.full(len(union[0]), -1, places.dtype)
    entries[places[count:]] = np.arange(pattern.nnz)
    return take(entries, places[:count])


def coordinates_at(cut: range | Array, places: Array) -> Array:
    return cut.start + cut.step * places if isinstance(cut, range) else cut.take(places)


def places_in(cut: range, column: Array) -> tuple[Array, Array]:
    """Each coordinate's place in the range, and whether it has one."""
    places = np.subtract(column, cut.start, dtype=np.int64)
    if cut.step != 1:
        places, remainder = np.divmod(places, cut.step)
        places[remainder != 0] = -1
    return places, places.view(np.uint64) < len(cut)


def is_among(wanted: range | Array, coordinates: Array) -> Array:
    """Flags. An array of `wanted` coordinates must rise."""
    flags: Array
    if not len(wanted):
        flags = np.zeros(len(coordinates), bool)
    elif len(wanted) == 1:
        flags = coordinates == int(wanted[0])
    elif isinstance(wanted, range):
        low, high = sorted([wanted[0], wanted[-1]])
        flags = (low <= coordinates) & (coordinates <= high)
        if (step := abs(wanted.step)) != 1:
            flags &= coordinates % np.int64(step) == low % step
    elif wanted[-1] - wanted[0] < 4 * len(coordinates):
        flags = np.isin(coordinates.astype(np.int64), wanted, kind="table")
    else:
        flags = wanted.take(wanted.searchsorted(coordinates), mode="clip") == coordinates
    return flags


def sampled_column(pattern: Pattern, mode: int, count: int) -> Array:
    """The coordinates on one mode of at least `count` evenly spaced entries, or else of all."""
    # An odd step falls in with few periods of a regular pattern.
    positions = np.arange(0, pattern.nnz, max(pattern.nnz // count - 1, 0) | 1)
    return columns_at(pattern, positions, [mode])[mode]


def node_count(pattern: Pattern, depth: int) -> int:
    """In the last of the first `depth` levels."""
    count = 1
    for level, mode in zip(pattern.levels[:depth], pattern.mode_order, strict=False):
        count = count * pattern.shape[mode] if level.crd is None else len(level.crd)
    return count


def under_some_nodes(pattern: Pattern, depth: int, share: float) -> Array:
    """The entries below a share of the nodes that `node_count` counts; none if those are too few.

    There is one node from each of some equal stretches.
    """
    count, share = node_count(pattern, depth), min(share, 1.0)
    if count * share < FEWEST_GROUPS:
        return np.arange(0)
    parts = np.arange(int(count * share))
    chosen = ((parts + parts * GOLDEN_RATIO % 1) / share).astype(np.int64)
    return entries_under(pattern, depth, chosen[run_starts([chosen])])


def entries_under(pattern: Pattern, depth: int, nodes: Array) -> Array:
    """`nodes` are in the last of the first `depth` levels."""
    bounds = np.array([nodes, nodes + 1])
    for level, mode in zip(pattern.levels[depth:], pattern.mode_order[depth:], strict=True):
        bounds = (
            bounds * pattern.shape[mode]
            if level.pos is None
            else level.pos[bounds].astype(np.int64)
        )
    return spans(bounds[0], bounds[1] - bounds[0])
