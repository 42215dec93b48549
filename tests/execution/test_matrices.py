"""Each loop that multiplies matrices of doubles, inside larger arrays whose other cells are NaN."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fiberfuse.kernels.tape.spec import Kind, Operation
from fiberfuse.recording.tapes import TapeRoutine

SIDES = [*range(1, 20), 23, 24, 25, 31, 33, 47, 50, 97, 110, 205]
DEPTHS = [1, 2, 5, 12, 16, 17, 40, 101, 161, 350, 1100]


def framed(matrix, transposed):
    """Its buffer and its leading dimension."""
    stored = np.pad(matrix.T if transposed else matrix, [(0, 0), (0, 3)], constant_values=np.nan)
    return stored.ravel()[:-3], stored.shape[1]


@pytest.mark.parametrize("seed", range(8))
def test_products_of_every_shape(seed):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        (m, n), k, turns = rng.choice(SIDES, 2), rng.choice(DEPTHS), rng.integers(2, size=2)
        a, b = rng.integers(1, 9, (m, k)).astype(float), rng.integers(1, 9, (k, n)).astype(float)
        a[rng.integers(m), rng.integers(k)] = np.inf if seed % 2 else 0
        (left, left_leading), (right, right_leading) = map(framed, (a, b), turns)
        size = m * (n + 2)
        row = [m, n, k, 0, 0, 0, left_leading, right_leading, n + 2, *turns]
        groups = {"groups": np.array([0, 2]), "group_costs": np.ones(1)}
        twice = Operation(
            Kind.MATRICES, 2, 0, 1, 2, blocks=np.array([[*row, 0], [*row, 1]]), **groups
        )
        operations = [Operation(Kind.ZERO, 2, inner_count=size), twice]
        tape = TapeRoutine(operations, [0, 1], [2], [len(left), len(right), size], a.dtype, 1)
        expected = np.pad(2 * np.einsum("ik,kj->ij", a, b), [(0, 0), (0, 2)])
        assert_array_equal(tape.run([left, right])[0], expected.ravel(), f"{row}")
