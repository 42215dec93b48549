"""Estimates and bounds of nonzeros, against counts that SciPy or NumPy make."""

from collections import Counter

import numpy as np
import pytest
import scipy.sparse
from networks import presence, random_network

import fiberfuse as ff
from fiberfuse.estimation.bounds import nnz_bounds
from fiberfuse.estimation.networks import Network, Samples
from fiberfuse.estimation.trees import TreeLeaf
from fiberfuse.operands import statistics_of
from fiberfuse.planning.search.strategy import find_trees, refined

N, NNZ = 3000, 20_000


def uniform(rng):
    return rng.integers(0, N, (2, NNZ))


def skewed(rng):
    return (rng.random((2, NNZ)) ** 4 * N).astype(int)


def blocked(rng):
    return rng.integers(0, N // 20, NNZ) * 20 + rng.integers(0, 20, (2, NNZ))


def shuffled_blocks(rng):
    return np.random.default_rng(0).permutation(N)[blocked(rng)]


def banded(rng):
    return (rng.integers(0, N, NNZ) + rng.integers(0, 8, (2, NNZ))) % N


PATTERNS = [uniform, skewed, blocked, shuffled_blocks, banded]
PRODUCTS = {
    "ij,jk->ik": lambda a, b, c: a @ b,
    "ji,jk->ik": lambda a, b, c: a.T @ b,
    "ij,ij->ij": lambda a, b, c: a * (a + b),
    "ij,jk,kl->il": lambda a, b, c: a @ b @ c,
    "ij,jk,ik->ik": lambda a, b, c: (a @ b) * c,
}


def estimated(expression, operands):
    """The network and its tree, with the estimates that a report shows."""
    terms, output = expression.split("->")
    leaves = [
        TreeLeaf(number, statistics_of(x), tuple(term))
        for number, (term, x) in enumerate(zip(terms.split(","), operands, strict=True))
    ]
    network = Network(leaves, tuple(output), Samples())
    return network, refined(network, find_trees(network, None)[0], fully=True)


@pytest.mark.parametrize("expression", PRODUCTS)
@pytest.mark.parametrize("pattern", PATTERNS)
def test_estimates_are_within_half_again_and_bounds_hold(pattern, expression):
    rng = np.random.default_rng(1)
    a, b, c = (scipy.sparse.csr_array((np.ones(NNZ), pattern(rng)), (N, N)) for _ in range(3))
    nnz = PRODUCTS[expression](a, b, c).nnz
    matrices = [a, a + b] if expression == "ij,ij->ij" else [a, b, c][: expression.count(",") + 1]
    tensors = [ff.SparseTensor.from_coo(m.nonzero(), m.data, m.shape) for m in matrices]
    network, tree = estimated(expression, tensors)
    assert nnz / 1.5 <= tree.size.nnz <= nnz * 1.5
    assert nnz_bounds(network, tree)[tree] >= nnz


def test_bounds_hold_at_every_node_of_random_networks():
    checked = 0
    for seed in range(300):
        expression, operands = random_network(np.random.default_rng(seed), most_indices=5)
        terms = expression.partition("->")[0].split(",")
        if any(len(set(term)) < len(term) for term in terms):
            continue  # diagonals are taken before a network is made
        network, tree = estimated(expression, operands)
        for node, bound in nnz_bounds(network, tree).items():
            below = [n for n in range(len(terms)) if node.members >> n & 1]
            part = ",".join(terms[n] for n in below) + "->" + "".join(node.indices)
            nnz = np.einsum(part, *(presence(operands[n]) for n in below)).sum()
            assert bound >= nnz, (seed, part)
            checked += 1
    assert checked > 1000


@pytest.mark.parametrize("sizes", [(20_000, 30_000), (3000, 300_000)])
@pytest.mark.parametrize("extent", [10**6, 2**45])
def test_a_quick_estimate_sees_hubs_in_a_mode_too_long_to_count(extent, sizes):
    rng, tensors = np.random.default_rng(2), []
    names = rng.integers(0, extent, 10**6)
    for nnz in sizes:
        shared = names[(rng.random(nnz) ** 6 * len(names)).astype(int)]
        tensors.append(ff.SparseTensor.from_coo([range(nnz), shared], 1.0, (nnz, extent)))
    left, right = (Counter(tensor.coords[1].tolist()) for tensor in tensors)
    pairs = sum(count * right[coordinate] for coordinate, count in left.items())
    leaves = [TreeLeaf(n, statistics_of(x), ("ik"[n], "j")) for n, x in enumerate(tensors)]
    tree = Network(leaves, ("i", "k"), Samples()).tree_of(((0, 1),))
    assert pairs / 1.5 <= tree.multiplies <= pairs * 1.5
