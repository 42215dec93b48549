"""The least tile of each orbit, sorted into kinds whose rows of the sources have one pattern."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fiberfuse.formats.keys import Array
from fiberfuse.formats.packing import tied_alike
from fiberfuse.formats.sectors import Sectors
from fiberfuse.formats.stretches import stretches
from fiberfuse.kernels.index.runs import starts_of
from fiberfuse.tiling.choice import Tiling


class Tiles(NamedTuple):
    """Tile t has the coordinates `points[:, t]`, and counts `weights[t]` times.

    Those of kind k run from `bounds[k]` to `bounds[k + 1]`.
    """

    points: Array
    weights: Array
    bounds: Array

    @property
    def examples(self) -> Array:
        """The points of one tile of each kind."""
        return self.points.take(self.bounds[:-1], axis=1)

    def between(self, start: int, stop: int) -> Tiles:
        bounds = np.unique(self.bounds.clip(start, stop)) - start
        return Tiles(self.points[:, start:stop], self.weights[start:stop], bounds)


def tiles_of(tiling: Tiling) -> Tiles:
    """Tiles are of one kind if their coordinates lie in the same sectors."""
    sectors = [Sectors.of_sizes([extent]) for extent in tiling.extents]
    for source, slots in tiling.programs.parts:
        if blocks := tiling.sources[source].blocks:
            for slot, own in zip(slots, blocks.sectors, strict=False):
                sectors[slot] = sectors[slot].meet(own)
    sectors = tied_alike(sectors, tiling.symmetry)
    # By their places among the sectors' members, the least tiles of one kind's orbits are one kind.
    kept, sizes = [], []
    for some in stretches(math.prod(tiling.extents)):
        places = np.array(np.unravel_index(np.arange(some.start, some.stop), tiling.extents))
        least = tiling.symmetry.least(places)
        is_least = (least.coords == places).all(axis=0)
        kept.append(places[:, is_least])
        sizes.append(least.orbit_sizes[is_least])
    points = np.array([x.coordinates(row) for x, row in zip(sectors, np.hstack(kept), strict=True)])
    grid = [x.locate(row)[0] for x, row in zip(sectors, points, strict=True)]
    kinds = np.ravel_multi_index(grid, [x.count for x in sectors])
    order, counts = np.argsort(kinds, kind="stable"), np.unique(kinds, return_counts=True)[1]
    return Tiles(points.take(order, axis=1), np.hstack(sizes).take(order), starts_of(counts))
