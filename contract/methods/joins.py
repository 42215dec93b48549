"""Which entries of two tensors meet: the index work that lists and blocks both start from."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from fiberfuse.estimation.ledger import KEY, Holding, Ledger, key_bytes, sorting_bytes
from fiberfuse.estimation.statistics import Statistics, volume
from fiberfuse.estimation.trees import Tree
from fiberfuse.formats.keys import ranks
from fiberfuse.formats.pattern import Pattern
from fiberfuse.job import Job
from fiberfuse.kernels.index import joins
from fiberfuse.methods.stages import Factors, Stage, extents_in
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.stored import Dense, Sparse, Stored, as_sparse, extents_of, narrowed

# Listing costs some forty runs of the list, so a product that may never come again is listed
# without a contest only when that is over in a few milliseconds.
_SHORT_JOIN = {"once": 2**16, "few": 2**16, "many": 2**21}
LISTING_BYTES = 64  # for each multiply
OVERRUN = 8  # how far past its estimate a join may go before a nest takes over
_JOINING_BYTES = 16  # for each entry of the factors
_LARGE_ARRAY = 2**14  # cells; giving a key to fewer is quicker than finding those that are met
_FEW_PICKS = 4  # fibers of an array for each entry that picks one


def short_join(job: Job) -> float:
    """The most multiplies that are paired one by one without asking what that costs."""
    return min(_SHORT_JOIN[job.runs], job.budget.for_a_shortcut / LISTING_BYTES)


class Join:
    """Two tensors' entries, numbered by their coordinates on the indices that both hold."""

    def __init__(self, left: Sparse, right: Sparse) -> None:
        if right.nnz > 4 * left.nnz:
            left, right = right, left  # only the right side is sorted into buckets
        self.left, self.right = left, right
        self.extents = extents_of(left, right)
        larger = max(left, right, key=lambda tensor: tensor.nnz)
        stored = (larger.indices[mode] for mode in larger.pattern.mode_order)
        self.shared = tuple(i for i in stored if i in left.indices and i in right.indices)
        shape = [self.extents[index] for index in self.shared]
        left_words, right_words = left.words(self.shared), right.words(self.shared)
        self.key_count = math.prod(shape)
        self.left_keys, self.right_keys = left_words[0], right_words[0]
        if self.key_count > 4 * (left.nnz + right.nnz) + 1024:
            both = [np.concatenate(pair) for pair in zip(left_words, right_words, strict=True)]
            distinct, keys = ranks(both, shape)
            self.key_count = len(distinct[0])
            self.left_keys, self.right_keys = keys[: left.nnz], keys[left.nnz :]
        self.starts, self.order = joins.bucket(self.right_keys, self.key_count)
        self.multiplies = joins.count_pairs(self.left_keys, self.starts)


def join_of(factors: Factors, stage: Stage) -> Join | None:
    """None for two arrays, and for factors that have turned out too large to be paired."""
    (left, right), recorder = factors.pair, factors.recorder
    foreseen = sum(child.size.nnz for child in stage.tree.children)
    most = min(OVERRUN * max(foreseen, short_join(recorder.job)), 2**31 - 1)
    if left.nnz + right.nnz > most or (isinstance(left, Dense) and isinstance(right, Dense)):
        return None
    left, right = _fibers_met(left, right), _fibers_met(right, left)
    return Join(listable(recorder, left), listable(recorder, right))


def _fibers_met(tensor: Stored, other: Stored) -> Stored:
    """Of a large array, only the fibers that few entries of the other factor pick."""
    if not (isinstance(tensor, Dense) and isinstance(other, Sparse)) or tensor.nnz < _LARGE_ARRAY:
        return tensor
    shared = [mode for mode, index in enumerate(tensor.indices) if index in other.indices]
    extents = [tensor.shape[mode] for mode in shared]
    if _FEW_PICKS * other.nnz > math.prod(extents):
        return tensor
    words = ranks(other.words([tensor.indices[mode] for mode in shared]), extents)[0]
    order = (*shared, *[mode for mode in range(len(tensor.shape)) if mode not in shared])
    full = [mode not in shared for mode in order]
    pattern = Pattern.from_sorted_words(tensor.shape, order, words, full)
    positions = narrowed(pattern.keys(tensor.strides) + tensor.offset)
    return Sparse(tensor.buffer, tensor.indices, pattern, positions)


def listable(recorder: Recorder, tensor: Stored) -> Sparse:
    """Lists hold positions in 32 bits."""
    sparse = as_sparse(tensor)
    if sparse.positions is None or sparse.positions.itemsize == 4:
        return sparse
    buffer = recorder.gathered(sparse.buffer, sparse.positions, sparse.nnz)
    return Sparse(buffer, sparse.indices, sparse.pattern)


def count_join_bytes(ledger: Ledger, factors: Mapping[Tree, Holding]) -> None:
    """Keys are ranked by a sort where they are too many for a table."""
    held, extents = list(factors.values()), extents_in(factors)
    shape = [extents[index] for index in held[0].indices if held[1:] and index in held[1].indices]
    each = _JOINING_BYTES
    if volume(shape) > 4 * sum(factor.known.nnz for factor in held):
        each = sorting_bytes(shape) + 2 * key_bytes(shape)
    for factor in held:
        ledger.scratch(factor.known.nnz * each, factor.indices)


def long_key_bytes(result: Statistics) -> int:
    """What keys of several words add, for each key that is made and sorted."""
    return 3 * (key_bytes(result.shape) - KEY)
