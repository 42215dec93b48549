"""The batch method: one small sparse product for each row of some arrays, with rows side by side.

The steps of one row become lists, which the kernels run with a row in each vector lane.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fiberfuse.estimation import costs
from fiberfuse.estimation.ledger import POSITION, Holding, Ledger
from fiberfuse.estimation.statistics import Statistics, volume
from fiberfuse.estimation.trees import Tree
from fiberfuse.expression.program import Indices
from fiberfuse.job import Job
from fiberfuse.kernels.loops.spec import LANES
from fiberfuse.methods.joins import LISTING_BYTES
from fiberfuse.methods.rows import record_rows
from fiberfuse.methods.stages import NO_CHOICE, Choice, Chooser, Factors, Stage, extents_in
from fiberfuse.recording.stored import Stored

_FEWEST_ROWS = 32 * LANES  # fewer do not repay making the lists
_LONGEST_ROW = 2**15  # multiplies and values, so that the lanes stay in the second cache
_MOST_DEPTH = 6  # of the steps that are taken in


class _Steps(NamedTuple):
    """`work` counts the multiplies and values of one row."""

    cost: float
    work: float = 0.0
    steps: tuple[Tree, ...] = ()
    earlier: tuple[Choice, ...] = ()


@dataclass(eq=False)
class BatchStage(Stage):
    method = "batch"
    swaps = False

    batch: Indices
    steps: Sequence[Tree]  # each after its factors

    @classmethod
    def choose(
        cls, chooser: Chooser, tree: Tree, order: Indices | None, reach: int, rival: Choice
    ) -> Choice:
        job, network = chooser.job, chooser.network
        batch = _batch_of(chooser, tree, order or tree.indices)
        rows, cells = (volume([network.extents[i] for i in x]) for x in (batch, tree.indices))
        if rows < _FEWEST_ROWS or cells >= 2**62 or (order and order[: len(batch)] != batch):
            return NO_CHOICE
        cost, work, steps, earlier = _taken_in(chooser, tree, batch[0], rows, math.inf, _MOST_DEPTH)
        if work > min(_LONGEST_ROW, job.budget.for_a_list / LISTING_BYTES / job.threads):
            return NO_CHOICE
        if len(steps) == 1 and len(tree.indices) > len(batch) and batch[-1:] == network.output[-1:]:
            return NO_CHOICE  # a nest has long rows there, and its result needs no transposing
        setup = work * costs.LIST_SETUP + tree.size.nnz * costs.PATTERN_SETUP * (
            tree.size.nnz < 0.99 * cells
        )
        cost += costs.NEST_CALL + tree.size.nnz * (costs.MOVE + costs.STORE)
        cost += job.setup_share * setup
        own = cost - sum([choice.cost for choice in earlier])
        return Choice(cost, cls(tree, order, own, tree.multiplies, batch, steps), earlier)

    @property
    def reads(self) -> Sequence[Tree]:
        return [child for step in self.steps for child in step.children if child not in self.steps]

    @property
    def made_order(self) -> Indices:
        return (*self.batch, *[i for i in self.order or self.tree.indices if i not in self.batch])

    def count_bytes(
        self, ledger: Ledger, job: Job, factors: Mapping[Tree, Holding], result: Statistics
    ) -> Holding:
        extents = extents_in(factors)
        rows = volume([extents[index] for index in self.batch])
        work = sum([step.multiplies + step.size.nnz for step in self.steps]) / rows
        ledger.scratch(work * LISTING_BYTES, ())
        ledger.recorded(work * (3 * POSITION + LANES * job.itemsize * job.threads), ())
        for known, indices, order, *_ in factors.values():
            together = order is not None and any(
                order[start : start + len(self.batch)] == self.batch for start in range(len(order))
            )
            if len(self.batch) > 1 and self.batch[0] in indices and not together:
                ledger.scratch(known.nnz * job.itemsize, indices, replayed=True)
        is_full = result.nnz >= volume(result.shape)
        return ledger.store(result, self.indices, 0.0 if is_full else None)._replace(on_tape=False)

    def record(self, factors: Factors) -> Stored:
        return record_rows(factors, self.steps, self.batch, self.indices)


def _batch_of(chooser: Chooser, tree: Tree, kept: Indices) -> Indices:
    """The most rows along result indices that the same arrays hold, and no sparse factor."""
    network = chooser.network
    if network.has_blocks or tree.size.dense:
        return ()
    if BatchStage not in chooser.memo:
        chooser.memo[BatchStage] = sum([x.members for x in network.factors if not x.size.dense])
    groups: dict[int, list[str]] = {}
    for index in kept:
        holders = network.holders[index] & tree.members
        if not holders & chooser.memo[BatchStage]:
            groups.setdefault(holders, []).append(index)
    extents = network.extents
    return tuple(max(groups.values(), key=lambda x: volume([extents[i] for i in x]), default=()))


def _taken_in(
    chooser: Chooser, tree: Tree, index: str, rows: float, read: float, depth: int
) -> _Steps:
    """With each factor that has rows either stored or taken in too, whichever is cheaper.

    At most `read` entries are wanted of the step, and lists leave out the others.
    """
    multiplies = tree.multiplies * min(read / max(tree.size.nnz, 1.0), 1.0)
    each = costs.LANE_MULTIPLY * max(chooser.job.itemsize / 8, 1)
    cost = multiplies * each + tree.size.nnz * each / 2
    parts = [_Steps(cost, (tree.multiplies + tree.size.nnz) / rows)]
    for child in tree.children:
        stored = chooser.stored(child, None, 0)
        part = _Steps(stored.cost, child.size.nnz, (), (stored,))
        if index in child.size.spreads:
            cost = stored.cost + child.size.nnz * costs.MOVE if child.size.dense else math.inf
            part = part._replace(cost=cost, work=child.size.nnz / rows)
            if child.children and depth and chooser.job.fusion:
                inner = _taken_in(chooser, child, index, rows, multiplies, depth - 1)
                part = inner if inner.cost < cost and inner.work <= _LONGEST_ROW else part
        parts.append(part)
    return _Steps(
        sum([part.cost for part in parts]),
        sum([part.work for part in parts]),
        (*[step for part in parts for step in part.steps], tree),
        tuple([choice for part in parts for choice in part.earlier]),
    )
