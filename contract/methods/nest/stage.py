"""The nest method, which can do any step: loops over fibers, with the steps below it fused in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fiberfuse.estimation import costs
from fiberfuse.estimation.ledger import Holding, Ledger
from fiberfuse.estimation.statistics import Statistics
from fiberfuse.estimation.trees import Tree
from fiberfuse.expression.program import Indices
from fiberfuse.job import Job
from fiberfuse.methods.nest.assignments import Assignment
from fiberfuse.methods.nest.choice import NestChooser
from fiberfuse.methods.nest.filling import filled_pair
from fiberfuse.methods.nest.in_order import assignment_in_order
from fiberfuse.methods.nest.lowering import Lowering
from fiberfuse.methods.nest.memory import count_nest_bytes
from fiberfuse.methods.nest.parts import NestRunner
from fiberfuse.methods.stages import Choice, Chooser, Factors, Stage
from fiberfuse.recording.stored import Stored, extents_of
from fiberfuse.runtime.lazy import computed_once


@dataclass(eq=False)
class NestStage(Stage):
    method = "nest"
    swaps = False  # its factors need not be those of one step

    assignment: Assignment
    # Kept by a stage in order, which every call of its size class runs.
    runner: NestRunner | None = field(default=None, init=False)

    @classmethod
    def choose(
        cls, chooser: Chooser, tree: Tree, order: Indices | None, reach: int, rival: Choice
    ) -> Choice:
        if fixed := chooser.job.in_order:
            only = assignment_in_order(chooser, tree, fixed.loops)
            scale = fixed.multiplies / max(only.multiplies, 1.0)
            cost = only.cost * scale + costs.NEST_CALL
            return Choice(cost, cls(tree, order, cost, only.multiplies, only))
        cost, own, assignment, earlier, _ = NestChooser(chooser).best(tree, order, None, reach)
        assert assignment is not None
        stage = cls(tree, order, own + costs.NEST_CALL, assignment.multiplies, assignment)
        return Choice(cost + costs.NEST_CALL, stage, earlier)

    @classmethod
    def settle(cls, chosen: Stage, factors: Factors, rival: Stage | None) -> Stage | None:
        """Loops are chosen for particular factors, so a nest that takes over is chosen anew."""
        if not isinstance(chosen, cls):
            return None
        is_pair = len(factors.tensors) == 2 and factors.tensors.keys() == {*chosen.tree.children}
        if is_pair and (filled := filled_pair(factors.recorder, *factors.pair)):
            factors.tensors = dict(zip(factors.tensors, filled, strict=True))
            return None
        return chosen

    def count_bytes(
        self, ledger: Ledger, job: Job, factors: Mapping[Tree, Holding], result: Statistics
    ) -> Holding:
        return count_nest_bytes(ledger, job, self.assignment, factors, result)

    def record(self, factors: Factors) -> Stored:
        if self.runner is not None:
            return self.runner.record(factors, factors.tensors)
        recorder, tensors = factors.recorder, dict(factors.tensors)
        lowering = Lowering(recorder, self.assignment, tensors, extents_of(*tensors.values()))
        runner = NestRunner(self.assignment, self.cost, lowering.lowered(), recorder.job)
        if recorder.job.in_order and all(tensors[t] is factors.tensors[t] for t in tensors):
            self.runner = runner
        del lowering
        return runner.record(factors, tensors)

    @computed_once
    def reads(self) -> Sequence[Tree]:
        return self.assignment.stored_reads()

    @property
    def made_order(self) -> Indices:
        return self.assignment.target.indices
