"""Copies of the part of a tensor that a subscript selects."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fiberfuse.formats.assembly import assemble, convert
from fiberfuse.formats.block_entries import stored_entries
from fiberfuse.formats.block_pattern import AnyContent, AnyPattern, BlockContent, BlockPattern
from fiberfuse.formats.block_shapes import cut, outer_part
from fiberfuse.formats.keys import Array, pack, ranks, sort_words, unpack
from fiberfuse.formats.layouts import Layout, layout_of
from fiberfuse.formats.limits import require_memory
from fiberfuse.formats.pattern import DENSE, Content, Level, Pattern, compressed
from fiberfuse.formats.positions import columns_at, coordinates_at
from fiberfuse.formats.stretches import concatenate, copied, select, stretches, take
from fiberfuse.formats.subscripts import Gather, Selection
from fiberfuse.formats.walks import (
    Nodes,
    Reordering,
    as_array,
    best_order,
    children,
    positions_among,
    walk,
)
from fiberfuse.kernels.index.runs import spans

_ENTRIES_PER_CHUNK = 4096
_FEW_ENTRIES = 1024  # all of whose coordinates are expanded sooner than some are traced


class _Matches(NamedTuple):
    """Entry k is at the gather's cells `cells[firsts[k] : firsts[k] + counts[k]]`."""

    cells: Array
    firsts: Array
    counts: Array


class Found(NamedTuple):
    """The selected entries, each once: their positions, and their coordinates by mode."""

    positions: Array
    columns: list[Array]
    matches: list[_Matches]


def _candidates(pattern: AnyPattern, selection: Selection) -> tuple[Array, list[Array]]:
    """The positions and coordinates of the entries that are wanted on each mode by itself."""
    origins: Array | None
    if not isinstance(pattern, BlockPattern):
        source, origins = best_order(pattern, selection.wanted)
    elif found := cut(pattern, selection.wanted):
        return found[1].of(), list(map(coordinates_at, selection.wanted, found[0].coords))
    else:
        source, origins = stored_entries(pattern)
    nodes = walk(source, selection.wanted) if all(selection.shape) else range(0)
    positions = as_array(nodes)
    return positions if origins is None else take(origins, positions), _coordinates(source, nodes)


def find(pattern: AnyPattern, selection: Selection) -> Found:
    positions, columns = _candidates(pattern, selection)
    matches = [_matches(gather, columns, pattern.shape) for gather in selection.gathers]
    if any(len(gather.modes) > 1 for gather in selection.gathers):
        kept = np.logical_and.reduce([match.counts > 0 for match in matches])
        positions, columns = select(positions, kept), [select(c, kept) for c in columns]
        matches = [_Matches(c, select(f, kept), select(n, kept)) for c, f, n in matches]
    return Found(positions, columns, matches)


def selected_positions(pattern: Pattern, selection: Selection) -> Array:
    """Those of `find`, without the coordinates where the walk alone decides."""
    if selection.gathers:
        return find(pattern, selection).positions
    return positions_among(pattern, selection.wanted)


def _coordinates(pattern: Pattern, nodes: Nodes) -> list[Array]:
    modes = range(pattern.ndim)
    if len(nodes) == pattern.nnz:
        return list(pattern.coords)
    if pattern.nnz <= _FEW_ENTRIES:
        return list(pattern.coords.take(as_array(nodes), axis=1))
    pieces = [columns_at(pattern, as_array(nodes[part]), modes) for part in stretches(len(nodes))]
    return [concatenate([p[mode] for p in pieces] or [np.empty(0, np.int64)]) for mode in modes]


def _matches(gather: Gather, columns: list[Array], shape: tuple[int, ...]) -> _Matches:
    extents, count = [shape[mode] for mode in gather.modes], len(gather.columns[0])
    both = [concatenate([c, columns[m]]) for m, c in zip(gather.modes, gather.columns, strict=True)]
    distinct, numbers = ranks(pack(both, extents, len(both[0])), extents)
    _, order = sort_words([numbers[:count].astype(np.int64)])
    counts = np.bincount(numbers[:count], minlength=len(distinct[0]))
    firsts, counts = (take(a, numbers[count:]) for a in (counts.cumsum() - counts, counts))
    return _Matches(np.arange(count) if order is None else order, firsts, counts)


def part(pattern: AnyPattern, data: Array, selection: Selection) -> AnyContent:
    layout = _layout_of_part(pattern, selection)
    if isinstance(pattern, BlockPattern):
        if blocks := _blocks_of_part(pattern, data, selection):
            return blocks
    elif branch := _rows(pattern, data, selection, layout) or _branch(
        best_order(pattern, selection.wanted), data, selection
    ):
        return branch if layout_of(branch[0]) == layout else convert(*branch, layout)
    positions, columns, matches = find(pattern, selection)
    by_axis = {}
    for mode, axis in selection.sliced.items():
        kept = selection.wanted[mode]
        assert isinstance(kept, range)
        by_axis[axis] = columns[mode]
        if (kept.start, kept.step) != (0, 1):
            by_axis[axis] = (columns[mode] - np.int64(kept.start)) // kept.step
    if matches:
        copies, cells = _repeated(matches, len(selection.shape))
        positions = take(positions, copies)
        by_axis = {axis: take(column, copies) for axis, column in by_axis.items()}
        for gather, numbers in zip(selection.gathers, cells, strict=True):
            rows = unpack([numbers], [selection.shape[axis] for axis in gather.axes])
            by_axis.update(zip(gather.axes, rows, strict=True))
    zeros = np.broadcast_to(np.int32(0), len(positions))
    columns = [by_axis.get(axis, zeros) for axis in range(len(selection.shape))]
    return assemble(selection.shape, layout, columns, take(data, positions))


def _blocks_of_part(
    pattern: BlockPattern, data: Array, selection: Selection
) -> BlockContent | None:
    """Blocks suffice where every axis of the part comes from one mode, and the other way round."""
    wanted, modes = list(selection.wanted), {axis: m for m, axis in selection.sliced.items()}
    for gather in selection.gathers:
        if len(gather.modes) > 1 or len(gather.axes) > 1:
            return None
        wanted[gather.modes[0]], modes[gather.axes[0]] = gather.columns[0], gather.modes[0]
    return outer_part(pattern, data, wanted, [modes.get(a) for a in range(len(selection.shape))])


def _repeated(matches: list[_Matches], ndim: int) -> tuple[Array, list[Array]]:
    """For each entry of the part: which found entry it copies, and its cell in each gather."""
    total = int(np.prod([match.counts for match in matches], axis=0, dtype=float).sum())
    require_memory(8 * (ndim + 2) * total, f"a selection of {total:,} entries")
    copies, cells = np.arange(len(matches[0].counts)), list[Array]()
    for match in matches:
        places, counts = take(match.firsts, copies), take(match.counts, copies)
        if counts.max(initial=0) > 1:
            places = spans(places, counts)
            copies, cells = copies.repeat(counts), [earlier.repeat(counts) for earlier in cells]
        cells.append(take(match.cells, places))
    return copies, cells


def _layout_of_part(pattern: AnyPattern, selection: Selection) -> Layout:
    """Axes are stored in the order of their modes. Only slices of all modes keep dense levels."""
    layout, ndim = layout_of(pattern), len(selection.shape)
    if ndim == len(selection.sliced) == pattern.ndim:
        return layout
    axes = {mode: [axis] for mode, axis in selection.sliced.items()}
    axes.update({gather.modes[0]: gather.axes for gather in selection.gathers})
    order = [axis for mode in pattern.mode_order for axis in axes.get(mode, ())]
    if layout.dense == (True, False) and ndim == 2 and axes.keys() == {0, 1}:
        return layout._replace(mode_order=tuple(order))  # rows or columns of CSR or CSC
    new = [axis for axis in range(ndim) if axis not in order]
    return Layout((*new, *order), (False,) * ndim, layout.coo, layout.blocks)


def _rows(pattern: Pattern, data: Array, selection: Selection, layout: Layout) -> Content | None:
    """The part, if a list picks among the first level and leaves the compressed ones below whole.

    Their fibers are then copied as they are, with no sort.
    """
    shape, wanted, sliced, gathers = selection
    if len(gathers) != 1 or len(shape) != pattern.ndim or pattern.ndim < 2 or not pattern.nnz:
        return None
    (top, *below), (modes, axes, (rows, *_)) = pattern.mode_order, gathers[0]
    if modes != [top] or len(axes) > 1 or any(pattern.dense[1:]) or not len(rows):
        return None
    if any(mode not in sliced or wanted[mode] != range(pattern.shape[mode]) for mode in below):
        return None
    (_, tops), *levels = pattern.levels
    nodes, present = rows, np.ones(len(rows), np.bool_)
    if tops is not None:
        nodes = tops.searchsorted(rows.clip(max=tops[-1]).astype(tops.dtype))
        present = take(tops, nodes) == rows
    built: list[Level] = []
    for pos, crd in levels:
        assert pos is not None and crd is not None
        firsts = take(pos, nodes).astype(np.int64)
        counts = take(pos, nodes + 1) - firsts
        if not built:
            counts *= present
            filled = np.flatnonzero(counts)
            built.append(
                DENSE if layout.dense[0] else compressed(np.array([0, len(filled)]), filled)
            )
            if not layout.dense[0]:
                firsts, counts = take(firsts, filled), take(counts, filled)
        ends = np.concatenate([[0], counts.cumsum()])
        require_memory(8 * (len(shape) + 2) * int(ends[-1]), f"a selection of {ends[-1]:,} entries")
        nodes = spans(firsts, counts)
        built.append(compressed(ends, take(crd, nodes)))
    order = (axes[0], *[sliced[mode] for mode in below])
    return Pattern(shape, order, tuple(built), len(nodes)), take(data, nodes)


def _branch(source: Reordering, data: Array, selection: Selection) -> Content | None:
    """The part, if it is all that lies below a run of siblings. Their levels need only a copy."""
    (pattern, origins), (shape, wanted, sliced, gathers) = source, selection
    top = pattern.ndim - len(sliced)
    modes = pattern.mode_order[top:]
    if gathers or len(shape) != len(sliced) or not pattern.nnz or not all(shape):
        return None
    for mode in modes:
        kept = wanted[mode]
        if mode not in sliced or not isinstance(kept, range) or kept.step != 1:
            return None
        if mode != modes[0] and len(kept) != pattern.shape[mode]:
            return None
    nodes: Nodes = range(1)
    levels = []
    for depth, (mode, level) in enumerate(zip(pattern.mode_order, pattern.levels, strict=True)):
        parents, (nodes, _) = nodes, children(level, pattern.shape[mode], nodes, wanted[mode])
        if not len(nodes):
            return None
        assert isinstance(nodes, range) and isinstance(parents, range)
        pos, crd = level
        if depth < top:
            continue
        if pos is None or crd is None:
            levels.append(DENSE)
        elif depth == top:
            first = int(wanted[mode][0])
            ends = np.array([0, len(nodes)])
            levels.append(compressed(ends, crd[nodes.start : nodes.stop] - first))
        else:
            ends = pos[parents.start : parents.stop + 1] - nodes.start
            levels.append(compressed(ends, copied(crd[nodes.start : nodes.stop])))
    run = slice(nodes[0], nodes[-1] + 1)
    values = copied(data[run]) if origins is None else take(data, origins[run])
    return Pattern(shape, tuple(sliced[m] for m in modes), tuple(levels), len(values)), values


def entries(coords: Array, data: Array) -> Iterator[tuple[tuple[int, ...], Any]]:
    for start in range(0, len(data), _ENTRIES_PER_CHUNK):
        chunk = slice(start, start + _ENTRIES_PER_CHUNK)
        yield from zip(map(tuple, coords[:, chunk].T.tolist()), data[chunk], strict=True)
