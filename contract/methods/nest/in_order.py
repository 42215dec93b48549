"""Products that one nest does with every tensor in the order in which it is stored, or of two
sparse matrices, which may be transposed for it.

Their loops need no search, and the work of those loops is cheap to count.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fiberfuse.estimation.statistics import volume
from fiberfuse.estimation.trees import Tree
from fiberfuse.expression.program import Indices
from fiberfuse.formats.keys import Array
from fiberfuse.formats.pattern import Level, Pattern
from fiberfuse.kernels.index import joins, levels
from fiberfuse.kernels.index.listing import MOST_ENTRIES
from fiberfuse.kernels.loops.spec import LONGEST_RUN
from fiberfuse.methods.nest.assignments import Assignment, Read
from fiberfuse.methods.nest.loops import loop_cost
from fiberfuse.methods.nest.multiway import Filter, MultiwayProduct
from fiberfuse.methods.nest.targets import choose_target, dense_workspace_bytes
from fiberfuse.methods.nest.views import build_view, relevelled
from fiberfuse.methods.stages import Chooser

# Beyond these, BLAS may be quicker, which only a look at the whole patterns can tell.
_FEW_MULTIPLIES = 3  # for each entry of the factors
_MOST_OVERLAP = 6  # products that add up to one entry
_NARROW_ROW, _WIDEST_ROW = 3, 512
_MOST_FILL = 0.04  # of a factor whose entries each scale a row that is not narrow

EMPTIEST_ROOT = 8  # coordinates for each entry, in a factor that is indexed by its first level
_LARGEST_WORKSPACE = 2**24  # bytes


class Shape(NamedTuple):
    """A factor's indices and extents in the order of storage, and whether it is an array."""

    indices: Indices
    extents: tuple[int, ...]
    dense: bool


class InOrder(NamedTuple):
    """The loops run over the entries of the factor `leader`, and then over what each meets: a
    dense row of `width` values, or a fiber of the sparse factor `follower`.

    `scatters_over` is the extent of the only summed index, if each of its turns just adds a scaled
    fiber to the result.
    """

    loops: Indices
    leader: int
    follower: int | None
    width: int
    scatters_over: int | None
    transposed: tuple[int, ...] = ()  # factors

    def multiplies(self, patterns: Sequence[Pattern | None]) -> int | None:
        """None where another method may be better."""
        leader = patterns[self.leader]
        assert leader is not None
        if self.follower is None:
            filled = leader.nnz > _MOST_FILL * math.prod(leader.shape)
            return None if filled and self.width > _NARROW_ROW else leader.nnz * self.width
        follower = patterns[self.follower]
        assert follower is not None
        assert self.scatters_over is not None
        if self.scatters_over > EMPTIEST_ROOT * follower.nnz + 1024:
            return None
        turns_leader, turns_follower = (
            self.leader in self.transposed,
            self.follower in self.transposed,
        )
        count = _pairs(leader, follower, turns_leader, turns_follower)
        if 2 * count < leader.nnz * turns_leader + follower.nnz * turns_follower:
            return None
        if count <= max(_FEW_MULTIPLIES * (leader.nnz + follower.nnz), MOST_ENTRIES):
            return count
        fibers = _turned(leader, False) if turns_leader else leader.levels[-1]
        rows = _turned(follower, True) if turns_follower else relevelled(follower, (True, False))[1]
        return count if joins.overlap(fibers, rows) <= _MOST_OVERLAP else None

    def has_short_sums(self, leader: Pattern) -> bool:
        """Of one that scatters: whether single precision needs no wider sums."""
        longest, pos = self.scatters_over or 0, leader.levels[-1].pos
        if self.follower is not None and pos is not None and self.leader not in self.transposed:
            longest = levels.longest_fiber(pos)
        return longest <= LONGEST_RUN


def _pairs(leader: Pattern, follower: Pattern, turns_leader: bool, turns_follower: bool) -> int:
    """Counted without transposing either."""
    summed = leader.levels[-1].crd
    starts: Array | None
    if turns_leader:
        summed = leader.keys([int(mode == leader.mode_order[0]) for mode in range(2)])
    if turns_follower:
        columns, extent = follower.levels[-1].crd, follower.shape[follower.mode_order[1]]
        assert columns is not None
        starts = np.append(0, np.bincount(columns, minlength=extent).cumsum())
    else:
        starts = relevelled(follower, (True, False))[1].pos
    assert summed is not None and starts is not None
    return joins.count_pairs(summed, starts)


def _turned(matrix: Pattern, is_indexed: bool) -> Level:
    """The last level of its transpose."""
    groups = tuple(zip(reversed(matrix.mode_order), strict=True))
    return build_view(matrix, groups, (is_indexed, False)).levels[1]


def in_order(factors: Sequence[Shape], result: Indices) -> InOrder | None:
    """Of one or two factors. None unless those and the result all suit one order of loops."""
    found = _as_stored(factors, result)
    if found or [len(x.indices) for x in factors if not x.dense] != [2, 2]:
        return found
    for transposed in (1,), (0,), (0, 1):
        turned = [
            Shape(x.indices[::-1], x.extents[::-1], False) if number in transposed else x
            for number, x in enumerate(factors)
        ]
        if found := _as_stored(turned, result):
            return found._replace(transposed=transposed)
    return None


def _as_stored(factors: Sequence[Shape], result: Indices) -> InOrder | None:
    for number, leader in enumerate(factors):
        other = factors[1 - number] if len(factors) > 1 else Shape((), (), True)
        tail = tuple([index for index in other.indices if index not in leader.indices])
        loops = leader.indices + tail
        summed = [index for index in loops if index not in result]
        if (
            leader.dense
            or tuple([index for index in loops if index in result]) != result
            or (len(factors) > 1 and not set(summed) <= {*leader.indices} & {*other.indices})
        ):
            continue
        if not other.dense:
            if other.indices == (*leader.indices[-1:], *tail) and len(tail) == 1 == len(summed):
                return InOrder(loops, number, 1 - number, 1, other.extents[0])
            continue
        kept = [index for index in leader.indices if index in result]
        leading = next((n for n, i in enumerate(kept) if i != leader.indices[n]), len(kept))
        # A kept index under a summed one is scattered into a workspace.
        scattered = tuple(kept[leading:])
        width = math.prod(other.extents[len(other.extents) - len(tail) :])
        if (
            other.indices[len(other.indices) - len(tail) :] == tail
            and width <= _WIDEST_ROW
            and (not scattered or (scattered == leader.indices[-1:] and not tail))
        ):
            scatters = scattered and len(summed) == 1 and scattered[0] not in other.indices
            over = leader.extents[leader.indices.index(summed[0])] if scatters else None
            return InOrder(loops, number, None, width, over)
    return None


def assignment_in_order(chooser: Chooser, tree: Tree, loops: Indices) -> Assignment:
    """Its workspace is dense if it can be, since that is kept for the next call of its class."""
    job, extents = chooser.job, chooser.network.extents
    product = MultiwayProduct(tree, tree.children, extents, job, Filter())
    indices = tuple([index for index in loops if index in tree.size.spreads])
    target, cost = choose_target(product, loops, indices, None)
    keys = volume(extents[index] for index in indices[target.depth : target.keyed])
    cell = volume(extents[index] for index in indices[target.keyed :]) * job.itemsize
    room = min(_LARGEST_WORKSPACE, job.budget.for_a_dense_workspace(job.threads))
    if target.workspace == "hashed" and dense_workspace_bytes(keys, cell) <= room:
        target = target._replace(workspace="listed")
    target = target._replace(tile_cost=math.inf)
    cost += loop_cost(product, loops, target, target.depth)[0]
    reads = tuple(map(Read, tree.children))
    return Assignment(tree, loops, target, reads, 1.0, product.multiplies, cost)
