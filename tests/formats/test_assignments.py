"""Assignment to slices, index arrays and masks."""

import numpy as np
import pytest
import scipy.sparse
from tensor_cases import (
    assert_holds,
    in_random_layout,
    random_array,
    random_index_key,
    random_key,
    random_pairs,
    read_only,
)

from fiberfuse import SparseTensor
from fiberfuse.errors import MemoryLimitError, OperandTypeError, ShapeError
from fiberfuse.formats.assignments import Assignments


def random_value(rng, shape):
    """What to assign to the array, and what to the tensor."""
    if not shape or rng.random() < 0.25:
        return (int(rng.integers(3)),) * 2
    form = np.where(rng.random(len(shape)) < 0.8, shape, 1)[rng.choice([0, 0, 0, 1]) :]
    value = random_array(rng, tuple(form), rng.choice(["i1", "f8"]))
    return value, in_random_layout(rng, value) if rng.random() < 0.5 else value


@pytest.mark.parametrize("reads", [0, 0.5])
def test_assignments_agree_with_numpy(reads):
    for rng, array, tensor in random_pairs(0, 200, "f4"):
        sibling, before, layout = tensor.with_data(tensor.data), array.copy(), tensor.layout
        for _ in range(6):
            key = [random_key, random_index_key][rng.integers(2)](rng, array.shape)
            if array.size and rng.random() < 0.2:
                key = tuple(rng.integers(n) for n in array.shape)
            array[key], tensor[key] = random_value(rng, array[key].shape)
            if array.size and rng.random() < reads:
                point = tuple(rng.integers(n) for n in array.shape)
                assert tensor[point] == array[point]
            if rng.random() < reads:
                tensor[key] *= 2
                array[key] *= 2
                assert tensor.nnz == len(tensor.data)
        assert_holds(tensor, array)
        assert_holds(sibling, before)
        assert tensor.layout == layout


def test_zeros_are_not_stored_and_huge_parts_cost_nothing():
    n = 2**40
    tensor = SparseTensor.from_coo([[0, 5, 7], [1, 2, 3]], [1.0, 2, 3], (n, n))
    tensor[1:6] = 0
    tensor[:2, 5:7] = [[0, 4], [0, 0]]
    tensor[n // 2 :] = tensor[: n // 2]
    assert dict(tensor.items()) == {
        (row + shift, column): value
        for shift in (0, n // 2)
        for row, column, value in [(0, 1, 1), (0, 6, 4), (7, 3, 3)]
    }
    with pytest.raises(MemoryLimitError):
        tensor[0] = 1


def test_the_same_entries_keep_the_pattern_and_the_array_of_values():
    tensor = SparseTensor.from_dense(np.triu(np.ones((3, 3))), layout="csc")
    pattern, values = tensor.pattern, tensor.data
    tensor[1:] *= 5
    tensor[[0], ::-1] = scipy.sparse.csr_array([[1, 2, 3]])
    assert tensor.pattern is pattern and tensor.data is values
    assert_holds(tensor, np.array([[3.0, 2, 1], [0, 5, 5], [0, 0, 5]]))
    fixed = tensor.with_data(read_only(values))
    fixed[2] = [0, 0, 9]
    assert (fixed[2, 2], tensor[2, 2]) == (9, 5)


def test_what_waits_does_not_follow_later_changes_of_the_key_or_the_value():
    tensor, key, value = SparseTensor((3,)), np.array([0, 2]), SparseTensor.from_dense([1.0, 2])
    tensor[key] = value
    key[:], value.data[:] = 1, 7
    assert_holds(tensor, np.array([1.0, 0, 2]))


def test_a_run_of_assignments_is_merged_a_few_times(monkeypatch):
    merges, merged = [], Assignments.merged
    monkeypatch.setattr(Assignments, "merged", lambda *args: merges.append(1) or merged(*args))
    array = random_array(np.random.default_rng(0), (1200, 100))
    tensor = SparseTensor(array.shape)
    for k, row in enumerate(array):
        tensor[k] = row
    assert len(merges) == 1
    assert np.array_equal(tensor.todense(), array)


@pytest.mark.parametrize(
    ("value", "error"),
    [
        *(
            (value, OperandTypeError)
            for value in (300, [1, 300], [-129.0, 1], [np.nan, 1], [1j, 1])
        ),
        (SparseTensor.from_dense([0, 300]), OperandTypeError),
        ("12", OperandTypeError),
        ([1, 2, 3], ShapeError),
        (np.ones((2, 2)), ShapeError),
    ],
    ids=repr,
)
def test_a_refused_value_changes_nothing(value, error):
    array = np.array([[1, 2], [0, 3]], "i1")
    tensor = SparseTensor.from_dense(array)
    with pytest.raises(error):
        tensor[0] = value
    assert_holds(tensor, array)
