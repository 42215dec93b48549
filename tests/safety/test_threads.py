"""Forks, concurrent calls, repeatable bits, and the user's BLAS settings."""

import hashlib
import itertools
import multiprocessing
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg  # noqa: F401  (loads its BLAS before the settings are read)
import threadpoolctl
from forcing import ROUTES, forced_runner
from networks import assert_identical, dense, features, operands_for

import fiberfuse as ff
from fiberfuse.runtime import blas

# Large enough for threads, and between them a list, nests, blocks and dense products.
PROBLEMS = [
    ("ac,bd,cdef->abef", dict.fromkeys("abcdef", 8), (0.2, 0.2, 0.1)),
    ("ij,jk->ik", dict.fromkeys("ijk", 700), (0.03, 0.03)),
    ("ji,jk->k", dict.fromkeys("ijk", 700), (0.3, 0.3)),
    ("ij,jk,ik->", dict.fromkeys("ijk", 500), (0.08, 0.08, 0.08)),
    ("ijk,jr,kr->ir", {"i": 90, "j": 50, "k": 90, "r": 32}, (0.1, None, None)),
    ("bij,bjk->bik", {"b": 4, "i": 90, "j": 90, "k": 90}, (0.8, 0.8)),
    ("ij,jk->ik", dict.fromkeys("ijk", 260), (None, None)),
]


def with_fractions(rng, operands):
    """Values whose sums depend on the order of adding."""
    return [
        x.with_data(rng.standard_normal(x.nnz))
        if isinstance(x, ff.SparseTensor)
        else rng.standard_normal(x.shape)
        for x in operands
    ]


def problem(number):
    expression, extents, densities = PROBLEMS[number]
    rng = np.random.default_rng(number)
    return expression, with_fractions(rng, operands_for(rng, expression, extents, densities))


def assert_close(result, expression, operands):
    expected = np.einsum(expression, *map(dense, operands), optimize=True)
    np.testing.assert_allclose(dense(result), expected, atol=1e-9)


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("number", range(len(PROBLEMS)))
def test_the_same_call_gives_the_same_bits(number, threads):
    expression, operands = problem(number)
    ff.clear_cache()
    first = ff.contract(expression, *operands, threads=threads)
    assert_close(first, expression, operands)
    for _ in range(4):
        assert_identical(ff.contract(expression, *operands, threads=threads), first)
    ff.clear_cache()
    assert_identical(ff.contract(expression, *operands, threads=threads), first)
    ff.clear_cache()
    assert_identical(ff.contract(expression, *problem(number)[1], threads=threads), first)


def test_tiles_give_the_same_bits_whichever_thread_takes_a_part(eager_threads):
    rng, expression = np.random.default_rng(0), "Kuv,ui,vm->Kim"
    operands = operands_for(rng, expression, dict.fromkeys("Kuvim", 40), (0.6, 0.6, 0.6))
    operands = with_fractions(rng, operands)
    runner, first = forced_runner(expression, operands, {"threads": 3}, **ROUTES["tiles"])
    assert features(runner) >= {"tile", "shared nest"}
    for _ in range(10):
        assert_identical(runner.run(operands)[0], first)


@pytest.mark.parametrize("threads", [1, 3])
def test_complex_probes_give_the_same_bits_whatever_ran_before(threads, eager_threads):
    """The vector is spread into a table only after some rows have searched it."""
    rng = np.random.default_rng(0)
    operands = operands_for(rng, "ij,j", {"i": 300, "j": 20_000}, (0.004, 0.4), "complex128")
    operands = [x.with_data(x.data * rng.normal(size=x.nnz) + rng.random(x.nnz)) for x in operands]
    runner, first = forced_runner("ij,j->i", operands, {"threads": threads}, **ROUTES["nests"])
    assert "PROBE leaf" in features(runner)
    for _ in range(5):
        assert_identical(runner.run(operands)[0], first)


def save_results(path):
    calls = map(problem, range(len(PROBLEMS)))
    np.savez(path, *(dense(ff.contract(text, *operands, threads=2)) for text, operands in calls))


def test_another_process_gives_the_same_bits(in_fresh_process, tmp_path):
    save_results(tmp_path / "here.npz")
    in_fresh_process(save_results, str(tmp_path / "there.npz"), PYTHONHASHSEED="7")
    with np.load(tmp_path / "here.npz") as here, np.load(tmp_path / "there.npz") as there:
        for name in here:
            assert_identical(there[name], here[name])


@pytest.mark.parametrize("number", range(len(PROBLEMS)))
def test_concurrent_calls_on_shared_tensors_plans_and_frozen_calls(number):
    expression, operands = problem(number)
    callers = 4
    versions = [with_fractions(np.random.default_rng(n), operands) for n in range(callers)]
    plan, frozen = ff.plan(expression, *operands, threads=2), ff.freeze(expression, *operands)
    together = threading.Barrier(callers)
    ff.clear_cache()

    def call(own):
        values = [x.data if isinstance(x, ff.SparseTensor) else x for x in own]
        together.wait()
        results = []
        for turn in range(3):
            results += ff.contract(expression, *own), plan(*own)
            results.append(frozen(*values))
            if turn == 1 and own is versions[0]:
                ff.clear_cache()
        return results

    with ThreadPoolExecutor(callers) as pool:
        found = list(pool.map(call, versions))
    for own, results in zip(versions, found, strict=True):
        assert_close(results[0], expression, own)
        expected = results[0].data if isinstance(results[0], ff.SparseTensor) else results[0]
        for result in results:
            values = result.data if isinstance(result, ff.SparseTensor) else result
            np.testing.assert_allclose(values.ravel(), expected.ravel(), atol=1e-9)


def blas_threads():
    pools = threadpoolctl.threadpool_info()
    return [pool["num_threads"] for pool in pools if pool["user_api"] == "blas"]


needs_blas_control = pytest.mark.skipif(
    not blas_threads(), reason="threadpoolctl cannot control this BLAS, as with Apple's Accelerate"
)


@pytest.mark.parametrize("setting", [1, 3])
def test_blas_settings_are_left_as_found(setting):
    expression, operands = problem(len(PROBLEMS) - 1)
    with threadpoolctl.threadpool_limits(setting, user_api="blas"):
        found = blas_threads()
        ff.contract(expression, *operands, threads=2)
        assert blas_threads() == found
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda _: ff.contract(expression, *operands, threads=2), range(12)))
        assert blas_threads() == found


@needs_blas_control
def test_blas_is_held_and_restored_from_any_thread():
    """The other thread is the first to come and the first to leave."""
    entered, may_leave = threading.Event(), threading.Event()

    def first(_):
        entered.set()
        may_leave.wait(60)

    def second(_):
        may_leave.set()
        holding.result()
        return blas_threads()

    with threadpoolctl.threadpool_limits(3, user_api="blas"), ThreadPoolExecutor(1) as other:
        found, holding = blas_threads(), other.submit(blas.single_threaded, first)
        entered.wait(60)
        assert set(blas_threads()) == {1}
        assert set(blas.single_threaded(second)) == {1}
        assert blas_threads() == found


@needs_blas_control
def test_blas_is_restored_wherever_control_c_lands(without_collections):
    def interrupted(at):
        events = itertools.count()

        def press(_frame, event, _argument):
            if event == "call" and next(events) == at:
                raise KeyboardInterrupt

        sys.setprofile(press)
        try:
            blas.single_threaded(lambda _: None)
        except KeyboardInterrupt:
            return True
        finally:
            sys.setprofile(None)

    libraries = list(itertools.chain(*blas._blas_threads.libraries))
    with threadpoolctl.threadpool_limits(3, user_api="blas"):
        at = 0
        while interrupted(at):
            assert {x.get_num_threads() for x in libraries} == {3}, at
            at += 1
    assert at > 10


def use_threads():
    for number in range(len(PROBLEMS)):
        expression, operands = problem(number)
        assert_close(ff.contract(expression, *operands, threads=2), expression, operands)
    assert "fiberfuse" in {thread.name for thread in threading.enumerate()}


def fork_after_using_threads():
    def child_work():
        assert blas_threads() == found
        use_threads()

    found = blas_threads()
    use_threads()
    # As if another of the parent's threads were in the middle of a call.
    child = multiprocessing.get_context("fork").Process(target=child_work, daemon=True)
    blas.single_threaded(lambda _: child.start())
    child.join(120)
    assert child.exitcode == 0
    use_threads()


def test_a_forked_child_uses_threads_after_its_parent_did(in_fresh_process):
    in_fresh_process(fork_after_using_threads)


def fork_while_a_thread_takes_a_fingerprint():
    inside, parent, sha256 = threading.Event(), os.getpid(), hashlib.sha256

    def stalled(*arguments):
        if os.getpid() == parent:
            inside.set()
            threading.Event().wait()
        return sha256(*arguments)

    def work():
        expression, operands = problem(0)
        for _ in range(2):  # patterns are hashed on their second sight
            assert_close(ff.contract(expression, *operands), expression, operands)

    hashlib.sha256 = stalled
    threading.Thread(target=work, daemon=True).start()
    assert inside.wait(60)
    child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_forked_child_inherits_no_held_lock(in_fresh_process):
    in_fresh_process(fork_while_a_thread_takes_a_fingerprint)
