"""Sums in parentheses are multiplied out where that is cheaper, and mean the same."""

import pickle

import numpy as np
import pytest

import fiberfuse as ff

N = 900
rng = np.random.default_rng(0)
U, x = rng.random((N, 3)) + 1j * rng.random((N, 3)), rng.random(N)
a, m = rng.random((2, N, N)) * (rng.random((2, N, N)) < 0.004)
NAMED = {"U": U, "x": x, "A": ff.SparseTensor.from_dense(a), "M": ff.SparseTensor.from_dense(m)}
S = U @ U.T + a
SUM = "(U(i,r) U(j,r) + A(i,j))"
CHEAPER = {
    f"y(i) = {SUM} x(j)": lambda: S @ x,
    f"y(i) = 2j conj{SUM} x(j) - x(i)": lambda: 2j * S.conj() @ x - x,
    f"y(i) = (x(i) {SUM} - 3 M(j,i)) (x(j) + U(j,s))": lambda: (
        (x[:, None] * S - 3 * m.T) @ (x + U.sum(1))
    ),
    f"y(i) = {SUM} (U(j,s) U(k,s) + A(j,k)) x(k)": lambda: S @ (S @ x),
    f"X(i,j) = {SUM} M(i,j)": lambda: S * m,
    "y(i) = x(j) P(i/j) x(i) U(i,r) U(j,r)": lambda: (x[:, None] - x) * (S - a) @ x,
}


def dense(result):
    return result.todense() if isinstance(result, ff.SparseTensor) else result


@pytest.mark.parametrize("text", CHEAPER)
def test_the_sum_is_never_stored(text):
    plan, frozen = ff.plan(text, NAMED), ff.freeze(text, NAMED)
    assert plan.report.multiplies < N * N / 4
    np.testing.assert_allclose(dense(ff.contract(text, NAMED)), CHEAPER[text](), atol=1e-9)
    loaded = pickle.loads(pickle.dumps(plan))
    np.testing.assert_allclose(dense(loaded(NAMED)), CHEAPER[text](), atol=1e-9)
    assert np.array_equal(pickle.loads(pickle.dumps(frozen))(NAMED), frozen(NAMED))
    got = frozen.pattern.with_data(frozen(NAMED)).todense()
    np.testing.assert_allclose(got, CHEAPER[text](), atol=1e-9)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (f"X(i,j) = x(i) {SUM}", x[:, None] * S),
        (f"X(i,j) = 2 {SUM}", 2 * S),
        ("X(i,j) = P(i/j) x(i) U(i,r) U(j,r)", (x[:, None] - x) * (S - a)),
        (f"B(i,j) = {SUM}; C(j,i) = x(j) B(i,j); X(i,j) = C(i,j) - A(i,j)", x[:, None] * S.T - a),
    ],
    ids=range(4),
)
def test_onto_reaches_into_a_sum(text, wanted):
    plan = ff.plan(text, NAMED, onto=NAMED["M"])
    assert plan.report.multiplies < N * N / 4
    np.testing.assert_allclose(plan(NAMED).todense(), wanted * (m != 0), atol=1e-12)


def test_a_path_is_that_of_the_terms_as_written():
    text = f"y(i) = {SUM} x(j)"
    path = ff.plan(text, NAMED).path
    assert len(path) == 3
    as_written = ff.plan(text, NAMED, optimize=path)
    assert as_written.report.multiplies > N * N
    np.testing.assert_allclose(dense(as_written(NAMED)), S @ x)


def test_the_square_of_a_residual_keeps_its_digits():
    V, noise = U.real, 1e-9 * rng.random((N, N))
    text = "(B(i,j) - V(i,r) V(j,r)) (B(i,j) - V(i,s) V(j,s))"
    np.testing.assert_allclose(ff.contract(text, V @ V.T + noise, V), (noise**2).sum(), rtol=1e-5)


def test_the_difference_of_close_tensors_keeps_its_digits():
    B = S.real
    C = B + 1e-12 * rng.random((N, N))
    np.testing.assert_allclose(ff.contract("(C(i,j) - B(i,j)) x(j)", C, B, x), (C - B) @ x)
