"""Whether a run that overflowed or underflowed on the way can stand."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fiberfuse.estimation.trees import Pairs
from fiberfuse.expression.program import Program, Statement, Term
from fiberfuse.formats.keys import Array
from fiberfuse.formats.packing import StoredPattern
from fiberfuse.formats.stretches import runs_of_cells
from fiberfuse.job import Job
from fiberfuse.kernels.ranges import OVERFLOW, UNDERFLOW, largest, take_flags
from fiberfuse.operands import Operand
from fiberfuse.recording.recording import ArrayLayout
from fiberfuse.runtime.lazy import computed_once

if TYPE_CHECKING:
    from fiberfuse.ranges.rescue import Rescue


class Guard:
    """Watches the runs of a job that `needs_guard`. Each must start with `take_flags()`."""

    def __init__(self, job: Job, prepare: Callable[..., Any]) -> None:
        self.job, self.prepare = job, prepare
        self._rescue: Rescue | None = None
        self._counted: tuple[list[int], float] = [], 0.0  # `_count_bits`, after its sizes

    def stands(self, values: Sequence[Array], results: Sequence[Array]) -> bool:
        """Of the run that this thread has just made."""
        flags = take_flags()
        return not flags or self.is_harmless(flags, values, results)

    def is_harmless(self, flags: int, values: Sequence[Array], results: Sequence[Array]) -> bool:
        if flags & OVERFLOW and self.job.program.divides:
            return False  # an infinite divisor leaves a plain zero
        if flags & OVERFLOW and not all(
            np.isfinite(run).all() for result in results for run in runs_of_cells(result)
        ):
            return False
        amplified = flags & UNDERFLOW and self.job.has_long_products
        return not amplified or self._loses_nothing(values, results)

    def _loses_nothing(self, values: Sequence[Array], results: Sequence[Array]) -> bool:
        """An underflow errs by the smallest number at most. Other factors multiply that by their
        `gain`, and sums by their count. All figures are logarithms to base 2."""
        program, (digits, normal) = self.job.program, self._precision
        sizes, counted = [array.size for array in values], self._counted
        if counted[0] != sizes:
            self._counted = counted = sizes, _count_bits(program, sizes)
        gain = gain_bits(program, [largest(array) for array in values])
        error = normal - digits + gain + counted[1]
        if not error < -normal - digits:
            return False
        # Results may have zeros. The bound then has to be far below the numbers in ordinary use,
        # and what each product loses below the normal ones.
        slight = gain <= digits and error <= normal + 2 * digits
        if slight and all(largest(x) >= 2.0 ** (error + 2 * digits) for x in results if x.size):
            return True
        safe = 2.0 ** (error + digits)
        runs = (run for result in results for run in runs_of_cells(result))
        with np.errstate(all="ignore"):
            return not any((np.abs(run) < safe).any() for run in runs)

    @computed_once
    def _precision(self) -> tuple[int, int]:
        """The bits of a fraction, and the exponent of the smallest normal number."""
        info = np.finfo(self.job.working)
        return info.nmant, info.minexp

    def mend(
        self,
        trees: tuple[Pairs, ...],
        operands: Sequence[Operand],
        results: Sequence[Array],
        layouts: Sequence[StoredPattern | ArrayLayout],
    ) -> None:
        """Overwrite the results of a run that does not stand."""
        from fiberfuse.ranges.rescue import Rescue

        if self._rescue is None:
            self._rescue = Rescue(self.job, trees, operands, self.prepare)
        self._rescue.overwrite(operands, results, layouts)

    @property
    def nbytes(self) -> int:
        return self._rescue.nbytes if self._rescue else 0


def _bits(magnitude: float) -> float:
    return math.log2(magnitude) if magnitude > 1 else 0.0


def gain_bits(program: Program, magnitudes: Sequence[float]) -> float:
    """Bounds the product of any of the numbers that meet in one product."""
    if program.divides:  # by a number that may be as small as any
        return math.inf
    gains = [*map(_bits, magnitudes)]
    for statement in program.statements:
        gain = 0.0
        for coefficient, factors, _, _ in statement.terms:
            gain = max(gain, sum([gains[f.source] for f in factors], _bits(abs(coefficient))))
        gains.append(gain)
    return max(gains)


def _count_bits(program: Program, sizes: Sequence[int]) -> float:
    """Bounds the multiplications behind one entry of a result, were all multiplied out."""
    counts, entries = [0.0] * len(sizes), [*map(_bits, sizes)]

    def of_term(term: Term, statement: Statement) -> float:
        cells = sum(_bits(n) for i, n in term.extents.items() if i not in statement.indices)
        stored = sum(entries[factor.source] for factor in term.factors)
        earlier = sum(counts[factor.source] for factor in term.factors)
        return min(cells, stored) + earlier + _bits(len(term.factors))

    for statement in program.statements:
        most = max(of_term(term, statement) for term in statement.terms)
        counts.append(most + _bits(len(statement.terms)))
        entries.append(sum(map(_bits, statement.shape)))
    return max(counts)
