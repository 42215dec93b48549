"""Sums of many terms in single precision. One running sum of them would be off by a percent."""

import numpy as np
import pytest
from forcing import ROUTES, forced_runner
from networks import (
    assert_identical,
    assert_matches_einsum,
    dense,
    features,
    nest_steps,
    operands_for,
    random_network,
)

import fiberfuse as ff
from fiberfuse.slicing.joining import added

TERMS = 2**20


def tenths(row_length, dtype):
    rows, columns = np.divmod(np.arange(TERMS), row_length)
    shape = TERMS // row_length, 2 * row_length
    return ff.SparseTensor.from_coo([rows, 2 * columns], np.full(TERMS, 0.1, dtype), shape)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize(
    ("expression", "row_length", "policy", "term"),
    [
        ("S = A(i,j)", 2, ROUTES["nests"], 0.1),
        ("S = A(i,j)", TERMS, ROUTES["nests"], 0.1),
        ("S = A(i,j) A(i,j)", 2, ROUTES["nests"], 0.01),
        ("S = A(i,j) A(i,j)", TERMS, ROUTES["nests"], 0.01),
        ("S = A(i,j) A(i,j)", 2, {"list_limit": 2**22, "blas": False}, 0.01),
        ("S = 3 A(i,j) A(i,j) - 0.1 A(i,j)", 2, {"list_limit": 2**22, "blas": False}, 0.02),
    ],
)
def test_a_million_equal_terms(expression, row_length, policy, term, dtype):
    operands = [tenths(row_length, dtype)]
    runner, total = forced_runner(expression, operands, {"threads": 1}, **policy)
    assert total.dtype == dtype
    np.testing.assert_allclose(dense(total), term * TERMS, rtol=1e-4)
    assert_identical(runner.run(operands)[0], total)


SINGLES = ["float32", "complex64"]
LONG = 30_000  # equal terms, of which one running sum is off by 3 parts in 10,000


def equal_terms(expression, extents, densities, dtype):
    """Tenths in the first operand and ones in the others, on random patterns."""
    operands = operands_for(np.random.default_rng(0), expression, extents, densities, dtype)
    values = [0.1 + 0.1j if dtype == "complex64" else 0.1, *[1] * (len(operands) - 1)]
    return [
        x.with_data(np.full(x.nnz, value, dtype)) if hasattr(x, "nnz") else np.full_like(x, value)
        for x, value in zip(operands, values, strict=True)
    ]


def assert_accurate(result, expression, operands):
    exact = [dense(x).astype(np.result_type(x.dtype, np.float64)) for x in operands]
    assert result.dtype == operands[0].dtype
    np.testing.assert_allclose(
        dense(result), np.einsum(expression, *exact, optimize=True), rtol=1e-4
    )


def is_wide(runner):
    return any(w.wide for step in nest_steps(runner) for w in step.nest.spec.workspaces)


# The expression, its extents, the densities (None for an array), the route, and what it must take.
LONG_SUMS = {
    "flagged": ("ij,jk->ik", (2, LONG, 5), (0.9, 0.9), "flagged", {"SCATTER leaf"}),
    "listed": ("ij,jk->ik", (2, LONG, 5), (0.9, 0.9), "listed", {"LISTED workspace"}),
    "hashed": ("jk,j,j->k", (LONG, 3), (0.8, 0.9, 0.9), "hashed", {"HASHED workspace"}),
    "octets": ("ij,jk->ik", (2, LONG, 11), (0.9, 0.9), "octets", {"OCTETS leaf"}),
    "tiles": ("ji,jk->ik", (LONG, 9, 11), (0.9, 0.9), "tiles", {"NOTE leaf"}),
    "rows": ("ji,jr,jr->ir", (LONG, 3, 9), (0.9, None, None), "fused", {"ROWS leaf"}),
    "sums of rows": (
        "ijk,jr,kr->ir",
        (2, LONG, 9, 32),
        (0.4, None, None),
        "fused",
        {"ROW_SUM leaf"},
    ),
    "dots": ("ij,ir,jr->i", (4, LONG, 32), (0.4, None, None), "fused", {"DOT leaf"}),
    "gathers": ("ijk,j,k->i", (2, LONG, 9), (0.4, None, None), "fused", {"GATHER leaf"}),
    "dots of octets": ("ij,ik,jk->", (170, 170, 40), (0.9, 0.3, 0.3), "octets", {"OCTET_DOT leaf"}),
    "masked octets": ("ij,jk,ik->ik", (2, LONG, 11), (0.9,) * 3, "octets", {"MASKED_OCTETS leaf"}),
    "probes": ("ij,ik,jk->", (170, 170, 40), (0.9, 0.3, 0.3), "fused", {"PROBE leaf"}),
    "three fibers": ("ij,ij,ij->i", (2, 2 * LONG), (0.8,) * 3, "general leaves", set()),
    "a producer": ("ij,jk,kl->il", (2, LONG, 40, 4), (0.4, 0.9, 0.9), "flagged", {"fusion"}),
    "list": ("ji,j->i", (LONG, 3), (0.7, 0.9), "chosen", {"LIST operation"}),
    "blocks": ("ji,jk->ik", (LONG, 3, 2), (0.9, 0.9), "blocks", {"MATRICES operation"}),
    "small matrices": ("ji,jk->ik", (LONG, 2, 3), (None, None), "chosen", {"MATRICES operation"}),
    "deep matrices": ("ij,jk->ik", (2, 600_000, 3), (None, None), "chosen", set()),
    "row times matrix": ("j,jk->k", (4 * LONG, 5), (None, None), "chosen", set()),
    "strided loops": ("ji,ji->i", (4000, 1100), (None, None), "chosen", {"STRIDED operation"}),
}


@pytest.mark.parametrize("dtype", SINGLES)
@pytest.mark.parametrize("name", LONG_SUMS)
def test_long_sums_in_each_kernel(name, dtype):
    expression, extents, densities, route, wanted = LONG_SUMS[name]
    labels = dict.fromkeys(filter(str.isalpha, expression))
    operands = equal_terms(expression, dict(zip(labels, extents, strict=True)), densities, dtype)
    runner, first = forced_runner(expression, operands, {"threads": 1}, **ROUTES[route])
    assert features(runner) >= wanted
    assert is_wide(runner) == bool(nest_steps(runner))
    assert_accurate(first, expression, operands)
    assert_identical(runner.run(operands)[0], first)


def banded(hub):
    """Rows of two entries and, with a `hub`, one more in the first column."""
    rows = np.tile(np.arange(LONG), 2 + hub)
    columns = np.concatenate([1 + rows[:LONG], 2 + rows[:LONG], *[np.zeros(LONG, int)] * hub])
    tenth = np.full(len(rows), 0.1, "float32")
    return ff.SparseTensor.from_coo([rows, columns], tenth, (LONG, LONG + 2))


@pytest.mark.parametrize("route", ROUTES)
def test_one_hub_among_short_sums(route):
    operands = [banded(hub=True), np.ones(LONG, "float32")]
    runner, first = forced_runner("ij,i->j", operands, {"threads": 2}, **ROUTES[route])
    np.testing.assert_allclose(first.data, 0.1 * np.bincount(operands[0].coords[1]), rtol=1e-4)
    assert_identical(runner.run(operands)[0], first)


@pytest.mark.parametrize("expression", ["ij,i->j", "ij,j->i", "ij,ik->jk", "ij,kj->ik"])
def test_short_sums_in_long_modes_stay_in_single_precision(expression):
    matrix = banded(hub=False)
    other = matrix if "k" in expression else np.ones(matrix.shape["j->" in expression], "float32")
    runner, _ = forced_runner(expression, [matrix, other], **ROUTES["nests"])
    assert nest_steps(runner)
    assert not is_wide(runner)


@pytest.mark.parametrize("route", ROUTES)
def test_wide_workspaces_in_random_networks(route, monkeypatch, eager_threads):
    """Every workspace that takes a sum is made wide, and whole numbers must come out exactly."""
    monkeypatch.setattr("fiberfuse.methods.nest.long_sums.LONGEST_RUN", 1)
    rng, wide = np.random.default_rng(1), 0
    for number in range(40):
        expression, operands = random_network(rng, SINGLES[number % 2])
        runner, first = forced_runner(expression, operands, {"threads": 2}, **ROUTES[route])
        assert_matches_einsum(first, expression, operands)
        assert_identical(runner.run(operands)[0], first)
        wide += is_wide(runner)
    assert wide or ROUTES[route].get("pairwise", True)


@pytest.mark.parametrize("dtype", SINGLES)
@pytest.mark.parametrize("longest", [1024, 3])
def test_a_sum_of_many_short_terms(longest, dtype, monkeypatch):
    """Their products would all go straight to the one total. Runs of 3 take several levels."""
    monkeypatch.setattr("fiberfuse.recording.long_sums.LONGEST_RUN", longest)
    count, coords = 60, [np.repeat(np.arange(900), 2), np.tile([0, 2], 900)]
    matrix = ff.SparseTensor.from_coo(coords, np.full(1800, 0.1, dtype), (901, 3))
    ones = ff.SparseTensor.from_coo([np.arange(900)], np.ones(900, dtype), (901,))
    expression = "X(j) = " + " + ".join(f"A{n}(i,j) v{n}(i)" for n in range(count))
    operands = [x.copy() for _ in range(count) for x in (matrix, ones)]
    runner, total = forced_runner(expression, operands)
    assert "LIST operation" in features(runner)
    np.testing.assert_allclose(total.data, [90 * count] * 2, rtol=1e-4)
    assert_identical(runner.run(operands)[0], total)


@pytest.mark.parametrize("dtype", SINGLES)
@pytest.mark.parametrize("length", [2000, LONG])
def test_a_batch_in_lanes(length, dtype):
    operands = equal_terms("ji,j->i", {"j": length, "i": 2}, (0.8, 0.9), dtype)
    frozen = ff.freeze("ji,j->i", *operands)
    batch = frozen(*(np.tile(x.data, (9, 1)) for x in operands))
    exact = np.einsum("ji,j->i", *(dense(x).astype(complex) for x in operands))
    np.testing.assert_allclose(batch, [exact] * 9, rtol=1e-6)


@pytest.mark.parametrize("dtype", SINGLES)
@pytest.mark.parametrize("sparse", [False, True])
def test_the_partial_sums_of_many_slices(sparse, dtype):
    tenth = np.array([0.1, 0], dtype)
    partial = ff.SparseTensor.from_dense(tenth) if sparse else tenth
    total = added([partial] * 12_000, 2**30)
    assert total.dtype == dtype
    np.testing.assert_allclose(dense(total), [1200, 0], rtol=2e-5)
