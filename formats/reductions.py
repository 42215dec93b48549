"""Sums, means and extremes over some modes. Absent entries take part as zeros."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from fiberfuse.errors import OperandTypeError, ShapeError
from fiberfuse.formats.assembly import assemble_words
from fiberfuse.formats.block_moves import projected, with_modes
from fiberfuse.formats.block_pattern import AnyContent, AnyPattern, BlockPattern
from fiberfuse.formats.keys import Array, ranks
from fiberfuse.formats.layouts import checked_modes, layout_of
from fiberfuse.formats.magnitudes import nearest_float
from fiberfuse.formats.stretches import stretches
from fiberfuse.formats.totals import exact_totals, widest
from fiberfuse.formats.values import checked_dtype

# A scalar where no mode is left.
Reduced: TypeAlias = AnyContent | np.generic


class Groups:
    """The entries that a reduction brings together: `count` groups, each out of `cells` cells."""

    def __init__(self, pattern: AnyPattern, axis: Any, keepdims: bool) -> None:
        reduced = range(pattern.ndim) if axis is None else checked_modes(axis, pattern.ndim)
        self.cells = math.prod(pattern.shape[mode] for mode in reduced)
        self._description = f"modes {tuple(reduced)} of shape {pattern.shape}"
        modes = [mode for mode in range(pattern.ndim) if keepdims or mode not in reduced]
        self._shape = tuple(1 if mode in reduced else pattern.shape[mode] for mode in modes)
        self._layout = layout_of(pattern).of_modes(modes)
        kept = [mode for mode in pattern.mode_order if mode not in reduced]
        # Modes of extent 1 do not change how coordinates are packed.
        self._words = [np.zeros(min(pattern.nnz, 1), np.int64)]
        self._numbers: Callable[[slice], Array] | None = None  # of a stretch's groups
        self._blocks: BlockPattern | None = None
        if kept and isinstance(pattern, BlockPattern):
            blocks, positions = projected(pattern, reduced)
            self._blocks, self._numbers = with_modes(blocks, modes), positions.of
        elif kept:
            self._words, numbers = ranks(pattern.words(kept), [pattern.shape[m] for m in kept])
            self._numbers = numbers.__getitem__
        self.count = len(self._words[0]) if self._blocks is None else self._blocks.nnz

    def require_cells(self, what: str) -> None:
        if not self.cells:
            raise ShapeError(f"there is no {what} over {self._description}, which hold no cells")

    def sums(self, values: Array, dtype: np.dtype[Any]) -> Array:
        sums = np.zeros(self.count, dtype)
        for part in stretches(len(values)):
            if self._numbers is None:
                sums += values[part].sum(dtype=dtype)
            else:
                np.add.at(sums, self._numbers(part), values[part].astype(dtype, copy=False))
        return sums

    def extremes(self, choose: np.ufunc, values: Array) -> Array:
        """Of all cells, stored or not."""
        best = np.empty(self.count, values.dtype)
        with np.errstate(invalid="ignore"):
            if self._numbers is None:
                best[:] = choose.reduce(values) if len(values) else 0
            else:
                for part in stretches(len(values)):
                    best[self._numbers(part)] = values[part]
                for part in stretches(len(values)):
                    choose.at(best, self._numbers(part), values[part])
            stored = self.sums(np.broadcast_to(1, len(values)), np.dtype(np.int64))
            choose(best, best.dtype.type(0), out=best, where=stored < min(self.cells, 2**63 - 1))
        return best

    def result(self, values: Array) -> Reduced:
        """From one value for each group."""
        if not self._shape:
            scalar: np.generic = values[0] if self.count else values.dtype.type(0)
            return scalar
        if self._blocks is not None:
            return self._blocks, values
        return assemble_words(self._shape, self._layout, self._words, values)


def _checked_target(dtype: DTypeLike, data: Array) -> np.dtype[Any]:
    target = checked_dtype(dtype)
    if not np.can_cast(data.dtype, target, "same_kind") and not (
        data.dtype.kind in "iu" and target.kind in "iu"
    ):
        raise OperandTypeError(f"values of {data.dtype} cannot be added as {target}; use astype")
    return target


def total(groups: Groups, data: Array, dtype: DTypeLike | None) -> Reduced:
    if dtype is None and data.dtype.kind in "biu":
        # As in NumPy, small integers widen, and only sums beyond 64 bits wrap around.
        return groups.result(groups.sums(data, data[:0].sum().dtype))
    target = data.dtype if dtype is None else _checked_target(dtype, data)
    return groups.result(exact_totals(groups.sums, data, target, "a sum"))


def mean(groups: Groups, data: Array, dtype: DTypeLike | None) -> Reduced:
    groups.require_cells("mean")
    if dtype is None:
        dtype = data.dtype if data.dtype.kind in "fc" else np.float64
    target = _checked_target(dtype, data)
    if target.kind not in "fc":
        raise OperandTypeError(f"a mean needs a floating-point dtype, not {target}")
    means = groups.sums(data, widest(target)) / nearest_float(groups.cells)
    return groups.result(means.astype(target, copy=False))


def extreme(groups: Groups, data: Array, choose: np.ufunc) -> Reduced:
    """`choose` is `numpy.maximum` or `numpy.minimum`."""
    groups.require_cells(choose.__name__)
    return groups.result(groups.extremes(choose, data))
