"""A small sparse table against the many rows of arrays, with the rows side by side."""

from unittest import mock

import numpy as np
import pytest
from forcing import forced

import fiberfuse as ff
from fiberfuse.estimation import costs

EXTENTS = {"z": 301, "y": 3, "i": 5, "j": 4, "k": 6, "l": 3, "u": 2}
TEXTS = [
    "ijk,zi,zj->zk",
    "ijk,iz,jz->zk",
    "ijk,yzi,zyj->yzk",
    "ijk,zui,zj,zu->zuk",
    "ijk,kl,zi,zj,l->zl",
    "ij,zi,zj->z",
    "ijk,zil,zj,zk->kz",
]


@pytest.fixture
def side_by_side():
    with forced("no lists"), mock.patch.object(costs, "LANE_MULTIPLY", -100.0):
        yield


def arrays_for(text, dtype, rng, density=0.3):
    """Those without the batch's index are mostly zeros, and the others lie backwards."""
    arrays = []
    for term in text.partition("->")[0].split(","):
        values = rng.integers(1, 9, [EXTENTS[index] for index in term])
        values = values * (1 + 2j) if "complex" in dtype else values
        if "z" in term:
            arrays.append(values.astype(dtype)[::-1])
        else:
            arrays.append((values * (rng.random(values.shape) < density)).astype(dtype))
    return arrays


def operands_of(arrays):
    return [x if x.size > 200 else ff.SparseTensor.from_dense(x) for x in arrays]


def methods_of(text, operands):
    return {step["method"] for step in ff.plan(text, *operands).report.to_dict()["steps"]}


@pytest.mark.usefixtures("side_by_side")
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "int32", "int64", "bool"])
@pytest.mark.parametrize("text", TEXTS)
def test_against_numpy(text, dtype):
    arrays = arrays_for(text, dtype, np.random.default_rng(0), density=0.5)
    operands, wanted = operands_of(arrays), np.einsum(text, *arrays)
    assert "batch" in methods_of(text, operands)
    for _ in range(3):
        got = ff.contract(text, *operands)
        assert got.dtype == wanted.dtype
        np.testing.assert_array_equal(got.todense(), wanted)


@pytest.mark.usefixtures("side_by_side")
def test_absent_entries_stay_absent():
    table, u, v = arrays_for(TEXTS[0], "float64", np.random.default_rng(0))
    table[..., 2] = table[0] = 0
    wanted = np.einsum(TEXTS[0], table, u, v)
    u[:, 0] = np.nan
    operands = operands_of([table, u, v])
    assert "batch" in methods_of(TEXTS[0], operands)
    got = ff.contract(TEXTS[0], *operands)
    assert got.nnz == np.count_nonzero(wanted)
    np.testing.assert_array_equal(got.todense(), wanted)


def test_a_coupling_table_takes_this_method_and_keeps_its_range():
    rng = np.random.default_rng(0)
    table = (rng.random((12, 12, 12)) < 0.1).astype("f4")
    u, v = rng.random((2, 5000, 12), "f4")
    wanted = np.einsum("ijk,zi,zj->zk", table, u, v)
    t = ff.SparseTensor.from_dense(table)
    assert methods_of("ijk,zi,zj->zk", (t, u, v)) == {"fused", "batch"}
    frozen = ff.freeze("ijk,zi,zj->zk", t, u, v, threads=2)
    for scale in np.float32([1, 2.0**70]):
        got = frozen(t.data / scale, u * scale, v * scale).reshape(wanted.shape)
        np.testing.assert_allclose(got, wanted * scale, rtol=1e-5)
