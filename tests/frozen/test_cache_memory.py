"""The cache follows the memory that the process may use, and never makes a call fail."""

import resource
from pathlib import Path

import numpy as np
import pytest
from networks import scattered
from scale import peaks

import fiberfuse as ff
from fiberfuse.cache import calls, giving_way
from fiberfuse.errors import MemoryLimitError
from fiberfuse.recording import tapes
from fiberfuse.runtime import memory

on_linux = pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs /proc")


def test_the_default_limit_follows_the_free_memory(monkeypatch):
    ff.clear_cache()
    monkeypatch.setattr(calls, "chosen_limit", None)
    for free, limit in [(8e7, 10**7), (2.0**40, 2**30)]:
        monkeypatch.setattr(memory, "available_bytes", lambda free=free: free)
        assert ff.cache_info().limit == limit


def test_a_refusal_that_the_cache_did_not_cause_leaves_it_alone():
    ff.clear_cache()
    ff.contract("i,i->", np.ones(3), np.ones(3))
    with pytest.raises(MemoryLimitError):
        ff.contract("i,j->ij", np.ones(3000), np.ones(3000), memory_limit="1MB")
    assert ff.cache_info().entries == 1


def test_a_large_scratch_is_kept_until_its_memory_is_wanted(monkeypatch):
    def needing_all_memory():
        if tapes.large_scratch_bytes():
            raise MemoryError

    monkeypatch.setattr(tapes, "_LARGEST_KEPT_SCRATCH", 1000)
    monkeypatch.setattr(memory, "free_bytes", lambda: 10**5)
    monkeypatch.setattr(memory, "available_bytes", lambda: 1e9)
    a = np.random.default_rng(0).normal(size=(150, 150))
    cube, other = (ff.freeze("ij,jk,kl->il", a, a, a) for _ in range(2))
    for make_room in (ff.clear_cache, lambda: giving_way(needing_all_memory, None)):
        for frozen in (other, cube):
            np.testing.assert_allclose(frozen(a, a, a), (a @ a @ a).ravel(), atol=1e-9)
            assert a.nbytes <= tapes.large_scratch_bytes() < 2 * a.nbytes
        make_room()
        assert not tapes.large_scratch_bytes()


def large_calls_after_the_cache_has_filled(name):
    rng, v = np.random.default_rng(0), np.ones(500)
    ff.contract("ij,jk->ik", np.ones((200, 200)), np.ones((200, 200)), threads=1)
    cap = peaks.status_bytes("VmSize") + 450_000_000
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    ff.set_cache_limit(2**30)
    while ff.cache_info().nbytes < 320_000_000:
        a = scattered(rng, (3000, 3000), 30_000)
        for _ in range(3):
            ff.contract("ij,jk->ik", a, a, threads=1)
    # The results take 160 MB.
    text = "; ".join(f"X{n}(i,j) = {n + 1} v(i) v(j)" for n in range(80))
    found = getattr(ff, name)(text, v, threads=1, outputs=[f"X{n}" for n in range(80)])
    assert (found if name == "contract" else found.pattern)[79].shape == (500, 500)
    assert ff.cache_info().nbytes < 100_000_000


@on_linux
@pytest.mark.memory
@pytest.mark.parametrize("name", ["contract", "freeze"])
def test_the_cache_gives_way(in_fresh_process, name):
    in_fresh_process(large_calls_after_the_cache_has_filled, name)
