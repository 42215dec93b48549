"""Arrays of many short modes times small ones, which are multiplied where they lie."""

import numpy as np
import pytest
from forcing import forced_runner

from fiberfuse.kernels.tape.axes import is_run, offsets_along
from fiberfuse.kernels.tape.spec import Kind


def scattered(rng, shape, dtype):
    """Of small whole numbers, with its modes in any order and direction, and perhaps with gaps."""
    order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 1, 1, -1, 2], len(shape))
    real, imaginary = rng.integers(-2, 3, (2, *(np.array(shape) * abs(steps))[order]))
    values = real + 1j * imaginary if np.dtype(dtype).kind == "c" else real
    values = (real > 1 if dtype == "bool" else values).astype(dtype)
    return values.transpose(np.argsort(order))[tuple(slice(None, None, n) for n in steps)]


@pytest.mark.parametrize(
    "dtype", ["float32", "float64", "complex64", "complex128", "int16", "int64", "bool"]
)
def test_against_numpy(dtype, eager_threads):
    rng, in_panels = np.random.default_rng([*dtype.encode()]), 0
    for threads in [1, 3] * 8:
        extents = dict(zip("abcdefgxy", rng.choice([2, 2, 3, 4, 5], 9), strict=True))
        shared = "".join(rng.choice([*"abcdefg"], rng.integers(1, 4), replace=False))
        summed, columns = shared[: rng.integers(1, 4)], "xy"[: rng.integers(3)]
        output = rng.permutation([i for i in "abcdefg" + columns if i not in summed])
        terms = "abcdefg", shared + columns
        text = f"{','.join(terms)}->{''.join(output)}"
        arrays = [scattered(rng, [extents[i] for i in term], dtype) for term in terms]
        runner, first = forced_runner(text, arrays, {"threads": threads})
        np.testing.assert_array_equal(first, np.einsum(text, *arrays), strict=True)
        tapes = runner.recording.routines
        in_panels += any(op.kind == Kind.PANELS for tape in tapes for op in tape.spec.operations)
    assert in_panels >= 8


@pytest.mark.parametrize("depth", [16, 17])
def test_the_deepest_sum_and_one_beyond_it(depth):
    rng = np.random.default_rng(depth)
    arrays = [scattered(rng, shape, "complex128") for shape in ((5, 16, 7, depth), (depth, 16, 3))]
    first = forced_runner("ajbk,kjc->abc", arrays)[1]
    np.testing.assert_array_equal(first, np.einsum("ajbk,kjc->abc", *arrays))


def test_a_long_batch_along_the_fastest_mode_keeps_its_contiguous_loops():
    arrays = [np.ones((32, 4, 64)), np.ones((4, 64))]
    (tape,) = forced_runner("ijb,jb->ib", arrays)[0].recording.routines
    assert [op.kind for op in tape.spec.operations] == [Kind.STRIDED]


def test_an_infinity_reaches_only_its_own_entries():
    large, small = np.ones((3, 2, 3, 2, 3, 2, 3)), np.ones((2, 2, 2, 5))
    large[-1, 0, -1, 1, -1, 0, -1], small[0, 0, 0, 4] = np.inf, np.nan
    first = forced_runner("aibjckd,ijkx->abcdx", [large, small])[1]
    np.testing.assert_array_equal(first, np.einsum("aibjckd,ijkx->abcdx", large, small))


@pytest.mark.parametrize("stride", [-7, 0, 3, 2**31, -(2**40)])
def test_offsets_are_wide_where_they_must_be(stride):
    extents, strides = {"i": 3, "j": 2, "k": 4}, {"i": stride, "k": 1}
    wanted = 5 + np.tensordot([stride, 0, 1], np.indices((3, 2, 4)), 1).ravel()
    found = offsets_along("ijk", extents, strides, 5)
    np.testing.assert_array_equal(found, wanted)
    assert found.itemsize == (4 if abs(stride) < 10 else 8)
    assert is_run("ij", extents, strides) == (stride == 0)
