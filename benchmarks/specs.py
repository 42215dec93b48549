"""Reports on specs from labels beside runs on the tensors that those stand for.

Each run has a process of its own, whose growth at the peak is measured.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from seconds import MOLECULES, PAIRED
from timing import command_line, print_header, print_row
from workloads import load_example

import fiberfuse as ff

SPIN_ORBITAL = (Path(__file__).parents[1] / "examples" / "data" / "ccsd.txt").read_text()
LADDER = "r2(i,j,a,b) = t2(i,j,e,f) g(a,b,e,f)"
ANTISYMMETRIC = {(1, 0, 2, 3): -1, (0, 1, 3, 2): -1}
# The equations, the molecule, and the symmetry of the tensors of four modes.
JOBS = {
    "closed_shell": ("closed", "benzene_dz", None),
    "closed_shell_packed": ("closed", "benzene_dz", PAIRED),
    "no_point_group": ("closed", "methanol_dz", None),
    "spin_orbitals": ("spin", "benzene_631g", None),
    "spin_orbitals_packed": ("spin", "benzene_631g", ANTISYMMETRIC),
    "nitrogen": ("spin", "nitrogen_tz", None),
    "nitrogen_packed": ("spin", "nitrogen_tz", ANTISYMMETRIC),
    "ladder": ("ladder", "benzene_dz", None),
    "ladder_packed": ("ladder", "benzene_dz", PAIRED),
}


def call(name: str, kind: Any) -> tuple[str, dict[str, Any], dict[str, Any]]:
    equations, molecule, symmetry = JOBS[name]
    spins = (1, -1) if equations == "spin" else (0,)
    o, v = (
        [(irrep, spin) for spin in spins for irrep in np.repeat(np.arange(len(counts)), counts)]
        for counts in MOLECULES[molecule]
    )

    def tensor(*labels: Any) -> Any:
        signs, own = np.repeat([1, -1], len(labels) // 2), symmetry if labels[2:] else None
        return kind.conserving(labels, ("xor", "sum"), signs, symmetry=own)

    t1, t2 = tensor(o, v), tensor(o, o, v, v)
    if equations == "ladder":
        return LADDER, {"t2": t2, "g": tensor(v, v, v, v)}, {"onto": t2}
    text = SPIN_ORBITAL if equations == "spin" else load_example("rccsd").EQUATIONS
    operands = {"f": tensor(o + v, o + v), "g": tensor(*[o + v] * 4), "t1": t1, "t2": t2}
    operands["e"] = np.ones(len(o + v))
    spaces = {"ijklmn": slice(0, len(o)), "abcdef": slice(len(o), len(o + v))}
    options = {"spaces": spaces, "outputs": ("r1", "r2", "energy"), "onto": (t1, t2, None)}
    return text, operands, options


def status(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def measured(name: str) -> tuple[float, float, float]:
    """The multiplies in the report on the tensors, the results' entries, and the peak."""
    text, operands, options = call(name, ff.SparseTensor)
    for tensor in operands.values():
        np.random.default_rng(0).random(out=np.asarray(tensor.data))
    ff.contract("ij,jk->ik", *[np.ones((600, 600))] * 2)  # BLAS's buffers are no part of a job
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    results = ff.contract(text, operands, **options)
    peak = status("VmHWM") - before
    entries = sum(getattr(x, "nnz", 1) for x in (results if "outputs" in options else [results]))
    return ff.plan(text, operands, **options).report.multiplies, entries, peak


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("jobs", nargs="*", default=[*JOBS], help=", ".join(JOBS))
    print_header("Job", "Multiplies, ratio", "Entries, ratio", "Peak, MB", "Measured", "Ratio")
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for name in parser.parse_args().jobs:
            text, specs, options = call(name, ff.TensorSpec)
            report = ff.plan(text, specs, **options).report
            multiplies, entries, peak = pool.submit(measured, name).result()
            ratios = report.multiplies / multiplies, report.output_nnz / entries
            print_row(name, *ratios, report.peak_bytes / 1e6, peak / 1e6, report.peak_bytes / peak)


if __name__ == "__main__":
    main()
