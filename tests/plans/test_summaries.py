"""Specs of too many blocks: their laws against counted cells, and their plans against real ones."""

import pickle

import numpy as np
import pytest

import fiberfuse as ff
from fiberfuse import specs
from fiberfuse.estimation.laws import Labels, Laws, in_common, together
from fiberfuse.formats.conservation import checked_conservation
from fiberfuse.formats.symmetry import checked_symmetry

Spec = ff.TensorSpec
PAIRS = {(1, 0, 2, 3): -1, (0, 1, 3, 2): -1}
PROGRAM = """
    tau(i,j,a,b) = t2(i,j,a,b) + P(a/b) t1(i,a) t1(j,b)
    F(m,i) = g(m,e,i,e) + 1/2 tau(i,n,e,f) g(m,n,e,f)
    r(i,j,a,b) = 1/2 tau(i,j,e,f) g(a,b,e,f) - P(i/j) t2(i,m,a,b) F(m,j)
        + P(i/j) P(a/b) (t2(i,m,a,e) - t1(i,e) t1(m,a)) g(m,b,e,j)
    energy = g(i,j,a,b) tau(i,j,a,b)
"""


@pytest.fixture
def summarize(monkeypatch):
    """From then on, every spec from labels counts as too large."""

    def start():
        monkeypatch.setattr(specs, "_MOST_BLOCKS", 0)
        monkeypatch.setattr(specs, "_MOST_ENTRIES", 0)

    return start


@pytest.mark.parametrize("seed", range(20))
def test_laws_count_the_cells_of_products_and_sums(seed):
    rng = np.random.default_rng(seed)
    irreps = [np.append(np.arange(4), rng.integers(4, size=rng.integers(3))) for _ in range(5)]
    grids, modes = np.ix_(*irreps), [*map(Labels.of, irreps)]
    sides, cells = [], []
    for places in ([0, 1], [1, 2, 3], [3, 4], [0, 2, 4]):
        total = int(rng.integers(4))
        sides.append((Laws.conserving([modes[m] for m in places], total), places))
        cells.append(
            np.bitwise_xor.reduce(np.broadcast_arrays(*[grids[m] for m in places])) == total
        )
    product, allowed = together(sides[:3]), cells[0] & cells[1] & cells[2]
    assert product.share == pytest.approx(allowed.mean())
    assert product.on([4, 0, 2]).share == pytest.approx(allowed.any(axis=(1, 3)).mean())
    assert together(sides).share == pytest.approx((allowed & cells[3]).mean())
    wider = together([*sides[:2], (Laws(tuple(modes)), range(5))])
    assert in_common([product, wider]).share == pytest.approx((cells[0] & cells[1]).mean())


@pytest.mark.parametrize("seed", range(10))
def test_entries_are_counted_without_blocks(seed):
    rng = np.random.default_rng(seed)
    labels = [rng.integers(3, size=(7, 2))] * 4
    rules, signs = [("xor", "sum"), (3, 2)][seed % 2], (1, 1, -1, -1)
    symmetry = [{}, PAIRS, {(1, 0, 3, 2): 1}, {(2, 3, 0, 1): -1}, {(1, 0, 2, 3): 1}][seed // 2]
    count = checked_conservation(labels, rules, signs, 0).count(
        checked_symmetry(symmetry, (7,) * 4)
    )
    assert count == ff.SparseTensor.conserving(labels, rules, signs, symmetry=symmetry).nnz


def planned(kind, symmetry, **more):
    o, v = ([(x, s) for s in (1, -1) for x in y] for y in ([0, 0, 1, 2, 3], [0, 1, 1, 1, 2, 3, 3]))

    def tensor(*labels):
        signs, own = np.repeat([1, -1], len(labels) // 2), symmetry if labels[2:] else None
        return kind.conserving(labels, ("xor", "sum"), signs, symmetry=own)

    operands = {"g": tensor(*[o + v] * 4), "t1": tensor(o, v), "t2": tensor(o, o, v, v)}
    spaces = {"ijmn": slice(0, len(o)), "abef": slice(len(o), None)}
    options = {"spaces": spaces, "outputs": ("r", "energy"), "onto": (operands["t2"], None)}
    return ff.plan(PROGRAM, operands, **options, **more), operands


@pytest.mark.parametrize("symmetry", [None, PAIRS])
def test_summaries_give_the_figures_of_the_blocks_and_a_plan_that_runs(summarize, symmetry):
    real, tensors = planned(ff.SparseTensor, symmetry)
    for tensor in tensors.values():
        tensor.data[:] = np.random.default_rng(0).integers(-2, 3, tensor.nnz)
    summarize()
    p, given = planned(Spec, symmetry)
    assert [spec.nnz for spec in given.values()] == [tensor.nnz for tensor in tensors.values()]
    assert p.report.output_nnz == real.report.output_nnz
    assert p.report.multiplies == pytest.approx(real.report.multiplies, rel=0.05)
    for runnable in (p, pickle.loads(pickle.dumps(p))):
        np.testing.assert_allclose(runnable(tensors)[0].data, real(tensors)[0].data, atol=1e-9)


def test_summaries_are_sliced_as_blocks_are(summarize):
    summarize()
    figures = planned(Spec, PAIRS, memory_limit="100kB")[0].report.to_dict()
    assert figures["slices"]["count"] > 1
    assert figures["memory"]["largest"]["name"] == "the working copy of g"


def test_a_parity_that_follows_from_another_label_is_not_counted_twice(summarize):
    summarize()
    labels = np.stack([np.arange(12) % 2, np.arange(12) % 4], axis=1)
    spec = Spec.conserving([labels] * 2, ("xor", "sum"), (1, -1))
    assert ff.plan("ij,jk->ik", spec, spec).report.multiplies == 4 * 3**3


def test_a_statement_of_many_blocks_is_not_spelled_out():
    t = Spec.conserving([np.arange(320) % 16] * 3, "xor")
    report = ff.plan("X(a,b,c,d,e,f) = t(a,b,c) t(d,e,f)", t).report
    assert report.output_nnz == t.nnz**2
    assert not report.to_dict()["outputs"][0]["exact"]


def test_more_values_than_a_tensor_could_hold():
    irreps = np.arange(80_000) % 8
    g = Spec.conserving([irreps] * 4, "xor")
    assert g.nnz == 80_000**4 // 8 > 2**62
    report = ff.plan("pqrs,rstu->pqtu", g, g).report
    assert report.multiplies == pytest.approx(80_000**6 / 64)
    assert report.output_nnz == pytest.approx(g.nnz)
