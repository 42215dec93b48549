"""Whether a stored statement has left the range, judged by values alone.

Slices may run in other processes, whose flags we do not see.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from fiberfuse.expression.program import Statement
from fiberfuse.formats.keys import Array
from fiberfuse.formats.stretches import runs_of_cells
from fiberfuse.job import Job
from fiberfuse.operands import Operand, values_of
from fiberfuse.ranges.guard import gain_bits


def has_left_range(
    job: Job,
    operands: Sequence[Operand],
    statement: Statement,
    sources: Mapping[int, Operand],
    result: Operand,
) -> bool:
    """The statement has read `sources`. An underflow counts if other factors could amplify it."""
    if not job.needs_guard:
        return False
    info, (values,) = np.finfo(job.working), values_of([result])
    overflows = not all(np.isfinite(run).all() for run in runs_of_cells(values))
    with np.errstate(all="ignore"):
        underflows = any((abs(run) < info.tiny).any() for run in runs_of_cells(values))
    if not (overflows or underflows):
        return False
    spans = dict(zip(sources, map(_span, values_of([*sources.values()])), strict=True))
    lowest = highest = 0.0
    for term in (term for term in statement.terms if term.coefficient):
        scale = math.log2(abs(term.coefficient))
        count = math.log2(1 + len(statement.terms) * math.prod(term.extents.values()))
        lowest = min(lowest, sum([spans[f.source][0] for f in term.factors], scale))
        highest = max(highest, sum([spans[f.source][1] + 1 for f in term.factors], scale + count))
    if overflows and highest >= info.maxexp:
        return True
    if not underflows or lowest >= info.minexp:
        return False
    largest = [2.0 ** min(_span(x)[1], 1023) for x in values_of(operands)]
    return gain_bits(job.program, largest) > info.nmant


def _span(values: Array) -> tuple[float, float]:
    """Logarithms to base 2 of the least and the greatest magnitude that is finite and not zero."""
    least, greatest = math.inf, 0.0
    for run in runs_of_cells(values):
        with np.errstate(all="ignore"):
            sizes = abs(run.astype(np.result_type(run, np.float32), copy=False))
        counted = (sizes > 0) & (sizes < math.inf)
        least = min(least, float(sizes.min(where=counted, initial=math.inf)))
        greatest = max(greatest, float(sizes.max(where=counted, initial=0)))
    return math.log2(least), math.log2(greatest) if greatest else -math.inf
