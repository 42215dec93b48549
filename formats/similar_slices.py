"""Grouping the coordinates of a mode whose slices nearly agree, as where some entries are 0."""

from collections.abc import Iterator

import numpy as np

from fiberfuse.formats.block_cover import Levels
from fiberfuse.formats.keys import Array, ranks
from fiberfuse.kernels.index.joins import connect
from fiberfuse.kernels.index.slices import sketch_slices

_EMPTY = np.iinfo(np.int64).max
_MOST_BUCKETS = 1024
_BAND = 8  # buckets, a byte of each, by which slices are sorted to bring similar ones together
_MOST_BANDS = 8
_SIMILARITIES = (0.6, 0.75, 0.875)  # Jaccard's; neighbours in a band of blocks have 1/2 or 2/3


def coarser_labels(levels: Levels, exact: list[Array]) -> Iterator[list[Array]]:
    """Ways to merge the classes of equal slices, which `exact` numbers from 0 on each level.

    The first joins slices that overlap at all. Under a conservation law only those of one charge
    do, however many entries are missing. The others ask for ever more similarity.
    """
    sketches = []
    for labels in exact:
        count = int(labels.max()) + 1
        buckets = min(max(1 << (levels.pattern.nnz // count).bit_length(), _BAND), _MOST_BUCKETS)
        sketches.append(np.full((count, buckets), _EMPTY))
    sketch_slices(levels.levels, exact, sketches)
    overlaps = [_overlapping(sketch) for sketch in sketches]
    if all((roots == np.arange(len(roots))).all() for roots in overlaps):
        return  # Slices that do not overlap are not similar either.
    yield [roots.take(own) for roots, own in zip(overlaps, exact, strict=True)]
    pairs = [_neighbours(sketch) for sketch in sketches]
    for least in _SIMILARITIES:
        merged = []
        for sketch, own, (ends, similarity) in zip(sketches, exact, pairs, strict=True):
            links = ends[similarity >= least]
            numbers = np.repeat(np.arange(len(links)), 2)
            merged.append(_components(len(sketch), links.ravel(), numbers).take(own))
        yield merged


def _components(count: int, nodes: Array, groups: Array) -> Array:
    roots = np.arange(count, dtype=np.int64)
    connect(roots, nodes, groups, int(groups.max(initial=0)) + 1)
    return roots


def _overlapping(sketch: Array) -> Array:
    cells = np.flatnonzero(sketch != _EMPTY)
    groups = ranks([sketch.ravel().take(cells)], [_EMPTY])[1]
    return _components(len(sketch), cells // sketch.shape[1], groups)


def _neighbours(sketch: Array) -> tuple[Array, Array]:
    """Pairs of rows that are worth comparing, and the share of their buckets that agree."""
    pairs, similarities = [], []
    for start in range(0, min(sketch.shape[1], _BAND * _MOST_BANDS), _BAND):
        # A hash's lowest bits chose its bucket.
        band = (sketch[:, start : start + _BAND] // _MOST_BUCKETS).astype(np.uint8)
        order = np.argsort(band.view(np.uint64).ravel(), kind="stable")
        rows = sketch.take(order, axis=0)
        unused = ((rows[1:] == _EMPTY) & (rows[:-1] == _EMPTY)).sum(axis=1)
        equal = (rows[1:] == rows[:-1]).sum(axis=1) - unused
        pairs.append(np.stack([order[:-1], order[1:]], axis=1))
        similarities.append(equal / np.maximum(sketch.shape[1] - unused, 1))
    return np.concatenate(pairs), np.concatenate(similarities)
