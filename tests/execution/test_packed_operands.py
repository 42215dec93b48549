"""Packed operands and results on every route of a call, against NumPy on the whole arrays."""

import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from groups import symmetrized
from numpy.testing import assert_allclose, assert_array_equal
from packed_tensors import assert_is, packed_like, random_packed
from traced import with_peak

import fiberfuse as ff
from fiberfuse.errors import OptionError
from fiberfuse.formats.packed_entries import PackedEntries
from fiberfuse.slicing import counts

EIGHTFOLD = {(1, 0, 2, 3): 1, (0, 1, 3, 2): 1, (2, 3, 0, 1): 1}


class Problem:
    """Each mode of a packed tensor times one matrix, so that the result has the same symmetry."""

    def __init__(self, seed, layout=None):
        self.rng = rng = np.random.default_rng(seed)
        self.t, self.array, self.generators = random_packed(rng, layout=layout)
        old, new = "abcd"[: self.t.ndim], "ijkl"[: self.t.ndim]
        matrices = {n: rng.integers(-2, 3, (n, n)).astype(float) for n in self.t.shape}
        self.others = [matrices[n] for n in self.t.shape]
        self.text = ",".join([old, *map("".join, zip(old, new, strict=True))]) + "->" + new
        self.operands = self.t, *self.others
        self.expected = np.einsum(self.text, self.array, *self.others, optimize=True)
        self.mask = packed_like(rng, self.t.shape, self.generators)[0]
        self.masked = self.expected * (self.mask.with_data(np.ones(self.mask.nnz)).todense() != 0)

    def check(self, call):
        assert_is(call(self.text, *self.operands), self.expected)
        result = call(self.text, *self.operands, onto=self.mask)
        assert result.pattern.fingerprint == self.mask.pattern.fingerprint
        assert_is(result, self.masked)


@pytest.fixture
def fine_slices(monkeypatch, small_tiles):
    """An executor gets several slices of even the smallest job."""

    def cut(cutting):
        rng = np.random.default_rng(int(cutting.nnz))
        for term in cutting.terms * 2 * (not cutting.job.nested):
            found = counts.doublings(
                cutting, term, [*cutting.indices, *term.scaled.busiest_indices()]
            )
            if found and cutting.slice_count(term) < 4:
                counts.adopt(cutting, term, found[rng.integers(len(found))])

    monkeypatch.setattr("fiberfuse.slicing.statements.cut_as_wished", cut)
    ff.clear_cache()
    with ThreadPoolExecutor(1) as executor:
        yield executor
    ff.clear_cache()


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("seed", range(8))
def test_calls_plans_and_the_cache(seed):
    p = Problem(seed)
    for _ in range(3):
        p.check(ff.contract)
    p.check(lambda text, *x, **o: pickle.loads(pickle.dumps(ff.plan(text, *x, **o)))(*x))
    dense = ff.contract(p.text, *p.operands, onto=p.mask, format="dense")
    assert_array_equal(dense, p.masked)
    thinned = ff.contract(p.text, *p.operands, onto=p.mask, drop_tol=40)
    assert_is(thinned, p.masked * (abs(p.masked) > 40))
    assert_is(ff.contract(p.text, *p.operands, drop_tol=40), p.expected * (abs(p.expected) > 40))


@pytest.mark.parametrize("layout", ["csf", "blocks"])
def test_the_cache_tells_symmetries_of_one_stored_pattern_apart(layout):
    upper, x = np.triu(np.arange(1.0, 26).reshape(5, 5), 1), np.arange(5.0)
    cases = [(upper + s * upper.T, {(1, 0): s}) for s in (1, -1)] + [(upper, None)]
    tensors = [ff.SparseTensor.from_dense(a, layout=layout).with_symmetry(s) for a, s in cases]
    for _, (t, (array, _)) in itertools.product(range(3), zip(tensors, cases, strict=True)):
        assert_array_equal(ff.contract("ij,j->i", t, x, format="dense"), array @ x)
        assert_is(t @ t, array @ array)
        assert_is(ff.contract("ij->ij", array, onto=t), array)


@pytest.mark.parametrize("seed", range(10))
def test_slices(seed, fine_slices):
    p = Problem(seed)
    p.check(lambda *x, **options: ff.contract(*x, **options, executor=fine_slices))
    options = {"onto": p.mask, "executor": fine_slices}
    assert_array_equal(ff.contract(p.text, *p.operands, format="dense", **options), p.masked)
    thinned = ff.contract(p.text, *p.operands, drop_tol=40, **options)
    assert_is(thinned, p.masked * (abs(p.masked) > 40))
    total = np.full(p.t.shape, np.nan)
    for place, piece in ff.contract_slices(p.text, *p.operands, onto=p.mask):
        total[place] = piece.todense()
    assert_array_equal(total, p.masked)


@pytest.mark.parametrize("layout", ["csf", "blocks"])
def test_a_sliced_program_with_spaces_and_an_output_that_is_read(layout, fine_slices):
    rng, pairs = np.random.default_rng(0), {(1, 0, 3, 2): -1}
    (g, whole), (t, amplitudes) = (
        packed_like(rng, shape, generators, layout)
        for shape, generators in (((7,) * 4, EIGHTFOLD), ((3, 3, 4, 4), pairs))
    )
    text = "r(i,j,a,b) = g(a,c,b,d) t(i,j,c,d); s = r(i,j,a,b) g(i,a,j,j); E(i) = s r(i,j,a,a)"
    spaces = {"ij": slice(2, None, -1), "abcd": slice(3, 7)}
    r = np.einsum("acbd,ijcd->ijab", whole[3:, 3:, 3:, 3:], amplitudes)
    s = np.einsum("ijab,iajj->", r, whole[2::-1, 3:, 2::-1, 2::-1])
    onto = ff.SparseTensor.conserving([[0] * n for n in t.shape], "sum", symmetry=pairs)
    options = {"spaces": spaces, "outputs": ("r", "E"), "onto": (onto, None)}
    for executor in (None, fine_slices):
        found = ff.contract(text, g=g, t=t, executor=executor, **options)
        assert_is(found[0], r)
        assert_is(found[1], s * np.einsum("ijaa->i", r))


def test_a_limit_far_below_the_whole_tensor_is_kept():
    n, limit, rng = 52, 18e6, np.random.default_rng(0)
    x = rng.normal(size=(n, n))
    x += x.T
    pair = x[np.tril_indices(n)]
    g = ff.integrals_from_pairs(np.outer(pair, pair))
    assert g.data.nbytes < limit < 8 * g.size / 3
    y, options = rng.normal(size=(n, n)), {"memory_limit": 8e6, "format": "dense"}
    found, peak = with_peak(lambda: ff.contract("pqrs,qs->pr", g, y, **options))
    assert_allclose(found, x @ y @ x, atol=1e-9)
    assert peak < 8e6
    found, peak = with_peak(lambda: ff.contract("pq,rs->pqrs", x, x, onto=g, memory_limit=limit))
    assert_array_equal(found.data, g.data)
    assert peak < limit


@pytest.fixture(scope="module")
def crowded():
    """Packed entries that crowd at the low coordinates, and the whole array."""
    rng, n = np.random.default_rng(0), 40
    array = np.zeros((n,) * 4)
    array[tuple((n * rng.random((4, 50_000)) ** 1.5).astype(int))] = 1
    array = symmetrized(array, EIGHTFOLD)
    return ff.SparseTensor.from_dense(array).with_symmetry(EIGHTFOLD), array


@pytest.mark.parametrize("text", ["pqrs,qs->pr", "ppqs,qs->p", "pqrs,rs->", "iqrs,qs->ir"])
def test_packed_entries_are_unpacked_a_part_at_a_time(text, crowded):
    (g, array), y, limit = crowded, np.arange(1600.0).reshape(40, 40), 4e6
    spaces = {"i": slice(19, None, -1)} if "i" in text else None
    options = {"memory_limit": limit, "format": "dense", "spaces": spaces}
    assert 12 * np.count_nonzero(array) > limit
    found, peak = with_peak(lambda: ff.contract(text, g, y, **options))
    assert_allclose(found, np.einsum(text, array[19::-1] if spaces else array, y))
    assert peak < 1.1 * limit


@pytest.mark.parametrize("seed", range(10))
def test_slices_of_packed_entries_that_have_no_room_whole(seed, fine_slices, monkeypatch):
    for module in ("estimation.outlines", "slicing.unpacking"):
        monkeypatch.setattr(f"fiberfuse.{module}.unpacking_bytes", lambda shape: 1e18)
    monkeypatch.setattr("fiberfuse.formats.packed_entries._IMAGES_AT_ONCE", 16)
    monkeypatch.setattr("fiberfuse.formats.packed_entries._FEWEST_ORBITS", 3)
    p = Problem(seed, "csf")
    p.check(lambda *x, **options: ff.contract(*x, **options, executor=fine_slices))


def test_a_first_call_unpacks_its_entries_once(crowded, monkeypatch):
    (g, array), counts, images = crowded, [], PackedEntries._images
    monkeypatch.setattr(
        PackedEntries, "_images", lambda g, words: counts.append(len(words[0])) or images(g, words)
    )
    ff.clear_cache()
    assert_allclose(ff.contract("pqrs->pr", g, format="dense"), array.sum((1, 3)))
    assert counts == [g.nnz]


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("seed", range(6))
def test_products_that_leave_the_range_on_the_way(seed):
    p = Problem(seed)
    modes = "abcd"[: p.t.ndim]
    text = f"{modes},{modes},{modes},z,z->{modes}"
    inside = p.mask.with_data(np.ones(p.mask.nnz)).todense() != 0
    for scale in (2.0**400, 2.0**-400):
        t, z = scale * p.t, np.array([scale**-1.5])
        assert_allclose(ff.contract(text, t, t, t, z, z).todense(), p.array**3)
        found = ff.contract(
            text, t, t, t, z, z, onto=p.mask, optimize=[(0, 1), (0, 3), (0, 2), (0, 1)]
        )
        assert found.symmetry == p.mask.symmetry
        assert_allclose(found.todense(), p.array**3 * inside)


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("seed", range(8))
def test_out(seed):
    p = Problem(seed)
    for options, expected in (({}, p.expected), ({"onto": p.mask}, p.masked)):
        packed = packed_like(p.rng, p.t.shape, p.generators)[0]
        for out in (packed, packed.with_symmetry(None), np.full(p.t.shape, np.nan)):
            kind = getattr(out, "layout", None), getattr(out, "symmetry", None)
            assert ff.contract(p.text, *p.operands, out=out, **options) is out
            assert_array_equal(np.asarray(out), expected)
            assert kind == (getattr(out, "layout", None), getattr(out, "symmetry", None))
    out = p.mask.copy()
    data = out.data
    ff.contract(p.text, *p.operands, onto=p.mask, out=out)
    assert out.data is data
    if min(p.t.shape) > 1:
        with pytest.raises(OptionError, match="break the symmetry"):
            ff.contract("...->...", p.rng.normal(size=p.t.shape), out=out)
    assert_is(out, p.masked)


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("seed", range(8))
def test_frozen_calls_and_batches(seed):
    p = Problem(seed)
    frozen = pickle.loads(pickle.dumps(ff.freeze(p.text, *p.operands, onto=p.mask)))
    for given in (p.t, p.t.data):
        assert_is(p.mask.with_data(frozen(given, *p.others)), p.masked)
    batch = frozen(np.outer(np.arange(19.0), p.t.data), *p.others)
    for number in (0, 1, 18):
        assert_is(p.mask.with_data(batch[number]), number * p.masked)


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.float16, np.float32, complex, bool])
def test_dtypes(dtype):
    for seed in range(4):
        t, array, _ = random_packed(np.random.default_rng(seed), 3)
        t, array = t.astype(dtype), array.astype(dtype)
        for other in (np.ones(t.shape[1], dtype), np.full(t.shape[1], 0.5)):
            expected = np.einsum("ijk,j->ik", array, other)
            assert_array_equal(ff.contract("ijk,j->ik", t, other).todense(), expected, strict=True)


@pytest.mark.parametrize("layout", ["csf", "blocks"])
def test_a_large_array_is_read_at_the_images_too(layout):
    n = 600
    array = np.random.default_rng(0).integers(-9, 9, (n, n), np.int8)
    t = ff.SparseTensor.from_coo([[1, 599], [599, 1]], [2.0, -2.0], (n, n), layout=layout)
    t = t.with_symmetry({(1, 0): -1})
    assert ff.contract("ij,ij->", t, array) == 2.0 * array[1, 599] - 2.0 * array[599, 1]
    array = array - array.T
    assert_is(ff.contract("ij->ij", array, onto=t, dtype=float), array * abs(t.todense()) / 2)


@pytest.mark.parametrize("generators", [{(1, 0, 3, 2): 1}, {(1, 0, 2, 3): -1, (0, 1, 3, 2): -1}])
def test_packed_entries_that_fill_blocks_save_multiplies_too(generators):
    rng, tensors = np.random.default_rng(0), {}
    for name, shape in (("g", (20,) * 4), ("t", (14, 14, 20, 20))):
        array = symmetrized(rng.normal(size=shape), generators)
        array *= sum(np.indices(shape)) % 2 == 0
        tensors[name] = ff.SparseTensor.from_dense(array, 1e-12).with_symmetry(generators)
    text, t = "r(i,j,a,b) = t(i,j,a,b) + g(a,b,c,d) t(i,j,c,d)", tensors["t"]
    whole = {name: tensor.with_symmetry(None) for name, tensor in tensors.items()}
    counts = [ff.plan(text, x, onto=t).report.multiplies for x in (tensors, whole)]
    assert counts[0] < counts[1] / 3
    expected = t.todense() + np.tensordot(t.todense(), tensors["g"].todense(), ((2, 3), (2, 3)))
    assert_allclose(ff.contract(text, tensors, onto=t).todense(), expected, atol=1e-11)
