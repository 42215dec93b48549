"""Both derivatives of random programs, and theirs, against differences of NumPy's values."""

import numpy as np
import pytest
from block_tensors import random_blocks
from derivatives.checks import assert_twice, holding, random_like, stored_part, values_of
from equations.programs import Program
from equations.test_division import random_quotient
from networks import dense, random_network, random_tensor

import fiberfuse as ff
from fiberfuse.derivatives import deriving
from fiberfuse.expression import parse

SEEDS = range(6)


@pytest.fixture(params=["plain", "confined"])
def masks(request, monkeypatch):
    """Adjoints of any size may be treated as if they outgrew their sources."""
    if request.param == "confined":
        monkeypatch.setattr(deriving, "_FEW_ENTRIES", -1)
        monkeypatch.setattr(deriving, "_OUTGROWN", 0)


def dtype_of(seed):
    return ["float64", "complex128"][seed % 2]


def varied(rng, operand, dtype):
    """With values of this dtype, and at times in blocks."""
    if isinstance(operand, ff.SparseTensor) and operand.ndim and rng.random() < 0.3:
        operand = random_blocks(rng, operand.shape)[0]
    return holding(operand, random_like(rng, values_of(operand), dtype))


@pytest.mark.parametrize("seed", SEEDS)
def test_programs(seed, masks):
    program = Program(seed, dtype_of(seed))
    rng, names = program.rng, parse(program.text).names
    operands = [varied(rng, program.operands[name], program.dtype) for name in names]
    onto = [
        random_tensor(rng, np.shape(x)) if np.ndim(x) and rng.random() < 0.4 else None
        for x in program.expected()
    ]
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
    for _ in range(4):
        text, operands = random_network(rng, most_operands=7, largest=5)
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
