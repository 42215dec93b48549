"""Arithmetic on tensors that may be packed. A result keeps the symmetry that it is sure to have."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from fiberfuse.formats import arithmetic, magnitudes
from fiberfuse.formats.arithmetic import Dense
from fiberfuse.formats.block_moves import combined, common_sectors
from fiberfuse.formats.inclusions import Inclusion, distinct_blocks
from fiberfuse.formats.keys import Array
from fiberfuse.formats.packed_blocks import PackedBlocks
from fiberfuse.formats.packed_entries import PackedEntries
from fiberfuse.formats.packed_layouts import convert, convert_like, stored_layout
from fiberfuse.formats.packed_moves import kept_values
from fiberfuse.formats.packing import (
    PackedPattern,
    StoredContent,
    StoredPattern,
    closed_blocks,
    differing,
    unpacked,
    with_symmetry,
)
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.stretches import STRETCH, stretches
from fiberfuse.formats.symmetry import Axes, Symmetry, generated
from fiberfuse.formats.totals import widest

Operand: TypeAlias = StoredContent | Dense

# What a function makes of a negated argument: 1 for the same result, and -1 for its negative.
PARITIES: dict[np.ufunc, int] = {
    **dict.fromkeys((np.absolute, np.fabs, np.square, np.isnan, np.isinf), 1),
    **dict.fromkeys((np.negative, np.positive, np.conjugate, np.sign, np.rint, np.trunc), -1),
    **dict.fromkeys((np.sin, np.sinh, np.tan, np.tanh, np.cbrt), -1),
}
_ROUNDINGS = 16  # by which the cells of a symmetric array may differ, as sums in another order do


def mapped(
    function: Callable[[Array], Array], parity: int, pattern: StoredPattern, data: Array
) -> StoredContent:
    """The function takes 0 to 0. Its parity is as in `PARITIES`, or 0 if it has none."""
    if isinstance(pattern, PackedPattern) and pattern.symmetry.has_signs and parity >= 0:
        unsigned = pattern.symmetry.on(range(pattern.ndim), signed=False)
        if not parity:
            pattern, data = unpacked(pattern, data)
        elif isinstance(pattern, PackedEntries):
            pattern = PackedEntries(pattern.stored, unsigned)
        else:
            target = PackedBlocks(pattern.whole, unsigned)
            pattern, data = target, kept_values(target, pattern, data)
    return pattern, function(data)


def combine(operation: np.ufunc, left: Operand, right: Operand) -> StoredContent | Array:
    """As `arithmetic.combine`."""
    ours, theirs = (x[0] if isinstance(x, tuple) else None for x in (left, right))
    result = None
    if isinstance(left, tuple) and isinstance(right, tuple):
        if isinstance(ours, PackedPattern) and isinstance(theirs, PackedPattern):
            result = _combine_packed(operation, ours, left[1], theirs, right[1])
    elif isinstance(left, tuple) and isinstance(ours, PackedPattern):
        assert not isinstance(right, tuple)
        result = _scaled(operation, ours, left[1], right, sparse_first=True)
    elif isinstance(right, tuple) and isinstance(theirs, PackedPattern):
        assert not isinstance(left, tuple)
        if operation in arithmetic.UPDATES:
            result = _scaled(operation, theirs, right[1], left, sparse_first=False)
    return result or arithmetic.combine(operation, _plain(left), _plain(right))


def _plain(operand: Operand) -> arithmetic.Operand:
    return unpacked(*operand) if isinstance(operand, tuple) else operand


def _under(pattern: PackedPattern, data: Array, group: Symmetry) -> StoredContent:
    """Packed under the permutations of a subgroup, each with the tensor's own sign."""
    own = tuple([(axes, pattern.symmetry.sign_of(axes)) for axes, _ in group.generators])
    symmetry = generated(pattern.ndim, own)
    return (
        (pattern, data) if symmetry == pattern.symmetry else with_symmetry(pattern, data, symmetry)
    )


def _scaled(
    operation: np.ufunc, pattern: PackedPattern, data: Array, dense: Dense, sparse_first: bool
) -> StoredContent | None:
    def apply(values: Array, factors: Dense = dense) -> Array:
        return np.asarray(
            operation(values, factors) if sparse_first else operation(factors, values)
        )

    if operation is np.power:
        arithmetic.require_positive(dense)
    if not isinstance(dense, np.ndarray) or not dense.ndim:
        if operation is np.power:
            is_whole = not dense.imag and math.isfinite(dense.real) and not dense.real % 1
            return mapped(apply, (-1 if dense.real % 2 else 1) if is_whole else 0, pattern, data)
        return None if operation in (np.add, np.subtract) and dense != 0 else (pattern, apply(data))
    if operation in (np.add, np.subtract) or (operation is np.power and pattern.symmetry.has_signs):
        return None
    arithmetic.require_factors(dense, pattern.shape)
    kept = [x for x in pattern.symmetry.generators if _is_symmetric(dense, x[0])]
    result, values = _under(pattern, data, generated(pattern.ndim, tuple(kept)))
    return result, apply(values, arithmetic.at_entries(dense, result))


def _is_symmetric(array: Array, axes: Axes) -> bool:
    distinct = array[tuple([slice(None if stride else 1) for stride in array.strides])]
    cells = distinct.reshape((1,) * (len(axes) - array.ndim) + distinct.shape)
    image = cells.transpose(axes)
    if image.shape != cells.shape:
        return False
    share = _ROUNDINGS * np.finfo(cells.dtype).eps if cells.dtype.kind in "fc" else 0
    runs = np.nditer(
        [cells, image], ["external_loop", "buffered", "zerosize_ok"], buffersize=STRETCH
    )
    return not any(differing(a, b, share * np.minimum(abs(a), abs(b))).any() for a, b in runs)


def _combine_packed(
    operation: np.ufunc, left: PackedPattern, ours: Array, right: PackedPattern, theirs: Array
) -> StoredContent | None:
    if left.shape != right.shape or operation not in arithmetic.OPERATIONS:
        return None
    is_product = operation in (np.multiply, np.divide)
    symmetry = left.symmetry.common(right.symmetry, is_product)
    if not symmetry:
        return None
    if symmetry == left.symmetry and (left is right or left.fingerprint == right.fingerprint):
        return left, operation(ours, theirs)
    if isinstance(left, PackedBlocks) and isinstance(right, PackedBlocks):
        sectors = common_sectors(left.whole, right.whole)
        whole = None if sectors is None else combined(left.whole, right.whole, sectors, is_product)
        # Entries tell where a divisor is absent, as it is where its signs force zeros.
        has_divisors = whole is left.whole and not right.symmetry.has_signs
        if whole is not None and (operation is not np.divide or has_divisors):
            is_left = whole is left.whole and symmetry == left.symmetry
            target = left if is_left else PackedBlocks(closed_blocks(whole, symmetry), symmetry)
            ours = ours if is_left else kept_values(target, left, ours)
            return target, operation(ours, kept_values(target, right, theirs))
    layout, entries = stored_layout(left)._replace(blocks=False), []
    for pattern, data in ((left, ours), (right, theirs)):
        listed, values = convert(*_under(pattern, data, symmetry), layout)
        assert isinstance(listed, PackedEntries)
        entries.append((listed.stored, values))
    result = arithmetic.combine(operation, *entries)
    assert isinstance(result, tuple) and isinstance(result[0], Pattern)
    content = PackedEntries(result[0], symmetry), result[1]
    if symmetry == left.symmetry:
        return convert_like(left, *content)
    return convert(*content, stored_layout(left))


def norm(pattern: StoredPattern, data: Array) -> float:
    if not isinstance(pattern, PackedPattern):
        return magnitudes.norm(data)
    sizes, total = pattern.orbit_sizes(), np.dtype(widest(np.result_type(data, 1.0)))
    norms = []
    for part in stretches(len(data)):
        parts = data[part].astype(total).view(np.float64).reshape(len(sizes[part]), -1)
        with np.errstate(over="ignore"):
            norms.append(magnitudes.norm((parts * np.sqrt(sizes[part])[:, None]).ravel()))
    return magnitudes.norm(np.array(norms))


def prune(pattern: StoredPattern, data: Array, tol: float) -> StoredContent:
    if isinstance(pattern, PackedEntries):
        stored, values = magnitudes.prune(pattern.stored, data, tol)
        assert isinstance(stored, Pattern)
        if stored is not pattern.stored:
            pattern = PackedEntries(stored, pattern.symmetry)
        return pattern, values
    if not isinstance(pattern, PackedBlocks):
        return magnitudes.prune(pattern, data, tol)
    kept, whole = magnitudes.significant(data, tol), pattern.whole
    values = np.where(kept, data, data.dtype.type(0))
    survives = np.logical_or.reduceat(kept, pattern.offsets[:-1])
    grid = Inclusion(whole, pattern.tiles.sectors).holding_sectors(pattern.tiles)[:, survives]
    blocks = distinct_blocks(whole.sectors, grid, whole.mode_order)[0]
    target = PackedBlocks(closed_blocks(blocks, pattern.symmetry), pattern.symmetry, pattern.side)
    if target.nnz == pattern.nnz:
        return pattern, values
    return target, kept_values(target, pattern, values)
