"""The list method: a product of two tensors as a recorded list of multiply-adds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fiberfuse.estimation import costs
from fiberfuse.estimation.ledger import POSITION, Holding, Ledger
from fiberfuse.estimation.statistics import Statistics, occupied
from fiberfuse.estimation.trees import Tree
from fiberfuse.expression.program import Indices
from fiberfuse.formats.keys import ranks
from fiberfuse.job import Job
from fiberfuse.kernels.index import joins
from fiberfuse.kernels.tape.spec import Kind, Operation
from fiberfuse.methods.joins import (
    LISTING_BYTES,
    OVERRUN,
    Join,
    count_join_bytes,
    join_of,
    long_key_bytes,
    short_join,
)
from fiberfuse.methods.stages import NO_CHOICE, Choice, Chooser, Factors, Stage
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.stored import Stored, from_sorted_words

_LONGEST_LIST = 2**22  # multiplies, and entries of the factors; a longer one streams from memory
_SELECTIVE = 8  # entries of a factor for each multiply
_MOST_THINNED_STEPS = 12  # the share that is read is a guess, which gets worse with each step
_PAIRING_BYTES = 44  # for each multiply
_SHORT_LIST = 4096  # its values lie in the nearest caches, whatever its order
_FAR_VALUES = 2**18  # fewer stay in the cache, where fetching ahead only costs
_LONG_RUN = 8  # entries; the end of a shorter one is mispredicted too often


class ListStage(Stage):
    method = "list"

    @staticmethod
    def is_obvious(tree: Tree, job: Job) -> bool:
        """Small steps, and those that pick a few entries out of a large sparse factor."""
        entries, short = sum([child.size.nnz for child in tree.children]), short_join(job)
        if job.tiny or max(tree.multiplies, entries / 2) <= short:
            return True
        stored = sum(x.size.nnz for x in tree.children if x.leaf and not x.size.dense)
        return (
            entries - stored <= 2 * short
            and tree.multiplies * _SELECTIVE <= stored <= 2 * job.budget.for_a_list / LISTING_BYTES
        )

    @classmethod
    def choose(
        cls, chooser: Chooser, tree: Tree, order: Indices | None, reach: int, rival: Choice
    ) -> Choice:
        job = chooser.job
        if not (cls.is_obvious(tree, job) or _may_be_listed(tree, job)):
            return NO_CHOICE
        alone = cls.after_factors(chooser, tree, order, _list_cost(tree).weighed(job))
        steps = _all_lists(tree, job)
        if len(steps) < 2:
            return alone
        total = _ListCost(*map(sum, zip(*steps.values(), strict=True))).weighed(job)
        stages = [
            cls(step, order if step is tree else None, cost.run, step.multiplies)
            for step, cost in reversed(steps.items())
        ]
        return Choice.of(total, stages) if total < alone.cost else alone

    @classmethod
    def settle(cls, chosen: Stage, factors: Factors, rival: Stage | None) -> Stage | None:
        join = None if rival else factors.derived(join_of, chosen)  # arrays need no list
        if join is None:
            return None
        longest = short_join(factors.recorder.job)
        if isinstance(chosen, cls):
            entries = join.left.nnz + join.right.nnz
            longest = max(OVERRUN * longest, chosen.tree.multiplies + entries / 2)
        if join.multiplies > max(longest, 0):
            return None
        cost = join.multiplies * costs.LIST_MULTIPLY
        return cls(chosen.tree, chosen.order, cost, join.multiplies)

    def count_bytes(
        self, ledger: Ledger, job: Job, factors: Mapping[Tree, Holding], result: Statistics
    ) -> Holding:
        count_join_bytes(ledger, factors)
        multiplies, indices = max(self.multiplies, result.nnz), self.tree.step_indices
        pairing = _PAIRING_BYTES + long_key_bytes(result) - 3 * POSITION
        ledger.scratch(multiplies * pairing, indices)
        ledger.recorded(multiplies * 3 * POSITION, indices)
        return ledger.store(result, self.indices)

    def record(self, factors: Factors) -> Stored:
        join = factors.derived(join_of, self)
        assert join is not None
        if not join.multiplies:
            return factors.nothing(self.indices)
        return record_list(factors.recorder, join, self.indices)


def _may_be_listed(tree: Tree, job: Job) -> bool:
    """Whether a list is short enough to be costed beside the other methods."""
    entries = sum(child.size.nnz for child in tree.children)
    longest = min(_LONGEST_LIST, job.budget.for_a_list / LISTING_BYTES)
    return max(tree.multiplies, entries) <= longest


class _ListCost(NamedTuple):
    run: float
    setup: float

    def weighed(self, job: Job) -> float:
        noticed = max(self.setup - costs.UNNOTICED_SETUP * job.replayed, self.setup / 100)
        return self.run + job.setup_share * noticed


def _list_cost(tree: Tree, alive: float = 1.0) -> _ListCost:
    """Of one step, of whose result only the share `alive` is read."""
    entries = sum(child.size.nnz for child in tree.children)
    setup = (tree.multiplies + tree.size.nnz) * costs.LIST_SETUP + entries * costs.SORT_SETUP / 2
    run = tree.multiplies * costs.LIST_MULTIPLY + tree.size.nnz * costs.STREAM
    return _ListCost(costs.OPERATION + alive * run, setup)


def _all_lists(tree: Tree, job: Job) -> dict[Tree, _ListCost]:
    """Each step's cost if all were lists, from the top; empty if they cannot be.

    A tape of lists leaves out the products that no later one reads, which may be nearly all.
    """
    found: dict[Tree, _ListCost] = {}
    stack = [(tree, 1.0)]
    while stack:
        step, alive = stack.pop()
        if step.size.dense or not _may_be_listed(step, job) or len(found) == _MOST_THINNED_STEPS:
            return {}
        found[step] = _list_cost(step, alive)
        for child in step.children:
            if child.leaf is None:
                entries = max(child.size.nnz, 1.0)
                stack.append((child, occupied(entries, alive * step.multiplies) / entries))
    return found


def record_list(recorder: Recorder, join: Join, indices: Indices) -> Stored:
    left, right = join.left, join.right
    one, other = joins.pair_up(join.left_keys, join.starts, join.order)
    shape = tuple(join.extents[index] for index in indices)
    firsts = left.share_of_words(indices, join.extents)
    seconds = right.share_of_words(indices, join.extents, without=left.indices)
    words = [a.take(one) + b.take(other) for a, b in zip(firsts, seconds, strict=True)]
    distinct, places = ranks(words, shape)
    if len(places) <= _SHORT_LIST and set(right.indices).intersection(indices) <= set(left.indices):
        # Neighbours would add to one place, each waiting for the one before.
        apart = np.argsort(other, kind="stable")
        one, other, places = one.take(apart), other.take(apart), places.take(apart)
    out = recorder.zeros(len(distinct[0]))
    recorder.pending.append(
        Operation(
            Kind.LIST,
            out,
            left.buffer,
            right.buffer,
            inner_count=len(places),
            out_inner=places,
            left_inner=one if left.positions is None else left.positions.take(one),
            right_inner=other if right.positions is None else right.positions.take(other),
            fetches_ahead=left.nnz > max(_FAR_VALUES, 4 * len(places)),
            # A sum in a register may round otherwise than the nest whose place the list takes.
            in_runs=not recorder.job.in_order
            and _LONG_RUN * int(np.count_nonzero(places[1:] != places[:-1])) < len(places),
        )
    )
    return from_sorted_words(out, indices, shape, distinct)
