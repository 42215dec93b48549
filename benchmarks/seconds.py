"""A report's times beside measured ones, on the large workloads and on CCSD and its triples.

The molecules have the orbitals by irrep of the real ones, and random values.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from timing import best_time, command_line, geometric_mean, print_header, print_row, timed
from workloads import DENSE, LARGE, load_example, title

import fiberfuse as ff

# The occupied and the virtual orbitals in each irrep.
MOLECULES = {
    "water_tz": ([3, 0, 1, 1], [20, 7, 10, 16]),
    "nitrogen_tz": ([3, 0, 0, 0, 0, 2, 1, 1], [10, 3, 7, 7, 3, 11, 6, 6]),
    "benzene_631g": ([6, 3, 1, 1, 0, 1, 4, 5], [9, 9, 2, 2, 3, 2, 8, 10]),
    "benzene_dz": ([6, 3, 1, 1, 0, 1, 4, 5], [18, 15, 5, 8, 6, 8, 14, 19]),
    "methanol_dz": ([9], [39]),
    "methanol_tz": ([9], [107]),
}
PAIRED = {(1, 0, 3, 2): 1}
Call = tuple[str, list[Any], dict[str, Any]]


def molecule(name: str, kind: str, _: Path | None) -> Call:
    """`kind` is a layout, or "packed" as the example has it, or that example's "triples"."""
    occupied, virtual = (np.repeat(np.arange(len(x)), x) for x in MOLECULES[name])
    every, rng = np.concatenate([occupied, virtual]), np.random.default_rng(0)
    example, is_packed = load_example("rccsd"), kind in ("packed", "triples")

    def tensor(*labels: np.ndarray, symmetry: Any = None) -> ff.SparseTensor:
        blocks = ff.SparseTensor.conserving(labels, "xor", symmetry=symmetry if is_packed else None)
        rng.random(out=blocks.data)
        return blocks.with_layout("csf") if kind == "csf" else blocks

    t1, t2 = tensor(occupied, virtual), tensor(*[occupied] * 2, *[virtual] * 2, symmetry=PAIRED)
    g = tensor(*[every] * 4, symmetry=PAIRED | {(2, 1, 0, 3): 1})
    operands = {"g": g, "t1": t1, "t2": t2, "e": np.arange(len(every), dtype=float)}
    options: dict[str, Any] = {
        "spaces": {"ijkl": slice(0, len(occupied)), "abcd": slice(len(occupied), len(every))}
    }
    if kind == "triples":
        return example.TRIPLES, [operands], options
    options |= {"outputs": ("r1", "r2", "energy"), "onto": (t1, t2, None)}
    return example.EQUATIONS, [operands], options


def workload(name: str, folder: Path | None) -> Call:
    problem = (LARGE | DENSE)[name](folder)
    return problem.subscripts, problem.tensors(), {}


CALLS: dict[str, Callable[[Path | None], Call]] = {
    **{name: partial(workload, name) for name in LARGE | DENSE},
    **{name: partial(molecule, name, "packed") for name in MOLECULES},
    **{
        f"{name}_{kind}": partial(molecule, name, kind)
        for kind in ("blocks", "csf", "triples")
        for name in ("water_tz", "nitrogen_tz", "benzene_631g")
    },
}


def main() -> None:
    parser = command_line(__doc__, data=True)
    parser.add_argument("calls", nargs="*", default=[*CALLS], help=", ".join(CALLS))
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    ff.contract("ij,jk->ik", *[np.ones((300, 300))] * 2)  # loading BLAS is not part of a call
    print_header("Call", "Estimate, ms", "Measured", "Ratio", "First call, ms", "Measured", "Ratio")
    misses: list[tuple[float, float]] = []
    for name in args.calls:
        expression, operands, options = CALLS[name](args.data)
        options["threads"] = args.threads
        call = partial(ff.contract, expression, *operands, **options)
        first = timed(call)[0]
        call()  # the second call records what later ones replay
        later = best_time(call, budget=0.5)
        report = ff.plan(expression, *operands, **options).report
        pairs = (report.seconds, later), (report.first_seconds, first)
        cells = [x for ours, true in pairs for x in (1e3 * ours, 1e3 * true, ours / true)]
        print_row(title(name, args.data), *cells)
        misses.append((max(cells[2], 1 / cells[2]), max(cells[5], 1 / cells[5])))
        ff.clear_cache()
    print()
    for kind, own in zip(("Repeated", "First"), zip(*misses, strict=True), strict=True):
        print(
            f"{kind} calls: {sum(miss <= 2 for miss in own)} of {len(own)} within 2 times, the "
            f"worst {max(own):.1f} times off, and the geometric mean {geometric_mean(own):.2f}"
        )


if __name__ == "__main__":
    main()
