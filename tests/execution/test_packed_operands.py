"""Contractions of packed operands, and onto packed results, against NumPy on the whole arrays."""

import numpy as np
import pytest
from packed_tensors import assert_is, packed_like, random_packed

import fiberfuse as ff

pytestmark = pytest.mark.usefixtures("small_tiles")


@pytest.mark.parametrize("seed", range(20))
def test_operands_and_results(seed):
    rng = np.random.default_rng(seed)
    t, array, generators = random_packed(rng, 3)
    x = rng.integers(-3, 4, (t.shape[1], 2)).astype(float)
    expected = np.einsum("ijk,jl->ikl", array, x)
    for _ in range(3):
        np.testing.assert_array_equal(ff.contract("ijk,jl->ikl", t, x).todense(), expected)
    np.testing.assert_array_equal(ff.plan("ijk,jl->ikl", t, x)(t, x).todense(), expected)
    mask = packed_like(rng, t.shape, generators)[0]
    inside = mask.with_data(np.ones(mask.nnz)).todense() != 0
    result = ff.contract("ijk,ijk,ijk->ijk", t, t, array, onto=mask)
    assert result.pattern is mask.pattern
    assert_is(result, array**3 * inside)
