import pickle
import weakref

import numpy as np
import pytest
from tensor_cases import assert_canonical, layouts, random_array, random_pairs

from fiberfuse.formats.keys import pack
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.tensor import SparseTensor, wrap


def arrays(pattern):
    return [None if crd is None else (pos.tolist(), crd.tolist()) for pos, crd in pattern.levels]


@pytest.mark.parametrize(
    ("dense", "expected", "nnz"),
    [
        ((False, False), [([0, 2], [0, 2]), ([0, 2, 3], [1, 3, 0])], 3),
        ((True, False), [None, ([0, 2, 2, 3], [1, 3, 0])], 3),
        ((True, True), [None, None], 12),
    ],
)
def test_exact_arrays(dense, expected, nnz):
    pattern = Pattern.from_sorted_words((3, 4), (0, 1), [np.array([1, 3, 8])], dense)
    assert (arrays(pattern), pattern.nnz) == (expected, nnz)


def test_dense_trailing_levels_are_implied():
    pattern = Pattern.from_sorted_words((4, 3), (1, 0), [np.array([0, 2])], (False, True))
    assert (arrays(pattern), pattern.nnz) == ([([0, 2], [0, 2]), None], 8)


def test_fibers_end_where_only_a_higher_word_changes():
    shape = (2**62, 2, 2**62, 4)
    rows = np.array([[0, 1, 1, 2**61], [1, 1, 1, 1], [7, 7, 2**40, 2**40], [3, 3, 3, 3]])
    dense = (False, True, False, False)
    pattern = Pattern.from_sorted_words(shape, range(4), pack(rows, shape, 4), dense)
    assert_canonical(wrap(pattern, np.ones(4)))
    assert np.array_equal(pattern.coords, rows)


def test_keys_are_weighted_coordinates():
    for rng, _, tensor in random_pairs(0, 100):
        weights = rng.choice([0, 1, -3, 2**40], tensor.ndim)
        assert np.array_equal(tensor.pattern.keys(weights), weights @ tensor.coords)


def test_fingerprints_tell_patterns_apart():
    array = random_array(np.random.default_rng(0), (3, 4, 5))
    options = [option for option in layouts(3) if option["layout"] != "coo"]
    first, again = (
        [SparseTensor.from_dense(values, **option).pattern.fingerprint for option in options]
        for values in (array, -array)
    )
    assert first == again and len(set(first)) == len(options)
    others = [
        SparseTensor.from_coo([[0]], 1, (2,)),
        SparseTensor.from_coo([[1]], 1, (2,)),
        SparseTensor.from_coo([[1]], 1, (3,)),
        SparseTensor.from_dense(0),
        SparseTensor.from_dense(1),
    ]
    assert len({tensor.pattern.fingerprint for tensor in others}) == len(others)


def test_large_coords_are_shared_while_held_and_then_freed():
    tensor = SparseTensor.from_dense(np.ones((400, 400)))
    coords = tensor.coords
    assert tensor.coords is coords
    assert pickle.loads(pickle.dumps(tensor.pattern)).nnz == tensor.nnz
    watcher = weakref.ref(coords)
    del coords
    assert watcher() is None


def test_patterns_survive_pickling():
    for _, _, tensor in random_pairs(1, 40):
        pattern = pickle.loads(pickle.dumps(tensor.pattern))
        assert_canonical(wrap(pattern, tensor.data))
        assert pattern.fingerprint == tensor.pattern.fingerprint


@pytest.mark.parametrize("layout", ["csf", ("dense", "compressed", "dense", "compressed")])
def test_keys_of_the_first_modes_of_a_large_pattern(layout):
    array = np.random.default_rng(0).random((9, 30, 40, 50)) < 0.3
    array[3] = array[:, 7] = array[:, :, 11] = False
    pattern = SparseTensor.from_dense(array, layout=layout).pattern
    for weights in ([5, 0, 0, 0], [0, 3, 0, 0], [7, 0, 2, 0], [0, 0, 0, 0]):
        np.testing.assert_array_equal(pattern.keys(weights), np.dot(weights, array.nonzero()))
