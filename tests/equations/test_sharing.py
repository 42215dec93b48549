"""Work that terms have in common is done once, and only where it really is common."""

import numpy as np
import pytest
from forcing import forced_runner
from networks import dense, random_tensor

import fiberfuse as ff

N = 30


@pytest.fixture(scope="module", params=[0.2, None], ids=["sparse", "dense"])
def operands(request):
    rng = np.random.default_rng(0)
    tensors = {
        name: random_tensor(rng, (N, N), "complex128", request.param or 1) for name in "ABCD"
    }
    return tensors if request.param else {name: dense(x) for name, x in tensors.items()}


def multiplies(text, operands, **options):
    return ff.plan(text, operands, **options).report.multiplies


def test_a_renamed_subproduct_is_computed_once(operands):
    A, B, C, D = map(dense, operands.values())
    first, second = "X(i,j) = A(i,k) B(k,j) C(i,j)", "Y(p,q) = D(q,p) B(r,q) A(p,r)"
    both, outputs = f"{first}; Z(i,j) = A(i,k) B(k,j); {second}", ("X", "Y", "Z")
    X, Y, Z = map(dense, ff.contract(both, operands, outputs=outputs))
    np.testing.assert_array_equal([X, Y, Z], [A @ B * C, A @ B * D.T, A @ B])
    product = multiplies("A(i,k) B(k,j)", operands)
    assert multiplies(both, operands, outputs=outputs) < 1.7 * product


def test_a_common_factor_is_pulled_out(operands):
    A, B, C, D = map(dense, operands.values())
    text = "X(i,j) = A(i,k) B(k,j) - 2 C(l,j) A(i,l) + 1/2 A(i,m) D(j,m)"
    np.testing.assert_array_equal(dense(ff.contract(text, operands)), A @ (B - 2 * C + D.T / 2))
    if isinstance(operands["A"], np.ndarray):
        assert multiplies(text, operands) < 1.5 * N**3


@pytest.mark.parametrize(
    ("text", "oracle"),
    [
        ("A(i,k) B(k,j) + A(k,i) B(k,j)", lambda A, B: A @ B + A.T @ B),
        ("A(i,k) B(k,j) - A(j,k) B(k,i)", lambda A, B: A @ B - (A @ B).T),
        ("A(i,k) B(k,j) + conj(A(i,k)) B(k,j)", lambda A, B: (A + A.conj()) @ B),
        ("A(i,k) B(k,j) + conj(2j A(i,k) B(k,j))", lambda A, B: A @ B + (2j * A @ B).conj()),
        ("A(i,k) B(k,j) + A(i,k) B(l,j)", lambda A, B: A @ B + np.outer(A.sum(1), B.sum(0))),
        ("A(i,k) B(k,j) + A(i,j) B(j,j)", lambda A, B: A @ B + A * B.diagonal()),
        ("A(i,k) A(k,j) - A(k,j) A(i,k) + B(i,j)", lambda A, B: B),
        ("A(i,k) A(j,k) + 3 A(j,l) A(i,l)", lambda A, B: 4 * A @ A.T),
    ],
)
def test_products_that_look_alike(operands, text, oracle):
    result = ff.contract(f"X(i,j) = {text}", operands)
    np.testing.assert_array_equal(dense(result), oracle(dense(operands["A"]), dense(operands["B"])))


def test_equal_sized_blocks_of_one_tensor_are_told_apart(operands):
    o, v = slice(0, N // 2), slice(N // 2, N)
    A, B = dense(operands["A"]), dense(operands["B"])
    text = "X(i,j) = A(i,k) B(k,j) - A(i,c) B(c,j)"
    result = ff.contract(text, operands, spaces={"ijk": o, "c": v})
    np.testing.assert_array_equal(dense(result), A[o, o] @ B[o, o] - A[o, v] @ B[v, o])


def test_a_name_that_is_assigned_again_is_another_tensor(operands):
    A, B = dense(operands["A"]), dense(operands["B"])
    text = "X(i,j) = A(i,k) B(k,j); A(i,j) += X(j,i); Y(i,j) = A(i,k) B(k,j)"
    np.testing.assert_array_equal(dense(ff.contract(text, operands)), (A + (A @ B).T) @ B)
    np.testing.assert_array_equal(dense(operands["A"]), A)


def test_outputs_with_equal_values_share_no_memory(operands):
    text = "X(i,j) = A(i,k) B(k,j); Y(i,j) = A(i,l) B(l,j); Z(i,j) = Y(i,j); C2(i,j) = C(i,j)"
    for _ in range(2):
        tensors = [*ff.contract(text, operands, outputs=("X", "Y", "Z", "C2")), operands["C"]]
        arrays = [x if isinstance(x, np.ndarray) else x.data for x in tensors]
        assert not any(np.shares_memory(a, b) for n, a in enumerate(arrays) for b in arrays[:n])


def test_a_sum_takes_no_room_until_a_term_is_ready_that_frees_some():
    rng, count = np.random.default_rng(0), 12
    x, a = rng.integers(-1, 2, (2, 100, 100)) / 8
    lines = [f"X{n + 1}(i,k) = {n + 2} A(i,k) + X{n}(i,j) A(j,k)" for n in range(count)]
    text, expected = "\n".join(lines), x
    for n in range(count):
        expected = (n + 2) * a + expected @ a
    runner, found = forced_runner(text, [a, x], {})
    np.testing.assert_allclose(found, expected)
    assert runner.peak_bytes <= 5 * x.nbytes
