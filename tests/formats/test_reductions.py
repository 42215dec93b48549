"""Sums, means, extremes and norms: the methods, which stay sparse, and NumPy's functions."""

import numpy as np
import pytest
from tensor_cases import DTYPES, assert_canonical, in_random_layout, random_pairs

from fiberfuse import SparseTensor
from fiberfuse.errors import MemoryLimitError, OperandTypeError, ShapeError

N = 2**40
HUGE = SparseTensor.from_coo([[0, 0, 4], [1, 1, 2], [3, 7, 3]], [3.0, -4.0, 12.0], (5, N, N))


def signed_pairs(seed, count, dtype):
    for rng, array, _ in random_pairs(seed, count, dtype):
        if array.dtype.kind in "ifc":
            array = np.where(rng.random(array.shape) < rng.choice([0.5, 1]), -array, array)
        if array.dtype.kind == "f" and rng.random() < 0.2:
            array[rng.random(array.shape) < 0.1] = np.nan
        yield rng, array, in_random_layout(rng, array)


def random_axis(rng, ndim):
    axes = rng.permutation(ndim)[: rng.integers(ndim + 1)] - ndim * rng.integers(2)
    return None if rng.random() < 0.2 else axes[0] if len(axes) == 1 else tuple(axes)


def assert_close(found, expected):
    assert (type(found), found.shape) == (type(expected), expected.shape)
    assert found.dtype == expected.dtype
    error = 8 * np.finfo(found.dtype).eps if found.dtype.kind in "fc" else 0
    np.testing.assert_allclose(found, expected, rtol=error)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["sum", "mean", "max", "min"])
def test_reductions_agree_with_numpy(name, dtype):
    for rng, array, tensor in signed_pairs(DTYPES.index(dtype), 25, dtype):
        options = {"axis": random_axis(rng, array.ndim), "keepdims": rng.random() < 0.4}
        axes = range(array.ndim) if options["axis"] is None else np.ravel(options["axis"])
        if name != "sum" and not all(array.shape[axis] for axis in axes):
            with pytest.raises(ShapeError, match="no cells"):
                getattr(tensor, name)(**options)
            continue
        found, expected = (getattr(x, name)(**options) for x in (tensor, array))
        if expected.ndim:
            assert_canonical(found)
            assert found.nnz <= tensor.nnz
        assert_close(found.todense() if expected.ndim else found, expected)
        assert_close(getattr(np, name)(tensor, **options), expected)


@pytest.mark.parametrize("dtype", ["?", "i1", "f4", "f8", "c16"])
@pytest.mark.parametrize("ord", [None, "fro", 0, 1, 2, 3, -1, np.inf, -np.inf])
@pytest.mark.filterwarnings("ignore:divide by zero")
def test_norms_agree_with_numpy(ord, dtype):
    for rng, array, tensor in random_pairs(1, 30, dtype):
        options = {"ord": ord, "axis": random_axis(rng, array.ndim), "keepdims": rng.random() < 0.4}
        for norm in (np.linalg.norm, np.linalg.vector_norm):
            try:
                expected = norm(array, **options)
            except ValueError:
                with pytest.raises(ValueError):
                    norm(tensor, **options)
            else:
                assert_close(norm(tensor, **options), expected)


def test_huge_tensors_need_no_dense_copy():
    assert dict(HUGE.sum(axis=2).items()) == {(0, 1): -1, (4, 2): 12}
    assert dict(HUGE.max(axis=(0, 1)).items()) == {(3,): 12, (7,): 0}
    assert (HUGE.mean(), np.min(HUGE), np.linalg.norm(HUGE)) == (11 / (5 * N * N), -4, 13)
    assert np.sum(a=HUGE, axis=(1, 2)).tolist() == [-1, 0, 0, 0, 12]
    assert np.linalg.matrix_norm(HUGE).tolist() == [5, 0, 0, 0, 12]
    assert np.linalg.norm(HUGE[0], np.inf) == np.linalg.norm(HUGE[0, 1], 1) == 7
    with pytest.raises(MemoryLimitError, match="result of numpy"):
        np.sum(HUGE, axis=0)


@pytest.mark.parametrize(("dtype", "error"), [("f2", 1e-3), ("f4", 1e-6), ("c8", 1e-6)])
def test_long_sums_keep_their_precision(dtype, error):
    count, value = 2**18, np.array(0.1, dtype).item()
    tensor = SparseTensor.from_dense(np.full((count, 2), value, dtype))
    for found, expected in [
        (tensor.sum(), 2 * count * value),
        (tensor.sum(0).data, count * value),
        (tensor.mean(0).data, value),
        (np.linalg.norm(tensor, axis=0), count**0.5 * abs(value)),
    ]:
        np.testing.assert_allclose(np.asarray(found, complex), expected, rtol=error)


def test_a_dtype_of_ones_own():
    array = np.array([[100, 100], [-3, 0]], "i1")
    tensor = SparseTensor.from_dense(array)
    assert_close(tensor.sum(0, "i2").todense(), array.sum(0, "i2"))
    assert_close(tensor.mean(dtype="f4"), array.mean(dtype="f4"))
    with pytest.raises(OperandTypeError, match="200, which does not fit int8"):
        tensor.sum(1, "i1")
    assert_close(np.sum(tensor, 1, "i1"), array.sum(1, "i1"))


@pytest.mark.parametrize("axis", [3, -4, (0, -3), 1.0])
def test_bad_axes(axis):
    with pytest.raises((ShapeError, OperandTypeError), match="axis"):
        HUGE.sum(axis)


def test_numpys_functions_still_give_arrays():
    array = np.array([[1j, 0, 2], [0, 0, 3]])
    tensor = SparseTensor.from_dense(array)
    for call in (
        np.real,
        np.imag,
        np.ravel,
        np.squeeze,
        lambda a: np.swapaxes(a, 0, 1),
        lambda a: np.power(a, 2),
        lambda a: np.stack([a, a]),
        lambda a: np.sum(a, 0, out=np.empty(3, complex)),
        lambda a: np.max(a, 0, initial=1, where=array != 0),
        lambda a: np.linalg.norm(a, "nuc"),
    ):
        assert_close(call(tensor), call(array))
