"""A frozen call takes the values of another library's array in that array's own order."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import fiberfuse as ff

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .*:UserWarning")

VERSION_2 = Path(__file__).parents[1] / "fixtures" / "frozen_version2.pickle"


def fibers(rng, outer, inner, repeats):
    """The indices and pointers of unsorted fibers."""
    lengths = rng.integers(1, inner + 1, outer)
    indices = np.concatenate([rng.choice(inner, length, repeats) for length in lengths])
    return indices, np.r_[0, lengths.cumsum()]


def points(rng, shape, repeats):
    return np.array(np.unravel_index(rng.choice(np.prod(shape), 11, repeats), shape))


def of_scipy(name, rng, repeats):
    """Each of these gives the shape of the values, and what makes an array of them."""
    build = getattr(scipy.sparse, f"{name}_array")
    if name in ("csr", "csc", "bsr"):
        outer, inner, block = {"csr": (4, 6, ()), "csc": (6, 4, ()), "bsr": (2, 2, (2, 3))}[name]
        indices, pointers = fibers(rng, outer, inner, repeats)
        return (len(indices), *block), lambda v: build((v, indices, pointers), shape=(4, 6))
    if name == "dia":
        offsets = rng.choice(np.arange(-4, 7), 3, False)
        return (3, rng.integers(4, 9)), lambda v: build((v, offsets), shape=(4, 6))
    coords = points(rng, (4, 6), repeats and name == "coo")
    if name == "coo":
        return (11,), lambda v: build((v, tuple(coords)), shape=(4, 6))
    if name == "lil":
        coords = coords[:, np.lexsort(coords[::-1])]
    return (11,), lambda v: filled(build((4, 6)), coords, v)


def filled(array, coords, values):
    for point, value in zip(coords.T.tolist(), values, strict=True):
        array[tuple(point)] = value
    return array


def of_pydata(name, rng, repeats):
    sparse = pytest.importorskip("sparse")
    shape = (2, 3, 4)
    if name == "gcxs":
        axes = [(0,), (2,), (0, 2), (1,)][rng.integers(4)]
        outer = int(np.prod([shape[axis] for axis in axes]))
        indices, pointers = fibers(rng, outer, 24 // outer, False)
        return indices.shape, lambda v: sparse.GCXS((v, indices, pointers), shape, axes)
    coords = points(rng, shape, False)
    if name == "dok":
        return (11,), lambda v: filled(sparse.DOK(shape), coords, v)
    return (11,), lambda v: sparse.COO(coords, v, shape, has_duplicates=False, sorted=True)


def of_torch(name, rng, repeats):
    torch = pytest.importorskip("torch")
    trailing = (2,) * rng.integers(2)
    if name == "coo":
        coords = torch.tensor(points(rng, (4, 6), repeats))
        return (11, *trailing), lambda v: torch.sparse_coo_tensor(coords, v, (4, 6, *trailing))
    block = (2, 3) if name[0] == "b" else ()
    grid = (2, 2) if block else (4, 6) if name == "csr" else (6, 4)
    indices, pointers = fibers(rng, *grid, False)
    batch = (2,) * rng.integers(2)
    if batch:
        indices, pointers = np.stack([indices, grid[1] - 1 - indices]), np.stack([pointers] * 2)
    parts, shape = (torch.tensor(pointers), torch.tensor(indices)), (*batch, 4, 6, *trailing)
    build = getattr(torch, f"sparse_{name}_tensor")
    return (*indices.shape, *block, *trailing), lambda v: build(*parts, torch.tensor(v), shape)


def dense(array):
    return np.asarray(array.to_dense() if hasattr(array, "to_dense") else array.todense())


KINDS = [
    *((of_scipy, name) for name in ("coo", "csr", "csc", "bsr", "dia", "dok", "lil")),
    *((of_pydata, name) for name in ("coo", "gcxs", "dok")),
    *((of_torch, name) for name in ("coo", "csr", "csc", "bsr", "bsc")),
]


@pytest.mark.parametrize(("library", "name"), KINDS)
def test_values_come_in_the_arrays_own_order(library, name):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        shape, build = library(name, rng, repeats=seed % 2 == 1)
        first, *batch = rng.integers(1, 99, (4, *shape)).astype(float)
        if name == "dia":
            first[0] = 0
        weights = rng.integers(1, 99, tuple(build(first).shape)).astype(float)
        letters = "ijkl"[: weights.ndim]
        frozen = ff.freeze(f"{letters},{letters}->{letters}", build(first), weights)
        expected = [dense(build(v))[tuple(frozen.pattern.coords)] for v in batch]
        expected *= weights[tuple(frozen.pattern.coords)]
        assert expected[0].sum() == (dense(build(batch[0])) * weights).sum()
        for call in (frozen, pickle.loads(pickle.dumps(frozen))):
            for given in (batch[0], batch[0].ravel(), build(batch[0])):
                np.testing.assert_array_equal(call(given, weights.ravel()), expected[0])
            for given in (np.array(batch), np.reshape(batch, (3, -1))):
                np.testing.assert_array_equal(call(given, weights), expected)


def unsorted():
    return scipy.sparse.coo_array(([1.0, 2.0, 4.0], ([1, 0, 1], [0, 1, 0])), shape=(2, 2))


def test_a_stored_pickle_keeps_the_order():
    """The file holds freeze("ij,j->i", unsorted(), np.ones(2)), and is never written again."""
    assert pickle.loads(VERSION_2.read_bytes())([1.0, 2.0, 4.0], [1.0, 10.0]).tolist() == [20, 5]


def test_the_array_itself_may_come_in_any_format_but_not_with_other_entries():
    frozen, x = ff.freeze("ij,j->i", unsorted(), np.ones(2)), np.array([1.0, 10.0])
    for given in (unsorted().tocsc(), unsorted().todok(), ff.SparseTensor.from_sparse(unsorted())):
        assert frozen(given, x).tolist() == [20, 5]
    with pytest.raises(ff.FiberfuseError, match="pattern that was frozen"):
        frozen(scipy.sparse.eye_array(2, format="csr"), x)
    with pytest.raises(ff.FiberfuseError, match=r"shape \(3,\), as in its .data"):
        frozen(unsorted().tocsr().data, x)


def test_onto_lines_up_with_its_own_values_or_is_refused():
    a = np.array([[1.0, 2.0], [3.0, 4.0]])
    with pytest.raises(ff.FiberfuseError, match="from_sparse"):
        ff.freeze("ij->ij", a, onto=unsorted())
    assert ff.freeze("ij->ij", a, onto=unsorted().tocsr())(a).tolist() == [2, 3]
    assert ff.freeze("ij->ij", a, onto=unsorted().tocsc())(a).tolist() == [3, 2]


@pytest.mark.parametrize("tidy", ["sort_indices", "sum_duplicates", "max"])
def test_values_are_refused_once_scipy_has_sorted_the_matrix_in_place(tidy):
    a, x = scipy.sparse.csr_array(([1.0, 2.0], [1, 0], [0, 2, 2]), shape=(2, 2)), [1.0, 10]
    frozen = ff.freeze("ij,j->i", a, x)
    assert frozen(a.data, x)[0] == 12
    getattr(a, tidy)()
    with pytest.raises(ff.FiberfuseError, match=r"sorted .* in place"):
        frozen(a.data, x)
    assert frozen(a, x)[0] == 12
