"""What planning costs: on a small call, on large ones, on wide networks and on long programs."""

import math
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import datasets
import numpy as np
import opt_einsum
import stand_ins
from operands import Coo, Problem, assert_same
from timing import best_time, command_line, print_header, print_row, timed
from workloads import (
    LARGE,
    OPEN,
    WORKLOADS,
    amplitudes,
    load_example,
    protein_queries,
    title,
    with_factors,
)

import fiberfuse as ff


def first_small_call() -> float:
    problem = WORKLOADS["small_ttth"](None)
    tensors = problem.tensors()  # new patterns, without statistics
    ff.clear_cache()
    return timed(lambda: ff.contract(problem.subscripts, *tensors))[0]


def small(_: Path | None) -> None:
    problem = WORKLOADS["small_ttth"](None)
    text, arrays = problem.subscripts, problem.converted(Coo.todense)
    assert_same(ff.contract(text, *problem.tensors()), np.einsum(text, *arrays, optimize=True))
    peer = best_time(lambda: np.einsum(text, *arrays, optimize=True))
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        cold = float(np.median([pool.submit(first_small_call).result() for _ in range(7)]))
    warm = min(first_small_call() for _ in range(20))
    print_header("First call of small_ttth", "ms", "`numpy.einsum(optimize=True)`, ms", "Ratio")
    print_row("in a new process, median of 7", cold * 1e3, peer * 1e3, cold / peer)
    print_row("after other calls, best of 20", warm * 1e3, peer * 1e3, warm / peer)


def long_problems(folder: Path | None) -> Iterator[tuple[str, Problem]]:
    """Kin of the main workloads, large enough that a repeated run takes about 100 ms or more."""
    rng = np.random.default_rng(0)
    yield "integrals", WORKLOADS["integrals"](folder)
    yield "dense_transform", WORKLOADS["dense_transform"](folder)
    yield "open, 2M nonzeros", amplitudes(OPEN, 256, 1_000, 2_000_000)
    yield "ttmc, rank 64", with_factors("ijk,jr,ks->irs", 64, folder)
    x = stand_ins.triples((100_000, 2_000, 100_000), 6_000_000)
    factors = [rng.normal(size=(extent, 32)) for extent in x.shape[1:]]
    yield "mttkrp, 6M nonzeros", Problem("ijk,jr,kr->ir", [x, *factors])
    yield "spgemm, email graph", Problem("ij,jk->ik", [datasets.email_graph(folder)] * 2)
    yield "4-cycles, email graph", Problem("ij,jk,kl,li->", [datasets.email_graph(folder)] * 4)
    graph = stand_ins.graph(vertices=200_000, edges=1_500_000, exponent=0.8, hubs=16)
    yield "triangles, 3M nonzeros", Problem("ij,jk,ik->", [graph] * 3)


def large(folder: Path | None) -> None:
    def compare(name: str, problem: Problem) -> None:
        tensors = problem.tensors()
        planning, plan = timed(lambda: ff.plan(problem.subscripts, *tensors))
        first, result = timed(lambda: plan(*tensors))
        assert_same(result, plan(*tensors))
        del result
        run = best_time(lambda: plan(*tensors), 0.5)
        print_row(name, planning * 1e3, first * 1e3, run * 1e3, planning / run)
        ff.clear_cache()

    titles = "Statistics and search, ms", "First run, ms", "Later runs, ms", "Planning over a run"
    print_header("Short workload", *titles)
    for name in LARGE:
        if name not in ("protein_query", "integrals"):
            compare(title(name, folder), WORKLOADS[name](folder))
    print_header(f"Long workload, on {datasets.describe(folder)}", *titles)
    for name, problem in long_problems(folder):
        compare(name, problem)


def networks(folder: Path | None) -> None:
    titles = "Operands", "Seconds in all, with conversion and planning", "Slowest, s"
    print_header(f"Networks on {datasets.describe(folder)}", *titles)
    for name, problems in [
        ("40 protein queries", protein_queries(folder)),
        ("model_count", [WORKLOADS["model_count"](folder)]),
    ]:
        times, sizes = [], {len(problem.operands) for problem in problems}
        for problem in problems:
            seconds, count = timed(lambda p=problem: ff.contract(p.subscripts, *p.tensors()))
            assert math.isclose(count, problem.answer, rel_tol=1e-10), (count, problem.answer)
            times.append(seconds)
        span = " to ".join(map(str, sorted({min(sizes), max(sizes)})))
        print_row(name, span, sum(times), max(times))


def cluster_term(rng: np.random.Generator) -> list[tuple[str, str]]:
    """Names and indices of g and up to three amplitudes, with i, j, a and b left open."""
    ranks = rng.integers(1, 3, rng.integers(1, 4))
    ranks = ranks[: 2 if ranks.sum() > 4 else None]
    total = int(ranks.sum())
    open_on_g = rng.integers(max(0, 2 - total), min(2, 4 - total) + 1)
    on_g, on_amplitudes = [], []
    for free, summed, kept in [("ij", "klmn", open_on_g), ("ab", "cdef", 4 - total - open_on_g)]:
        free, summed = rng.permutation(list(free)), summed[: total - 2 + kept]
        on_g += [*free[:kept], *summed]
        on_amplitudes.append(
            np.split(rng.permutation([*free[kept:], *summed]), ranks.cumsum()[:-1])
        )
    amplitudes = [(f"t{len(o)}", "".join([*o, *v])) for o, v in zip(*on_amplitudes, strict=True)]
    return [("g", "".join(rng.permutation(on_g))), *amplitudes]


def programs(_: Path | None) -> None:
    example, rng = load_example("ccsd"), np.random.default_rng(0)
    reference = example.reference_in(example.WATER)
    t1, t2 = (t.with_data(rng.normal(size=t.nnz)) for t in example.zero_amplitudes(reference))
    tensors = {"g": reference.g, "t1": t1, "t2": t2}
    arrays = {name: tensor.todense() for name, tensor in tensors.items()}
    occupied, virtual = reference.spaces.values()
    spaces = {"ijklmn": occupied, "abcdef": virtual}

    def dense(term: list[tuple[str, str]]) -> np.ndarray:
        block = arrays["g"][tuple(occupied if index > "f" else virtual for index in term[0][1])]
        subscripts = ",".join(indices for _, indices in term) + "->ijab"
        return opt_einsum.contract(subscripts, block, *(arrays[name] for name, _ in term[1:]))

    def compare(count: int) -> None:
        terms = [cluster_term(rng) for _ in range(count)]
        lines = (" ".join(f"{name}({','.join(indices)})" for name, indices in t) for t in terms)
        text = "r(i,j,a,b) = " + "\n + ".join(lines)
        planning, plan = timed(lambda: ff.plan(text, tensors, spaces=spaces))
        first, result = timed(lambda: plan(tensors))
        peer, expected = timed(lambda: sum(map(dense, terms)))
        assert_same(result, expected)
        run = best_time(lambda: plan(tensors))
        print_row(f"{count:,}", planning, planning / count * 1e3, first, run, peer)

    titles = (
        "Planning, s",
        "ms per term",
        "First run, s",
        "Later runs, s",
        "opt_einsum, uncached, s",
    )
    print_header("Terms", *titles, labels=0)
    for count in (300, 1_000, 3_000):
        compare(count)


def main() -> None:
    parts = {part.__name__: part for part in (small, large, networks, programs)}
    parser = command_line(__doc__, data=True)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    for name in args.only:
        parts[name](args.data)


if __name__ == "__main__":
    main()
