"""Whether an assignment of a nest may add to one value too often for single precision.

Its workspace is then made wide, which costs some speed but copies no operand.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fiberfuse.expression.program import Indices
from fiberfuse.formats.pattern import Level
from fiberfuse.kernels.index.levels import longest_fiber, repeats_more
from fiberfuse.kernels.loops.spec import LONGEST_PIECE, LONGEST_RUN
from fiberfuse.kernels.nest.spec import LeafKind

_SUM_THEIR_INNER_LOOP = LeafKind.DOT, LeafKind.GATHER, LeafKind.PROBE, LeafKind.OCTET_DOT
_TALLIES_PER_NODE = 8  # a level that is emptier than this is not worth a tally of its coordinates


_Levels = Sequence[tuple[Indices, int | None]]  # each loop, and its level's number if compressed


class Sums(NamedTuple):
    """An assignment's kept indices, its leaf with its loops, and each factor's levels."""

    kept: Indices
    leaf: tuple[LeafKind, Indices, Indices]
    factors: Sequence[_Levels]
    extents: Mapping[str, int]


def may_sum_long(sums: Sums, levels: Sequence[Level | None]) -> bool:
    """By bounds on the longest sum, from the cheapest on."""
    held = [pair for factor in sums.factors for pair in factor]
    turns = {loop: _extent(sums, loop) for loop, _ in held if loop[0] not in sums.kept}
    if _additions(sums, turns) <= LONGEST_RUN:
        return False
    for loop, number in held:
        level = None if number is None else levels[number]
        if loop in turns and level is not None and level.pos is not None:
            turns[loop] = min(turns[loop], longest_fiber(level.pos))
    return _additions(sums, turns) > LONGEST_RUN and not any(
        _has_few_repeats(sums, factor, levels, turns) for factor in sums.factors
    )


def _extent(sums: Sums, loop: Indices) -> int:
    return math.prod(sums.extents[index] for index in loop)


def _additions(sums: Sums, turns: Mapping[Indices, int]) -> int:
    """The most times that one value is added to, if some summed loops take these turns."""
    kind, outer, inner = sums.leaf
    additions = dict(turns)
    if kind in _SUM_THEIR_INNER_LOOP:
        additions.pop(inner, None)
    if kind == LeafKind.ROW_SUM and outer in turns:
        additions[outer] = -(-turns[outer] // LONGEST_PIECE)
    return math.prod(additions.values())


def _has_few_repeats(
    sums: Sums, factor: _Levels, levels: Sequence[Level | None], turns: Mapping[Indices, int]
) -> bool:
    """As in a transposed product: the summed loops above a kept level reach one of its coordinates
    no more often than the level holds it."""
    others = dict(turns)
    for loop, number in factor:
        if loop in turns:
            del others[loop]
        elif len(others) < len(turns) and number is not None:
            level, extent = levels[number], _extent(sums, loop)
            crd = None if level is None else level.crd
            most = LONGEST_RUN // max(_additions(sums, others), 1)
            if crd is None or extent > _TALLIES_PER_NODE * len(crd):
                continue
            if not repeats_more(crd, extent, most):
                return True
    return False
