"""Small problems spread over huge shapes give the same entries, at the places they moved to."""

import numpy as np
import pytest
from forcing import ROUTES, forced_runner
from networks import (
    DTYPES,
    assert_identical,
    dense,
    features,
    operands_for,
    presence,
    random_network,
)

import fiberfuse as ff

EXTENTS = [2**15 + 1, 2**21 + 1, 2**31 - 1, 2**31, 2**31 + 1, 2**32 + 5, 2**45, 2**63 - 1]


def embedding(rng, extent, huge):
    """Rising coordinates that reach both ends, some of which agree in their low 32 bits."""
    edges = [0, 1, 2**31 - 1, 2**31, 2**32, 2**32 + 1, huge - 2, huge - 1]
    pool = {c for c in edges if c < huge} | set(rng.integers(0, huge, extent).tolist())
    return np.sort(rng.choice(np.array(sorted(pool), np.int64), extent, replace=False))


def check_embedded(rng, expression, operands, policy):
    terms, output = expression.split("->")
    pairs = list(zip(terms.split(","), operands, strict=True))
    small = {i: n for term, x in pairs for i, n in zip(term, x.shape, strict=True)}
    in_arrays = "".join(term for term, x in pairs if isinstance(x, np.ndarray))
    huge = {
        i: n if i in in_arrays or rng.random() < 0.15 else EXTENTS[rng.integers(len(EXTENTS))]
        for i, n in small.items()
    }
    moved = {
        i: np.arange(n) if huge[i] == n else embedding(rng, n, huge[i]) for i, n in small.items()
    }

    def embedded(term, x):
        if isinstance(x, np.ndarray) or not term:
            return x
        coords = [moved[i][row] for i, row in zip(term, x.coords, strict=True)]
        shape = tuple(huge[i] for i in term)
        layout, order = ["csf", "coo"][rng.integers(2)], rng.permutation(len(term))
        return ff.SparseTensor.from_coo(coords, x.data, shape, layout=layout, mode_order=order)

    large = [embedded(term, x) for term, x in pairs]
    runner, result = forced_runner(
        expression, large, {"threads": int(rng.integers(1, 4))}, **policy
    )
    expected = np.einsum(expression, *map(dense, operands))
    assert (result.shape, result.dtype) == (tuple(huge[i] for i in output), expected.dtype)
    if isinstance(result, ff.SparseTensor):
        places = np.nonzero(np.einsum(expression, *map(presence, operands)))
        coords = [moved[i][row] for i, row in zip(output, places, strict=True)]
        np.testing.assert_array_equal(result.coords, coords, err_msg=expression)
        np.testing.assert_array_equal(result.data, expected[places], err_msg=expression)
    else:
        np.testing.assert_array_equal(result, expected, err_msg=expression)
    assert_identical(runner.run(large)[0], result)
    return features(runner)


@pytest.mark.parametrize("route", ROUTES)
def test_random_networks(route, eager_threads):
    reached = set()
    for seed in range(40):
        rng = np.random.default_rng([seed, list(ROUTES).index(route)])
        expression, operands = random_network(rng, DTYPES[seed % len(DTYPES)], largest=5)
        reached |= check_embedded(rng, expression, operands, ROUTES[route])
    assert route in ("chosen", "blocks") or "wide level" in reached


@pytest.mark.parametrize("route", ROUTES)
def test_many_keys_of_several_words(route, eager_threads):
    """Enough of them that hash tables grow and sorting takes several passes."""
    rng, reached = np.random.default_rng(0), set()
    extents = {"a": 3, "b": 9, "c": 11, "d": 13, "e": 4, "s": 6, "t": 5}
    for expression in ["as,sbcd->abcd", "sa,sbcd->dabc", "as,sbcdt,te->aebcd", "as,sbcd,bcde->ae"]:
        densities = [0.4] * (expression.count(",") + 1)
        operands = operands_for(rng, expression, extents, densities)
        reached |= check_embedded(rng, expression, operands, ROUTES[route])
    assert route in ("chosen", "blocks") or "long result key" in reached
    assert route != "hashed" or "long key" in reached
