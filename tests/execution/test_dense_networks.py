"""Products of many arrays, which are recorded straight from their trees."""

from unittest import mock

import networkx
import numpy as np
import opt_einsum
import pytest
from traced import with_peak

import fiberfuse as ff
from fiberfuse import preparation


def network(rng, dtype):
    """With diagonals, lone indices, scalars, modes that broadcast, and arrays of any strides."""
    extents = dict(zip("abcdefg", rng.choice([1, 2, 3, 4, 9], 7), strict=True))
    terms = ["".join(rng.choice([*extents], rng.integers(4))) for _ in range(rng.integers(7, 11))]
    arrays = []
    for term in terms:
        own = {index: extents[index] if rng.random() < 0.9 else 1 for index in term}
        values = rng.integers(1, 4, [2 * own[index] for index in term][::-1]).astype(dtype).T
        cuts = [slice(None, None, rng.choice([2, -2])) for _ in term]
        arrays.append(values[(*cuts, ...)] if rng.random() < 0.5 else values[(*cuts, ...)].copy())
    output = [index for index in extents if index in "".join(terms) and rng.random() < 0.4]
    return f"{','.join(terms)}->{''.join(rng.permutation(output))}", arrays


@pytest.mark.parametrize("dtype", ["float64", "complex64", "int16", "int64", "bool"])
def test_against_numpy_without_a_plan(dtype):
    rng = np.random.default_rng([*dtype.encode()])
    for _ in range(25):
        text, arrays = network(rng, dtype)
        wanted = np.einsum(text, *arrays, optimize=False)
        with mock.patch.object(preparation, "_planner", side_effect=AssertionError):
            first, later = ff.contract(text, *arrays), ff.contract(text, *arrays)
        assert first.dtype == wanted.dtype
        np.testing.assert_allclose(first, wanted, rtol=1e-3 if dtype == "complex64" else 0)
        np.testing.assert_array_equal(first, later)
        np.testing.assert_array_equal(ff.plan(text, *arrays)(*arrays), first)


def test_one_that_does_not_fit_is_planned_and_sliced():
    rng = np.random.default_rng(0)
    text, arrays = "ab,ac,ad,bc,bd,cd,a,b->", [*rng.random((6, 70, 70)), *rng.random((2, 70))]
    assert ff.plan(text, *arrays, memory_limit="2MB").report.peak_bytes < 2e6
    got = ff.contract(text, *arrays, memory_limit="2MB")
    np.testing.assert_allclose(got, np.einsum(text, *arrays))


@pytest.mark.parametrize("bond", [2, 12])
def test_a_chain_whose_steps_are_alike_but_for_their_strides(bond):
    rng, arguments, wanted = np.random.default_rng(bond), [], np.eye(bond)
    for site in range(30):
        upper, lower = rng.random((2, bond, 3, bond)) / bond
        upper = np.asfortranarray(upper) if site % 3 else upper
        arguments += [upper, [("u", site), site, ("u", site + 1)]]
        arguments += [lower.T, [("l", site + 1), site, ("l", site) if site else ("u", 0)]]
        wanted = np.einsum("ab,asc,bsd->cd", wanted, upper, lower)
    arguments = [[*map(str, x)] if isinstance(x, list) else x for x in arguments]
    np.testing.assert_allclose(ff.contract(*arguments, [str(("u", 30)), str(("l", 30))]), wanted)


def lattice(side, bond):
    graph, rng = networkx.grid_2d_graph(side, side), np.random.default_rng(0)
    symbol = {frozenset(edge): opt_einsum.get_symbol(n) for n, edge in enumerate(graph.edges)}
    terms = ["".join([symbol[frozenset((v, w))] for w in graph[v]]) for v in graph]
    return ",".join(terms) + "->", [rng.random((bond,) * len(term)) for term in terms]


def test_a_thorough_search_needs_no_plan_either():
    text, arrays = lattice(4, 3)
    with mock.patch.object(preparation, "_planner", side_effect=AssertionError):
        got = ff.contract(text, *arrays, optimize="auto-hq")
    np.testing.assert_allclose(got, opt_einsum.contract(text, *arrays, optimize="greedy"))


def test_slices_are_not_planned_one_by_one_and_stay_within_the_limit():
    text, arrays = lattice(5, 9)
    wanted = ff.contract(text, *arrays)
    plan = ff.plan(text, *arrays, memory_limit="4MB")
    assert plan.report.to_dict()["slices"]["count"] > 2
    with mock.patch.object(preparation, "_planner", wraps=preparation._planner) as planner:
        np.testing.assert_allclose(plan(*arrays), wanted)
    assert planner.call_count == 1
    assert with_peak(lambda: plan(*arrays))[1] < 4e6
