"""A BLAS that keeps a count for each thread, as MKL and OpenBLAS on OpenMP do."""

import itertools
import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import threadpoolctl

from fiberfuse.kernels.crew import Calls
from fiberfuse.runtime import blas, threads


class Library:
    """A thread follows the global count until it sets its own; setting gives the old one, or 0."""

    def __init__(self, internal_api, threading_layer):
        self.internal_api, self.threading_layer = internal_api, threading_layer
        self.global_count, self.local = 8, threading.local()

    def get_num_threads(self):
        return getattr(self.local, "count", 0) or self.global_count

    def set_num_threads(self, count):
        previous, self.local.count = getattr(self.local, "count", 0), count
        return previous if self.internal_api == "mkl" else None

    def info(self, debugging_info):
        return {"thread_limit_scope": "current_thread"}


KINDS = {"mkl": "intel", "openblas": "openmp", "blis": "pthreads"}


@pytest.fixture(params=KINDS)
def library(request, monkeypatch):
    library = Library(request.param, KINDS[request.param])
    loaded = SimpleNamespace(select=lambda user_api: SimpleNamespace(lib_controllers=[library]))
    monkeypatch.setattr(threadpoolctl, "ThreadpoolController", lambda: loaded)
    monkeypatch.setattr(threads, "_pool", threads._Pool())
    monkeypatch.setattr(blas, "_blas_threads", blas._BlasThreads())
    return library


def hold(work, threads=1):
    return blas._blas_threads.run(work, threads)


def test_overlapping_calls_leave_each_thread_its_own_count(library):
    entered, may_leave = threading.Event(), threading.Event()

    def wait(_):
        entered.set()
        may_leave.wait(60)
        return library.get_num_threads()

    def first():
        library.set_num_threads(5)
        return hold(wait), library.get_num_threads()

    def second(_):
        may_leave.set()
        return holding.result(), library.get_num_threads()

    library.set_num_threads(3)
    with ThreadPoolExecutor(1) as other:
        holding = other.submit(first)
        entered.wait(60)
        assert hold(second) == ((1, 5), 1)
    assert library.get_num_threads() == 3


def test_a_call_within_a_call_leaves_the_hold(library):
    assert hold(lambda _: (hold(int), library.get_num_threads())) == (1, 1)
    assert library.get_num_threads() == 8


@pytest.mark.parametrize("library", ["mkl"], indirect=True)
def test_a_thread_goes_on_following_the_global_count(library):
    hold(int)
    library.global_count = 6
    assert library.get_num_threads() == 6


def test_helpers_are_held_too_even_if_they_are_older_than_the_library(library):
    def counts_of_members(members):
        together, counts = threading.Barrier(members), []

        def part(_member, _part):
            together.wait(60)
            counts.append(library.get_num_threads())

        threads.share(Calls(part), members, members)
        return counts

    assert counts_of_members(2) == [8, 8]
    assert hold(counts_of_members, 3) == [1, 1, 1]


def test_the_count_is_restored_wherever_control_c_lands(library, without_collections):
    hold(int)
    for at in itertools.count():
        events = itertools.count()

        def press(_frame, event, _argument, at=at, events=events):
            if event in ("call", "return") and next(events) == at:
                raise KeyboardInterrupt

        sys.setprofile(press)
        try:
            hold(int)
            break
        except KeyboardInterrupt:
            assert library.get_num_threads() == 8, at
        finally:
            sys.setprofile(None)
    assert at > 10


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_within_a_call_has_its_count_back(library):
    def child_work():
        blas._blas_threads.after_fork()
        assert library.get_num_threads() == 8

    child = multiprocessing.get_context("fork").Process(target=child_work, daemon=True)
    hold(lambda _: hold(lambda _: child.start()))
    child.join(60)
    assert child.exitcode == 0
