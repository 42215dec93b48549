"""A report's steps and methods are those that a call runs."""

import numpy as np
import pytest
from equations.programs import Program
from forcing import ROUTES, forced
from networks import operands_for, random_network, scattered

import fiberfuse as ff
from fiberfuse.cache import calls
from fiberfuse.kernels.tape.spec import Kind
from fiberfuse.methods.stages import EmptyStage
from fiberfuse.methods.table import METHODS
from fiberfuse.scheduling import building


@pytest.fixture
def recorded(monkeypatch):
    """The method and indices of each stored step, taken down where it is recorded."""
    steps, record_sum = [], building.record_sum

    def spy_on(method):
        record = method.record

        def spy(stage, factors):
            result = record(stage, factors)
            steps.append((method.method, set(result.indices)))
            return result

        monkeypatch.setattr(method, "record", spy)

    def spy_on_sum(recorder, addends, indices, *others):
        steps.append(("sum", set(indices)))
        return record_sum(recorder, addends, indices, *others)

    for method in (*METHODS, EmptyStage):
        spy_on(method)
    monkeypatch.setattr(building, "record_sum", spy_on_sum)
    return steps


def methods_that_agree(recorded, text, *operands, **options):
    p = ff.plan(text, *operands, **options)
    stored = [step for step in p.report.to_dict()["steps"] if step["stage"] == step["number"]]
    reported = [(step["method"], set(step["indices"])) for step in stored]
    for run in (lambda: ff.contract(text, *operands, **options), lambda: p(*operands)):
        ff.clear_cache()
        recorded.clear()
        run()
        if not recorded and reported:  # a tiny product, whose search leaves its lists
            run()
            (executable,) = (entry.content for entry in calls.entries.values() if entry.glance)
            assert executable.job.tiny
            (tape,) = executable.recording.routines
            lists = [op for op in tape.spec.operations if op.kind == Kind.LIST]
            assert [method for method, _ in reported] == ["list"] * len(lists)
        else:
            assert recorded == reported
    return {method for method, _ in reported}


@pytest.mark.parametrize("route", ["chosen", "no lists", "blocks", "fused"])
def test_random_programs(recorded, route):
    seen = set()
    for seed in range(30):
        program = Program(seed + 100 * list(ROUTES).index(route), "float64", dense_share=0.25)
        options = {"spaces": program.spaces, "outputs": program.names}
        with forced(route):
            seen |= methods_that_agree(recorded, program.text, program.operands, **options)
    assert seen >= {"sum", {"chosen": "list", "blocks": "blocks"}.get(route, "nest")}


def test_random_networks(recorded):
    seen = set()
    for seed in range(120):
        expression, operands = random_network(np.random.default_rng(seed))
        seen |= methods_that_agree(recorded, expression, *operands)
    assert seen >= {"list", "dense", "empty"}


def test_sizes_at_which_the_cost_model_takes_every_method(recorded):
    rng, seen = np.random.default_rng(0), set()
    for text in ("ij,jk,kl->il", "ij,jk,ki->i", "ijk,jr,kr->ir", "ij,ij,jk,kl->il") * 4:
        extents = {index: int(rng.integers(20, 70)) for index in "ijklr"}
        densities = rng.choice([None, 0.02, 0.2, 0.9], text.count(",") + 1)
        seen |= methods_that_agree(recorded, text, *operands_for(rng, text, extents, densities))
    a = scattered(rng, (20_000, 20_000), 200_000)
    seen |= methods_that_agree(recorded, "ij,jr,rs->is", a, np.ones((20_000, 16)), np.eye(16))
    table, rows = scattered(rng, (9, 9, 9), 80), np.ones((3000, 9))
    seen |= methods_that_agree(recorded, "ijk,zi,zj->zk", table, rows, rows)
    assert seen >= {method.method for method in METHODS}


def test_a_surprise_gives_the_report_the_same_new_steps(recorded, monkeypatch):
    monkeypatch.setattr("fiberfuse.estimation.sampling.Sampler.nnz", lambda *_: None)
    rng = np.random.default_rng(0)
    a, c, d = (scattered(rng, (700, 700), nnz) for nnz in (8000, 3000, 3000))
    operands = a, ff.SparseTensor.from_coo(a.coords, 1.0, a.shape), c, d
    methods_that_agree(recorded, "ij,ij,jk,kl->il", *operands)
    profile = ff.plan("ij,ij,jk,kl->il", *operands).profile(*operands).to_dict()
    assert profile["profile"]["unplanned"]
