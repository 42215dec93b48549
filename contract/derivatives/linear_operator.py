"""A frozen call as SciPy's solvers take it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from fiberfuse.derivatives.requests import require_inexact
from fiberfuse.errors import OptionError
from fiberfuse.expression.linearity import require_linear
from fiberfuse.formats.keys import Array

if TYPE_CHECKING:
    from fiberfuse.frozen import Frozen

Map = Callable[..., Any]  # from arrays of values to one such array or a tuple of them


def linear_operator(frozen: Frozen) -> Any:
    """The adjoint is derived when it is first needed."""
    slots, free, dtype = frozen._slots, frozen._bound.free, frozen.dtype
    if not free:
        raise OptionError("every operand is bound, so none is left for the operator to act on")
    for position in free:
        require_inexact(slots[position], frozen._names[position])
    empty = [position for position, slot in enumerate(slots) if not slot.length]
    program = frozen._executable.job.written(())[0]
    require_linear(program, free, empty, is_complex=dtype.kind == "c")
    inputs = [slots[position].outer_length for position in free]
    outputs = [outlet.slot.outer_length for outlet in frozen._outlets]

    @cache
    def adjoint() -> Map:
        """The gradient of a linear map is the same everywhere."""
        zeros = {len(outputs) + n: np.zeros(length, dtype) for n, length in enumerate(inputs)}
        return frozen.vjp(tuple(range(len(free)))).bind(zeros)

    def product(vectors: Array) -> Array:
        return _applied(frozen, vectors, inputs, dtype)

    def adjoint_product(vectors: Array) -> Array:
        return _applied(adjoint(), vectors, outputs, dtype)

    return LinearOperator(
        (sum(outputs), sum(inputs)),
        matvec=product,
        rmatvec=adjoint_product,
        matmat=product,
        rmatmat=adjoint_product,
        dtype=dtype,
    )


def _applied(call: Map, vectors: Array, lengths: Sequence[int], dtype: np.dtype[Any]) -> Array:
    """To one vector, or to the columns of a matrix as a batch."""
    vectors = np.asarray(vectors)
    if vectors.dtype.kind == "c" and dtype.kind != "c":
        real, imag = (_applied(call, x, lengths, dtype) for x in (vectors.real, vectors.imag))
        return real + 1j * imag
    # Solvers bring double precision, whatever the operator's dtype.
    rows = np.ascontiguousarray(vectors.T, dtype)
    bounds = itertools.pairwise([0, *itertools.accumulate(lengths)])
    results = call(*[rows[..., start:stop] for start, stop in bounds])
    joined: Array = np.concatenate(results, axis=-1) if isinstance(results, tuple) else results
    return joined.reshape(*rows.shape[:-1], joined.shape[-1]).T
