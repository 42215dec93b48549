"""The mean over a signed group of a tensor that is given as a sum of pieces.

The group carries a piece to other cuts. Only one cut of each such orbit is summed and averaged,
and the others are transposes of that.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from fiberfuse.expression.drafts import Draft, Piece, plain_indices
from fiberfuse.expression.program import Statement, Term
from fiberfuse.expression.spaces import Cuts

Axes = tuple[int, ...]
Exchange = tuple[Axes, int]  # a transposition, and a sign
Steps = Sequence[Sequence[Exchange]]  # each element is the product of one from every step
_Addend = tuple[int, Axes, float]  # a source, transposed and scaled


def averaged(draft: Draft, pieces: Iterable[Piece], steps: Steps) -> list[Piece]:
    gathered: dict[Cuts, list[_Addend]] = {}
    for source, cuts in pieces:
        orbit = _orbit(cuts, steps)
        # At one of these cuts at least, the steps that keep it make up all that keeps it.
        chosen = next((x for x in gathered if x in orbit), None) or max(
            orbit, key=lambda x: math.prod(map(len, _keeping(x, steps)))
        )
        axes, sign = orbit[chosen]
        gathered.setdefault(chosen, []).append((source, axes, sign / len(orbit)))
    means = []
    for cuts, addends in gathered.items():
        mean = _add_sum(draft, addends)
        for step in _keeping(cuts, steps):
            mean = _add_sum(draft, [(mean, axes, sign / len(step)) for axes, sign in step])
        signed = {1: mean, -1: _add_sum(draft, [(mean, _unmoved(steps), -1)])}
        means += [
            Piece(_add_sum(draft, [(signed[sign], axes, 1)]), image)
            for image, (axes, sign) in _orbit(cuts, steps).items()
        ]
    return means


def _unmoved(steps: Steps) -> Axes:
    return tuple(range(len(steps[0][0][0])))


def _moved(cuts: Cuts, axes: Axes) -> Cuts:
    return cuts and tuple([cuts[axis] for axis in axes])


def _orbit(cuts: Cuts, steps: Steps) -> dict[Cuts, Exchange]:
    """Each image of the cuts, with an element that leads there."""
    orbit = {cuts: (_unmoved(steps), 1)}
    for step in steps:
        for image, (first, sign) in list(orbit.items()):
            for axes, turn in step:
                both = tuple([first[axis] for axis in axes])
                orbit.setdefault(_moved(image, axes), (both, sign * turn))
    return orbit


def _keeping(cuts: Cuts, steps: Steps) -> Steps:
    kept = [[x for x in step if _moved(cuts, x[0]) == cuts] for step in steps]
    return [step for step in kept if len(step) > 1]


def _add_sum(draft: Draft, addends: Sequence[_Addend]) -> int:
    source, axes, _ = addends[0]
    indices, shape = plain_indices(len(axes)), tuple([draft.shapes[source][m] for m in axes])
    extents, terms = dict(zip(indices, shape, strict=True)), []
    for source, axes, coefficient in addends:
        factor = draft.factor(source, tuple([indices[axes.index(m)] for m in range(len(axes))]))
        terms.append(Term(coefficient, (factor,), extents, ""))
    return draft.add(Statement("(mean)", indices, shape, tuple(terms)))
