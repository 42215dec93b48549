"""The first run of a `DenseNetwork`, whose steps need no walk: none has a method to choose."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from fiberfuse.expression.program import Indices
from fiberfuse.formats.keys import Array
from fiberfuse.kernels.tape.spec import Operation
from fiberfuse.planning.dense_networks import DenseNetwork
from fiberfuse.recording.products import record_product
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.recording import ArrayLayout, Recording, Result
from fiberfuse.recording.stored import Dense, extents_of
from fiberfuse.recording.tapes import renumbered


def build_network(network: DenseNetwork, values: Sequence[Array]) -> tuple[Recording, list[Array]]:
    recorder, steps = Recorder(values, network.job, keeps=True), network.steps.steps
    tensors = [_factor(f.source, f.indices, values[f.source]) for f in network.factors]
    tensors.append(Dense(recorder.one, (), (), ()))
    products = _Products(recorder)
    for left, right, kept in steps[:-1]:
        tensors[left] = products.record(tensors[left], tensors[right], kept)
    left, right, _ = steps[-1]
    last = record_product(recorder, tensors[left], tensors[right], network.output)
    last = last.transposed(network.output)
    recorder.flush([last.buffer], last=True)
    result = Result(last.buffer, ArrayLayout(last.shape, last.strides))
    recording = Recording(recorder.routines, len(values), recorder.dtype, [result], recorder.sizes)
    return recording, [recorder.arrays[last.buffer]]


class _Recorded(NamedTuple):
    """The result's `modes` number the factors' indices. It and any copies are `made`."""

    factors: tuple[int, int]
    made: range
    operations: list[Operation]
    result: Dense
    modes: list[int]


class _Products:
    """Chains and lattices repeat a few kinds of step, so each kind is worked out once."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.kinds: dict[Hashable, _Recorded] = {}

    def record(self, left: Dense, right: Dense, kept: Indices) -> Dense:
        recorder, names = self.recorder, left.indices + right.indices
        kind = left[2:], right[2:], *map(names.index, right.indices + kept)
        if (known := self.kinds.get(kind)) is None:
            buffers, operations = len(recorder.sizes), len(recorder.pending)
            result = record_product(recorder, left, right, kept, any_order=True)
            made, modes = range(buffers, len(recorder.sizes)), [*map(names.index, result.indices)]
            self.kinds[kind] = _Recorded(
                (left.buffer, right.buffer), made, recorder.pending[operations:], result, modes
            )
            return result
        number = {-1: -1, known.factors[0]: left.buffer, known.factors[1]: right.buffer}
        for buffer in known.made:
            number[buffer] = recorder.buffer(recorder.sizes[buffer])
        for operation in known.operations:
            recorder.pending.append(renumbered(operation, number))
        indices = tuple(map(names.__getitem__, known.modes))
        return Dense(number[known.result.buffer], indices, *known.result[2:])


def _factor(buffer: int, indices: Indices, array: Array) -> Dense:
    """A repeated index runs along a diagonal."""
    size = array.itemsize
    whole = Dense(buffer, indices, array.shape, tuple([n // size for n in array.strides]))
    if len({*indices}) == len(indices):
        return whole
    strides = dict.fromkeys(indices, 0)
    for index, stride in zip(indices, whole.strides, strict=True):
        strides[index] += stride
    return Dense(buffer, (*strides,), (*extents_of(whole).values(),), (*strides.values(),))
