"""Diagonal gates and repeated arrays make a network cheaper, and never change its value."""

import itertools
import pickle

import numpy as np
import opt_einsum
import pytest

import fiberfuse as ff
from fiberfuse import ties

QUBITS, DEPTH = 14, 10


def gate_of(kind, rng):
    values = rng.uniform(0.5, 1.5, (2, 2, 2, 2)) + 1j * rng.random((2, 2, 2, 2))
    masks = {"diagonal": "ac,bd->abcd", "swap": "ad,bc->abcd", "controlled": "ac,b,d->abcd"}
    if kind == "full":
        return values
    if kind == "flipping":
        return gate_of("diagonal", rng)[::-1, ::-1].copy()
    terms = masks[kind].partition("->")[0].split(",")
    return values * np.einsum(masks[kind], *(np.eye(2) if t[1:] else np.ones(2) for t in terms))


def circuit(kinds, open_wires=0, seed=0):
    """The expression, its arrays, and its value from a state vector. The wiring is always one."""
    rng, wiring, fresh = np.random.default_rng(seed), np.random.default_rng(0), itertools.count()
    wires = [next(fresh) for _ in range(QUBITS)]
    terms, arrays = [[wire] for wire in wires], [*rng.random((QUBITS, 2))]
    state = np.einsum(*itertools.chain(*zip(arrays, terms, strict=True)), wires)
    for _ in range(DEPTH):
        for pair in wiring.permutation(QUBITS).reshape(-1, 2).tolist():
            before = [wires[qubit] for qubit in pair]
            wires[pair[0]], wires[pair[1]] = next(fresh), next(fresh)
            terms.append([wires[qubit] for qubit in pair] + before)
            arrays.append(gate_of(rng.choice(kinds), rng))
            state = np.moveaxis(np.tensordot(arrays[-1], state, ((2, 3), pair)), (0, 1), pair)
    for wire in wires[: open_wires - 1 if open_wires else None : -1]:
        terms.append([wire])
        arrays.append(rng.random(2))
        state = state @ arrays[-1]
    *words, kept = ("".join(map(opt_einsum.get_symbol, t)) for t in (*terms, wires[:open_wires]))
    return ",".join(words) + "->" + kept, arrays, state


@pytest.fixture
def eager(monkeypatch):
    """These networks are too small to be worth a look otherwise."""
    monkeypatch.setattr(ties, "_WORK_PER_OPERAND", 0)
    monkeypatch.setattr(ties, "pays_for_reading", lambda *_: True)
    ff.clear_cache()
    yield
    ff.clear_cache()


@pytest.mark.parametrize("open_wires", [0, 3])
def test_any_gates_after_any_others(eager, open_wires):
    for seed, kinds in enumerate(
        [["diagonal"], ["full"], ["diagonal", "swap", "controlled", "flipping", "full"]]
    ):
        expression, arrays, expected = circuit(kinds, open_wires, seed)
        for _ in range(2):
            np.testing.assert_allclose(ff.contract(expression, *arrays), expected, rtol=1e-11)


def test_a_plan_for_diagonal_gates_is_cheap_and_serves_others(eager):
    expression, arrays, expected = circuit(["diagonal"])
    p = ff.plan(expression, *arrays)
    untied = ff.plan(expression, *(ff.TensorSpec(array.shape) for array in arrays))
    assert p.report.multiplies < untied.report.multiplies / 5
    _, others, other_value = circuit(["full"], seed=1)
    for each in (p, pickle.loads(pickle.dumps(p))):
        np.testing.assert_allclose(each(*arrays), expected, rtol=1e-11)
        np.testing.assert_allclose(each(*others), other_value, rtol=1e-11)
        assert each.profile(*arrays).multiplies == p.report.multiplies
        assert each.profile(*others).multiplies < 3 * untied.report.multiplies


@pytest.mark.parametrize(("kind", "sparse"), [("diagonal", True), ("flipping", False)])
def test_gates_that_tie_cost_as_little_in_either_format(eager, kind, sparse):
    def given(arrays):
        return [ff.SparseTensor.from_dense(x) if sparse and x.ndim > 1 else x for x in arrays]

    expression, arrays, expected = circuit([kind])
    p = ff.plan(expression, *given(arrays))
    untied = ff.plan(expression, *(ff.TensorSpec(array.shape) for array in arrays))
    assert p.report.multiplies < untied.report.multiplies / 5
    _, others, other_value = circuit(["swap", "controlled"], seed=1)
    for each in (p, pickle.loads(pickle.dumps(p))):
        np.testing.assert_allclose(each(*given(arrays)), expected, rtol=1e-11)
    np.testing.assert_allclose(p(*given(others)), other_value, rtol=1e-11)


def test_random_networks_of_diagonals_keep_their_values_and_entries(eager):
    """Ties may meet free indices, close cycles, and contradict each other."""
    rng = np.random.default_rng(0)
    for _ in range(40):
        extent, operands, arrays = rng.integers(2, 4), [], []
        terms = ["".join(rng.choice([*"abcdefghi"], rng.integers(1, 4))) for _ in range(8)]
        for term in terms:
            array = rng.integers(1, 4, (extent,) * len(term))
            if len(term) > 1 and rng.random() < 0.6:
                array = array * np.eye(extent, dtype=int)[:: rng.choice([1, -1])]
            arrays.append(array)
            operands.append(ff.SparseTensor.from_dense(array) if rng.random() < 0.4 else array)
        output = "".join([i for i in sorted({*"".join(terms)}) if rng.random() < 0.15])
        text = f"{','.join(terms)}->{output}"
        found = ff.contract(text, *operands)
        if isinstance(found, ff.SparseTensor):
            stored = [
                a != 0 if x is not a else a >= 0 for x, a in zip(operands, arrays, strict=True)
            ]
            np.testing.assert_array_equal(found.coords, np.nonzero(np.einsum(text, *stored)))
            found = found.todense()
        np.testing.assert_array_equal(found, np.einsum(text, *arrays))


def test_a_flip_beside_modes_that_are_cut_to_spaces(eager):
    rng = np.random.default_rng(0)
    flip, others = np.diag(rng.random(3))[::-1], [*rng.random((6, 6, 6))]
    text, spaces = "A(a,p) B(p,q) C(q,r) D(r,s) E(s,t) F(t,b) X(a,b)", {"ab": slice(2, 5)}
    cut = others[0][2:5], *others[1:5], others[5][:, 2:5], flip
    for given in (flip, ff.SparseTensor.from_dense(flip)):
        found = ff.contract(text, *others, given, spaces=spaces)
        np.testing.assert_allclose(found, np.einsum("ap,pq,qr,rs,st,tb,ab->", *cut))


def test_one_sparse_tensor_at_many_places_is_squared_but_equal_patterns_are_not():
    rng = np.random.default_rng(0)
    one = ff.SparseTensor.from_dense(rng.random((120, 120)) * (rng.random((120, 120)) < 0.3) / 18)
    other = one * 0.5
    symbols = [*map(opt_einsum.get_symbol, range(17))]
    expression = ",".join(map("".join, itertools.pairwise(symbols))) + f"->a{symbols[-1]}"
    same, mixed = [one] * 16, [one, other, other] * 5 + [one]
    assert len(ff.plan(expression, *same).report.to_dict()["steps"]) == 4
    for given in (same, mixed):
        wanted = np.linalg.multi_dot([x.todense() for x in given])
        np.testing.assert_allclose(ff.einsum(expression, *given).todense(), wanted, rtol=1e-11)


def test_a_frozen_call_takes_any_values(eager):
    expression, arrays, _ = circuit(["diagonal"])
    _, others, expected = circuit(["full"], seed=1)
    np.testing.assert_allclose(ff.freeze(expression, *arrays)(*others), expected, rtol=1e-11)


def test_a_diagonal_between_free_indices_or_cut_to_spaces(eager):
    rng = np.random.default_rng(0)
    d, others = np.diag(rng.random(6)), [*rng.random((5, 6, 6))]
    for expression in ("ab,bc,cd,de,ef,fa->ab", "ab,bc,cd,de,ef,fg->ag", "aa,ab,bc,cd,de,ef->f"):
        expected = np.einsum(expression, d, *others)
        np.testing.assert_allclose(ff.contract(expression, d, *others), expected)
    text, spaces = "D(i,a) A(a,p) B(p,q) C(q,r) E(r,s) F(s,i)", {"i": slice(3), "a": slice(2, 5)}
    cut = d[:3, 2:5], others[0][2:5], *others[1:4], others[4][:, :3]
    found = ff.contract(text, d, *others, spaces=spaces)
    np.testing.assert_allclose(found, np.einsum("ia,ap,pq,qr,rs,si->", *cut))


def test_a_zero_off_the_diagonal_still_meets_an_infinity(eager):
    arrays = [np.eye(2), *np.ones((5, 2, 2))]
    arrays[1][0, 0] = np.inf
    found = ff.contract("ab,bc,cd,de,ef,fg->ag", *arrays)
    np.testing.assert_array_equal(np.isnan(found), [[False, False], [True, True]])


def test_one_array_at_many_places_is_squared_but_equal_shapes_are_not():
    n, rng = 200, np.random.default_rng(0)
    matrices = [*rng.random((16, n, n)) / (n / 2)]
    symbols = [*map(opt_einsum.get_symbol, range(17))]
    expression = ",".join(map("".join, itertools.pairwise(symbols))) + f"->a{symbols[-1]}"
    p = ff.plan(expression, *matrices[:1] * 16)
    assert p.report.multiplies == 4 * n**3
    for given in (matrices[:1] * 16, matrices, matrices[:2] * 8, matrices[:1] * 16):
        for found in (p(*given), ff.einsum(expression, *given)):
            np.testing.assert_allclose(found, np.linalg.multi_dot(given), rtol=1e-11)
    assert ff.plan(expression, *[ff.TensorSpec((n, n))] * 16).report.multiplies == 15 * n**3
