"""A product of symmetric blocks, on one block for each orbit of its rows, columns and sums."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fiberfuse.estimation import costs
from fiberfuse.estimation.folding import (
    StepSymmetry,
    halved,
    least_of,
    moved_modes,
    orbit_weights,
)
from fiberfuse.estimation.grids import GridJoin, join_grids
from fiberfuse.expression.program import Indices
from fiberfuse.formats.block_pattern import BlockPattern
from fiberfuse.formats.inclusions import Inclusion, find_blocks_in
from fiberfuse.formats.keys import Array
from fiberfuse.formats.packed_blocks import MOST_TILES
from fiberfuse.formats.packing import tied_alike
from fiberfuse.formats.sectors import Sectors
from fiberfuse.formats.symmetry import Symmetry, generated
from fiberfuse.methods.block_products import BlockProduct
from fiberfuse.recording.blocked import add_where_stored, part_of, zeros_on
from fiberfuse.recording.folded import unfolded
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.stored import Blocked

_TILING_SETUP = 1e6  # nanoseconds, for trying smaller tiles
_TILE_SETUP, _PAIR_SETUP = 1500.0, 150.0


class _Side(NamedTuple):
    """The tiles of a factor that are multiplied, and how many sums each stands for."""

    inclusion: Inclusion
    tiles: BlockPattern
    holders: Array
    weights: Array


class _Tiling(NamedTuple):
    sectors: dict[str, Sectors]
    sides: list[_Side]
    join: GridJoin
    cost: float


class OrbitProduct:
    """As a `BlockProduct`, whose result has the cells of `whole`."""

    def __init__(
        self, products: Sequence[BlockProduct], steps: Sequence[StepSymmetry], whole: BlockPattern
    ) -> None:
        self.products, self.steps, self.whole = products, steps, whole
        self.cost = sum(product.cost for product in products)
        self.multiplies = sum(product.multiplies for product in products)
        self.is_accurate = all(product.is_accurate for product in products)

    def record(self) -> Blocked:
        parts, recorder = [], self.products[0].recorder
        recorder.weighs = True
        for product, step in zip(self.products, self.steps, strict=True):
            indices, kept = product.indices, step.rows + step.columns
            symmetry = step.result.on([kept.index(index) for index in indices])
            order = [indices.index(index) for index in kept]
            parts.append(unfolded(product.record(), self.whole, symmetry, order))
        if len(parts) == 1:
            return parts[0]
        total = zeros_on(recorder, self.whole, parts[0].indices)
        for part in parts:
            add_where_stored(recorder, total, part)
        recorder.find_nan(total.buffer)  # which the halves would make of an infinity
        return total


def repays_orbits(recorder: Recorder, spared: float) -> bool:
    return spared >= 2 * _TILING_SETUP * recorder.job.planning_share


def orbit_product(
    recorder: Recorder,
    factors: Sequence[Blocked],
    step: StepSymmetry,
    result: BlockPattern,
    indices: Indices,
) -> OrbitProduct | None:
    """The factors are the step's left and right. None if the tiles would be too many."""
    halves = _halves_of(recorder, factors, step)
    steps = [own for own, _ in halves] or [step]
    tiling = _best_tiling(recorder, factors, steps[0], result, indices, len(steps))
    if tiling is None:
        return None
    tiled = [
        part_of(recorder, tensor, side.inclusion, (side.tiles, side.holders), tensor.indices)
        for tensor, side in zip(factors, tiling.sides, strict=True)
    ]
    turns = _turn(step, tiled[0]) if halves else None, None
    pairs = [[*map(partial(_half, recorder, step), tiled, factors, x, turns)] for _, x in halves]
    weights = np.minimum(tiling.sides[1].weights, 1 if recorder.job.dtype == bool else np.inf)
    products = [
        BlockProduct(recorder, (left, right.scaled(weights.astype(np.int64))), tiling.join, indices)
        for left, right in pairs or [tiled]
    ]
    whole = Inclusion(result, [tiling.sectors[index] for index in indices]).whole()[0]
    return OrbitProduct(products, steps, whole)


def _best_tiling(
    recorder: Recorder,
    factors: Sequence[Blocked],
    step: StepSymmetry,
    result: BlockPattern,
    indices: Indices,
    parts: int,
) -> _Tiling | None:
    """A tile that is its own image is multiplied in full, so sectors are halved while that pays."""
    met = dict(zip(indices, result.sectors, strict=True))
    for tensor in factors:
        for index, own in zip(tensor.indices, tensor.pattern.sectors, strict=True):
            met[index] = met.get(index, own).meet(own)
    coarse = tied_alike([met[index] for index in step.indices], step.group)
    restrictions = [(some, symmetry) for some, symmetry in step.restrictions() if symmetry]
    restricted = {some[mode] for some, symmetry in restrictions for mode in moved_modes(symmetry)}
    ties = step.group.ties
    firsts = {ties[step.indices.index(index)] for index in restricted}
    modes = [mode for mode, first in enumerate(ties) if first in firsts]
    setup, best = recorder.job.planning_share, None
    for times in range(6):
        finer = halved(coarse, modes, times)
        sectors = dict(zip(step.indices, finer, strict=True))
        if best and all(x.count == best.sectors[index].count for index, x in sectors.items()):
            continue
        inclusions = [Inclusion(x.pattern, [sectors[i] for i in x.indices]) for x in factors]
        whole = Inclusion(result, [sectors[index] for index in indices])
        blocks = sum(inclusion.most_blocks() for inclusion in (*inclusions, whole))
        if blocks > MOST_TILES * (1 if best else 8):
            break
        sides = []
        for tensor, inclusion in zip(factors, inclusions, strict=True):
            tiles, holders = inclusion.whole()
            weights = np.ones(tiles.count, np.int64)
            for some, symmetry in restrictions:
                if {*some} <= {*tensor.indices}:
                    sizes = orbit_weights(tiles, [*map(tensor.indices.index, some)], symmetry)
                    weights *= sizes if some is step.sums else sizes > 0
            tiles = BlockPattern(tiles.sectors, tiles.grid[:, weights > 0])
            sides.append(_Side(inclusion, tiles, holders[weights > 0], weights[weights > 0]))
        join = join_grids(sides[0].tiles, factors[0].indices, sides[1].tiles, factors[1].indices)
        if join is None:
            break
        work = parts * join.multiplies * costs.BLAS_MULTIPLY
        cost = work + parts * setup * join.pair_count * _PAIR_SETUP
        cost += blocks * (costs.BOX + setup * _TILE_SETUP)
        cost += parts * costs.BOX_ROW * sum(_rows(side.tiles) for side in sides)
        if best and cost >= best.cost:
            break
        best = _Tiling(sectors, sides, join, cost)
        if work / 4 < setup * _TILING_SETUP + blocks * costs.BOX:
            break
    return best


def _rows(tiles: BlockPattern) -> float:
    return float((np.diff(tiles.offsets) / tiles.sizes.max(axis=0, initial=1)).sum())


def _halves_of(
    recorder: Recorder, factors: Sequence[Blocked], step: StepSymmetry
) -> list[tuple[StepSymmetry, list[tuple[Indices, int]]]]:
    """For the even and the odd half: its symmetry, and each factor's mirror image with a sign."""
    if not (step.halves and recorder.job.blas and recorder.job.padding):
        return []
    (axes, left, right), names = step.halves, step.indices
    on_rows, on_columns, on_sums = (
        tuple([axis if names[mode] in some else mode for mode, axis in enumerate(axes)])
        for some in step[:3]
    )
    image = {index: names[axis] for index, axis in zip(names, on_sums, strict=True)}
    mirrors = [tuple(map(image.__getitem__, tensor.indices)) for tensor in factors]
    if not all(map(_has_the_same_cells, factors, mirrors)):
        return []
    halves = []
    for sign in (1, -1):
        generators = (on_rows, sign * left), (on_columns, sign * right), (on_sums, 1)
        own = step._replace(group=generated(len(names), generators), halves=None)
        halves.append((own, [(mirror, sign) for mirror in mirrors]))
    return halves


def _has_the_same_cells(tensor: Blocked, mirror: Indices) -> bool:
    pattern, axes = tensor.pattern, [tensor.indices.index(index) for index in mirror]
    if not all(
        own.equals(pattern.sectors[a]) for own, a in zip(pattern.sectors, axes, strict=True)
    ):
        return False
    return bool(find_blocks_in(pattern, pattern.grid[axes]).min() >= 0)


def _turn(step: StepSymmetry, tiles: Blocked) -> Symmetry | None:
    """An exchange of the left factor's rows with its sums, under which its halves and its tiles are
    symmetric matrices. Real integrals with four virtual indices have one."""
    assert step.halves is not None and step.left is not None
    (axes, sign, _), names, pattern = step.halves, tiles.indices, tiles.pattern
    if sign < 0 or len(step.rows) != len(step.sums):
        return None
    partner = dict(zip(step.rows + step.sums, step.sums + step.rows, strict=True))
    mirror = {index: step.indices[axis] for index, axis in zip(step.indices, axes, strict=True)}
    turned = tuple([partner[index] for index in names])
    turn = tuple(map(names.index, turned))
    commutes = all(mirror[partner[index]] == partner[mirror[index]] for index in names)
    if commutes and step.left.sign_of(turn) > 0 and _has_the_same_cells(tiles, turned):
        return generated(pattern.ndim, ((turn, 1),))
    return None


def _half(
    recorder: Recorder,
    step: StepSymmetry,
    tiles: Blocked,
    whole: Blocked,
    mirror: tuple[Indices, int],
    turn: Symmetry | None,
) -> Blocked:
    """Its modes lie in the order of the step's, so that each tile is a matrix."""
    pattern, indices = tiles.pattern, tiles.indices
    order = tuple([indices.index(index) for index in step.indices if index in indices])
    grid = pattern.grid[:, least_of(pattern, turn)] if turn else pattern.grid
    half = zeros_on(recorder, BlockPattern(pattern.sectors, grid, order), indices)
    image = whole._replace(indices=mirror[0]).transposed(indices)
    add_where_stored(recorder, half, tiles, 0.5)
    add_where_stored(recorder, half, image, 0.5 * mirror[1])
    return unfolded(half, pattern, turn)
