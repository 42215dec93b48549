import numpy as np
import pytest
from tensor_cases import (
    assert_holds,
    assert_identical,
    in_random_layout,
    random_array,
    random_index_key,
    random_key,
    random_pairs,
)

from fiberfuse.errors import CoordinateError, OperandTypeError
from fiberfuse.formats import indexing, walks
from fiberfuse.formats.tensor import SparseTensor


@pytest.mark.parametrize("make_key", [random_key, random_index_key])
def test_subscripts_agree_with_numpy(make_key):
    for rng, array, tensor in random_pairs(0, 300, "f4"):
        for _ in range(4):
            key = make_key(rng, array.shape)
            found, expected = tensor[key], array[key]
            if expected.ndim:
                assert_holds(found, expected)
                assert not np.shares_memory(found.data, tensor.data)
            else:
                assert type(found) is np.float32 and found == expected


def test_lists_along_the_first_level():
    for rng, array, tensor in random_pairs(1, 150, "f4"):
        if array.ndim and array.size:
            mode = tensor.mode_order[0]
            rows = rng.integers(-array.shape[mode], array.shape[mode], rng.integers(0, 9))
            key = (*[slice(None)] * mode, rows)
            assert_holds(tensor[key], array[key])


def test_items_list_the_stored_entries():
    for _, array, tensor in random_pairs(1, 50):
        entries = dict(tensor.items())
        assert len(entries) == tensor.nnz
        for point in np.ndindex(array.shape):
            assert tensor[point] == entries.get(point, 0) == array[point]
    long = SparseTensor.from_dense(np.arange(1, 10_000))
    assert list(long.items()) == [((k,), k + 1) for k in range(9_999)]


def test_slices_keep_the_layout_and_add_no_entries():
    matrix = SparseTensor.from_dense(np.eye(5), layout="csr")
    assert matrix[1:3].layout == "csr"
    assert matrix[:, 2].nnz == 1


def test_slices_of_a_huge_tensor():
    n = 2**63 - 1
    tensor = SparseTensor.from_coo([[0, 5, n - 1], [n - 1, 2**40, 3]], [1, 2, 3], (n, n))
    assert (tensor[5, 2**40], tensor[-1, 3], tensor[5, 0]) == (2, 3, 0)
    assert dict(tensor[::-1, 3].items()) == {(0,): 3}
    assert dict(tensor[5:, :: 2**39].items()) == {(0, 2): 2}
    assert dict(tensor[:: 2**70, -1].items()) == {(0,): 1}
    assert SparseTensor.from_coo([[1]], [1], (n,))[2**40 :].nnz == 0


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        ((2, 0), CoordinateError, "index 2 is outside mode 0"),
        ((0, -4), IndexError, "extent 3"),
        ((0, 0, 0), CoordinateError, "too many"),
        ((..., ...), CoordinateError, "ellipsis"),
        (slice(None, None, 0), CoordinateError, "step 0"),
        ((0, 1.0), OperandTypeError, "1.0"),
        ((True, 0), OperandTypeError, "True"),
        ([0.0, 1], OperandTypeError, "subscript"),
        (slice(0.5), OperandTypeError, "subscript"),
        ([0, 2], CoordinateError, "index 2 is outside mode 0"),
        (np.array([2**64 - 1], "u8"), CoordinateError, "outside"),
        (([0, 1], [0, 1, 2]), CoordinateError, "broadcast"),
        ([True] * 3, CoordinateError, "mask of shape"),
    ],
)
def test_bad_subscripts_are_refused(key, error, message):
    with pytest.raises(error, match=message):
        SparseTensor((2, 3))[key]


def test_iteration_points_to_items():
    with pytest.raises(OperandTypeError, match="items"):
        list(SparseTensor((2**40, 3)))


def test_a_sparse_mask():
    for rng, array, tensor in random_pairs(2, 60, min_order=1):
        mask = rng.random(array.shape[: rng.integers(1, array.ndim + 1)]) < 0.5
        assert_holds(tensor[in_random_layout(rng, mask)], array[mask])


def test_index_arrays_are_not_broadcast_against_each_other():
    n, chosen = 2**40, np.arange(10**5)[::-1] * 3
    tensor = SparseTensor.from_coo(
        [[0, 3, 4], [3, 3, 0], [6, 0, 0], [9, 0, 0]], [1, 2, 3], (n,) * 4
    )
    part, last = tensor[np.ix_(*[chosen] * 4)], len(chosen) - 1
    assert part.shape == (len(chosen),) * 4
    assert dict(part.items()) == {
        (last, last - 1, last - 2, last - 3): 1,
        (last - 1, last - 1, last, last): 2,
    }


def test_long_fibers_are_searched_or_scanned():
    rng = np.random.default_rng(3)
    array = random_array(rng, (3, 4000))
    for layout in ("csf", "csr", "csc", "coo"):
        tensor = SparseTensor.from_dense(array, layout=layout)
        for count in (2, 30, 3000):
            columns = rng.integers(4000, size=count)
            for key in [(1, columns), (slice(None), columns), (2, slice(9, None, 4000 // count))]:
                assert_holds(tensor[key], array[key])
    assert SparseTensor.from_dense(array, layout="csr")[[2, 0]].layout == "csr"


def test_repeated_slices_along_a_late_mode_stop_scanning(monkeypatch):
    scans, scan = [], walks._scanned
    monkeypatch.setattr(walks, "_scanned", lambda *args: scans.append(1) or scan(*args))
    array = random_array(np.random.default_rng(4), (12, 12, 100))
    tensor = SparseTensor.from_dense(array)
    for k in range(100):
        tensor.data[:] += 1  # what is kept holds no values
        array += array != 0
        assert np.array_equal(tensor[..., k].todense(), array[..., k])
    assert 0 < len(scans) < 30


def test_reordered_copies_give_the_same_parts(monkeypatch):
    monkeypatch.setattr(walks, "_FEWEST_REORDERED", 0)
    monkeypatch.setattr(walks, "_SORTING_COST", 0)
    monkeypatch.setattr(indexing, "_FEW_ENTRIES", 0)
    reordered = 0
    for rng, array, tensor in random_pairs(5, 150, min_order=2):
        for make_key in (random_key, random_index_key) * 2:
            key = make_key(rng, array.shape)
            if array[key].ndim:
                first = tensor[key]
                assert_identical(tensor[key], first)
                assert_holds(first, array[key])
        copies = [x for x in tensor.pattern.reorderings.values() if isinstance(x, walks.Reordering)]
        assert len(copies) <= 2
        reordered += bool(copies)
    assert reordered > 30
