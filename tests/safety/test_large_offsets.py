"""Tensors that store more than 2**31 values. Their arrays are files that are almost all hole.

Each call reads a few rows, on both sides of position 2**31, and is checked against NumPy on
those rows alone.
"""

import tempfile

import numpy as np
import pytest
from forcing import ROUTES, forced_runner
from networks import (
    DTYPES,
    assert_identical,
    assert_matches_einsum,
    dense,
    features,
    random_network,
    random_values,
)
from numpy.testing import assert_array_equal

import fiberfuse as ff
from fiberfuse.formats.pattern import DENSE, Level, Pattern, compressed
from fiberfuse.formats.tensor import wrap

WIDTH = 2**15 + 3
HEIGHT = 2**32 // WIDTH // 7 * 7 + 16
# The third and the fifth hold positions 2**31 and 2**32.
ROWS = np.array([1, 77, 2**31 // WIDTH, 2**31 // WIDTH + 1, 2**32 // WIDTH, HEIGHT - 1])
FEW_ROUTES = ["chosen", "nests", "general leaves", "hashed"]
LIMIT = {"memory_limit": "1GB"}  # so that every machine makes the same plan


def holes(count, dtype):
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=count))


@pytest.fixture(scope="module", params=["bool", "float32"])
def array(request):
    array = holes(HEIGHT * WIDTH, request.param).reshape(HEIGHT, WIDTH)
    array[ROWS] = random_values(np.random.default_rng(0), (len(ROWS), WIDTH), array.dtype)
    return array


def every_other_row(array):
    """The tensor whose row 2 n is the array's row n."""
    level = compressed(np.array([0, HEIGHT]), 2 * np.arange(HEIGHT))
    pattern = Pattern((2 * HEIGHT, WIDTH), (0, 1), (level, DENSE), array.size)
    return wrap(pattern, array.reshape(-1))


def mask(rows, shape):
    columns = [0, 2**31 % WIDTH - 1, 2**31 % WIDTH, 2**32 % WIDTH, WIDTH - 1]
    coords = [np.repeat(rows, len(columns)), np.tile(columns, len(rows))]
    return ff.SparseTensor.from_coo(coords, True, shape)


def twice(expression, operands, route):
    runner, result = forced_runner(expression, operands, {"threads": 2} | LIMIT, **ROUTES[route])
    assert_identical(runner.run(operands)[0], result)
    return result


@pytest.mark.large
@pytest.mark.parametrize("route", FEW_ROUTES)
@pytest.mark.parametrize("kind", ["tensor", "array", "reversed array"])
def test_nests_read_far_values(array, kind, route):
    large, rows = {
        "tensor": (every_other_row(array), 2 * ROWS),
        "array": (array, ROWS),
        "reversed array": (array[::-1], HEIGHT - 1 - ROWS),
    }[kind]
    picked = mask(rows, large.shape)
    found = twice("ij,ij->ij", [large, picked], route)
    i, j = picked.coords
    assert_array_equal(found.coords, picked.coords)
    assert_array_equal(found.data, array[ROWS[[list(rows).index(row) for row in i]], j])

    weights = np.eye(len(rows), dtype=array.dtype) + np.eye(len(rows), k=1, dtype=array.dtype)
    k, n = weights.nonzero()
    mixer = ff.SparseTensor.from_coo([k, rows[n]], weights[k, n], (len(rows), large.shape[0]))
    assert_array_equal(dense(twice("ki,ij->kj", [mixer, large], route)), weights @ array[ROWS])


@pytest.mark.large
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("expression", ["ij->ji", "ij->j", "ij,jk->ik", "ij,ik->jk", "ij,ij->i"])
def test_tapes_read_far_values(array, expression, step):
    """The view's first and last rows lie more than 2**32 values apart."""
    view = array[1 :: (HEIGHT - 2) // 7][::step, :300]
    extents = dict(zip("ijk", (*view.shape, 40), strict=True))
    terms = expression.partition("->")[0].split(",")[1:]
    rng = np.random.default_rng(1)
    operands = [view, *(random_values(rng, [extents[i] for i in t], view.dtype) for t in terms)]
    assert view[0].any() and view[-1].any()
    for route in ("chosen", "blocks"):
        assert_matches_einsum(twice(expression, operands, route), expression, operands)


@pytest.mark.large
def test_public_calls_read_far_values(array):
    tensor, picked = every_other_row(array), mask(ROWS, array.shape)
    expected = array[tuple(picked.coords)]
    spread = mask(2 * ROWS, tensor.shape)
    assert tensor.nnz > 2**32
    assert_array_equal(ff.contract("ij,ij->ij", array, picked, **LIMIT).data, expected)
    assert_array_equal(ff.contract("ij->ij", array, onto=picked, **LIMIT).data, expected)
    assert_array_equal((picked * array).data, expected)
    assert_array_equal([tensor[i, j] for i, j in spread.coords.T], expected)
    assert_array_equal(tensor[-2].todense(), array[-1])


@pytest.mark.large
@pytest.mark.parametrize("route", FEW_ROUTES)
def test_fibers_that_start_far_along(route):
    """Row 0 stands for a full row. Nothing needs its coordinates, so they are never written."""
    rng, filler = np.random.default_rng(0), 2**31 - 40
    rest = (rng.random((9, 50)) < 0.4) * rng.integers(1, 4, (9, 50)).astype(np.float32)
    i, j = rest.nonzero()
    crd, data = holes(filler + len(j), np.int32), holes(filler + len(j), np.float32)
    crd[filler:], data[filler:] = j, rest[i, j]
    pos = np.append(0, filler + np.searchsorted(i, np.arange(10)))
    levels = compressed(np.array([0, 10]), np.arange(10)), compressed(pos, crd)
    tensor = wrap(Pattern((10, filler), (0, 1), levels, len(crd)), data)

    assert tensor[9, j[-1]] == rest[8, j[-1]]
    assert_array_equal(tensor[9, :50].todense(), rest[8])
    rows, columns = np.indices(rest.shape).reshape(2, -1)
    picked = ff.SparseTensor.from_coo([rows + 1, columns], True, tensor.shape)
    found = twice("ij,ij->ij", [tensor, picked], route)
    assert_array_equal(found.coords, [i + 1, j])
    assert_array_equal(found.data, rest[i, j])


def with_wide_positions(x):
    if not isinstance(x, ff.SparseTensor):
        return x
    levels = tuple(
        DENSE if pos is None else Level(pos.astype(np.int64), crd) for pos, crd in x.pattern.levels
    )
    return wrap(Pattern(x.shape, x.mode_order, levels, x.nnz), x.data)


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_reads_int64_positions(route, eager_threads):
    reached = set()
    for seed in range(15):
        rng = np.random.default_rng([seed, list(ROUTES).index(route)])
        expression, operands = random_network(rng, DTYPES[seed % len(DTYPES)])
        wide = [with_wide_positions(x) for x in operands]
        runner, result = forced_runner(expression, wide, {"threads": 2}, **ROUTES[route])
        assert_matches_einsum(result, expression, operands)
        assert_identical(runner.run(wide)[0], result)
        reached |= features(runner)
    assert route in ("chosen", "blocks") or any(name.endswith("leaf") for name in reached)
