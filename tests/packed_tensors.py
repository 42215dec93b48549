"""Seeded packed tensors under random groups, with the arrays that they stand for."""

import numpy as np
from groups import closure, random_generators, symmetrized

import fiberfuse as ff

LAYOUTS = ("blocks", "blocks", "blocks", "csf", "coo", "levels")


def random_symmetry(rng, ndim):
    """Generators that move some mode, and a shape that they keep."""
    while True:
        colours = rng.integers(0, 2, ndim) * (rng.random() < 0.3)
        generators = random_generators(rng, ndim, colours)
        if len(closure(generators, ndim)) > 1:
            extents = rng.integers(1 if rng.random() < 0.1 else 3, max(4, 11 - ndim), 2)
            return generators, tuple(extents[colours].tolist())


def symmetric_array(rng, shape, generators):
    """Small whole numbers, with gaps both in blocks and scattered."""
    array = rng.integers(-9, 10, shape).astype(float)
    labels = {n: rng.integers(0, rng.integers(1, 4), n) for n in shape}
    kept = rng.random((3,) * len(shape)) < rng.choice([0.2, 0.6, 1])
    array *= kept[np.ix_(*(labels[n] for n in shape))]
    if rng.random() < 0.3:
        array *= rng.random(shape) < 0.2
    return symmetrized(array, generators)


def in_some_layout(rng, array, layout=None):
    layout = layout or rng.choice(LAYOUTS)
    if layout == "levels":
        layout = tuple(rng.choice(["dense", "compressed"], array.ndim).tolist())
    order = rng.permutation(array.ndim) if rng.random() < 0.5 else None
    return ff.SparseTensor.from_dense(array, layout=layout, mode_order=order)


def packed_like(rng, shape, generators, layout=None):
    array = symmetric_array(rng, shape, generators)
    return in_some_layout(rng, array, layout).with_symmetry(generators), array


def random_packed(rng, ndim=None, layout=None):
    """The tensor, its array and its generators."""
    generators, shape = random_symmetry(rng, ndim or int(rng.integers(2, 5)))
    return *packed_like(rng, shape, generators, layout), generators


def group_of(tensor):
    return closure(tensor.symmetry or {}, tensor.ndim)


def assert_is(tensor, array):
    """Both the whole and what is stored, which must be one entry of each orbit."""
    coords = tensor.coords
    np.testing.assert_array_equal(tensor.todense(), array)
    np.testing.assert_array_equal(tensor.data, array[tuple(coords)])
    if tensor.symmetry:
        images = {1: [], -1: []}
        for axes, sign in group_of(tensor).items():
            images[sign].append(np.ravel_multi_index(coords[list(axes)], array.shape))
        assert len(np.unique(np.min(images[1] + images[-1], axis=0))) == tensor.nnz
        assert not any((image == images[1][0]).any() for image in images[-1])
