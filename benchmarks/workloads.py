"""The nineteen problems of the main table."""

import runpy
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import datasets
import numpy as np
from operands import Coo, Problem, uniform, with_random_values
from opt_einsum import get_symbol

Folder = Path | None
TTTH, OPEN = "ac,bd,ef,cdef->ab", "ac,bd,cdef->abef"


def load_example(name: str) -> SimpleNamespace:
    """What a script in examples/ defines."""
    folder = Path(__file__).parents[1] / "examples"
    sys.path.append(str(folder))  # for the modules that the examples share
    return SimpleNamespace(**runpy.run_path(str(folder / f"{name}.py")))


def _rng() -> np.random.Generator:
    return np.random.default_rng(0)


def amplitudes(subscripts: str, extent: int, nnz_t: int, nnz_h: int, _: Folder = None) -> Problem:
    """One T in every place but the last, which is H's."""
    rng = _rng()
    t, h = uniform(rng, (extent,) * 2, nnz_t), uniform(rng, (extent,) * 4, nnz_h)
    return Problem(subscripts, [*[t] * subscripts.count(","), h])


def pair_states(_: Folder) -> Problem:
    t, h = (with_random_values(_rng(), x.todense()) for x in load_example("batch").pair_patterns())
    return Problem(TTTH, [t, t, t, h])


def ladder(_: Folder) -> Problem:
    """CCSD's particle ladder: 16 occupied and 64 virtual spin orbitals in four irreps."""
    rng = _rng()

    def pair_labels(extent: int) -> np.ndarray:
        irrep, spin = np.divmod(np.arange(extent) % 8, 2)
        return 4 * np.add.outer(spin, spin) + np.bitwise_xor.outer(irrep, irrep)

    masks = [np.equal.outer(pair_labels(extent), pair_labels(64)) for extent in (16, 64)]
    return Problem("ijef,abef->ijab", [with_random_values(rng, mask) for mask in masks])


def with_factors(subscripts: str, rank: int, folder: Folder) -> Problem:
    x, rng = datasets.knowledge_graph(folder), _rng()
    return Problem(subscripts, [x, *(rng.normal(size=(extent, rank)) for extent in x.shape[1:])])


def sddmm(folder: Folder) -> Problem:
    graph, rng = datasets.email_graph(folder), _rng()
    return Problem("ij,ir,jr->ij", [graph, *(rng.normal(size=(n, 32)) for n in graph.shape)])


def lopsided_chain(folder: Folder) -> Problem:
    """All shapes are equal, so only the nonzeros show that the chain must start on the right."""
    graph = datasets.email_graph(folder)
    return Problem("ij,jk,kl,lm->im", [graph, graph, graph, uniform(_rng(), graph.shape, 10)])


def protein_queries(folder: Folder, count: int = 40) -> list[Problem]:
    """Each counts the maps of a labelled graph into the data: a factor per edge and per vertex."""
    graph = datasets.protein_graph(folder)
    labels, queries = datasets.protein_queries(folder, graph, count)

    def having(label: int) -> Coo:
        vertices = np.array(np.nonzero(labels == label))
        return Coo(vertices, np.ones(vertices.size), labels.shape)

    def problem(query: Any) -> Problem:
        scopes = [*query["edges"], *([vertex] for vertex in range(len(query["labels"])))]
        operands = [*[graph] * len(query["edges"]), *map(having, query["labels"])]
        return Problem(_summed(scopes), operands, query["count"])

    return [problem(query) for query in queries]


def model_count(folder: Folder) -> Problem:
    """A dense truth table for each clause of a Boolean formula."""
    clauses, models = datasets.formula(folder)
    scopes, tables = [], []
    for row in clauses.todense():
        scopes.append(np.flatnonzero(row).tolist())
        falsifying = (row[scopes[-1]] < 0).astype(int)
        tables.append(np.ones((2,) * len(falsifying)))
        tables[-1][tuple(falsifying)] = 0
    return Problem(_summed(scopes), tables, models)


def _summed(scopes: list[list[int]]) -> str:
    return ",".join("".join(map(get_symbol, scope)) for scope in scopes) + "->"


def dense_transform(_: Folder) -> Problem:
    rng = _rng()
    integrals, orbitals = rng.normal(size=(48,) * 4), rng.normal(size=(48, 48))
    return Problem("pqrs,pi,qj,rk,sl->ijkl", [integrals, *[orbitals] * 4])


Workloads = dict[str, Callable[[Folder], Problem]]
SMALL: Workloads = {
    "small_th": partial(amplitudes, "cd,abcd->ab", 16, 25, 500),
    "small_tth": partial(amplitudes, "ac,bd,abcd->ab", 16, 25, 500),
    "small_ttth": partial(amplitudes, TTTH, 16, 25, 500),
    "small_open": partial(amplitudes, OPEN, 16, 25, 500),
    "pair_states": pair_states,
}
LARGE: Workloads = {
    "large_ttth": partial(amplitudes, TTTH, 256, 2_000, 2_000_000),
    "large_open": partial(amplitudes, OPEN, 256, 800, 200_000),
    "integrals": lambda folder: Problem("Kuv,ui,vm->Kim", datasets.local_integrals(folder)[:3]),
    "integrals_masked": lambda folder: Problem(
        "Kuv,ui,vm,Ki->Kim", datasets.local_integrals(folder)
    ),
    "ladder": ladder,
    "mttkrp": partial(with_factors, "ijk,jr,kr->ir", 32),
    "ttmc": partial(with_factors, "ijk,jr,ks->irs", 16),
    "spgemm": lambda folder: Problem("ij,jk->ik", [datasets.protein_graph(folder)] * 2),
    "triangles": lambda folder: Problem("ij,jk,ik->", [datasets.email_graph(folder)] * 3),
    "sddmm": sddmm,
    "lopsided_chain": lopsided_chain,
    "protein_query": lambda folder: protein_queries(folder, 1)[0],
}
DENSE: Workloads = {"dense_transform": dense_transform, "model_count": model_count}
WORKLOADS = SMALL | LARGE | DENSE
ON_DATA = {*LARGE, "model_count"} - {"large_ttth", "large_open", "ladder"}


def title(name: str, folder: Folder) -> str:
    return f"{name} (stand-in)" if name in ON_DATA and not folder else name
