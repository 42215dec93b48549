"""NumPy's functions on tensors. Most of them take a dense copy."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from fiberfuse.formats.products import replacement_for

Function = Callable[..., Any]


def call(
    function: Function, others: Collection[Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """`others` are the types besides ours that NumPy found among the arguments."""
    if replacement := replacement_for(function):
        return replacement(*args, **kwargs)
    if any(other.__array_function__ is not np.ndarray.__array_function__ for other in others):
        return NotImplemented
    # An array's own method runs NumPy's implementation without dispatching again.
    return np.empty(0).__array_function__(function, (np.ndarray,), args, kwargs)
