"""Jobs on patterns that were never seen before, beside SciPy, GraphBLAS and MKL.

python-graphblas and sparse-dot-mkl take part where they are installed. Each library has the matrix
in its own format before the clock starts, and gives sorted results. Every round takes another entry
out of the matrix, so that nothing can be remembered, and the median of the rounds is shown.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import datasets
import numpy as np
import scipy.sparse
from operands import Coo
from timing import command_line, geometric_mean, print_header, print_row, timed

import fiberfuse as ff

Csr = scipy.sparse.csr_array
OURS = "fiberfuse"
STEPS = 10
REST_SECONDS = 0.05  # in which the threads of the library before stop spinning

FORMATS: dict[str, Callable[[Csr], Any]] = {OURS: ff.SparseTensor.from_sparse, "SciPy": Csr.copy}
PRODUCTS: dict[str, Callable[[Any, Any], Any]] = {"SciPy": Csr.__matmul__}
with suppress(ImportError):
    import graphblas

    graphblas.init("suitesparse", blocking=True)
    FORMATS["GraphBLAS"] = graphblas.io.from_scipy_sparse
with suppress(ImportError):
    # pip puts MKL's library where the loader does not look.
    if found := sorted((Path(sys.prefix) / "lib").glob("libmkl_rt.so*")):
        os.environ.setdefault("MKL_RT", str(found[0]))
    import sparse_dot_mkl

    FORMATS["MKL"], PRODUCTS["MKL"] = Csr.copy, sparse_dot_mkl.dot_product_mkl


class Job(NamedTuple):
    matrix: Csr
    programs: dict[str, Callable[[Any], Any]]


def in_rows(matrix: Any) -> Csr:
    rows = Csr(matrix, dtype=np.float64)
    rows.sum_duplicates()
    rows.indices, rows.indptr = rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
    return rows


def of_graph(graph: Coo) -> Csr:
    return in_rows(scipy.sparse.coo_array((graph.data, tuple(graph.coords)), graph.shape))


def five_in_a_row(nnz: int) -> Csr:
    side = nnz // 5
    return in_rows(scipy.sparse.random_array((side, side), density=5 / side, rng=nnz))


def grid(side: int) -> Csr:
    chain = scipy.sparse.eye_array(side, k=1)
    return in_rows(scipy.sparse.kronsum(chain + chain.T, chain + chain.T))


def in_order(matrix: Csr) -> Csr:
    matrix.sort_indices()
    return matrix


def above(tol: float, matrix: Csr) -> Csr:
    matrix.data *= np.abs(matrix.data) > tol
    matrix.eliminate_zeros()
    return matrix


def with_each_product(program: Callable[[Any, Any], Any]) -> dict[str, Callable[[Any], Any]]:
    return {name: partial(program, product) for name, product in PRODUCTS.items()}


def squaring(matrix: Csr) -> Job:
    programs = {
        OURS: lambda a: ff.contract("ij,jk->ik", a, a),
        "SciPy": lambda a: in_order(a @ a),
        "GraphBLAS": lambda a: a.mxm(a).new(),
        "MKL": lambda a: PRODUCTS["MKL"](a, a, reorder_output=True),
    }
    return Job(matrix, programs)


def by_array(matrix: Csr, *columns: int) -> Job:
    array = np.random.default_rng(0).random((matrix.shape[1], *columns))
    ours = {OURS: lambda a: ff.contract("ij,j...->i...", a, array, format="dense")}
    return Job(matrix, ours | with_each_product(lambda product, a: product(a, array)))


def triangle_count(matrix: Csr) -> Job:
    programs = {
        OURS: lambda a: ff.contract("ij,jk,ik->", a, a, a),
        "GraphBLAS": lambda a: a.mxm(a).new(mask=a.S).ewise_mult(a).reduce_scalar().value,
    }
    return Job(matrix, programs)


def mcweeny(side: int, tol: float = 1e-5) -> Job:
    """The density matrix of a grid whose sites alternate between two disordered energies."""
    parity = np.indices((side, side)).sum(axis=0).ravel() % 2
    energies = (2 * parity - 1) * np.random.default_rng(0).uniform(2, 3, side * side)
    start = scipy.sparse.diags_array(0.5 - energies / 11) - grid(side) / 11

    def ours(density: ff.SparseTensor) -> ff.SparseTensor:
        for _ in range(STEPS):
            square = ff.contract("ij,jk->ik", density, density, drop_tol=tol)
            step = "R(i,k) = 3 S(i,k) - 2 S(i,j) D(j,k)"
            density = ff.contract(step, S=square, D=density, drop_tol=tol)
        return density

    def theirs(product: Any, density: Csr) -> Csr:
        for _ in range(STEPS):
            square = above(tol, product(density, density))
            density = above(tol, 3 * square - 2 * product(square, density))
        return in_order(density)

    return Job(in_rows(start), {OURS: ours} | with_each_product(theirs))


def clustering(graph: Csr, tol: float = 1.234e-3) -> Job:
    """Markov clustering: square the flow, square its entries, and make each row sum to 1."""
    looped = graph + scipy.sparse.eye_array(graph.shape[0])

    def ours(flow: ff.SparseTensor) -> ff.SparseTensor:
        for _ in range(STEPS):
            flow = ff.contract("ij,jk->ik", flow, flow, drop_tol=tol)
            flow.data **= 2
            flow = flow / ff.contract("ij->i", flow, format="dense")[:, None]
        return flow

    def theirs(product: Any, flow: Csr) -> Csr:
        for _ in range(STEPS):
            flow = above(tol, product(flow, flow))
            flow.data **= 2
            flow.data /= flow.sum(axis=1).repeat(np.diff(flow.indptr))
        return in_order(flow)

    start = in_rows(looped / looped.sum(axis=1)[:, None])
    return Job(start, {OURS: ours} | with_each_product(theirs))


def distances(graph: Csr, source: int = 1) -> Job:
    """A breadth-first search. Vertices out of reach get -1."""
    count = graph.shape[0]

    def ours(edges: ff.SparseTensor) -> np.ndarray:
        found, front = np.full(count, -1), np.array([source])
        for distance in range(count):
            if not len(front):
                break
            found[front] = distance
            vector = ff.SparseTensor.from_coo([front], 1.0, (count,))
            (neighbours,) = ff.contract("i,ij->j", vector, edges).coords
            front = neighbours[found[neighbours] < 0]
        return found

    def theirs(edges: Any) -> np.ndarray:
        found = graphblas.Vector(int, count)
        front = graphblas.Vector.from_coo([source], 1.0, size=count)
        for distance in range(count):
            if not front.nvals:
                break
            found(mask=front.S) << distance
            front(mask=~found.S, replace=True) << front.vxm(edges, graphblas.semiring.any_pair)
        return found.to_dense(-1)

    return Job(graph, {OURS: ours, "GraphBLAS": theirs})


def jobs(folder: Path | None) -> dict[str, Callable[[], Job]]:
    def email() -> Csr:
        return of_graph(datasets.email_graph(folder))

    def proteins() -> Csr:
        return of_graph(datasets.protein_graph(folder))

    return {f"square_1e{n}": lambda n=n: squaring(five_in_a_row(10**n)) for n in range(3, 7)} | {
        "square_proteins": lambda: squaring(proteins()),
        "times_vector": lambda: by_array(email()),
        "times_32_vectors": lambda: by_array(email(), 32),
        "triangles": lambda: triangle_count(email()),
        "purification": lambda: mcweeny(40),
        "clustering": lambda: clustering(proteins()),
        "search_email": lambda: distances(email()),
        "search_grid": lambda: distances(grid(200)),
    }


def magnitude(result: Any) -> float:
    if hasattr(result, "nvals"):
        return float(np.linalg.norm(result.to_coo()[-1]))
    return float(np.linalg.norm(result.data if hasattr(result, "nnz") else np.ravel(result)))


def median_seconds(job: Job, rounds: int) -> dict[str, float]:
    matrix, rng = job.matrix, np.random.default_rng(0)
    samples: dict[str, list[float]] = {name: [] for name in FORMATS if name in job.programs}
    for _ in range(rounds):
        matrix.data[rng.integers(matrix.nnz)] = 0
        matrix.eliminate_zeros()
        magnitudes = []
        for name, taken in samples.items():
            run = partial(job.programs[name], FORMATS[name](matrix))
            time.sleep(REST_SECONDS)
            seconds, result = timed(run)
            taken.append(seconds)
            magnitudes.append(magnitude(result))
        np.testing.assert_allclose(magnitudes, magnitudes[0], rtol=1e-5)
    return {name: statistics.median(taken) for name, taken in samples.items()}


def main() -> None:
    parser = command_line(__doc__, data=True)
    parser.add_argument("jobs", nargs="*", help=f"by default all of {', '.join(jobs(None))}")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    known, speedups = jobs(args.data), []
    print(f"Milliseconds, on {datasets.describe(args.data)}")
    print_header("Job", *FORMATS, "Speed-up")
    for name in args.jobs or known:
        seconds = median_seconds(known[name](), args.rounds)
        peers = [taken for library, taken in seconds.items() if library != OURS]
        speedups += [min(peers) / seconds[OURS]] if peers else []
        cells = (1e3 * seconds[library] if library in seconds else "" for library in FORMATS)
        print_row(name, *cells, speedups[-1] if peers else "")
    if speedups:
        print(f"\nGeometric mean {geometric_mean(speedups):.2f}, least {min(speedups):.2f}")


if __name__ == "__main__":
    main()
