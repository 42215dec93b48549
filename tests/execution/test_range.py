"""Long products stay within the range of floating point, whatever their trees."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from unittest import mock

import numpy as np
import pytest
from forcing import ROUTES, forced

import fiberfuse as ff
from fiberfuse.kernels.ranges import largest
from fiberfuse.ranges.guard import Guard

exact = np.vectorize(lambda x: Fraction(float(x)), [object])
SCALES_FIRST = [(1, 3), (0, 1), (0, 1)]  # a path for four factors


def dense(result):
    return result.todense() if isinstance(result, ff.SparseTensor) else np.asarray(result)


def assert_rounds(got, wanted, dtype):
    """`wanted` is exact, and comes from sums without cancellation."""
    info = np.finfo(dtype)
    assert dense(got).dtype == dtype
    for value, truth in zip(dense(got).flat, np.asarray(wanted).flat, strict=True):
        if truth > Fraction(float(info.max)):
            assert value == np.inf
        else:
            slack = 100 * Fraction(float(info.eps)) * truth + Fraction(float(info.tiny))
            assert abs(Fraction(float(value)) - truth) <= slack


def wild(rng, shape, dtype):
    """Its scale belongs to the whole, to some of its modes or to each entry."""
    varying = [n if rng.random() < 0.5 else 1 for n in shape]
    reach = np.finfo(dtype).maxexp - 2
    values = np.ldexp(rng.uniform(1, 2, shape), rng.integers(-reach, reach, varying))
    return np.asarray(values * (rng.random(shape) < 0.85), dtype)


def some_sparse(rng, arrays):
    layouts = [rng.choice(["", "", "csf", "blocks"]) if x.ndim else "" for x in arrays]
    return [
        ff.SparseTensor.from_dense(x, layout=str(layout)) if layout else x
        for x, layout in zip(arrays, layouts, strict=True)
    ]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_random_networks_of_wild_scales(route, dtype):
    rng = np.random.default_rng([*route.encode(), *dtype.encode()])
    for _ in range(6):
        extents = dict(zip("abcd", rng.integers(2, 4, 4), strict=True))
        terms = [
            "".join(rng.choice([*extents], rng.integers(4))) for _ in range(rng.integers(3, 7))
        ]
        output = "".join(i for i in extents if i in "".join(terms) and rng.random() < 0.4)
        text = f"{','.join(terms)}->{output}"
        arrays = [wild(rng, [extents[i] for i in term], dtype) for term in terms]
        operands = some_sparse(rng, arrays)
        with forced(route):
            first, later = ff.contract(text, *operands), ff.contract(text, *operands)
        assert_rounds(first, np.einsum(text, *map(exact, arrays)), dtype)
        assert dense(first).tobytes() == dense(later).tobytes()


@pytest.mark.parametrize("seed", range(10))
def test_small_sparse_products_onto_a_pattern_or_thinned(seed):
    rng = np.random.default_rng(seed)
    arrays = [wild(rng, (4, 4), "float64") * (rng.random((4, 4)) < 0.6) for _ in range(3)]
    A, B, C = map(exact, arrays)
    operands, mask = [*map(ff.SparseTensor.from_dense, arrays)], rng.random((4, 4)) < 0.5
    onto, wanted = ff.SparseTensor.from_dense(mask), A @ B @ C
    for _ in range(3):
        assert_rounds(ff.contract("ij,jk,kl->il", *operands, onto=onto), wanted * mask, "float64")
        thinned = ff.contract("ij,jk,kl->il", *operands, drop_tol=1e-9)
        assert_rounds(thinned, wanted * (wanted > 1e-9), "float64")


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("options", [{}, {"executor": ThreadPoolExecutor(1)}], ids=["", "sliced"])
def test_a_program_with_numbers_shared_products_and_a_mask(seed, options):
    rng = np.random.default_rng(seed)
    text = """X(i,k) = 1e200 A(i,j) B(j,k) v(k) + 1e-250 A(i,j) B(j,k) A(k,k)
        + B(i,j) A(j,k) v(k) v(j) + 3 A(k,i)"""
    arrays = [wild(rng, shape, "float64") for shape in [(3, 3), (3, 3), (3,)]]
    A, B, v = map(exact, arrays)
    wanted = (A @ B) * (Fraction(1e200) * v + Fraction(1e-250) * A.diagonal())
    wanted += (B * v) @ A * v + 3 * A.T
    operands = some_sparse(rng, arrays)
    assert_rounds(ff.contract(text, *operands, **options), wanted, "float64")
    mask = rng.random((3, 3)) < 0.5
    got = ff.contract(text, *operands, onto=ff.SparseTensor.from_dense(mask), **options)
    assert_rounds(got, wanted * mask, "float64")


@pytest.mark.parametrize("number", [1e50, 1e-50, 1e300, 1e-300])
@pytest.mark.parametrize("seed", range(4))
def test_numbers_beyond_single_precision(number, seed):
    rng = np.random.default_rng(seed)
    arrays = [wild(rng, (4, 4), "float32") for _ in range(2)]
    (A, B), operands = map(exact, arrays), some_sparse(rng, arrays)
    for text, wanted in [
        ("X(i,j) = {} A(i,j) + B(j,i)", Fraction(number) * A + B.T),
        ("X(i,k) = {} A(i,j) B(j,k)", Fraction(number) * A @ B),
    ]:
        for _ in range(2):
            assert_rounds(ff.contract(text.format(number), *operands), wanted, "float32")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("seed", range(4))
def test_a_sum_that_is_taken_before_its_product(dtype, seed):
    rng, top = np.random.default_rng(seed), np.finfo(dtype).max
    A, B, c = rng.uniform(0.6, 1, (3, 30, 30)).astype(dtype) * (rng.random((3, 30, 30)) < 0.9)
    A, B, c = arrays = A * top, B * top, c / 2**20
    a, b, small = some_sparse(rng, arrays)
    for text, operands, wanted in [
        ("ij,ik->i", (a, small), np.einsum("ij,ik->i", A, c)),
        ("X(i) = 0.001 A(i,j)", (a,), (A / 1000).sum(1)),
        ("X(i,k) = c(i,j) A(j,k) + c(i,j) B(j,k)", (small, a, b), c @ A + c @ B),
    ]:
        for _ in range(3):
            np.testing.assert_allclose(dense(ff.contract(text, *operands)), wanted, rtol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("seed", range(6))
def test_intermediates_of_a_sliced_call(dtype, seed):
    rng = np.random.default_rng(seed)
    text = """T(i,k) = A(i,j) B(j,k) + A(i,k) B(k,i)
        s = T(i,i)
        X(i,k) = (T(i,j) + s A(i,j)) C(j,k)"""
    arrays = [wild(rng, (3, 3), dtype) for _ in range(3)]
    (A, B, C), operands = map(exact, arrays), some_sparse(rng, arrays)
    T = A @ B + A * B.T
    X = (T + T.trace() * A) @ C
    with ThreadPoolExecutor(1) as pool:
        both = ff.contract(text, *operands, outputs=("T", "X"), executor=pool)
    for got, wanted in zip(both, (T, X), strict=True):
        assert_rounds(got, wanted, dtype)
    pieces = np.zeros((3, 3), dtype)
    for place, block in ff.contract_slices(text, *operands):
        pieces[place] = dense(block)
    assert_rounds(pieces, X, dtype)


@pytest.mark.parametrize("dtype", ["float32", "complex64", "float64", "complex128"])
@pytest.mark.parametrize("steps", [3, 150])
def test_a_batch_of_chains_whose_scales_drift_apart(dtype, steps):
    rng = np.random.default_rng(steps)
    reach = np.finfo(dtype).maxexp // 2
    T = rng.dirichlet(np.ones(4), 4) * (np.exp(0.3j) if "complex" in dtype else 1)
    state = np.ones((5, 4))
    arguments = [state.astype(dtype), ["z", 0]]
    for n in range(steps):
        scales = np.ldexp(1.0, np.arange(-2, 3) * reach // 2)
        seen = rng.uniform(0.8, 1.2, (5, 4))
        state = state @ T * seen
        arguments += [T.astype(dtype), [n, n + 1], (seen * scales[:, None]).astype(dtype)]
        arguments += [["z", n + 1], (1 / scales).astype(dtype), ["z"]]
    arguments = [[*map(str, x)] if isinstance(x, list) else x for x in arguments]
    got = ff.contract(*arguments, ["z", str(steps)])
    np.testing.assert_allclose(got, state, rtol=1000 * np.finfo(dtype).eps)


@pytest.mark.parametrize("power", [600, -600])
@pytest.mark.parametrize("size", [4, 300])
@pytest.mark.parametrize("sparse", [False, True])
def test_every_way_to_call_on_values_that_change(power, size, sparse):
    """The last rows are those of a helper thread."""
    rng = np.random.default_rng(0)
    tame = [rng.random((size, size)) * (rng.random((size, size)) < 0.3) for _ in range(4)]
    scale = np.ldexp(1.0, power * (np.arange(size) == size - 1))[:, None]
    tame[1][-1, 0] = tame[2][-1, 0] = tame[3][0, 0] = tame[0][-1, 0] = 1
    arrays = [tame[0] / scale, tame[1] * scale, tame[2] * 2.0**-power, tame[3] * 2.0**power]
    text, options = "ik,ij,ik,jk->ik", {"optimize": SCALES_FIRST, "threads": 2}
    wanted = tame[0] * tame[2] * (tame[1] @ tame[3])
    tame, arrays = ([*map(ff.SparseTensor.from_dense, x)] if sparse else x for x in (tame, arrays))
    plan, frozen = ff.plan(text, *tame, **options), ff.freeze(text, *tame, **options)
    on_pattern = wanted[tuple(frozen.pattern.coords)]
    for operands in (tame, arrays, arrays, tame):
        np.testing.assert_allclose(dense(ff.contract(text, *operands, **options)), wanted)
        np.testing.assert_allclose(dense(plan(*operands)), wanted)
        np.testing.assert_allclose(frozen(*map(values, operands)), on_pattern)
    rows = [np.stack([values(x)] * 8 + [values(y)]) for x, y in zip(tame, arrays, strict=True)]
    np.testing.assert_allclose(frozen(*rows), np.tile(on_pattern, (9, 1)))
    pieces = np.zeros_like(wanted)
    for place, block in ff.contract_slices(text, *arrays, memory_limit="8MB", **options):
        pieces[place] = dense(block)
    np.testing.assert_allclose(pieces, wanted)


def values(operand):
    return operand.data if isinstance(operand, ff.SparseTensor) else operand.reshape(-1)


def test_infinities_and_nan_reach_only_their_own_entries():
    a = np.array([1e-300, np.inf, np.nan, 1e300, 0.0, -np.inf, 1e-300])
    b = np.array([1e300, 1e-300, 1.0, 1e300, np.inf, 1e-300, np.inf])
    absent = ff.SparseTensor.from_dense(np.array([1.0, 1, 1, 1, 1, 1, 0]))
    got = ff.contract("i,i,i,i->i", a, b, absent, b, optimize=SCALES_FIRST).todense()
    np.testing.assert_allclose(got, [1e300, np.inf, np.nan, np.inf, np.nan, -np.inf, 0])


def test_an_infinity_among_bands_is_not_spread_by_their_zeros():
    A = np.array([[1e-300, 1e300], [np.inf, 1e300], [1e300, 1e-300]])
    B = np.array([[1e300, 1e-300], [1e-300, 1e300]])
    got = ff.contract("ij,jk,->ik", A, B, 1e-300, optimize=[(0, 1), (0, 1)])
    np.testing.assert_allclose(got, [[2e-300, 1e300], [np.inf, np.inf], [1e300, 2e-300]])


def test_conjugates_cuts_and_huge_extents():
    last = 2**40 - 1
    coords = [[0, last], [last, 5], [7, last]]
    T = ff.SparseTensor.from_coo(coords, [1e-200j, 1e200j], (2**40,) * 3)
    U = T.with_data(np.array([1e300, 1e-300]))
    text = "X(i,j,k) = U(i,j,k) T(i,j,k) conj(T(i,j,k))"
    got = ff.contract(text, U, T, optimize=[(1, 2), (0, 1)], spaces={"j": slice(5, None)})
    assert got.coords.tolist() == [[0, last], [last - 5, 0], [7, last]]
    np.testing.assert_allclose(got.data, [1e-100, 1e100])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_underflow_that_nothing_amplifies_is_not_run_again(dtype):
    x = np.linspace(0, 200, 150)
    G = np.exp(-((x[:, None] - x) ** 2)).astype(dtype)
    with mock.patch.object(Guard, "mend", side_effect=AssertionError):
        spy = mock.patch.object(Guard, "is_harmless", autospec=True, side_effect=Guard.is_harmless)
        with spy as asked:
            got = ff.contract("ij,jk,kl->il", G, 200 * G, G)
    assert asked.called
    np.testing.assert_allclose(got, G @ (200 * G) @ G, rtol=1e-4, atol=1e-30)


@pytest.mark.memory
@pytest.mark.parametrize("masked", [False, True])
def test_a_product_that_a_mask_keeps_small_is_not_stored(masked):
    rng, n = np.random.default_rng(0), 4000
    S = ff.SparseTensor.from_coo(rng.integers(0, n, (2, n)), np.ones(n), (n, n))
    U, V = rng.random((2, n, 8))
    wanted = np.einsum("er,er->e", U[S.coords[0]], V[S.coords[1]])
    tracemalloc.start()
    if masked:
        got = ff.contract("ir,jr,->ij", U * 1e200, V * 1e200, 1e-300, onto=S).data
    else:
        got = ff.contract("ir,jr,ij->ij", U * 1e200, V * 1e200, S * 1e-300).data / S.data
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(got, wanted * 1e100)
    assert peak < n * n


@pytest.mark.parametrize("dtype", ["float32", "complex64", "float64", "complex128"])
def test_the_largest_part_of_an_array_of_any_strides(dtype):
    rng = np.random.default_rng(0)
    base = rng.normal(size=(5, 7, 2 * 19)).view(complex)
    base = (base if "complex" in dtype else base.real).astype(dtype)
    base[1, 1, 1] = np.nan
    views = base, base.T, base[::-2, 1:], base[..., ::3], base[0, 0, 0, ...], base[:0]
    for view in (*views, np.broadcast_to(base[:, :1], base.shape)):
        assert largest(view) == np.nanmax(np.abs([view.real, view.imag]), initial=0)
