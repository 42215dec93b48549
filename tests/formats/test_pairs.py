"""Integrals from arrays over pairs of orbitals, against the arrays that they were packed from."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from packed_tensors import assert_is

import fiberfuse as ff
from fiberfuse.errors import OperandTypeError, OptionError, ShapeError

FOURFOLD = {(1, 0, 2, 3): 1, (0, 1, 3, 2): 1}


def integrals(rng, left, right):
    """The whole array, and its matrix over pairs."""
    array = rng.normal(size=(len(left),) * 2 + (len(right),) * 2)
    array *= np.equal.outer(left[:, None] ^ left, right[:, None] ^ right)
    for axes in [*FOURFOLD, *([(2, 3, 0, 1)] if left is right else [])]:
        array = array + array.transpose(axes)
    rows = array[np.tril_indices(len(left))]
    return array, rows[(slice(None), *np.tril_indices(len(right)))]


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("seed", range(12))
def test_both_arrays_give_the_whole_integrals(seed):
    rng = np.random.default_rng(seed)
    left, right = (rng.integers(0, 2 ** (seed % 4), n) for n in (seed, 6))
    array, matrix = integrals(rng, left, left)
    for given in (matrix, np.asfortranarray(matrix), matrix[np.tril_indices(len(matrix))]):
        eri = ff.integrals_from_pairs(given, left)
        assert eri.symmetry == FOURFOLD | {(2, 3, 0, 1): 1}
        assert_is(eri, array)
        assert_is(ff.integrals_from_pairs(given.astype("f4")), array.astype("f4"))
    like = ff.SparseTensor.conserving([left] * 4, "xor", symmetry=eri.symmetry)
    assert eri.pattern.fingerprint == like.pattern.fingerprint
    array, matrix = integrals(rng, left, right)
    mixed = ff.integrals_from_pairs(matrix, left, right)
    assert mixed.symmetry == FOURFOLD
    assert_is(mixed, array)


def test_the_arrays_are_those_of_pyscf():
    ao2mo = pytest.importorskip("pyscf.ao2mo")
    irreps = np.array([0, 3, 0, 2, 1, 0])
    array = integrals(np.random.default_rng(0), irreps, irreps)[0]
    for fold in (4, 8):
        assert_is(ff.integrals_from_pairs(ao2mo.restore(fold, array, 6), irreps), array)


def test_little_memory_is_needed_beside_the_result():
    array = np.ones(1830 * 1831 // 2)
    tracemalloc.start()
    try:
        eri = ff.integrals_from_pairs(array)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert eri.shape == (60,) * 4 and peak < 1.2 * array.nbytes


def test_nothing_is_dropped_unnoticed():
    rng, irreps = np.random.default_rng(0), np.array([0, 1, 0, 1, 1])
    matrix = integrals(rng, irreps, irreps)[1]
    assert ff.integrals_from_pairs(matrix + 1e-9, irreps).nnz < 120
    for given in (matrix, matrix[np.tril_indices(15)]):
        with pytest.raises(OptionError, match="irreps forbid"):
            ff.integrals_from_pairs(given, irreps[::-1])
        with pytest.raises(ShapeError, match=r"4 and 4 orbitals have shape \(10, 10\) or \(55,\)"):
            ff.integrals_from_pairs(given, irreps[1:])
        with pytest.raises(OptionError, match="not finite"):
            ff.integrals_from_pairs(np.where(given, given, np.nan), irreps)
    with pytest.raises(OptionError, match="pass right_irreps"):
        ff.integrals_from_pairs(np.triu(matrix) - np.tril(matrix, -1), irreps)
    with pytest.raises(OperandTypeError, match="complex"):
        ff.integrals_from_pairs(1j * matrix)
    for shape in ((), (7,), (4, 4), (3, 3, 3, 3)):
        with pytest.raises(ShapeError, match="have shape"):
            ff.integrals_from_pairs(np.zeros(shape))


@pytest.mark.parametrize(
    "old,new,other", [(0, 0, 0), (1, 1, 2), (3, 0, 2), (5, 7, 3), (19, 18, 20)]
)
@pytest.mark.parametrize("few", [1, 2**22])
def test_orbitals_transform_the_array(old, new, other, few, monkeypatch):
    monkeypatch.setattr("fiberfuse.formats.pair_transform._FEW_VALUES", few)
    rng, labels = np.random.default_rng(old), np.zeros(old, int)
    array, matrix = integrals(rng, labels, labels)
    given = matrix[np.tril_indices(len(matrix))]
    c, d = rng.normal(size=(new, old)).T, rng.integers(-3, 4, (old, other))
    for right, options in (c, {}), (d, {"right_orbitals": d, "right_irreps": np.zeros(other, int)}):
        expected = np.einsum("mnkl,mp,nq,kr,ls->pqrs", array, c, c, right, right, optimize=True)
        for dtype, error in (np.float64, 1e-13), (np.float32, 1e-6):
            eri = ff.integrals_from_pairs(given.astype(dtype), orbitals=c, **options)
            assert eri.dtype == dtype and len(eri.symmetry) >= 2
            assert_allclose(eri.todense(), expected, 0, error * np.linalg.norm(expected))


def test_orbitals_that_do_not_fit_are_refused():
    given, c = np.ones(21), np.eye(3)
    for error, message, options in [
        (ShapeError, r"shape \(55,\), not \(21,\)", {"orbitals": np.eye(4)}),
        (ShapeError, "columns of a matrix", {"orbitals": c[0]}),
        (ShapeError, "2 basis", {"orbitals": c, "right_orbitals": c[:2], "right_irreps": [0] * 3}),
        (ShapeError, "2 and 2 orbitals", {"orbitals": c, "irreps": [0, 0]}),
        (OperandTypeError, "complex", {"orbitals": 1j * c}),
        (OptionError, "go together", {"orbitals": c, "right_orbitals": c}),
        (OptionError, "needs orbitals", {"right_orbitals": c, "right_irreps": [0] * 3}),
        (OptionError, "not finite", {"orbitals": c * np.nan}),
        (OptionError, "irreps forbid", {"orbitals": c, "irreps": [0, 1, 0]}),
    ]:
        with pytest.raises(error, match=message):
            ff.integrals_from_pairs(given, **options)
