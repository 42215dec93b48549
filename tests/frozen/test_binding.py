"""`Frozen.bind`, against NumPy and against the bits of the unbound call."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from forcing import ROUTES, overriding
from networks import dense, random_network, random_tensor
from numpy.testing import assert_allclose, assert_array_equal

import fiberfuse as ff
from fiberfuse import frozen as frozen_module
from fiberfuse.recording.tapes import TapeRoutine

CHAIN = "y(i) = A(i,j) B(j,k) x(k)"


@pytest.fixture(autouse=True)
def hoisting_however_little(monkeypatch):
    monkeypatch.setattr(frozen_module, "_WORTH_HOISTING", 0)


def values_of(operand):
    return operand.data if isinstance(operand, ff.SparseTensor) else np.ravel(operand)


@pytest.mark.parametrize("dtype", ["float64", "complex64", "int32", "bool"])
@pytest.mark.parametrize("route", ROUTES)
def test_random_networks_bound_in_two_steps(route, dtype, eager_threads):
    rng, hoisted = np.random.default_rng([len(route), len(dtype)]), 0
    for _ in range(20):
        expression, operands = random_network(rng, dtype)
        with overriding(**ROUTES[route]):
            call = ff.freeze(expression, *operands, threads=2)
        free = [*map(values_of, operands)]
        for _ in range(2):
            chosen = np.flatnonzero(rng.random(len(free)) < 0.5).tolist()
            call = call.bind({n: free[n] for n in chosen})
            free = [x for n, x in enumerate(free) if n not in chosen]
        hoisted += bool(call._recording.constants)
        expected = np.einsum(expression, *map(dense, operands))
        for _ in range(2):
            found = call(*free)
            assert_array_equal(call.pattern.with_data(found).todense(), expected, expression)
            found[...] = 1  # a result is the caller's, even if it is constant
    assert hoisted


@pytest.mark.parametrize("layout", ["csf", "blocks"])
def test_a_program_keeps_its_bits_and_does_less(layout, eager_threads):
    rng, (o, v) = np.random.default_rng(0), (np.arange(n) % 2 for n in (6, 14))
    g, t = (ff.SparseTensor.conserving([o, o, v, v], "xor").with_layout(layout) for _ in "gt")
    g, t = (x.with_data(rng.normal(size=x.nnz)) for x in (g, t))
    text = """L(k,l,c,d) = 2 g(k,l,c,d) - g(k,l,d,c); n = L(k,l,c,d) g(k,l,c,d)
        r(i,j,a,b) = g(i,j,a,b) + t(i,k,a,c) L(k,l,c,d) t(l,j,d,b)"""
    whole = ff.freeze(text, g=g, t=t, outputs=("r", "n"), threads=2)
    bound = whole.bind(g=g)
    for call in (bound, pickle.loads(pickle.dumps(bound))):
        for found, expected in zip(call(t=t), whole(g=g, t=t), strict=True):
            assert_array_equal(found, expected)

    def work(call):
        return sum(x.cost for x in call._recording.routines if isinstance(x, TapeRoutine))

    assert work(bound) < work(whole)
    batch = rng.normal(size=(9, t.nnz))
    assert_array_equal(bound(batch)[0], whole(g=g, t=batch)[0])


def test_the_values_are_copied_and_the_original_call_is_unchanged():
    A, B, x = np.eye(3), 2 * np.eye(3), np.arange(3.0)
    whole = ff.freeze(CHAIN, A, B, x)
    bound = whole.bind(B=B)
    B[...] = 0
    out = np.empty(3)
    assert bound(A, x, out=out) is out
    for found in (out, bound(A, x=x), bound(x=x, A=A), bound({"A": A, "x": x, "other": None})):
        assert_array_equal(found, 2 * x)
    assert_array_equal(whole(A, B, x), 0 * x)
    assert_array_equal(bound.bind({"x": x}).bind({0: A})(), 2 * x)
    assert isinstance(bound, ff.Frozen)


@pytest.mark.parametrize("dtype", ["uint64", "int8", "float16"])
def test_values_that_are_computed_in_another_dtype(dtype):
    largest = 60.5 if dtype == "float16" else np.iinfo(dtype).max
    A, x = np.array([[largest, 1], [0, 2]], dtype), np.array([1, 0], dtype)
    bound = ff.freeze(CHAIN, A, np.eye(2, dtype=dtype), x).bind(A=A, B=np.eye(2, dtype=dtype))
    for call in (bound, pickle.loads(pickle.dumps(bound))):
        assert_array_equal(call(x), A @ x, strict=True)


def test_a_name_binds_each_of_its_factors():
    A, x = np.diag([1.0, 2.0]), np.ones(2)
    assert ff.freeze("A(i,j) A(j,k) x(k)", A, A, x).bind(A=A)(x).tolist() == [1, 4]


def test_unsorted_values_are_ordered_once():
    A = scipy.sparse.coo_array(([1.0, 2.0, 4.0], ([1, 0, 1], [0, 1, 0])), shape=(2, 2))
    bound = ff.freeze("ij,j->i", A, np.ones(2)).bind({0: A.data})
    for call in (bound, pickle.loads(pickle.dumps(bound))):
        assert call(np.array([1.0, 10.0])).tolist() == [20, 5]


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_a_bound_product_keeps_its_range(scale):
    A, x = scale * np.eye(2), np.full(2, 1 / scale)
    bound = ff.freeze(CHAIN, A, A, x, optimize=[(0, 1), (0, 1)]).bind(A=A, B=A)
    assert_allclose(bound(x), [scale, scale])


def test_a_bound_infinity_stays_where_its_entries_reach():
    rng = np.random.default_rng(0)
    A, x = random_tensor(rng, (60, 60), density=0.9), np.ones(60)
    A.data[0] = np.inf
    whole = ff.freeze("S(i,k) = A(i,j) A(k,j); R(i,k) = S(i,k) x(k)", A, x)
    assert_array_equal(whole.bind(A=A)(x), whole(A, x))


def test_nothing_is_held_beyond_the_memory_limit():
    u = np.ones(300)
    text = "S(i,j) = u(i) u(j); n = x(i) u(i)"
    for limit, holds in (("1.2MB", False), ("10MB", True)):
        bound = ff.freeze(text, u, u, outputs=("S", "n"), memory_limit=limit).bind(u=u)
        assert bool(bound._recording.constants) == holds
        assert bound(u)[0].sum() == 300**2


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda f, a: f.bind(C=a), "unknown keyword"),
        (lambda f, a: f.bind(a), "name the operands"),
        (lambda f, a: f.bind({3: a}), "3 is no position"),
        (lambda f, a: f.bind({0: a}, A=a), "A is given twice"),
        (lambda f, a: f.bind(A=a).bind(A=a), "A is bound already"),
        (lambda f, a: f.bind(A=a)(A=a, B=a, x=a[0]), "A is bound already"),
        (lambda f, a: f.bind(A=a)({"A": a, "B": a, "x": a[0]}), "A is bound already"),
        (lambda f, a: f.bind(A=a)(a), r"not bound \(B, x\), but got 1"),
        (lambda f, a: f.bind(A=a)(a, a, a[0]), r"not bound \(B, x\), but got 3"),
        (lambda f, a: f.bind(x=a), "x cannot be bound with a batch axis"),
        (lambda f, a: f.bind(x=np.ones(5)), "x takes 3 values"),
        (lambda f, a: f.bind(A=1j * a), "complex128"),
    ],
)
def test_misuse_names_its_cause(misuse, cause):
    a = np.eye(3)
    with pytest.raises(ff.FiberfuseError, match=cause):
        misuse(ff.freeze(CHAIN, a, a, a[0]), a)
