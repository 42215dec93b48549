"""Seeded random programs against NumPy, through every front door."""

import numpy as np
import pytest
from equations.programs import Program
from forcing import ROUTES, forced
from networks import assert_canonical, dense, presence, random_tensor, random_values

import fiberfuse as ff

DTYPES = "float64", "complex128", "int64", "float32"


@pytest.fixture(autouse=True)
def route(seed):
    """Some programs go as the planner likes, and the rest by a forced route."""
    with forced(str(np.random.default_rng(seed).choice([*ROUTES, *["chosen"] * 6]))):
        yield


def contracted(program, operands=None, **options):
    return ff.contract(
        program.text,
        operands or program.operands,
        spaces=program.spaces,
        outputs=program.names,
        **options,
    )


def with_new_values(program):
    return {
        name: x.with_data(random_values(program.rng, x.nnz, x.dtype))
        if isinstance(x, ff.SparseTensor)
        else random_values(program.rng, x.shape, x.dtype)
        for name, x in program.operands.items()
    }


def values_of(operands):
    return {name: x.data if isinstance(x, ff.SparseTensor) else x for name, x in operands.items()}


@pytest.mark.parametrize("seed", range(120))
def test_values_types_and_patterns(seed):
    program = Program(seed, DTYPES[seed % 4], dense_share=[0, 0.25, 1][seed % 3])
    results = contracted(program)
    program.assert_close(results, program.expected())
    sparse = any(isinstance(x, ff.SparseTensor) for x in program.operands.values())
    for result, reached in zip(results, program.reached(), strict=True):
        assert result.dtype == program.dtype
        if not result.shape:
            assert isinstance(result, np.generic)
        elif sparse:
            assert_canonical(result)
            assert not (presence(result) & ~reached).any()
        else:
            assert isinstance(result, np.ndarray)
    fresh = with_new_values(program)
    program.assert_close(contracted(program, fresh), program.expected(fresh))


@pytest.mark.parametrize("seed", range(200, 224))
def test_larger_tensors_on_threads(seed, eager_threads):
    program = Program(seed, DTYPES[seed % 2], sizes=(5, 8), density=[0.1, 0.5][seed // 2 % 2])
    program.assert_close(contracted(program, threads=3), program.expected())


@pytest.mark.parametrize("seed", range(300, 340))
def test_onto_gives_the_masked_result_in_the_mask_s_order(seed):
    program = Program(seed, DTYPES[seed % 4])
    expected = program.expected()
    masks = [
        random_tensor(program.rng, x.shape) if np.ndim(x) and program.rng.random() < 0.8 else None
        for x in expected
    ]
    results = contracted(program, onto=masks)
    pairs = zip(expected, masks, strict=True)
    program.assert_close(results, [x if mask is None else x * presence(mask) for x, mask in pairs])
    for result, mask in zip(results, masks, strict=True):
        if mask is not None:
            np.testing.assert_array_equal(result.coords, mask.coords)


@pytest.mark.parametrize("seed", range(400, 440))
def test_frozen_programs_alone_and_in_batches(seed):
    program = Program(seed, DTYPES[seed % 4])
    frozen = ff.freeze(program.text, program.operands, spaces=program.spaces, outputs=program.names)

    def tensors(rows):
        return [x.with_data(row) for x, row in zip(frozen.pattern, rows, strict=True)]

    problems = [with_new_values(program) for _ in range(2)]
    expected = [program.expected(problem) for problem in problems]
    program.assert_close(tensors(frozen(**values_of(problems[0]))), expected[0])
    which = np.arange(11) % 2
    rows = [values_of(problem) for problem in problems]
    batch = frozen(**{name: np.array([rows[n][name].ravel() for n in which]) for name in rows[0]})
    for row, n in enumerate(which):
        program.assert_close(tensors([values[row] for values in batch]), expected[n])


@pytest.mark.parametrize("seed", range(500, 520))
def test_format_and_dtype(seed):
    program = Program(seed, "float32", dense_share=seed % 3 / 2)
    form, kind = [("dense", np.ndarray), ("sparse", ff.SparseTensor)][seed % 2]
    results = contracted(program, format=form, dtype=np.complex128)
    for result, expected in zip(results, program.expected(), strict=True):
        assert isinstance(result, kind if result.shape else np.generic)
        assert result.dtype == np.complex128
        np.testing.assert_allclose(dense(result), expected, rtol=1e-10, atol=1e-7)


@pytest.mark.parametrize("seed", range(600, 620))
def test_drop_tol_touches_only_the_results(seed):
    program = Program(seed, "int64")
    results = contracted(program, drop_tol=4)
    for result, expected in zip(results, program.expected(), strict=True):
        np.testing.assert_array_equal(dense(result), expected * (abs(expected) > 4))
        if isinstance(result, ff.SparseTensor) and "dense" not in result.layout:
            assert (abs(result.data) > 4).all()
