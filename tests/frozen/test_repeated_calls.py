"""Repeated calls reach a recorded route, yet no result is ever stale and nothing piles up."""

import gc
import mmap
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from networks import dense

import fiberfuse as ff

PRODUCT = "ij,jk->ik"
STATM = Path("/proc/self/statm")


@pytest.fixture(autouse=True)
def empty_cache():
    limit = ff.cache_info().limit
    ff.clear_cache()
    yield
    ff.set_cache_limit(limit)


def matrix(seed, size=8, nnz=20):
    rng = np.random.default_rng(seed)
    coords = np.divmod(rng.choice(size * size, nnz, replace=False), size)
    return ff.SparseTensor.from_coo(coords, rng.integers(1, 9, nnz) * 1.0, (size, size))


@pytest.fixture(params=[(8, 20), (120, 12_000), (500, 8_000)], ids=["list", "BLAS", "nest"])
def make(request):
    return lambda seed: matrix(seed, *request.param)


@pytest.fixture(params=["contract", "plan"])
def check(request, make):
    """Multiplies twice, so that the second call takes the recorded route."""
    plan = ff.plan(PRODUCT, make(0), make(1))

    def assert_fresh(a, b):
        for _ in range(2):
            result = plan(a, b) if request.param == "plan" else ff.contract(PRODUCT, a, b)
            np.testing.assert_array_equal(dense(result), dense(a) @ dense(b))
            result.data[:] = -1  # which the next result must not show

    return assert_fresh


def test_after_writing_to_data(make, check):
    a, b = make(0), make(1)
    check(a, b)
    a.data[::2] = 0
    check(a, b)
    b.data *= 3
    check(a, b)


def test_after_inserting_an_entry(make, check):
    a, b = make(0), make(1)
    check(a, b)
    a[tuple(np.argwhere(dense(a) == 0)[-1])] = 5.0
    check(a, b)


def test_after_changing_a_dense_operand_in_place(make, check):
    a = make(0)
    b = np.zeros(a.shape)
    for values in (0, dense(make(1)), 1, np.eye(len(b))):
        b[...] = values
        check(a, b)


def test_after_another_tensor_takes_a_freed_address():
    b, a, addresses = matrix(0), matrix(0), []
    for seed in range(60):
        source, freed = matrix(seed), id(a)
        del a
        # The allocator need not give the freed block out first, so others are held until it does.
        held = [source.with_data(source.data)]
        while id(held[-1]) != freed and len(held) < 5000:
            held.append(source.with_data(source.data))
        a = held.pop()
        addresses.append(id(a))
        np.testing.assert_array_equal(dense(ff.contract(PRODUCT, a, b)), dense(a) @ dense(b))
    assert len(set(addresses)) < len(addresses)


def test_equal_coordinates_with_another_shape_order_or_dtype():
    a = matrix(0)
    wider = ff.SparseTensor.from_coo(a.coords, a.data, (9, 9))
    for x in (a, a.T, wider, a.astype(np.int64), a.astype(np.float32), a.with_layout("csc")) * 2:
        result = ff.contract(PRODUCT, x, x)
        assert result.dtype == x.dtype
        np.testing.assert_array_equal(dense(result), dense(x) @ dense(x))


def test_one_tensor_twice_and_then_two_on_the_same_pattern(make, check):
    a = make(0)
    check(a, a)
    check(a, a.with_data(a.data + 1))


def test_options_are_part_of_the_key():
    a, spaces = matrix(0), {}
    for start in (0, 4, 0):
        spaces["j"] = cut = slice(start, start + 4)
        result = ff.contract(PRODUCT, a, a, spaces=spaces)
        np.testing.assert_array_equal(dense(result), dense(a)[:, cut] @ dense(a)[cut])
    for mask in (matrix(1), matrix(2)):
        expected = (dense(a) @ dense(a))[tuple(mask.coords)]
        np.testing.assert_array_equal(ff.contract(PRODUCT, a, a, onto=mask).data, expected)


def test_equal_rebuilt_patterns_hit_the_cache(make):
    a, b = make(0), make(1)
    first, remembered = ff.contract(PRODUCT, a, b), ff.cache_info().entries
    rebuilt = ff.SparseTensor.from_coo(a.coords[:, ::-1], 2 * a.data[::-1], a.shape)
    second = ff.contract(PRODUCT, rebuilt, ff.SparseTensor.from_bytes(b.to_bytes()))
    assert ff.cache_info().entries == remembered == 1
    np.testing.assert_array_equal(second.data, 2 * first.data)


def test_the_cache_is_bounded_inspected_and_cleared():
    b = matrix(0)
    ff.contract(PRODUCT, b, b), ff.contract(PRODUCT, b, b)
    one = ff.cache_info().nbytes
    ff.set_cache_limit(5 * one)
    for seed in range(30):
        ff.contract(PRODUCT, matrix(seed), b), ff.contract(PRODUCT, matrix(seed), b)
        assert 0 < ff.cache_info().nbytes <= ff.cache_info().limit == 5 * one
    assert 2 <= ff.cache_info().entries <= 6
    ff.set_cache_limit(2 * one)
    assert ff.cache_info().nbytes <= 2 * one
    ff.clear_cache()
    assert ff.cache_info()[:2] == (0, 0)


def test_a_limit_of_zero_remembers_nothing():
    ff.set_cache_limit(0)
    a = matrix(0)
    np.testing.assert_array_equal(dense(ff.contract(PRODUCT, a, a)), dense(a) @ dense(a))
    assert ff.cache_info() == (0, 0, 0)
    for limit in (-1, 1.5, None):
        with pytest.raises(ValueError, match="number of bytes"):
            ff.set_cache_limit(limit)


@pytest.mark.parametrize("route", [ff.contract, ff.freeze, ff.plan])
def test_no_values_are_kept_alive(make, route):
    a, mask = make(0), make(2)
    b = dense(make(1))
    kept = [route(PRODUCT, a, b), route(PRODUCT, a, b, onto=mask)]
    arrays = [a.data, b, mask.data]
    if route is ff.contract:
        arrays += [kept.pop().data, kept.pop().data]
    references = [weakref.ref(x if x.base is None else x.base) for x in arrays]
    del a, b, mask, arrays
    gc.collect()
    assert [reference() is None for reference in references] == [True] * len(references)


def test_the_cache_lets_go_of_a_borrowed_buffer(make):
    buffer = bytearray(make(0).to_bytes())
    a = ff.SparseTensor.from_bytes(buffer)
    ff.contract(PRODUCT, a, a)
    del a
    gc.collect()
    buffer.clear()  # raises BufferError while anything views it
    assert not buffer


@pytest.mark.skipif(not STATM.exists(), reason="needs Linux's account of resident memory")
@pytest.mark.parametrize("route", ["contract", "freeze"])
def test_a_million_calls_do_not_grow_memory(route):
    a = matrix(0)
    call, arguments = ff.contract, (PRODUCT, a, a)
    if route == "freeze":
        call, arguments = ff.freeze(*arguments), (a.data, a.data)

    def usage_after(count):
        for _ in range(count):
            call(*arguments)
        resident = int(STATM.read_text().split()[1]) * mmap.PAGESIZE
        return np.array([resident, sys.getallocatedblocks(), sys.getrefcount(a.data)])

    before = usage_after(1_000)
    assert (usage_after(1_000_000) - before < [2**21, 1_000, 10]).all()


def test_out_on_a_known_call():
    a = ff.SparseTensor.from_coo([[0, 1, 2], [1, 2, 0]], np.float32([0.1, 0.2, 0.3]), (3, 3))
    square = ff.contract(PRODUCT, a, a)
    for out in (np.ones((3, 3), np.float32), square * 0, a.copy()):
        assert ff.contract(PRODUCT, a, a, out=out) is out
        np.testing.assert_array_equal(dense(out), dense(square))
    wide = ff.contract(PRODUCT, a, a, out=np.ones((3, 3)))
    np.testing.assert_array_equal(wide, dense(a).astype(float) @ dense(a).astype(float))
    with pytest.raises(ValueError, match="shape"):
        ff.contract(PRODUCT, a, a, out=np.ones((3, 4), np.float32))
    frozen, values = ff.freeze(PRODUCT, a, a), a.data.copy()
    assert frozen(values, values, out=values) is values
    np.testing.assert_array_equal(values, square.data)
    values.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        frozen(a.data, a.data, out=values)


def test_options_are_kept_apart_on_known_calls():
    a = ff.SparseTensor.from_coo([[0, 1, 2], [1, 2, 0]], [0.5, 2.0, 3.0], (3, 3))
    for _ in range(3):
        assert ff.contract(PRODUCT, a, a).nnz == 3
        assert ff.contract(PRODUCT, a, a, drop_tol=1.2).nnz == 2
        assert ff.contract(PRODUCT, a, a, dtype=complex).dtype == complex
        assert isinstance(ff.contract(PRODUCT, a, a, format="dense"), np.ndarray)
        assert not ff.contract(PRODUCT, a, a, onto=a).data.any()
        assert len(ff.contract(PRODUCT, a, a, outputs=["result"])) == 1
