"""Time the tree that the planner chooses against every other tree, on networks of 3 to 6 operands.

Usage: python benchmarks/trees.py [--quick]. Times are those of repeated calls. A tree is skipped,
and counted, if its estimated work is hopeless beside the least; --quick also skips all but the
few trees with the least.
"""

import argparse
import itertools
import math
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import fiberfuse as ff
from fiberfuse.estimation.networks import Network, Samples
from fiberfuse.estimation.statistics import PatternStatistics, dense_statistics
from fiberfuse.estimation.trees import Pairs, TreeLeaf
from fiberfuse.planning.search.paths import path_of
from fiberfuse.planning.search.strategy import refined

HOPELESS = 50
QUICK_TREES = 6

rng = np.random.default_rng(0)


def tensor(coords: Any, shape: tuple[int, ...]) -> ff.SparseTensor:
    return ff.SparseTensor.from_coo(coords, rng.uniform(0.5, 1.5, np.shape(coords)[1]), shape)


def even(nnz: int, *shape: int) -> ff.SparseTensor:
    return tensor([rng.integers(0, extent, nnz) for extent in shape], shape)


def skewed(nnz: int, *shape: int) -> ff.SparseTensor:
    return tensor([(extent * rng.random(nnz) ** 2.5).astype(int) for extent in shape], shape)


def banded(nnz: int, *shape: int) -> ff.SparseTensor:
    centres = rng.random(nnz)
    return tensor([(n * centres + rng.normal(0, 6, nnz)).astype(int) % n for n in shape], shape)


def blocked(*shape: int) -> ff.SparseTensor:
    """Full wherever a label of four values is conserved."""
    coords = np.indices(shape).reshape(len(shape), -1)
    return tensor(coords[:, np.bitwise_xor.reduce(coords % 4) == 0], shape)


def dense(*shape: int) -> np.ndarray:
    return rng.uniform(0.5, 1.5, shape)


def networks() -> Iterator[tuple[str, str, list[Any]]]:
    n = 10_000

    def matrices(*counts: int, make: Callable[..., Any] = even) -> list[Any]:
        return [make(nnz, n, n) for nnz in counts]

    yield "chain", "ij,jk,kl->il", matrices(40_000, 40_000, 40_000)
    yield "chain, thin end", "ij,jk,kl->il", matrices(100_000, 100_000, 2000)
    yield "chain, thin start", "ij,jk,kl,lm->im", matrices(500, 80_000, 80_000, 80_000)
    yield "chain, thin middle", "ij,jk,kl,lm,mn->in", matrices(60_000, 60_000, 300, 60_000, 60_000)
    yield "chain of six", "ij,jk,kl,lm,mn,no->io", matrices(*[30_000, 8000] * 3)
    yield "skewed chain", "ij,jk,kl->il", matrices(12_000, 6000, 12_000, make=skewed)
    yield "banded chain", "ij,jk,kl,lm->im", matrices(30_000, 60_000, 20_000, 30_000, make=banded)
    wide = [even(30_000, 300, 20_000), even(30_000, 20_000, 300)]
    yield "rectangular chain", "ij,jk,kl,lm->im", [*wide, even(9000, 300, 20_000), wide[1]]
    yield "chain on a vector", "ij,jk,kl,l->i", [*matrices(300_000, 300_000, 300_000), dense(n)]
    yield "bilinear form", "i,ij,jk,k->", [even(200, n), *matrices(400_000, 400_000), dense(n)]
    yield "chain on a panel", "ij,jk,kr->ir", [*matrices(100_000, 50_000), dense(n, 16)]
    yield "projection", "ia,ij,jb->ab", [dense(n, 8), *matrices(150_000), dense(n, 48)]
    yield (
        "scaled product",
        "i,ij,j,jk->ik",
        [dense(n), *matrices(60_000), even(6000, n), *matrices(90_000)],
    )
    yield "triangles", "ij,jk,ik->", matrices(150_000, 150_000, 150_000)
    yield "skewed triangles", "ij,jk,ik->i", matrices(60_000, 60_000, 60_000, make=skewed)
    yield "lopsided triangles", "ij,jk,ik->", matrices(300_000, 30_000, 100_000, make=banded)
    yield "squares", "ij,jk,kl,li->", matrices(40_000, 40_000, 40_000, 40_000)
    yield (
        "pentagons",
        "ij,jk,kl,lm,mi->",
        matrices(50_000, 20_000, 50_000, 5000, 50_000, make=banded),
    )
    yield "diamonds", "ij,jk,ik,jl,kl->", matrices(*[50_000] * 5, make=banded)
    yield "cliques", "ij,ik,il,jk,jl,kl->", matrices(*[30_000] * 6, make=banded)
    yield "masked product", "ij,jk,ik->ik", matrices(150_000, 150_000, 20_000, make=banded)
    yield "masked chain", "ij,jk,kl,il->il", matrices(60_000, 60_000, 60_000, 3000, make=banded)
    yield (
        "sampled product",
        "ij,ir,jr->ij",
        [even(40_000, 1000, 1000), dense(1000, 32), dense(1000, 32)],
    )
    yield "star", "ij,ik,il,j,k->il", [*matrices(200_000, 100_000, 50_000), dense(n), even(500, n)]
    cube = skewed(100_000, 2000, 300, 1000)
    yield "MTTKRP", "ijk,jr,kr->ir", [cube, dense(300, 16), dense(1000, 16)]
    yield "TTMc", "ijk,jr,ks->irs", [cube, dense(300, 4), dense(1000, 16)]
    yield "Tucker core", "ijk,ia,jb,kc->abc", [cube, dense(2000, 8), dense(300, 4), dense(1000, 12)]
    yield (
        "three vectors",
        "ijk,i,j,k->",
        [skewed(500_000, *cube.shape), dense(2000), even(100, 300), dense(1000)],
    )
    local = [banded(150_000, 600, 200, 200), banded(1200, 200, 60), banded(3000, 200, 200)]
    yield "integrals", "Kuv,ui,vm->Kim", local
    yield "masked integrals", "Kuv,ui,vm,Ki->Kim", [*local, banded(2000, 600, 60)]
    h, t = even(200_000, 64, 64, 64, 64), even(200, 64, 64)
    yield "amplitudes", "ac,bd,ef,cdef->ab", [t, t, even(2000, 64, 64), h]
    yield "open amplitudes", "ac,bd,cdef->abef", [even(150, 64, 64), even(30, 64, 64), h]
    pairs = blocked(12, 12, 32, 32)
    yield "quadratic ladder", "ijef,mnef,mnab->ijab", [pairs, pairs, pairs]
    yield "singles and doubles", "ie,ma,mnef,njfb->ijab", [blocked(12, 32)] * 2 + [pairs, pairs]
    train = [even(4000, 60, 40, 60) for _ in range(2)]
    yield "tensor train", "aib,bjc,aid,dje->ce", [*train, *train]


def all_trees(count: int) -> list[Pairs]:
    found: dict[frozenset[int], Pairs] = {}

    def grow(alive: dict[int, int], pairs: Pairs, subsets: frozenset[int]) -> None:
        if len(alive) == 1:
            found.setdefault(subsets, pairs)
        for one, other in itertools.combinations(alive, 2):
            both = alive[one] | alive[other]
            rest = {node: members for node, members in alive.items() if node not in (one, other)}
            grow(rest | {count + len(pairs): both}, (*pairs, (one, other)), subsets | {both})

    grow({node: 1 << node for node in range(count)}, (), frozenset())
    return list(found.values())


def work_of_trees(expression: str, operands: list[Any]) -> list[tuple[float, Pairs]]:
    """Every tree with its estimated cost, the cheapest first."""
    inputs, output = expression.split("->")
    known = [
        dense_statistics(x.shape) if isinstance(x, np.ndarray) else PatternStatistics(x.pattern)
        for x in operands
    ]
    leaves = [TreeLeaf(n, known[n], tuple(indices)) for n, indices in enumerate(inputs.split(","))]
    network = Network(leaves, tuple(output), Samples())
    trees = all_trees(len(operands))
    refined(network, min(map(network.tree_of, trees), key=lambda tree: tree.cost), fully=True)
    return sorted((network.tree_of(pairs).cost, pairs) for pairs in trees)


def shortest_time(run: Callable[[], Any], seconds: float, rival: float = math.inf) -> float:
    best, end = math.inf, time.perf_counter() + seconds
    for turn in itertools.count():
        start = time.perf_counter()
        run()
        best = min(best, time.perf_counter() - start)
        if (turn >= 2 and time.perf_counter() > end) or (turn and best > 2 * rival):
            break
    return best


def values(result: Any) -> Any:
    return result.data if isinstance(result, ff.SparseTensor) else result


def compare(
    expression: str, operands: list[Any], quick: bool, threads: int | None
) -> tuple[float, float, Any, int, int]:
    """The chosen plan's time, the best time and its path, and how many trees ran and did not."""
    seconds = 0.01 if quick else 0.03
    chosen = ff.plan(expression, *operands, threads=threads)
    expected = values(chosen(*operands))
    ours = shortest_time(lambda: chosen(*operands), seconds)
    trees = work_of_trees(expression, operands)
    hopeful = [pairs for work, pairs in trees if work <= HOPELESS * trees[0][0]]
    best, winner, timed = math.inf, chosen, 0
    for pairs in hopeful[:QUICK_TREES] if quick else hopeful:
        path = path_of(pairs, len(operands))
        other = ff.plan(expression, *operands, optimize=path, threads=threads)
        try:
            np.testing.assert_allclose(values(other(*operands)), expected, rtol=1e-9)
        except MemoryError:
            continue
        spent = shortest_time(lambda other=other: other(*operands), seconds, min(ours, best))
        timed += 1
        if spent < best:
            best, winner = spent, other
        ff.clear_cache()
    # The least of many noisy times is too low, so the two that matter meet again, in turns.
    rounds = [
        [shortest_time(lambda p=p: p(*operands), seconds) for p in (chosen, winner)]
        for _ in range(3)
    ]
    ours, best = np.min(rounds, axis=0)
    ff.clear_cache()
    return (
        ours,
        min(ours, best),
        winner.path if best < ours else chosen.path,
        timed,
        len(trees) - timed,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only the most promising trees")
    parser.add_argument("--only", default="", metavar="REGEX", help="the networks' names")
    parser.add_argument("--threads", type=int, help="by default all cores")
    options = parser.parse_args()
    print("| Network | Expression | Timed | Skipped | Chosen, ms | Best, ms | Ratio | Best path |")
    print("|---|---|--:|--:|--:|--:|--:|---|")
    ratios, all_timed, all_skipped = [], 0, 0
    for name, expression, operands in networks():
        if not re.search(options.only, name):
            continue
        ours, best, path, timed, skipped = compare(
            expression, operands, options.quick, options.threads
        )
        ratios.append((ours / best, name))
        all_timed, all_skipped = all_timed + timed, all_skipped + skipped
        print(
            f"| {name} | `{expression}` | {timed} | {skipped} | {ours * 1e3:.2f} "
            f"| {best * 1e3:.2f} | {ours / best:.2f} | {path} |",
            flush=True,
        )
    mean = math.exp(np.mean([math.log(ratio) for ratio, _ in ratios]))
    print(f"\n{len(ratios)} networks; {all_timed} trees timed and {all_skipped} skipped")
    print("geometric mean {:.2f}; worst {:.2f}, for {}".format(mean, *max(ratios)))


if __name__ == "__main__":
    main()
