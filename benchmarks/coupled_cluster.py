"""From a mean field to the CCSD and CCSD(T) energies: the examples beside PySCF's own solvers.

The time includes the integral transform and all planning. PySCF makes no use of the point group.
Each job has a process of its own. Density-fitted MP2 follows, beside a NumPy loop.
"""

import itertools
import multiprocessing
import os
import resource
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from pyscf import cc, gto, scf
from timing import command_line, print_header, print_row, timed
from workloads import load_example

import fiberfuse as ff
from fiberfuse.kernels.processor import instruction_sets

MP2 = """
    g(i,a,j,b) = B(Q,i,a) B(Q,j,b)
    E = g(i,a,j,b) (2 g(i,a,j,b) - g(i,b,j,a)) / (o(i) + o(j) - v(a) - v(b))
"""
RING = [(np.sin(n * np.pi / 3), np.cos(n * np.pi / 3)) for n in range(6)]
BENZENE = [(name, (r * x, r * y, 0)) for name, r in (("C", 1.4), ("H", 2.5)) for x, y in RING]
MOLECULES = {
    "water": ("O 0 0 0.117; H 0 0.757 -0.469; H 0 -0.757 -0.469", "cc-pvtz", "C2v"),
    "nitrogen": ("N 0 0 0; N 0 0 1.1", "cc-pvtz", "D2h"),
    "benzene": (BENZENE, "6-31g", "D2h"),
    "benzene_dz": (BENZENE, "cc-pvdz", "D2h"),
    "oxygen": ("O 0 0 0; O 0 0 1.2", "cc-pvtz", "D2h"),  # a triplet, in spin orbitals
    "ammonia": ("N 0 0 0.1; H 0.94 0 -0.3; H -0.5 0.8 -0.27; H -0.45 -0.83 -0.25", "cc-pvtz", None),
}


def by_pyscf(field: Any, triples: bool) -> float:
    solver = cc.CCSD(field).set(conv_tol=1e-8, conv_tol_normt=1e-6, incore_complete=True)
    integrals = solver.ao2mo()
    solver.kernel(eris=integrals)
    return solver.e_corr + (solver.ccsd_t(eris=integrals) if triples else 0)


def job(name: str, triples: bool, ours: bool) -> tuple[float, float, float]:
    """Seconds, the energy, and the megabytes of the whole process at its peak."""
    spin = 2 * (name == "oxygen")
    solve = load_example("ccsd" if spin else "rccsd").correlation_energy if ours else by_pyscf
    atom, basis, group = MOLECULES[name]
    molecule = gto.M(atom=atom, basis=basis, symmetry=group or False, spin=spin, verbose=0)
    field = scf.HF(molecule).run(conv_tol=1e-12, conv_tol_grad=1e-8)
    seconds, energy = timed(lambda: solve(field, triples))
    return seconds, energy, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def fitted_mp2(occupied: int, ours: bool) -> tuple[float, float, float]:
    """As `job`, with 200 virtual orbitals and 150 fitting functions."""
    rng = np.random.default_rng(0)
    B, o, v = (
        rng.normal(size=(150, occupied, 200)) / 100,
        -rng.random(occupied),
        1 + rng.random(200),
    )

    def by_numpy() -> float:
        gaps, rows = np.subtract.outer(o, v), B.reshape(len(B), -1)
        tiles = ((B[:, i].T @ rows).reshape(-1, *gaps.shape) for i in range(occupied))
        return sum(
            np.vdot(g / np.add.outer(x, gaps), 2 * g - g.T)
            for g, x in zip(tiles, gaps, strict=True)
        )

    seconds, energy = timed((lambda: ff.contract(MP2, B, o, v)) if ours else by_numpy)
    return seconds, energy, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("molecules", nargs="*", default=[*MOLECULES])
    names = parser.parse_args().molecules
    # PySCF, NumPy and SciPy each bring threads, which would otherwise spin in each other's way.
    os.environ |= {"OMP_WAIT_POLICY": "passive", "OPENBLAS_THREAD_TIMEOUT": "4"}
    if len(sets := instruction_sets()) > 1:  # PySCF's OpenBLAS takes new processors for old ones
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX" if "avx512" in sets else "Haswell"
    titles = "Peer, s", "fiberfuse, s", "Speed-up", "Peer, MB", "fiberfuse, MB"
    print_header("Molecule", "Basis and group", "Method", *titles, labels=3)
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:

        def compare(work: Callable[[bool], tuple[float, float, float]], *labels: str) -> None:
            seconds, energies, peaks = zip(*pool.map(work, [False, True]), strict=True)
            np.testing.assert_allclose(*energies, atol=2e-7)
            print_row(*labels, *seconds, seconds[0] / seconds[1], *peaks)

        for name, triples in itertools.product(names, (False, True)):
            _, basis, group = MOLECULES[name]
            labels = (
                name.removesuffix("_dz"),
                f"{basis}, {group or 'none'}",
                "CCSD" + "(T)" * triples,
            )
            compare(partial(job, name, triples), *labels)
        for occupied in (40, 126):
            compare(partial(fitted_mp2, occupied), f"{occupied} occupied", "200 virtual", "DF-MP2")


if __name__ == "__main__":
    main()
