"""`out`, `onto`, `drop_tol` and `dtype`: what they do, and what they leave alone when refused."""

import numpy as np
import pytest
from networks import dense, presence, random_tensor

import fiberfuse as ff

UPDATE = "X(i,j) = A(i,k) A(k,j) - 2 A(j,i)"


def matrix(seed=0, density=0.3, dtype="float64"):
    return random_tensor(np.random.default_rng(seed), (6, 6), dtype, density)


def updated(a):
    return a @ a - 2 * a.T


@pytest.mark.parametrize("make", [matrix, lambda: dense(matrix()), lambda: dense(matrix()).T])
def test_out_may_be_the_operand(make):
    a = make()
    expected = dense(a).copy()
    for _ in range(4):
        assert ff.contract(UPDATE, a, out=a) is a
        expected = updated(expected)
        np.testing.assert_allclose(dense(a), expected)


def test_outputs_may_overwrite_each_other_s_operands():
    a, b = dense(matrix(1)), matrix(2)
    expected = dense(b).T.copy(), a @ dense(b)
    text = "X(i,j) = B(j,i); Y(i,j) = A(i,k) B(k,j)"
    ff.contract(text, A=a, B=b, outputs=("X", "Y"), out=(a, b))
    np.testing.assert_array_equal([a, dense(b)], expected)


def test_out_is_overwritten_and_never_added_to():
    a = matrix(density=0.1)
    for out in (np.full((6, 6), np.nan), matrix(5, 1.0)):
        for _ in range(2):
            ff.contract(UPDATE, a, out=out)
            np.testing.assert_array_equal(dense(out), updated(dense(a)))


def test_out_with_onto_keeps_views_of_the_values_current():
    a = matrix()
    values, expected = a.data, updated(dense(a))[tuple(a.coords)]
    ff.contract(UPDATE, a, onto=a, out=a)
    np.testing.assert_array_equal(values, expected)


@pytest.mark.parametrize(
    ("text", "options", "error"),
    [
        ("X(i,j) = A(i,k) A(k", {}, ValueError),
        ("X(i) = A(i,k) A(k,i)", {}, ValueError),
        ("X(i,j) = 2j A(i,j)", {}, TypeError),
        (UPDATE, {"onto": ff.SparseTensor((6, 7))}, ValueError),
        (UPDATE, {"threads": 0}, ValueError),
        (UPDATE, {"memory_limit": 16}, MemoryError),
    ],
)
def test_a_refused_call_leaves_out_untouched(text, options, error):
    for out in (dense(matrix(3)), matrix(3)):
        with pytest.raises(error) as caught:
            ff.contract(text, A=matrix(), out=out, **options)
        assert isinstance(caught.value, ff.FiberfuseError)
        np.testing.assert_array_equal(dense(out), dense(matrix(3)))


def test_one_bad_target_leaves_all_untouched():
    good, bad = np.ones((6, 6)), np.ones(5)
    with pytest.raises(ValueError, match="shape"):
        ff.contract(f"{UPDATE}; d(i) = X(i,i)", A=matrix(), outputs=("X", "d"), out=(good, bad))
    assert (good == 1).all() and (bad == 1).all()


def test_onto_stores_zeros_where_nothing_lands():
    a, mask = matrix(density=0.05), matrix(1, 0.7)
    result = ff.contract(UPDATE, a, onto=mask)
    np.testing.assert_array_equal(result.data, updated(dense(a))[tuple(mask.coords)])


def test_onto_does_not_cut_an_output_that_a_later_statement_reads():
    a, mask = matrix(), matrix(1, 0.2)
    X, total = ff.contract(f"{UPDATE}; s = X(i,j)", a, outputs=("X", "s"), onto=(mask, None))
    np.testing.assert_array_equal(dense(X), updated(dense(a)) * presence(mask))
    assert total == updated(dense(a)).sum()


def test_onto_spares_the_work_elsewhere():
    n = 10**6
    ones = np.ones(n)
    corners = ff.SparseTensor.from_coo([[0, n - 1], [n - 1, 0]], 0.0, (n, n))
    result = ff.contract("X(i,j) = u(i) u(j) + 2 u(j) u(i)", ones, onto=corners, memory_limit="1GB")
    assert result.data.tolist() == [3, 3]


def test_drop_tol_follows_the_values_of_each_call():
    a = ff.SparseTensor.from_dense(np.diag([1.0, 0.5, 0.25, np.nan]))
    assert ff.contract("ij,jk->ik", a, a, drop_tol=0.25).coords[0].tolist() == [0, 3]
    a.data[:] = [0.1, 1, 1, 0]
    assert ff.contract("ij,jk->ik", a, a, drop_tol=0.25).coords[0].tolist() == [1, 2]
    assert ff.contract("ij,jk->ik", a, a, drop_tol=0.25, onto=a).data.tolist() == [0, 1, 1, 0]


def test_drop_tol_judges_whole_sums():
    a = ff.SparseTensor.from_dense(np.full((1, 100), 0.1))
    result = ff.contract("x(i) = A(i,k) A(i,k) + A(i,k) A(i,k)", a, drop_tol=1.5)
    np.testing.assert_allclose(result.data, [2])


@pytest.mark.parametrize(
    ("number", "dtype", "expected"),
    [
        ("2", "int8", "int8"),
        ("1/2", "int32", "float64"),
        ("1/2", "float32", "float32"),
        ("2j", "float32", "complex64"),
    ],
)
def test_numbers_promote_as_python_s_do(number, dtype, expected):
    a = matrix(dtype=dtype)
    result = ff.contract(f"X(i,j) = {number} A(i,j) + A(j,i)", a)
    scale = {"2": 2, "1/2": 0.5, "2j": 2j}[number]
    assert result.dtype == expected
    np.testing.assert_array_equal(dense(result), scale * dense(a) + dense(a).T)


def test_operands_are_widened_before_any_term():
    small = ff.SparseTensor.from_dense(np.full((2, 2), 100, np.int8))
    result = ff.contract("X(i,j) = A(i,k) A(k,j) + B(i,j)", A=small, B=np.ones((2, 2), np.int32))
    np.testing.assert_array_equal(dense(result), np.full((2, 2), 20001))


@pytest.mark.parametrize(
    ("values", "tol", "kept"),
    [
        (np.array([2**53 + 1, 2**53, -(2**53) - 1]), 2**53, [0, 2]),
        (np.array([2**53 + 1, 2**53, -(2**63)]), 2.0**53, [0, 2]),
        (np.array([2**64 - 1, 2**64 - 2], "u8"), np.uint64(2**64 - 2), [0]),
        (np.array([-128, 127, 2, -3], "i1"), 2.5, [0, 1, 3]),
        (np.array([-128, 127], "i1"), 300, []),
        (np.array([-(2**63), 1]), np.inf, []),
        (np.array([1e308, np.nan]), 10**400, [1]),
        (np.array([1, 2**62]), 10**400, []),
    ],
)
def test_tolerances_are_compared_exactly(values, tol, kept):
    tensor = ff.SparseTensor.from_dense(values)
    assert ff.contract("i->i", tensor, drop_tol=tol).coords[0].tolist() == kept
    assert tensor.prune(tol).coords[0].tolist() == kept


def test_extreme_options_are_taken_or_refused_by_name():
    assert ff.contract("i->", np.ones(3), memory_limit=10**400) == 3
    for option in ("memory_limit", "drop_tol"):
        with pytest.raises(ValueError, match=option):
            ff.contract("i->", np.ones(3), **{option: -(10**400)})
    with pytest.raises(ff.FiberfuseError, match="datetime64"):
        ff.contract("i->i", np.ones(3), out=np.zeros(3, "datetime64[s]"))


@pytest.mark.parametrize("layout", ["csf", "csc", "coo"])
@pytest.mark.parametrize("share", [0.02, 0.2])
def test_a_sum_onto_fewer_entries_than_it_has(layout, share):
    values = np.random.default_rng(0).random((3, 30, 20))
    a, b, m = values * (values < np.reshape([0.3, 0.3, share], (3, 1, 1)))
    A, B = ff.SparseTensor.from_dense(a), ff.SparseTensor.from_dense(b.T)
    M = ff.SparseTensor.from_dense(m, layout=layout)
    for _ in range(3):
        X = ff.contract("X(i,j) = A(i,j) - 2 B(j,i)", A, B, onto=M)
        np.testing.assert_array_equal(X.data, (a - 2 * b)[tuple(M.coords)])
    text = "X(i,j) = A(i,j) - 2 B(j,i); y = X(i,j)"
    _, y = ff.contract(text, A, B, outputs=("X", "y"), onto=(M, None))
    np.testing.assert_allclose(y, (a - 2 * b).sum())
