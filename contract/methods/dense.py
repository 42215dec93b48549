"""The dense method: the product of two arrays with any strides, or the total of one."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

import numpy as np

from fiberfuse.estimation.ledger import Holding, Ledger
from fiberfuse.estimation.statistics import Statistics, volume
from fiberfuse.estimation.trees import Tree
from fiberfuse.expression.program import Indices
from fiberfuse.job import Job
from fiberfuse.kernels.tape.axes import is_run
from fiberfuse.methods.stages import NO_CHOICE, Choice, Chooser, Factors, Stage
from fiberfuse.recording.axes import (
    LONGEST_TABLE,
    by_stride,
)
from fiberfuse.recording.products import record_product
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.stored import Dense, Sparse, Stored, contiguous, extents_of
from fiberfuse.recording.strided import new_dense, record_copy
from fiberfuse.recording.tables import record_matrices


class DenseStage(Stage):
    method = "dense"

    @staticmethod
    def is_obvious(tree: Tree, job: Job) -> bool:
        """A total of one sparse tensor is that of the array of its values."""
        is_total = len(tree.children) == 1 and not tree.indices and not tree.children[0].size.blocks
        return tree.size.dense or is_total

    @classmethod
    def choose(
        cls, chooser: Chooser, tree: Tree, order: Indices | None, reach: int, rival: Choice
    ) -> Choice:
        if not cls.is_obvious(tree, chooser.job):
            return NO_CHOICE
        return cls.after_factors(chooser, tree, order, tree.own_cost)

    @classmethod
    def settle(cls, chosen: Stage, factors: Factors, rival: Stage | None) -> Stage | None:
        arrays = _arrays(factors, chosen)
        if not all(isinstance(factor, Dense) for factor in arrays):
            return None
        multiplies = volume(extents_of(*arrays).values())
        return cls(chosen.tree, chosen.order, chosen.cost, multiplies)

    def count_bytes(
        self, ledger: Ledger, job: Job, factors: Mapping[Tree, Holding], result: Statistics
    ) -> Holding:
        if len(factors) == 2 and len(self.tree.step_indices) > len(self.indices):
            for factor in factors.values():
                if not is_matrix(factor.indices, factor.order, self.indices):
                    ledger.scratch(factor.known.nnz * job.itemsize, factor.indices, replayed=True)
        return ledger.store(result, self.indices)

    def record(self, factors: Factors) -> Stored:
        left, right = _arrays(factors, self)
        assert isinstance(left, Dense) and isinstance(right, Dense)
        if len(factors.tensors) == 1 and not self.indices:
            left = _partial_totals(factors.recorder, left)
        return record_product(factors.recorder, left, right, self.indices)


def _arrays(factors: Factors, stage: Stage) -> tuple[Stored, Stored]:
    left, right = factors.pair
    is_total = len(factors.tensors) == 1 and not stage.indices
    if is_total and isinstance(left, Sparse) and left.positions is None and left.indices:
        left = contiguous(left.buffer, left.indices[:1], (left.nnz,))
    return left, right


def _partial_totals(recorder: Recorder, tensor: Dense) -> Dense:
    """Few values with the same total. A long run is summed as the rows of a matrix, so that threads
    share it, and it needs no row of ones as long as itself."""
    order, width = by_stride(tensor), LONGEST_TABLE
    is_contiguous = is_run(order, extents_of(tensor), tensor.stride_of)
    if tensor.nnz <= 2 * width or not is_contiguous or tensor.stride_of[order[-1]] != 1:
        return tensor
    (rows, rest), index = divmod(tensor.nnz, width), tensor.indices[:1]
    ones = record_copy(recorder, Dense(recorder.one, index, (width,), (0,)), index)
    parts = [(rows, width, 0), (1, rest, rows)][: 1 + bool(rest)]
    table = [(m, 1, k, tensor.offset + n * width, 0, n, k, k, 1, 0, 1, 0) for m, k, n in parts]
    totals = new_dense(recorder, index, {index[0]: rows + bool(rest)})
    record_matrices(recorder, (totals.buffer, tensor.buffer, ones.buffer), np.array(table))
    return _partial_totals(recorder, totals)


def is_matrix(indices: Indices, order: Indices | None, kept: Indices) -> bool:
    """Whether BLAS can take a factor as it lies: its summed modes are together at one end."""
    if order is None:
        return len(indices) <= 2
    return len(list(itertools.groupby(index in kept for index in order))) <= 2
