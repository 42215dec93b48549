"""Time per multiply and memory per nonzero, at one and at ten times the nonzeros.

The shapes stay the same, but for `large_ttth_wider`, which keeps the density. Multiplies are those
of the plan's report. Memory is the peak of a fresh process that loads the operands and contracts
them, less what it held before.
"""

import pickle
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import stand_ins
from operands import Problem, checksum, same_checksum
from timing import best_time, command_line, print_header, print_row
from workloads import TTTH, amplitudes

import fiberfuse as ff

_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def large_ttth(nnz: int, extent: int = 256) -> tuple[Problem, Any]:
    problem = amplitudes(TTTH, extent, 2_000 * extent**2 // 256**2, nnz)
    t, h = problem.operands[0].todense(), problem.operands[-1].unfolded(2)
    return problem, t @ (h @ t.ravel()).reshape(t.shape) @ t.T


def large_ttth_wider(nnz: int) -> tuple[Problem, Any]:
    return large_ttth(nnz, round(256 * (nnz / 2e6) ** 0.25))


def mttkrp(nnz: int) -> tuple[Problem, Any]:
    x, rng = stand_ins.triples((100_000, 2_000, 100_000), nnz), np.random.default_rng(0)
    b, c = (rng.normal(size=(extent, 32)) for extent in x.shape[1:])
    i, j, k = x.coords
    columns = zip(b.T.copy(), c.T.copy(), strict=True)
    expected = [np.bincount(i, x.data * u[j] * v[k], x.shape[0]) for u, v in columns]
    return Problem("ijk,jr,kr->ir", [x, b, c]), np.transpose(expected)


def generate(build: Any, nnz: int, path: Path) -> tuple[float, float]:
    problem, expected = build(nnz)
    with path.open("wb") as stream:
        pickle.dump((problem.subscripts, problem.tensors()), stream, 5)
    return checksum(expected)


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT


def measure(path: Path, expected: tuple[float, float]) -> tuple[int, float, float, float]:
    """Nonzeros, seconds, nanoseconds per multiply and bytes per nonzero."""
    before = peak_bytes()
    with path.open("rb") as stream:
        subscripts, operands = pickle.load(stream)
    ff.contract(subscripts, *operands)
    seconds = best_time(lambda: ff.contract(subscripts, *operands), 3)
    memory = peak_bytes() - before
    assert same_checksum(checksum(ff.contract(subscripts, *operands)), expected)
    nnz = max(x.nnz for x in operands if isinstance(x, ff.SparseTensor))
    multiplies = ff.plan(subscripts, *operands).report.multiplies
    return nnz, seconds, seconds / multiplies * 1e9, memory / nnz


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every count of nonzeros")
    scale = parser.parse_args().scale
    titles = "ns per multiply", "Bytes per nonzero", "Growth in time", "Growth in memory"
    print_header("Workload", "Nonzeros", "ms", *titles)
    # A child inherits its parent's peak, so the parent never holds a tensor.
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, max_tasks_per_child=1) as pool,
    ):
        path = Path(folder, "operands.pickle")
        for build, base in [(large_ttth, 2e6), (large_ttth_wider, 2e6), (mttkrp, 3e6)]:
            smaller = None
            for factor in (1, 10):
                expected = pool.submit(generate, build, int(scale * base * factor), path).result()
                nnz, seconds, *rates = pool.submit(measure, path, expected).result()
                growth = np.divide(rates, smaller) if smaller else ("", "")
                print_row(build.__name__, f"{nnz:,}", seconds * 1e3, *rates, *growth)
                smaller = rates


if __name__ == "__main__":
    main()
