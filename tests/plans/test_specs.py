"""Specs from labels against the tensors that they stand for."""

import pickle

import numpy as np
import pytest

import fiberfuse as ff
from fiberfuse.errors import OperandTypeError, ShapeError

Spec = ff.TensorSpec
RULES = "xor", "sum"
PROGRAM = """
    W(m,b,e,j) = g(m,b,e,j) + t1(j,f) g(m,b,e,f) - 1/2 t2(j,n,f,b) g(m,n,e,f)
    r(i,j,a,b) = g(i,j,a,b) + 1/2 t2(i,j,e,f) g(a,b,e,f) + P(i/j) P(a/b) t2(i,m,a,e) W(m,b,e,j)
"""


def orbitals(rng, count, irreps=4):
    return np.stack([rng.integers(irreps, size=count), rng.choice([1, -1], count)], axis=1)


def problem(kind, occupied, virtual):
    every = np.concatenate([occupied, virtual])

    def tensor(*labels):
        return kind.conserving(labels, RULES, np.repeat([1, -1], len(labels) // 2))

    operands = {
        "g": tensor(*[every] * 4),
        "t1": tensor(occupied, virtual),
        "t2": tensor(occupied, occupied, virtual, virtual),
    }
    return operands, {"ijmn": slice(0, len(occupied)), "abef": slice(len(occupied), len(every))}


@pytest.mark.parametrize("seed", range(5))
def test_multiplies_and_entries_are_those_that_numpy_counts(seed):
    rng = np.random.default_rng(seed)
    i, j, k, m = (rng.integers(4, size=n) for n in rng.integers(5, 12, size=4))
    a = ((i[:, None, None] + j[:, None] - k) % 4 == 1).astype(int)
    b = ((k[:, None] + m) % 4 == 2).astype(int)
    specs = Spec.conserving([i, j, k], 4, (1, 1, -1), 1), Spec.conserving([k, m], 4, total=2)
    assert [spec.nnz for spec in specs] == [a.sum(), b.sum()]
    report = ff.plan("ijk,km->ijm", *specs).report
    assert (report.multiplies, report.output_nnz) == ((a @ b).sum(), np.count_nonzero(a @ b))
    assert report.to_dict()["outputs"][0]["exact"]


@pytest.mark.parametrize("seed", range(3))
def test_a_program_on_specs_has_the_figures_of_its_run(seed):
    rng = np.random.default_rng(seed)
    labels = orbitals(rng, 6), orbitals(rng, 14)
    (specs, spaces), (tensors, _) = problem(Spec, *labels), problem(ff.SparseTensor, *labels)
    p = ff.plan(PROGRAM, specs, spaces=spaces)
    ran = p.profile(tensors).to_dict()
    assert p.report.multiplies == ran["multiplies"]
    assert p.report.output_nnz == ran["outputs"][0]["measured_nnz"] == p(tensors).nnz


def test_a_packed_spec_counts_one_entry_of_each_orbit():
    labels, symmetry = np.arange(9) % 4, {(1, 0, 2, 3): -1, (2, 3, 0, 1): 1}
    p, q, r, s = np.indices((9,) * 4)
    kept = (labels[p] ^ labels[q] == labels[r] ^ labels[s]) & (p < q) & (r < s)
    spec = Spec.conserving([labels] * 4, "xor", symmetry=symmetry)
    assert spec.nnz == np.count_nonzero(kept & (9 * p + q <= 9 * r + s))
    assert spec.symmetry == ff.SparseTensor((9,) * 4).with_symmetry(symmetry).symmetry


def test_a_spec_from_labels_serves_as_onto():
    labels = np.arange(12) % 3
    onto, a = Spec.conserving([labels] * 2, 3, (1, -1)), np.arange(144.0).reshape(12, 12)
    p = ff.plan("ij,jk->ik", Spec((12, 12)), Spec((12, 12)), onto=onto)
    assert p.report.output_nnz == 48
    np.testing.assert_array_equal(p(a, a).todense(), a @ a * (labels[:, None] == labels))
    with pytest.raises(OperandTypeError, match="from labels"):
        ff.plan("ij->ij", onto, onto=Spec((12, 12), 48))


def test_specs_are_equal_if_their_blocks_are():
    one, other = (Spec.conserving([[0, 1], [0, 1]], "xor", total=total) for total in (0, 1))
    assert (one.shape, one.nnz) == (other.shape, other.nnz)
    assert len({one, other, Spec((2, 2), 2), pickle.loads(pickle.dumps(one))}) == 3


def test_labels_are_checked_as_for_a_tensor():
    with pytest.raises(ShapeError, match="signs has 1 items for 2 modes"):
        Spec.conserving([[0, 1], [0, 1]], "sum", [1])
