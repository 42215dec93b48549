"""Division by tensors, against NumPy on the whole arrays."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from block_tensors import random_blocks, stored
from numpy.testing import assert_allclose, assert_array_equal

import fiberfuse as ff
from fiberfuse.errors import ExpressionError, OperandTypeError, ShapeError

EXTENTS = dict(zip("ijkl", (4, 5, 3, 6), strict=True))


def in_layout(rng, shape, layout, full=False):
    """An operand, its array and its stored cells."""
    tensor, dense = random_blocks(rng, shape)
    if full:
        dense = rng.uniform(1, 2, shape)
        tensor = ff.SparseTensor.from_dense(dense, layout="blocks")
    if layout == "dense" or not shape:
        return np.asarray(dense, order="F"), dense, np.ones(shape, bool)
    return tensor.with_layout(layout), dense, dense != 0


def spread(array, indices):
    """With an axis for each of ijkl."""
    return np.einsum(f"{indices}->{''.join(sorted(indices))}", array).reshape(
        [extent if index in indices else 1 for index, extent in EXTENTS.items()]
    )


def random_quotient(rng):
    operands = {}

    def factor(among, full):
        indices = "".join(rng.permutation(list(among))[: rng.integers(1 - full, 4)])
        name, shape = f"T{len(operands)}", tuple(EXTENTS[index] for index in indices)
        layout = rng.choice(["dense", "csf", "blocks"])
        operands[name], dense, cells = in_layout(rng, shape, layout, full)
        return f"{name}({','.join(indices)})", spread(dense, indices), spread(cells, indices)

    texts, arrays, cells = zip(
        *[factor("ijkl", False) for _ in range(rng.integers(1, 4))], strict=True
    )
    held = [index for index in EXTENTS if any(index in text for text in texts)]
    text, value, reached = " ".join(texts), np.ones((1,) * 4), np.ones((1,) * 4, bool)
    for array, own in zip(arrays, cells, strict=True):
        value, reached = value * array, reached & own
    for _ in range(rng.integers(1, 3)):
        terms, divisor = [], 0
        for _ in range(rng.integers(1, 4)):
            parts = [factor(held, True) for _ in range(rng.integers(not terms, 3))]
            terms.append(" ".join(["2", *(part[0] for part in parts)]))
            divisor = divisor + 2 * np.prod(np.broadcast_arrays(1, *(x[1] for x in parts)), axis=0)
        text, value = f"{text} / ({' + '.join(terms)})", value / divisor
    free = "".join(rng.permutation(held)[: rng.integers(0, 4)])
    value, reached = (np.einsum(f"ijkl->{free}", x) for x in (value, reached))
    return f"X({','.join(free)}) = {text}", operands, value, reached


@pytest.mark.parametrize("seed", range(12))
def test_random_quotients_on_every_layout(seed):
    rng = np.random.default_rng(seed)
    for _ in range(10):
        text, operands, expected, reached = random_quotient(rng)
        found = ff.contract(text, operands)
        if isinstance(found, ff.SparseTensor):
            assert_array_equal(stored(found), reached, text)
            found = found.todense()
        assert_allclose(found, expected, atol=1e-12, err_msg=text)
    with ThreadPoolExecutor(2) as pool:
        assert_allclose(
            ff.contract(text, operands, executor=pool, format="dense"), found, atol=1e-12
        )
    assert "divide" in str(ff.plan(text, operands).report)
    frozen = pickle.loads(pickle.dumps(ff.freeze(text, operands)))
    values = {
        name: getattr(x, "data", x) if hasattr(x, "nnz") else x for name, x in operands.items()
    }
    assert_allclose(frozen.pattern.with_data(frozen(**values)).todense(), expected, atol=1e-12)


def test_orbital_energies_are_cut_to_their_spaces():
    rng = np.random.default_rng(0)
    g, e = rng.normal(size=(7,) * 4), np.arange(7.0)
    text = "g(i,a,j,b) (2 g(i,a,j,b) - g(i,b,j,a)) / (e(i) + e(j) - e(a) - e(b))"
    v, gap = g[:3, 3:, :3, 3:], np.subtract.outer(e[:3], e[3:])
    expected = (v * (2 * v - v.transpose(0, 3, 2, 1)) / np.add.outer(gap, gap)).sum()
    assert_allclose(
        ff.contract(text, g=g, e=e, spaces={"ij": slice(3), "ab": slice(3, 7)}), expected
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
def test_a_zero_divisor_gives_what_numpy_gives_and_only_at_entries(dtype):
    values = np.array([1, -2, 0, 3], dtype) * (1 + 2j if np.dtype(dtype).kind == "c" else 1)
    X = ff.SparseTensor.from_coo([[0, 1, 2, 3], [0, 1, 2, 1]], values, (4, 4))
    found = ff.contract("X(i,j) / (e(i) - e(j))", X, np.arange(4, dtype=dtype))
    with np.errstate(all="ignore"):
        assert_array_equal(found.data, values / np.array([0, 0, 0, 2], dtype), strict=True)


def test_the_zeros_of_a_large_array_stay_entries():
    A, d = np.eye(400), np.arange(400.0)
    found = ff.contract("X(i,k) = A(i,j) A(j,l) A(l,k) / d(k)", A, d)
    assert np.isnan(found[1:, 0]).all() and found[2, 2] == 0.5


def test_complex_divisors_of_any_size():
    x = np.array([1 + 2j, 3e200 - 1e200j, 1e-200j, 2])
    d = np.array([3 - 4j, 1e200 + 2e200j, 1e-200 + 3e-200j, 1j])
    assert_allclose(ff.contract("x(i) / d(i)", x, d), x / d, rtol=1e-15)
    assert_allclose(ff.contract("conj(x(i) / (d(i) + 1j))", x, d), np.conj(x / (d + 1j)))


def test_a_numerator_may_leave_the_range_that_its_quotient_is_in():
    a, d = np.array([1e200, 1e-200, 3.0]), np.array([1e250, 1e-250, 2.0])
    assert_allclose(ff.contract("X(i) = a(i) a(i) / (2 d(i))", a, d), [5e149, 5e-151, 2.25])


@pytest.mark.parametrize(("dtype", "scale"), [("float32", 1e25), ("float64", 1e200)])
def test_a_divisor_may_leave_the_range_that_its_quotient_is_in(dtype, scale):
    x = np.array([3 * scale, 4 * scale], dtype)
    for _ in range(2):
        found = ff.contract("n = x(i) x(i); X(i) = x(i) / n", x)
        assert_allclose(found, np.array([3, 4]) / (25 * scale), rtol=1e-6)


def test_slices_of_a_quotient_that_are_not_cut_further():
    x, e = np.random.default_rng(0).uniform(1, 2, (100, 100)), np.arange(1.0, 101)
    found = ff.contract("X(i,j) = x(i,k) x(j,k) / (e(i) + e(j))", x, e, memory_limit="200kB")
    assert_allclose(found, x @ x.T / np.add.outer(e, e))


def test_integers_give_floating_point():
    a, b = np.array([1, 7], np.int8), np.array([2, 2], np.int8)
    assert_array_equal(ff.contract("a(i) / b(i)", a, b), a / b, strict=True)
    with pytest.raises(OperandTypeError, match="float64"):
        ff.contract("a(i) / b(i)", a, b, dtype=np.int64)


def test_a_reciprocal_in_parentheses_takes_its_indices_from_outside():
    A, d = np.arange(9.0).reshape(3, 3), np.array([1.0, 2, 4])
    assert_allclose(ff.contract("A(i,j) (1 + 1 / d(i))", A, d), A * (1 + 1 / d[:, None]))
    assert_allclose(ff.contract("P(i/j) A(i,j) / d(i)", A, d), A / d[:, None] - A.T / d)


def test_a_divisor_is_never_made_whole():
    A = ff.SparseTensor.from_coo([[5, 999_999], [7, 0]], [6.0, 8.0], (10**6, 10**6))
    u = np.full(10**6, 2.0)
    found = ff.contract(
        "X(i,k) = A(i,j) A(k,j) / (u(i) u(k) - 2) / u(j)", A, u, memory_limit="99MB"
    )
    assert_array_equal(found.data, [9, 16])


@pytest.mark.parametrize("numerator", ["dense", "csf", "blocks"])
@pytest.mark.parametrize("divisor", ["csf", "blocks"])
def test_an_entry_that_the_divisor_lacks_is_named(numerator, divisor):
    X = in_layout(np.random.default_rng(0), (2, 3), numerator, full=True)[0]
    D = ff.SparseTensor.from_blocks({(0, 0): np.ones((2, 2))}, [(2, 1), (2,)]).with_layout(divisor)
    with pytest.raises(ShapeError, match=r"divisor D stores no entry at \(2, 0\)"):
        ff.contract("X(i,j) / D(j,i)", X, D)


@pytest.mark.parametrize("layout", ["dense", "csf", "blocks"])
@pytest.mark.parametrize("dtype", [np.float32, complex])
def test_a_divisor_may_lack_an_entry_that_nothing_needs(layout, dtype):
    links = np.array([[0, 1, 2], [4, 0, 4], [0, 0, 0]], dtype)
    A = links if layout == "dense" else ff.SparseTensor.from_dense(links, layout=layout)
    B, text = ff.SparseTensor.from_dense(links), "d(j) = B(j,k); X(i,k) = A(i,j) B(j,k) / d(j)"
    for scale in (1, 2, 3):
        found = ff.contract(text, A=A * scale, B=B)
        assert_allclose(found.todense(), scale * (links[:, :2] / [3, 8]) @ links[:2], rtol=1e-6)
    assert_allclose(ff.contract("A(i,j) / B(i,j)", A, B, onto=B).data, 1)
    for options in ({}, {"drop_tol": 1e-3}, {"format": "dense"}):
        with pytest.raises(ShapeError, match=r"divisor d stores no entry at \(2\)"):
            ff.contract("d(j) = B(j,k); X(i,k) = A(i,j) A(k,j) / d(j)", A=A, B=B, **options)
    with pytest.raises(ShapeError, match="divisor d"):
        ff.freeze("d(j) = B(j,k); X(i,j) = A(i,j) / d(j)", A=A, B=B)


def test_a_divisor_with_a_number_beyond_single_precision():
    x, d = np.float32([1e30, 2e-10]), np.float32([1e-20, 1e-30])
    assert_allclose(ff.contract("x(i) / (1e40 d(i))", x, d), [1e10, 2e-20], rtol=1e-6)
    assert_allclose(ff.contract("d(i) / (1e-50 x(i))", d[:1], x[:1]), [1], rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("A(i,j) / (d(i) + d(k))", ExpressionError, "index k, which none of its factors has"),
        ("X(i) = A(i,i) + 1 / d(i)", ExpressionError, "index i, which none"),
        ("A(i,j) / P(i/j) d(i) d(j)", ExpressionError, "cannot follow '/'"),
        ("A(i,j) / d(j)", ShapeError, "index j has extent 3 in A but 2 in d"),
    ],
)
def test_faults_are_named(text, error, message):
    with pytest.raises(error, match=message):
        ff.contract(text, A=np.ones((2, 3)), d=np.ones(2))
