"""Packed tensors in files, and FCIDUMP integrals that are read packed."""

from pathlib import Path

import numpy as np
import pytest
from packed_tensors import assert_is, random_packed
from traced import with_peak

import fiberfuse as ff

WATER = Path(__file__).parents[3] / "examples" / "data" / "h2o.fcidump"


@pytest.mark.parametrize("suffix", [".tns", ".ttx", ".npz", ".npy", ".csf"])
def test_files_hold_the_whole_tensor(tmp_path, suffix):
    for seed in range(4):
        t, array, _ = random_packed(np.random.default_rng(seed))
        ff.save(tmp_path / f"t{suffix}", t)
        found = ff.load(tmp_path / f"t{suffix}", mmap=suffix == ".csf")
        assert_is(found, array)
        assert found.symmetry == (t.symmetry if suffix == ".csf" else None)


def test_a_packed_read_holds_little_beside_each_line_s_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr("fiberfuse.formats.stretches.STRETCH", 2**11)
    monkeypatch.setattr("fiberfuse.formats.files.integrals.STRETCH", 2**11)
    monkeypatch.setattr("fiberfuse.formats.files.table._CHUNK", 2**15)
    eri = ff.integrals_from_pairs(np.arange(1.0, 406 * 407 // 2 + 1))
    ff.write_fcidump(tmp_path / "FCIDUMP", np.eye(28), eri, nelec=2)
    dump, peak = with_peak(lambda: ff.read_fcidump(tmp_path / "FCIDUMP", packed=True))
    assert np.array_equal(dump.eri.data, eri.data) and peak < 64 * eri.nnz


def test_complex_integrals_are_packed_without_their_conjugates(written):
    text = "&FCI NORB=3 /\n(1,2) 1 2 3 3\n(3,0) 1 2 2 1\n(4,5) 1 2 1 2\n(6,0) 1 1 2 2\n1 0 0 0 0\n"
    path = written("FCIDUMP", text)
    eri = ff.read_fcidump(path, packed=True).eri
    assert_is(eri, ff.read_fcidump(path).eri.todense())
    assert eri.symmetry == {(2, 3, 0, 1): 1}


def test_water_gets_the_blocks_of_its_point_group_and_spins(tmp_path):
    dump, path = ff.read_fcidump(WATER, packed=True), tmp_path / "FCIDUMP"
    g, irreps = (
        ff.read_fcidump(WATER).eri.todense(),
        np.array([0, 0, 3, 0, 2, 0, 3, 3, 2, 0, 0, 3, 0]),
    )
    np.testing.assert_allclose(dump.eri.todense(), g, atol=1e-10, rtol=0)
    like = ff.SparseTensor.conserving([irreps] * 4, "xor", symmetry=dump.eri.symmetry)
    ff.write_fcidump(path, dump.h1, dump.eri + 1e-14 * (dump.eri != 7), 10, orbsym=irreps + 1)
    assert ff.read_fcidump(path, packed=True).eri.nnz == like.nnz
    ff.write_fcidump(path, dump.h1, dump.eri, 10, orbsym=irreps + 1)
    assert_is(ff.read_fcidump(path).eri, dump.eri.todense())
    spins = np.kron(np.einsum("pq,rs->pqrs", np.eye(2), np.eye(2)), g[:5, :5, :5, :5])
    ff.write_fcidump(path, np.eye(10), spins, 4, orbsym=irreps[:5] + 1, unrestricted=True)
    eri = ff.read_fcidump(path, packed=True).eri
    np.testing.assert_allclose(eri.todense(), spins, atol=1e-10, rtol=0)
    assert eri.data.all()


def test_a_lattice_model_is_packed_by_its_entries(written):
    lines = "".join(f"4.0 {n} {n} {n} {n}\n1.0 {n} {n} 1 2\n" for n in range(1, 2001))
    eri = ff.read_fcidump(
        written("FCIDUMP", f"&FCI NORB=2000 /\n{lines}1 0 0 0 0"), packed=True
    ).eri
    assert (eri.layout, eri.nnz, eri[1, 0, 7, 7], eri[5, 5, 5, 5]) == ("csf", 4000, 1, 4)
