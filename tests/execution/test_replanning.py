"""What is left of a contraction is planned again when a step's size is a surprise."""

import numpy as np
import pytest
from forcing import ROUTES, forced_runner
from networks import random_values, scattered

import fiberfuse as ff
from fiberfuse.estimation.sampling import Sampler
from fiberfuse.scheduling.walk import _Walk


@pytest.mark.parametrize("route", ["chosen", "no lists", "unfused"])
@pytest.mark.parametrize("optimize", [None, [(0, 1), (0, 2), (0, 1)]])
def test_factors_that_agree_far_more_than_chance_would_have_it(route, optimize, monkeypatch):
    replans, replanned = [], _Walk.replanned

    def spy(self, region, top, *known):
        replans.extend([top] * (top is region.tree))
        return replanned(self, region, top, *known)

    monkeypatch.setattr(_Walk, "replanned", spy)
    monkeypatch.setattr(Sampler, "nnz", lambda *_: None)  # a sample would spoil the surprise
    rng, n = np.random.default_rng(0), 700
    a, c, d = (scattered(rng, (n, n), nnz) for nnz in (8000, 3000, 3000))
    b = ff.SparseTensor.from_coo(a.coords, random_values(rng, a.nnz, float), a.shape)
    operands, policy = [a, b, c, d], ROUTES[route] | {"fusion": "never"}
    runner, first = forced_runner("ij,ij,jk,kl->il", operands, {"optimize": optimize}, **policy)
    assert replans
    expected = (a.todense() * b.todense()) @ c.todense() @ d.todense()
    np.testing.assert_array_equal(first.todense(), expected)
    np.testing.assert_array_equal(runner.run(operands)[0].todense(), expected)
