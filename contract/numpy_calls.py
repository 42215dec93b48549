"""NumPy's signatures, for code that was written or generated for NumPy."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import DTypeLike

from fiberfuse.contraction import contract
from fiberfuse.errors import ExpressionError, OperandTypeError, OptionError, ShapeError
from fiberfuse.expression import parse
from fiberfuse.expression.messages import shortened
from fiberfuse.expression.sublists import from_sublists, tensordot_subscripts
from fiberfuse.formats import stacking
from fiberfuse.formats.foreign import detached, needs_gradient
from fiberfuse.formats.interop import as_operand
from fiberfuse.formats.layouts import checked_permutation
from fiberfuse.formats.stretches import copied, in_order
from fiberfuse.formats.tensor import SparseTensor, wrap
from fiberfuse.formats.values import checked_dtype

Casting = Literal["no", "equiv", "safe", "same_kind", "unsafe"]
_CASTINGS = get_args(Casting)


def einsum(
    *operands: Any,
    out: Any = None,
    dtype: DTypeLike | None = None,
    order: Literal["C", "F", "A", "K"] = "K",
    casting: Casting = "safe",
    optimize: Any = False,
) -> Any:
    """`numpy.einsum` for sparse and dense operands. The result is never a view of an operand.

    A tree is always planned: `optimize` matters only if it gives a path or names an optimizer.

    >>> ff.einsum("ii->i", ff.SparseTensor.from_dense([[1, 2], [0, 3]])).todense()
    array([1, 3])
    """
    if not operands:
        raise ExpressionError("einsum needs subscripts and at least one operand")
    layout = "K" if order is None else order.upper() if isinstance(order, str) else ""
    if layout not in ("C", "F", "A", "K"):
        raise OptionError(f"order must be 'C', 'F', 'A' or 'K', not {order!r}")
    if not isinstance(casting, str) or casting not in _CASTINGS:
        raise OptionError(f"casting must be one of NumPy's rules, not {casting!r}")
    if out is not None and not isinstance(out, np.ndarray | SparseTensor):
        raise OperandTypeError(
            f"out must be a NumPy array or a SparseTensor, not a {type(out).__name__}"
        )
    first, settings = operands[0], (out, dtype, layout, casting, _optimize_option(optimize))
    if isinstance(first, str | bytes):
        text = first if isinstance(first, str) else first.decode("ascii", "backslashreplace")
        return _einsum(text, operands[1:], *settings)
    text, tensors = from_sublists(operands)
    try:
        return _einsum(text, tensors, *settings)
    except ShapeError as error:
        raise ShapeError(f"{error}; the sublists were read as '{shortened(text)}'") from None


def _optimize_option(optimize: Any) -> Any:
    """NumPy's default search is "greedy", so that name asks for no search in particular."""
    if isinstance(optimize, list | tuple) and optimize and isinstance(optimize[0], str):
        optimize = optimize if optimize[0] == "einsum_path" else optimize[0]  # (name, memory)
    if isinstance(optimize, bool) or (isinstance(optimize, str) and optimize == "greedy"):
        return None
    return optimize


def _einsum(
    text: str,
    tensors: Sequence[Any],
    out: Any,
    dtype: DTypeLike | None,
    order: str,
    casting: Casting,
    optimize: Any,
) -> Any:
    if dtype is None and out is None and order == "K" and casting == "safe":
        return contract(text, *tensors, optimize=optimize)
    converted = [as_operand(detached(tensor)) for tensor in tensors]
    parse(text).bind(tuple(converted), {})
    targets = [] if out is None else [out.dtype]
    for target in targets:
        checked_dtype(target)
    common = checked_dtype(
        np.result_type(*(x.dtype for x in converted), *targets) if dtype is None else dtype
    )
    casts = [(x.dtype, common) for x in converted] + [(common, target) for target in targets]
    for source, target in casts:
        if not np.can_cast(source, target, casting):
            raise OperandTypeError(f"{source} cannot be cast to {target} by the rule {casting!r}")
    if needs_gradient(tensors):
        return contract(text, *tensors, out=out, dtype=common, optimize=optimize)
    # `contract` promotes before it narrows, and uint64 with int8 would no longer be an integer.
    # NumPy's `dtype` is also the type in which integers wrap around.
    wraps = dtype is not None and common.kind in "iu"
    converted = [
        x
        if x.dtype == common or (np.can_cast(x.dtype, common) and not wraps)
        else _as_type(x, common)
        for x in converted
    ]
    # Only an explicit `casting` gets here. It asks for NumPy's casts, which wrap integers around.
    if targets and not np.can_cast(common, targets[0], _rule_of_out(targets[0])):
        result = _as_type(contract(text, *converted, dtype=common, optimize=optimize), targets[0])
        return contract("...->...", result, out=out)
    result = contract(text, *converted, out=out, dtype=common, optimize=optimize)
    if out is not None or not isinstance(result, np.ndarray) or order == "K":
        return result
    fortran = order == "F" or (order == "A" and all(np.isfortran(np.asarray(x)) for x in converted))
    return in_order(result, "F" if fortran else "C")


def _rule_of_out(dtype: np.dtype[Any]) -> Casting:
    """The casts that `contract` makes into an `out` of this dtype whatever the values."""
    return "safe" if dtype.kind in "iu" else "same_kind"


def _as_type(tensor: Any, dtype: np.dtype[Any]) -> Any:
    return copied(tensor, dtype) if isinstance(tensor, np.ndarray) else tensor.astype(dtype)


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    """`numpy.tensordot` for sparse and dense operands.

    >>> ff.tensordot(ff.SparseTensor.from_dense([[1, 2], [0, 3]]), np.array([1, 1]), 1).todense()
    array([3, 3])
    """
    a, b = (x if needs_gradient([x]) else as_operand(x) for x in (a, b))
    text = tensordot_subscripts(a.ndim, b.ndim, axes)
    left, right = text.partition("->")[0].split(",")
    for axis, label in enumerate(left):
        # Unlike einsum, tensordot does not broadcast.
        if label in right and a.shape[axis] != b.shape[right.index(label)]:
            raise ShapeError(
                f"axis {axis} of a has size {a.shape[axis]}, but axis {right.index(label)} of b "
                f"has size {b.shape[right.index(label)]}"
            )
    return contract(text, a, b)


def transpose(a: Any, axes: Sequence[int] | None = None) -> Any:
    """`numpy.transpose` for a sparse or dense operand.

    >>> ff.transpose(ff.SparseTensor((2, 3, 4)), (1, 2, 0)).shape
    (3, 4, 2)
    """
    a = as_operand(a)
    return a.transpose(None if axes is None else checked_permutation(axes, a.ndim, "axes"))


def concatenate(arrays: Iterable[Any], axis: int | None = 0) -> Any:
    """`numpy.concatenate` for sparse and dense operands. The result is sparse if any of them is.

    >>> concatenate([SparseTensor.from_dense([0, 1]), [2, 0]]).todense()
    array([0, 1, 2, 0])
    """
    operands = _listed_operands(arrays)
    if axis is None:
        operands, axis = [operand.flatten() for operand in operands], 0
    shape = stacking.concatenated_shape([operand.shape for operand in operands], axis)
    return _joined(np.concatenate, operands, shape, axis)


def stack(arrays: Iterable[Any], axis: int = 0) -> Any:
    """`numpy.stack` for sparse and dense operands. The result is sparse if any of them is.

    >>> stack([SparseTensor.from_dense([0, 1]), [2, 0]], axis=1).todense()
    array([[0, 2],
           [1, 0]])
    """
    operands = _listed_operands(arrays)
    shape = stacking.stacked_shape([operand.shape for operand in operands], axis)
    return _joined(np.stack, operands, shape, axis)


def _listed_operands(arrays: Iterable[Any]) -> list[Any]:
    if not isinstance(arrays, Iterable):
        raise OperandTypeError(f"expected a sequence of tensors, not a {type(arrays).__name__}")
    operands = [as_operand(array) for array in arrays]
    if not operands:
        raise ShapeError("there must be at least one tensor to join")
    return operands


def _joined(dense_way: Any, operands: list[Any], shape: tuple[int, ...], axis: int) -> Any:
    if all(isinstance(operand, np.ndarray) for operand in operands):
        return dense_way(operands, axis)
    tensors = [x if isinstance(x, SparseTensor) else SparseTensor.from_dense(x) for x in operands]
    return wrap(*stacking.joined([x._whole() for x in tensors], shape, axis))
