"""What symmetry spares a tensor of blocks and a product of two: one block of each orbit will do."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from fiberfuse.estimation.diagrams import Vertex, diagram_of
from fiberfuse.expression.program import Indices
from fiberfuse.formats.block_pattern import BlockPattern, cell_count
from fiberfuse.formats.inclusions import Inclusion
from fiberfuse.formats.keys import Array
from fiberfuse.formats.packed_blocks import MOST_TILES, least_blocks
from fiberfuse.formats.packing import tied_alike
from fiberfuse.formats.sectors import Sectors
from fiberfuse.formats.symmetry import Axes, Symmetry

FEW_VALUES = 2**22  # a tensor may hold so many copies, for the sake of larger blocks
_MOST_COPIES = 1.5  # otherwise, for each unique value
_SLACK = 1.5  # so that tiles of about that length stay whole
_HALVES_INTENSITY = 8  # multiplies for each entry, which pay for two more passes over them


def halved(sectors: Sequence[Sectors], modes: Collection[int], times: int) -> list[Sectors]:
    """No sector of those modes is much longer than their extent, halved so many times."""
    return [
        own.tiled(max(int(_SLACK * own.extent / 2**times), 1)) if times and mode in modes else own
        for mode, own in enumerate(sectors)
    ]


def moved_modes(symmetry: Symmetry) -> set[int]:
    ties = symmetry.ties
    return {mode for mode, first in enumerate(ties) if ties.count(first) > 1}


def least_of(pattern: BlockPattern, symmetry: Symmetry) -> Array:
    """Which blocks are the least of their orbits."""
    least = least_blocks(pattern, symmetry, range(pattern.ndim))
    is_least: Array = (least.coords == pattern.grid).all(axis=0)
    return is_least


def folded(pattern: BlockPattern, symmetry: Symmetry | None) -> tuple[BlockPattern, BlockPattern]:
    """All blocks as a symmetric tensor is held, and those that have values of their own.

    A block that is its own image holds copies, so the blocks of a large tensor are cut smaller.
    """
    if not symmetry:
        return pattern, pattern
    sectors, modes, times = tied_alike(pattern.sectors, symmetry), moved_modes(symmetry), 0
    enough = max(
        FEW_VALUES, _MOST_COPIES * cell_count(pattern.sectors, pattern.grid) / symmetry.order
    )
    tiling = Inclusion(pattern, sectors)
    while True:
        whole = tiling.whole()[0]
        kept = BlockPattern(whole.sectors, whole.grid[:, least_of(whole, symmetry)])
        if cell_count(kept.sectors, kept.grid) <= enough:
            return whole, kept
        while tiling.most_blocks() == whole.count and 2**times < max(pattern.shape):
            times += 1
            tiling = Inclusion(pattern, halved(sectors, modes, times))
        if not whole.count < tiling.most_blocks() <= MOST_TILES:
            return whole, kept


class StepSymmetry(NamedTuple):
    """`group` acts on the rows, the columns and the sums of a product, in that order.

    The rows are all kept indices of the left factor. With `halves`, an element that moves all three
    is split: each factor is the sum of an even and an odd part under its action on the sums.
    """

    rows: Indices
    columns: Indices
    sums: Indices
    group: Symmetry
    left: Symmetry | None  # the whole group of that factor
    halves: tuple[Axes, int, int] | None = None  # with its sign on the left and on the right

    @property
    def indices(self) -> Indices:
        return self.rows + self.columns + self.sums

    @property
    def saving(self) -> int:
        return self.group.order * (2 if self.halves else 1)

    def restrictions(self) -> list[tuple[Indices, Symmetry]]:
        """Each of the three need only run over the orbits of what leaves the earlier ones alone."""
        found, start = [], 0
        for indices in (self.rows, self.columns, self.sums):
            left = self.group.keeping([min(mode, start) for mode in range(self.group.ndim)])
            found.append((indices, left.on(range(start, start + len(indices)), signed=False)))
            start += len(indices)
        return found

    @property
    def result(self) -> Symmetry:
        return self.group.on(range(len(self.rows + self.columns)))


def step_symmetry(
    left: Vertex, right: Vertex, kept: Collection[str], intensity: float
) -> StepSymmetry | None:
    """`intensity` is the whole product's multiplies for each entry that it reads or writes."""
    if not (left.symmetry or right.symmetry):
        return None
    diagram = diagram_of([left._replace(tensor=0), right._replace(tensor=1)], kept)
    if not diagram.group:
        return None
    rows = tuple([index for index in left.indices if index in kept])
    columns = tuple([index for index in right.indices if index in kept and index not in rows])
    sums = tuple([index for index in left.indices if index not in kept])
    group = diagram.group.on([diagram.indices.index(index) for index in rows + columns + sums])
    step = StepSymmetry(rows, columns, sums, group, left.symmetry)
    is_matrix_product = len(columns + sums) == len(right.indices)
    if group.order == 2 and is_matrix_product and intensity > _HALVES_INTENSITY:
        ((axes, _),) = group.generators
        image = {index: step.indices[axis] for index, axis in zip(step.indices, axes, strict=True)}
        if all(any(image[index] != index for index in some) for some in step[:3]):
            assert left.symmetry is not None and right.symmetry is not None
            ours = left.symmetry.sign_of([left.indices.index(image[i]) for i in left.indices])
            theirs = right.symmetry.sign_of([right.indices.index(image[i]) for i in right.indices])
            return step._replace(halves=(axes, ours, theirs))
    return step


def orbit_weights(pattern: BlockPattern, modes: Sequence[int], symmetry: Symmetry) -> Array:
    """For each block, the size of its orbit on some modes if it is the least there, or else 0."""
    grid = pattern.grid[list(modes)]
    least = symmetry.least(grid)
    return np.where((least.coords == grid).all(axis=0), least.orbit_sizes, 0)
