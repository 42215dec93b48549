import operator

import numpy as np
import pytest
from tensor_cases import (
    AWKWARD_FORMS,
    DTYPES,
    assert_holds,
    in_random_layout,
    random_array,
    random_pairs,
)

from fiberfuse.errors import MemoryLimitError, OperandTypeError, ShapeError
from fiberfuse.formats.tensor import SparseTensor

HUGE = (2**40, 2**40, 3)


@pytest.mark.parametrize("operation", [operator.add, operator.sub, operator.mul])
def test_sparse_with_sparse(operation):
    for rng, array, tensor in random_pairs(0, 80, "f4"):
        other = random_array(rng, array.shape, rng.choice(["?", "i8", "c8"]))
        assert_holds(operation(tensor, in_random_layout(rng, other)), operation(array, other))
        assert_holds(operation(tensor, tensor), operation(array, array))


def test_sparse_with_dense():
    for rng, array, tensor in random_pairs(1, 100, min_order=1):
        shape = [n if rng.random() < 0.7 else 1 for n in array.shape[rng.integers(array.ndim) :]]
        other = rng.choice(AWKWARD_FORMS)(random_array(rng, shape, "i4", density=1))
        assert_holds(tensor * other, array * other)
        assert_holds(other * tensor, array * other)
        assert_holds(tensor / other, array / other)
        assert (tensor / other).pattern is tensor.pattern
        np.testing.assert_array_equal(tensor + other, array + other, strict=True)
        np.testing.assert_array_equal(other - tensor, other - array, strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("scalar", [2, 0.5, 2j, np.float32(4), np.array(2)])
def test_scaling_promotes_as_numpy_does(dtype, scalar):
    array = random_array(np.random.default_rng(0), (3, 4), dtype)
    tensor = SparseTensor.from_dense(array)
    assert_holds(scalar * tensor, scalar * array)
    assert_holds(tensor / scalar, array / scalar)


def test_an_absent_entry_is_a_true_zero():
    tensor, other = SparseTensor.from_dense([2.0, 0]), np.array([1, np.nan])
    for result in (tensor * other, tensor * SparseTensor.from_dense(other), tensor / [1, 0]):
        assert_holds(result, np.array([2.0, 0]))


def test_builtin_sum():
    tensor = SparseTensor.from_dense([1, 0])
    assert_holds(sum([tensor, tensor]), np.array([2, 0]))


@pytest.mark.parametrize("operation", [operator.iadd, operator.isub, operator.imul])
def test_in_place_operators(operation):
    for rng, array, tensor in random_pairs(2, 40):
        start = random_array(rng, array.shape)
        expected = operation(start.copy(), array)
        for target in (start.copy(), start.copy(order="F"), in_random_layout(rng, start)):
            assert operation(target, tensor) is target
            assert np.array_equal(target, expected)


def test_in_place_operators_keep_the_dtype():
    tensor, array = SparseTensor.from_dense(np.array([1, 0], "f4")), np.zeros((2, 2))
    tensor *= np.float64(2)
    array += tensor
    assert_holds(tensor, np.array([2, 0], "f4"))
    assert array.tolist() == [[2, 0], [2, 0]]
    with pytest.raises(OperandTypeError, match="complex"):
        tensor *= 1j
    counts = np.zeros(2, int)
    with pytest.raises(TypeError, match="cast"):
        counts += tensor


def test_a_large_array_takes_a_tensor_in_place():
    tensor = SparseTensor.from_coo([[4999], [7]], np.int8(3), (5000, 5000))
    array = np.zeros(tensor.shape, "i1")
    array -= tensor
    assert array[4999, 7] == -3


@pytest.mark.parametrize("dtype", ["i2", "f4", "c16"])
def test_functions_of_the_values(dtype):
    for _, array, tensor in random_pairs(3, 15, dtype):
        for function in (operator.neg, operator.pos, abs, np.sqrt, np.conj, np.isnan):
            assert_holds(function(tensor), function(array))
        assert_holds(tensor.conj(), array.conj())
        assert not np.shares_memory(tensor.conj().data, tensor.data)
        assert_holds(tensor.astype(">c8"), array.astype("c8"))
        assert_holds(tensor.prune(4), np.where(abs(array) > 4, array, 0))
        assert tensor.with_layout().prune().nnz == np.count_nonzero(array)
        assert tensor.norm() == pytest.approx(np.linalg.norm(array.astype(complex).ravel()))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([3e300, 4e300], 5e300),
        ([3e-300, 4e-300j], 5e-300),
        (np.array([3000, 4000], "f2"), 5000),
        (np.array([-128], "i1"), 128),
        ([True] * 4, 2),
        ([np.inf, 1], np.inf),
        ([np.nan, 1], np.nan),
    ],
)
def test_norm_neither_overflows_nor_underflows(values, expected):
    assert SparseTensor.from_dense(values).norm() == pytest.approx(expected, abs=0, nan_ok=True)


def test_numpy_sees_a_small_tensor_as_an_array():
    array = np.eye(3)
    tensor = SparseTensor.from_dense(array)
    assert np.allclose(tensor, array) and (array == tensor).all() and np.sum(tensor) == 3
    assert np.array_equal(np.exp(tensor), np.exp(array))
    assert (np.shape(tensor), np.size(tensor)) == ((3, 3), 9)


def test_huge_tensors_stay_sparse():
    tensor = SparseTensor.from_coo([[0, 2**39], [2**39, 1], [0, 2]], [1.0, 2.0], HUGE)
    result = np.sqrt((tensor + tensor.transpose(1, 0, 2)) * tensor * np.array([9, 1, 4]))
    assert dict(result.items()) == {(0, 2**39, 0): 3, (2**39, 1, 2): 4}


@pytest.mark.parametrize("shape", [HUGE, (5000, 5000, 3)])
@pytest.mark.parametrize(
    "call", [np.asarray, np.exp, np.prod, lambda t: np.allclose(t, 0), lambda t: t + np.ones(3)]
)
def test_nothing_densifies_a_huge_tensor(call, shape):
    with pytest.raises(MemoryLimitError, match="todense"):
        call(SparseTensor(shape))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: t + 1, OperandTypeError, "fill in"),
        (lambda t: 1 / t, OperandTypeError, "absent"),
        (lambda t: t.from_dense(np.ones((2, 3))) / t, OperandTypeError, "absent at 6"),
        (lambda t: t**0, OperandTypeError, "fill in"),
        (lambda t: t ** [1, -1, 2], OperandTypeError, "fill in"),
        (lambda t: t**t, OperandTypeError, "dense"),
        (lambda t: t + t.T, ShapeError, r"\(2, 3\) and \(3, 2\)"),
        (lambda t: t * np.ones(2), ShapeError, "broadcast"),
        (lambda t: t * np.ones((4, 2, 3)), ShapeError, "outer products"),
        (lambda t: t * object(), TypeError, "unsupported operand"),
        (lambda t: np.add(t, t, out=t), OperandTypeError, "cannot write"),
        (lambda t: np.add.at(t, (0, 0), 1), OperandTypeError, "cannot write"),
        (lambda t: t.astype(object), OperandTypeError, "not supported"),
        (lambda t: t @ t, ShapeError, "inner extents"),
        (lambda t: t @ 2, ShapeError, "scalars"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call(SparseTensor((2, 3)))


@pytest.mark.parametrize("left", [(3,), (2, 3), (4, 2, 3), (5, 1, 2, 3)])
@pytest.mark.parametrize("right", [(3,), (3, 2), (4, 3, 2)])
def test_matmul_asks_for_numpys_product(left, right, monkeypatch):
    monkeypatch.setattr("fiberfuse.contraction.contract", np.einsum)
    rng = np.random.default_rng(0)
    a, b = random_array(rng, left), random_array(rng, right)
    s, t = SparseTensor.from_dense(a), SparseTensor.from_dense(b)
    for product in (s @ t, a @ t, s @ b):
        np.testing.assert_array_equal(product, a @ b, strict=True)


def test_equality_and_truth_are_numpys():
    array, other = np.array([[0, 1], [np.nan, 2]]), np.array([[0, 1], [np.nan, 0]])
    tensor = SparseTensor.from_dense(array)
    for compare in (operator.eq, operator.ne):
        expected = compare(array, other)
        assert np.array_equal(compare(tensor, SparseTensor.from_dense(other)), expected)
        assert np.array_equal(compare(0, tensor), compare(0, array))
    assert tensor not in (None, "text") and {tensor: 1}[tensor]
    assert tensor[:1, 1] and not tensor[:1, 0] and not tensor[:1, 1] * 0
    with pytest.raises(ShapeError, match="neither true nor false"):
        bool(tensor)
    with pytest.raises(MemoryLimitError):
        operator.eq(SparseTensor(HUGE), 0)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("update", [np.add, np.subtract, np.multiply])
def test_updating_a_numpy_matrix(update):
    array = np.array([[0.0, 2], [3, 0]])
    matrix = np.matrix(array + 1)
    update(matrix, SparseTensor.from_dense(array), out=matrix)
    assert np.array_equal(matrix, update(array + 1, array))


def test_an_update_cannot_change_the_shape():
    tensor = SparseTensor.from_dense(np.eye(2))
    with pytest.raises(ShapeError, match="cannot be stored"):
        tensor @= np.ones((2, 3))
    assert_holds(tensor, np.eye(2))


@pytest.mark.parametrize("dtype", ["i2", "f4", "c16"])
def test_powers_and_parts(dtype):
    for rng, array, tensor in random_pairs(20, 40, dtype):
        exponents = rng.integers(1, 4, array.shape[-1:])
        for exponent in (2, 0.5, exponents):
            assert_holds(tensor**exponent, np.power(array, exponent))
        assert_holds(tensor.real, array.real)
        assert_holds(tensor.imag, array.imag)
        assert not np.shares_memory(tensor.real.data, tensor.data)
        values = tensor.data
        tensor **= 2
        assert tensor.data is values
        assert_holds(tensor, np.power(array, 2))


def test_a_quotient_needs_the_divisor_only_where_the_dividend_is_not_zero():
    for rng, array, tensor in random_pairs(21, 100):
        divisors = array + random_array(rng, array.shape)
        expected = np.asarray(array / np.where(array, divisors, 1))
        divisor = SparseTensor.from_dense(divisors, mode_order=rng.permutation(array.ndim))
        assert_holds(tensor / divisor, expected)
        halves = tensor / tensor.with_data(np.full(tensor.nnz, 2))
        assert halves.pattern is tensor.pattern
        assert_holds(halves, np.asarray(array / 2))
