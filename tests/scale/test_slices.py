"""Sliced runs against NumPy and against whole runs, with slices far smaller than real ones."""

import itertools
import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from networks import (
    DTYPES,
    assert_canonical,
    assert_matches_einsum,
    dense,
    presence,
    random_network,
    random_tensor,
)
from numpy.testing import assert_array_equal
from scale.executors import OnDemand

import fiberfuse as ff
from fiberfuse import executable
from fiberfuse.errors import MemoryLimitError, OptionError
from fiberfuse.slicing import counts, decision, statements
from fiberfuse.slicing.joining import interleaved


@pytest.fixture
def cut_at_random(monkeypatch):
    """Every call is sliced, along a random choice of its free and summed indices."""
    chance = random.Random(0)

    def cut(model, budget):
        for _ in range(chance.randint(0, 3)):
            term = chance.choice(model.terms)
            found = counts.doublings(model, term, [*model.indices, *term.scaled.busiest_indices()])
            if found:
                counts.adopt(model, term, chance.choice(found))

    def plan_slices(planned):
        if planned.job.nested:
            return decision.plan_slices(planned)
        return decision.sliced(replace(planned.job, trees=planned.trees), planned.operands)

    def start():
        ff.clear_cache()
        monkeypatch.setattr(statements, "cut_to_fit", cut)
        monkeypatch.setattr(executable, "plan_slices", plan_slices)

    yield start
    ff.clear_cache()


def assert_same(found, expected):
    assert type(found) is type(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert_array_equal(dense(found), dense(expected))
    assert_array_equal(presence(found), presence(expected))


@pytest.mark.parametrize("seed", range(4))
def test_random_networks_match_numpy_in_any_slices(cut_at_random, seed):
    cut_at_random()
    rng = np.random.default_rng(seed)
    for _ in range(60):
        expression, operands = random_network(rng, rng.choice(DTYPES))
        result = ff.contract(expression, *operands)
        assert_matches_einsum(result, expression, operands)
        if isinstance(result, ff.SparseTensor):
            assert_same(ff.SparseTensor.from_bytes(result.to_bytes()), result)


def test_blocks_tile_the_result(cut_at_random):
    cut_at_random()
    rng = np.random.default_rng(5)
    for _ in range(60):
        expression, operands = random_network(rng)
        expected = np.einsum(expression, *map(dense, operands))
        covered = np.zeros(expected.shape, int)
        for place, block in ff.contract_slices(expression, *operands):
            assert_array_equal(dense(block), expected[place])
            covered[place] += 1
        assert (covered == 1).all()


@pytest.mark.parametrize("limit", [0, 2000, 1e9])
def test_interleaved_blocks_are_merged_in_order_within_any_limit(limit):
    whole = random_tensor(np.random.default_rng(8), (5, 6, 7), density=0.4).todense()
    blocks = [
        ((i, j, k), ff.SparseTensor.from_dense(whole[i : i + 3, j : j + 2, k : k + 4]))
        for k, j, i in itertools.product((0, 4), (0, 2, 4), (0, 3))
    ]
    merged = list(interleaved(blocks, list(map(range, whole.shape)), whole.shape, limit))
    assert (len(merged) == 1) == (limit == 1e9)
    assert_array_equal(np.hstack([part.coords for part in merged]), np.nonzero(whole))
    assert_array_equal(np.hstack([part.data for part in merged]), whole[whole != 0])


PROGRAMS = [
    ("X(i,k) = A(i,j) B(j,k) - 2 B(i,j) A(k,j) + A(i,k)", {}),
    ("X(i,k) = P(i/k) A(i,j) conj(B(j,k))", {"format": "dense"}),
    ("X(i,k) = A(i,j) D(j,k) + D(i,j) D(j,k)", {}),
    ("X(i,k) = D(i,j) D(j,k)", {"format": "sparse", "drop_tol": 4}),
    ("X(k,i) = A(i,j) B(j,k) + B(i,k)", {"drop_tol": 2}),
    ("X(i,k) = A(i,j) B(j,k)", {"drop_tol": 2, "format": "dense"}),
    ("X(i,k) = A(i,j) B(j,k) + A(k,i)", {"onto": "B", "drop_tol": 1}),
    ("X(i,k) = A(i,j) B(j,k)", {"onto": "A", "format": "dense"}),
    ("Y(i,k) = A(i,j) B(j,k); X(i) = Y(i,k) Y(k,i)", {"outputs": ("Y", "X", "Y"), "drop_tol": 2}),
    ("X(i,k) = (A(i,j) + B(j,i)) (B(j,k) - A(k,j))", {}),
    ("s = A(i,j) B(i,j); t = s s + A(i,i); X(i,j) = t B(i,j) + s A(j,i)", {}),
    ("s = E(i,j) A(i,j); X(i,j) = s B(i,j)", {}),
    ("X(i,a) = A(i,j) B(j,a) + D(i,b) A(b,a)", {"spaces": {"ij": slice(3), "ab": slice(3, 7)}}),
    ("X(i,a) = A(i,j) B(j,a)", {"spaces": {"ij": slice(None, None, -2), "a": slice(1, 7, 2)}}),
    ("X(i,l) = A(i,j) B(j,k) A(k,l)", {"optimize": [(1, 2), (0, 1)]}),
]


def program_operands(rng, expression, dtype):
    tensors = {name: random_tensor(rng, (7, 7), dtype, 0.3) for name in "AB"}
    tensors |= {
        "D": dense(random_tensor(rng, (7, 7), dtype, 1)),
        "E": ff.SparseTensor((7, 7), dtype),
    }
    return tensors, {name: x for name, x in tensors.items() if f"{name}(" in expression}


@pytest.mark.parametrize(("expression", "options"), PROGRAMS)
def test_programs_and_options_give_what_a_whole_run_gives(cut_at_random, expression, options):
    rng, cases = np.random.default_rng(1), []
    for dtype in ("float64", "complex64", "int8", "float16"):
        tensors, named = program_operands(rng, expression, dtype)
        given = options | ({"onto": tensors[options["onto"]]} if "onto" in options else {})
        cases.append((named, given, ff.contract(expression, **named, **given)))
    cut_at_random()
    for named, given, expected in cases:
        found = ff.contract(expression, **named, **given)
        several = isinstance(expected, tuple)
        for one, other in zip(found, expected, strict=True) if several else [(found, expected)]:
            assert_same(one, other)


@pytest.mark.parametrize(
    "expression",
    [
        "Y(i,k) = A(i,j) B(j,k) - 2j A(k,i); X(i) = Y(i,k) conj(Y(k,i)) + Y(i,i)",
        "Y(i,k) = A(i,j) conj(B(j,k)); Z(i,k) = Y(k,j) A(j,i); X(i,k) = Z(i,j) Y(j,k)",
    ],
)
def test_an_intermediate_without_room_is_written_out_where_it_is_read(expression):
    named = program_operands(np.random.default_rng(2), expression, "complex128")[1]
    assert_same(
        ff.contract(expression, **named, memory_limit=800), ff.contract(expression, **named)
    )


def test_nan_times_an_absent_entry_adds_nothing(cut_at_random):
    cut_at_random()
    a = ff.SparseTensor.from_coo([[0, 1, 2, 3], [0, 1, 2, 3]], [np.nan, 1, np.inf, -np.inf], (4, 4))
    b = ff.SparseTensor.from_coo([[1, 2, 3], [0, 1, 1]], [2.0, 1, 1], (4, 2))
    for _ in range(5):
        ff.clear_cache()
        assert_array_equal(ff.contract("ij,jk->k", a, b).todense(), [2, np.nan])


def test_modes_beyond_32_bits_are_cut_where_their_entries_are(cut_at_random):
    rng = np.random.default_rng(3)
    places = rng.integers(0, 2**62, 12)
    a, b = (
        ff.SparseTensor.from_coo(places[rng.integers(12, size=(2, 50))], np.ones(50), (2**62,) * 2)
        for _ in "ab"
    )
    expected = ff.contract("ij,jk->ik", a, b)
    cut_at_random()
    for _ in range(12):
        ff.clear_cache()
        found = ff.contract("ij,jk->ik", a, b)
        assert_canonical(found)
        assert dict(found.items()) == dict(expected.items())


def test_a_slice_that_runs_out_of_memory_is_halved(monkeypatch):
    rng = np.random.default_rng(4)
    operands = [random_tensor(rng, (12, 12), density=0.4) for _ in range(3)]
    real, refused = executable.Executable.record, []

    def record(self, planned, parts):
        if sum(part.nnz for part in parts) > 60:
            refused.append(planned.job)
            raise MemoryLimitError("too large")
        return real(self, planned, parts)

    monkeypatch.setattr(executable.Executable, "record", record)
    for expression in ("ij,jk,ki->", "ij,jk,kl->il"):
        assert_matches_einsum(ff.contract(expression, *operands), expression, operands)
    assert len(refused) > 2
    ff.clear_cache()


def test_executors_give_the_same_bits_in_whatever_order_tasks_end():
    rng = np.random.default_rng(6)
    a = random_tensor(rng, (300, 300), density=0.1)
    a = a.with_data(rng.standard_normal(a.nnz))
    text, options = "X(i) = A(i,j) A(j,k) A(k,i) + A(i,j) A(j,i)", {"memory_limit": "1MB"}
    matrix = a.todense()
    expected = np.diag(matrix @ matrix @ matrix + matrix @ matrix)
    reversing = OnDemand(reversed)
    first = ff.contract(text, a, executor=reversing, **options)
    assert reversing.ran > 4
    np.testing.assert_allclose(first.todense(), expected, atol=1e-9)
    processes = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    for executor in (ThreadPoolExecutor(3), processes):
        with executor:
            assert_same(ff.contract(text, a, executor=executor, **options), first)


@pytest.mark.parametrize("executor", ["dask", 4, object()])
def test_other_executors_are_refused(executor):
    with pytest.raises(OptionError, match="executor must be 'ray' or"):
        ff.contract("i->", np.ones(3), executor=executor)


def test_only_long_work_shows_a_bar(monkeypatch, capsys):
    a = np.arange(36.0).reshape(6, 6)
    assert_array_equal(ff.contract("ij,jk->ik", a, a, progress=True), a @ a)
    assert capsys.readouterr().err == ""
    ff.clear_cache()
    monkeypatch.setattr(decision, "_LONG_WORK", 0)
    assert_array_equal(ff.contract("X(i,k) = A(i,j) A(j,k) + A(i,k)", a, progress=True), a @ a + a)
    assert "2/2" in capsys.readouterr().err


def test_contract_slices_checks_its_call_before_the_first_block():
    with pytest.raises(OptionError, match="one output"):
        ff.contract_slices("X(i) = A(i)", np.ones(2), outputs=["X"])


def test_a_large_sparse_result_fills_a_strided_array():
    a = random_tensor(np.random.default_rng(7), (200, 200), density=0.1)
    out = np.ones((200, 400))[:, ::2].T
    ff.contract("ij,jk->ik", a, a, out=out)
    assert_array_equal(out, a.todense() @ a.todense())
