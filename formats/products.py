"""The contractions that a tensor answers to: `@`, and NumPy's own functions.

This is the one module that calls upwards. The engine takes and gives tensors, so it is imported
only when a product is asked for.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fiberfuse.errors import ShapeError

_REPLACED = (np.einsum, np.tensordot, np.transpose)


def replacement_for(function: Callable[..., Any]) -> Callable[..., Any] | None:
    """Ours of the same name, for the NumPy functions that stay sparse."""
    from fiberfuse import numpy_calls

    return getattr(numpy_calls, function.__name__) if function in _REPLACED else None


def matmul(left: Any, right: Any) -> Any:
    """The product of two tensors or arrays by the rules of `numpy.matmul`."""
    from fiberfuse.contraction import contract

    if not left.ndim or not right.ndim:
        raise ShapeError("@ does not take scalars; use *")
    if left.shape[-1] != right.shape[-min(right.ndim, 2)]:
        raise ShapeError(f"the inner extents of {left.shape} @ {right.shape} differ")
    rows, columns = "i" * (left.ndim > 1), "k" * (right.ndim > 1)
    first, second = "..." * (left.ndim > 2), "..." * (right.ndim > 2)
    subscripts = f"{first}{rows}j,{second}j{columns}->{first or second}{rows}{columns}"
    return contract(subscripts, left, right)
