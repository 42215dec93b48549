"""Products and sums of block patterns. They are exact, and read the grids of blocks alone."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from fiberfuse.estimation.laws import in_common, together
from fiberfuse.estimation.summaries import Summary, laws_of, stored_share
from fiberfuse.expression.program import Indices
from fiberfuse.formats.block_pattern import BlockPattern
from fiberfuse.formats.inclusions import Inclusion, compact, distinct_blocks, numbered, positions_at
from fiberfuse.formats.keys import Array
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.sectors import Sectors
from fiberfuse.kernels.index.runs import matches
from fiberfuse.runtime.lazy import computed_once

_MOST_BLOCKS = 2**22  # and pairs of them; each takes some hundred bytes of index work
# Beyond a few pairs, entries are quicker unless each pair has some multiplies.
_FEW_PAIRS, _LEAST_MULTIPLIES = 2**14, 8
# A block for each entry takes a sector for each coordinate, and a table row in every product.
MOST_LIFTED_ENTRIES, _LONGEST_LIFTED_MODE = 2**14, 2**16


def volumes(pattern: BlockPattern, modes: Sequence[int] | None = None) -> Array:
    """Of each block on some modes, as floats, since a spec's may be too large for integers."""
    sizes = pattern.sizes if modes is None else pattern.sizes[list(modes)]
    cells: Array = sizes.prod(axis=0, dtype=np.float64)
    return cells


def one_block(shape: Sequence[int]) -> BlockPattern:
    """A dense array, which has no block if it has no cell."""
    sectors = [Sectors.of_sizes([extent]) for extent in shape]
    return BlockPattern(sectors, np.zeros((len(shape), int(all(shape))), np.int64))


def lifted(pattern: Pattern) -> BlockPattern | None:
    """A small sparse operator with each entry as a block, so that it scales whole blocks."""
    if pattern.nnz > MOST_LIFTED_ENTRIES or max(pattern.shape, default=0) > _LONGEST_LIFTED_MODE:
        return None
    return BlockPattern([Sectors(np.arange(n + 1)) for n in pattern.shape], pattern.coords)


def projected(pattern: BlockPattern, modes: Sequence[int]) -> BlockPattern:
    found = distinct_blocks([pattern.sectors[mode] for mode in modes], pattern.grid[list(modes)])[0]
    return Summary(found, pattern.laws.on(modes)) if isinstance(pattern, Summary) else found


class GridJoin:
    """The pairs of blocks that meet, once both patterns have the same sectors on each index.

    `left` and `right` have those sectors, and `holders` the given blocks that hold theirs.
    """

    def __init__(self, inclusions: Sequence[Inclusion], indices: Sequence[Indices]) -> None:
        self.inclusions, self.indices = inclusions, indices
        (self.left, self.right), self.holders = zip(*[x.whole() for x in inclusions], strict=True)
        shared = [index for index in indices[0] if index in indices[1]]
        modes = [[own.index(index) for index in shared] for own in indices]
        sectors = [self.left.sectors[mode] for mode in modes[0]]
        self.key_count, self.keys = numbered(
            sectors, self.left.grid[modes[0]], self.right.grid[modes[1]]
        )
        own = [mode for mode, index in enumerate(indices[1]) if index not in shared]

        def met(weights: Sequence[Array | None]) -> float:
            """Not a BLAS call, whose rounding could follow the number of threads."""
            sums = [
                np.bincount(k, w, self.key_count) for k, w in zip(self.keys, weights, strict=True)
            ]
            return float((sums[0] * sums[1]).sum())

        self.pair_count = met([None, None])
        self.multiplies = met([volumes(self.left), volumes(self.right, own)])

    @computed_once
    def pairs(self) -> tuple[Array, Array]:
        return matches(self.keys[0], self.keys[1], self.key_count)

    def result(self, kept: Indices) -> tuple[BlockPattern, Array]:
        """The product's pattern, and its block that each pair adds to."""
        sectors, grid = [], np.empty((len(kept), int(self.pair_count)), np.int64)
        for index, row in zip(kept, grid, strict=True):
            side = 0 if index in self.indices[0] else 1
            pattern, mode = (self.left, self.right)[side], self.indices[side].index(index)
            sectors.append(pattern.sectors[mode])
            pattern.grid[mode].take(self.pairs[side], out=row)
        return distinct_blocks(sectors, grid)


class _SummaryJoin(GridJoin):
    def __init__(self, inclusions: Sequence[Inclusion], indices: Sequence[Indices]) -> None:
        super().__init__(inclusions, indices)
        self.loops = [*dict.fromkeys(indices[0] + indices[1])]
        sides = zip(inclusions, indices, strict=True)
        self.laws = together([(laws_of(x.source), [*map(self.loops.index, y)]) for x, y in sides])
        self.multiplies *= self.laws.share

    def result(self, kept: Indices) -> tuple[BlockPattern, Array]:
        blocks, targets = super().result(kept)
        return Summary(blocks, self.laws.on([*map(self.loops.index, kept)])), targets


def join_grids(
    left: BlockPattern, left_indices: Indices, right: BlockPattern, right_indices: Indices
) -> GridJoin | None:
    """None if the blocks would be too many or too small to be worth keeping."""
    sectors = dict(zip(left_indices, left.sectors, strict=True))
    for index, own in zip(right_indices, right.sectors, strict=True):
        sectors[index] = sectors.get(index, own).meet(own)
    sides = (left, left_indices), (right, right_indices)
    inclusions = [Inclusion(pattern, [sectors[i] for i in indices]) for pattern, indices in sides]
    if max(inclusion.most_blocks() for inclusion in inclusions) > _MOST_BLOCKS:
        return None
    summarized = isinstance(left, Summary) or isinstance(right, Summary)
    join = (_SummaryJoin if summarized else GridJoin)(inclusions, [left_indices, right_indices])
    most = min(max(join.multiplies / _LEAST_MULTIPLIES, _FEW_PAIRS), _MOST_BLOCKS)
    return join if join.pair_count <= most else None


def pattern_of_sum(
    blocks: Sequence[BlockPattern], entries: Sequence[Pattern]
) -> BlockPattern | None:
    """None if some of the entries would fall outside the blocks."""
    total = _union(blocks)
    if total and any(isinstance(pattern, Summary) for pattern in blocks):
        present = [x for x in blocks if x.count and stored_share(x)] or blocks
        return Summary(total, in_common([*map(laws_of, present)]))
    for pattern in entries:
        if total and len(positions_at(total, compact(total), pattern.coords)[0]) < pattern.nnz:
            return None
    return total


def _union(patterns: Sequence[BlockPattern]) -> BlockPattern | None:
    """Of patterns of one shape, under the sectors of one of them where those fit it exactly."""
    patterns = [pattern for pattern in patterns if pattern.count] or patterns[:1]
    finest = [
        reduce(Sectors.meet, modes) for modes in zip(*[x.sectors for x in patterns], strict=True)
    ]
    inclusions = [Inclusion(pattern, finest) for pattern in patterns]
    if sum(inclusion.most_blocks() for inclusion in inclusions) > 4 * _MOST_BLOCKS:
        return None
    grid = np.concatenate([inclusion.whole()[0].grid for inclusion in inclusions], axis=1)
    fine = distinct_blocks(finest, grid)[0]
    coarser = {tuple(x.fingerprint for x in i.source.sectors): i for i in inclusions}.values()
    for inclusion in sorted(coarser, key=lambda x: sum(mode.count for mode in x.source.sectors)):
        if not inclusion.changes_nothing:
            coarse = distinct_blocks(inclusion.source.sectors, inclusion.holding_sectors(fine))[0]
            if Inclusion(coarse, finest).most_blocks() == fine.count:
                return coarse
    return fine
