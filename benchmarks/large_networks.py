"""Dense networks of 100 to 600 tensors, beside cotengra, which it needs: trees, then whole calls.

For the trees, each search sees only shapes and runs on one thread, and cotengra counts the
multiplies of all. Its own search is a `HyperOptimizer` over greedy trees, each with its subtrees
reconfigured. A whole call searches and contracts once, on all threads. There cotengra has the best
time of three efforts of its `RandomGreedyOptimizer`, which is far quicker with cotengrust.
"""

import argparse
import itertools
import math
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cotengra
import networkx
import numpy as np
from timing import command_line, geometric_mean, print_header, print_row, timed

import fiberfuse as ff

Terms = list[tuple[int, ...]]
Inputs = list[tuple[str, ...]]

MOST_MULTIPLIES = 3e10  # of a tree of cotengra's that is worth running


def bonds_of(graph: networkx.Graph) -> Terms:
    """A tensor on each vertex, and an index on each edge."""
    return [
        tuple(bonds) for bonds in map(np.flatnonzero, networkx.incidence_matrix(graph).toarray())
    ]


def clauses(variables: int, count: int) -> Terms:
    rng = np.random.default_rng(0)
    return [tuple(rng.choice(variables, 3, replace=False)) for _ in range(count)]


def gates(qubits: int, layers: int) -> Terms:
    """One amplitude of a circuit whose gates join random pairs."""
    rng, wires = np.random.default_rng(0), list(range(qubits))
    terms: Terms = [(wire,) for wire in wires]
    fresh = itertools.count(qubits)
    for _ in range(layers):
        for one, other in rng.permutation(qubits).reshape(-1, 2):
            terms.append((wires[one], wires[other], next(fresh), next(fresh)))
            wires[one], wires[other] = terms[-1][2:]
    return terms + [(wire,) for wire in wires]


def networks() -> Iterator[tuple[str, Terms, tuple[int, ...]]]:
    """With the extents that the indices take in turn."""
    yield "3-regular graph", bonds_of(networkx.random_regular_graph(3, 220, 7)), (2,)
    yield "5-regular graph", bonds_of(networkx.random_regular_graph(5, 100, 7)), (2,)
    yield "mixed extents", bonds_of(networkx.random_regular_graph(3, 120, 7)), (2, 3, 5, 8)
    yield "square lattice", bonds_of(networkx.grid_graph((24, 24))), (2,)
    yield "cubic lattice", bonds_of(networkx.grid_graph((6, 6, 6))), (2,)
    yield "spins on a torus", [*networkx.convert_node_labels_to_integers(torus(12)).edges], (2,)
    yield "3-SAT", clauses(100, 200), (2,)
    yield "random circuit", gates(40, 8), (2,)


def small_networks() -> Iterator[tuple[str, Terms, tuple[int, ...]]]:
    """Those that run in a second or so."""
    yield "ladder", bonds_of(networkx.ladder_graph(150)), (6,)
    yield "3-regular graph", bonds_of(networkx.random_regular_graph(3, 130, 7)), (2,)
    yield "mixed extents", bonds_of(networkx.random_regular_graph(3, 100, 7)), (2, 3, 5)
    yield "square lattice", bonds_of(networkx.grid_graph((13, 13))), (3,)
    yield "spins on a torus", [*networkx.convert_node_labels_to_integers(torus(11)).edges], (2,)
    yield "3-SAT", clauses(70, 110), (2,)
    yield "random circuit", gates(26, 7), (2,)


def torus(side: int) -> networkx.Graph:
    return networkx.grid_graph((side, side), periodic=True)


def labelled(terms: Terms, extents: tuple[int, ...]) -> tuple[Inputs, dict[str, int]]:
    inputs = [tuple(cotengra.get_symbol(int(index)) for index in term) for term in terms]
    return inputs, dict(zip(dict.fromkeys(itertools.chain(*inputs)), itertools.cycle(extents)))


def searched(
    optimizer: Callable[..., Any], terms: Terms, extents: tuple[int, ...]
) -> tuple[float, float]:
    """The multiplies of the optimizer's tree, and the processor's seconds for finding it."""
    inputs, sizes = labelled(terms, extents)
    start = time.process_time()
    path = optimizer(inputs, (), sizes)
    seconds = time.process_time() - start
    tree = cotengra.ContractionTree.from_path(inputs, (), sizes, path=path)
    return float(tree.contraction_cost()), seconds


def compare_trees(options: argparse.Namespace) -> None:
    print_header("Network", "Tensors", "Multiplies", "Search, s", "cotengra", "Search, s", "Ratio")
    ratios = []
    for name, terms, extents in networks():
        if not re.search(options.only, name):
            continue
        peer = cotengra.HyperOptimizer(
            methods=["greedy"],
            max_repeats=options.repeats,
            reconf_opts={},
            optlib="random",
            parallel=False,
        )
        ours, our_seconds = searched(ff.PathOptimizer(options.effort, threads=1), terms, extents)
        theirs, seconds = searched(peer, terms, extents)
        ratios.append(theirs / ours)
        print_row(
            name, len(terms), f"{ours:.1e}", our_seconds, f"{theirs:.1e}", seconds, ratios[-1]
        )
    print_means(ratios)


def by_cotengra(inputs: Inputs, sizes: dict[str, int], arrays: list[Any], repeats: int) -> Any:
    optimizer = cotengra.RandomGreedyOptimizer(max_repeats=repeats, seed=0, parallel=False)
    tree = optimizer.search(inputs, (), sizes)
    tree = tree.subtree_reconfigure() if repeats > 32 else tree
    return tree.contract(arrays) if tree.contraction_cost() < MOST_MULTIPLIES else None


def compare_calls(options: argparse.Namespace) -> None:
    print_header("Network", "Tensors", "Call, ms", "cotengra, ms", "Speed-up")
    ff.contract("ij,jk,kl->", *np.ones((3, 100, 100)))  # loads the engine and BLAS
    rng, ratios = np.random.default_rng(0), []
    for name, terms, extents in small_networks():
        if not re.search(options.only, name):
            continue
        inputs, sizes = labelled(terms, extents)
        arrays = [rng.random([sizes[index] for index in term]) for term in inputs]
        arrays = [array / np.sqrt(array.sum()) for array in arrays]
        text = ",".join(map("".join, inputs)) + "->"
        ours, value = timed(partial(ff.contract, text, *arrays))
        tries = [timed(partial(by_cotengra, inputs, sizes, arrays, n)) for n in (4, 32, 128)]
        finished = [(seconds, found) for seconds, found in tries if found is not None]
        assert all(math.isclose(value, found) for _, found in finished), name
        if not finished:
            print_row(name, len(terms), ours * 1e3, "no tree worth running", "")
            continue
        theirs = min(seconds for seconds, _ in finished)
        ratios.append(theirs / ours)
        print_row(name, len(terms), ours * 1e3, theirs * 1e3, ratios[-1])
    print_means(ratios)


def print_means(ratios: list[float]) -> None:
    if ratios:
        print(f"\ngeometric mean {geometric_mean(ratios):.2f}; least {min(ratios):.2f}")


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="the networks' names")
    parser.add_argument("--effort", default="auto", choices=("auto", "auto-hq"))
    parser.add_argument("--repeats", type=int, default=8, help="the trees that cotengra tries")
    parser.add_argument("--table", choices=("trees", "calls"), help="by default both")
    options = parser.parse_args()
    if options.table != "calls":
        compare_trees(options)
    if options.table != "trees":
        compare_calls(options)


if __name__ == "__main__":
    main()
