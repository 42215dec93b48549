"""NaN or infinity times an absent entry adds nothing, in sums, frozen calls and batches."""

import numpy as np
import pytest
from forcing import forced
from networks import dense, presence

import fiberfuse as ff

TEXT = "X(i,j) = A(i,k) B(k,j) + 2 A(j,i)"


def scattered(rng, size, density):
    return rng.random((size, size)) < density


def with_holes(rng, size, density):
    """Scattered blocks, nearly full, so that BLAS gets them padded with zeros."""
    labels = np.arange(size) % 3
    return (labels[:, None] == labels) & scattered(rng, size, density)


def expected_product(a, b, special):
    """All finite values are positive, so whatever meets the special value becomes it."""
    (x, x_special), (y, y_special) = (
        (np.nan_to_num(dense(t), posinf=0), 1.0 * ~np.isfinite(dense(t))) for t in (a, b)
    )
    met = x_special @ presence(b) + presence(a) @ y_special + x_special.T
    assert 0 < np.count_nonzero(met) < met.size / 2
    return np.where(met, special, x @ y + 2 * x.T)


@pytest.fixture(params=["chosen", "blocks", "nests", "tiles"])
def route(request):
    with forced(request.param):
        yield


@pytest.mark.parametrize("special", [np.nan, np.inf])
@pytest.mark.parametrize("b_is_dense", [False, True])
@pytest.mark.parametrize(
    ("mask", "size", "density"), [(scattered, 12, 0.3), (with_holes, 60, 0.9), (scattered, 60, 0.9)]
)
def test_special_values_reach_only_what_they_meet(route, mask, size, density, b_is_dense, special):
    rng = np.random.default_rng(0)
    a, b = (
        ff.SparseTensor.from_dense(mask(rng, size, density) * rng.uniform(1, 2, (size, size)))
        for _ in range(2)
    )
    b = dense(b) + 1 if b_is_dense else b
    clean = [a.data.copy(), (b if b_is_dense else b.data).ravel().copy()]
    finite = dense(a) @ dense(b) + 2 * dense(a).T
    frozen = ff.freeze(TEXT, a, b)
    ff.clear_cache()
    np.testing.assert_allclose(dense(ff.contract(TEXT, a, b)), finite)

    spoilt = [a.data, (b if b_is_dense else b.data).reshape(-1)]
    for values in spoilt:
        values[rng.integers(len(values))] = special
    expected = expected_product(a, b, special)
    np.testing.assert_allclose(dense(ff.contract(TEXT, a, b)), expected)
    ff.clear_cache()
    np.testing.assert_allclose(dense(ff.contract(TEXT, a, b)), expected)
    np.testing.assert_allclose(dense(frozen.pattern.with_data(frozen(*spoilt))), expected)

    batch = frozen(*(np.array([*[x] * 8, y]) for x, y in zip(clean, spoilt, strict=True)))
    np.testing.assert_allclose(dense(frozen.pattern.with_data(batch[7])), finite)
    np.testing.assert_allclose(dense(frozen.pattern.with_data(batch[8])), expected)


def test_a_stored_zero_is_not_absent():
    a = ff.SparseTensor.from_coo([[0], [0]], 0.0, (2, 2))
    result = ff.contract("y(i) = A(i,k) x(k)", a, np.array([np.inf, np.nan]))
    np.testing.assert_array_equal(dense(result), [np.nan, 0])


def test_a_special_value_outside_the_block_or_the_mask_is_never_seen():
    f = np.ones((4, 4))
    f[0, 0] = np.nan
    for operand in (f, ff.SparseTensor.from_dense(f)):
        spaces = {"i": slice(0, 2), "ab": slice(2, 4)}
        assert (dense(ff.contract("X(i,a) = f(i,b) f(b,a)", operand, spaces=spaces)) == 2).all()
        mask = ff.SparseTensor.from_coo([[1], [2]], 1.0, (4, 4))
        assert ff.contract("X(i,j) = f(i,k) f(k,j)", operand, onto=mask).data.tolist() == [4]
