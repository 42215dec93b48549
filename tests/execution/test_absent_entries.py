"""NaN or infinity times an absent entry adds nothing, even where zeros pad a matrix for BLAS."""

import numpy as np
import pytest
from forcing import ROUTES, forced_runner
from networks import dense, features, operands_for, presence, random_network

import fiberfuse as ff


def positive(x):
    if isinstance(x, ff.SparseTensor):
        return x.with_data((abs(x.data.real) + 1).astype(x.dtype))
    return np.array(abs(x.real) + 1, x.dtype)


def poisoned(rng, x, poison):
    """A copy with one stored value replaced."""
    values = (x.data if isinstance(x, ff.SparseTensor) else x).copy(
        order="K"
    )  # a runner wants the same strides
    if values.size:
        values.flat[rng.integers(values.size)] = poison
    return x.with_data(values) if isinstance(x, ff.SparseTensor) else values


def expected_result(expression, operands, position, poison):
    """With positive values, a sum is the poison just if one of its stored products has it."""
    arrays = [dense(x) for x in operands]
    masks = [presence(x) * 1.0 for x in operands]
    masks[position] = ~np.isfinite(arrays[position]) * 1.0
    finite = [np.where(np.isfinite(array), array, 0) for array in arrays]
    hit = np.einsum(expression, *masks, optimize=True)
    return np.where(hit, poison, np.einsum(expression, *finite, optimize=True))


def check_poisoning(rng, expression, clean, position, poison, policy):
    """Both when the first run meets the poison and when a later one does."""
    operands = [poisoned(rng, x, poison) if n == position else x for n, x in enumerate(clean)]
    expected = expected_result(expression, operands, position, poison)
    recorded, before = forced_runner(expression, clean, **policy)
    np.testing.assert_array_equal(dense(recorded.run(operands)[0]), expected, err_msg=expression)
    np.testing.assert_array_equal(dense(recorded.run(clean)[0]), dense(before), err_msg=expression)
    runner, first = forced_runner(expression, operands, **policy)
    np.testing.assert_array_equal(dense(first), expected, err_msg=expression)
    np.testing.assert_array_equal(dense(runner.run(clean)[0]), dense(before), err_msg=expression)
    return features(recorded)


@pytest.mark.parametrize("route", ROUTES)
def test_random_networks(route):
    for seed in range(20):
        rng = np.random.default_rng([seed, list(ROUTES).index(route)])
        expression, operands = random_network(rng, most_operands=4, most_indices=5)
        clean = [positive(x) for x in operands]
        position, poison = rng.integers(len(clean)), [np.nan, np.inf][seed % 2]
        check_poisoning(rng, expression, clean, position, poison, ROUTES[route])


@pytest.mark.parametrize(
    ("dtype", "poison"), [("float64", np.inf), ("float32", np.nan), ("complex128", np.nan)]
)
@pytest.mark.parametrize(
    ("expression", "densities", "route", "padded"),
    [
        ("ij,jk->ik", (0.7, 0.7), "blocks", "MATRICES operation"),
        ("ij,jk->ik", (0.7, None), "blocks", "MATRICES operation"),
        ("bij,ik,jl->bkl", (0.7, 0.7, 0.7), "tiles", "tile"),
        ("bij,ik,jl->bkl", (0.7, 0.7, 0.7), "octets", "OCTETS leaf"),
        ("ij,jk,ik->i", (0.1, 0.1, 0.1), "fused", "PROBE leaf"),
    ],
)
def test_routes_that_pad(expression, densities, route, padded, dtype, poison):
    rng = np.random.default_rng(0)
    extents = {"b": 2, "i": 33, "j": 35, "k": 37, "l": 39}
    clean = [positive(x) for x in operands_for(rng, expression, extents, densities, dtype)]
    for position in range(len(clean)):
        assert padded in check_poisoning(rng, expression, clean, position, poison, ROUTES[route])


@pytest.mark.parametrize("route", ROUTES)
def test_a_stored_zero_is_not_absent(route):
    a = ff.SparseTensor.from_coo([[0, 1], [0, 1]], [0.0, 2.0], (3, 2))
    result = forced_runner("ij,j->i", [a, np.array([np.inf, 3.0])], **ROUTES[route])[1]
    np.testing.assert_array_equal(result.todense(), [np.nan, 6, 0])
