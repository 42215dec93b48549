import copy
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tensor_cases import assert_holds, random_pairs, read_only

from fiberfuse.errors import OperandTypeError
from fiberfuse.formats.edits import Inserts
from fiberfuse.formats.store import overwrite
from fiberfuse.formats.tensor import SparseTensor


def test_edits_between_reads_agree_with_numpy():
    for rng, array, tensor in random_pairs(0, 100):
        sibling, before, layout = tensor.with_data(tensor.data), array.copy(), tensor.layout
        for _ in range(20 if array.size else 0):
            point, value = tuple(rng.integers(-n, n) for n in array.shape), rng.integers(9)
            if rng.random() < 0.5:
                tensor[point] = array[point] = value
            else:
                tensor[point] += value
                array[point] += value
            assert tensor[point] == array[point]
            if rng.random() < 0.2:
                assert tensor.nnz == len(tensor.data)
        assert_holds(tensor, array)
        assert_holds(sibling, before)
        assert tensor.layout == layout


def test_inserts_rebuild_the_pattern_once(monkeypatch):
    tensor, merges, merged = SparseTensor((2**40, 2**40)), [], Inserts.merged
    monkeypatch.setattr(Inserts, "merged", lambda *args: merges.append(1) or merged(*args))
    for k in range(1000):
        tensor[k << 20, -k] += k
        assert tensor.nnz == k + 1
    assert tensor.data.tolist() == list(range(1000)) and merges == [1]


@pytest.mark.parametrize(
    "duplicate",
    [
        SparseTensor.copy,
        copy.copy,
        copy.deepcopy,
        lambda tensor: pickle.loads(pickle.dumps(tensor)),
        lambda tensor: SparseTensor.from_bytes(tensor.to_bytes()),
    ],
)
def test_copies_are_independent_and_include_pending_inserts(duplicate):
    tensor = SparseTensor.from_dense([1, 0, 0])
    tensor[1] = 2
    other = duplicate(tensor)
    other[0], other[2], tensor[1] = 7, 8, 9
    assert_holds(tensor, np.array([1, 9, 0]))
    assert_holds(other, np.array([7, 2, 8]))


def test_writing_to_read_only_values_copies_them():
    values = read_only(np.array([1.0, 2.0]))
    tensor = SparseTensor.from_dense([1, 1]).with_data(values)
    tensor[0] = 5
    assert (tensor.data.tolist(), values.tolist()) == ([5, 2], [1, 2])


def test_overwrite_drops_pending_inserts():
    tensor, source = SparseTensor((2,)), SparseTensor.from_dense([0, 3.0])
    tensor[0] = 1
    overwrite(tensor, source.pattern, source.data)
    assert_holds(tensor, np.array([0, 3.0]))


@pytest.mark.parametrize("value", [1j, np.complex64(1), 300, np.int64(300), np.nan, "1", None, [1]])
def test_a_value_that_does_not_fit_changes_nothing(value):
    tensor = SparseTensor((2,), "i1")
    with pytest.raises(OperandTypeError):
        tensor[0] = value
    assert tensor.nnz == 0


def test_threads_read_a_tensor_with_pending_inserts():
    barrier = threading.Barrier(4)

    def read(tensor, role):
        barrier.wait()
        if role < 2:
            return tensor.pattern if tensor.todense().tolist() == list(range(1, 201)) else None
        right = all(tensor[k] == k + 1 and tensor.nnz == 200 for k in range(200))
        return tensor.pattern if right else None

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            for _ in range(20):
                tensor = SparseTensor.from_coo([range(1, 200, 2)], range(2, 201, 2), (200,))
                for k in range(0, 200, 2):
                    tensor[k] = k + 1
                seen = list(pool.map(read, [tensor] * 4, range(4)))
                assert all(pattern is tensor.pattern for pattern in seen)
    finally:
        sys.setswitchinterval(interval)
