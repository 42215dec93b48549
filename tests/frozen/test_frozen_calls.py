"""`freeze` against NumPy: values, batches, dtypes, and the calls that it refuses."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from forcing import forced
from networks import DTYPES, dense, random_network, random_tensor, random_values

import fiberfuse as ff

TEXT, SUBSCRIPTS = "X(a,b) = T(a,c) T(b,d) H(c,d)", "ac,bd,cd->ab"


def pair(dtype="float64", size=7, density=0.4):
    rng = np.random.default_rng(0)
    return [random_tensor(rng, (size, size), dtype, density) for _ in range(2)]


@pytest.fixture(params=["chosen", "blocks", "nests"])
def route(request):
    with forced(request.param):
        yield


def holding(operand, values):
    """The dense form of an operand or a pattern with other values."""
    if isinstance(operand, ff.SparseTensor):
        return operand.with_data(values).todense()
    return values.reshape(operand.shape)


def length(operand):
    return operand.nnz if isinstance(operand, ff.SparseTensor) else operand.size


def expected_of(T, H, t, h):
    return holding(T, t) @ holding(H, h) @ holding(T, t).T


@pytest.mark.parametrize("seed", range(90))
def test_random_networks_with_random_batch_axes(seed):
    rng, dtype = np.random.default_rng(seed), DTYPES[seed % len(DTYPES)]
    subscripts, operands = random_network(rng, dtype, largest=5)
    frozen = ff.freeze(subscripts, *operands)

    def assert_right(result, values):
        expected = np.einsum(subscripts, *map(holding, operands, values))
        assert result.dtype == expected.dtype
        np.testing.assert_array_equal(holding(frozen.pattern, result), expected, subscripts)

    values = [random_values(rng, length(x), dtype) for x in operands]
    assert_right(frozen(*values), values)

    count = rng.choice([2, 8, 13])
    leading = [
        (count,),
        *([(count,), (1,), ()][n] for n in rng.integers(3, size=len(operands) - 1)),
    ]
    values = [
        random_values(rng, (*n, length(x)), dtype) for n, x in zip(leading, operands, strict=True)
    ]
    results = frozen(*values)
    for row in range(count):
        assert_right(results[row], [np.broadcast_to(x, (count, x.shape[-1]))[row] for x in values])


@pytest.mark.parametrize("count", [0, 1, 7, 8, 9, 203])
@pytest.mark.parametrize("shared", [None, 0, 1])
def test_batches(count, shared, route, eager_threads):
    T, H = pair()
    frozen, rng = ff.freeze(TEXT, T, H, threads=3), np.random.default_rng(count)
    rows = [rng.normal(size=(count, x.nnz)) for x in (T, H)]
    given = list(rows)
    if shared is not None:
        given[shared] = (T, H)[shared].data
        rows[shared] = [given[shared]] * count
    results = frozen(*given)
    assert results.shape == (count, frozen.pattern.nnz)
    where = tuple(frozen.pattern.coords)
    expected = [expected_of(T, H, t, h)[where] for t, h in zip(*rows, strict=True)]
    np.testing.assert_allclose(results, np.reshape(expected, results.shape), atol=1e-11)


@pytest.mark.parametrize("dtype", [*np.typecodes["AllInteger"][:8], "?", "e", "f", "d", "F", "D"])
def test_every_dtype(dtype, route):
    T, H = pair(dtype, size=4)
    frozen = ff.freeze(TEXT, T, H)
    expected = np.einsum(SUBSCRIPTS, dense(T), dense(T), dense(H))
    for result in [frozen(T.data, H.data), *frozen(T.data, np.tile(H.data, (9, 1)))]:
        assert result.dtype == frozen.dtype == frozen.pattern.dtype == dtype
        np.testing.assert_array_equal(holding(frozen.pattern, result), expected)


def test_operands_that_start_as_stored_zeros(route):
    T, H = pair(size=40, density=0.1)
    frozen = ff.freeze(TEXT, 0 * T, 0 * H)
    np.testing.assert_array_equal(frozen.pattern.coords, ff.contract(TEXT, T, H).coords)
    expected = expected_of(T, H, T.data, H.data)
    once, twice = frozen(T.data, np.array([H.data, 2 * H.data]))
    np.testing.assert_array_equal(holding(frozen.pattern, once), expected)
    np.testing.assert_array_equal(twice, 2 * frozen(T.data, H.data))


def test_dense_operands_come_shaped_or_flat_with_any_strides(route):
    T, _ = pair()
    frozen = ff.freeze(TEXT, T, np.zeros((7, 7), order="F"))
    h = np.arange(49.0).reshape(7, 7)
    expected = (dense(T) @ h @ dense(T).T)[tuple(frozen.pattern.coords)]
    for given in (h, h.ravel(), np.asfortranarray(h), h.repeat(2, 1)[:, ::2], h.tolist()):
        np.testing.assert_array_equal(frozen(T.data, given), expected)
    np.testing.assert_array_equal(
        frozen(T.data, np.dstack([h] * 9).transpose(2, 0, 1)), [expected] * 9
    )


def test_awkward_arrays_of_values(route):
    T, H = pair()
    frozen = ff.freeze(TEXT, T, H)
    expected = expected_of(T, H, T.data, H.data)[tuple(frozen.pattern.coords)]
    misaligned = np.frombuffer(b"\0" + H.data.tobytes(), offset=1)
    narrow, swapped = H.data.astype(np.int8), H.data.astype(">f8")
    for h in (H.data.repeat(2)[::2], H.data[::-1].copy()[::-1], misaligned, narrow, swapped, H):
        np.testing.assert_array_equal(frozen(T.data, h), expected)
    rows = np.tile(H.data, (18, 1))
    for h in (np.asfortranarray(rows[:9]), rows[::-2], np.broadcast_to(H.data, (9, H.nnz))):
        np.testing.assert_array_equal(frozen(T.data, h), [expected] * 9)


def test_values_bind_as_operands_do():
    T, H = pair()
    expected = expected_of(T, H, T.data, H.data)
    for frozen in (ff.freeze(TEXT, H=H, T=T), ff.freeze(TEXT, T, H)):
        named = {"H": H.data, "T": T.data}
        for result in (frozen(T.data, H.data), frozen(**named), frozen(named)):
            np.testing.assert_array_equal(holding(frozen.pattern, result), expected)


def test_a_tensor_frozen_in_two_places_may_get_different_values(route):
    T, H = pair()
    other = T.data + 1
    expected = dense(T) @ dense(H) @ holding(T, other).T
    for text in (TEXT, SUBSCRIPTS):
        frozen = ff.freeze(text, T, T, H)
        np.testing.assert_array_equal(
            holding(frozen.pattern, frozen(T.data, other, H.data)), expected
        )


def test_results_are_new_arrays(route):
    T, _ = pair()
    frozen = ff.freeze("ab->ab", T.with_layout())
    values = np.ones(T.nnz)
    first, second = frozen(values), frozen(values)
    first += 1
    assert (values == 1).all() and (second == 1).all() and not frozen.pattern.data.any()


def test_editing_an_operand_does_not_change_what_was_frozen():
    T, H = pair()
    frozen, original = ff.freeze(TEXT, T, H), T.copy()
    for a, c in np.ndindex(T.shape):
        T[a, c] = 1
    expected = expected_of(original, H, original.data, H.data)
    np.testing.assert_array_equal(holding(frozen.pattern, frozen(original.data, H.data)), expected)
    with pytest.raises(ValueError, match="T does not have the pattern"):
        frozen(T, H)


def test_out_may_be_an_argument():
    T, H = pair()
    frozen = ff.freeze(TEXT, T, H, onto=T)
    for values in (T.data.copy(), np.tile(T.data, (9, 1))):
        assert frozen(values, H.data, out=values) is values
        assert (values == expected_of(T, H, T.data, H.data)[tuple(T.coords)]).all()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda t, h: (t,), ValueError, "2 arrays"),
        (lambda t, h: (t, h, h), ValueError, "2 arrays"),
        (lambda t, h: (t[1:], h), ValueError, "T takes"),
        (lambda t, h: (t, np.append(h, 0)), ValueError, "H takes"),
        (lambda t, h: (t, 1.0), ValueError, "H takes"),
        (lambda t, h: (t, h[None, None]), ValueError, "H takes"),
        (lambda t, h: (t, np.tile(h, (9, 1)).T), ValueError, "H takes"),
        (lambda t, h: (np.tile(t, (8, 1)), np.tile(h, (9, 1))), ValueError, "batch"),
        (lambda t, h: (t, h * 1j), TypeError, "H are complex128"),
        (lambda t, h: (t.astype(str), h), TypeError, "not supported"),
        (lambda t, h: (t, None), TypeError, "H"),
    ],
)
def test_bad_values_are_refused_by_name(change, error, message):
    T, H = pair()
    frozen = ff.freeze(TEXT, T, H)
    out = np.ones(frozen.pattern.nnz)
    for options in ({}, {"out": out}):
        with pytest.raises(error, match=message) as caught:
            frozen(*change(T.data, H.data), **options)
        assert isinstance(caught.value, ff.FiberfuseError)
    assert (out == 1).all()


def test_values_are_never_narrowed():
    T, H = pair("float32")
    wide = H.data.astype(float) / 3
    with pytest.raises(TypeError, match="dtype=float64"):
        ff.freeze(TEXT, T, H)(T.data, wide)
    frozen = ff.freeze(TEXT, T, H, dtype=float)
    expected = expected_of(T, H, T.data, wide)
    np.testing.assert_allclose(holding(frozen.pattern, frozen(T.data, wide)), expected, atol=1e-13)


@pytest.mark.parametrize("option", [{"drop_tol": 0.1}, {"format": "dense"}, {"out": np.ones(3)}])
def test_options_that_do_not_apply(option):
    with pytest.raises(ValueError, match="does not apply to freeze"):
        ff.freeze(TEXT, *pair(), **option)


def test_threads_share_one_frozen_call(route):
    T, H = pair(size=40, density=0.2)
    frozen = ff.freeze(TEXT, T, H)
    expected = expected_of(T, H, T.data, H.data)[tuple(frozen.pattern.coords)]

    def is_right(scale):
        return np.array_equal(frozen(T.data, scale * H.data), scale * expected)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(200)))
