"""Chains that run a tile at a time, against NumPy on the whole arrays."""

import pickle
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from expression.program_oracle import evaluate
from numpy.testing import assert_allclose, assert_array_equal

import fiberfuse as ff
from fiberfuse.tiling import choice, listing, rounds, tapes

GAP = "(e(i) + e(j) - e(a) - e(b))"
PAIR = "v(i,a,j,b) = B(Q,i,a) B(Q,j,b)\n"
MP2 = f"{PAIR}E = v(i,a,j,b) (2 v(i,a,j,b) - v(i,b,j,a)) / {GAP}"
TRIPLES = "(e(i) + e(j) + e(k) - e(a) - e(b) - e(c))"
PROGRAMS = {
    "mp2": MP2,
    "pair energies": f"{PAIR}E(j,i) = v(i,a,j,b) v(i,b,j,a) / {GAP}",
    "a density": f"{PAIR}u(i,a,j,b) = v(i,a,j,b) / {GAP}\nE(a,c) = u(i,a,j,b) conj(u(i,c,j,b))",
    "no division": f"{PAIR}E(i) = v(i,a,j,b) v(j,a,i,b) v(i,b,j,a) + t(i,a) t(i,a)",
    "two readers": f"""{PAIR}s(i,a) = 2 t(i,a); x = v(i,a,j,b) s(i,a) t(j,b)
        y = v(i,a,j,b) v(i,a,j,b) / (e(i) + 7); E(a) = x s(i,a) / y""",
    "closed shell": f"""X(i,j,k,a,b,c) = g(i,b,a,d) pairs(k,j,c,d) - g(i,j,a,l) pairs(l,k,b,c)
        W(i,j,k,a,b,c) = X(i,j,k,a,b,c) + X(i,k,j,a,c,b) + X(j,i,k,b,a,c) + X(j,k,i,b,c,a)
                       + X(k,i,j,c,a,b) + X(k,j,i,c,b,a)
        E = W(i,j,k,a,b,c) (W(i,j,k,b,c,a) + W(i,j,k,c,a,b)) / {TRIPLES}""",
    "read in other orders": f"""W(i,j,a,b) = P(i/j) P(a/b) t(i,a) pairs(j,k,b,k)
        E(i) = W(i,j,a,b) (W(j,i,a,b) + 2 W(i,j,b,a) - 4 W(j,i,b,a)) t(j,a) / {GAP}""",
    "spin orbitals": f"""W(i,j,k,a,b,c) = P(i/j,k) P(a/b,c) anti(j,k,a,d) anti(d,i,b,c)
        E = W(i,j,k,a,b,c) (W(i,j,k,a,b,c) + P(i/j,k) P(a/b,c) t(i,a) anti(j,k,b,c)) / {TRIPLES}""",
}
SPACES = {"ijkl": slice(4), "abcd": slice(4, 10)}


@pytest.fixture
def tiles(monkeypatch):
    """Gives a function that says whether a call has run in tiles."""
    listed = []
    monkeypatch.setattr(choice, "_LARGE", 64)
    monkeypatch.setattr(choice, "_SHRINKING", 0)
    monkeypatch.setattr(choice, "_CACHED_VALUES", 60)
    monkeypatch.setattr(choice.costs, "BOX", 0)
    monkeypatch.setattr(
        "fiberfuse.tiling.running.tiles_of", lambda x: listed.append(x) or listing.tiles_of(x)
    )
    ff.clear_cache()
    yield lambda: bool(listed)
    ff.clear_cache()


def operands_of(rng, irreps, dtype=float):
    labels = rng.integers(irreps or 1, size=10)

    def tensor(modes, symmetry=None):
        zeros = ff.SparseTensor.conserving(modes, "xor", symmetry=symmetry, dtype=dtype)
        values = rng.normal(size=(zeros.nnz, 2)) @ [1, 1j if dtype is complex else 0]
        filled = zeros.with_data(values.astype(dtype))
        return filled if irreps else filled.todense()

    return {
        "B": tensor([np.arange(5) % (irreps or 1), labels, labels]),
        "t": tensor([labels] * 2),
        "g": tensor([labels] * 4, {(2, 1, 0, 3): 1, (1, 0, 3, 2): 1}),
        "pairs": tensor([labels] * 4, {(1, 0, 3, 2): 1}),
        "anti": tensor([labels] * 4, {(1, 0, 2, 3): -1, (0, 1, 3, 2): -1}),
        "e": np.arange(10.0) + rng.random(10) / 2,
    }


def dense(x):
    return x.todense() if isinstance(x, ff.SparseTensor) else x


def expected_of(text, operands):
    return evaluate(text, {name: dense(x) for name, x in operands.items()}, spaces=SPACES)


@pytest.mark.parametrize("irreps", [0, 1, 4])
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_on_arrays_and_blocks(name, irreps, tiles, monkeypatch):
    monkeypatch.delattr(rounds.TileRunner, "_one_by_one")
    monkeypatch.delattr(tapes, "Entangled")
    text, rng = PROGRAMS[name], np.random.default_rng([irreps, len(name)])
    operands = operands_of(rng, irreps, complex if name == "a density" else float)
    first = ff.contract(text, operands, spaces=SPACES)
    assert tiles()
    assert_allclose(dense(first), expected_of(text, operands), rtol=1e-10, atol=1e-10)
    assert_array_equal(dense(ff.contract(text, operands, spaces=SPACES)), dense(first))


def entangled(*_):
    raise tapes.Entangled


@pytest.mark.parametrize(
    "patch",
    [
        (tapes, "overlaid", entangled),
        (rounds, "_LONGEST_TILE", 0),
        (rounds, "_RECORDED_BYTES", 4000),
        (rounds, "_ROUND_BYTES", 1),
    ],
    ids=["a tape for each kind", "one by one", "several tapes", "short rounds"],
)
@pytest.mark.parametrize("name", ["pair energies", "two readers", "closed shell"])
def test_other_ways_through_the_tiles(name, patch, tiles, monkeypatch):
    monkeypatch.setattr(*patch)
    text, operands = PROGRAMS[name], operands_of(np.random.default_rng(len(name)), 2)
    found = ff.contract(text, operands, spaces=SPACES, threads=1)
    assert tiles()
    assert_allclose(dense(found), expected_of(text, operands), rtol=1e-10, atol=1e-10)


def test_tiles_whose_products_leave_the_range_are_rescued(tiles):
    x, p, q = np.full((6, 5), 1e100), np.full(6, 1e-250), np.full(6, 1e-50)
    x[:3] = 1
    text = "v(i,j,a) = x(i,a) x(j,a); E(i,j) = v(i,j,a) p(i) v(i,j,a) q(j)"
    found = ff.contract(text, x, p, q)
    assert_allclose(found, 5 * np.outer(*[(x[:, 0] / 1e75) ** 2] * 2))
    assert tiles()


@pytest.mark.parametrize("dtype", [float, complex])
def test_orbits_count_in_a_total_that_is_transposed(dtype, monkeypatch):
    monkeypatch.setattr(choice, "_SCATTER", 0)
    B = np.random.default_rng(0).normal(size=(3, 20, 110)) * (1 + 2j if dtype is complex else 1)
    text = "v(i,j,a,b) = B(Q,i,a) B(Q,j,b); E(b,a) = v(i,j,a,b) v(j,i,a,b)"
    assert ff.plan(text, B).report.to_dict()["tiles"]["count"] == 20 * 21 // 2
    assert_allclose(ff.contract(text, B), evaluate(text, B))


@pytest.mark.memory
def test_no_tile_has_a_copy_of_a_total_that_all_add_to():
    rng = np.random.default_rng(0)
    x, e = rng.normal(size=(30, 200)), 1 + rng.random(30)
    text = (
        "v(i,j,k,a) = x(i,a) x(j,a) x(k,a) / (e(i) + e(j) + e(k))\nE(a,c) = v(i,j,k,a) v(i,j,k,c)"
    )
    tracemalloc.start()
    try:
        found, peak = ff.contract(text, x, e), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    v = evaluate(text, x, e, outputs="v").reshape(-1, 200)
    assert_allclose(found, v.T @ v, atol=1e-8)
    assert peak < v.nbytes


def test_weights_make_no_nan_of_an_infinity(tiles):
    x, e = np.ones((7, 3)), np.arange(7.0)
    text = "v(i,j,a) = x(i,a) x(j,a) / (e(i) + e(j)); E(a) = v(i,j,a) v(i,j,a)"
    assert_array_equal(ff.contract(text, x, e), [np.inf] * 3)
    assert tiles()


def test_a_divisor_that_lacks_the_entries_of_some_tiles(tiles):
    D = ff.SparseTensor.from_blocks({(0, 0): np.ones((4, 5))}, [(4, 2), (5,)])
    with pytest.raises(ff.errors.ShapeError, match=r"divisor D stores no entry at .* of a slice"):
        ff.contract("x(i,a) x(j,a) x(k,a) / (D(i,a) + D(j,a) + D(k,a))", np.ones((6, 5)), D)
    assert tiles()


@pytest.mark.parametrize(("extent", "limit"), [(150, "50MB"), (600, "4GB")])
def test_the_list_of_tiles_is_not_too_long(extent, limit):
    text, x = "E = x(i) x(j) x(k) x(l) / (x(i) + x(j) + x(k) + x(l))", np.ones(extent)
    assert len(ff.plan(text, x, memory_limit=limit).report.to_dict()["tiles"]["indices"]) == 2


def test_freezing_runs_no_tile(tiles, monkeypatch):
    text, operands = PROGRAMS["pair energies"], operands_of(np.random.default_rng(0), 2)
    with monkeypatch.context() as patched:
        patched.delattr(tapes, "Repeats")
        frozen = ff.freeze(text, operands, spaces=SPACES)
    found = frozen.pattern.with_data(frozen(B=operands["B"].data, e=operands["e"]))
    assert tiles()
    assert_allclose(found.todense(), expected_of(text, operands))


def test_a_result_has_the_entries_that_it_would_have_without_tiles(tiles, monkeypatch):
    operands = operands_of(np.random.default_rng(0), 4)
    tiled = ff.contract(PROGRAMS["a density"], operands, spaces=SPACES)
    monkeypatch.setattr(choice, "_LARGE", 2**30)
    ff.clear_cache()
    whole = ff.contract(PROGRAMS["a density"], operands, spaces=SPACES)
    assert tiles() and tiled.nnz < 36
    assert {*map(tuple, tiled.coords.T)} == {*map(tuple, whole.coords.T)}


@pytest.mark.parametrize("irreps", [0, 2])
def test_frozen_calls_and_their_gradients(irreps, tiles):
    operands = operands_of(np.random.default_rng(1), irreps)
    B, e = operands["B"], operands["e"]
    frozen = pickle.loads(pickle.dumps(ff.freeze(MP2, B=B, e=e, spaces=SPACES).bind(e=e)))
    values = B.data if irreps else B.ravel()
    assert tiles()
    assert_allclose(
        frozen(np.stack([values, 2 * values]))[:, 0], np.array([1, 16]) * expected_of(MP2, operands)
    )
    assert_allclose(frozen.vjp("B")([1.0], B=values).ravel() @ values, 4 * frozen(values)[0])


def test_executors_progress_and_the_report(tiles, capsys):
    operands = operands_of(np.random.default_rng(2), 2)
    expected, options = expected_of(MP2, operands), {"spaces": SPACES, "progress": True}
    with ThreadPoolExecutor(2) as threads, ProcessPoolExecutor(1, get_context("spawn")) as process:
        for executor in (None, threads, process):
            assert_allclose(ff.contract(MP2, operands, executor=executor, **options), expected)
            assert "100%" in capsys.readouterr().err
    plan = ff.plan(MP2, operands, spaces=SPACES)
    assert plan.report.to_dict()["tiles"]["statements"] == ["v"]
    assert "along i" in str(plan.report)
    assert_allclose(plan(operands), expected)
    assert_allclose(ff.contract(MP2, operands, spaces=SPACES, optimize=plan.path), expected)


@pytest.mark.memory
def test_the_numerator_is_never_stored():
    rng = np.random.default_rng(3)
    B, e = rng.normal(size=(8, 30, 120)), np.r_[rng.random(30), 2 + rng.random(120)]
    text, gap = (
        MP2.replace("e(a)", "f(a)").replace("e(b)", "f(b)"),
        np.subtract.outer(e[:30], e[30:]),
    )
    tracemalloc.start()
    try:
        found, peak = ff.contract(text, B, e[:30], e[30:]), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    rows = (np.tensordot(B[:, i], B, (0, 0)) for i in range(30))
    assert_allclose(
        found,
        sum(
            (v * (2 * v - v.T) / np.add.outer(x, gap)).sum() for v, x in zip(rows, gap, strict=True)
        ),
    )
    assert peak < 8 * 3600**2 / 3


def test_a_chain_that_can_be_written_out_needs_no_tiles():
    B = np.random.default_rng(0).random((4, 24, 160))
    text = "g(i,a,j,b) = B(Q,i,a) B(Q,j,b); D(a,c) = g(i,a,j,b) g(i,c,j,b)"
    report = ff.plan(text, B).report
    assert report.multiplies < 24 * 160 * 24 * 160 and not report.to_dict().get("tiles")
    assert_allclose(
        ff.contract(text, B), np.einsum("Qia,Qjb,Ric,Rjb->ac", B, B, B, B, optimize=True)
    )
