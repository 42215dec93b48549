"""Sliced calls that end early, by Ctrl-C or by an error, leave no task behind."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from networks import assert_identical, scattered
from numpy.testing import assert_array_equal
from scale.executors import OnDemand

import fiberfuse as ff
from fiberfuse import executable
from fiberfuse.errors import MemoryLimitError
from fiberfuse.slicing import counts, decision, tasks
from fiberfuse.slicing.growing import GrowingTensor

DEADLINE = 5.0  # seconds; far above the promise of one, for machines that are busy
SUM = "X(i,k) = " + " + ".join(["A(i,j) A(j,k)"] * 6)


@pytest.fixture
def a():
    ff.clear_cache()
    yield scattered(np.random.default_rng(0), (40, 40), 300)
    ff.clear_cache()


def failing_once(function, error, call=2):
    calls = []

    def failing(*arguments):
        calls.append(None)
        if len(calls) == call:
            raise error
        return function(*arguments)

    return failing


def assert_stopped(executor, a):
    assert executor.waiting == []
    assert executor.ran < len(executor.calls)
    matrix = a.todense()
    assert_array_equal(ff.contract(SUM, a, executor=executor).todense(), 6 * matrix @ matrix)


def test_a_failing_task_surfaces_its_error(monkeypatch, a):
    monkeypatch.setattr(
        executable, "run_slice", failing_once(executable.run_slice, OSError("disk"))
    )
    executor = OnDemand()
    with pytest.raises(OSError, match="disk"):
        ff.contract(SUM, a, executor=executor)
    assert_stopped(executor, a)


def test_the_awaited_task_is_cancelled_too(a):
    executor = OnDemand(failing_once(lambda waiting: waiting[:1], KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        ff.contract(SUM, a, executor=executor)
    assert_stopped(executor, a)


def test_a_failing_bar_surfaces_its_error(monkeypatch, a):
    bar = pytest.importorskip("tqdm.auto").tqdm
    monkeypatch.setattr(bar, "update", failing_once(bar.update, BrokenPipeError))
    monkeypatch.setattr(decision, "_LONG_WORK", 0)
    executor = OnDemand()
    with pytest.raises(BrokenPipeError):
        ff.contract(SUM, a, executor=executor, progress=True)
    assert_stopped(executor, a)


def test_the_rest_of_a_block_that_is_too_large_is_not_run(monkeypatch, a):
    monkeypatch.setattr(executable, "run_slice", failing_once(executable.run_slice, MemoryError))
    executor, matrix = OnDemand(), a.todense()
    assert_array_equal(ff.contract(SUM, a, executor=executor).todense(), 6 * matrix @ matrix)
    assert (executor.ran, executor.waiting) == (2 + 2 * 6, [])


@pytest.fixture
def in_many_pieces(monkeypatch):
    """The tasks of several pieces are waiting at once."""
    monkeypatch.setattr(counts, "_SMALL_PIECE", 100)
    divide = counts._divide_result
    monkeypatch.setattr(counts, "_divide_result", lambda m, n, overhead: divide(m, n, 100))


def test_a_traceback_keeps_no_task_waiting(monkeypatch, in_many_pieces, a):
    full = MemoryLimitError("full")
    monkeypatch.setattr(GrowingTensor, "append", failing_once(GrowingTensor.append, full))
    executor = OnDemand()
    with pytest.raises(MemoryLimitError) as held:
        ff.contract(SUM, a, executor=executor, drop_tol=0)
    assert held.value is full
    assert_stopped(executor, a)


def test_closing_the_pieces_cancels_the_rest(in_many_pieces, a):
    executor = OnDemand()
    blocks = ff.contract_slices(SUM, a, executor=executor)
    next(blocks)
    assert executor.waiting
    blocks.close()
    assert_stopped(executor, a)


def interrupt_each_kind_of_worker():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits none
    rng, sent, started = np.random.default_rng(0), [], threading.Event()
    large, small = scattered(rng, (10_000, 10_000), 300_000), scattered(rng, (300, 300), 12_000)
    part_of = tasks.part_of
    tasks.part_of = lambda *arguments: started.set() or part_of(*arguments)

    def triangles(executor):
        return ff.contract("ij,jk,ki->i", *[small] * 3, executor=executor, memory_limit="250kB")

    def press_control_c():
        started.wait()
        time.sleep(0.1)
        sent.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)

    # The parent has used threads and slices before its workers are forked.
    ff.contract("ij,jk->i", large, large, threads=2)
    expected = triangles(None)
    assert started.is_set()
    processes = ProcessPoolExecutor(2, multiprocessing.get_context("fork"))
    for executor in (processes, ThreadPoolExecutor(2), None):
        assert_identical(triangles(executor), expected)
        started.clear()
        threading.Thread(target=press_control_c, daemon=True).start()
        with pytest.raises(KeyboardInterrupt):
            ff.contract("ij,jk,kl,lm,mi->", *[large] * 5, executor=executor, memory_limit="4MB")
        assert time.monotonic() - sent[-1] < DEADLINE
        assert_identical(triangles(executor), expected)


def test_control_c(in_fresh_process):
    in_fresh_process(interrupt_each_kind_of_worker)


def test_slices_run_no_finalizer_that_would_swallow_control_c():
    """Python discards what is raised in `__del__` or in the callback of a weak reference."""
    a = scattered(np.random.default_rng(0), (1500, 1500), 15_000)
    finalizers = []

    def note(frame, event, _):
        code = frame.f_code
        if code.co_filename == weakref.__file__ or code.co_name == "__del__":
            finalizers.append(code.co_qualname)

    blocks = ff.contract_slices("ij,jk->ik", a, a, memory_limit="1MB")
    next(blocks)
    gc.collect()  # what other tests left
    sys.setprofile(note)
    try:
        count = sum(1 for _ in blocks)
    finally:
        sys.setprofile(None)
    assert count > 3
    assert not finalizers
