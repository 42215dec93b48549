"""One and two threads on the main workloads, at other ranks, on other data and on simpler work.

We and the peer take turns in one process, so that both meet the machine in the same state. The
figures are medians over the turns. Two independent one-thread calls at once show what the
machine can give a second thread.
"""

import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import nests
import numpy as np
from contenders import PEERS, Task, sorted_product
from operands import Coo, Problem, assert_same, from_entries, uniform
from timing import command_line, print_header, print_row, timed
from workloads import LARGE, title

import fiberfuse as ff

_TURNS = 9
_PAIRED_CALLS = 2
rng = np.random.default_rng(0)
Case = tuple[str, Problem, str, Callable[[], Any]]


def band(rows: int, width: int) -> Coo:
    row = np.repeat(np.arange(rows), width)
    column = (row + np.tile(np.arange(width) - width // 2, rows)) % rows
    return from_entries([row, column], rng.normal(size=len(row)), (rows, rows))


def main_workloads(folder: Path | None, library: Path) -> Iterator[Case]:
    for key, peer_name in (("c", "C"), ("scipy", "SciPy")):
        for name, build in LARGE.items():
            if name in PEERS[key].workloads and (key == "c" or name not in PEERS["c"].workloads):
                problem = build(folder)
                peer = PEERS[key].prepare(Task(name, problem, library))
                yield title(name, folder), problem, peer_name, peer


def against_c(folder: Path | None, library: Path) -> Iterator[Case]:
    def case(nest: str, label: str, subscripts: str, *operands: Any) -> Case:
        problem = Problem(subscripts, operands)
        return f"{nest}, {label}", problem, "C", nests.prepare(nest, problem, library)

    def factors(extents: tuple[int, ...], rank: int) -> list[np.ndarray]:
        return [rng.normal(size=(extent, rank)) for extent in extents]

    x, graph = datasets.knowledge_graph(folder), datasets.email_graph(folder)
    for rank in (5, 10, 100):
        yield case("mttkrp", f"rank {rank}", "ijk,jr,kr->ir", x, *factors(x.shape[1:], rank))
    even = uniform(rng, (20_000,) * 3, 2_000_000)
    yield case("mttkrp", "uniform", "ijk,jr,kr->ir", even, *factors(even.shape[1:], 16))
    for rank in (5, 10, 30):
        yield case("ttmc", f"rank {rank}", "ijk,jr,ks->irs", x, *factors(x.shape[1:], rank))
    for rank in (4, 10, 100):
        yield case("sddmm", f"rank {rank}", "ij,ir,jr->ij", graph, *factors(graph.shape, rank))
    yield case("triangles", "uniform", "ij,jk,ik->", *[uniform(rng, (50_000,) * 2, 10**6)] * 3)
    yield case("triangles", "banded", "ij,jk,ik->", *[band(100_000, 21)] * 3)


def against_scipy() -> Iterator[Case]:
    x, banded = uniform(rng, (500_000,) * 2, 5_000_000), band(300_000, 9)
    a, b = x.unfolded(), banded.unfolded()
    vector, panel = rng.normal(size=x.shape[0]), rng.normal(size=(x.shape[0], 10))
    for label, subscripts, operands, peer in [
        ("matrix times vector", "ij,j->i", [x, vector], lambda: a @ vector),
        ("vector times matrix", "ij,i->j", [x, vector], lambda: vector @ a),
        ("matrix times 10 vectors", "ij,jr->ir", [x, panel], lambda: a @ panel),
        ("scaled columns", "ij,j->ij", [x, vector], lambda: a * vector),
        ("banded square", "ij,jk->ik", [banded] * 2, lambda: sorted_product(b, b)),
    ]:
        yield label, Problem(subscripts, operands), "SciPy", peer


def warm_time(call: Callable[[], Any]) -> float:
    """The first call after another's finds the caches full of that one's data."""
    first = timed(call)[0]
    return min([first, *(timed(call)[0] for _ in range(min(int(0.04 / first), 8)))])


def compare(label: str, problem: Problem, peer_name: str, peer: Callable[[], Any]) -> None:
    tensors = problem.tensors()
    ours = [partial(ff.contract, problem.subscripts, *tensors, threads=n) for n in (1, 2)]
    for call in ours:
        assert_same(call(), peer())
    with ThreadPoolExecutor(1) as other:

        def two_at_once() -> None:
            beside = other.submit(lambda: [ours[0]() is None for _ in range(_PAIRED_CALLS)])
            for _ in range(_PAIRED_CALLS):
                ours[0]()
            beside.result()

        turns = [[warm_time(c) for c in (*ours, peer, two_at_once)] for _ in range(_TURNS)]
    one, two, theirs, paired = np.transpose(turns)
    ratios = theirs / one, theirs / two, one / two, 2 * _PAIRED_CALLS * one / paired
    medians = np.median([theirs * 1e3, *ratios], axis=1)
    print_row(label, peer_name, *medians.tolist())
    ff.clear_cache()


def main() -> None:
    folder = command_line(__doc__, data=True).parse_args().data
    titles = "Peer, ms", "Speed-up, 1 thread", "Speed-up, 2 threads", "2 threads over 1"
    print_header("Work", "Peer", *titles, "2 calls at once over 1", labels=2)
    with tempfile.TemporaryDirectory() as scratch:
        nests.compile_into(library := Path(scratch, "nests.so"))
        for cases in (main_workloads(folder, library), against_c(folder, library), against_scipy()):
            for case in cases:
                compare(*case)


if __name__ == "__main__":
    main()
