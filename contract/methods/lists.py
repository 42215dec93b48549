"""A product of two tensors as a recorded list of multiply-adds."""

from __future__ import annotations

import math

import numpy as np

from fiberfuse.expression.program import Indices
from fiberfuse.formats.keys import ranks
from fiberfuse.kernels.index import joins
from fiberfuse.kernels.tape.spec import Kind, Operation
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.stored import Sparse, Stored, extents_of, from_sorted_words

_SHORT_LIST = 4096  # its values lie in the nearest caches, whatever its order
_FAR_VALUES = 2**18
_LONG_RUN = 8  # entries; the end of a shorter one is mispredicted too often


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
            in_runs=_LONG_RUN * int(np.count_nonzero(places[1:] != places[:-1])) < len(places),
        )
    )
    return from_sorted_words(out, indices, shape, distinct)
