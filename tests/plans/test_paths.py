"""`optimize=` and `plan.path`, against opt_einsum."""

import os
import subprocess
import sys

import numpy as np
import opt_einsum
import pytest
from networks import assert_matches_einsum, dense, random_network, random_tensor

import fiberfuse as ff
from fiberfuse.errors import OptionError

RING = "ab,bc,cd,de,ea,ax->x"


def ring():
    rng = np.random.default_rng(0)
    extents = dict(zip("abcdex", (3, 9, 2, 7, 4, 5), strict=True))
    terms = RING.partition("->")[0].split(",")
    return [random_tensor(rng, tuple(map(extents.get, term)), density=0.6) for term in terms]


def normalised(path):
    return [tuple(sorted(step)) for step in path]


@pytest.mark.parametrize("seed", range(60))
def test_a_path_goes_back_in_and_into_opt_einsum(seed):
    expression, operands = random_network(np.random.default_rng(seed), most_operands=8)
    path = ff.plan(expression, *operands).path
    again = ff.plan(expression, *operands, optimize=path)
    assert again.path == path
    assert_matches_einsum(again(*operands), expression, operands)
    arrays = [dense(x) for x in operands]
    expected = np.einsum(expression, *arrays)
    np.testing.assert_array_equal(opt_einsum.contract(expression, *arrays, optimize=path), expected)


@pytest.mark.parametrize(
    "name", ["auto", "auto-hq", "optimal", "dp", "greedy", "branch-2", "random-greedy", True, False]
)
def test_names_of_opt_einsum(name):
    operands = ring()
    assert_matches_einsum(ff.plan(RING, *operands, optimize=name)(*operands), RING, operands)


def test_a_heuristic_of_opt_einsum_gives_its_own_path():
    operands = ring()
    theirs = opt_einsum.contract_path(RING, *map(dense, operands), optimize="greedy")[0]
    assert ff.plan(RING, *operands, optimize="greedy").path == normalised(theirs)


def test_a_path_of_numpy():
    operands = ring()
    path = np.einsum_path(RING, *map(dense, operands), optimize=("greedy", 10**6))[0]
    assert ff.plan(RING, *operands, optimize=path).path == normalised(path[1:])


def test_a_path_optimizer_is_followed():
    class FromTheEnd(opt_einsum.paths.PathOptimizer):
        def __call__(self, inputs, output, size_dict, memory_limit=None):
            return [(n - 1, n) for n in range(len(inputs) - 1, 0, -1)]

    operands = ring()
    p = ff.plan(RING, *operands, optimize=FromTheEnd())
    assert p.path == [(4, 5), (3, 4), (2, 3), (1, 2), (0, 1)]
    assert_matches_einsum(p(*operands), RING, operands)


@pytest.mark.filterwarnings("ignore")
def test_cotengra():
    cotengra = pytest.importorskip("cotengra")
    operands = ring()
    optimizer = cotengra.HyperOptimizer(methods=["greedy"], max_repeats=4, parallel=False)
    assert_matches_einsum(ff.plan(RING, *operands, optimize=optimizer)(*operands), RING, operands)


def optimizer_named(name):
    library, _, kind = name.partition(".")
    module = pytest.importorskip(library)
    serial = {"parallel": False} if kind.startswith(("Random", "Hyper")) else {}
    few = {"methods": ["greedy"], "max_repeats": 4} if kind.startswith("Hyper") else {}
    return getattr(module, kind)(**serial, **few)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [
        *(f"opt_einsum.{kind}" for kind in ("RandomGreedy", "BranchBound", "DynamicProgramming")),
        *(f"cotengra.{k}Optimizer" for k in ("Auto", "Greedy", "RandomGreedy", "Optimal", "Hyper")),
    ],
)
def test_one_optimizer_serves_a_term_or_several(name):
    operands = ring()
    found = ff.contract(RING, *operands, optimize=optimizer_named(name))
    assert_matches_einsum(found, RING, operands)
    a, b = np.random.default_rng(0).random((2, 3, 3))
    text = "X(i,l) = A(i,j) A(j,k) A(k,l) + A(i,j) B(j,k) A(k,m) B(m,l)"
    found = ff.contract(text, a, b, optimize=optimizer_named(name))
    np.testing.assert_allclose(found, a @ a @ a + a @ b @ a @ b)


@pytest.mark.parametrize("effort", ["auto", "auto-hq", "optimal"])
@pytest.mark.parametrize("library", ["opt_einsum", "cotengra"])
def test_our_optimizer_in_other_libraries(library, effort):
    module, optimizer = pytest.importorskip(library), ff.PathOptimizer(effort)
    contract = module.contract if library == "opt_einsum" else module.einsum
    for seed in range(20):
        expression, operands = random_network(np.random.default_rng(seed), most_operands=12)
        arrays = [dense(x) for x in operands]
        expected = np.einsum(expression, *arrays, optimize="greedy")
        np.testing.assert_allclose(contract(expression, *arrays, optimize=optimizer), expected)


@pytest.mark.parametrize("options", [{"effort": "greedy"}, {"threads": 0}, {"threads": 1.5}])
def test_our_optimizer_refuses_bad_options(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        ff.PathOptimizer(**options)


@pytest.mark.parametrize("optimize", ["fastest", [(0, 9)], [(0, 1)], [(0, 0)], ["a"]])
def test_bad_choices_are_refused(optimize):
    with pytest.raises(OptionError, match="optimize"):
        ff.plan(RING, *ring(), optimize=optimize)


def test_several_terms_have_a_path_each():
    wide, tall = ff.TensorSpec((2, 50)), ff.TensorSpec((50, 2))
    text = "X(i,l) = A(i,j) B(j,k) C(k,l) + D(i,l)"
    p = ff.plan(text, wide, tall, wide, wide)
    assert p.path == [[(0, 1), (0, 1)], [(0,)]]
    for path in (p.path, [[(1, 2), (0, 1)], [(0,)]]):
        assert ff.plan(text, wide, tall, wide, wide, optimize=path).path == path


def test_the_pattern_of_onto_is_no_part_of_the_path():
    mask = ff.SparseTensor.from_coo([[0, 5], [1, 7]], 1.0, (300, 300))
    p = ff.plan("ij,jk->ik", np.ones((300, 300)), np.ones((300, 300)), onto=mask)
    assert p.path == [(0, 1)]
    assert p.report.output_nnz == 2
    assert p.report.multiplies < 300**2


PLANNING = """
import json, numpy as np, fiberfuse as ff
rng = np.random.default_rng(0)
A = ff.SparseTensor.from_coo(rng.integers(0, 300, (2, 9000)), 1.0, (300, 300))
v = ff.SparseTensor.from_coo([np.arange(0, 300, 7)], 1.0, (300,))
ring = " ".join(f"A(n{k},n{(k + 1) % 14}) v(n{k})" for k in range(14))
for text in (ring, "X(i,l) = A(i,j) A(j,k) A(k,l) A(i,l) + A(i,j) A(j,l) v(l) - A(i,j) A(l,j)"):
    p = ff.plan(text, A=A, v=v, memory_limit="1GB", threads=1)
    lines = [line for line in str(p.report).splitlines() if not line.startswith("  time ")]
    print(p.path, lines, json.dumps(p.report.to_dict() | {"seconds": 0, "first_seconds": 0}))
"""


def test_plans_do_not_depend_on_the_hash_seed():
    printed = {
        subprocess.check_output(
            [sys.executable, "-c", PLANNING], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in ("0", "1", "4242")
    }
    assert len(printed) == 1
