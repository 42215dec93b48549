"""NumPy's functions that would call a tensor's method of the same name, and its norms.

They return arrays and scalars, as all NumPy's functions do, but reduce the stored entries.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fiberfuse.errors import FiberfuseError
from fiberfuse.formats import norms, reductions
from fiberfuse.formats.dense import to_dense
from fiberfuse.formats.limits import MAX_IMPLICIT_CELLS, require_small
from fiberfuse.formats.reductions import Groups, Reduced
from fiberfuse.formats.store import Store

# Each of these takes NumPy's arguments, and gives None for those that need the dense array.


def _sum_or_mean(
    reduce: Callable[..., Reduced],
    a: Store,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *rest: Any,
    **others: Any,
) -> Reduced | None:
    if out is not None or rest or others:
        return None
    pattern, data = a._whole()
    return reduce(Groups(pattern, axis, keepdims), data, dtype)


def _extreme(
    choose: np.ufunc,
    a: Store,
    axis: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *rest: Any,
    **others: Any,
) -> Reduced | None:
    if out is not None or rest or others:
        return None
    pattern, data = a._whole()
    return reductions.extreme(Groups(pattern, axis, keepdims), data, choose)


def _norm(x: Store, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Reduced | None:
    return norms.linalg_norm(*x._whole(), ord, axis, keepdims)


def _vector_norm(
    x: Store, axis: Any = None, keepdims: bool = False, ord: Any = 2
) -> Reduced | None:
    return norms.vector_norm(*x._whole(), ord, axis, keepdims)


def _matrix_norm(x: Store, keepdims: bool = False, ord: Any = "fro") -> Reduced | None:
    return _norm(x, ord, (-2, -1), keepdims)


# By function: the name of its first parameter, and what spares it the dense array.
FUNCTIONS: dict[Any, tuple[str, Callable[..., Reduced | None] | None]] = {
    np.sum: ("a", partial(_sum_or_mean, reductions.total)),
    np.mean: ("a", partial(_sum_or_mean, reductions.mean)),
    np.max: ("a", partial(_extreme, np.maximum)),
    np.amax: ("a", partial(_extreme, np.maximum)),
    np.min: ("a", partial(_extreme, np.minimum)),
    np.amin: ("a", partial(_extreme, np.minimum)),
    np.linalg.norm: ("x", _norm),
    np.linalg.vector_norm: ("x", _vector_norm),
    np.linalg.matrix_norm: ("x", _matrix_norm),
    np.real: ("val", None),
    np.imag: ("val", None),
    np.squeeze: ("a", None),
    np.swapaxes: ("a", None),
}


def call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """NotImplemented unless the function is one of those above and its first argument ours."""
    if function not in FUNCTIONS:
        return NotImplemented
    name, sparse_way = FUNCTIONS[function]
    tensor, args = (args[0], args[1:]) if args else (kwargs.get(name), args)
    if not isinstance(tensor, Store):
        return NotImplemented
    kwargs = {key: value for key, value in kwargs.items() if key != name}
    try:
        result = sparse_way(tensor, *args, **kwargs) if sparse_way and tensor.size else None
    except FiberfuseError:
        if tensor.size > MAX_IMPLICIT_CELLS:
            raise
        result = None  # NumPy has a meaning for them, or an error of its own
    if result is None:
        return function(np.asarray(tensor), *args, **kwargs)
    if not isinstance(result, tuple):
        return result
    require_small(result[0].shape, f"the result of numpy.{function.__name__}")
    return to_dense(*result)
