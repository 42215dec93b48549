import numpy as np
import pytest
from tensor_cases import assert_canonical, assert_holds, random_pairs

from fiberfuse.errors import OptionError, ShapeError
from fiberfuse.formats.tensor import SparseTensor


def test_transpose_agrees_with_numpy():
    for rng, array, tensor in random_pairs(0, 80):
        axes = rng.permutation(array.ndim)
        assert_holds(tensor.transpose(axes), array.transpose(axes))
        assert_holds(tensor.transpose(*(axes - array.ndim)), array.transpose(axes))
        assert_holds(np.transpose(tensor), array.T)
        assert not np.shares_memory(tensor.T.data, tensor.data)


def test_the_transpose_of_csr_is_csc_on_the_same_arrays():
    matrix = SparseTensor.from_dense(np.eye(2, 3), layout="csr")
    assert matrix.T.layout == "csc" and matrix.T.pattern.levels is matrix.pattern.levels


def test_reshape_agrees_with_numpy():
    for rng, array, tensor in random_pairs(1, 80):
        shape = (1, *rng.permutation(array.shape).tolist())
        assert_holds(tensor.reshape(*shape), array.reshape(shape))
        assert_holds(np.reshape(tensor, shape, order="F"), array.reshape(shape, order="F"))
        assert_holds(tensor.reshape(-1), array.reshape(-1))


def test_reshape_past_int64():
    old, new = (3**30, 2**50, 5), (2**45, 5 * 3**20, -1)
    point = (3**30 - 2, 2**49 + 1, 4)
    tensor = SparseTensor(old)
    tensor[point] = 1
    reshaped = tensor.reshape(new)
    assert_canonical(reshaped)
    (i, j, k), (_, middle, last) = reshaped.coords[:, 0].tolist(), reshaped.shape
    assert (i * middle + j) * last + k == (point[0] * old[1] + point[1]) * old[2] + point[2]
    assert reshaped.reshape(old)[point] == 1


def test_diagonal_agrees_with_numpy():
    for rng, array, tensor in random_pairs(2, 120, min_order=2):
        offset, (first, second) = rng.integers(-3, 4), rng.permutation(array.ndim)[:2]
        arguments = offset, first, second - array.ndim
        assert_holds(tensor.diagonal(*arguments), array.diagonal(*arguments))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: t.reshape(4, -1), ShapeError, "cannot be reshaped"),
        (lambda t: t.reshape(-1, -1, 6), ShapeError, "cannot be reshaped"),
        (lambda t: t.reshape(-2, -3), ShapeError, "extent -2"),
        (lambda t: t.reshape(6, order="K"), OptionError, "order"),
        (lambda t: t.transpose(0, 0), ShapeError, "once"),
        (lambda t: t.diagonal(0, 1, -1), ShapeError, "two modes"),
        (lambda t: t.diagonal(0, 0, 2), ShapeError, "two modes"),
    ],
)
def test_bad_arguments_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(SparseTensor((2, 3)))


def test_swapaxes_squeeze_and_flatten():
    for rng, array, tensor in random_pairs(20, 60, min_order=1):
        first, second = rng.integers(-array.ndim, array.ndim, 2)
        assert_holds(tensor.swapaxes(first, second), array.swapaxes(first, second))
        assert_holds(tensor.squeeze(), array.squeeze())
        assert_holds(tensor[..., None].squeeze(-1), array)
        for order in "CF":
            assert_holds(tensor.flatten(order), array.flatten(order))
    with pytest.raises(ShapeError, match="axis 2"):
        SparseTensor((2, 3)).swapaxes(0, 2)
    with pytest.raises(ShapeError, match="extent 1"):
        SparseTensor((2, 1)).squeeze(0)
