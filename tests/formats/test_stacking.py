import numpy as np
import pytest
import scipy.sparse
from tensor_cases import assert_holds, in_random_layout, random_array, random_pairs

import fiberfuse as ff
from fiberfuse.errors import ShapeError


def test_joins_agree_with_numpy():
    for rng, array, tensor in random_pairs(0, 200, "i1"):
        name = "stack" if not array.ndim or rng.random() < 0.4 else "concatenate"
        ndim = array.ndim + (name == "stack")
        axis, arrays, operands = rng.integers(-ndim, ndim), [array], [tensor]
        for _ in range(rng.integers(3)):
            shape = list(array.shape)
            if name == "concatenate":
                shape[axis] = rng.integers(4)
            other, at = random_array(rng, shape, rng.choice(["?", "u1", "f4"])), rng.integers(2)
            alike = ff.SparseTensor.from_dense(
                other, layout=tensor.layout, mode_order=tensor.mode_order
            )
            arrays.insert(at, other)
            operands.insert(at, [other, alike, in_random_layout(rng, other)][rng.integers(3)])
        found = getattr(ff, name)(operands, axis)
        assert_holds(found, getattr(np, name)(arrays, axis))
        assert not np.shares_memory(found.data, tensor.data)
        assert_holds(ff.concatenate(operands, None), np.concatenate(arrays, None))


def test_a_common_layout_stays_unless_it_would_store_more():
    matrix = scipy.sparse.csc_array(np.eye(2))
    assert [ff.concatenate([matrix] * 2, axis).layout for axis in (0, 1)] == ["csc", "csc"]
    rows = [
        ff.SparseTensor.from_dense(np.diag(d), layout=("compressed", "dense")) for d in np.eye(2)
    ]
    assert [ff.concatenate(rows, axis).nnz for axis in (0, 1)] == [4, 4]
    assert type(ff.stack([np.eye(2), [[1, 2], [3, 4]]])) is np.ndarray


def test_huge_tensors():
    n = 2**61
    tensor = ff.SparseTensor.from_coo([[1], [n - 1]], [2.0], (n, n))
    assert dict(ff.concatenate([tensor] * 2, 1).items()) == {(1, n - 1): 2, (1, 2 * n - 1): 2}
    assert dict(ff.stack([tensor] * 2, 1).items()) == {(1, 0, n - 1): 2, (1, 1, n - 1): 2}
    with pytest.raises(ShapeError, match="extent"):
        ff.concatenate([tensor] * 4)


@pytest.mark.parametrize("join", [ff.concatenate, ff.stack])
def test_refusals(join):
    a = ff.SparseTensor((2, 3))
    for tensors, axis in [([], 0), ([a, a.T], 0), ([a, a[0]], 1), ([a], 3), ([a], (0, 1)), (a, 0)]:
        with pytest.raises(ff.FiberfuseError):
            join(tensors, axis)
