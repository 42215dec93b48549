"""What the arrays of a large dense network have in common, beyond what its expression says.

One array may stand at several places, and then equal subproducts are made once. A small array may
be zero unless two of its modes agree, as a diagonal or a swapping gate is, and then their indices
are one.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fiberfuse.expression import Program, Statement, Term
from fiberfuse.job import Job
from fiberfuse.operands import is_dense
from fiberfuse.scanning import is_finite, pays_for_reading

_FEWEST_OPERANDS = 6  # fewer have no tree that ties could improve enough to pay for the look
_WORK_PER_OPERAND = 5e4  # nanoseconds of planned work, of which looking takes a tenth
_LARGEST_GATE = 4096  # cells
_FEWEST_PLACES = 4  # of one array; with fewer, it has no two equal products with itself

TiedModes = tuple[tuple[int, int, int], ...]  # each an operand, and two of its modes that agree


class Ties(NamedTuple):
    places: tuple[tuple[int, int], ...] = ()  # an operand, and the first that is the same array
    modes: TiedModes = ()


def worth_tying(operands: Sequence[Any], job: Job, cost: float) -> bool:
    """This follows from shapes alone. A sparse result would lose the entries of untied zeros."""
    return (
        len(operands) >= _FEWEST_OPERANDS
        and cost > _WORK_PER_OPERAND * len(operands)
        and job.form == "array"
        and all(map(is_dense, operands))
        and pays_for_reading(operands, job, cost)
    )


def ties_among(operands: Sequence[Any]) -> Ties:
    arrays = [(place, x) for place, x in enumerate(operands) if isinstance(x, np.ndarray)]
    counts = Counter(id(array) for _, array in arrays)
    first = {id(array): place for place, array in reversed(arrays)}
    places = [(n, first[id(x)]) for n, x in arrays if counts[id(x)] >= _FEWEST_PLACES]
    agreeing = {key: _agreeing_modes(operands[place]) for key, place in first.items()}
    modes = [(place, a, b) for place, array in arrays for a, b in agreeing[id(array)]]
    # The zeros that a tie skips would turn an infinity into NaN.
    if modes and not all(is_finite(operands[place]) for place in first.values()):
        modes = []
    return Ties(tuple(places), tuple(modes))


def _agreeing_modes(array: Any) -> list[tuple[int, int]]:
    if array.ndim < 2 or array.size > _LARGEST_GATE or 2 * np.count_nonzero(array) > array.size:
        return []
    seen: dict[tuple[int, bytes], int] = {}
    pairs = [
        (seen.setdefault((extent, column.tobytes()), mode), mode)
        for mode, (extent, column) in enumerate(zip(array.shape, array.nonzero(), strict=True))
        if extent > 1
    ]
    return [(one, other) for one, other in pairs if one != other]


def tied(program: Program, ties: Ties) -> Program:
    """A program with the same results, for operands that have these ties."""
    sources = dict(ties.places)
    modes: dict[int, list[list[int]]] = {}
    for place, *pair in ties.modes:
        modes.setdefault(place, []).append(pair)

    def tied_term(term: Term, statement: Statement) -> Term:
        names = _merged_indices(term, statement.indices, modes)
        factors = tuple(
            factor._replace(
                source=sources.get(factor.source, factor.source),
                indices=tuple([names.get(index, index) for index in factor.indices]),
            )
            for factor in term.factors
        )
        extents = {index: extent for index, extent in term.extents.items() if index not in names}
        return term._replace(factors=factors, extents=extents)

    statements = (
        statement._replace(terms=tuple(tied_term(term, statement) for term in statement.terms))
        for statement in program.statements
    )
    return program._replace(statements=tuple(statements))


def _merged_indices(
    term: Term, free: Sequence[str], modes: dict[int, list[list[int]]]
) -> dict[str, str]:
    """The index that takes the place of each one that goes. Free indices all stay."""
    names: dict[str, str] = {}

    def current(index: str) -> str:
        while index in names:
            index = names[index]
        return index

    for factor in term.factors:
        # Modes that are cut to different spaces no longer count from the same coordinate.
        for pair in () if factor.cuts else modes.get(factor.source, ()):
            going, staying = sorted(
                [current(factor.indices[m]) for m in pair], key=free.__contains__
            )
            if going != staying and going not in free:
                names[going] = staying
    return {index: current(index) for index in names}
