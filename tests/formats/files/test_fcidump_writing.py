import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fiberfuse as ff

WATER = Path(__file__).parents[3] / "examples" / "data" / "h2o.fcidump"


def hamiltonian(kind):
    rng = np.random.default_rng(0)
    fitted = rng.integers(-9, 9, (3, 4, 4)) / 8 + (kind == "complex") * 1j * rng.integers(
        2, size=(4, 4)
    )
    fitted = np.real_if_close(fitted)
    if "unrestricted" in kind:
        fitted *= np.kron(np.eye(2), np.ones((2, 2)))
    if "transformed" not in kind:
        fitted += fitted.transpose(0, 2, 1).conj()
    eri = np.einsum("Kpq,Krs->pqrs", fitted, fitted)
    if kind == "momentum":
        p, q, r, s = np.indices(eri.shape)
        eri = 0.1 * ((p - q + r - s) % 4 == 0)
    return fitted[0] / 3, eri


KINDS = ["real", "complex", "momentum", "transformed", "unrestricted", "unrestricted transformed"]


@pytest.mark.parametrize("name", ["FCIDUMP", "h.fcidump.xz"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_bit_survives(tmp_path, kind, name):
    (h1, eri), unrestricted = hamiltonian(kind), "unrestricted" in kind
    energies, orbsym = [-0.5, 0.1, 0.25, 1e-100], (1, 3) if unrestricted else (1, 3, 2, 1)
    options = {"core_energy": 1 / 3, "orbsym": orbsym, "unrestricted": unrestricted}
    sparse = ff.SparseTensor.from_dense(eri, layout="coo", mode_order=(3, 1, 0, 2))
    ff.write_fcidump(tmp_path / name, h1, sparse, nelec=3, orbital_energies=energies, **options)
    dump = ff.read_fcidump(tmp_path / name)
    assert_array_equal(dump.h1.todense(), h1, strict=True)
    assert_array_equal(dump.eri.todense(), eri, strict=True)
    assert {key: getattr(dump, key) for key in options} == options
    assert (dump.nelec, dump.ms2, dump.orbital_energies.tolist()) == (3, 1, energies)


def test_real_integrals_are_listed_once_despite_rounding(tmp_path):
    h1, eri = hamiltonian("real")
    eri = eri + 1 + 1e-14 * np.random.default_rng(0).random(eri.shape)
    ff.write_fcidump(tmp_path / "FCIDUMP", h1 + 9, eri.astype(complex), 2)
    assert len(np.loadtxt(tmp_path / "FCIDUMP", skiprows=4)) == 55 + 10 + 1
    assert_allclose(ff.read_fcidump(tmp_path / "FCIDUMP").eri.todense(), eri, atol=1e-13)


def test_pyscf_reads_what_we_write(tmp_path):
    fcidump, ao2mo = map(pytest.importorskip, ["pyscf.tools.fcidump", "pyscf.ao2mo"])
    dump, path = ff.read_fcidump(WATER), tmp_path / "FCIDUMP"
    options = {"core_energy": dump.core_energy, "orbsym": dump.orbsym}
    ff.write_fcidump(path, dump.h1, dump.eri, dump.nelec, orbital_energies=np.ones(13), **options)
    found = fcidump.read(path, molpro_orbsym=False, verbose=False)
    assert_array_equal(found["H1"], dump.h1.todense())
    assert_array_equal(ao2mo.restore(1, found["H2"], 13), dump.eri.todense())
    assert (found["NELEC"], found["MS2"], found["ECORE"]) == (10, 0, dump.core_energy)
    assert tuple(found["ORBSYM"]) == dump.orbsym
    for kind in KINDS[1:]:
        ff.write_fcidump(path, *hamiltonian(kind), 2, unrestricted="unrestricted" in kind)
        with pytest.raises(RuntimeError, match="header"):  # rather than a wrong Hamiltonian
            fcidump.read(path, verbose=False)


def test_a_huge_sparse_hamiltonian_and_an_empty_one(tmp_path):
    n = 20_000
    eri = ff.SparseTensor.from_coo([range(n)] * 4, 4, (n,) * 4)
    for eri_given in (eri, 0 * eri):
        ff.write_fcidump(tmp_path / "FCIDUMP", ff.SparseTensor((n, n)), eri_given, n)
        assert ff.read_fcidump(tmp_path / "FCIDUMP").eri.data.sum() == eri_given.data.sum()


def one_mixed_block():
    eri = np.zeros((2,) * 4)
    eri[0, 0, 1, 1] = 1
    return {"h1": np.eye(2), "eri": eri, "unrestricted": True}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"eri": np.ones((10, 10))}, "ao2mo.restore"),
        ({"h1": np.ones((3, 3))}, "shapes"),
        ({"h1": np.full((4, 4), np.nan)}, "h1 has a value that is not finite"),
        ({"nelec": (1, 1)}, "nelec must be one integer"),
        ({"nelec": 1.5}, "nelec"),
        ({"nelec": -1}, "negative"),
        ({"core_energy": 1j}, "a real number"),
        ({"orbsym": [1, 2]}, "2 labels"),
        ({"orbital_energies": [1.0]}, "4 real numbers"),
        ({"unrestricted": True}, "pairs an alpha with a beta"),
        (one_mixed_block(), "blocks differ"),
    ],
)
def test_what_cannot_be_written(tmp_path, changes, message):
    h1, eri = hamiltonian("real")
    with pytest.raises(ff.FiberfuseError, match=message):
        ff.write_fcidump(tmp_path / "FCIDUMP", **{"h1": h1, "eri": eri, "nelec": 2} | changes)
    assert not os.listdir(tmp_path)
