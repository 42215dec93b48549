"""Trees follow nonzero counts, and the search copes with thousands of operands."""

import functools
import math
import operator

import numpy as np
import pytest
import scipy.sparse
from forcing import forced_runner
from networks import random_values, scattered

import fiberfuse as ff


def symbol(number):
    return chr(0x4E00 + number)


@pytest.mark.parametrize("length", [4, 9])
@pytest.mark.parametrize("place", ["first", "middle", "last"])
def test_a_lopsided_chain_grows_from_its_thin_factor(length, place):
    rng, n = np.random.default_rng(0), 20_000
    thin = {"first": 0, "middle": length // 2, "last": length - 1}[place]
    fill = 6 if length == 4 else 2
    operands = [scattered(rng, (n, n), 10 if k == thin else fill * n) for k in range(length)]
    terms = [symbol(k) + symbol(k + 1) for k in range(length)]
    runner, result = forced_runner(",".join(terms) + f"->{symbol(0)}{symbol(length)}", operands)
    (pairs,) = runner.trees
    assert thin in pairs[0]
    assert all(max(pair) >= length for pair in pairs[1:])
    matrices = [scipy.sparse.csr_array((x.data, tuple(x.coords)), x.shape) for x in operands]
    right = functools.reduce(operator.matmul, matrices[thin:])
    expected = functools.reduce(lambda done, m: m @ done, matrices[:thin][::-1], right)
    found = scipy.sparse.csr_array((result.data, tuple(result.coords)), result.shape)
    assert (found != expected).nnz == 0


def test_a_chain_of_2000_permutations():
    rng, n, count = np.random.default_rng(1), 12, 2000
    permutations = [rng.permutation(n) for _ in range(count)]
    operands = [ff.SparseTensor.from_coo([range(n), p], np.ones(n), (n, n)) for p in permutations]
    order = rng.permutation(count).tolist()
    expression = ",".join(symbol(k) + symbol(k + 1) for k in order)
    result = ff.contract(f"{expression}->{symbol(0)}{symbol(count)}", *(operands[k] for k in order))
    expected = functools.reduce(lambda done, p: p[done], permutations)
    np.testing.assert_array_equal(result.coords, [range(n), expected])
    np.testing.assert_array_equal(result.data, 1)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_star_of_2000_operands_that_share_one_index(sparse):
    rng, count = np.random.default_rng(2), 2000
    arrays = random_values(rng, (count, 5, 3), "int64") * 2
    arrays[:, :, 0] += 1  # odd sums keep the wrapped product from reaching 0
    arrays[:, :, 1] *= rng.random((count, 5)) < 0.5
    operands = map(ff.SparseTensor.from_dense, arrays) if sparse else arrays
    expression = ",".join("s" + symbol(k) for k in range(count)) + "->s"
    result = ff.contract(expression, *operands, format="dense")
    np.testing.assert_array_equal(result, arrays.sum(axis=2).prod(axis=0))


@pytest.mark.parametrize("sparse", [False, True])
def test_independent_sets_of_a_grid_of_2000_edges(sparse):
    width, height = 6, 183
    cells = np.arange(width * height).reshape(height, width)
    edges = [
        *zip(cells[:, :-1].flat, cells[:, 1:].flat, strict=True),
        *zip(cells[:-1].flat, cells[1:].flat, strict=True),
    ]
    assert len(edges) >= 2000
    apart = np.array([[1.0, 1.0], [1.0, 0.0]])
    operand = ff.SparseTensor.from_dense(apart) if sparse else apart
    expression = ",".join(symbol(u) + symbol(v) for u, v in edges) + "->"
    count = ff.contract(expression, *[operand] * len(edges))
    rows = [row for row in range(2**width) if not row & row >> 1]
    ways = dict.fromkeys(rows, 1)
    for _ in range(height - 1):
        ways = {row: sum(n for above, n in ways.items() if not above & row) for row in rows}
    assert math.isclose(count, sum(ways.values()), rel_tol=1e-10)


def test_the_same_patterns_give_the_same_tree():
    trees = set()
    for _ in range(2):
        rng = np.random.default_rng(3)
        ring = [scattered(rng, (300, 300), int(nnz)) for nnz in rng.integers(300, 1200, 12)]
        expression = ",".join(symbol(k) + symbol((k + 1) % 12) for k in range(12)) + "->"
        trees.add(forced_runner(expression, ring)[0].trees)
    assert len(trees) == 1
