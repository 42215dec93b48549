"""Duplicates add up accurately, and integers that do not fit are refused."""

import numpy as np
import pytest
import scipy.sparse

from fiberfuse import SparseTensor
from fiberfuse.errors import OperandTypeError

INTEGERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_sums_of_integers_are_exact_or_refused(dtype):
    rng, limits, outcomes = np.random.default_rng(0), np.iinfo(dtype), set()
    choices = [limits.min, limits.min // 2, 0, 1, limits.max // 2, limits.max // 2 + 1, limits.max]
    for _ in range(150):
        values = [choices[k] for k in rng.integers(len(choices), size=rng.integers(2, 7))]
        places = rng.integers(2, size=len(values))
        sums = [sum(v for v, p in zip(values, places, strict=True) if p == k) for k in range(2)]
        fits = all(limits.min <= total <= limits.max for total in sums)
        outcomes.add(fits)
        if fits:
            tensor = SparseTensor.from_coo([places], np.array(values, dtype), (2,))
            assert (tensor.todense().tolist(), tensor.dtype) == (sums, dtype)
        else:
            with pytest.raises(OperandTypeError, match=r"duplicates .*does not fit"):
                SparseTensor.from_coo([places], np.array(values, dtype), (2,))
    assert outcomes == {True, False}


def test_duplicates_of_another_library_that_do_not_fit():
    matrix = scipy.sparse.csr_array((np.array([100, 100], "i1"), [0, 0], [0, 2]), shape=(1, 1))
    with pytest.raises(OperandTypeError, match="200"):
        SparseTensor.from_sparse(matrix)


@pytest.mark.parametrize(("dtype", "error"), [("f2", 1e-3), ("f4", 1e-7), ("c8", 1e-7)])
def test_long_sums_are_rounded_once(dtype, error):
    count, value = 2**19, np.array(0.1, dtype)
    tensor = SparseTensor.from_coo([np.arange(count) % 2], value, (2,))
    assert tensor.dtype == dtype
    np.testing.assert_allclose(tensor.data.astype(complex), value.item() * count / 2, rtol=error)
    long = SparseTensor.from_dense(np.full(count, value))
    assert long.norm() == pytest.approx(abs(value.item()) * count**0.5)


def test_values_that_do_not_fit_a_tensor_change_nothing():
    tensor, wide = SparseTensor.from_dense(np.array([1, 0, 2], "i1")), np.array([1, 0, 300])
    with pytest.raises(OperandTypeError, match="300"):
        tensor.data = wide[::2]
    with pytest.raises(OperandTypeError, match="302"):
        tensor += SparseTensor.from_dense(wide)
    with pytest.raises(OperandTypeError, match="600"):
        tensor *= wide
    tensor *= np.array([5, 1000, 1])
    assert tensor.todense().tolist() == [5, 0, 2]
