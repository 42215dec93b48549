"""The threads that share a task's parts."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from fiberfuse.kernels.crew import Calls
from fiberfuse.runtime import threads as threads_module
from fiberfuse.runtime.threads import share


def parts_run(parts, threads):
    seen = []
    share(Calls(lambda member, part: seen.append((member, part))), parts, threads)
    return seen


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
def test_each_part_runs_once(threads):
    for parts in [0, 1, 2, 5, 6, 100] * 50:
        seen = parts_run(parts, threads)
        assert sorted(part for _, part in seen) == list(range(parts))
        assert all(0 <= member < min(threads, parts) for member, _ in seen)


def test_each_member_is_a_thread_of_its_own_also_after_the_helpers_slept():
    for _ in range(3):
        together, threads = threading.Barrier(3, timeout=60), {}

        def meet(member, _, together=together, threads=threads):
            threads[member] = threading.current_thread()
            together.wait()

        share(Calls(meet), 3, 3)
        assert threads[0] is threading.current_thread()
        assert len(set(threads.values())) == 3
        time.sleep(0.01)


def test_an_error_is_raised_once_no_part_is_running():
    running, started = Counter(), []

    def work(_, part):
        started.append(part)
        running[part] += 1
        time.sleep(0.002)
        running[part] -= 1
        if len(started) > 5:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        share(Calls(work), 10_000, 3)
    assert not running.total()
    assert len(started) < 20
    assert len(parts_run(50, 3)) == 50


def test_tasks_within_tasks_and_beside_each_other():
    def nested(_):
        counts = []
        share(Calls(lambda *_: counts.append(len(parts_run(7, 2)))), 9, 3)
        return counts

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(nested, range(40))) == [[7] * 9] * 40


def test_the_parts_run_where_no_thread_can_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(threads_module, "_pool", threads_module._Pool())
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert sorted(parts_run(9, 4)) == [(0, part) for part in range(9)]
