"""A mask or a cycle keeps a product small around hubs, and `onto` never adds work."""

import numpy as np
import pytest

import fiberfuse as ff


def with_hubs(n, hubs, others):
    rng = np.random.default_rng(hubs)
    spokes = np.stack([np.repeat(np.arange(hubs), n - hubs), np.tile(np.arange(hubs, n), hubs)])
    coords = np.hstack([spokes, spokes[::-1], rng.integers(0, n, (2, others))])
    return ff.SparseTensor.from_coo(coords, rng.random(coords.shape[1]), (n, n))


@pytest.mark.parametrize(("hubs", "others"), [(1, 0), (1, 3000), (3, 10)])
def test_products_around_hubs(hubs, others):
    A = with_hubs(1500, hubs, others)
    a = A.todense()
    whole = a @ a
    square, back = whole[tuple(A.coords)], a.T[tuple(A.coords)]
    calls = [
        ("ij,jk->ik", [A, A], A, square),
        ("X(i,k) = A(i,j) A(j,k) - A(k,i)", [A], A, square - back),
        ("X(i,k) = A(i,j) A(j,k) - A(k,j) A(j,i)", [A], A, square - whole.T[tuple(A.coords)]),
        ("X(i,k) = (A(i,j) A(j,k) - A(k,i)) A(i,k)", [A], None, (square - back) * A.data),
        ("ij,jk,ik->ik", [A, A, A], None, square * A.data),
    ]
    for text, operands, onto, wanted in calls:
        plan = ff.plan(text, *operands, onto=onto)
        np.testing.assert_allclose(plan(*operands).todense()[tuple(A.coords)], wanted, atol=1e-12)
        assert plan.report.multiplies < 20 * A.nnz
    np.testing.assert_allclose(ff.contract("ij,jk,ki->", A, A, A), (whole * a.T).sum())


@pytest.mark.parametrize("others", [0, 50_000])
def test_a_hub_too_large_to_sample_through(others):
    A = with_hubs(100_000, 1, others)
    for plan in (ff.plan("ij,jk,ki->", A, A, A), ff.plan("ij,jk->ik", A, A, onto=A)):
        assert plan.report.peak_bytes < 500 * A.nnz


def test_a_mask_that_holds_much_of_a_local_result_adds_no_work():
    o, v = np.linspace(0, 20, 24), np.linspace(0, 20, 48)
    near = abs(o[:, None] - v) < 2.5
    t = ff.SparseTensor.from_dense(1.0 * near[:, None, :, None] * near[None, :, None, :])
    F = ff.SparseTensor.from_dense(1.0 * (abs(o[:, None] - o) < 4))
    text = "R(i,j,a,b) = F(i,k) t(k,j,a,b) + t(i,k,a,b) F(k,j)"
    cut, whole = ff.plan(text, F, t, onto=t).report, ff.plan(text, F, t).report
    assert cut.multiplies <= 1.05 * whole.multiplies
    assert cut.peak_bytes <= 1.5 * whole.peak_bytes
