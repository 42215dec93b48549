"""Estimates and bounds of nonzeros, against counts that SciPy or NumPy make."""

import numpy as np
import pytest
import scipy.sparse
from networks import presence, random_network

import fiberfuse as ff
from fiberfuse.execution.jobs import statistics_of
from fiberfuse.planning.bounds import nnz_bounds
from fiberfuse.planning.search.strategy import find_trees, refined
from fiberfuse.planning.trees import Network, Samples, TreeLeaf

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
