"""The tiles in rounds. All rounds of a series have the same patterns, and so one recording."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fiberfuse.formats.keys import Array
from fiberfuse.formats.packing import tied_alike
from fiberfuse.formats.positions import spans
from fiberfuse.formats.sectors import Sectors, starts_of
from fiberfuse.tiling.choice import CACHED_VALUES, Tiling

_STEP_SETUP, _STEP_CALL = 1.5e6, 5e3  # nanoseconds for each term of the tiles' program
_UNCACHED = 1.3  # how much longer a round takes that outgrows the caches


class Series(NamedTuple):
    """`points[r, s, t]` is coordinate s of tile t in round r, which counts `weights[r, t]` times.

    A round has `runs[c]` tiles of the c-th kind. To fill it up, tiles are repeated, and the copies
    share their weight.
    """

    points: Array
    weights: Array
    runs: Array


def series_of(tiling: Tiling) -> list[Series]:
    """Tiles are of one kind if their coordinates lie in the same sectors."""
    sectors = [Sectors.of_sizes([extent]) for extent in tiling.extents]
    for source, slots in tiling.programs.parts:
        if blocks := tiling.sources[source].blocks:
            for slot, own in zip(slots, blocks.sectors, strict=False):
                sectors[slot] = sectors[slot].meet(own)
    sectors = tied_alike(sectors, tiling.symmetry)
    # By their places among the sectors' members, the least tiles of one kind's orbits are one kind.
    places = np.indices(tiling.extents).reshape(len(sectors), -1)
    least = tiling.symmetry.least(places)
    is_least = (least.coords == places).all(axis=0)
    points = np.array(
        [x.coordinates(row[is_least]) for x, row in zip(sectors, places, strict=True)]
    )
    weights = least.orbit_sizes[is_least]
    grid = [x.locate(row)[0] for x, row in zip(sectors, points, strict=True)]
    kinds = np.unique(np.ravel_multi_index(grid, [x.count for x in sectors]), return_inverse=True)[
        1
    ]
    counts, by_kind = np.bincount(kinds), np.argsort(kinds, kind="stable")
    starts, series = starts_of(counts), []
    for chosen, rounds in _cheapest_parting(tiling, counts):
        runs = -(-counts.take(chosen) // rounds)
        within = spans(np.zeros_like(runs), runs) + np.arange(rounds)[:, None] * np.repeat(
            runs, runs
        )
        within %= np.repeat(counts.take(chosen), runs)
        tiles = by_kind.take(np.repeat(starts.take(chosen), runs) + within)
        shares = weights.take(tiles) / np.bincount(tiles.ravel()).take(tiles)
        series.append(Series(points[:, tiles].swapaxes(0, 1), shares, runs))
    return series


def _cheapest_parting(tiling: Tiling, counts: Array) -> Sequence[tuple[Array, int]]:
    """Kinds of about as many tiles share a series. Each comes with its number of rounds."""
    steps = sum(len(statement.terms) for statement in tiling.programs.tile.statements)
    order, most, found = np.argsort(-counts, kind="stable"), tiling.most_tiles, []
    fewest = -(-len(counts) // most)
    for parts in {min(math.ceil(fewest * 1.5**n), len(counts)) for n in range(12)}:
        total, parting = parts * steps * _STEP_SETUP, []
        for chosen in np.array_split(order, parts):
            rounds = np.unique(np.geomspace(1, counts[chosen[0]], 200).round().astype(np.int64))
            tiles = (-(-counts.take(chosen)[:, None] // rounds)).sum(axis=0)
            slow = np.where(tiles * tiling.values > CACHED_VALUES, _UNCACHED, 1)
            each = rounds * (tiles * tiling.cost * slow + steps * _STEP_CALL)
            best = int(np.where(tiles <= most, each, np.inf).argmin())
            total += each[best]
            parting.append((chosen, int(rounds[best])))
        found.append((total, parts, parting))
    return min(found)[2]
