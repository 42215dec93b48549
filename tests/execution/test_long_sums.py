"""Sums of many terms in single precision. One running sum of them would be off by a percent."""

import numpy as np
import pytest
from networks import ROUTES, assert_identical, dense, forced_runner

import fiberfuse as ff

TERMS = 2**20


def tenths(row_length, dtype):
    rows, columns = np.divmod(np.arange(TERMS), row_length)
    shape = TERMS // row_length, 2 * row_length
    return ff.SparseTensor.from_coo([rows, 2 * columns], np.full(TERMS, 0.1, dtype), shape)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize(
    ("expression", "row_length", "policy", "term"),
    [
        ("S = A(i,j)", 2, ROUTES["nests"], 0.1),
        ("S = A(i,j)", TERMS, ROUTES["nests"], 0.1),
        ("S = A(i,j) A(i,j)", 2, ROUTES["nests"], 0.01),
        ("S = A(i,j) A(i,j)", TERMS, ROUTES["nests"], 0.01),
        ("S = A(i,j) A(i,j)", 2, {"list_limit": 2**22, "blas": False}, 0.01),
        ("S = 3 A(i,j) A(i,j) - 0.1 A(i,j)", 2, {"list_limit": 2**22, "blas": False}, 0.02),
    ],
)
def test_a_million_equal_terms(expression, row_length, policy, term, dtype):
    operands = [tenths(row_length, dtype)]
    runner, total = forced_runner(expression, operands, {"threads": 1}, **policy)
    assert total.dtype == dtype
    np.testing.assert_allclose(dense(total), term * TERMS, rtol=1e-4)
    assert_identical(runner(operands)[0], total)
