"""Giving a lowered nest its factors: their levels as the loops want them, and their values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fiberfuse.estimation.trees import Tree
from fiberfuse.formats.keys import Array
from fiberfuse.formats.pattern import Level, Pattern
from fiberfuse.formats.stretches import take
from fiberfuse.kernels.nest.spec import NestSpec
from fiberfuse.methods.nest.long_sums import Sums
from fiberfuse.methods.nest.views import Octets, View, build_view
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.stored import Dense, Sparse, Stored


class Input(NamedTuple):
    """A stored factor, with an item for each of its levels. The nest numbers compressed ones."""

    tree: Tree
    groups: tuple[tuple[int, ...], ...]  # of modes
    dense: tuple[bool, ...]
    numbers: tuple[int | None, ...]
    extents: tuple[int, ...]
    leads: bool  # its first level is the loop that threads share out
    octets: Octets | None


class Lowered(NamedTuple):
    """`outer_extent` is that of the loop that threads share out, or 0 if there is none."""

    spec: NestSpec
    inputs: tuple[Input, ...]
    outer_extent: int
    scatters: bool  # the result comes from a leaf that can do without its workspace's flags
    sums: tuple[Sums, ...]  # of each workspace


class Bound(NamedTuple):
    """`weighing` has the levels and their extents for the largest factor that leads."""

    buffers: tuple[int, ...]
    levels: list[Level | None]
    weighing: tuple[tuple[Level, ...], tuple[int, ...]]
    padding: list[Array]  # that the leaves hold


def view_of(
    recorder: Recorder,
    pattern: Pattern,
    groups: tuple[tuple[int, ...], ...],
    dense: tuple[bool, ...],
) -> View:
    key = pattern, groups, dense
    if key not in recorder.views:
        recorder.views[key] = build_view(
            pattern.lasting() if recorder.keeps else pattern, groups, dense
        )
    view: View = recorder.views[key]
    return view


def _bound(
    lowered: Lowered, views: Sequence[tuple[View, int] | None], buffers: Sequence[int] = ()
) -> Bound:
    """Each sparse factor's view comes with its number of entries."""
    levels: list[Level | None] = [None] * len(lowered.spec.levels)
    weighing: tuple[tuple[Level, ...], tuple[int, ...]] = (), ()
    padding, heaviest = [], 0
    for given, found in zip(lowered.inputs, views, strict=True):
        if found is None:
            continue
        view, nnz = found
        for number, level in zip(given.numbers, view.levels, strict=True):
            if number is not None:
                levels[number] = level
        if given.octets is not None:
            padding.append(given.octets.present)
        if given.leads and nnz > heaviest:
            weighing, heaviest = (view.levels, given.extents), nnz
    return Bound(tuple(buffers), levels, weighing, padding)


def bound_in_order(
    lowered: Lowered, patterns: Sequence[Pattern | None], values: Sequence[Array]
) -> tuple[Bound, list[Array]]:
    """Without a recorder: with the values as the nest reads them. Arrays have no pattern."""
    views: list[tuple[View, int] | None] = [None] * len(patterns)
    ordered = [*values]
    for number, pattern in enumerate(patterns):
        if pattern is not None:
            given = lowered.inputs[number]
            view = build_view(pattern, given.groups, given.dense)
            views[number] = view, pattern.nnz
            if view.order is not None:
                ordered[number] = take(values[number], view.order)
    return _bound(lowered, views), ordered


def bind(recorder: Recorder, lowered: Lowered, tensors: Mapping[Tree, Stored]) -> Bound:
    """Any reordering of the factors' values is recorded on the way."""
    buffers: list[int] = []
    views: list[tuple[View, int] | None] = []
    for tree, groups, dense, *_, octets in lowered.inputs:
        source = tensors[tree]
        if isinstance(source, Dense):
            buffers.append(source.buffer)
            views.append(None)
            continue
        assert isinstance(source, Sparse)  # a nest does not read blocks
        view = view_of(recorder, source.pattern, groups, dense)
        buffer, origins = source.buffer, source.located(view.order)
        if octets is not None:
            view, buffer = octets.view, recorder.zeros(len(octets.present))
            recorder.move(buffer, octets.places, source.buffer, origins, source.nnz)
        elif origins is not None:
            buffer = recorder.gathered(buffer, origins, source.nnz)
        buffers.append(buffer)
        views.append((view, source.nnz))
    return _bound(lowered, views, buffers)
