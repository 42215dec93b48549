"""Random networks in every layout and dtype, on every route, against `numpy.einsum`."""

import numpy as np
import pytest
from forcing import ROUTES, forced_runner
from networks import DTYPES, assert_matches_einsum, features, random_network, random_values

import fiberfuse as ff

# What each route must have gone through, or its test would show nothing.
REACHED = {
    "chosen": {"LIST operation", "BOX_PRODUCT operation", "MOVE operation"},
    "no lists": {"BOX_PRODUCT operation", "shared nest"},
    "blocks": {"MATRICES operation"},
    "unfused": {"CELL workspace", "intersection", "table"},
    "nests": {"GENERAL leaf", "GATHER leaf", "shared nest"},
    "fused": {"fusion", "GATHER leaf", "ROWS leaf"},
    "general leaves": {"fusion", "GENERAL leaf", "intersection"},
    "tiles": {"fusion", "FLAGGED workspace"},
    "octets": {"fusion", "OCTETS leaf"},
    "flagged": {"fusion", "FLAGGED workspace"},
    "listed": {"fusion", "LISTED workspace", "SCATTER leaf"},
    "hashed": {"fusion", "HASHED workspace"},
    "ordered": {"fusion", "ORDERED workspace"},
}


def seeded_network(rng):
    dtype = DTYPES[rng.integers(len(DTYPES))]
    most_indices, largest = [(6, 6), (7, 4), (4, 12)][rng.integers(3)]
    return random_network(rng, dtype, most_indices=most_indices, largest=largest)


def with_new_values(rng, operands):
    return [
        x.with_data(random_values(rng, x.nnz, x.dtype)) if isinstance(x, ff.SparseTensor) else x
        for x in operands
    ]


@pytest.mark.parametrize("route", ROUTES)
def test_first_and_later_runs(route, eager_threads):
    reached = set()
    for seed in range(100):
        rng = np.random.default_rng([seed, list(ROUTES).index(route)])
        expression, operands = seeded_network(rng)
        options = {"threads": int(rng.integers(1, 4))}
        runner, first = forced_runner(expression, operands, options, **ROUTES[route])
        assert_matches_einsum(first, expression, operands)
        operands = with_new_values(rng, operands)
        assert_matches_einsum(runner.run(operands)[0], expression, operands)
        reached |= features(runner)
    assert reached >= REACHED[route]
    assert route != "unfused" or "fusion" not in reached


def test_contract_reads_values_afresh_and_changes_no_operand():
    for seed in range(200):
        rng = np.random.default_rng(seed)
        expression, operands = seeded_network(rng)
        values = [x.data if isinstance(x, ff.SparseTensor) else x for x in operands]
        for _ in range(3):
            before = [array.copy() for array in values]
            result = ff.contract(expression, *operands)
            assert_matches_einsum(result, expression, operands)
            if result.shape:
                (result.data if isinstance(result, ff.SparseTensor) else result)[...] = 1
            for array, copy in zip(values, before, strict=True):
                np.testing.assert_array_equal(array, copy)
                if array.flags.writeable:
                    array[...] = random_values(rng, array.shape, array.dtype)
