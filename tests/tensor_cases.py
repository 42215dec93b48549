"""Random tensors in every layout, and the check that a tensor is well formed."""

import itertools
import struct

import numpy as np

from fiberfuse.formats.tensor import SparseTensor

DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
SHAPES = [(), (5,), (0,), (4, 6), (3, 0, 2), (1, 3, 1), (3, 4, 5)]


def layouts(ndim):
    """The keyword arguments of every layout."""
    for order in itertools.permutations(range(ndim)):
        for layout in ["coo", *itertools.product(["compressed", "dense"], repeat=ndim)]:
            yield {"layout": layout, "mode_order": order}


def random_array(rng, shape, dtype="f8", density=0.4):
    """Small whole numbers, so that sums and products are exact."""
    values = rng.integers(1, 9, shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.integers(-4, 5, shape)
    return np.asarray(values * (rng.random(shape) < density)).astype(dtype)


def in_random_layout(rng, array):
    kinds = [str(kind) for kind in rng.choice(["compressed", "dense"], array.ndim, p=[0.7, 0.3])]
    layout = "coo" if rng.random() < 0.2 else kinds
    return SparseTensor.from_dense(array, layout=layout, mode_order=rng.permutation(array.ndim))


def random_pairs(seed, count, dtype="f8", min_order=0):
    """Yields (generator, array, equal tensor)."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        shape = rng.choice(6, rng.integers(min_order, 5), p=[0.03, 0.12, 0.15, 0.2, 0.25, 0.25])
        array = random_array(rng, tuple(shape), dtype, rng.choice([0.05, 0.4, 0.9]))
        yield rng, array, in_random_layout(rng, array)


def random_key(rng, shape):
    def bound():
        return None if rng.random() < 0.6 else int(rng.integers(-6, 7))

    key = [
        rng.integers(-extent, extent)
        if extent and rng.random() < 0.35
        else slice(bound(), bound(), rng.choice([None, None, 1, 2, -1, -3]))
        for extent in shape
    ]
    if rng.random() < 0.3:
        start, stop = sorted(rng.integers(0, len(key) + 1, 2))
        key[start:stop] = [...] if start < stop else []
    if rng.random() < 0.2:
        key.insert(rng.integers(len(key) + 1), None)
    return tuple(key)


def random_index_key(rng, shape):
    """A subscript with a mask or index arrays, where the shape allows any."""
    common, key, mode = (
        rng.choice([0, 1, 2, 3, 4], rng.integers(1, 4), p=[0.04, *[0.24] * 4]),
        [],
        0,
    )
    if shape and rng.random() < 0.3:
        start = rng.integers(len(shape))
        mask = rng.random(shape[start : rng.integers(start, len(shape)) + 1]) < 0.6
        key, mode, common = (
            [slice(None)] * start + [mask],
            start + mask.ndim,
            np.array([mask.sum()]),
        )
    for extent in shape[mode:]:
        if extent and rng.random() < 0.6:
            form = np.where(rng.random(len(common)) < 0.6, common, 1)[rng.integers(len(common)) :]
            indices = rng.integers(-extent, extent, form).astype(rng.choice(["i1", "i8"]))
            key.append(indices.tolist() if indices.size and rng.random() < 0.3 else indices)
        else:
            picks = extent and rng.random() < 0.3
            key.append(rng.integers(extent) if picks else slice(None, None, rng.choice([1, 1, -2])))
    for extra in (None, ...):
        if rng.random() < 0.15:
            key.insert(rng.integers(len(key) + 1), extra)
    return tuple(key)


def assert_canonical(tensor):
    """Walk the levels in plain Python, and compare what they hold with `coords`."""
    pattern, data = tensor.pattern, tensor.data
    assert data.shape == (pattern.nnz,)
    assert data.flags.c_contiguous and data.flags.aligned and data.dtype.isnative
    paths = [()] if pattern.ndim or pattern.nnz else []
    for mode, (pos, crd) in zip(pattern.mode_order, pattern.levels, strict=True):
        extent = pattern.shape[mode]
        if crd is None:
            assert pos is None
            paths = [(*path, c) for path in paths for c in range(extent)]
            continue
        for array in (pos, crd):
            assert array.flags.c_contiguous and array.flags.aligned and not array.flags.writeable
            assert array.dtype == (np.int32 if array.max(initial=0) < 2**31 else np.int64)
        assert (pos[0], pos[-1], len(pos)) == (0, len(crd), len(paths) + 1)
        assert (np.diff(pos) >= 0).all() and all(0 <= c < extent for c in crd.tolist())
        paths = [
            (*path, c) for p, path in enumerate(paths) for c in crd[pos[p] : pos[p + 1]].tolist()
        ]
    assert paths == sorted(set(paths))
    coords = tensor.coords
    assert coords.dtype == np.int64 and not coords.flags.writeable
    assert paths == [tuple(point) for point in coords[list(pattern.mode_order)].T.tolist()]


def assert_holds(tensor, array):
    assert isinstance(tensor, SparseTensor)
    assert_canonical(tensor)
    np.testing.assert_array_equal(tensor.todense(), array, strict=True)


def assert_identical(tensor, other):
    assert (tensor.layout, tensor.dtype) == (other.layout, other.dtype)
    assert tensor.pattern.fingerprint == other.pattern.fingerprint
    assert tensor.data.tobytes() == other.data.tobytes()


def unaligned(array):
    shifted = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    shifted[...] = array
    return shifted


def read_only(array):
    frozen = array.copy()
    frozen.flags.writeable = False
    return frozen


def byte_swapped(array):
    return array.astype(array.dtype.newbyteorder())


def strided(array):
    return np.repeat(array[..., ::-1], 2, axis=-1)[..., ::-2]


AWKWARD_FORMS = [unaligned, read_only, byte_swapped, strided, np.asfortranarray]


def patched(original, offset, code, *values):
    buffer = bytearray(original)
    struct.pack_into("<" + code, buffer, offset, *values)
    return bytes(buffer)
