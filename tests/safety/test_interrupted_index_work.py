"""Sorts, joins and their kin answer Ctrl-C midway, and work afterwards."""

import _thread
import operator
import signal
import time
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safety.heap import allocated_bytes, needs_glibc

import fiberfuse as ff
from fiberfuse.formats import stretches
from fiberfuse.formats.keys import ranks
from fiberfuse.kernels.index import joins, levels, packing, sorting

COUNT = 300_000  # several stretches, of the kernels and of NumPy

# Each of these gives a call of one kernel, a way to its outcome, and NumPy's outcome.

second = operator.itemgetter(1)


def sort(keys):
    return partial(sorting.sort_keys, keys), second, np.argsort(keys, kind="stable")


def sort_runs(keys):
    order = np.arange(COUNT)
    call = partial(sorting.sort_runs, order == 0, keys.copy(), order)
    return call, lambda _: order, np.argsort(keys, kind="stable")


def rank(keys):
    return partial(sorting.rank_keys, keys, COUNT), second, np.unique(keys, return_inverse=True)[1]


def pack(keys):
    call = partial(packing.pack_word, [keys, keys[::-1]], [COUNT, COUNT], COUNT)
    return call, np.asarray, keys * COUNT + keys[::-1]


def unpack(keys):
    rows = np.empty((2, COUNT), np.int64)
    return partial(packing.unpack_word, keys, [COUNT, 7], rows), lambda _: rows, divmod(keys, 7)


def split(keys):
    rising = np.cumsum(keys + 1)
    return partial(packing.split_level, rising, 10**6, None), second, rising % 10**6


def expand(keys):
    """Empty fibers, one that ends with a stretch, and one that spans several."""
    pos, out = np.array([0, 0, 5, 2**16, 2**16, 2**16 + 1, COUNT, COUNT]), np.empty_like(keys)
    call = partial(
        levels.weighted_keys, ((None, None), (pos, keys)), (0, 1), (7, COUNT), [COUNT, 1], out
    )
    return call, lambda _: out, np.repeat(np.arange(7), np.diff(pos)) * COUNT + keys


def expand_dense(keys):
    out = np.empty_like(keys)
    call = partial(
        levels.weighted_keys, ((None, None),) * 2, (0, 1), (COUNT // 100, 100), [1, COUNT], out
    )
    return call, lambda _: out, np.arange(COUNT) // 100 + np.arange(COUNT) % 100 * COUNT


def bucket(keys):
    return partial(joins.bucket, keys, COUNT), second, np.argsort(keys, kind="stable")


def pair_up(keys):
    """Few keys with many partners, so that counting them ends before the first look."""
    call = partial(joins.pair_up, np.arange(100), *joins.bucket(keys % 100, 100))
    return call, second, np.argsort(keys % 100, kind="stable")


def interrupt(call):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    time.sleep(0.06)  # longer than the kernels leave between two looks
    try:
        # No bytecode runs between the two calls, so the signal is pending as the kernel starts.
        with pytest.raises(KeyboardInterrupt) as raised:
            list(map(operator.call, [_thread.interrupt_main, call]))
    finally:
        signal.signal(signal.SIGINT, before)
    assert any(entry.name.endswith("answer_signals") for entry in raised.traceback)


@pytest.mark.parametrize(
    "kernel", [sort, sort_runs, rank, pack, unpack, split, expand, expand_dense, bucket, pair_up]
)
def test_a_kernel_stops_and_then_works(kernel):
    call, outcome, expected = kernel(np.random.default_rng(0).integers(COUNT, size=COUNT))
    interrupt(call)
    assert_array_equal(outcome(call()), expected)


@needs_glibc
@pytest.mark.memory
@pytest.mark.parametrize("kernel", [sort, sort_runs])
def test_a_stopped_sort_frees_its_scratch_space(kernel):
    call, growth = kernel(np.random.default_rng(0).integers(COUNT, size=COUNT))[0], []
    for _ in range(2):
        before = allocated_bytes()
        interrupt(call)
        growth.append(allocated_bytes() - before)
    assert min(growth) < 100_000


@pytest.mark.parametrize("count", [0, 6, 7, 8, 14, 200])
def test_numpy_s_passes_do_not_depend_on_the_stretch(count, monkeypatch):
    monkeypatch.setattr(stretches, "STRETCH", 7)
    rng = np.random.default_rng(count)
    values, order = rng.integers(9, size=2 * count)[::2], rng.permutation(count)
    assert_array_equal(stretches.take(values, order), values[order])
    assert_array_equal(stretches.select(values, values > 3), values[values > 3])
    pieces = [order.astype(np.int32), values[:0], values + 2**40]
    assert_array_equal(stretches.concatenate(pieces), np.concatenate(pieces), strict=True)
    assert_array_equal(stretches.arange(count), np.arange(count), strict=True)
    restored = stretches.full(count, -1, np.int64)
    assert_array_equal(restored, np.full(count, -1))
    stretches.put(restored, order, values[order])
    assert_array_equal(restored, values)
    for keys in (values * 2**40, np.sort(values) * 2**40):
        assert_array_equal(ranks([keys], [2**50])[1], np.unique(keys, return_inverse=True)[1])
    summed = ff.SparseTensor.from_coo([values], order, (9,))
    assert_array_equal(summed.todense(), np.bincount(values, order, 9))


@pytest.mark.parametrize("seed", range(30))
def test_arrays_are_copied_in_pieces_as_numpy_copies_them(seed, monkeypatch):
    monkeypatch.setattr(stretches, "_COPIED_AT_ONCE", 5)
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 9, rng.integers(1, 5))
    array = rng.integers(99, size=shape).transpose(rng.permutation(len(shape)))
    array = array[tuple(slice(None, None, rng.choice([1, 1, 2, -1])) for _ in shape)]
    if seed % 3 == 0:
        array = np.broadcast_to(array, (7, *array.shape))
    for order in "KCF":
        copy = stretches.copied(array, np.float32, order)
        assert_array_equal(copy, array.astype(np.float32), strict=True)
        assert order == "K" or (copy.flags[order] and stretches.in_order(array, order).flags[order])
    stretches.assign(copy, 3)
    assert (copy == 3).all()


def test_calls_convert_and_write_arrays_in_pieces(monkeypatch):
    monkeypatch.setattr(stretches, "_COPIED_AT_ONCE", 50)
    a = np.random.default_rng(0).integers(9, size=(40, 40)).astype(np.float16)
    v, out = np.arange(40.0), a.astype(float)
    assert_array_equal(ff.contract("ij,j->i", a, v), a @ v)
    assert_array_equal(ff.contract("ij->ji", a), a.T, strict=True)
    assert_array_equal(ff.contract("ij->ji", out, out=out), a.T)
    assert ff.einsum("ij->ij", a, order="F").flags.f_contiguous
    frozen = ff.freeze("ij,j->i", a, v)
    assert_array_equal(frozen(a.T, v), a.T @ v)
    assert_array_equal(frozen(np.stack([a, a.T]).swapaxes(1, 2), v), [a.T @ v, a @ v])
