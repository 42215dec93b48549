"""Trees for dense networks of 100 to 600 tensors, beside cotengra's. It needs cotengra.

Each search sees only shapes and runs on one thread, and cotengra counts the multiplies of all.
Its own search is a `HyperOptimizer` over greedy trees, each with its subtrees reconfigured.
"""

import itertools
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

import cotengra
import networkx
import numpy as np
from timing import command_line, geometric_mean, print_header, print_row

import fiberfuse as ff

Terms = list[tuple[int, ...]]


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


def torus(side: int) -> networkx.Graph:
    return networkx.grid_graph((side, side), periodic=True)


def searched(
    optimizer: Callable[..., Any], terms: Terms, extents: tuple[int, ...]
) -> tuple[float, float]:
    """The multiplies of the optimizer's tree, and the processor's seconds for finding it."""
    inputs = [tuple(cotengra.get_symbol(int(index)) for index in term) for term in terms]
    sizes = dict(zip(dict.fromkeys(itertools.chain(*inputs)), itertools.cycle(extents)))
    start = time.process_time()
    path = optimizer(inputs, (), sizes)
    seconds = time.process_time() - start
    tree = cotengra.ContractionTree.from_path(inputs, (), sizes, path=path)
    return float(tree.contraction_cost()), seconds


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="the networks' names")
    parser.add_argument("--effort", default="auto", choices=("auto", "auto-hq"))
    parser.add_argument("--repeats", type=int, default=8, help="the trees that cotengra tries")
    options = parser.parse_args()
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
    print(f"\ngeometric mean {geometric_mean(ratios):.2f}; least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
