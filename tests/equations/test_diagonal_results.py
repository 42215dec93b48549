"""A left side that repeats an index."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import fiberfuse as ff

rng = np.random.default_rng(0)
v, A = rng.integers(0, 3, 5) * 1.0, rng.integers(0, 3, (5, 5)) * 1.0
tensor = ff.SparseTensor.from_dense
EYE = np.eye(5)
CASES = {
    "D(i,i) = v(i)": np.diag(v),
    "D(i,i) = A(i,i) - 2 A(i,j) v(j)": np.diag(A.diagonal() - 2 * A @ v),
    "D(j,i,j,i,j) = A(i,j)": np.einsum("ij,jk,il,jm->jiklm", A, EYE, EYE, EYE),
    "D(i,i,j) = P(i/j) A(j,k) A(k,i)": np.einsum("ij,ik->ikj", (A @ A).T - A @ A, EYE),
    "X(i,j) = A(i,j); X(k,k) -= v(k); X(i,j) += A(j,i)": A - np.diag(v) + A.T,
    "A(i,i) += v(i)": A + np.diag(v),
    "A(i,i) = A(i,i) + v(i)": np.diag(A.diagonal() + v),
    "D(i,i) = v(i); X(i,k) = A(i,j) D(j,k) + D(k,k) A(k,i)": A * v + A.T * v,
    "D(i,i) = 1e-300 v(i) v(i) 1e-10; X(i,k) = 1e300 A(i,j) D(j,k)": 1e-10 * A * v * v,
}


def dense(result):
    return result.todense() if isinstance(result, ff.SparseTensor) else result


@pytest.mark.parametrize("text", CASES)
@pytest.mark.parametrize("kind", [np.asarray, tensor, partial(tensor, layout="blocks")])
def test_every_way_to_call(text, kind):
    named, wanted = {"A": kind(A), "v": kind(v)}, CASES[text]
    result = ff.contract(text, named)
    assert type(result) is type(named["v"])
    plan = pickle.loads(pickle.dumps(ff.plan(text, named)))
    assert str(plan.report).startswith("Plan for")
    frozen = ff.freeze(text, named)
    with ThreadPoolExecutor(1) as pool:
        sliced = ff.contract(text, named, executor=pool)
    for got in (result, plan(named), sliced, frozen.pattern.with_data(frozen(named))):
        np.testing.assert_allclose(dense(got), wanted, rtol=1e-10)


def test_only_the_stored_entries_take_room():
    n = 2**40
    vector = ff.SparseTensor.from_coo([[3, n - 1]], [1, 2], (n,))
    D = ff.contract("D(i,i) = v(i)", vector)
    assert D.shape == (n, n)
    assert D.coords.tolist() == [[3, n - 1]] * 2
    assert D.data.tolist() == [1, 2]


def test_both_modes_lie_in_the_space_of_the_index():
    spaces = {"ijk": slice(1, 4)}
    wanted = A[1:4, 1:4] + np.diag(v[1:4])
    assert np.array_equal(ff.contract("A(i,i) += v(i)", A, v, spaces=spaces), wanted)
    text = "X(p,q) = A(p,q); X(i,i) += v(i); Y(i,k) = X(i,j) X(j,k)"
    assert np.array_equal(ff.contract(text, A, v, spaces=spaces), wanted @ wanted)


def test_a_term_must_hold_the_index():
    with pytest.raises(ValueError, match=r"lacks index i of the left side D\(i,i\)"):
        ff.contract("D(i,i) = v(j)", v)
