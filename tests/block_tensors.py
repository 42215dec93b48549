"""Random tensors in the blocks layout, each with its dense array and its stored cells."""

import itertools

import numpy as np

import fiberfuse as ff


def random_sectors(rng, extent):
    labels = rng.integers(0, rng.integers(1, 4), extent)
    labels = np.sort(labels) if rng.random() < 0.5 else labels
    return [rng.permutation(np.flatnonzero(labels == label)) for label in rng.permutation(3)]


def random_shape(rng, least_order=0):
    extents = rng.choice(7, rng.integers(least_order, 5), p=[0.02, 0.08, 0.1, 0.2, 0.2, 0.2, 0.2])
    return tuple(extents.tolist())


def random_blocks(rng, shape=None):
    """Values are whole numbers other than 0, and the mode order is random."""
    shape = random_shape(rng) if shape is None else shape
    sectors = [random_sectors(rng, extent) for extent in shape]
    dense, blocks, axes = np.zeros(shape), {}, rng.permutation(len(shape))
    for key in itertools.product(range(3), repeat=len(shape)):
        if rng.random() < 0.5:
            places = [mode[number] for mode, number in zip(sectors, key, strict=True)]
            block = rng.choice([-3.0, -2, -1, 1, 2, 3], [len(each) for each in places])
            dense[np.ix_(*places)] = block
            blocks[tuple(key[axis] for axis in axes)] = np.transpose(block, axes)
    tensor = ff.SparseTensor.from_blocks(blocks, [sectors[axis] for axis in axes])
    return tensor.transpose(np.argsort(axes)), dense


def assert_blocks(tensor, dense):
    assert tensor.layout == "blocks" and tensor.dtype == dense.dtype
    np.testing.assert_array_equal(tensor.todense(), dense, strict=True)
    # Reading bytes checks every invariant of the pattern.
    again = ff.SparseTensor.from_bytes(tensor.to_bytes())
    assert again.pattern.fingerprint == tensor.pattern.fingerprint


def stored(tensor):
    return tensor.with_data(np.ones(tensor.nnz, bool)).todense()
