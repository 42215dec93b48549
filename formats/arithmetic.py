"""Entry-by-entry arithmetic. An absent entry is a true zero: times NaN it stays absent."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, SupportsInt, TypeAlias

import numpy as np

from fiberfuse.errors import OperandTypeError, ShapeError
from fiberfuse.formats.assembly import assemble_like
from fiberfuse.formats.block_moves import combined, common_sectors, values_in
from fiberfuse.formats.block_pattern import AnyContent, AnyPattern, BlockContent, BlockPattern
from fiberfuse.formats.dense import to_dense
from fiberfuse.formats.keys import Array, Word, ranks, word_weights
from fiberfuse.formats.limits import require_small
from fiberfuse.formats.positions import Keyed, stretch_keys
from fiberfuse.formats.sectors import Sectors
from fiberfuse.formats.stretches import concatenate, full, put, select, stretches, take
from fiberfuse.formats.values import checked_dtype
from fiberfuse.formats.writes import Write, complete

# Python's numbers stay as they are, so that they do not widen the result's dtype.
Dense: TypeAlias = Array | complex
Operand: TypeAlias = AnyContent | Dense
_Cells: TypeAlias = Callable[[slice], tuple[Array, ...]]

UPDATES = (np.add, np.subtract, np.multiply)
OPERATIONS = (*UPDATES, np.divide)


def combine(operation: np.ufunc, left: Operand, right: Operand) -> AnyContent | Array:
    """One of `OPERATIONS`, or a power, of two operands, of which at least one is sparse."""
    if operation is np.power:
        require_positive(right)
    if isinstance(right, tuple):
        if isinstance(left, tuple):
            return _combine_sparse(operation, left, right)
        if operation is np.divide:
            raise OperandTypeError("dividing by a sparse tensor would divide by its absent entries")
        return _combine_mixed(operation, right, left, sparse_first=False)
    assert isinstance(left, tuple)
    return _combine_mixed(operation, left, right, sparse_first=True)


def require_positive(exponent: Operand) -> None:
    if isinstance(exponent, tuple) or not np.all(np.asarray(exponent).real > 0):
        raise OperandTypeError(
            "the exponent must be dense and positive, or else the power would fill in the absent "
            "entries; for the stored ones alone, use t.with_data(t.data ** exponent)"
        )


def _combine_mixed(
    operation: np.ufunc, sparse: AnyContent, dense: Dense, sparse_first: bool
) -> AnyContent | Array:
    def apply(ours: Array, theirs: Dense) -> Array:
        return np.asarray(operation(ours, theirs) if sparse_first else operation(theirs, ours))

    pattern, data = sparse
    scales = operation in (np.multiply, np.divide, np.power)
    if not isinstance(dense, np.ndarray) or dense.ndim == 0:
        # Adding 0 is allowed because the built-in sum starts with it.
        if not scales and dense != 0:
            raise OperandTypeError(
                f"adding {dense} would fill in every absent entry; use todense(), or change .data"
            )
        return pattern, apply(data, dense)
    if scales:
        require_factors(dense, pattern.shape)
        return pattern, apply(data, at_entries(dense, pattern))
    shape = _broadcast(pattern.shape, dense.shape)
    if math.prod(shape) > dense.size:
        require_small(shape, f"adding an array of shape {dense.shape}")
    return apply(to_dense(pattern, data), dense)


def require_factors(array: Array, shape: tuple[int, ...]) -> None:
    if _broadcast(shape, array.shape) != shape:
        raise ShapeError(
            f"an array of shape {array.shape} does not broadcast to the sparse tensor's {shape}; "
            "use contract for outer products"
        )


def at_entries(array: Array, pattern: Keyed) -> Array:
    """The cell of a broadcast array for each stored value."""
    return _gather(*_cells(array, pattern), pattern.nnz)


def _broadcast(left: tuple[int, ...], right: tuple[int, ...]) -> tuple[int, ...]:
    # np.broadcast_shapes refuses shapes that no array could have.
    padded = (1,) * (len(right) - len(left)) + left, (1,) * (len(left) - len(right)) + right
    pairs = list(zip(*padded, strict=True))
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        raise ShapeError(f"shapes {left} and {right} do not broadcast")
    return tuple(b if a == 1 else a for a, b in pairs)


def _cells(array: Array, pattern: Keyed) -> tuple[Array, _Cells]:
    """A view of `array`, and along each of its axes the cell of each value of a stretch."""
    first = pattern.ndim - array.ndim
    modes = [mode for mode, extent in enumerate(array.shape, first) if extent != 1]
    if array.flags.c_contiguous:
        return array.reshape(-1), stretch_keys(pattern, word_weights(pattern.shape, modes))
    weights = [word_weights(pattern.shape, [mode])[0] for mode in modes]
    return array.squeeze(), stretch_keys(pattern, weights)


def _gather(view: Array, cells: _Cells, count: int) -> Array:
    gathered = np.empty(count, view.dtype)
    for part in stretches(count):
        gathered[part] = view[cells(part)]
    return gathered


def update(operation: np.ufunc, array: Array, pattern: AnyPattern, data: Array) -> None:
    """One of `UPDATES` in place, for equal shapes. A sum touches only the stored cells."""
    view, cells = _cells(array, pattern)
    touched = _gather(view, cells, len(data))
    operation(touched, data, out=touched)

    def scatter(part: slice) -> None:
        view[cells(part)] = touched[part]

    writes: list[Write] = [partial(array.fill, 0)] if operation is np.multiply else []
    complete([*writes, *(partial(scatter, part) for part in stretches(len(data)))])


def _combine_sparse(operation: np.ufunc, left: AnyContent, right: AnyContent) -> AnyContent:
    (pattern, ours), (other, theirs) = left, right
    if pattern.shape != other.shape:
        raise ShapeError(
            f"sparse tensors of shapes {pattern.shape} and {other.shape} cannot be combined entry "
            "by entry; use contract to broadcast"
        )
    if pattern is other:
        return pattern, operation(ours, theirs)
    if isinstance(pattern, BlockPattern) and isinstance(other, BlockPattern):
        sectors = common_sectors(pattern, other)
        if sectors is not None:
            return _combine_blocks(operation, (pattern, ours), (other, theirs), sectors)
    words, our_slots, their_slots = _union(pattern, other)
    count = len(words[0])
    if operation in (np.multiply, np.divide):
        partners = full(count, -1, np.int64)
        put(partners, their_slots, np.arange(len(theirs)))
        partners = take(partners, our_slots)
        shared = partners >= 0
        if operation is np.divide:
            _require_divisors(np.count_nonzero(select(ours, ~shared)))
        values = operation(select(ours, shared), take(theirs, select(partners, shared)))
        slots = select(our_slots, shared)
        words = [take(word, slots) for word in words]
    else:
        values = operation(_spread(ours, our_slots, count), _spread(theirs, their_slots, count))
        if count == pattern.nnz and isinstance(pattern, BlockPattern):
            values = take(values, our_slots)  # whose values are not sorted
    if len(values) == pattern.nnz:
        return pattern, values
    return assemble_like(pattern, words, values)


def _combine_blocks(
    operation: np.ufunc, left: BlockContent, right: BlockContent, sectors: list[Sectors]
) -> BlockContent:
    pattern = left[0]
    if pattern.fingerprint != right[0].fingerprint:
        pattern = combined(pattern, right[0], sectors, operation in (np.multiply, np.divide))
    ours = values_in(pattern, *left)
    if operation is np.divide and pattern is not left[0]:
        _require_divisors(np.count_nonzero(left[1]) - np.count_nonzero(ours))
    return pattern, operation(ours, values_in(pattern, *right))


def _require_divisors(lone: SupportsInt) -> None:
    if lone:
        raise OperandTypeError(
            f"the divisor is absent at {int(lone):,} of the dividend's nonzero entries"
        )


def _union(left: AnyPattern, right: AnyPattern) -> tuple[list[Word], Array, Array]:
    """The keys of both patterns in the left one's order, and where each side's values go."""
    order = left.mode_order
    both = [concatenate(p) for p in zip(left.words(order), right.words(order), strict=True)]
    words, slots = ranks(both, [left.shape[mode] for mode in order])
    return words, slots[: left.nnz], slots[left.nnz :]


def _spread(values: Array, slots: Array, count: int) -> Array:
    spread = full(count, 0, values.dtype)
    put(spread, slots, values)
    return spread


def keeps_zero(function: np.ufunc, dtype: np.dtype[Any]) -> bool:
    """Whether it takes one zero to one zero, and so keeps a pattern."""
    if function.nin != 1 or function.nout != 1:
        return False
    with np.errstate(all="ignore"):
        of_zero = function(dtype.type(0))
    if of_zero != 0:
        return False
    checked_dtype(of_zero.dtype)
    return True
