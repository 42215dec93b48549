"""Networks and programs on tensors of blocks, in every mix of layouts, against NumPy."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from unittest import mock

import numpy as np
import pytest
from equations.programs import Program
from forcing import overriding
from networks import (
    assert_identical,
    assert_matches_einsum,
    dense,
    presence,
    random_array,
    random_tensor,
    random_values,
)
from numpy.testing import assert_allclose, assert_array_equal

import fiberfuse as ff
from fiberfuse.estimation import costs, grids
from fiberfuse.planning import lifting, planner

DTYPES = "float64", "complex128", "float32", "int64", "bool"


def random_sectors(rng, extent):
    """Contiguous, interleaved or scattered."""
    count = rng.integers(1, 4)
    labels = [np.sort(rng.integers(count, size=extent)), np.arange(extent) % count]
    labels = [*labels, rng.integers(count, size=extent)][rng.integers(3)]
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def random_blocks(rng, sectors, dtype="float64", density=None):
    density = rng.choice([0.3, 0.6, 1.0]) if density is None else density
    order = rng.permutation(len(sectors))
    modes = [sectors[mode] for mode in order]
    blocks = {
        key: random_values(rng, [len(mode[n]) for mode, n in zip(modes, key, strict=True)], dtype)
        for key in product(*(range(len(mode)) for mode in modes))
        if rng.random() < density
    }
    tensor = ff.SparseTensor.from_blocks(blocks, modes).astype(dtype)
    return tensor.transpose(np.argsort(order))


def random_block_network(rng, dtype, others=0.3, largest=7):
    labels = list("abcdef"[: rng.integers(1, 7)])
    extents = {label: int(rng.integers(1, largest + 1)) for label in labels}
    sectors = {label: random_sectors(rng, extent) for label, extent in extents.items()}
    terms, operands = [], []
    for number in range(rng.integers(1, 5)):
        order = min(rng.integers(1, 5), len(labels))
        terms.append("".join(rng.choice(labels, order, replace=rng.random() < 0.15)))
        shape = tuple(extents[label] for label in terms[-1])
        if number and rng.random() < others:
            operands.append([random_array, random_tensor][rng.integers(2)](rng, shape, dtype))
            continue
        own = [
            sectors[x] if rng.random() < 0.85 else random_sectors(rng, extents[x])
            for x in terms[-1]
        ]
        operands.append(random_blocks(rng, own, dtype))
    used = sorted(set("".join(terms)))
    output = "".join(rng.permutation(used)[: rng.integers(0, min(len(used), 4) + 1)])
    return ",".join(terms) + "->" + output, operands


def assert_right(result, expression, operands):
    expected = np.einsum(expression, *map(dense, operands))
    assert result.dtype == expected.dtype
    assert_array_equal(dense(result), expected, err_msg=expression)
    if isinstance(result, ff.SparseTensor):
        assert_array_equal(presence(result), np.einsum(expression, *map(presence, operands)))


@pytest.fixture(params=["chosen", "boxes", "packed", "in place"])
def way(request, monkeypatch):
    """Costs under which a product takes each of its ways."""
    dear = {"boxes": "BLAS_CALL", "packed": "BOX_VALUE", "in place": "BOX"}.get(request.param)
    if dear:
        monkeypatch.setattr(costs, dear, 1e4)
    if request.param == "packed":
        monkeypatch.setattr(costs, "STORE", -2e4)
    ff.clear_cache()
    yield request.param
    ff.clear_cache()


@pytest.mark.parametrize("seed", range(5))
def test_random_networks(seed, way, eager_threads):
    rng = np.random.default_rng([seed, len(way)])
    for _ in range(25):
        expression, operands = random_block_network(rng, DTYPES[seed])
        result = ff.contract(expression, *operands, threads=2)
        assert_right(result, expression, operands)
        assert not result.shape or result.layout == "blocks"
        assert_identical(ff.contract(expression, *operands, threads=2), result)


def test_blocks_that_are_too_many_run_entry_by_entry(monkeypatch):
    monkeypatch.setattr(grids, "_MOST_BLOCKS", 3)
    monkeypatch.setattr(grids, "MOST_LIFTED_ENTRIES", 5)
    rng, layouts = np.random.default_rng(0), set()
    for _ in range(80):
        expression, operands = random_block_network(rng, "float64", others=0.5)
        ff.clear_cache()
        result = ff.contract(expression, *operands)
        assert_right(result, expression, operands)
        layouts.add(getattr(result, "layout", None) == "blocks")
    assert layouts == {False, True}


def test_nan_stays_inside_its_blocks(way):
    rng = np.random.default_rng(1)
    for _ in range(30):
        expression, operands = random_block_network(rng, "float64", others=0)
        if not operands[0].nnz:
            continue
        clean = dense(ff.contract(expression, *operands))
        operands[0].data[rng.integers(operands[0].nnz)] = np.nan
        marks = [np.isnan(dense(operands[0])), *map(presence, operands[1:])]
        expected = np.where(np.einsum(expression, *marks), np.nan, clean)
        assert_array_equal(dense(ff.contract(expression, *operands)), expected)


def as_blocks(rng, tensor):
    """The same values, in whole blocks."""
    sectors = [random_sectors(rng, extent) for extent in tensor.shape]
    array, blocks = tensor.todense(), {}
    for key in product(*(range(len(mode)) for mode in sectors)):
        place = np.ix_(*(mode[n] for mode, n in zip(sectors, key, strict=True)))
        blocks |= {key: array[place]} if array[place].any() else {}
    return ff.SparseTensor.from_blocks(blocks, sectors).astype(tensor.dtype)


@pytest.mark.parametrize("seed", range(32))
def test_random_programs_through_every_door(seed):
    program = Program(seed, DTYPES[seed % 4], dense_share=0.2)
    rng, options = program.rng, {"spaces": program.spaces, "outputs": program.names}
    given = {
        name: as_blocks(rng, x)
        if isinstance(x, ff.SparseTensor) and x.ndim and rng.random() < 0.8
        else x
        for name, x in program.operands.items()
    }
    expected = program.expected()
    results = ff.contract(program.text, given, **options)
    program.assert_close(results, expected)
    program.assert_close(ff.contract(program.text, given, format="dense", **options), expected)
    frozen = pickle.loads(pickle.dumps(ff.freeze(program.text, given, **options)))
    values = frozen(
        {name: getattr(x, "data", x) if hasattr(x, "nnz") else x for name, x in given.items()}
    )
    program.assert_close(
        [x.with_data(v) for x, v in zip(frozen.pattern, values, strict=True)], expected
    )
    plan = ff.plan(program.text, given, **options)
    assert plan.report.to_dict()["output_nnz_bound"] >= sum(getattr(x, "nnz", 1) for x in results)
    masks = [
        [as_blocks, lambda _, x: x][seed % 2](rng, random_tensor(rng, x.shape)) if x.shape else None
        for x in results
    ]
    for mask, found, whole in zip(
        masks, ff.contract(program.text, given, onto=masks, **options), results, strict=True
    ):
        if mask is not None:
            assert found.pattern.fingerprint == mask.pattern.fingerprint
            assert_allclose(found.data, dense(whole)[tuple(mask.coords)], rtol=1e-4, atol=1e-4)


def symmetric(rng, *labels):
    sectors = [[np.flatnonzero(x == n) for n in range(4)] for x in labels]
    keys = (key for key in product(range(4), repeat=len(labels)) if not np.bitwise_xor.reduce(key))
    shapes = {key: [len(mode[n]) for mode, n in zip(sectors, key, strict=True)] for key in keys}
    return ff.SparseTensor.from_blocks({k: rng.normal(size=x) for k, x in shapes.items()}, sectors)


LADDER = "R(i,j,a,b) = P(a/b) V(a,b,c,d) T(i,j,c,d) + F(a,c) T(i,j,c,b); E = R(i,j,a,b) T(i,j,a,b)"


@pytest.fixture(scope="module")
def ladder():
    rng = np.random.default_rng(2)
    o, v = rng.permutation(8) % 4, rng.permutation(24) % 4
    given = {"V": symmetric(rng, v, v, v, v), "T": symmetric(rng, o, o, v, v)}
    given["F"] = ff.SparseTensor.from_dense(np.diag(rng.normal(size=24)))
    return given, ff.contract(LADDER, {name: x.todense() for name, x in given.items()}, outputs="R")


def test_a_sum_with_a_sparse_operator_keeps_the_sectors(ladder):
    given, expected = ladder
    result = ff.contract(LADDER, given, outputs="R")
    assert result.pattern.fingerprint == given["T"].pattern.fingerprint
    assert_allclose(result.todense(), expected, atol=1e-10)


def test_a_report_is_exact(ladder):
    v, t = ladder[0]["V"], ladder[0]["T"]
    figures = ff.plan("abcd,ijcd->ijab", v, t).report.to_dict()
    assert figures["multiplies"] == np.einsum(
        "abcd,ijcd->", presence(v) * 1, presence(t) * 1, optimize=True
    )
    assert (figures["output_nnz"], figures["outputs"][0]["exact"]) == (t.nnz, True)
    assert [step["method"] for step in figures["steps"]] == ["blocks"]


def test_slices_executors_and_streams_keep_blocks(ladder):
    given, expected = ladder
    limited = {"outputs": "R", "memory_limit": "400kB"}
    assert ff.plan(LADDER, given, **limited).report.to_dict()["slices"]["count"] > 2
    with ThreadPoolExecutor(2) as pool:
        for executor in (None, pool):
            result = ff.contract(LADDER, given, executor=executor, **limited)
            assert result.layout == "blocks"
            assert_allclose(result.todense(), expected, atol=1e-10)
    for place, piece in ff.contract_slices(LADDER, given, **limited):
        assert piece.layout == "blocks"
        assert_allclose(piece.todense(), expected[place], atol=1e-10)
    energy = ff.contract(LADDER, given, memory_limit="400kB")
    assert energy == pytest.approx((expected * given["T"].todense()).sum())


def test_a_batch(ladder):
    given, expected = ladder
    frozen, t = ff.freeze(LADDER, given, outputs="R", onto=given["T"]), given["T"]
    batch = frozen(V=given["V"].data, F=given["F"].data, T=np.arange(9)[:, None] * t.data)
    assert_allclose(batch, np.arange(9)[:, None] * expected[tuple(t.coords)], atol=1e-9)


@pytest.mark.parametrize("expression", ["ij,j->i", "ij->i", "ij,ij->", "ij,kj->ik"])
@pytest.mark.parametrize("width", [1, 10, 30_000])
def test_long_sums_in_single_precision(expression, width):
    count = 30_000 // width
    blocks = {(n % 2, n): np.full((2, width), 0.1, "f4") for n in range(count)}
    a = ff.SparseTensor.from_blocks(blocks, [(2, 2), [width] * count])
    operands = [
        a,
        *(a if x[1:] else np.ones(30_000, "f4") for x in expression.split("->")[0].split(",")[1:]),
    ]
    exact = np.einsum(expression, *(dense(x).astype(float) for x in operands))
    assert_allclose(dense(ff.contract(expression, *operands)), exact, rtol=1e-4)


@pytest.fixture
def eager_lifting(monkeypatch):
    """Small entry-wise operands are searched for blocks as large ones are."""
    monkeypatch.setattr(lifting, "MOST_LIFTED_ENTRIES", 0)
    monkeypatch.setattr(lifting, "_LEAST_CELLS", 1)
    monkeypatch.setattr(costs, "BLAS_INTENSITY", 0)
    ff.clear_cache()
    yield
    ff.clear_cache()


def methods_of(*call, **options):
    return {step["method"] for step in ff.plan(*call, **options).report.to_dict()["steps"]}


@pytest.mark.parametrize("seed", range(5))
def test_hidden_blocks_give_plain_results(seed, eager_lifting):
    rng, lifted = np.random.default_rng(seed), 0
    for _ in range(70):
        expression, operands = random_block_network(rng, DTYPES[seed])
        operands = [
            x.with_layout("csf", mode_order=rng.permutation(x.ndim))
            if hasattr(x, "nnz") and x.ndim
            else x
            for x in operands
        ]
        with overriding():
            result = ff.contract(expression, *operands)
            lifted += "blocks" in methods_of(expression, *operands)
        assert_matches_einsum(result, expression, operands)
        assert getattr(result, "layout", None) != "blocks"
    assert lifted > 5


@pytest.mark.parametrize("density", [0.999, 0.95])
@pytest.mark.parametrize("poison", [1.0, np.inf, np.nan])
def test_zeros_that_fill_hidden_blocks_out_stay_absent(ladder, density, poison):
    rng = np.random.default_rng(3)
    v, t = (ladder[0][name].todense() for name in "VT")
    v = ff.SparseTensor.from_dense(v * (rng.random(v.shape) < density))
    t = ff.SparseTensor.from_dense(t)
    t.data[5] = poison
    text, options = "R(i,j,a,b) = V(a,b,c,d) T(i,j,c,d) + T(i,j,a,b)", {"onto": t}
    assert methods_of(text, v, t, **options) == {"blocks", "sum"}
    with overriding(pairwise=False), mock.patch.object(planner, "lifted_operands", lambda *_: None):
        expected = ff.freeze(text, v, t, **options)(v.data, t.data)
    frozen = ff.freeze(text, v, t, **options)
    assert_allclose(frozen(v.data, t.data), expected, atol=1e-10)
    for _ in range(3):
        assert_allclose(ff.contract(text, v, t, **options).data, expected, atol=1e-10)
    whole = ff.contract(text, v, t)
    reached = np.einsum("abcd,ijcd->ijab", presence(v), presence(t), optimize=True) | presence(t)
    assert_array_equal(presence(whole), reached)
