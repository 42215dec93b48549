"""The exact patterns of a job's small intermediates, from a run on zeros that stops where it would
grow long.

With them a report settles each step as a run does, and sees the blocks that a symmetry leaves.
"""

from __future__ import annotations

import numpy as np

from fiberfuse.estimation.statistics import Statistics
from fiberfuse.estimation.summaries import Summary
from fiberfuse.formats.block_pattern import AnyPattern
from fiberfuse.methods.stages import Factors, Stage
from fiberfuse.planning.graph import Given
from fiberfuse.planning.planner import Planned
from fiberfuse.recording.recording import ArrayLayout
from fiberfuse.recording.stored import row_major_strides
from fiberfuse.scheduling.building import Builder
from fiberfuse.scheduling.schedule import Step

_MOST_WORK = 4e7  # multiplies and entries, for one whole report: about a second
_MOST_ENTRIES = 2**23
_ENTRY_BYTES = 64


class Tracer:
    def __init__(self, planned: Planned) -> None:
        job = planned.job
        self.work_left = _MOST_WORK
        self.most_entries = min(_MOST_ENTRIES, job.planning_bytes / _ENTRY_BYTES)
        operands = [known if self.can_hold(known) else None for known in planned.operands]
        zeros = [np.zeros(int(x.nnz) if x else 0, job.working) for x in operands]
        self.builder = Builder(planned, [*map(_layout, planned.operands)], zeros)

    def can_hold(self, known: Statistics) -> bool:
        is_exact = not known.is_indexed or known.pattern is not None
        return is_exact and not isinstance(known.blocks, Summary) and known.nnz <= self.most_entries

    def spends(self, step: Step, work: float) -> bool:
        """Whether the step's factors are known, and there is time for `work` and to read them."""
        tensors = self.builder.tensors
        if not all(use.node in tensors for use in step.reads):
            return False
        work += sum(tensors[use.node].nnz for use in step.reads)
        affordable = work <= self.work_left
        self.work_left -= work * affordable
        return affordable

    def factors(self, step: Step) -> Factors | None:
        return self.builder.factors(step) if self.spends(step, 0.0) else None

    def traced(
        self, step: Step, factors: Factors | None, work: float, most_entries: float
    ) -> Statistics | None:
        """The step's result, unless that is out of reach. No tensor on the way has more entries."""
        if isinstance(step.work, Given):
            possible = self.can_hold(step.result)
        else:
            possible = factors is not None or not isinstance(step.work, Stage)
            possible = possible and most_entries <= self.most_entries and self.spends(step, work)
        try:
            if possible:
                return self.builder.outcome(step, factors)
        except MemoryError:
            self.work_left = -1.0
        for spent in step.spent:
            self.builder.tensors.pop(spent, None)
        return None


def _layout(known: Statistics) -> AnyPattern | ArrayLayout:
    if pattern := known.pattern or known.blocks:
        return pattern
    order = known.mode_order or ()
    strides = row_major_strides([known.shape[mode] for mode in order])
    return ArrayLayout(known.shape, tuple(strides[order.index(m)] for m in range(len(order))))
