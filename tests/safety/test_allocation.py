"""An allocation that fails raises MemoryError, leaks nothing and spoils nothing."""

import os
import resource
import signal
from pathlib import Path

import numpy as np
import pytest
from forcing import ROUTES, forced_runner
from networks import assert_identical, dense, nest_steps, operands_for, scattered
from safety.heap import allocated_bytes, needs_glibc

import fiberfuse as ff
from fiberfuse.runtime.budget import Budget

NESTS = {
    "flagged": ("ij,jk,kl->il", dict.fromkeys("ijkl", 300), (0.02, 0.02, 0.02)),
    "listed": ("ij,jk,kl->il", dict.fromkeys("ijkl", 300), (0.02, 0.02, 0.02)),
    "hashed": ("ij,jk,kl->il", {"i": 9, "j": 50, "k": 900, "l": 900}, (0.3, 0.05, 0.01)),
    "ordered": ("ij,ij->ij", {"i": 9, "j": 5000}, (0.4, 0.4)),
    "fused": ("ij,jk,ik->", {"i": 40, "j": 50, "k": 900}, (0.1, 0.1, 0.1)),
    "tiles": ("Kuv,ui,vm->Kim", dict.fromkeys("Kuvim", 30), (0.6, 0.6, 0.6)),
}


def starved_runs(route, threads):
    """A function that runs a nest under rising limits, so that each allocation fails in turn."""
    expression, extents, densities = NESTS[route]
    operands = operands_for(np.random.default_rng(0), expression, extents, densities)
    runner, expected = forced_runner(expression, operands, {"threads": threads}, **ROUTES[route])

    def sweep():
        limit, failures = 8.0, 0
        while True:
            for step in nest_steps(runner):
                step.budget = Budget(limit)
                step.spare.clear()
            try:
                result = runner.run(operands)[0]
            except MemoryError:
                limit, failures = limit * 1.15, failures + 1
            else:
                assert_identical(result, expected)
                return failures

    return sweep


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("route", NESTS)
def test_each_allocation_of_a_nest_may_fail(route, threads, eager_threads):
    assert starved_runs(route, threads)() > 20


@pytest.mark.parametrize("route", NESTS)
def test_a_first_run_under_any_limit_is_right_or_refused(route, eager_threads):
    expression, extents, densities = NESTS[route]
    operands = operands_for(np.random.default_rng(0), expression, extents, densities)
    expected, outcomes = ff.contract(expression, *operands), set()
    for limit in 4 ** np.arange(3, 15):
        try:
            _, result = forced_runner(expression, operands, memory_limit=limit, **ROUTES[route])
        except ff.FiberfuseError as error:
            outcomes.add(isinstance(error, MemoryError) and "refused")
        else:
            np.testing.assert_array_equal(dense(result), dense(expected))
            outcomes.add("right")
    assert outcomes == {"right", "refused"}


@needs_glibc
@pytest.mark.memory
@pytest.mark.parametrize("route", NESTS)
def test_failed_allocations_leak_nothing(route):
    sweep = starved_runs(route, 1)

    def growth():
        before = allocated_bytes()
        sweep()
        return allocated_bytes() - before

    # A leak would show in every sweep; the allocator's own caches fill only once.
    assert any(growth() < 256 for _ in range(20))


def leave_address_space(megabytes):
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    limit = pages * os.sysconf("SC_PAGE_SIZE") + megabytes * 2**20
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def exhaust_the_address_space():
    rng = np.random.default_rng(0)
    small = scattered(rng, (900, 900), 30_000)
    expected = ff.contract("ij,jk->ik", small, small, threads=2)
    ff.contract("ij,jk->ik", small.todense(), small.todense(), threads=2)
    column, tall = scattered(rng, (10**6, 3), 60_000), np.ones((20_000, 2))
    leave_address_space(200)
    growth = []
    for threads in (1, 2):
        before = allocated_bytes()
        for operand in (column, tall):
            with pytest.raises(MemoryError):
                ff.contract("ik,jk->ij", operand, operand, threads=threads)
        with pytest.raises(MemoryError):
            forced_runner("ik,jk->ij", [column] * 2, {"threads": threads}, **ROUTES["hashed"])
        growth.append(allocated_bytes() - before)
    assert growth[-1] < 2**20, growth
    assert_identical(ff.contract("ij,jk->ik", small, small, threads=2), expected)


@needs_glibc
@pytest.mark.memory
def test_the_system_refuses_memory(in_fresh_process):
    in_fresh_process(exhaust_the_address_space)


def first_blas_product(size, megabytes, threads):
    import scipy.linalg  # noqa: F401  (its own size depends on the number of cores)

    signal.alarm(60)  # ends a process that OpenBLAS keeps trying for a buffer
    a = np.ones((size, size))
    leave_address_space(megabytes)
    assert (ff.contract("ij,jk->ik", a, a, threads=threads) == size).all()


@needs_glibc
@pytest.mark.memory
@pytest.mark.parametrize("case", [(600, 25, 1), (1500, 400, 8), (1500, 1000, 16)], ids=str)
def test_blas_is_never_left_waiting_for_address_space(case, in_fresh_process):
    in_fresh_process(first_blas_product, *case)


def blocks_without_room_for_blas():
    signal.alarm(60)
    rng = np.random.default_rng(0)
    array = np.kron(np.eye(3), np.ones((150, 150))) * (rng.random((450, 450)) < 0.9)
    a, expected = ff.SparseTensor.from_dense(array), np.einsum("ij,jk->ik", array, array)
    leave_address_space(60)
    np.testing.assert_array_equal(ff.contract("ij,jk->ik", a, a, threads=16).todense(), expected)


@needs_glibc
@pytest.mark.memory
def test_blocks_give_way_where_blas_has_no_room(in_fresh_process):
    in_fresh_process(blocks_without_room_for_blas)
