"""From a mean field to the CCSD energy: examples/rccsd.py beside PySCF's own solver.

The time includes the integral transform and all planning. PySCF makes no use of the point group,
and we make none of permutational symmetry. Each job has a process of its own.
"""

import multiprocessing
import os
import resource
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
from pyscf import cc, gto, scf
from timing import command_line, print_header, print_row, timed
from workloads import load_example

from fiberfuse.kernels.processor import instruction_sets

RING = [(np.sin(n * np.pi / 3), np.cos(n * np.pi / 3)) for n in range(6)]
MOLECULES = {
    "water": ("O 0 0 0.117; H 0 0.757 -0.469; H 0 -0.757 -0.469", "cc-pvtz", "C2v"),
    "nitrogen": ("N 0 0 0; N 0 0 1.1", "cc-pvtz", "D2h"),
    "benzene": (
        [(name, (r * x, r * y, 0)) for name, r in (("C", 1.4), ("H", 2.5)) for x, y in RING],
        "6-31g",
        "D2h",
    ),
    "ammonia": ("N 0 0 0.1; H 0.94 0 -0.3; H -0.5 0.8 -0.27; H -0.45 -0.83 -0.25", "cc-pvtz", None),
}


def by_pyscf(field: Any) -> float:
    solver = cc.CCSD(field).set(conv_tol=1e-8, conv_tol_normt=1e-6, incore_complete=True)
    return solver.run().e_corr


def job(name: str, ours: bool) -> tuple[float, float, float]:
    """Seconds, the energy, and the megabytes of the whole process at its peak."""
    solve = load_example("rccsd").correlation_energy if ours else by_pyscf
    atom, basis, group = MOLECULES[name]
    molecule = gto.M(atom=atom, basis=basis, symmetry=group or False, verbose=0)
    field = scf.RHF(molecule).run(conv_tol=1e-12, conv_tol_grad=1e-8)
    seconds, energy = timed(lambda: solve(field))
    return seconds, energy, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("molecules", nargs="*", default=[*MOLECULES])
    names = parser.parse_args().molecules
    # PySCF, NumPy and SciPy each bring threads, which would otherwise spin in each other's way.
    os.environ |= {"OMP_WAIT_POLICY": "passive", "OPENBLAS_THREAD_TIMEOUT": "4"}
    if len(sets := instruction_sets()) > 1:  # PySCF's OpenBLAS takes new processors for old ones
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX" if "avx512" in sets else "Haswell"
    titles = "PySCF, s", "fiberfuse, s", "Speed-up", "PySCF, MB", "fiberfuse, MB"
    print_header("Molecule", "Basis", "Group", *titles, labels=3)
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for name in names:
            seconds, energies, peaks = zip(*pool.map(job, [name] * 2, [False, True]), strict=True)
            np.testing.assert_allclose(*energies, atol=2e-7)
            _, basis, group = MOLECULES[name]
            print_row(name, basis, group or "none", *seconds, seconds[0] / seconds[1], *peaks)


if __name__ == "__main__":
    main()
