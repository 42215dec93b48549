"""Both derivatives of random programs, and theirs, against differences of NumPy's values."""

import itertools
import pickle

import numpy as np
import pytest
from block_tensors import random_blocks
from derivatives.checks import (
    assert_derivatives,
    assert_twice,
    holding,
    random_like,
    stored_part,
    values_of,
)
from equations.programs import Program
from equations.test_division import random_quotient
from networks import dense, random_network, random_tensor

import fiberfuse as ff
from fiberfuse.derivatives import sized_drafts
from fiberfuse.expression import parse

SEEDS = range(6)
# With these, small tensors are counted, filled and masked as large ones are.
THRESHOLDS = [{}, {"_FEW_ENTRIES": 2, "_FILLING": 4}, {"_FEW_ENTRIES": -1, "_OUTGROWN": 0}]


@pytest.fixture
def masks(seed, monkeypatch):
    for name, value in THRESHOLDS[seed % 3].items():
        monkeypatch.setattr(sized_drafts, name, value)


def dtype_of(seed):
    return ["float64", "complex128"][seed % 2]


def short_program(seed, **options):
    """The second derivatives of a long one would take seconds to plan."""
    programs = (Program(n, dtype_of(seed), **options) for n in itertools.count(seed, 1000))
    return next(program for program in programs if 60 < len(program.text) < 220)


def varied(rng, operand, dtype):
    """With values of this dtype, and at times in blocks."""
    if isinstance(operand, ff.SparseTensor) and operand.ndim and rng.random() < 0.3:
        operand = random_blocks(rng, operand.shape)[0]
    return holding(operand, random_like(rng, values_of(operand), dtype))


@pytest.mark.parametrize("seed", SEEDS)
def test_programs(seed, masks):
    program = short_program(seed)
    rng, names = program.rng, parse(program.text).names
    operands = [varied(rng, program.operands[name], program.dtype) for name in names]
    onto = [
        random_tensor(rng, np.shape(x)) if np.ndim(x) and rng.random() < 0.4 else None
        for x in program.expected()
    ]
    assert_program(program, operands, onto)


def assert_program(program, operands, onto):
    rng, names = program.rng, parse(program.text).names
    frozen = ff.freeze(
        program.text, *operands, spaces=program.spaces, outputs=program.names, onto=onto
    )

    def by_numpy(values):
        results = program.expected(dict(zip(names, map(holding, operands, values), strict=True)))
        return [*map(stored_part, results, frozen.pattern)]

    assert_twice(rng, frozen, [*map(values_of, operands)], by_numpy, program.text)


@pytest.mark.parametrize("seed", SEEDS)
def test_networks(seed, masks):
    rng = np.random.default_rng(seed)
    for _ in range(2):
        text, operands = random_network(rng, most_operands=5, largest=5)
        operands = [varied(rng, operand, dtype_of(seed)) for operand in operands]
        frozen = ff.freeze(text, *operands)

        def by_numpy(values, text=text, operands=operands, frozen=frozen):
            arrays = map(dense, map(holding, operands, values))
            return [stored_part(np.einsum(text, *arrays), frozen.pattern)]

        assert_twice(rng, frozen, [*map(values_of, operands)], by_numpy, text)


@pytest.mark.parametrize("seed", SEEDS)
def test_quotients(seed, masks):
    """The values themselves are held to NumPy's in the tests of division."""
    rng = np.random.default_rng(seed)
    text, named, expected, _ = random_quotient(rng)
    operands = [holding(x, values_of(x) * (1 + 0.2j if seed % 2 else 1)) for x in named.values()]
    onto = random_tensor(rng, expected.shape) if expected.ndim and seed % 3 == 0 else None
    frozen = ff.freeze(text, *operands, onto=onto)
    assert_twice(rng, frozen, [*map(values_of, operands)], message=text)


SYMMETRIES = {
    2: [{(1, 0): 1}, {(1, 0): -1}],
    3: [{(1, 0, 2): -1}, {(1, 2, 0): 1}, {(1, 0, 2): 1, (0, 2, 1): 1}],
    4: [{(1, 0, 2, 3): -1, (0, 1, 3, 2): -1, (2, 3, 0, 1): 1}, {(1, 0, 3, 2): 1}],
}


def random_packed(rng, shape, dtype):
    """Under any symmetry that suits the shape, in blocks or in entries; None if there is none."""
    suited = [
        symmetry
        for symmetry in SYMMETRIES.get(len(shape), ())
        if all(tuple(shape[axis] for axis in axes) == shape for axes in symmetry)
    ]
    if not suited:
        return None
    labels, symmetry = [np.arange(n) % 3 // 2 for n in shape], suited[rng.integers(len(suited))]
    zeros = ff.SparseTensor.conserving(labels, "xor", symmetry=symmetry)
    tensor = zeros.with_data(random_like(rng, zeros.data, dtype))
    return tensor if rng.random() < 0.5 else tensor.with_layout("csf")


@pytest.mark.parametrize("seed", SEEDS)
def test_packed_operands_and_results(seed, masks):
    """A result's stored values are differentiated whether or not it has the stated symmetry."""
    program = short_program(seed + 100, sizes=(3, 3))
    rng, names, operands = program.rng, parse(program.text).names, []
    for name in names:
        packed = random_packed(rng, np.shape(program.operands[name]), program.dtype)
        operands.append(
            varied(rng, program.operands[name], program.dtype) if packed is None else packed
        )
    onto = [random_packed(rng, np.shape(x), float) for x in program.expected()]
    assert_program(program, operands, onto)


@pytest.mark.parametrize("symmetry", [x for group in SYMMETRIES.values() for x in group])
def test_a_packed_operand_that_is_read_in_overlapping_parts(symmetry):
    rng, ndim = np.random.default_rng(0), len(next(iter(symmetry)))
    zeros = ff.SparseTensor.conserving([np.arange(5) % 2] * ndim, "xor", symmetry=symmetry)
    g, spaces = zeros.with_data(rng.normal(size=zeros.nnz)), {"ij": slice(2), "ab": slice(1, 5)}
    parts = [x[:ndim] for x in ("aibj", "iajb", "ijab", "abpi")]
    terms = [f"g({','.join(x)}) w{n}({','.join(x)})" for n, x in enumerate(parts)]
    cuts = [
        tuple(spaces.get(next((k for k in spaces if i in k), ""), slice(5)) for i in x)
        for x in parts
    ]
    weights = [rng.normal(size=np.zeros(g.shape)[cut].shape) for cut in cuts]
    f = ff.freeze("e = " + " + ".join(terms), g, *weights, spaces=spaces)
    cells = [g.with_data(unit).todense() for unit in np.eye(g.nnz)]
    expected = [
        sum((x[cut] * w).sum() for cut, w in zip(cuts, weights, strict=True)) for x in cells
    ]
    np.testing.assert_allclose(f.vjp("g")([1.0], g.data, *weights), expected, atol=1e-12)


@pytest.mark.parametrize("layout", ["blocks", "csf"])
def test_a_result_whose_symmetry_follows_from_the_program(layout):
    rng, pairs = np.random.default_rng(0), {(1, 0, 2, 3): -1, (0, 1, 3, 2): -1}
    g, t = (
        ff.SparseTensor.conserving([np.arange(n) % 2 for n in shape], "xor", symmetry=symmetry)
        for shape, symmetry in (((7,) * 4, pairs | {(2, 3, 0, 1): 1}), ((3, 3, 4, 4), pairs))
    )
    g, t = (x.with_data(rng.uniform(1, 2, x.nnz)).with_layout(layout) for x in (g, t))
    text = "r(i,j,a,b) = g(i,j,a,b) + t(i,j,c,d) g(a,b,c,d) + P(i/j) P(a/b) t(i,k,a,c) g(k,b,c,j)"
    f = ff.freeze(text, g, t, spaces={"ijk": slice(3), "abcd": slice(3, 7)}, onto=t)
    gradients = pickle.loads(pickle.dumps(f.vjp(("g", "t"))))
    assert gradients._slots[0].power == -1 and gradients.pattern[0].symmetry == g.symmetry
    assert_derivatives(rng, f, [g.data, t.data], (0, 1))
    assert_derivatives(rng, gradients, [t.data, g.data, t.data], (0, 1, 2))
    np.testing.assert_allclose(gradients.bind(cotangent=t)(g, t)[0], f.vjp("g")(t, g, t))
