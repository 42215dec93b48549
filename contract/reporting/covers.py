"""Blocks that cover a program's entry-wise tensors, and so bound their entries.

Under a symmetry the addends of a sum lie in the same places, which no estimate from sizes can know.
"""

from __future__ import annotations

from fiberfuse.estimation import grids
from fiberfuse.estimation.networks import Network, Samples
from fiberfuse.estimation.selection import Selection, selected_statistics
from fiberfuse.estimation.statistics import Statistics, block_statistics, volume
from fiberfuse.estimation.trees import Tree, TreeLeaf
from fiberfuse.formats.block_search import covering_blocks
from fiberfuse.methods.stages import EmptyStage, Stage
from fiberfuse.planning.factoring import sum_statistics
from fiberfuse.planning.graph import Given, Sum
from fiberfuse.planning.planner import Planned
from fiberfuse.scheduling.schedule import Step

_LEAST_DENSITY = 1 / 256  # spins and point groups leave more
_LEAST_CELLS = 8  # of a large operand's blocks, on average
_COVERING_BYTES = 32  # for each entry


class Covers:
    """Steps are noted as they come, and worked through only when a bound is asked for."""

    def __init__(self, planned: Planned) -> None:
        self.room, self.is_wanted = planned.job.planning_bytes, len(planned.trees) > 1
        self.waiting: list[Step] = []
        self.tensors: dict[int, Statistics | None] = {}
        self.trees: dict[Tree, Tree] = {}  # the same product of covers

    def note(self, step: Step) -> None:
        if self.is_wanted:
            self.waiting.append(step)

    def catch_up(self) -> None:
        for step in self.waiting:
            found = self._cover(step)
            self.tensors[step.target] = None if found is None or found.is_indexed else found
        self.waiting.clear()

    def _cover(self, step: Step) -> Statistics | None:
        work, reads = step.work, [self.tensors[use.node] for use in step.reads]
        covered = [(x, use.indices) for x, use in zip(reads, step.reads, strict=True) if x]
        if not step.result.is_indexed:
            return step.result.with_symmetry(None)
        if isinstance(work, Given):
            return self._of_operand(step.result)
        if len(covered) < len(reads) or isinstance(work, EmptyStage):
            return None
        if isinstance(work, Stage):
            return self._of_product(step, work)
        if isinstance(work, Sum):
            return sum_statistics(step.indices, covered)
        if isinstance(work, Selection):
            return selected_statistics(work, covered[0][0])
        return reads[0]  # a conjugate, or a quotient

    def _of_operand(self, known: Statistics) -> Statistics | None:
        pattern = known.pattern
        if pattern is None or not known.nnz or known.nnz * _COVERING_BYTES > self.room:
            return None
        blocks = None
        if pattern.ndim and known.nnz >= _LEAST_DENSITY * volume(known.shape):
            blocks = covering_blocks(pattern, None)
        if blocks is None or blocks.nnz < _LEAST_CELLS * blocks.count:
            blocks = grids.lifted(pattern)
        return None if blocks is None else block_statistics(blocks)

    def _of_product(self, step: Step, stage: Stage) -> Statistics | None:
        leaves = []
        for node, indices in step.reads:
            known = self.tensors[node]
            assert known is not None
            leaves.append(TreeLeaf(node, known, indices))
        network = Network(leaves, step.indices, Samples(0))
        twins = dict(zip(stage.reads, network.factors, strict=True))
        for tree in stage.tree.walk():
            if tree.children and tree not in twins and all(x in twins for x in tree.children):
                parts = [twins[child] for child in tree.children]
                twins[tree] = twin = network.join(*parts) if parts[1:] else parts[0]
                if twin.size.blocks is None:
                    return None
                self.trees[tree] = twin
        return twins[stage.tree].size.statistics(step.indices, network.extents)
