"""What a task asks of a cluster whose nodes differ. Ray is a mock that only lists them."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import fiberfuse as ff
from fiberfuse.slicing.cluster import Cluster


def cluster_of(monkeypatch, *nodes):
    listed = [{"Alive": True, "Resources": {"CPU": c, "memory": m}} for c, m in nodes]
    listed.append({"Alive": False, "Resources": {"CPU": 999.0, "memory": 999e9}})
    ray = SimpleNamespace(is_initialized=lambda: True, remote=lambda f: f, nodes=lambda: listed)
    monkeypatch.setitem(sys.modules, "ray", ray)
    return Cluster(None)


@pytest.mark.parametrize(
    ("wanted", "granted"),
    [
        ((1, 50e9), (1, 50e9)),
        ((32, 1e9), (32, 1e9)),
        ((32, 50e9), (4, 50e9)),
        ((99, 1e9), (64, 1e9)),
        ((8, 300e9), (4, 100e9)),
    ],
)
def test_a_node_with_many_cores_and_little_memory_caps_no_request(monkeypatch, wanted, granted):
    cluster = cluster_of(monkeypatch, (64.0, 2e9), (4.0, 100e9), (0.0, 500e9))
    assert cluster.request(*wanted) == {"num_cpus": granted[0], "memory": granted[1]}


def test_a_request_fits_one_node_and_is_whole_if_any_node_holds_it(monkeypatch):
    rng = np.random.default_rng(0)
    for *nodes, (threads, peak) in rng.integers(1, 9, (200, 4, 2)).tolist():
        cpus, memory = cluster_of(monkeypatch, *nodes).request(threads, peak).values()
        assert any(cpus <= c and memory <= m for c, m in nodes)
        assert memory == min(peak, max(m for _, m in nodes))
        assert (cpus == threads) == any(threads <= c and memory <= m for c, m in nodes)


def test_a_head_whose_workers_are_yet_to_start(monkeypatch):
    assert cluster_of(monkeypatch, (0.0, 8e9)).request(4, 1e9) == {"num_cpus": 1, "memory": 1e9}


def test_without_ray_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ff.FiberfuseError, match=r"pip install ray$"):
        ff.contract("ij,jk->ik", np.eye(4), np.eye(4), executor="ray")
