"""Real tensors with known answers, where the folder that holds them lies beside the checkout."""

import json

import numpy as np
import pytest
from forcing import forced_runner
from networks import features, nest_steps

import fiberfuse as ff
from fiberfuse.kernels.tape.spec import Kind

pytestmark = pytest.mark.large


def symbol(number):
    return chr(0x4E00 + number)


@pytest.fixture(scope="module")
def integrals(shared):
    return [ff.load(shared / "data" / f"dlpno_{name}.npz") for name in "ICPL"]


@pytest.mark.parametrize(
    ("mask", "nnz", "norm"), [("", 6_045_069, 36.4391103977), ("L(K,i)", 987_608, 30.0659129362)]
)
def test_integrals_are_one_fused_nest(integrals, mask, nnz, norm):
    expression = f"E(K,i,m) = I(K,u,v) C(u,i) P(v,m) {mask}"
    runner, result = forced_runner(expression, integrals[: 3 + bool(mask)], {"threads": 2})
    assert result.nnz == nnz
    assert np.linalg.norm(result.data) == pytest.approx(norm, rel=1e-10)
    (nest,) = nest_steps(runner)
    assert nest.nest.spec.operand_count == 3 + bool(mask)
    assert features(runner) >= {"fusion", "shared nest"}
    tapes = [step for step in runner.recording.routines if step is not nest]
    assert all(op.kind in (Kind.ZERO, Kind.MOVE) for tape in tapes for op in tape.spec.operations)


@pytest.mark.parametrize("number", [0, 1, 7, 10, 21])
def test_protein_queries(shared, number):
    stored = json.loads((shared / "data" / "hprd_queries.json").read_text())
    graph, query = ff.load(shared / "data" / "hprd.mtx.gz"), stored["queries"][number]
    labels = np.array(stored["vertex_labels"])
    masks = [ff.SparseTensor.from_dense((labels == label) * 1.0) for label in query["labels"]]
    terms = [symbol(u) + symbol(v) for u, v in query["edges"]] + [*map(symbol, range(len(masks)))]
    count = ff.contract(",".join(terms) + "->", *[graph] * len(query["edges"]), *masks)
    assert count == query["count"]


def test_model_count(shared):
    clauses = ff.load(shared / "data" / "sat952.mtx.gz")
    terms, operands = [], []
    for clause in range(clauses.shape[0]):
        literals = clauses.coords[0] == clause
        terms.append("".join(map(symbol, clauses.coords[1][literals].tolist())))
        operands.append(np.ones((2,) * literals.sum()))
        operands[-1][tuple(int(sign < 0) for sign in clauses.data[literals])] = 0
    count = ff.contract(",".join(terms) + "->", *operands)
    assert count == pytest.approx(3.6969306313365856e26, rel=1e-12)
