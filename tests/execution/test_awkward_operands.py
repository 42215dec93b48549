"""Memory that the kernels cannot read as it lies, or must not write."""

import mmap

import numpy as np
import pytest
from forcing import ROUTES, forced_runner
from networks import assert_matches_einsum, operands_for, random_values, scattered

import fiberfuse as ff


def unaligned(array):
    copy = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), offset=1)
    copy[...] = array
    return copy


def big_endian(array):
    return array.astype(array.dtype.newbyteorder(">"))


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def zero_stride(array):
    return np.broadcast_to(array[..., :1], array.shape)


def backwards(array):
    return np.flip(np.flip(array).copy())


def field(array):
    """Aligned for complex values, yet with strides that are no multiple of their size."""
    records = np.zeros(array.shape, [("value", array.dtype), ("other", "f4")])
    records["value"] = array
    return records["value"]


@pytest.mark.parametrize("dtype", ["float64", "complex64", "int32"])
@pytest.mark.parametrize(
    "awkward", [unaligned, big_endian, read_only, zero_stride, backwards, field]
)
def test_values_and_coordinates(awkward, dtype):
    expression, extents = "ijk,jr,kr->ir", {"i": 6, "j": 9, "k": 11, "r": 19}
    rng = np.random.default_rng(0)
    x, b, c = plain = operands_for(rng, expression, extents, (0.2, None, None), dtype)
    coords = x.coords if awkward is zero_stride else awkward(x.coords)
    tensors = [
        ff.SparseTensor.from_coo(coords, awkward(x.data), x.shape),
        x.with_data(awkward(x.data)),
    ]
    for policy in ROUTES.values():
        operands = [tensors[0], awkward(b), awkward(c)]
        runner, first = forced_runner(expression, operands, **policy)
        assert_matches_einsum(first, expression, operands)
        assert_matches_einsum(runner.run(operands)[0], expression, operands)
    # What is remembered of a plain call must not serve the awkward one, nor the other way round.
    for operands in [plain, [tensors[1], awkward(b), c], [x.todense(), b, awkward(c)], plain] * 2:
        assert_matches_einsum(ff.contract(expression, *operands), expression, operands)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_more_entries_than_the_coordinates_dtype_can_count(dtype):
    rng = np.random.default_rng(1)
    array = (random_values(rng, (120, 100, 9), "float64") + 4) * (rng.random((120, 100, 9)) < 0.7)
    coords = np.array(np.nonzero(array), dtype)
    assert coords.shape[1] > 2**16
    x = ff.SparseTensor.from_coo(coords, array[array != 0], array.shape)
    vector = random_values(rng, 100, "float64")
    for route in ("chosen", "blocks", "nests"):
        result = forced_runner("ijk,j->ki", [x, vector], **ROUTES[route])[1]
        np.testing.assert_array_equal(result.todense(), np.einsum("ijk,j->ki", array, vector))


def untouched_zeros(shape, dtype):
    """Pages that are never written take no memory."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    try:
        return np.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), dtype).reshape(shape)
    except OSError:
        pytest.skip(f"this machine lends no {size:,} bytes of addresses")


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("dtype", "rows"), [("float32", 2**27 + 3), ("bool", 2**28 + 3)])
def test_rows_of_an_array_past_2_to_31_values(route, dtype, rows):
    rng = np.random.default_rng(2)
    array, used = untouched_zeros((rows, 16), dtype), np.array([0, 5, rows - 3, rows - 1])
    array[used] = random_values(rng, (4, 16), dtype)
    small = scattered(rng, (3, 4), 9, dtype)
    x = ff.SparseTensor.from_coo([small.coords[0], used[small.coords[1]]], small.data, (3, rows))
    runner, first = forced_runner("ij,jr->ir", [x, array], **ROUTES[route])
    for result in (first, runner.run([x, array])[0]):
        assert_matches_einsum(result, "ij,jr->ir", [small, array[used]])


@pytest.mark.parametrize("route", ROUTES)
def test_a_small_view_with_strides_past_2_to_31(route):
    rng = np.random.default_rng(3)
    view = untouched_zeros((2, 2**31 + 1), "bool")[:, :: 2**28]
    wide = untouched_zeros((33, 2**26 + 1), "float32")[:, :40]
    for array in (view, wide, wide.T, wide[::-1]):
        array[...] = random_values(rng, array.shape, array.dtype)
        other = scattered(rng, (array.shape[1], 30), 200, array.dtype)
        for expression, operands in [
            ("ij,jk->ik", [array, other]),
            ("ij,jk->ki", [array, other.todense()]),
            ("ij,ij->j", [array, array]),
            ("ij->ji", [array]),
        ]:
            result = forced_runner(expression, operands, **ROUTES[route])[1]
            assert_matches_einsum(result, expression, operands)
