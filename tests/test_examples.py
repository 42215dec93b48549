"""The examples, run as a user runs them. Most check themselves against NumPy."""

import json
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import fiberfuse as ff

EXAMPLES = Path(__file__).parents[1] / "examples"
WATER = json.loads((EXAMPLES / "data" / "h2o.json").read_text())


@pytest.fixture
def run(monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)

    def printed_by(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return printed_by


@pytest.fixture
def pyscf():
    """On one thread, since its OpenMP is far slower than that on a busy machine."""
    module = pytest.importorskip("pyscf")
    with threadpool_limits(1), module.lib.with_omp_threads(1):
        yield module


def assert_energies(printed, expected):
    found = [float(number) for number in re.findall(r"energy: (\S+)", printed)]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9)


def test_quickstart(run):
    assert run("quickstart.py").count("as numpy.einsum") == 3


def test_batch(run):
    printed = run("batch.py")
    assert "(10000, 25) and (10000, 576)" in printed
    assert "agrees with numpy.einsum" in printed


def test_stacked_solver(run):
    assert "the equations hold" in run("stacked_solver.py", 25)


def test_integrals(run, pyscf):
    assert "agrees with numpy.einsum" in run("integrals.py", 2)


def test_ccsd_of_water(run):
    assert_energies(run("ccsd.py"), [WATER["e_rhf"], WATER["e_corr_ccsd"]])


def test_ccsd_finds_the_occupied_orbitals_of_a_file_sorted_by_symmetry(run, tmp_path):
    source = EXAMPLES / "data" / "h2o.fcidump"
    order = np.argsort(ff.read_fcidump(source).orbsym, kind="stable")
    renumbered = np.r_[0, np.argsort(order) + 1]
    table = np.loadtxt(source, skiprows=4)
    table[:, 1:] = renumbered[table[:, 1:].astype(int)]
    header = "&FCI NORB=13, NELEC=10, MS2=0 /"
    np.savetxt(tmp_path / "FCIDUMP", table, "%.17g %d %d %d %d", header=header, comments="")
    printed = run("ccsd.py", tmp_path / "FCIDUMP")
    assert_energies(printed, [WATER["e_rhf"], WATER["e_corr_ccsd"]])


def test_ccsd_refuses_an_open_shell(run, tmp_path):
    (tmp_path / "FCIDUMP").write_text("&FCI NORB=1, NELEC=1, MS2=1 /\n-0.5 1 1 0 0\n")
    with pytest.raises(ValueError, match="closed shell"):
        run("ccsd.py", tmp_path / "FCIDUMP")


@pytest.mark.parametrize(
    ("atom", "basis", "flags"),
    [
        ("Be 0 0 0", "6-31g", []),
        ("N 0 0 0; N 0 0 1.1", "sto-3g", []),
        ("O 0 0 0.1; H 0.1 0.8 -0.4; H 0 -0.7 -0.5", "sto-3g", ["--no-symmetry"]),
        ("H 0 0 0; H 0 0.1 0.8; H 1.5 0 0.1; H 1.4 0.7 0.6", "6-31g", []),
    ],
)
def test_ccsd_agrees_with_pyscf(run, pyscf, atom, basis, flags):
    field = pyscf.M(atom=atom, basis=basis, verbose=0).RHF().run(conv_tol=1e-12, conv_tol_grad=1e-9)
    clusters = field.CCSD().run(conv_tol=1e-11, conv_tol_normt=1e-9, max_cycle=200)
    expected, flags = [field.e_tot, clusters.e_corr, clusters.ccsd_t()], [*flags, "--triples"]
    assert_energies(run("ccsd.py", "--atom", atom, "--basis", basis, *flags), expected)
    assert_energies(run("rccsd.py", "--atom", atom, "--basis", basis, *flags), [sum(expected[1:])])


def test_ccsd_of_an_open_shell_agrees_with_pyscf(run, pyscf):
    atom = "N 0 0 0; H 0 0.8 0.6; H 0 -0.8 0.6"
    field = pyscf.M(atom=atom, basis="6-31g", spin=1, symmetry=True, verbose=0).UHF()
    field.run(conv_tol=1e-12, conv_tol_grad=1e-9)
    clusters = field.CCSD().run(conv_tol=1e-11, conv_tol_normt=1e-9, max_cycle=200)
    printed = run("ccsd.py", "--atom", atom, "--spin", 1, "--triples")
    assert_energies(printed, [field.e_tot, clusters.e_corr, clusters.ccsd_t()])


def test_density_and_excitations_agree_with_pyscf(run, pyscf):
    atom = "O 0 0 0.117; H 0 0.757 -0.469; H 0 -0.757 -0.469"
    molecule = pyscf.M(atom=atom, basis="sto-3g", symmetry=True, verbose=0)
    field = molecule.RHF().run(conv_tol=1e-12, conv_tol_grad=1e-9)
    clusters = field.CCSD().run(conv_tol=1e-11, conv_tol_normt=1e-9, max_cycle=200)
    example = runpy.run_path(str(EXAMPLES / "response.py"))
    reference = example["ccsd"].reference_of(field)
    response = example["Response"](reference, example["ccsd"].solve(reference, 1e-9))
    up = np.flatnonzero(reference.labels[:, 1] == 0)
    density = 2 * response.density()[np.ix_(up, up)]
    np.testing.assert_allclose(density, clusters.make_rdm1(), rtol=0, atol=1e-7)
    found = np.sort([response.excitation_energies(irrep, 3) for irrep in range(4)], axis=None)
    roots = [clusters.eomee_ccsd_singlet(nroots=6)[0], clusters.eomee_ccsd_triplet(nroots=6)[0]]
    np.testing.assert_allclose(found[:7], np.sort(roots, axis=None)[:7], rtol=0, atol=1e-7)


def test_dmrg_finds_the_known_energies(run):
    sites, spins = (
        6,
        [np.array(x) / 2 for x in ([[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]])],
    )
    hamiltonian = sum(
        np.kron(np.kron(np.eye(2**n), np.kron(spin, spin)), np.eye(2 ** (sites - n - 2)))
        for n in range(sites - 1)
        for spin in spins
    )
    free, exact, heisenberg = map(float, re.findall(r"-\d\.\d+", run("dmrg.py", sites, 8)))
    assert free == pytest.approx(exact, abs=1e-9)
    assert heisenberg == pytest.approx(np.linalg.eigvalsh(hamiltonian)[0], abs=1e-9)
