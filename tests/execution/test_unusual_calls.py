"""Calls whose form or history once led the cache or the planner astray."""

import pickle
import subprocess
import sys
import weakref

import numpy as np
import pytest
from forcing import forced_runner
from networks import dense, nest_steps

import fiberfuse as ff


@pytest.mark.parametrize("first", [None, "float64"])
def test_float64_is_not_taken_for_no_dtype(first):
    x = np.array([100, 100], np.int8)
    ff.clear_cache()
    ff.contract("i,i->i", x, x, dtype=first)
    for dtype in (None, "float64"):
        found, expected = (
            ff.contract("i,i->i", x, x, dtype=dtype),
            np.einsum("i,i->i", x, x, dtype=dtype),
        )
        assert found.dtype == expected.dtype
        np.testing.assert_array_equal(found, expected)


def test_a_broadcast_operand_of_another_dtype_is_not_expanded():
    a = ff.SparseTensor.from_coo([[0, 0, 2], [5, 2**39, 7]], [1.0, 2.0, 4.0], (3, 2**40))
    result = ff.contract("ij,j->i", a, np.broadcast_to(np.int8(3), (2**40,)))
    np.testing.assert_array_equal(result.todense(), [9, 0, 12])


def test_long_float32_sums_do_not_drift():
    x = np.full(4_000_000, 0.1, np.float32)
    sparse = ff.SparseTensor.from_coo([np.arange(len(x))], x, (len(x) + 1,))
    exact = float(x[0])
    assert ff.contract("i,i->", x, x, threads=1) == pytest.approx(len(x) * exact**2, rel=1e-4)
    assert ff.contract("i->", x, threads=1) == pytest.approx(len(x) * exact, rel=1e-4)
    assert ff.contract("i->", sparse, threads=1) == pytest.approx(len(x) * exact, rel=1e-4)


def test_cliques_around_hubs_are_counted_in_one_join():
    n = 1500
    i, j = np.r_[np.repeat(np.arange(3, n), 3), 0, 0, 1], np.r_[np.tile([0, 1, 2], n - 3), 1, 2, 2]
    a = ff.SparseTensor.from_coo([np.r_[i, j], np.r_[j, i]], 1.0, (n, n))
    runner, count = forced_runner("ij,ik,il,jk,jl,kl->", [a] * 6)
    assert count == 24 * (n - 3)
    assert [step.nest.spec.operand_count for step in nest_steps(runner)] == [6]


def test_equal_patterns_are_known_to_coincide():
    rng = np.random.default_rng(0)
    a = ff.SparseTensor.from_coo(rng.integers(0, 5000, (2, 3000)), 1.0, (5000, 5000))
    report = ff.plan(",".join(["ab"] * 20) + "->ab", *[a] * 20).report
    assert report.output_nnz == a.nnz


def test_borrowed_operands_are_cached_when_transposed_and_leave_nothing_behind():
    borrowed = ff.SparseTensor.from_bytes(ff.SparseTensor.from_dense(np.eye(4, 5)).to_bytes())
    ff.clear_cache()
    ff.contract("ij,j->i", borrowed.transpose(), np.ones(4))
    assert ff.cache_info().entries == 1
    ff.clear_cache()
    before = weakref.getweakrefcount(borrowed.pattern)
    for columns in range(1, 9):
        ff.contract("ij,jk->ik", borrowed, np.ones((5, columns)))
    ff.clear_cache()
    assert weakref.getweakrefcount(borrowed.pattern) <= before + 1  # its statistics


def test_a_batch_too_large_for_memory_is_refused():
    a = ff.SparseTensor.from_dense(np.tri(30))
    with pytest.raises(ff.FiberfuseError, match="results of 100,000,000,000 problems"):
        ff.freeze("ij,jk->ik", a, a)(np.broadcast_to(a.data, (10**11, a.nnz)), a.data)


def test_the_first_hold_on_blas_covers_scipys():
    script = """
import threadpoolctl
from fiberfuse.runtime import blas
def work(_):
    import scipy.linalg
    print({x["num_threads"] for x in threadpoolctl.threadpool_info() if x["user_api"] == "blas"})
blas.single_threaded(work)
"""
    counts = subprocess.check_output([sys.executable, "-c", script], text=True).strip()
    if counts == "set()":
        pytest.skip("threadpoolctl cannot control this BLAS, as with Apple's Accelerate")
    assert counts == "{1}"


@pytest.mark.parametrize("options", [{}, {"memory_limit": 20_000}, {"format": "dense"}])
@pytest.mark.parametrize(
    ("given", "wanted"), [("int64", "int8"), ("int8", "int16"), ("uint64", "uint8")]
)
def test_integers_fit_another_dtype_or_are_refused(given, wanted, options):
    a = ff.SparseTensor.from_dense(np.triu(np.full((40, 40), 100, given)))
    ones = a.with_data(np.ones(a.nnz, given))
    with pytest.raises(TypeError, match=f"does not fit {wanted}"):
        ff.contract("ij,jk->ik", a, a, dtype=wanted, **options)
    found = ff.contract("ij,jk->ik", ones, ones, dtype=wanted, **options)
    assert found.dtype == wanted
    np.testing.assert_array_equal(dense(found), dense(ones).astype(int) @ dense(ones).astype(int))


def test_only_the_result_has_to_fit_not_the_sums_on_the_way():
    v = np.tile([1000, -1000], 50_000) + np.eye(1, 100_000, dtype=int)[0] * 7
    v.sort()
    for limit in (None, 200_000):
        assert ff.contract("i,i->", v, np.ones(len(v), "i4"), dtype="i1", memory_limit=limit) == 7


def test_a_frozen_call_checks_its_dtype_also_after_pickling():
    frozen = ff.freeze("i,i->", np.ones(3, int), np.ones(3, int), dtype="int8")
    for call in (frozen, pickle.loads(pickle.dumps(frozen))):
        assert call(*np.full((2, 3), 6, "i1")).tolist() == [108]
        with pytest.raises(TypeError, match="147, which does not fit int8"):
            call(*np.full((2, 3), 7, "i1"))
