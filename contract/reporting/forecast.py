"""The witness of a report's walk: exact patterns where they are cheap, and else large samples."""

from __future__ import annotations

import math

from fiberfuse.estimation import costs
from fiberfuse.estimation.statistics import Statistics
from fiberfuse.methods.nest.stage import NestStage
from fiberfuse.methods.stages import Factors, Stage
from fiberfuse.planning.planner import Planned
from fiberfuse.reporting.counts import Counts, joined_trees
from fiberfuse.reporting.covers import Covers
from fiberfuse.reporting.tracing import Tracer
from fiberfuse.scheduling.schedule import Schedule, Step, Witness
from fiberfuse.scheduling.walk import schedule_of


def forecast(planned: Planned) -> tuple[Schedule, Counts]:
    forecaster = _Forecaster(planned)
    return schedule_of(planned, forecaster), forecaster.counts


class _Forecaster(Witness):
    def __init__(self, planned: Planned) -> None:
        self.counts, self.tracer = Counts(planned), Tracer(planned)
        self.covers = Covers(planned)
        reads = planned.graph.use_counts()
        reads.subtract(use.node for use, _ in planned.graph.outputs)
        # Nothing is to be learnt from a product that is only returned.
        self.unread = {node for node, count in reads.items() if not count}

    def factors(self, step: Step) -> Factors | None:
        return self.tracer.factors(step)

    def outcome(self, step: Step, factors: Factors | None) -> Statistics:
        counts, stage = self.counts, step.work
        known = counts.estimate(step)
        if not isinstance(stage, Stage):
            known = self.tracer.traced(step, None, 0.0, known.nnz_bound) or known
        else:
            if factors is not None and stage.swaps:
                counts.multiplies[stage.tree] = stage.multiplies
            trees = [stage.tree]
            if isinstance(stage, NestStage):
                trees = [x for part in stage.assignment.assignments() for x in joined_trees(part)]
            weight = costs.BLAS_MULTIPLY if known.dense else 1.0
            work = sum(weight * counts.multiplies[tree] + counts.nnz[tree] for tree in trees)
            work = math.inf if step.target in self.unread else work
            known = self.tracer.traced(step, factors, work, known.nnz_bound) or known
            counts.nnz[stage.tree], counts.bound[stage.tree] = known.nnz, known.nnz_bound
        self.covers.note(step._replace(result=known))
        if known.is_indexed and known.pattern is None and known.nnz:
            known = self.within_cover(step, known)
        counts.known[step.target] = known
        return known

    def within_cover(self, step: Step, known: Statistics) -> Statistics:
        counts, covers = self.counts, self.covers
        covers.catch_up()
        if (cover := covers.tensors.get(step.target)) is None:
            return known
        capped = Statistics(known.shape, min(known.nnz, cover.nnz), known.mode_order)
        capped.nnz_bound = min(known.nnz_bound, cover.nnz)
        for tree in step.work.tree.walk() if isinstance(step.work, Stage) else ():
            if twin := covers.trees.get(tree):
                counts.nnz[tree] = min(counts.nnz[tree], twin.size.nnz)
                counts.bound[tree] = min(counts.bound[tree], twin.size.nnz)
        return capped
