"""Memory limits with real sizes: measured peaks, early refusals, and results that fit in blocks."""

import gc
import json
import resource
import subprocess
import sys
import tracemalloc
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from forcing import job_of
from numpy.testing import assert_allclose, assert_array_equal
from scale import peaks
from traced import with_peak

import fiberfuse as ff
from fiberfuse.errors import MemoryLimitError
from fiberfuse.estimation import selection
from fiberfuse.executable import prepare, run_slice
from fiberfuse.job import converted_positions
from fiberfuse.operands import statistics_of
from fiberfuse.runtime import memory
from fiberfuse.scheduling.footprint import foreseen_footprint
from fiberfuse.slicing import hubs
from fiberfuse.slicing.decision import plan_slices
from fiberfuse.slicing.growing import GrowingTensor
from fiberfuse.slicing.hubs import hub_entries

on_linux = pytest.mark.skipif(not Path("/proc/self/clear_refs").exists(), reason="needs /proc")


@pytest.fixture(scope="module")
def graph():
    return peaks.graph(8000, 40_000)


@pytest.fixture(scope="module")
def square(graph):
    """Some 5 million entries."""
    product = peaks.as_scipy(graph) @ peaks.as_scipy(graph)
    product.sort_indices()
    return product


def measured(folder, expression, operands, streamed=False, **given):
    paths = {
        id(x): str(folder / f"{id(x)}.{'npy' if type(x) is np.ndarray else 'csf'}")
        for x in operands
    }
    for operand in operands:
        ff.save(paths[id(operand)], operand)
    request = json.dumps([expression, [paths[id(x)] for x in operands], given, streamed])
    done = subprocess.run([sys.executable, peaks.__file__, request], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    growth, total, _ = json.loads(done.stdout)
    assert growth <= 1.25 * given["memory_limit"]
    return total


@on_linux
@pytest.mark.parametrize("threads", [1, 2])
def test_four_cycles_of_enron_in_64_megabytes(shared, tmp_path, threads):
    a = ff.load(shared / "data" / "email-Enron.mtx.gz")
    found = measured(tmp_path, "ij,jk,kl,li->", [a] * 4, threads=threads, memory_limit=64_000_000)
    matrix = peaks.as_scipy(a)
    strips = (matrix[row : row + 4000] @ matrix for row in range(0, a.shape[0], 4000))
    assert found == sum(strip.data @ strip.data for strip in strips)


@on_linux
def test_peaks_stay_near_the_limit(tmp_path, graph, square):
    pair, whole = [graph] * 2, 12 * square.nnz
    limits = {"threads": 2, "memory_limit": whole // 2}
    assert measured(tmp_path, "ij,jk->ik", pair, True, **limits) == square.sum()
    kept = square.data[square.data > 2].sum()
    assert measured(tmp_path, "ij,jk->ik", pair, drop_tol=2, **limits) == kept
    found = measured(tmp_path, "ij,jk->ik", pair, threads=1, memory_limit=int(1.5 * whole))
    assert found == square.sum()


@on_linux
def test_a_dense_intermediate_is_sliced(tmp_path):
    m = np.random.default_rng(0).random((3000, 40))
    given = {"optimize": [(0, 1), (0, 1), (0, 1)], "threads": 2, "memory_limit": 16_000_000}
    found = measured(tmp_path, "ik,jk,il,jl->", [m] * 4, **given)
    assert found == pytest.approx(((m.T @ m) ** 2).sum())


@on_linux
@pytest.mark.parametrize(("expression", "twin"), [("iji->j", 2), ("iij->j", 1)])
def test_a_diagonal_takes_memory_only_for_what_it_keeps(tmp_path, expression, twin):
    coords = np.random.default_rng(0).integers(1000, size=(3, 2_000_000))
    tensor = ff.SparseTensor.from_coo(coords, 1.0, (1000,) * 3)
    found = measured(tmp_path, expression, [tensor], threads=1, memory_limit=12_000_000)
    assert found == np.count_nonzero(coords[0] == coords[twin])


@pytest.mark.parametrize("layout", ["csf", "coo"])
@pytest.mark.parametrize("cut", [slice(2, 9), slice(10, 1, -3), slice(0, 0)])
def test_selections_do_not_depend_on_the_stretch(monkeypatch, layout, cut):
    monkeypatch.setattr(selection, "_ENTRIES_AT_ONCE", 7)
    ff.clear_cache()
    rng = np.random.default_rng(0)
    array = rng.integers(3, size=(12,) * 3)
    tensor = ff.SparseTensor.from_dense(array, layout=layout)
    found = ff.contract("X(j,i) = A(i,j,i)", tensor, spaces={"i": cut}, format="dense")
    assert_array_equal(found, np.einsum("iji->ji", array[cut, :, cut]))


def test_a_result_that_fits_only_after_dropping(graph, square):
    limit = 6 * square.nnz
    with pytest.raises(MemoryLimitError, match=r"about [\d,]+ bytes.*largest step.*\(i, k\)"):
        ff.contract("ij,jk->ik", graph, graph, memory_limit=limit)
    found = ff.contract("ij,jk->ik", graph, graph, memory_limit=limit, drop_tol=3)
    expected = square.tocoo()
    kept = expected.data > 3
    assert_array_equal(found.coords, np.array(expected.coords)[:, kept])
    assert_array_equal(found.data, expected.data[kept])
    with pytest.raises(MemoryLimitError, match="has grown to"):
        ff.contract("ij,jk->ik", graph, graph, memory_limit=limit / 4, drop_tol=0.5)


def test_a_sliced_call_repeats_its_bits_and_caches_no_recording(graph):
    a = graph.with_data(np.random.default_rng(1).standard_normal(graph.nnz))
    ff.clear_cache()
    first, second = (ff.contract("ij,jk,ki->i", a, a, a, memory_limit="1.2MB") for _ in "12")
    assert_array_equal(first.data, second.data)
    assert ff.cache_info().nbytes < 100_000
    matrix = peaks.as_scipy(a)
    assert_allclose(first.todense(), (matrix @ matrix).multiply(matrix.T).sum(axis=1), atol=1e-9)


def test_mapped_operands_are_not_copied(tmp_path):
    rng, count = np.random.default_rng(2), 2_000_000
    coords = rng.integers(0, [[20_000], [500]], (2, count))
    a = ff.SparseTensor.from_coo(coords, np.ones(count, np.float32), (20_000, 500))
    ff.save(tmp_path / "a.csf", a)
    np.save(tmp_path / "d.npy", np.ones((20_000, 200), np.float32))
    sparse, array = ff.load(tmp_path / "a.csf", mmap=True), np.load(tmp_path / "d.npy", "r")
    v = rng.random(500)
    tracemalloc.start()
    try:
        by_rows = ff.contract("ij,j->i", sparse, v, memory_limit="4MB")
        by_columns = ff.contract("ij,i->j", array, by_rows.todense(), memory_limit="4MB")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5_000_000
    assert_allclose(by_rows.todense(), a.to_scipy() @ v)
    assert_allclose(by_columns, np.full(200, by_rows.data.sum()))


def test_absurd_results_are_refused_under_the_default_limit():
    v = ff.SparseTensor.from_coo([np.arange(100_000) * 7], 1.0, (10**6,))
    lone = ff.SparseTensor.from_coo([[1], [2]], 1.0, (2**40, 2**40))
    for expression, operands, given in [
        ("i,j,k->ijk", [v] * 3, {}),
        ("i,j,k->ijk", [np.ones(10**5)] * 3, {}),
        ("ij,jk->ik", [lone] * 2, {"format": "dense"}),
        ("ij->ji", [np.broadcast_to(1.0, (2**29, 2**29))], {}),
    ]:
        with pytest.raises(MemoryLimitError, match="largest step"):
            ff.contract(expression, *operands, **given)


def test_an_outer_product_too_large_to_hold_is_taken_in_blocks():
    v = np.arange(1e5)
    place, block = next(ff.contract_slices("i,j->ij", v + 1, v, memory_limit="32MB"))
    assert block.nbytes <= 16_000_000
    assert_array_equal(block, np.outer(v[place[0]] + 1, v[place[1]]))


def test_a_remembered_call_is_refused_once_memory_has_run_low(monkeypatch):
    v = np.ones(2000)
    ff.contract("i,j->ij", v, v)
    monkeypatch.setattr(memory, "available_bytes", lambda: 1e7)
    with pytest.raises(MemoryLimitError):
        ff.contract("i,j->ij", v, v)


def under_a_cap_on_address_space():
    m = np.random.default_rng(0).random((8000, 8))
    expected = ((m.T @ m) ** 2).sum()
    ff.contract("ij,jk->ik", np.ones((200, 200)), np.ones((200, 200)), threads=1)
    cap = peaks.status_bytes("VmSize") + 300_000_000
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    # The path stores 512 MB.
    found = ff.contract("ik,jk,il,jl->", m, m, m, m, optimize=[(0, 1)] * 3, threads=1)
    assert found == pytest.approx(expected)


@on_linux
def test_the_default_limit_respects_a_cap_on_address_space(in_fresh_process):
    in_fresh_process(under_a_cap_on_address_space)


def planned_for(expression, operands, **given):
    return prepare(job_of(expression, operands, **given), operands).take_plan(operands)


def test_slices_follow_the_degrees_and_need_no_pattern(graph, square):
    planned = planned_for("ij,jk->ik", [graph] * 2, memory_limit=16 * square.nnz)
    (cut,) = plan_slices(planned).statements[0].cuts
    entries = np.diff(square.indptr[list(cut.bounds)])
    even = np.diff(square.indptr[np.linspace(0, 8000, cut.parts + 1).astype(int)])
    assert cut.index == "i"
    assert entries.max() < min(2 * entries.mean(), 0.75 * even.max())
    spec = ff.TensorSpec(graph.shape, 4 * graph.nnz)
    slicing = plan_slices(planned_for("ij,jk->ik", [spec] * 2, memory_limit=2e8))
    assert slicing.count > 1
    assert slicing.peak_bytes <= 2e8


def test_the_footprint_is_near_the_traced_peak(graph):
    estimate = foreseen_footprint(planned_for("ij,jk->ik", [graph] * 2, threads=1), thorough=True)
    peak, result = traced("ij,jk->ik", graph, graph)
    assert 0.9 * peak < estimate.first_run_bytes < 2 * peak
    assert estimate.result_bytes == pytest.approx(result.nbytes, rel=0.25)
    assert estimate.replay_bytes < estimate.first_run_bytes


def star(n):
    zeros, spokes = np.zeros(n, int), np.arange(n)
    return ff.SparseTensor.from_coo([np.r_[zeros, spokes], np.r_[spokes, zeros]], 1.0, (n, n))


@pytest.mark.parametrize(
    "expression",
    ["ij,jk->ik", "ij,jk,kl->il", "ia,ja,ka->ijk", "ij,j,jk->ik", "ia,ab,bc,ca,cl->il"],
)
def test_a_product_around_a_hub_is_refused_before_any_work(expression):
    hub = star(3000)
    operands = [hub if x[1:] else np.ones(3000) for x in expression.split("->")[0].split(",")]
    planned = planned_for(expression, operands, memory_limit="10MB")
    with pytest.raises(MemoryLimitError, match=r"about [\d,]+ bytes.*largest step"):
        plan_slices(planned).unrefused()


@pytest.mark.parametrize("limit", ["1MB", "10GB"])
def test_hubs_that_meet_only_through_other_factors_are_refused_before_any_work(limit):
    """The small limit has no room to count the operands, and the large one trusts the estimates."""
    n, order = 60_000, np.random.default_rng(0).permutation(60_000)
    there = ff.SparseTensor.from_coo([np.arange(n), order], 1.0, (n, n))
    operands = [star(n), there, there.T, star(n)]
    planned = planned_for("ij,jk,kl,lm->im", operands, memory_limit=limit)
    with pytest.raises(MemoryLimitError, match=r"largest step.*contract_slices"):
        plan_slices(planned).unrefused()


def test_a_result_that_leaves_its_slices_no_room_is_refused_before_any_work():
    a = scattered((20_000, 20_000), 160_000)
    product = peaks.as_scipy(a) @ peaks.as_scipy(a)
    for share, refused in [(0.8, True), (1.0, True), (1.5, False)]:
        planned = planned_for("ij,jk->ik", [a] * 2, memory_limit=share * 12 * product.nnz)
        refusal = plan_slices(planned).refusal
        assert (
            ("too little" in refusal and "contract_slices" in refusal) if refused else not refusal
        )


def test_terms_with_one_pattern_are_not_taken_to_crowd_their_slices():
    a, text = scattered((4000, 4000), 60_000), "X(i,k) = " + " + ".join(["A(i,j) A(j,k)"] * 4)
    statement = plan_slices(planned_for(text, [a], memory_limit="30MB")).statements[0]
    assert statement.refusal is None
    assert statement.budget.limit >= 30e6 / 5


def test_a_result_that_outgrows_its_room_is_refused_before_it_is_full():
    a = scattered((60_000, 60_000), 120_000)
    with pytest.raises(MemoryLimitError, match=r"has grown to.*contract_slices") as error:
        ff.contract("ij,jk->ik", a, a, memory_limit="2.5MB")
    grown = int(str(error.value).split()[6].replace(",", ""))
    assert 0.75 * 2.5e6 < grown < 0.85 * 2.5e6


def test_a_result_within_three_quarters_of_the_limit_is_finished_however_fast_it_starts():
    a = scattered((1000, 1000), 20_000)
    a = a.with_data(1.0 * (a.coords[0] < 500))
    ones = a.with_data(np.ones(a.nnz))
    expected = peaks.as_scipy(a) @ peaks.as_scipy(ones)
    found = ff.contract("ij,jk->ik", a, ones, drop_tol=0, memory_limit=12 * expected.nnz / 0.7)
    assert_array_equal(found.todense(), expected.toarray())


def factors_of(expression, arrays):
    known = [statistics_of(ff.SparseTensor.from_dense(array)) for array in arrays]
    return list(zip(known, map(tuple, expression.split("->")[0].split(",")), strict=True))


@pytest.mark.parametrize(
    "expression",
    [
        *("ij,jk->ik", "ijb,bjk->bik", "ij,jk->i", "ij,ji->", "ij,jk,kl->il", "ij,k,l->ikl"),
        *("ia,ja,ka->ijk", "ia,ab,bc,ca,cl->il", "iab,jbc,kca->ijk", "ixa,ab,ybj->iaj"),
    ],
)
@pytest.mark.parametrize("rows", [7, 1000])
def test_the_entries_around_a_hub_are_never_too_many(monkeypatch, expression, rows):
    monkeypatch.setattr(hubs, "_FEWEST_ROWS", rows)
    rng = np.random.default_rng(3)
    inputs, kept = expression.split("->")
    for density in (0.02, 0.1, 0.2, 0.5, 0.9, 1.0):
        arrays = [1.0 * (rng.random((5,) * len(x)) < density) for x in inputs.split(",")]
        least = hub_entries(factors_of(expression, arrays), kept, 0, 12)
        assert least <= np.count_nonzero(np.einsum(expression, *arrays))


def test_the_hub_of_a_chain_is_its_best_path():
    a, b, c = arrays = 1.0 * (np.random.default_rng(4).random((3, 30, 30)) < 0.1)
    best = (a.sum(axis=0)[:, None] * b * c.sum(axis=1)).max()
    assert hub_entries(factors_of("ij,jk,kl->il", arrays), "il", 0, 12) == best


def scattered(shape, count, seed=0):
    rng = np.random.default_rng(seed)
    return ff.SparseTensor.from_coo([rng.integers(n, size=count) for n in shape], 1.0, shape)


def traced(expression, *operands, **given):
    """The peak of a first call's allocations, and its result."""
    ff.clear_cache()
    tracemalloc.start()
    try:
        result = ff.contract(expression, *operands, threads=1, **given)
        return tracemalloc.get_traced_memory()[1], result
    finally:
        tracemalloc.stop()


def test_a_scalar_is_sliced_although_the_first_cut_copies_more_than_it_saves():
    a = scattered((5000, 5000), 400_000)
    peak, found = traced("ij,ji->", a, a, memory_limit="3MB")
    assert found == peaks.as_scipy(a).multiply(peaks.as_scipy(a).T).sum()
    assert peak < 1.25 * 3e6


def test_a_dense_transform_fits_in_little_more_than_its_result():
    rng = np.random.default_rng(5)
    operands = [rng.random((20,) * 4), *[rng.random((20, 3))] * 4]
    found = ff.contract("abcd,ai,bj,ck,dl->ijkl", *operands, memory_limit="200kB")
    assert_allclose(found, np.einsum("abcd,ai,bj,ck,dl->ijkl", *operands, optimize=True))


def test_long_modes_are_not_profiled_beyond_the_limit():
    a = scattered((100_000, 100_000), 40_000)
    peak, found = traced("ij,jk,kl->", a, a, a, memory_limit="6MB")
    matrix = peaks.as_scipy(a)
    assert found == (matrix @ matrix @ matrix).sum()
    assert peak < 1.25 * 6e6


def test_the_parts_of_a_slice_that_is_cut_again_are_freed_at_once():
    a = scattered((300, 300), 20_000)
    planned = planned_for("ij,jk,ki->", [a] * 3, memory_limit="300kB", threads=1)
    job = replace(planned.job, trees=planned.trees, nested=True)
    part = a.with_data(np.ones(a.nnz))
    values = weakref.ref(part.data)
    gc.disable()
    try:
        found = run_slice(job, part, part, part)
        del part
        assert values() is None
    finally:
        gc.enable()
    assert found == np.linalg.matrix_power(1.0 * (a.todense() > 0), 3).trace()


def grow_a_result():
    np.ones(30_000_000, np.uint8)  # once this is freed, glibc puts all smaller arrays on its heap
    block, total = scattered((100, 5000), 40_000), GrowingTensor((5000, 5000), np.dtype(float))
    between = []

    def grow():
        for row in range(0, 5000, 100):
            total.append((row, 0), block)
            between.append(np.empty(20_000))
        return total.finished()

    growth, result = peaks.growth_of(grow)
    assert result.nnz == 50 * block.nnz
    assert growth < 1.1 * result.nbytes


@on_linux
def test_a_growing_result_is_not_copied(in_fresh_process):
    in_fresh_process(grow_a_result)


def symmetric(*shape):
    """Four symmetry labels, which must cancel."""
    labels = np.bitwise_xor.reduce(np.indices(shape) % 4)
    return ff.SparseTensor.from_dense(1.0 * (labels == 0))


@pytest.mark.parametrize(
    ("expression", "operands"),
    [
        ("abcdefghijkl,lm->mkjihgfedcba", [((60,) * 12, 40_000), ((60, 60), 200)]),
        ("abcdefgh,hgfedcba->", [((9,) * 8, 150_000)] * 2),
        ("abcd,ijcd->ijab", [(32,) * 4, (10, 10, 32, 32)]),
        (
            "X(k,c,j,b) = V(k,l,c,d) T(j,l,b,d); R(i,j,a,b) = V(i,j,a,b) + X(k,c,j,b) T(i,k,a,c)",
            [(8, 8, 32, 32)] * 2,
        ),
    ],
)
def test_the_reported_peak_is_near_the_traced_one(expression, operands):
    operands = [scattered(*x) if len(x) == 2 else symmetric(*x) for x in operands]
    reported = ff.plan(expression, *operands, threads=1).report.peak_bytes
    assert reported / 2 < traced(expression, *operands)[0] < reported * 1.5


def test_a_broadcast_operand_of_another_dtype_is_not_sliced():
    a = ff.SparseTensor.from_coo([[1, 2], [3, 4]], 1.0, (10**5, 10**5))
    operands = [a, np.broadcast_to(np.ones(10**5, np.float32), a.shape)]
    planned = planned_for("ij,ij->", operands, memory_limit="100MB")
    assert plan_slices(planned) is None
    assert converted_positions([a, np.ones((3, 1), np.float32)], planned.job.dtype) == [1]


@pytest.mark.parametrize(
    ("text", "layout", "dtype"),
    [("ijkl,l->ik", "coo", "f8"), ("ijkl,l->k", "coo", "f8"), ("iikl,l->k", "csf", "f4")],
)
def test_what_an_operand_must_first_be_given_counts_too(text, layout, dtype):
    rng, limit = np.random.default_rng(0), 3e6
    array = (rng.random((70, 70, 70, 8)) < 0.2).astype(dtype)
    tensor, v = ff.SparseTensor.from_dense(array, layout=layout), np.arange(8.0)
    found, peak = with_peak(lambda: ff.contract(text, tensor, v, memory_limit=limit))
    assert np.array_equal(found.todense(), np.einsum(text, array, v)) and peak < limit
