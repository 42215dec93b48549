"""The blocks method for entry-wise patterns that fall into independent, nearly full blocks."""

from __future__ import annotations

import math
from collections.abc import Mapping

from fiberfuse.estimation import costs, sizes
from fiberfuse.estimation.components import block_count
from fiberfuse.estimation.ledger import POSITION, Holding, Ledger
from fiberfuse.estimation.statistics import Statistics
from fiberfuse.estimation.trees import Tree
from fiberfuse.expression.program import Indices
from fiberfuse.job import Job
from fiberfuse.methods.components import Blocks
from fiberfuse.methods.joins import count_join_bytes, join_of, long_key_bytes
from fiberfuse.methods.stages import NO_CHOICE, Choice, Chooser, Factors, Stage
from fiberfuse.recording.stored import Stored
from fiberfuse.runtime.blas_buffers import NUMPY, SCIPY, threads_with_buffers

_TILING_BYTES = 8  # for each entry that goes into or comes out of the blocks
_NUMBERING_BYTES = 24  # for each that comes out, while its key is made and sorted


class HiddenBlockStage(Stage):
    method = "blocks"

    @classmethod
    def choose(
        cls, chooser: Chooser, tree: Tree, order: Indices | None, reach: int, rival: Choice
    ) -> Choice:
        cost = _guessed_cost(tree, rival.stage.cost if rival.stage else math.inf, chooser.job)
        return NO_CHOICE if cost == math.inf else cls.after_factors(chooser, tree, order, cost)

    @classmethod
    def settle(cls, chosen: Stage, factors: Factors, rival: Stage | None) -> Stage | None:
        job = factors.recorder.job
        join = None if len(factors.tensors) < 2 or job.tiny else factors.derived(join_of, chosen)
        if join is None or not join.multiplies:
            return None
        if rival and any(job.onto) and len(chosen.tree.step_indices) == len(chosen.indices):
            return None  # BLAS gains little on an outer product, and a list drops what is not kept
        if not _is_intense(join.multiplies, join.left.nnz + join.right.nnz, job):
            return None
        blocks = factors.derived(_blocks_of, chosen)
        to_beat = rival.cost if rival else join.multiplies * costs.SCATTER_MULTIPLY
        if (
            blocks.cost < to_beat
            and _fits(blocks.all_cells, job)
            and (job.padding or not blocks.padded)
            and all(threads_with_buffers(library, 1) for library in (SCIPY, NUMPY))
        ):
            return cls(chosen.tree, chosen.order, blocks.cost, join.multiplies)
        return None

    def count_bytes(
        self, ledger: Ledger, job: Job, factors: Mapping[Tree, Holding], result: Statistics
    ) -> Holding:
        count_join_bytes(ledger, factors)
        for known, indices, *_ in (*factors.values(), Holding(result, self.indices)):
            ledger.scratch(known.nnz * _TILING_BYTES, indices)
            ledger.scratch(known.nnz * job.itemsize, indices, replayed=True)
            ledger.recorded(known.nnz * POSITION, indices)
        ledger.scratch(result.nnz * (_NUMBERING_BYTES + long_key_bytes(result)), self.indices)
        return ledger.store(result, self.indices)

    def record(self, factors: Factors) -> Stored:
        return factors.derived(_blocks_of, self).record(factors.recorder)


def _blocks_of(factors: Factors, stage: Stage) -> Blocks:
    join = factors.derived(join_of, stage)
    assert join is not None
    return Blocks(join, stage.indices)


def _is_intense(multiplies: float, entries: float, job: Job) -> bool:
    """Whether there is work enough for each entry, and in all, to pay for gathering them."""
    return job.blas and multiplies >= max(costs.BLAS_INTENSITY * entries, 20 * costs.BLAS_CALL)


def _fits(cells: float, job: Job) -> bool:
    return cells * (job.itemsize + _NUMBERING_BYTES) <= job.budget.for_a_result


def _guessed_cost(tree: Tree, rival: float, job: Job) -> float:
    """From the counts alone, unless those promise so much that a look at a pattern is worth it."""
    entries = tree.size.nnz + sum(child.size.nnz for child in tree.children)
    if len(tree.children) < 2 or not _is_intense(tree.multiplies, entries, job):
        return math.inf
    left, right = tree.children
    kept = tree.size.spreads
    rows, columns = (sizes.projected_nnz(child.size, kept) for child in tree.children)
    depth = min(
        sizes.projected_nnz(left.size, right.size.spreads),
        sizes.projected_nnz(right.size, left.size.spreads),
    )

    def cost(blocks: float) -> float:
        padded = max(rows * depth * columns / blocks**2, tree.multiplies)
        cells = (rows * depth + depth * columns + rows * columns) / blocks
        if not _fits(cells, job):
            return math.inf
        setup = entries * costs.BLOCK_SETUP * job.setup_share
        return costs.block_product(padded, cells, entries, blocks) + setup

    blocks = max(rows * columns / max(tree.size.nnz, 1.0), 1.0)
    if blocks > 1.5 and cost(blocks) < rival:
        blocks = min(blocks, block_count(left, right, kept, job.planning_bytes) or blocks)
    return cost(blocks)
