import gc
import importlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fiberfuse as ff
from fiberfuse.formats import packed_blocks, packed_moves
from fiberfuse.methods.nest import parts as nests
from fiberfuse.recording import sharing, tables, tapes

TESTS = Path(__file__).resolve().parent


def pytest_collection_finish():
    """The garbage collector would go through all tests and libraries at every full collection."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def late_imports():
    """What a process loads on first need would count in the peak of whichever test came first."""
    for module in ("slicing.running", "slicing.statements", "ranges.rescue", "reporting.report"):
        importlib.import_module(f"fiberfuse.{module}")
    ff.contract("ij,jk", *np.ones((2, 300, 300)))  # BLAS
    ff.clear_cache()


@pytest.fixture
def without_collections():
    """An exception that a test raises in one of the garbage collector's callbacks is discarded."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture(scope="session")
def shared():
    """The folder of real tensors and outside samples that may lie beside the checkout."""
    folder = TESTS.parents[1] / "shared"
    if not folder.is_dir():
        pytest.skip("there is no folder ../shared")
    return folder


@pytest.fixture
def eager_threads(monkeypatch):
    """Small jobs are cut up and shared among threads as large ones are."""
    monkeypatch.setattr(nests, "SMALLEST_SHARED_JOB", 0)
    monkeypatch.setattr(nests, "_SHORTEST_PART", 3000)
    monkeypatch.setattr(nests, "_LONGEST_UNSHARED", 0)
    monkeypatch.setattr(tapes, "SMALLEST_SHARED_JOB", 50)
    monkeypatch.setattr(sharing, "SMALLEST_SHARED_JOB", 50)
    monkeypatch.setattr(sharing, "_SHORTEST_PART", 20)
    monkeypatch.setattr(tables, "SMALLEST_SHARED_JOB", 0)
    ff.clear_cache()
    yield
    ff.clear_cache()


@pytest.fixture
def small_tiles(monkeypatch):
    """Small packed tensors have several tiles in a block, as large ones do."""
    monkeypatch.setattr(packed_blocks, "_TILE_CELLS", 16)
    monkeypatch.setattr(packed_moves, "_LEAST_VIEWED", 4)


@pytest.fixture
def in_fresh_process():
    """Calls a test module's function, on literal arguments, in an interpreter of its own."""

    def call(function, *arguments, **environment):
        file, name = function.__code__.co_filename, function.__name__
        code = (
            f"import runpy, sys; sys.path.append({str(TESTS)!r}); "
            f"runpy.run_path({file!r})[{name!r}](*{arguments!r})"
        )
        done = subprocess.run(
            [sys.executable, "-P", "-X", "faulthandler", "-c", code],
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert done.returncode == 0, done.stdout + done.stderr

    return call
