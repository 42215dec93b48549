"""Each leaf, workspace and operation, at sizes that reach vector loops, growth and sorting."""

import numpy as np
import pytest
from forcing import ROUTES, forced_runner
from networks import assert_identical, dense, features, nest_steps, operands_for, presence

import fiberfuse as ff
from fiberfuse.kernels.nest.spec import LeafKind, WorkspaceKind
from fiberfuse.kernels.tape.spec import Kind

EVERY_DTYPE = ["float64", "float32", "complex128", "complex64", "int64", "bool"]

# The expression, its extents, the operands' densities (None for an array), the route, and what
# the route must go through. Extents are odd, so that vector loops have remainders.
CASES = {
    "mttkrp": (
        "ijk,jr,kr->ir",
        {"i": 23, "j": 11, "k": 90, "r": 75},
        (0.1, None, None),
        "fused",
        {"ROW_SUM leaf", "top loop"},
    ),
    "rows in order": (
        "ij,jr->ir",
        {"i": 150, "j": 201, "r": 13},
        (0.02, None),
        "nests",
        {"ROW_SUM leaf", "top loop", "ORDERED workspace"},
    ),
    "one row for all": (
        "j,jr->r",
        {"j": 1201, "r": 21},
        (0.05, None),
        "nests",
        {"ROW_SUM leaf", "CELL workspace"},
    ),
    "scaled entries": (
        "ij,i,j->ij",
        {"i": 37, "j": 1501},
        (0.1, None, None),
        "fused",
        {"SCALE leaf", "ORDERED workspace"},
    ),
    "scaled rows": (
        "ij,ir,jr->ijr",
        {"i": 23, "j": 90, "r": 75},
        (0.1, None, None),
        "fused",
        {"ROWS leaf"},
    ),
    "distant rows": (
        "ij,jr->ir",
        {"i": 40, "j": 9001, "r": 67},
        (0.003, None),
        "nests",
        {"fetching ahead"},
    ),
    "ttmc": (
        "ijk,jr,ks->irs",
        {"i": 13, "j": 21, "k": 60, "r": 17, "s": 19},
        (0.1, None, None),
        "fused",
        {"ROW_SUM leaf", "fusion", "CELL workspace"},
    ),
    "sddmm": (
        "ij,ir,jr->ij",
        {"i": 70, "j": 90, "r": 67},
        (0.03, None, None),
        "fused",
        {"DOT leaf", "top loop"},
    ),
    "matrix times vector": (
        "ij,j->i",
        {"i": 37, "j": 1501},
        (0.3, None),
        "nests",
        {"GATHER leaf"},
    ),
    "triangles": (
        "ij,jk,ik->",
        {"i": 61, "j": 67, "k": 301},
        (0.1, 0.1, 0.1),
        "fused",
        {"PROBE leaf", "table"},
    ),
    "flagged rows": (
        "ij,jk->ik",
        {"i": 21, "j": 70, "k": 2111},
        (0.2, 0.03),
        "flagged",
        {"SCATTER leaf", "FLAGGED workspace"},
    ),
    "listed rows": (
        "ij,jk->ik",
        {"i": 21, "j": 30, "k": 9001},
        (0.2, 0.003),
        "listed",
        {"SCATTER leaf", "LISTED workspace"},
    ),
    "hashed rows": (
        "ij,jk->ik",
        {"i": 7, "j": 30, "k": 9001},
        (0.5, 0.05),
        "hashed",
        {"GENERAL leaf", "HASHED workspace"},
    ),
    "hashed cells": (
        "ij,jk,jr->ikr",
        {"i": 5, "j": 30, "k": 701, "r": 9},
        (0.5, 0.05, None),
        "hashed",
        {"HASHED workspace"},
    ),
    "ordered": (
        "ij,ij->ij",
        {"i": 11, "j": 5003},
        (0.3, 0.01),
        "ordered",
        {"ORDERED workspace", "intersection"},
    ),
    "four fibers": (
        "ij,ij,ij,ij->i",
        {"i": 11, "j": 5003},
        (0.4, 0.05, 0.3, 0.45),
        "fused",
        {"intersection", "MEETINGS leaf"},
    ),
    "resting fibers": (
        "ij,j,j,j->ij",
        {"i": 11, "j": 1003},
        (0.45, 0.4, 0.43, 0.46),
        "fused",
        {"MEETINGS leaf", "multi-way intersection", "table"},
    ),
    "products of sums": (
        "ij,ik,il->i",
        {"i": 37, "j": 41, "k": 103, "l": 101},
        (0.1, 0.1, 0.1),
        "fused",
        {"POINT leaf", "fusion"},
    ),
    "three rows": (
        "ijk,ir,jr,kr->ijk",
        {"i": 23, "j": 31, "k": 29, "r": 37},
        (0.03, None, None, None),
        "fused",
        {"DOT leaf", "three rows"},
    ),
    "fibers that often meet": (
        "ij,ik,jk->ij",
        {"i": 61, "j": 67, "k": 131},
        (0.1, 0.45, 0.45),
        "fused",
        {"PROBE leaf"},
    ),
    "short list": (
        "ijk,jk->i",
        {"i": 31, "j": 9, "k": 11},
        (0.3, 0.2),
        "chosen",
        {"woven list"},
    ),
    "chain": (
        "ij,jk,kl,lm->im",
        {"i": 19, "j": 150, "k": 170, "l": 130, "m": 190},
        (0.02, 0.03, 0.03, 0.02),
        "listed",
        {"fusion", "LISTED workspace"},
    ),
    "tiles": (
        "Kuv,ui,vm->Kim",
        {"K": 5, "u": 43, "v": 47, "i": 37, "m": 71},
        (0.6, 0.6, 0.6),
        "tiles",
        {"NOTE leaf", "tile", "fusion"},
    ),
    "octets": (
        "Kuv,ui,vm->Kim",
        {"K": 5, "u": 43, "v": 47, "i": 37, "m": 71},
        (0.3, 0.4, 0.4),
        "octets",
        {"OCTETS leaf", "fusion"},
    ),
    "dot products of octets": (
        "ij,ik,jk->ij",
        {"i": 23, "j": 29, "k": 75},
        (0.3, 0.1, 0.2),
        "octets",
        {"OCTET_DOT leaf"},
    ),
    "masked octets": (
        "ij,jk,ik->ik",
        {"i": 23, "j": 29, "k": 75},
        (0.3, 0.2, 0.4),
        "octets",
        {"MASKED_OCTETS leaf"},
    ),
    "list": (
        "ijk,kl->lij",
        {"i": 13, "j": 17, "k": 41, "l": 29},
        (0.1, 0.1),
        "chosen",
        {"LIST operation"},
    ),
    "list in runs": (
        "ijk,jk->i",
        {"i": 5, "j": 170, "k": 210},
        (0.3, 0.3),
        "chosen",
        {"LIST operation", "runs"},
    ),
    "blocks": (
        "bij,bjk->kbi",
        {"b": 3, "i": 33, "j": 45, "k": 39},
        (0.7, 0.7),
        "blocks",
        {"MATRICES operation", "FIND_NAN operation", "ZERO operation", "MOVE operation"},
    ),
    "dense matrices": (
        "jai,kj->aik",
        {"a": 3, "i": 45, "j": 67, "k": 53},
        (None, None),
        "chosen",
        {"MATRICES operation"},
    ),
    "panels": (
        "ajbkc,kdj->abcd",
        {"a": 13, "j": 3, "b": 7, "k": 5, "c": 9, "d": 6},
        (None, None),
        "chosen",
        {"PANELS operation"},
    ),
    "dense loops": (
        "ijk,ik->ik",
        {"i": 19, "j": 5, "k": 131},
        (None, None),
        "chosen",
        {"STRIDED operation"},
    ),
    "thin blocks": (
        "ijk,ik->ijk",
        {"i": 19, "j": 5, "k": 131},
        ("blocks", "blocks"),
        "chosen",
        {"BOX_PRODUCT operation"},
    ),
    "packed blocks": (
        "ikjl,lakb->ijab",
        {"i": 9, "j": 11, "k": 13, "l": 7, "a": 5, "b": 15},
        ("blocks", "blocks"),
        "chosen",
        {"BOX_MOVE operation"},
    ),
}
NEED_BLAS = ("tiles", "blocks")


def assert_right(result, expression, operands):
    """Whole numbers are exact in any order, so NumPy may take its own path."""
    wide = np.result_type(result.dtype, np.float64)
    expected = np.einsum(expression, *(dense(x).astype(wide) for x in operands), optimize=True)
    assert result.dtype == operands[0].dtype
    np.testing.assert_array_equal(dense(result), expected.astype(result.dtype))
    if isinstance(result, ff.SparseTensor):
        reached = np.einsum(expression, *(presence(x) * 1.0 for x in operands), optimize=True)
        entries = result.with_layout("csf") if result.layout == "blocks" else result
        np.testing.assert_array_equal(entries.coords, np.nonzero(reached))


@pytest.mark.parametrize("dtype", EVERY_DTYPE)
@pytest.mark.parametrize("name", CASES)
def test_each_kernel_in_each_dtype(name, dtype, eager_threads):
    expression, extents, densities, route, wanted = CASES[name]
    operands = operands_for(np.random.default_rng(0), expression, extents, densities, dtype)
    if name in NEED_BLAS and dtype in ("int64", "bool"):
        wanted = set()
    for threads in (1, 3):
        runner, first = forced_runner(expression, operands, {"threads": threads}, **ROUTES[route])
        assert_right(first, expression, operands)
        assert_identical(runner.run(operands)[0], first)
        assert features(runner) >= wanted
    assert not nest_steps(runner) or "shared nest" in features(runner)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize("name", CASES)
def test_later_runs_round_as_the_first_and_see_new_values(name, dtype, eager_threads):
    expression, extents, densities, route, _ = CASES[name]
    rng = np.random.default_rng(6)
    whole = operands_for(rng, expression, extents, densities, dtype)

    def blurred(values):
        return (values * rng.random(values.shape)).astype(dtype)

    operands = [x.with_data(blurred(x.data)) if hasattr(x, "nnz") else blurred(x) for x in whole]
    runner, first = forced_runner(expression, operands, {"threads": 2}, **ROUTES[route])
    for _ in range(2):
        assert_right(runner.run(whole)[0], expression, whole)
        assert_identical(runner.run(operands)[0], first)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("name", CASES)
def test_each_kernel_with_wide_workspaces(name, dtype, monkeypatch):
    monkeypatch.setattr("fiberfuse.methods.nest.long_sums.LONGEST_RUN", 1)
    expression, extents, densities, route, _ = CASES[name]
    operands = operands_for(np.random.default_rng(0), expression, extents, densities, dtype)
    runner, first = forced_runner(expression, operands, **ROUTES[route])
    assert_right(first, expression, operands)
    assert_identical(runner.run(operands)[0], first)


@pytest.mark.parametrize("kept", [0, 6000, 2**25])
def test_fibers_meet_with_notes_for_all_some_or_none_of_the_parts(kept, eager_threads, monkeypatch):
    """Rows differ in length, so that each way of meeting is taken, and one is too long to note."""
    monkeypatch.setattr("fiberfuse.methods.nest.notes._KEPT_HIT_BYTES", kept)
    rng, extent = np.random.default_rng(7), 70_000
    lengths = [*rng.choice([1, 3, 40, 500], 39), 66_000]
    marks = np.zeros((2, 40, extent))
    for side in marks:
        for row, length in zip(side, rng.permutation(lengths), strict=True):
            row[rng.choice(max(length, 4000), length, replace=False)] = rng.normal(size=length)
    mask = rng.normal(size=(40, 40)) * (rng.random((40, 40)) < 0.4)
    operands = [ff.SparseTensor.from_dense(x) for x in (mask, *marks)]
    runner, first = forced_runner("ij,ik,jk->ij", operands, {"threads": 2}, **ROUTES["fused"])
    assert "PROBE leaf" in features(runner)
    noted = {hits is not None for *_, hits in nest_steps(runner)[-1].parts.found}
    assert noted == {0: {False}, 6000: {False, True}, 2**25: {True}}[kept]
    np.testing.assert_allclose(dense(first), mask * (marks[0] @ marks[1].T), atol=1e-10)
    assert_identical(runner.run(operands)[0], first)


@pytest.mark.parametrize("width", [8, 40, 1100])
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize(("route", "leaf"), [("fused", "PROBE leaf"), ("octets", "OCTET_DOT leaf")])
def test_the_gaps_of_a_spread_fiber_are_absent_entries(width, dtype, route, leaf):
    """Rows are bands, with and without gaps. Some have only zeros, and some an infinity."""
    rng, count = np.random.default_rng(width), 24
    offsets = np.arange(3 * width) - rng.integers(2 * width, size=(2, count, 1))
    steps = rng.integers(1, 3, size=(2, count, 1))
    present = (offsets >= 0) & (offsets < width * steps) & (offsets % steps == 0)
    values = rng.integers(1, 4, present.shape).astype(dtype)
    values[:, ::5] = 0
    values[1, 1::4, 1::2] = np.inf
    mask = rng.random((count, count)) < 0.4
    operands = [ff.SparseTensor.from_dense(mask.astype(dtype))] + [
        ff.SparseTensor.from_coo(np.nonzero(where), x[where], x.shape)
        for where, x in zip(present, values, strict=True)
    ]
    runner, first = forced_runner("ij,ik,jk->ij", operands, **ROUTES[route])
    assert leaf in features(runner)
    meet = present[0, :, None] & present[1] & mask[..., None]
    np.testing.assert_array_equal(first.coords, np.nonzero(meet.any(axis=2)))
    with np.errstate(invalid="ignore"):
        expected = np.where(meet, values[0, :, None] * values[1], 0).sum(axis=2)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(np.isfinite(dense(first)), finite)
    np.testing.assert_array_equal(dense(first)[finite], expected[finite])
    assert_identical(runner.run(operands)[0], first)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_the_gaps_of_masked_octets_are_absent_entries(dtype):
    """Each factor has a few infinities, and the mask's first rows meet nothing."""
    rng = np.random.default_rng(0)
    present = [rng.random(shape) < 0.3 for shape in [(19, 7), (7, 45), (19, 45)]]
    present[1][:, :9] = present[2][:4, 9:] = False
    values = [
        np.where(rng.random(x.shape) < 0.04, np.inf, rng.integers(1, 4, x.shape)) for x in present
    ]
    operands = [
        ff.SparseTensor.from_coo(np.nonzero(where), x[where].astype(dtype), x.shape)
        for where, x in zip(present, values, strict=True)
    ]
    runner, first = forced_runner("ij,jk,ik->ik", operands, **ROUTES["octets"])
    assert "MASKED_OCTETS leaf" in features(runner)
    meet = np.einsum("ij,jk,ik->ijk", *present)
    np.testing.assert_array_equal(first.coords, np.nonzero(meet.any(axis=1)))
    expected = np.where(meet, np.einsum("ij,jk,ik->ijk", *values), 0).sum(axis=1)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(np.isfinite(dense(first)), finite)
    np.testing.assert_array_equal(dense(first)[finite], expected[finite])
    assert_identical(runner.run(operands)[0], first)


@pytest.mark.parametrize("expression", ["i,i,i,i,i->i", "i,i,i,i,i->", "ij,ij,ij,ij,j->ij"])
@pytest.mark.parametrize("densities", [(0.9, 0.8, 0.95, 0.7), (0.3, 0.02, 0.9, 0.6)])
def test_fibers_without_tables_meet_by_search(expression, densities, eager_threads, monkeypatch):
    monkeypatch.setattr("fiberfuse.estimation.costs.SEALED_ENTRY", 1e9)
    rng, extents = np.random.default_rng(0), {"i": 2003, "j": 7}
    operands = operands_for(rng, expression, extents, (*densities, None), "float64")
    runner, first = forced_runner(expression, operands, {"threads": 2}, **ROUTES["fused"])
    assert features(runner) >= {"MEETINGS leaf", "multi-way intersection"}
    assert_right(first, expression, operands)
    assert_identical(runner.run(operands)[0], first)


def test_no_kernel_is_left_out():
    kinds = {"leaf": LeafKind, "workspace": WorkspaceKind, "operation": Kind}
    names = {f"{kind.name} {noun}" for noun, members in kinds.items() for kind in members}
    assert names - set().union(*(case[-1] for case in CASES.values())) == {"BOX_QUOTIENT operation"}


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("order", "CF")
def test_quotients_in_each_floating_dtype(dtype, order, eager_threads):
    x, y = (np.random.default_rng(0).uniform(1, 2, (2, 37, 131, 2)) @ [1, 1j]).astype("complex128")
    x, y = (np.asarray(z if "complex" in dtype else z.real, dtype) for z in (x, y))
    runner, first = forced_runner(
        "x(i,j) / y(i,j)", [x, np.asarray(y, order=order)], {"threads": 3}
    )
    assert "BOX_QUOTIENT operation" in features(runner)
    np.testing.assert_allclose(first, x / y, rtol=4 * np.finfo(dtype).eps, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_each_problem_on_each_route(name, eager_threads):
    expression, extents, densities, *_ = CASES[name]
    rng = np.random.default_rng(1)
    operands = operands_for(rng, expression, extents, densities)
    for policy in ROUTES.values():
        shuffled = [
            ff.SparseTensor.from_coo(x.coords, x.data, x.shape, mode_order=rng.permutation(x.ndim))
            if isinstance(x, ff.SparseTensor)
            else np.asarray(x, order=rng.choice(["C", "F"]))
            for x in operands
        ]
        runner, first = forced_runner(expression, shuffled, {"threads": 2}, **policy)
        assert_right(first, expression, operands)
        assert_identical(runner.run(shuffled)[0], first)


@pytest.mark.parametrize("name", ["mttkrp", "rows in order", "scaled rows", "sddmm"])
def test_rows_of_every_length(name):
    expression, _, densities, route, _ = CASES[name]
    rng = np.random.default_rng(2)
    for rank in [*range(1, 19), 21, 26, 31, 32, 33, 36, 41, 50, 63, 64, 65, 72, 129]:
        for dtype in ("float32", "float64", "complex128" if rank % 2 else "bool"):
            extents = {"i": 9, "j": 20, "k": 11, "r": rank}
            operands = operands_for(rng, expression, extents, densities, dtype)
            result = forced_runner(expression, operands, **ROUTES[route])[1]
            assert_right(result, expression, operands)


@pytest.mark.parametrize("dtype", ["float32", "complex128", "int64"])
@pytest.mark.parametrize(
    ("expression", "extents", "densities"),
    [
        ("ijk->kji", (71, 73, 79), [None]),
        ("ijk,ik->ik", (331, 5, 347), [None, None]),
        ("ijk,j->ik", (211, 11, 223), [None, None]),
        ("ji,kj->ik", (211, 173, 191), [None, None]),
        ("ij,jk->ki", (151, 223, 331), [0.8, 0.8]),
    ],
)
def test_operations_that_threads_share(expression, extents, densities, dtype, eager_threads):
    rng, extents = np.random.default_rng(5), dict(zip("ijk", extents, strict=True))
    operands = operands_for(rng, expression, extents, densities, dtype)
    runner, first = forced_runner(expression, operands, {"threads": 3}, **ROUTES["blocks"])
    assert_right(first, expression, operands)
    assert_identical(runner.run(operands)[0], first)
    assert features(runner) & {"shared operation", "shared nest"}


@pytest.mark.parametrize("output", ["ij", "ji"])
def test_a_shared_list_gives_the_bits_of_a_whole_one(output, eager_threads):
    rng, expression = np.random.default_rng(8), f"ijk,k->{output}"
    operands = operands_for(rng, expression, {"i": 70, "j": 90, "k": 400}, (0.2, 0.1))
    operands = [x.with_data(rng.normal(size=x.nnz)) for x in operands]
    whole = forced_runner(expression, operands, {"threads": 1})[1]
    runner, shared = forced_runner(expression, operands, {"threads": 3})
    assert features(runner) >= {"LIST operation", "shared operation"}
    assert_identical(shared, whole)
    np.testing.assert_allclose(
        dense(whole), np.einsum(expression, *map(dense, operands)), atol=1e-12
    )


def test_indices_that_travel_together_run_as_one_loop():
    expression, extents = "abcd,cdef->abef", dict(zip("abcdef", (3, 4, 5, 7, 6, 11), strict=True))
    operands = operands_for(np.random.default_rng(3), expression, extents, (0.1, 0.1))
    runner, result = forced_runner(expression, operands, **ROUTES["nests"])
    assert_right(result, expression, operands)
    (step,) = nest_steps(runner)
    assert {5 * 7, 6 * 11} <= {level.extent for level in step.nest.spec.levels}


@pytest.mark.parametrize(
    "extents", [(2, 300, 310, 9, 700), (2, 20, 1500, 190, 40), (3, 9, 9, 2100, 150)]
)
def test_tiles_larger_than_their_buffers(extents):
    expression, extents = "Kuv,ui,vm->Kim", dict(zip("Kuvim", extents, strict=True))
    operands = operands_for(np.random.default_rng(4), expression, extents, (0.6, 0.6, 0.6))
    result = forced_runner(expression, operands, **ROUTES["tiles"])[1]
    assert_right(result, expression, operands)


@pytest.mark.parametrize("extent", [2**20, 2**31, 2**40])
@pytest.mark.parametrize("lengths", [(150_000,), (70_000, 3, 60, 2000, 40, 900)])
def test_hash_tables_that_are_drained_full_and_nearly_empty(lengths, extent):
    """Each `b` fills the one table anew. The widest extent takes keys of two words."""
    rng = np.random.default_rng(9)
    batch = np.repeat(np.arange(len(lengths)), lengths)
    columns = rng.integers(0, extent, (2, 100_000))[:, rng.integers(0, 100_000, len(batch))]
    coords = [batch, rng.integers(0, 5, len(batch)), *columns]
    x = ff.SparseTensor.from_coo(coords, rng.integers(1, 9, len(batch)), (6, 5, extent, extent))
    runner, result = forced_runner("bijk,i->bjk", [x, np.arange(1, 6)], **ROUTES["hashed"])
    assert "HASHED workspace" in features(runner)
    points, places = np.unique(x.coords[[0, 2, 3]], axis=1, return_inverse=True)
    np.testing.assert_array_equal(result.coords, points)
    sums = np.bincount(places.ravel(), x.data * (x.coords[1] + 1))
    np.testing.assert_array_equal(result.data, sums)
    assert_identical(runner.run([x, np.arange(1, 6)])[0], result)


@pytest.mark.parametrize("length", [1, 31, 128, 129, 161, 700, 3000, 11_000])
def test_a_sum_of_booleans_finds_a_lone_true_anywhere(length):
    places = np.unique(
        np.r_[np.linspace(0, length - 1, 50), 31, 32, 159, 160, 671, 672].astype(int)
    )
    marks = np.arange(length) == places[:, None]
    np.testing.assert_array_equal(ff.einsum("ij,kj->ik", marks, marks), marks @ marks.T)


@pytest.mark.parametrize("dtype", EVERY_DTYPE)
@pytest.mark.parametrize("shape", [(3, 4096), (7, 1301), (1, 9001, 1), (90, 50, 31)])
def test_the_total_of_an_array_of_any_strides(shape, dtype, eager_threads):
    (whole,) = operands_for(np.random.default_rng(0), "a", {"a": 2 * np.prod(shape)}, [None], dtype)
    for run in (whole[::2], whole[1 : 1 + np.prod(shape)], whole[::-1][: np.prod(shape)]):
        for array in (run.reshape(shape), run.reshape(shape).T):
            expression = "ijk"[: array.ndim] + "->"
            assert_right(ff.contract(expression, array, threads=2), expression, [array])


@pytest.mark.parametrize("dtype", EVERY_DTYPE)
@pytest.mark.parametrize("expression", ["ijk->", "iij->", "ijk,l->l", "ijk,lm->"])
def test_a_total_is_that_of_the_values(expression, dtype):
    extents = {"i": 60, "j": 60, "k": 50, "l": 7, "m": 9}
    densities = [0.2] * (1 + expression.count(","))
    operands = operands_for(np.random.default_rng(0), expression, extents, densities, dtype)
    for _ in range(3):
        assert_right(ff.contract(expression, *operands), expression, operands)
    if expression == "ijk->":
        assert [x["method"] for x in ff.plan(expression, *operands).report.to_dict()["steps"]] == [
            "dense"
        ]
