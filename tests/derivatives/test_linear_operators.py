"""`Frozen.as_linear_operator`, against the matrix that NumPy gives."""

import numpy as np
import pytest
import scipy.sparse.linalg
from networks import dense, random_tensor, random_values
from numpy.testing import assert_allclose

import fiberfuse as ff


@pytest.mark.parametrize("dtype", ["float64", "complex128", "float32"])
def test_vectors_blocks_and_the_adjoint(dtype):
    rng = np.random.default_rng(0)
    A, X = (random_tensor(rng, (5, 5), dtype, 0.5) for _ in "AX")
    f = ff.freeze("Y(i,j) = conj(A(k,i) conj(X(k,j))) - 2 X(i,k) A(k,j)", A, X).bind(A=A)
    units = [dense(X.with_data(row)) for row in np.eye(X.nnz)]
    images = [dense(A).conj().T @ unit - 2 * unit @ dense(A) for unit in units]
    matrix = np.transpose([image[tuple(f.pattern.coords)] for image in images])
    operator = f.as_linear_operator()
    assert (operator.shape, operator.dtype) == (matrix.shape, dtype)
    for ours, expected in (
        (operator, matrix),
        (operator.H, matrix.conj().T),
        (operator.T, matrix.T),
    ):
        for columns in ((), (1,), (3,), (9,)):
            for kind in ("int64", "float64", "complex128"):
                vectors = random_values(rng, (expected.shape[1], *columns), kind)
                assert_allclose(ours @ vectors, expected @ vectors)


def test_a_jacobian_of_several_operands_and_outputs():
    A, x, y = np.array([[2.0, 1.0], [1.0, 3.0]]), np.array([1.0, 2.0]), np.array([5.0])
    f = ff.freeze(
        "r(i) = A(i,j) x(j) + x(i) y(k); s(k) = x(i) x(i) y(k)", A, x, y, outputs=("r", "s")
    )
    jacobian = f.jvp(("x", "y")).bind(A=A, x=x, y=y).as_linear_operator()
    expected = np.array([[7.0, 1, 1], [1, 8, 2], [10, 20, 5]])
    assert_allclose(jacobian @ np.eye(3), expected)
    assert_allclose(jacobian.H @ np.eye(3), expected.T)
    solution, _ = scipy.sparse.linalg.gmres(jacobian, np.ones(3))
    assert_allclose(expected @ solution, 1, atol=1e-4)


def test_a_jacobian_with_a_row_of_zeros():
    f = ff.freeze("r(i) = x(i) x(i); s = y(i)", np.ones(2), np.ones(2), outputs=("r", "s"))
    jacobian = f.jvp("x").bind(x=[1.0, 2.0], y=np.ones(2)).as_linear_operator()
    assert_allclose(jacobian @ np.eye(2), [[2, 0], [0, 4], [0, 0]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("y(i) = A(i,j) x(j) + A(i,j) x(j) x(i)", r"'A\(i,j\) x\(j\) x\(i\)' has 2 factors"),
        ("w(i) = A(i,j) x(j); n = w(i) x(i)", r"'w\(i\) x\(i\)' has 2 factors"),
        ("y(i) = x(i) + A(i,i)", r"'A\(i,i\)' is constant"),
        ("w(i) = x(i); y(i) = A(i,i)", r"'A\(i,i\)' is constant"),
        ("y(i) = A(i,j) conj(x(j))", r"conj\(x\(j\)\)' takes the conjugate"),
        ("w(i) = x(i) + conj(x(i)); y(i) = A(i,j) conj(w(j))", "takes the conjugate"),
        ("y(i) = A(i,j) / x(j)", r"'A\(i,j\) / x\(j\)' has a divisor that varies"),
    ],
)
def test_what_is_not_linear_is_refused(text, cause):
    A = 1j * np.eye(2)
    with pytest.raises(ff.FiberfuseError, match=f"not linear in x: .*{cause}"):
        ff.freeze(text, A=A, x=np.ones(2)).bind(A=A).as_linear_operator()


def test_it_needs_a_free_operand_of_floating_values():
    with pytest.raises(ff.FiberfuseError, match="every operand is bound"):
        ff.freeze("x(i)", np.ones(2)).bind(x=np.ones(2)).as_linear_operator()
    with pytest.raises(ff.FiberfuseError, match="frozen as int64"):
        ff.freeze("x(i)", [1, 2]).as_linear_operator()
