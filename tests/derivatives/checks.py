"""Derivatives of a frozen call against differences of an oracle, and against each other."""

import numpy as np
from numpy.testing import assert_allclose

import fiberfuse as ff

STEP = 1e-3


def values_of(operand):
    return operand.data if isinstance(operand, ff.SparseTensor) else np.ravel(operand)


def holding(operand, values):
    is_sparse = isinstance(operand, ff.SparseTensor)
    return operand.with_data(values) if is_sparse else values.reshape(np.shape(operand))


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def random_like(rng, values, dtype):
    real, imag = rng.uniform(-1, 1, (2, len(values)))
    return real + 1j * imag if np.dtype(dtype).kind == "c" else real


def stored_part(array, pattern):
    return np.asarray(array)[tuple(pattern.coords)].reshape(-1)


def differences(function, values, directions):
    """Of each result along the directions, by a central formula of fourth order."""
    samples = [
        function([x + n * STEP * directions.get(k, 0) for k, x in enumerate(values)])
        for n in (-2, -1, 1, 2)
    ]
    return [(a - 8 * b + 8 * c - d) / (12 * STEP) for a, b, c, d in zip(*samples, strict=True)]


def assert_derivatives(rng, frozen, values, wanted, function=None, message=""):
    """With respect to the positions `wanted`. `function` takes a list of values, and gives one.

    Each stored value of each operand is checked at once, along a random direction.
    """
    function = function or (lambda given: as_tuple(frozen(*given)))
    tangents = [random_like(rng, values[n], frozen.dtype) for n in wanted]
    expected = differences(function, values, dict(zip(wanted, tangents, strict=True)))
    scale = max(1.0, *(np.abs(x).max(initial=0) for x in (*expected, *function(values))))
    changes = as_tuple(frozen.jvp(wanted)(tangents, *values))
    for change, difference in zip(changes, expected, strict=True):
        assert_allclose(
            change, difference, rtol=0, atol=1e-7 * scale, err_msg=message, strict=False
        )
    cotangents = [random_like(rng, change, frozen.dtype) for change in changes]
    gradients = frozen.vjp(wanted)(*cotangents, *values)
    assert [x.shape for x in gradients] == [x.shape for x in tangents]
    forward, backward = (
        sum(np.vdot(a, b).real for a, b in zip(*pair, strict=True))
        for pair in ((cotangents, changes), (gradients, tangents))
    )
    assert_allclose(backward, forward, rtol=0, atol=1e-10 * scale, equal_nan=False, err_msg=message)


def assert_twice(rng, frozen, values, function=None, message=""):
    """Both derivatives with respect to some operands, and then those of one of them."""
    wanted = some_of(rng, len(values))
    assert_derivatives(rng, frozen, values, wanted, function, message)
    if rng.random() < 0.5:
        derivative, new = frozen.jvp(wanted), [values[n] for n in wanted]
    else:
        derivative, new = frozen.vjp(wanted), as_tuple(frozen(*values))
    values = [*(random_like(rng, x, frozen.dtype) for x in new), *values]
    assert_derivatives(rng, derivative, values, some_of(rng, len(values)), message=message)


def some_of(rng, count):
    return tuple(rng.permutation(count)[: max(rng.integers(1, 2 * count + 1), 1)].tolist())
