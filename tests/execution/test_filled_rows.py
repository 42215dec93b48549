"""Factors that lack only some rows run as arrays, with the entries and values that they had."""

import numpy as np
import pytest
from forcing import ROUTES, forced_runner
from networks import (
    assert_identical,
    assert_matches_einsum,
    dense,
    features,
    operands_for,
    random_values,
)

import fiberfuse as ff

EXTENTS = {"h": 3, "i": 300, "j": 90, "r": 5, "s": 2}


def with_gaps(rng, term, dtype="float64"):
    """Complete rows for about half of the coordinates of `j`."""
    shape, axis = [EXTENTS[index] for index in term], term.index("j")
    coords = np.indices(shape).reshape(len(shape), -1)
    coords = coords[:, (rng.random(EXTENTS["j"]) < 0.5)[coords[axis]]]
    values, order = random_values(rng, coords.shape[1], dtype), np.roll(range(len(term)), -axis)
    return ff.SparseTensor.from_coo(coords, values, shape, mode_order=order)


@pytest.mark.parametrize("dtype", ["float64", "complex64", "bool"])
@pytest.mark.parametrize(
    "expression",
    ["ij,j->i", "ij,j->ij", "ij,jr->ir", "ij,rj->ri", "hij,jrs->hirs", "rij,jr->i", "ij,jr->ijr"],
)
def test_results_keep_their_exact_pattern(expression, dtype, eager_threads):
    rng, (first, second) = np.random.default_rng(0), expression.partition("->")[0].split(",")
    operands = [*operands_for(rng, first, EXTENTS, [0.02], dtype), with_gaps(rng, second, dtype)]
    runner, result = forced_runner(expression, operands, {"threads": 2}, **ROUTES["no lists"])
    assert not features(runner) & {"PROBE leaf", "intersection"}
    assert_matches_einsum(result, expression, operands)
    assert_identical(runner.run(operands)[0], result)


def test_nan_meets_no_absent_row():
    rng = np.random.default_rng(1)
    (a,), x = operands_for(rng, "ij", EXTENTS, [0.05]), with_gaps(rng, "jr")
    expected = dense(a) @ dense(x)
    a.data[~np.isin(a.coords[1], x.coords[0])] = np.nan
    runner, result = forced_runner("ij,jr->ir", [a, x], **ROUTES["no lists"])
    assert "ROW_SUM leaf" in features(runner)
    np.testing.assert_array_equal(dense(result), expected)


def test_a_partner_that_meets_no_row():
    a = ff.SparseTensor.from_coo([range(300), [1] * 300], 1.0, (300, 4))
    x = ff.SparseTensor.from_coo([[0, 2]], 1.0, (4,))
    assert forced_runner("ij,j->i", [a, x], **ROUTES["no lists"])[1].nnz == 0
