"""`Frozen.vjp` and `Frozen.jvp`: their arguments, their patterns, and what they cost."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from derivatives.checks import assert_derivatives, assert_twice, values_of
from networks import dense, random_tensor, scattered
from numpy.testing import assert_allclose, assert_array_equal

import fiberfuse as ff
from fiberfuse.expression.adjoints import _common, _within

STORED = Path(__file__).parents[1] / "fixtures" / "frozen_version2_derivatives.pickle"
PRODUCT = "y(i) = A(i,j) x(j)"


def matrix():
    return ff.SparseTensor.from_dense([[1.0, 0, 2], [0, 0, 3], [4, 5, 0]], layout="csc")


def test_a_gradient_lines_up_with_the_values():
    A, x, c = matrix(), np.array([1.0, 2, 3]), np.array([1.0, 10, 100])
    f = ff.freeze(PRODUCT, A, x)
    expected = np.outer(c, x)[tuple(A.coords)]
    for found in (
        f.vjp("A")(c, A=A, x=x),
        f.vjp(0)(c, A.data, x),
        f.vjp("A")(x=x, A=A, cotangent=c),
    ):
        assert_array_equal(found, expected)
    assert_array_equal(f.vjp("A").pattern.coords, A.coords)
    both = f.vjp(("x", "A"))(c, A.data, x)
    assert isinstance(both, tuple) and isinstance(f.vjp(["x"])(c, A.data, x), tuple)
    assert_array_equal(both[0], c @ dense(A))
    assert_array_equal(both[1], expected)


def test_tuples_of_cotangents_and_tangents_in_every_way():
    A, x, c = matrix(), np.arange(3.0), np.ones(3)
    f = ff.freeze(f"{PRODUCT}; n = y(i) y(i)", A, x, outputs=("y", "n"))
    g, expected = f.vjp("x"), (c + 4 * dense(A) @ x) @ dense(A)
    for found in (
        g((c, [2.0]), A, x),
        g(c, np.array([2.0]), A, x),
        g(cotangent=(c, 2.0), A=A, x=x),
        g.bind(cotangent=(c, 2.0))(A, x),
        g.bind(cotangent_1=2.0)(c, A=A, x=x),
    ):
        assert_array_equal(found, expected)
    dy, _ = f.jvp(("A", "x"))((A.data, c), A=A, x=x)
    assert_array_equal(dy, dense(A) @ (x + c))
    assert_array_equal(g.vjp("cotangent_0")(cotangent2=x, cotangent=(c, 2.0), A=A, x=x), A @ x)


def test_bound_operands_stay_bound_and_batches_work():
    rng = np.random.default_rng(0)
    f, t = random_tensor(rng, (7, 7), density=0.6), rng.normal(size=(3, 4))
    text, spaces = "r(i,a) = t(i,b) f(b,a) - f(i,j) t(j,a)", {"ij": slice(3), "ab": slice(3, 7)}
    whole = ff.freeze(text, t, f, spaces=spaces)
    cotangents = rng.normal(size=(9, 12))
    for name, other, free in (("f", {"t": t}, f.data), ("t", {"f": f}, t)):
        each = [whole.vjp(name)(c, t, f) for c in cotangents]
        assert_allclose(whole.bind(**other).vjp(0)(cotangents, free), each)
        assert_allclose(whole.vjp(name).bind(**other)(cotangents, free), each)


def test_unsorted_values_get_their_gradient_in_their_own_order():
    rng = np.random.default_rng(0)
    A = scipy.sparse.coo_array(([1.0, 2.0, 4.0], ([1, 0, 1], [0, 1, 0])), shape=(2, 2))
    x, f = np.array([1.0, 3.0]), ff.freeze("ij,j,j->i", A, np.ones(2), np.ones(2))
    assert f.vjp(0)([1.0, 10.0], A.data, x, x).tolist() == [10, 9, 10]
    for _ in range(4):
        assert_twice(rng, f, [A.data, x, x])


def test_an_operand_that_reaches_no_output_has_zero_derivatives():
    A, x = matrix(), np.ones(3)
    f = ff.freeze("B(i,j) = A(i,j); n = x(i) x(i)", A, x)
    assert_array_equal(f.vjp("A")(1.0, A, x), np.zeros(A.nnz))
    assert_array_equal(f.jvp("A")(A.data, A, x), [0])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.complex64])
def test_the_dtype_is_kept(dtype):
    A, x = matrix().astype(dtype), np.ones(3, dtype)
    f = ff.freeze("1/2 A(i,j) x(j) x(i)", A, x, spaces={"i": slice(0, 2)})
    assert f.vjp("A")(dtype(1), A, x).dtype == f.jvp("x")(x, A, x).dtype == dtype
    assert_array_equal(f.vjp("A")(dtype(2), A, x), A.coords[0] < 2)


def test_a_tangent_of_another_symmetry():
    rng, labels = np.random.default_rng(0), [np.arange(6) % 2] * 2
    T, R = (ff.SparseTensor.conserving(labels, "xor", total=total) for total in (0, 1))
    T, R = (x.with_data(rng.normal(size=x.nnz)) for x in (T, R))
    f = ff.freeze("X(i,j) = T(i,k) T(k,j)", T, onto=T)
    expected = dense(R) @ dense(T) + dense(T) @ dense(R)
    for change in (f.jvp("T", tangents=R), f.jvp("T", tangents=R, onto=R)):
        assert change.pattern.nnz == R.nnz
        assert_allclose(dense(change.pattern.with_data(change(R.data, T.data))), expected)


@pytest.mark.parametrize(
    "text",
    [
        "W(i,j) = A(i,j) + 2 A(j,i); E = W(i,j) x(i) x(j) + W(i,j) x(i) A(j,k) x(k)",
        "W(i,j) = A(i,j) + 2 A(j,i); E = W(i,j) x(i) x(j)",
        "E = A(i,j) + x(i)",
        "E = A(i,j) x(i) x(j) / (x(i) + x(j) + 5)",
        "D(i,i) = x(i); W(i,j) = D(i,j) + A(i,j); E = W(i,j) x(i) x(j) + W(i,j) x(j)",
    ],
)
def test_no_adjoint_is_dense_where_its_source_is_sparse(text):
    """The outer product of the two vectors would take 80 GB."""
    rng, extent = np.random.default_rng(0), 100_000
    A, x = scattered(rng, (extent, extent), 300), rng.random(extent)
    f = ff.freeze(text, A=A, x=x, memory_limit="100MB")
    values = [{"A": A.data, "x": x}[name] for name in f._names]
    assert_derivatives(rng, f, values, (0, 1))


def test_an_infinity_does_not_spread_through_the_gaps_of_a_filled_cotangent():
    rng, rows = np.random.default_rng(0), 2000
    A = ff.SparseTensor.from_coo([np.arange(1, rows), np.arange(1, rows) % 9 + 1], 1.0, (rows, 10))
    B = rng.normal(size=(10, 10))
    B[0] = np.inf
    f = ff.freeze("ij,jk->ik", A, B)
    gradients = f.vjp((0, 1))
    assert "(constant)" in gradients._names
    dA, dB = gradients(np.ones(f.pattern.nnz), A.data, B)
    assert_allclose(dA, B[A.coords[1]].sum(axis=1))
    assert_allclose(dB, np.repeat(dense(A).sum(axis=0), 10))


def test_a_sum_over_a_huge_mode():
    A = ff.SparseTensor.from_coo([[0, 1, 1], [5, 7, 2**50]], 1.0, (2, 2**60))
    assert ff.freeze("ij->i", A).vjp(0)([2.0, 3.0], A.data).tolist() == [2, 3, 3]


def test_a_divisor_may_vanish_where_the_numerator_has_no_entry():
    rng, e = np.random.default_rng(0), np.arange(4.0)
    V = ff.SparseTensor.from_dense(1 - np.eye(4))
    for text in (
        "V(i,j) x(i) / (e(i) - e(j))",
        "V(i,j) x(i) V(i,j) x(j) / (e(i) e(i) - e(i) e(j) + x(j) - x(i))",
    ):
        assert_twice(rng, ff.freeze(f"E = {text}", V, e, e), [V.data, e / 7, e])
    f = ff.freeze("X(i,j) = x(i) x(j) / (e(i) - e(j))", e, e, onto=V)
    assert_derivatives(rng, f, [e + 1, e], (0, 1))


@pytest.mark.parametrize("cuts", [(slice(0, 4), slice(2, 7)), (slice(6, None, -2), slice(0, 7, 3))])
def test_a_diagonal_that_is_read_in_two_spaces(cuts):
    rng = np.random.default_rng(0)
    v, w = rng.normal(size=7), rng.normal(size=(7, 7))
    text = "D(p,p) = v(p) v(p); E = D(i,a) w(i,a) + D(p,a) w(p,a)"
    f = ff.freeze(text, v, w, spaces=dict(zip("ia", cuts, strict=True)))
    assert_derivatives(rng, f, [v, w.ravel()], (0, 1))


def test_the_overlap_of_two_ranges():
    rng = np.random.default_rng(0)
    for _ in range(500):
        a, b = (
            range(20)[slice(*rng.integers(0, 20, 2), rng.choice([-3, -2, -1, 1, 2, 4]))]
            for _ in "ab"
        )
        common = _common(a, b)
        assert sorted(common) == sorted({*a} & {*b})
        places = _within(a, common)
        assert [*common] == ([*a] if places is None else [a[n] for n in places])


def test_all_gradients_of_a_long_product_share_its_steps():
    rng, count = np.random.default_rng(0), 30
    matrices = list(rng.normal(size=(count, 3, 3)) / 2)
    labels = [chr(0x100 + n) for n in range(count)]
    f = ff.freeze(",".join(map(str.__add__, labels, labels[1:] + labels[:1])) + "->", *matrices)
    gradients = f.vjp(tuple(range(count)))
    assert gradients._recording.only_tape.cost < 4 * f._recording.only_tape.cost
    found = gradients(1.0, *matrices)[0]
    assert_allclose(found, np.linalg.multi_dot(matrices[1:]).T.ravel())


def stored_calls():
    """What the stored pickle was made from. That file is never written again."""
    A, e = matrix(), np.array([1.0, 2.0, 4.0])
    text = "W(p,q) = A(p,q) / (e(p) + 1); y(i) = W(i,q) x(q) + A(i,i) x(i); n = A(p,q)"
    f = ff.freeze(text, A, e, e, spaces={"i": slice(0, 2)}, outputs=("y", "n")).bind(e=e)
    return f, f.vjp(("A", "x")), f.jvp("x").bind(A=A)


@pytest.mark.parametrize(
    "load",
    [lambda: pickle.loads(STORED.read_bytes()), lambda: pickle.loads(pickle.dumps(stored_calls()))],
    ids=["stored", "pickled"],
)
def test_pickles_of_a_bound_call_and_its_derivatives(load):
    (f, gradients, change), A = load(), matrix()
    x, c, scale = np.array([1.0, 2, 3]), np.array([6.0, 12, 0]), 1 / np.array([[2.0], [3], [5]])
    M = dense(A) * (scale + np.eye(3))
    assert_allclose(f(A=A, x=x)[0], (M @ x)[:2])
    assert_allclose(change(c, x=x)[0], (M @ c)[:2])
    dA, dx = gradients((c[:2], 2.0), A=A, x=x)
    assert_allclose(dA, (np.outer(c, x) * (scale + np.eye(3)) + 2)[tuple(A.coords)])
    assert_allclose(dx, c @ M)
    values = [c[:2], np.ones(1), A.data, x]
    assert_derivatives(np.random.default_rng(0), gradients, values, (0, 2, 3))


def test_integers_may_show_the_pattern_if_a_dtype_is_given():
    A, x = matrix().astype(bool), np.arange(3)
    f = pickle.loads(pickle.dumps(ff.freeze(PRODUCT, A, x, dtype=float)))
    assert_array_equal(f.vjp("A")(np.ones(3), values_of(A), x), x[A.coords[1]])


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda f, A, x: f.vjp("B"), "name B: the free operands are A, x"),
        (lambda f, A, x: f.jvp(2), "2 is no position"),
        (lambda f, A, x: f.vjp(None), "None is no position"),
        (lambda f, A, x: f.vjp(()), "at least one operand"),
        (lambda f, A, x: f.vjp(("A", 0)), "A is given twice"),
        (lambda f, A, x: f.bind(A=A).vjp("A"), "A is bound already"),
        (lambda f, A, x: ff.freeze("A(i,j) A(j,k)", A, A).vjp("A"), "A names 2 operands"),
        (lambda f, A, x: ff.freeze(PRODUCT, A, [1, 2, 3]).vjp("x"), "x was frozen as int64"),
        (lambda f, A, x: f.vjp("x")(x[:2], A, x), "cotangent takes 3 values"),
        (lambda f, A, x: f.vjp("x")(A, x), r"\(cotangent, A, x\), but got 2"),
        (lambda f, A, x: f.jvp(("A", "x"))((x,), A, x), "tangent must be a tuple of 2"),
        (lambda f, A, x: f.jvp("A")(A.T, A, x), "tangent does not have the pattern"),
        (lambda f, A, x: f.jvp("A", tangents=x), r"tangent has shape \(3,\)"),
        (lambda f, A, x: f.jvp("A", tangents=(A, A)), "2 items for 1 operand"),
        (lambda f, A, x: f.jvp("A", onto=A), r"onto has shape \(3, 3\)"),
    ],
)
def test_misuse_names_its_cause(misuse, cause):
    A, x = matrix(), np.ones(3)
    with pytest.raises(ff.FiberfuseError, match=cause):
        misuse(ff.freeze(PRODUCT, A, x), A, x)
