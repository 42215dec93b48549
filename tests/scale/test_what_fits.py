"""A limit refuses only what cannot fit, and an operand is not copied whole for nothing."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from traced import with_peak

import fiberfuse as ff
from fiberfuse.errors import MemoryLimitError

tensor = ff.SparseTensor.from_dense


def scattered(shape, nnz):
    rng = np.random.default_rng(nnz)
    return ff.SparseTensor.from_coo([rng.integers(0, n, nnz) for n in shape], 1.0, shape)


def test_results_whose_terms_share_their_entries():
    i, j, k, m = np.ix_(*[np.arange(24) % 8] * 4)
    a = np.random.default_rng(0).random((24,) * 4) * (i ^ j ^ k ^ m == 0)
    text = "W(i,j,k,m) = P(i/j,k) A(i,j,k,m); V(i,j,k,m) = 2 W(i,j,k,m)"
    W, V = ff.contract(text, tensor(a), outputs=("W", "V"), memory_limit="2MB")
    np.testing.assert_allclose(W.todense(), ff.contract(text, a, outputs="W"), atol=1e-12)
    np.testing.assert_allclose(V.data, 2 * W.data)
    with pytest.raises(MemoryLimitError):
        ff.contract(text, tensor(a), outputs=("W", "V"), memory_limit="400kB")


def test_a_thinned_result_leaves_most_of_the_room_to_its_slices():
    A = scattered((100_000, 100_000), 1_000_000)
    report = ff.plan("ij,jk->ik", A, A, drop_tol=1.5, memory_limit="30MB").report
    assert report.to_dict()["slices"]["count"] <= 128


@pytest.mark.memory
@pytest.mark.parametrize("mode_order", [(0, 1, 2), (2, 0, 1)])
def test_a_tensor_that_stores_every_cell_is_cut_as_an_array(mode_order):
    full = np.random.default_rng(0).integers(1, 9, (100, 110, 120), "i4")
    A, B = scattered(full.shape, 20_000).astype("i4"), tensor(full, mode_order=mode_order)
    got, peak = with_peak(lambda: ff.contract("ijk,ijl->kl", A, B, memory_limit="5MB"))
    assert np.array_equal(got.todense(), np.tensordot(1.0 * A.todense(), full, [(0, 1)] * 2))
    assert peak < 6.5e6


@pytest.mark.memory
@pytest.mark.parametrize("dtype", ["float64", "uint8"])
def test_a_window_view_is_copied_in_parts(dtype):
    rng = np.random.default_rng(0)
    view = sliding_window_view(rng.integers(0, 99, (260, 300)).astype(dtype), (20, 20))
    filters = rng.random((20, 20, 4))
    got, peak = with_peak(lambda: ff.einsum("ijkl,klf->ijf", view, filters))
    np.testing.assert_allclose(got[::40], np.tensordot(view[::40], filters))
    assert peak < view.size * 8 / 4


@pytest.mark.memory
@pytest.mark.parametrize("dtype", ["int32", "float32"])
@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("X(i,k) = S(i,j) D(j,k)", False),
        ("X(i,k) = S(i,j) D(k,j) - 2 S(j,i) D(k,j)", False),
        ("X(i,j) = S(i,j) D(j,i)", False),
        ("X(i,j) = S(i,j) D(i,r) D(j,r)", False),
        ("X(i,j) = D(i,i) S(i,j)", False),
        ("X(i,j) = D(i,j) + S(j,i)", True),
    ],
)
def test_only_what_is_read_is_converted(text, masked, dtype):
    D = np.random.default_rng(0).integers(-9, 9, (1200, 1200)).astype(dtype)
    S = scattered(D.shape, 20).astype("i4")
    onto = S if masked else None
    wanted = ff.contract(text, S=1.0 * S, D=D.astype(float), onto=onto)
    got, peak = with_peak(lambda: ff.contract(text, S=S, D=D, onto=onto))
    assert got.dtype == np.result_type(S.dtype, D.dtype)
    assert np.array_equal(got.coords, wanted.coords)
    assert np.array_equal(got.data, wanted.data)
    assert peak < D.nbytes


def test_an_array_that_one_term_reads_whole_stays_whole():
    D = np.random.default_rng(0).integers(-9, 9, (600, 600), "i4")
    S = scattered(D.shape, 20).astype("i4")
    got = ff.contract("X(i,j) = S(i,j) D(i,j) + D(j,i)", S, D)
    assert np.array_equal(got.todense(), S.todense() * D + D.T)
    trace = ff.contract("ii->i", D)
    assert type(trace) is np.ndarray
    assert np.array_equal(trace, D.diagonal())


@pytest.mark.memory
@pytest.mark.parametrize("format", ["sparse", "dense"])
def test_a_view_that_overlaps_itself_meets_sparse_filters_in_parts(format):
    image, filters = np.random.default_rng(0).random((230, 240)), scattered((16, 16, 3), 200)
    view = sliding_window_view(image, (16, 16))
    got, peak = with_peak(lambda: ff.contract("ijkl,klf->ijf", view, filters, format=format))
    assert peak < view.nbytes / 2
    expected = np.einsum("ijkl,klf->ijf", view[::7], filters.todense())
    np.testing.assert_allclose(np.asarray(got)[::7], expected)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16", "i4", "i8"])
def test_a_product_is_thinned_without_slices_while_little_stays(dtype, monkeypatch):
    A, rng = scattered((2000, 2000), 30_000), np.random.default_rng(0)
    values = rng.integers(-3, 4, A.nnz) + (1j * rng.integers(-3, 4, A.nnz) if "c" in dtype else 0)
    A = A.with_data(values.astype(dtype)).with_layout("csf")
    whole = (A.to_scipy() @ A.to_scipy()).toarray()
    monkeypatch.setattr("fiberfuse.executable.plan_slices", None)
    tol = 15 if "c" in dtype else 9
    for _ in range(2):
        got = ff.contract("ij,jk->ik", A, A, drop_tol=tol, memory_limit="3MB", threads=2)
        assert np.array_equal(got.coords, np.nonzero(abs(whole) > tol))
        assert np.array_equal(got.data, whole[abs(whole) > tol])


@pytest.mark.parametrize("layout", ["csr", "csf"])
@pytest.mark.parametrize("text", ["A(i,j) A(k,j)", "A(j,k) A(j,i)", "A(j,i) A(k,j)"])
def test_a_thinned_product_turns_its_matrices_once(text, layout, monkeypatch):
    A = scattered((2000, 2000), 30_000).with_layout(layout)
    A = A.with_data(np.random.default_rng(0).integers(-3, 4, A.nnz) * 1.0)
    a = A.to_scipy()
    whole = ((a if "(i,j)" in text else a.T) @ (a if "(j,k)" in text else a.T)).toarray()
    monkeypatch.setattr("fiberfuse.executable.plan_slices", None)
    for _ in range(3):
        got = ff.contract(f"X(i,k) = {text}", A, drop_tol=9, memory_limit="4MB", threads=2)
        assert np.array_equal(got.coords, np.nonzero(abs(whole) > 9))
        assert np.array_equal(got.data, whole[abs(whole) > 9])
