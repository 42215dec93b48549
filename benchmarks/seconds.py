"""A report's times beside measured ones, on the large workloads and on iterations of CCSD.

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
Call = tuple[str, list[Any], dict[str, Any]]


def iteration(name: str, layout: str, _: Path | None) -> Call:
    occupied, virtual = (np.repeat(np.arange(len(x)), x) for x in MOLECULES[name])
    every, rng = np.concatenate([occupied, virtual]), np.random.default_rng(0)

    def tensor(*labels: np.ndarray) -> ff.SparseTensor:
        blocks = ff.SparseTensor.conserving(labels, "xor")
        rng.random(out=blocks.data)
        return blocks if layout == "blocks" else blocks.with_layout(layout)

    t1, t2 = tensor(occupied, virtual), tensor(occupied, occupied, virtual, virtual)
    options = {
        "spaces": {"ijkl": slice(0, len(occupied)), "abcd": slice(len(occupied), len(every))},
        "outputs": ("r1", "r2", "energy"),
        "onto": (t1, t2, None),
    }
    operands = {"g": tensor(*[every] * 4), "t1": t1, "t2": t2}
    return load_example("rccsd").EQUATIONS, [operands], options


def workload(name: str, folder: Path | None) -> Call:
    problem = (LARGE | DENSE)[name](folder)
    return problem.subscripts, problem.tensors(), {}


CALLS: dict[str, Callable[[Path | None], Call]] = {
    **{name: partial(workload, name) for name in LARGE | DENSE},
    **{name: partial(iteration, name, "blocks") for name in MOLECULES},
    **{f"{name}_csf": partial(iteration, name, "csf") for name in ("water_tz", "nitrogen_tz")},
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
