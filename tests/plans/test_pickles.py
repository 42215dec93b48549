"""Plans in other processes and later releases."""

import copy
import math
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from networks import random_tensor

import fiberfuse as ff
from fiberfuse import plans
from fiberfuse.errors import FormatError

PROGRAM = "X(i,l) = A(i,j) B(j,k) A(k,l) - 1/2 B(l,i)"
FIXTURES = Path(__file__).parents[1] / "fixtures"


def problem():
    rng = np.random.default_rng(0)
    A, B = (random_tensor(rng, (10, 10), density=0.3) for _ in "AB")
    a, b = A.todense(), B.todense()
    return A, B, a @ b @ a - b.T / 2


@pytest.mark.parametrize("clone", [lambda p: pickle.loads(pickle.dumps(p)), copy.deepcopy])
def test_a_copy_has_the_same_path_report_and_options(clone):
    A, B, expected = problem()
    p = ff.plan(PROGRAM, A, B, dtype=complex, onto=A, spaces={"j": slice(0, 10)})
    twin = clone(p)
    assert (twin.path, twin.report.to_dict()) == (p.path, p.report.to_dict())
    np.testing.assert_array_equal(twin(A, B).data, expected[tuple(A.coords)] + 0j, strict=True)


def test_another_process_skips_the_search():
    A, B, expected = problem()
    script = """
import pickle, sys
from fiberfuse.planning import term_trees
del term_trees.find_trees
p, A, B = pickle.load(sys.stdin.buffer)
pickle.dump((p(A, B), str(p.report)), sys.stdout.buffer)
"""
    p = ff.plan(PROGRAM, A, B)
    printed = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps((p, A, B)))
    result, report = pickle.loads(printed)
    np.testing.assert_array_equal(result.todense(), expected)
    assert report == str(p.report)


def test_a_pickle_does_not_grow_with_the_operands():
    rng = np.random.default_rng(0)
    A = ff.SparseTensor.from_coo(rng.integers(0, 9000, (2, 20_000)), 1.0, (9000, 9000))
    assert len(pickle.dumps(ff.plan("ij,jk->ik", A, A))) < 4000


def test_optimizers_and_executors_stay_behind():
    A, B, _ = problem()
    with ThreadPoolExecutor(1) as pool:
        p = ff.plan("ij,jk,kl", A, B, A, optimize=lambda *_: [(0, 2), (0, 1)], executor=pool)
    twin = pickle.loads(pickle.dumps(p))
    assert twin.path == [(0, 2), (0, 1)]
    np.testing.assert_array_equal(twin(A, B, A).todense(), A.todense() @ B.todense() @ A.todense())


def test_a_newer_version_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(plans, "PICKLE_VERSION", 99)
        stored = pickle.dumps(ff.plan(PROGRAM, *problem()[:2]))
    with pytest.raises(FormatError, match="version 99; upgrade"):
        pickle.loads(stored)


def test_version_1_still_loads():
    """The fixture is `plan(PROGRAM, TensorSpec((10, 10), 30), TensorSpec((10, 10), 30))`."""
    A, B, expected = problem()
    p = pickle.loads((FIXTURES / "plan_version1.pickle").read_bytes())
    np.testing.assert_array_equal(p(A, B).todense(), expected)
    assert len(p.path) == 2
    assert PROGRAM in str(p.report)
    assert PROGRAM in p.report._repr_html_()
    assert math.isnan(p.report.seconds)


def test_version_2_still_loads():
    """The fixture is `plan(PROGRAM, a, a, onto=a, threads=1, memory_limit="1GB")`, for the spec
    `a = TensorSpec.conserving([np.arange(10) % 2] * 2, "xor")`."""
    A, B, expected = problem()
    p = pickle.loads((FIXTURES / "plan_version2.pickle").read_bytes())
    parity = np.arange(10) % 2
    np.testing.assert_array_equal(p(A, B).todense(), expected * (parity[:, None] == parity))
    assert (p.report.multiplies, p.report.output_nnz) == (600, 50)
    assert 0 < p.report.seconds < p.report.first_seconds
    assert "i³" in str(p.report)
    assert PROGRAM in p.report._repr_html_()
