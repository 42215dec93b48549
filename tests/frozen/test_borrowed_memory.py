"""Nothing that outlives a call reads the buffer of a tensor that is gone."""

import gc
import pickle

import numpy as np
import pytest
from forcing import forced
from networks import dense, scattered
from numpy.testing import assert_array_equal

import fiberfuse as ff

U = np.arange(240.0).reshape(60, 4) % 5
LAYOUTS = ["csf", "csr", "coo"]


class Lender:
    """A tensor over a buffer, which is wiped once the tensor is gone."""

    def __init__(self, layout):
        self.owned = scattered(np.random.default_rng(0), (60, 60), 500).with_layout(layout)
        self.buffer = bytearray(self.owned.to_bytes())

    def tensor(self):
        tensor = ff.SparseTensor.from_bytes(self.buffer)
        assert tensor.pattern.borrowed
        return tensor

    def wipe(self):
        gc.collect()
        self.buffer.clear()  # which raises BufferError while any array still reads it


@pytest.fixture(params=["chosen", "nests"])
def route(request):
    with forced(request.param):
        yield


@pytest.mark.parametrize("layout", LAYOUTS)
def test_frozen_calls_and_plans(route, layout):
    lender = Lender(layout)
    a = lender.owned
    frozen = ff.freeze("ij,jr->ir", lender.tensor(), U)
    masked = ff.freeze("ir,jr->ij", U, U, onto=lender.tensor())
    plan = ff.plan("ij,jr,kr->ik", lender.tensor(), U, U, onto=lender.tensor())
    plan(lender.tensor(), U, U)
    lender.wipe()
    assert_array_equal(dense(frozen.pattern.with_data(frozen(a.data, U))), a.todense() @ U)
    assert_array_equal(pickle.loads(pickle.dumps(masked))(U, U), (U @ U.T)[tuple(a.coords)])
    assert_array_equal(plan(a, U, U).data, (a.todense() @ U @ U.T)[tuple(a.coords)])
    assert plan.report.multiplies


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("options", [{}, {"memory_limit": 20_000}, {"drop_tol": 0.5}])
def test_results_and_the_cache(route, layout, options):
    def results(a):
        calls = [("ij->ij", a), ("ij->ji", a), ("ij,ij->ij", a, a), ("ij,jr->ir", a, U)]
        found = [ff.contract(*call, **options) for call in calls for _ in "12"]
        found.append(ff.contract("ir,jr->ij", U, U, onto=a, **options))
        found.append(ff.contract("ir,jr->ij", U, U, onto=a, out=ff.SparseTensor((60, 60))))
        found += [piece for _, piece in ff.contract_slices("ij->ij", a, **options)]
        return found + [
            piece for _, piece in ff.contract_slices("ir,jr->ij", U, U, onto=a, **options)
        ]

    lender = Lender(layout)
    kept = results(lender.tensor())
    lender.wipe()
    for found, expected in zip(kept, results(lender.owned), strict=True):
        assert_array_equal(dense(found), dense(expected))
