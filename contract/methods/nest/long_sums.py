"""Whether an assignment of a nest may add to one value too often for single precision.

Its workspace is then made wide, which costs some speed but copies no operand.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from fiberfuse.expression.program import Indices
from fiberfuse.kernels.index.levels import longest_fiber, repeats_more
from fiberfuse.kernels.loops.spec import LONGEST_PIECE, LONGEST_RUN
from fiberfuse.kernels.nest.spec import LeafKind, Level
from fiberfuse.methods.nest.cursors import Cursor, Writer

_SUM_THEIR_INNER_LOOP = LeafKind.DOT, LeafKind.GATHER, LeafKind.PROBE
_TALLIES_PER_NODE = 8  # a level that is emptier than this is not worth a tally of its coordinates


def may_sum_long(writer: Writer, levels: Sequence[Level], extents: Mapping[str, int]) -> bool:
    """By bounds on the longest sum, from the cheapest on. `levels` have their arrays."""
    kept = writer.assignment.target.indices
    held = [pair for cursor in writer.cursors for pair in cursor.levels]
    turns = {loop: math.prod(extents[i] for i in loop) for loop, _ in held if loop[0] not in kept}
    if _additions(writer, turns) <= LONGEST_RUN:
        return False
    for loop, number in held:
        if loop in turns and number is not None and (pos := levels[number].pos) is not None:
            turns[loop] = min(turns[loop], longest_fiber(pos))
    return _additions(writer, turns) > LONGEST_RUN and not any(
        _has_few_repeats(writer, cursor, levels, turns) for cursor in writer.cursors
    )


def _additions(writer: Writer, turns: Mapping[Indices, int]) -> int:
    """The most times that one value is added to, if some summed loops take these turns."""
    kind, outer, inner = writer.leaf
    additions = dict(turns)
    if kind in _SUM_THEIR_INNER_LOOP:
        additions.pop(inner, None)
    if kind == LeafKind.ROW_SUM and outer in turns:
        additions[outer] = -(-turns[outer] // LONGEST_PIECE)
    return math.prod(additions.values())


def _has_few_repeats(
    writer: Writer, cursor: Cursor, levels: Sequence[Level], turns: Mapping[Indices, int]
) -> bool:
    """As in a transposed product: the summed loops above a kept level reach one of its coordinates
    no more often than the level holds it."""
    others = dict(turns)
    for loop, number in cursor.levels:
        if loop in turns:
            del others[loop]
        elif len(others) < len(turns) and number is not None:
            crd, extent = levels[number].crd, levels[number].extent
            most = LONGEST_RUN // max(_additions(writer, others), 1)
            if crd is None or extent > _TALLIES_PER_NODE * len(crd):
                continue
            if not repeats_more(crd, extent, most):
                return True
    return False
