"""What the operands of a large network have in common, beyond what its expression says.

One tensor may stand at several places, and then equal subproducts are made once. A small tensor may
be zero unless two of its modes agree, as a diagonal or a swapping gate is, or run against each
other, as in a gate that flips. Then their indices are one.

A pattern's ties hold for every call that has it. Those of arrays are looked for on each call.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fiberfuse.expression import Factor, Program, Statement, Term
from fiberfuse.formats.keys import Array
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.job import Job
from fiberfuse.kernels.index.listing import MOST_FACTORS
from fiberfuse.scanning import is_finite, pays_for_reading

_FEWEST_OPERANDS = 6  # fewer have no tree that ties could improve enough to pay for the look
_WORK_PER_OPERAND = 5e4  # nanoseconds of planned work, of which looking takes a tenth
_LARGEST_GATE = 4096  # stored values
_FEWEST_PLACES = 4  # of one tensor; with fewer, it has no two equal products with itself

# Two modes, and whether one counts down as the other counts up.
_Pair = tuple[int, int, bool]
TiedModes = tuple[tuple[int, int, int, bool], ...]  # each an operand, and such a pair of its modes


class Ties(NamedTuple):
    places: tuple[tuple[int, int], ...] = ()  # an operand, and the first that is the same tensor
    modes: TiedModes = ()


def worth_tying(operands: Sequence[Any], job: Job, cost: float) -> bool:
    """This follows from shapes and patterns alone."""
    return (
        len(operands) >= _FEWEST_OPERANDS
        and cost > _WORK_PER_OPERAND * len(operands)
        and pays_for_reading(operands, job, cost)
        and (
            (_may_skip_zeros(job) and any(isinstance(x, np.ndarray) for x in operands))
            or _may_have_powers(operands, job.program)
        )
    )


def _may_skip_zeros(job: Job) -> bool:
    """A sparse result would lose the entries that only an array's zeros reach."""
    program, first = job.program, len(job.program.operand_names)
    shapes = [program.statements[source - first].shape for source in program.outputs]
    return job.form == "array" or not any(shapes)


def _may_have_powers(operands: Sequence[Any], program: Program) -> bool:
    """Whether it happens twice in a term that just two operands, of one pattern, share an index."""
    patterns = {n: id(x.pattern) for n, x in enumerate(operands) if isinstance(x, SparseTensor)}
    for term in (term for statement in program.statements for term in statement.terms):
        holders = defaultdict(list)
        for factor in term.factors:
            for index in factor.indices:
                holders[index].append(factor.source)
        pairs = [both for both in holders.values() if len(both) == 2 and both[0] != both[1]]
        if sum([patterns.get(one, -1) == patterns.get(other) for one, other in pairs]) > 1:
            return True
    return False


def ties_among(operands: Sequence[Any], job: Job) -> Ties:
    given = [(n, x) for n, x in enumerate(operands) if isinstance(x, np.ndarray | SparseTensor)]
    counts = Counter(id(x) for _, x in given)
    first = {id(x): place for place, x in reversed(given)}
    places = tuple([(n, first[id(x)]) for n, x in given if counts[id(x)] >= _FEWEST_PLACES])
    if not _may_skip_zeros(job):
        return Ties(places)
    pairs = {key: _pairs_of_array(operands[place]) for key, place in first.items()}
    modes = tuple([(place, *pair) for place, x in given for pair in pairs[id(x)]])
    # The zeros that a tie skips would turn an infinity into NaN.
    if modes and not all(is_finite(operands[place]) for place in first.values()):
        return Ties(places)
    return Ties(places, modes)


def ties_of_patterns(operands: Sequence[Any]) -> TiedModes:
    """Of more operands than a size class may have, which knows no pattern."""
    if len(operands) <= MOST_FACTORS:
        return ()
    sparse = [(n, x.pattern) for n, x in enumerate(operands) if isinstance(x, SparseTensor)]
    return tuple([(place, *pair) for place, x in sparse for pair in _pairs_of_pattern(x)])


def _pairs_of_array(array: Any) -> list[_Pair]:
    if not isinstance(array, np.ndarray) or array.ndim < 2 or array.size > _LARGEST_GATE:
        return []
    if 2 * np.count_nonzero(array) > array.size:
        return []
    return _pairs_among(array.shape, array.nonzero())


def _pairs_of_pattern(pattern: Any) -> list[_Pair]:
    if not isinstance(pattern, Pattern) or not 0 < pattern.nnz <= _LARGEST_GATE:
        return []
    shape = pattern.shape
    if not any(pattern.nnz * n <= math.prod(shape) for n in shape if shape.count(n) > 1):
        return []  # too many entries for any diagonal
    if "ties" not in pattern.counts:
        pattern.counts["ties"] = _pairs_among(shape, [*pattern.coords])
    pairs: list[_Pair] = pattern.counts["ties"]
    return pairs


def _pairs_among(shape: Sequence[int], columns: Sequence[Array]) -> list[_Pair]:
    """`columns` has the entries' coordinates on each mode."""
    seen: dict[tuple[int, bytes], tuple[int, bool]] = {}
    pairs = []
    for mode, (extent, column) in enumerate(zip(shape, columns, strict=True)):
        if (key := (extent, column.tobytes())) in seen:
            pairs.append((seen[key][0], mode, seen[key][1]))
        elif extent > 1 and mode < len(shape) - 1:
            seen[extent, (extent - 1 - column).tobytes()] = mode, True
            seen[key] = mode, False
    return pairs


def tied(program: Program, ties: Ties, of_patterns: TiedModes) -> Program:
    """A program with the same results, for operands that have these ties.

    Those `of_patterns` are left out of short terms, whose trees are all compared anyway.
    """
    if not (any(ties) or of_patterns):
        return program
    sources, in_short_terms = dict(ties.places), _by_operand(ties.modes)
    in_long_terms = _by_operand(ties.modes + of_patterns)

    def tied_term(term: Term, statement: Statement) -> Term:
        pairs = in_long_terms if len(term.factors) > MOST_FACTORS else in_short_terms
        merged = _merged_indices(term, statement.indices, pairs)
        factors = tuple(
            _on_merged(factor, merged, term)._replace(
                source=sources.get(factor.source, factor.source)
            )
            for factor in term.factors
        )
        extents = {index: extent for index, extent in term.extents.items() if index not in merged}
        return term._replace(factors=factors, extents=extents)

    statements = (
        statement._replace(terms=tuple(tied_term(term, statement) for term in statement.terms))
        for statement in program.statements
    )
    return program._replace(statements=tuple(statements))


def _by_operand(modes: TiedModes) -> dict[int, list[_Pair]]:
    pairs = defaultdict(list)
    for place, one, other, opposed in modes:
        pairs[place].append((one, other, opposed))
    return pairs


def _on_merged(factor: Factor, merged: dict[str, tuple[str, bool]], term: Term) -> Factor:
    names, cuts = [], [*(factor.cuts or [None] * len(factor.indices))]
    for mode, index in enumerate(factor.indices):
        name, opposed = merged.get(index, (index, False))
        names.append(name)
        if opposed:
            cuts[mode] = (cuts[mode] or range(term.extents[index]))[::-1]
    is_cut = cuts.count(None) < len(cuts)
    return factor._replace(indices=tuple(names), cuts=tuple(cuts) if is_cut else factor.cuts)


def _merged_indices(
    term: Term, free: Sequence[str], pairs: dict[int, list[_Pair]]
) -> dict[str, tuple[str, bool]]:
    """The index that takes the place of each one that goes, and whether it runs the other way.

    Free indices all stay.
    """
    merged: dict[str, tuple[str, bool]] = {}

    def current(index: str) -> tuple[str, bool]:
        opposed = False
        while index in merged:
            parent, turn = merged[index]
            if parent in merged:  # halving the way keeps a long chain of ties linear
                parent, further = merged[parent]
                merged[index] = parent, (turn := turn ^ further)
            index, opposed = parent, opposed ^ turn
        return index, opposed

    for factor in term.factors:
        # Modes that are cut to different spaces no longer count from the same coordinate.
        for one, other, opposed in () if factor.cuts else pairs.get(factor.source, ()):
            (going, first), (staying, second) = sorted(
                [current(factor.indices[one]), current(factor.indices[other])],
                key=lambda found: found[0] in free,
            )
            if going != staying and going not in free:
                merged[going] = staying, opposed ^ first ^ second
    return {index: current(index) for index in [*merged]}
