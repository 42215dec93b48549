"""Products in which every tree swells at the hubs of a graph."""

import pickle

import numpy as np
import pytest
from traced import with_peak

import fiberfuse as ff
from fiberfuse.planning import term_trees


def with_hubs(n, hubs, others, dtype=float):
    """Every vertex meets one hub in each direction, and there are some other edges."""
    rng, every = np.random.default_rng(n), np.arange(n)
    hub, (rows, columns) = n // 2 + every % hubs, rng.integers(0, n, (2, others))
    coords = [np.r_[hub, every, rows], np.r_[every, hub, columns]]
    values = rng.integers(1, 4, len(coords[0])) * (1 + 1j if dtype is complex else 1)
    return ff.SparseTensor.from_coo(coords, values.astype(dtype), (n, n))


@pytest.fixture
def eager(monkeypatch):
    """Even small products are parted, whatever that gains."""
    for name in ("_WORTH_STAGES", "_WORTH_SIDES", "_GAIN_OF_SIDES"):
        monkeypatch.setattr(term_trees, name, 0)
    monkeypatch.setattr(term_trees, "_MOST_PARTINGS", 2)
    ff.clear_cache()
    yield
    ff.clear_cache()


@pytest.mark.parametrize(
    ("text", "dtype", "masked"),
    [
        ("X = A(i,j) B(j,k) A(k,l) B(l,i)", float, False),
        ("X(i) = A(i,j) conj(B(j,k)) A(l,k) D(l,i)", complex, False),
        ("X(l,i) = A(i,j) B(j,k) A(k,l)", int, False),
        ("X(i,l) = 2 A(i,j) B(j,k) A(k,l) - A(i,j) D(j,k) B(k,l)", float, True),
        ("X(j) = A(i,j) B(j,k) A(k,i) B(j,j)", np.float32, False),
    ],
)
def test_the_sides_add_up(eager, text, dtype, masked):
    A, B = with_hubs(200, 2, 150, dtype), with_hubs(200, 2, 90, dtype).with_layout("csc")
    given = {"A": A, "B": B} | (
        {"D": np.arange(200.0) % 5 * np.ones((200, 1))} if "D" in text else {}
    )
    expected = ff.contract(text, {name: np.asarray(x) for name, x in given.items()})
    onto = A if masked else None
    plan = pickle.loads(pickle.dumps(ff.plan(text, given, onto=onto)))
    assert "hubs " in str(plan.report)
    for got in (plan(given), plan(given), ff.contract(text, given, onto=onto)):
        np.testing.assert_array_equal(
            np.asarray(got), expected * (A.todense() != 0 if masked else 1)
        )


def test_sides_whose_products_leave_the_range(eager):
    A = with_hubs(200, 2, 150)
    expected = np.linalg.matrix_power(A.todense(), 4).diagonal()
    got = ff.contract("ij,jk,kl,li->i", A * 1e200, A * 1e200, A * 1e-200, A * 1e-200)
    np.testing.assert_allclose(got.todense(), expected)


@pytest.mark.memory
@pytest.mark.parametrize(("hubs", "others"), [(1, 0), (3, 500)])
def test_cycles_and_masked_paths_take_memory_by_the_edge(hubs, others):
    A = with_hubs(8000, hubs, others)
    A, a = (x := A.with_data(np.ones(A.nnz))), x.to_scipy().tocsr()
    diagonal, peak = with_peak(lambda: ff.contract("ij,jk,kl,li->i", A, A, A, A))
    paths, other_peak = with_peak(lambda: ff.contract("ij,jk,kl->il", A, A, A, onto=A))
    assert max(peak, other_peak) < 40e6
    for vertex in (0, 4000, 7999):
        row = a[[vertex]] @ a @ a
        assert diagonal[vertex] == (row @ a)[0, vertex]
        assert np.array_equal(paths[vertex].todense(), row.multiply(a[[vertex]]).toarray()[0])
