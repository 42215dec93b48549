"""A first call only computes, a repeat records, and all give the same bits."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from forcing import ROUTES, forced
from networks import assert_identical, dense, operands_for, scattered

import fiberfuse as ff
from fiberfuse import preparation
from fiberfuse.cache import calls
from fiberfuse.methods.nest.routine import NestRoutine

PRODUCT = "ij,jk->ik"
DTYPES = ["float64", "float32", "complex128", "int32", "bool"]


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch):
    monkeypatch.setattr(calls, "chosen_limit", None)
    ff.clear_cache()
    yield
    ff.clear_cache()


@pytest.fixture
def no_planning(monkeypatch):
    """No pattern may be planned for by itself."""
    monkeypatch.setattr(preparation, "plan_in_best_form", None)


def values(rng, shape, dtype):
    numbers = rng.normal(size=shape) * 3
    if np.dtype(dtype).kind == "c":
        numbers = numbers + 1j * rng.normal(size=shape)
    return (numbers > -2 if dtype == "bool" else numbers).astype(dtype)


def sparse(rng, shape, nnz, dtype="float64", layout="csf"):
    tensor = scattered(rng, shape, nnz)
    return tensor.with_data(values(rng, tensor.nnz, dtype)).with_layout(layout)


def same_ten_times(text, *operands, **options):
    first, *later = (ff.contract(text, *operands, **options) for _ in range(10))
    for result in later:
        assert_identical(result, first)
    return first


def assert_right(result, text, *operands):
    expected = np.einsum(text, *map(dense, operands), optimize=True)
    assert result.dtype == expected.dtype
    tol = 1e-3 if expected.dtype == np.float32 else 1e-10
    np.testing.assert_allclose(dense(result), expected, rtol=tol, atol=tol)


def recordings():
    return [x.content.recording for x in calls.entries.values() if x.glance and x.content]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_equal_bits_on_every_method(route, dtype, eager_threads):
    rng = np.random.default_rng(0)
    for text, densities in [
        (PRODUCT, (0.3, 0.3)),
        (PRODUCT, (None, None)),
        ("ij,jk,ik->i", (0.2, 0.2, 0.2)),
        ("ij,ik,jk->ij", (0.1, None, None)),
        ("ji,jk,kl->il", (0.05, 0.9, 0.05)),
    ]:
        operands = operands_for(rng, text, dict.fromkeys("ijkl", 45), densities)
        operands = [x.astype(dtype) for x in operands]
        with forced(route):
            result = same_ten_times(text, *operands, threads=2)
        expected = np.einsum(text, *map(dense, operands), optimize=True)
        np.testing.assert_allclose(dense(result), expected, atol=1e-3 * abs(expected).max())


# The text, and each operand's shape and number of entries; None for an array.
IN_ORDER = [
    (PRODUCT, [((150, 400), 3000), ((400, 300), 2500)]),
    (PRODUCT, [((300, 9000), 900), ((9000, 40), 5000)]),
    ("jk,ij->ik", [((200, 300), 5000), ((40, 200), 90)]),
    ("ij,kj->ik", [((150, 400), 3000), ((300, 400), 2500)]),
    ("ji,jk->ik", [((400, 150), 3000), ((400, 300), 2500)]),
    ("ij,jk->ki", [((150, 400), 3000), ((400, 300), 2500)]),
    ("j,jk->k", [((900,), 200), ((900, 700), 9000)]),
    ("aij,jk->aik", [((9, 30, 200), 2500), ((200, 90), 900)]),
    ("ij,j->i", [((700, 500), 12_000), ((500,), None)]),
    ("ij,j->i", [((9000, 100), 10_000), ((100,), None)]),
    ("ij,j->i", [((50, 60), 200), ((60,), None)]),
    ("i,ij->j", [((600,), None), ((600, 500), 11_000)]),
    ("ij,jr->ir", [((400, 300), 1300), ((300, 9), None)]),
    ("ijk,kr->ijr", [((20, 30, 200), 2000), ((200, 5), None)]),
    ("ijk,k->ij", [((30, 40, 200), 20_000), ((200,), None)]),
    ("ijk,j->ik", [((30, 40, 200), 20_000), ((40,), None)]),
    ("ijk,jk->i", [((300, 40, 20), 20_000), ((40, 20), None)]),
    ("ij,i->ij", [((300, 400), 10_000), ((300,), None)]),
    ("ij,ji->", [((300, 400), 10_000), ((400, 300), None)]),
    ("ij->i", [((300, 400), 10_000)]),
    ("ij->j", [((300, 400), 10_000)]),
]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("text", "sizes"), IN_ORDER)
def test_new_patterns_of_a_size_class(text, sizes, dtype, eager_threads, no_planning):
    rng = np.random.default_rng(1)
    for layout, format in [("csf", None), ("csr", "dense"), ("csr", None), ("coo", None)] * 2:
        operands = [
            values(rng, shape, dtype)
            if nnz is None
            else sparse(rng, shape, nnz, dtype, layout if len(shape) == 2 else "csf")
            for shape, nnz in sizes
        ]
        result = same_ten_times(text, *operands, threads=2, format=format)
        assert_right(result, text, *operands)


def test_zeros_have_one_sign_in_a_dense_result(no_planning):
    rng = np.random.default_rng(0)
    for _ in range(2):
        a = sparse(rng, (300, 400), 10_000)
        same_ten_times("ij,i->ij", a, np.zeros(300), format="dense")


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_bits_do_not_depend_on_the_calls_before(dtype, eager_threads, no_planning):
    """All are of one class. In single precision only the hub's long row needs wide sums."""
    rng = np.random.default_rng(2)
    b = sparse(rng, (3000, 3), 5000, dtype)
    hub = np.zeros((2500, 3000), dtype)
    hub[7] = values(rng, 3000, dtype)
    hub[:, 5] = 1
    lefts = [sparse(rng, hub.shape, n, dtype) for n in (4200, 9000)]
    lefts.append(ff.SparseTensor.from_dense(hub))
    alone = []
    for a in lefts:
        ff.clear_cache()
        alone.append(ff.contract(PRODUCT, a, b, threads=2))
    ff.clear_cache()
    for number in (2, 1, 0, 0, 1, 2, 1, 0, 2):
        assert_identical(ff.contract(PRODUCT, lefts[number], b, threads=2), alone[number])


@pytest.mark.parametrize("format", [None, "dense"])
def test_a_known_class_gives_full_and_partial_results_without_a_recording(format, monkeypatch):
    rng = np.random.default_rng(3)
    b = sparse(rng, (900, 40), 9000)
    ff.contract("j,jk->k", sparse(rng, (900,), 200), b, format=format)
    monkeypatch.setattr("fiberfuse.executable.Builder", None)
    lopsided = ff.SparseTensor.from_coo([b.coords[0], b.coords[1] // 2], b.data, b.shape)
    for matrix in (b, lopsided):
        vector = sparse(rng, (900,), 200)
        result = ff.contract("j,jk->k", vector, matrix, format=format)
        assert_right(result, "j,jk->k", vector, matrix)
        assert format or result.nnz == (40 if matrix is b else 20)


def test_a_known_class_needs_no_executable_until_a_call_comes_again(monkeypatch):
    rng = np.random.default_rng(3)
    a, b, vector = *(sparse(rng, (700, 500), 12_000) for _ in "ab"), values(rng, 500, "float64")
    text = "y(i) = A(i,j) x(j)"
    ff.contract(text, a, vector)
    ff.contract(text, x=vector, A=a)
    with monkeypatch.context() as patched:
        patched.setattr("fiberfuse.evaluation.Executable", None)
        first = ff.contract(text, x=vector, A=b)
    assert_right(first, "ij,j->i", b, vector)
    assert_identical(ff.contract(text, x=vector, A=b), first)
    assert recordings()


@pytest.mark.parametrize("dtype", [*DTYPES, "complex64", "int8"])
@pytest.mark.parametrize(("output", "masked"), [("ab", False), ("ab", True), ("", False)])
def test_tiny_products_on_new_patterns(dtype, output, masked):
    rng, text = np.random.default_rng(4), f"ac,bd,abcd->{output}"
    for _ in range(3):
        a, b, mask = (sparse(rng, (9, 9), 25, dtype) for _ in range(3))
        operands = a, b, sparse(rng, (9,) * 4, 700, dtype)
        result = same_ten_times(text, *operands, onto=mask if masked else None)
        expected = np.einsum(text, *map(dense, operands))
        if masked:
            expected *= dense(mask.with_data(np.ones(mask.nnz, dtype)))
        assert result.dtype == expected.dtype
        np.testing.assert_allclose(dense(result), expected, rtol=1e-4, atol=1e-2)


def test_a_new_tiny_product_that_leaves_the_range_is_rescued():
    rng, text = np.random.default_rng(5), "ij,jk,kl->il"
    for scales in [(1, 1, 1), (1e200, 1e200, 1e-300), (1e-300, 1e200, 1e200)]:
        operands = [sparse(rng, (9, 9), 30) for _ in scales]
        result = ff.contract(text, *(x * scale for x, scale in zip(operands, scales, strict=True)))
        expected = np.einsum(text, *map(dense, operands))
        np.testing.assert_allclose(dense(result) / np.prod(sorted(scales)), expected, atol=1e-9)


def test_a_first_sight_hashes_nothing_and_keeps_little():
    rng = np.random.default_rng(3)
    for text in (PRODUCT, "ij,kj->ik", "ij,jk,kl->il"):
        ff.clear_cache()
        a = sparse(rng, (4000, 4000), 40_000)
        operands = [a] * (text.count(",") + 1)
        first = ff.contract(text, *operands)
        assert "fingerprint" not in vars(a.pattern)
        assert (ff.cache_info().entries, recordings()) == (1, [])
        assert ff.cache_info().nbytes < first.data.nbytes / 10
        assert_identical(ff.contract(text, *operands), first)
        assert ff.cache_info().entries == len(recordings()) == 1


def test_a_repeat_takes_a_list_where_that_adds_in_the_same_order():
    rng = np.random.default_rng(4)
    for dtype, nests in [("float64", 0), ("complex128", 1)]:
        ff.clear_cache()
        a = sparse(rng, (900, 900), 6000, dtype)
        same_ten_times(PRODUCT, a, a)
        (recording,) = recordings()
        assert sum(isinstance(x, NestRoutine) for x in recording.routines) == nests


def test_patterns_that_look_alike_at_a_glance_are_told_apart():
    rng = np.random.default_rng(5)
    rows, columns = np.repeat(np.arange(600), 10), np.tile(np.arange(0, 600, 60), 600)
    a = ff.SparseTensor.from_coo([rows, columns], rng.normal(size=6000), (600, 600))
    columns[1] += 1
    b = ff.SparseTensor.from_coo([rows, columns], a.data, a.shape)
    assert a.pattern.glance == b.pattern.glance
    x = rng.normal(size=(600, 2))
    for matrix in (a, b) * 3:
        assert_right(ff.contract(PRODUCT, matrix, x), PRODUCT, matrix, x)


@pytest.mark.parametrize("dtype", ["float64", "float32", "complex128", "int32"])
@pytest.mark.parametrize("tol", [0, 4.0, 1e9])
def test_entries_are_dropped_alike_on_every_call(dtype, tol, eager_threads):
    rng = np.random.default_rng(6)
    for nnz in (3000, 20_000):
        a, b = (sparse(rng, (300, 300), nnz, dtype) for _ in "ab")
        if a.dtype.kind == "f":
            a.data[5] = np.nan
        whole = dense(ff.contract(PRODUCT, a, b, threads=2))
        result = same_ten_times(PRODUCT, a, b, drop_tol=tol, threads=2)
        np.testing.assert_array_equal(result.coords, np.nonzero(~(abs(whole) <= tol)))
        np.testing.assert_array_equal(result.data, whole[tuple(result.coords)])


def test_values_that_were_all_dropped_do_not_hide_later_ones():
    a = sparse(np.random.default_rng(7), (900, 900), 5000)
    assert ff.contract(PRODUCT, a * 1e-9, a, drop_tol=1e-3).nnz == 0
    assert ff.contract(PRODUCT, a, a, drop_tol=1e-3).nnz > 20_000


def test_a_loop_a_little_larger_than_the_cache_finds_most_calls(monkeypatch):
    rng, prepared = np.random.default_rng(8), []
    h, ts = sparse(rng, (8,) * 4, 600), [sparse(rng, (8, 8), 9) for _ in range(200)]

    def sweep():
        prepared.clear()
        for t in ts:
            ff.contract("cd,abcd->ab", t, h)
        return len(prepared)

    make = preparation.tiny_recording
    monkeypatch.setattr(preparation, "tiny_recording", lambda *x: prepared.append(1) or make(*x))
    assert (sweep(), sweep(), sweep()) == (1, 200, 0)
    ff.set_cache_limit(int(0.9 * ff.cache_info().nbytes))
    assert 0 < max(sweep() for _ in range(5)) < 80


@pytest.mark.parametrize("format", ["csr", "csc"])
@pytest.mark.parametrize("text", [PRODUCT, "ij,kj->ik", "ij,ij->ij"])
def test_a_lent_matrix_may_change_after_any_call(format, text):
    rng = np.random.default_rng(9)
    given = scipy.sparse.random_array((700, 700), density=0.15, format=format, random_state=rng)
    x = rng.normal(size=(700, 700 if text == "ij,ij->ij" else 3))
    x = x.T.copy() if "kj" in text else x
    results = []
    for _ in range(4):
        lent = given.copy()
        results.append(ff.contract(text, lent, x))
        lent.indices[:], lent.indptr[:], lent.data[:] = 2**30, 2**30, np.nan
    assert len(recordings()) == 1
    for result in results:
        assert_right(result, text, given.toarray(), x)
        assert_identical(result, results[0])


def test_a_lent_matrix_is_not_copied():
    given = scipy.sparse.random_array((3000, 3000), density=0.05, format="csr", random_state=0)
    # Some versions of SciPy make 64-bit indices here, which would be narrowed.
    given.indices, given.indptr = given.indices.astype(np.int32), given.indptr.astype(np.int32)
    x = np.ones(3000)
    ff.contract("ij,j->i", given[::-1].tocsr(), x)
    tracemalloc.start()
    ff.contract("ij,j->i", given, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < given.indices.nbytes / 4


@pytest.mark.parametrize("layout", ["csf", "csc", "coo"])
def test_small_products_onto_new_patterns(layout, no_planning):
    rng, text = np.random.default_rng(10), "ac,bd,cde,e->ab"
    h, v = sparse(rng, (9, 9, 9), 300), sparse(rng, (9,), 5)
    for _ in range(20):
        a, b, onto = (sparse(rng, (9, 9), n, layout=layout) for n in (14, 14, rng.integers(1, 30)))
        result = same_ten_times(text, a, b, h, v, onto=onto)
        np.testing.assert_array_equal(result.coords, onto.coords)
        expected = np.einsum(text, *map(dense, (a, b, h, v)))[tuple(onto.coords)]
        np.testing.assert_allclose(result.data, expected, atol=1e-10)
    with pytest.raises(ValueError, match="onto has shape"):
        ff.contract(text, a, b, h, v, onto=sparse(rng, (9, 10), 14))


def test_long_programs_are_parsed_once(monkeypatch):
    a = sparse(np.random.default_rng(11), (6, 6), 9)
    texts = [f"X(i,j) = {n} A(i,j)" + " " * 3000 for n in range(2, 22)]
    for _ in range(2):
        for n, text in enumerate(texts, start=2):
            np.testing.assert_array_equal(ff.contract(text, A=a).data, n * a.data)
        monkeypatch.setattr("fiberfuse.cache.parse", None)


def test_a_small_product_that_misses_all_of_onto():
    a, onto = (ff.SparseTensor.from_coo(x, 2.0, (4, 4)) for x in ([[0, 1], [1, 0]], [[2], [3]]))
    assert same_ten_times("ij,jk,kl->il", a, a, a, onto=onto).data.tolist() == [0]


def test_a_report_shows_the_nest_that_small_blocks_get():
    blocks = scipy.sparse.block_diag([np.ones((3, 3))] * 4000, format="csr")
    a = ff.SparseTensor.from_sparse(blocks)
    plan = ff.plan(PRODUCT, a, a)
    assert [step["method"] for step in plan.report.to_dict()["steps"]] == ["nest"]
    assert plan.profile(a, a).to_dict()["outputs"][0]["measured_nnz"] == a.nnz
    np.testing.assert_array_equal(plan(a, a).data, 3.0)


@pytest.mark.memory
def test_a_large_thinned_square_drops_entries_as_it_goes_on_every_call(monkeypatch):
    a = sparse(np.random.default_rng(0), (20_000, 20_000), 320_000)
    a = a.with_data(abs(a.data) / abs(a.data).max())
    whole = a.to_scipy().tocsr() @ a.to_scipy().tocsr()
    tol, results = float(np.quantile(whole.data, 0.999)) * (1 + 1e-9), []
    monkeypatch.setattr("fiberfuse.evaluation.in_detail", None)
    for _ in range(3):
        tracemalloc.start()
        results.append(ff.contract(PRODUCT, a, a, drop_tol=tol, threads=2))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < whole.data.nbytes / 2
    assert len({result.data.tobytes() for result in results}) == 1
    whole.sort_indices()
    np.testing.assert_allclose(results[0].data, whole.data[whole.data > tol])


@pytest.mark.parametrize("nnz", [20, 3000])
@pytest.mark.parametrize("earlier_calls", [0, 1, 3])
def test_values_that_were_resized_are_refused(nnz, earlier_calls):
    ff.clear_cache()
    a = sparse(np.random.default_rng(0), (nnz // 2,) * 2, nnz)
    for _ in range(earlier_calls):
        ff.contract(PRODUCT, a, a)
    short = a.copy()
    short.data.resize(1, refcheck=False)
    with pytest.raises(ff.FiberfuseError, match=r"has data of shape \(1,\)"):
        ff.contract(PRODUCT, a, short)
