"""Between the arrays of values that a frozen call takes and gives, and its program's tensors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fiberfuse.errors import OperandTypeError, ShapeError
from fiberfuse.estimation.selection import SelectedStatistics, Selection
from fiberfuse.estimation.statistics import pattern_statistics
from fiberfuse.expression.spaces import Cuts, cuts_and_shape
from fiberfuse.formats.block_pattern import AnyPattern, BlockPattern
from fiberfuse.formats.inclusions import compact
from fiberfuse.formats.keys import Array
from fiberfuse.formats.limits import require_memory
from fiberfuse.formats.packed_blocks import PackedBlocks
from fiberfuse.formats.packed_entries import PackedEntries
from fiberfuse.formats.packing import PackedPattern, StoredPattern
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.stretches import copied, in_order
from fiberfuse.formats.tensor import SparseTensor, wrap
from fiberfuse.formats.value_order import ValueOrder, values_on, with_value_order
from fiberfuse.job import Job
from fiberfuse.operands import Operand, readable
from fiberfuse.recording.stored import full_pattern, is_full, narrowed


class Slot(NamedTuple):
    """A tensor without its values. A dense one has no pattern.

    A packed value stands for its whole orbit, so derivatives weigh it: on its way into or out of
    the program it is multiplied by `scale`, which is the orbit's size to the `power`.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    pattern: StoredPattern | None
    order: ValueOrder | None = None
    power: int = 0
    scale: Array | None = None

    @staticmethod
    def of(given: Any, dtype: np.dtype[Any] | None) -> Slot:
        """Integers only show a pattern where a floating `dtype` is asked for."""
        tensor, order = with_value_order(given)
        if dtype is None or dtype.kind not in "fc" or tensor.dtype.kind in "fc":
            dtype = tensor.dtype
        pattern = tensor.pattern.owned() if isinstance(tensor, SparseTensor) else None
        return Slot(tensor.shape, dtype, pattern, order)

    @staticmethod
    def on(pattern: StoredPattern, dtype: np.dtype[Any]) -> Slot:
        return Slot(pattern.shape, dtype, None if is_full(pattern) else pattern)

    @property
    def length(self) -> int:
        return math.prod(self.shape) if self.pattern is None else self.pattern.nnz

    @property
    def outer_length(self) -> int:
        """Of the caller's values."""
        return self.length if self.order is None else math.prod(self.order.shape)

    @property
    def entries(self) -> StoredPattern:
        return full_pattern(self.shape) if self.pattern is None else self.pattern

    @property
    def changes_nothing(self) -> bool:
        """Whether the caller's values are the tensor's."""
        return self.order is None and not self.power

    def weighted(self, more: int) -> Slot:
        """With that much added to the `power`."""
        if not (more and isinstance(self.pattern, PackedPattern)):
            return self
        power, real = self.power + more, np.finfo(np.result_type(self.dtype, np.float32)).dtype
        scale = self.pattern.orbit_sizes().astype(real) ** power if power else None
        return self._replace(power=power, scale=scale)

    def plain(self) -> Slot:
        return Slot(self.shape, self.dtype, self.pattern)

    def holding(self, values: Array) -> Operand:
        return values.reshape(self.shape) if self.pattern is None else wrap(self.pattern, values)

    def checked(self, given: Any, name: str, job: Job) -> Array:
        """The values as one contiguous row, or one such row for each problem."""
        pattern = self.entries if isinstance(given, SparseTensor) else self.pattern
        array, length, dtype = values_on(pattern, self.order, given, name), self.length, job.dtype
        if array.dtype != dtype and not np.can_cast(array.dtype, dtype, "safe"):
            raise OperandTypeError(
                f"the values of {name} are {array.dtype}, but the contraction was frozen for "
                f"{dtype}; freeze it with dtype={np.result_type(array.dtype, dtype)}"
            )
        if self.pattern is None and array.shape == self.shape:
            array = in_order(array).reshape(length)
        elif self.pattern is None and array.ndim and array.shape[1:] == self.shape != ():
            rows = array if array[:1].flags.c_contiguous else in_order(array)
            array = rows.reshape(len(array), length)
        if array.ndim not in (1, 2) or array.shape[-1] != length:
            raise ShapeError(
                f"{name} takes {length} values, or (batch, {length}), not shape {array.shape}"
            )
        array = readable(array, job.working)
        array = array if self.scale is None else array * self.scale
        return array if array.strides[-1] == array.itemsize else copied(array, order="C")


class Outlet:
    """A result on a slot's entries: the sum of one output of the program for each of the `cuts`.

    `onto` has the pattern of each of those outputs.
    """

    def __init__(self, slot: Slot, cuts: Sequence[Cuts] = (None,)) -> None:
        self.slot, self.cuts = slot, tuple(cuts)
        # A scalar output has a value even where the slot has none.
        self._is_whole = self.cuts == (None,) and bool(slot.length or slot.shape)
        self.changes_nothing = self._is_whole and slot.changes_nothing
        self.onto = [slot.entries]
        self._kept: Array | None = None
        if not self._is_whole:
            cells, self._kept = stored_cells(slot.pattern) if slot.pattern else (None, None)
            self._cells = slot._replace(pattern=cells)
            parts = [_part(cells, slot.shape, cut) for cut in cuts]
            self.onto, self._places = [x for x, _ in parts], [places for _, places in parts]
            self._origins = _origins(self._places, self._cells.length, self._kept)

    def values(self, outputs: Iterator[Array]) -> Array:
        """From the next few outputs, which may have a batch axis."""
        parts, slot = [next(outputs) for _ in self.cuts], self.slot
        values = parts[0] if self._is_whole else self._sum(parts)
        if slot.scale is not None:
            values *= slot.scale
        return values if slot.order is None else slot.order.spread(values)

    def _sum(self, parts: Sequence[Array]) -> Array:
        slot, batch, dtype = self._cells, parts[0].shape[:-1], parts[0].dtype
        require_memory(math.prod(batch) * slot.length * dtype.itemsize, "a gradient")
        if self._origins is not None:
            joined = np.concatenate([*parts, np.zeros((*batch, 1), dtype)], axis=-1)
            return joined.take(self._origins, axis=-1)
        total = np.zeros((*batch, slot.length), dtype)
        for part, places in zip(parts, self._places, strict=True) if slot.length else ():
            if places is None:
                total += part
            elif isinstance(places, tuple):
                view = total.reshape(*batch, *slot.shape)[(..., *places)]
                view += part.reshape(view.shape)
            elif batch:
                total[:, places] += part
            else:
                np.add.at(total, places, part)
        return total if self._kept is None else total.compress(self._kept, axis=-1)


def _origins(places: Sequence[Any], length: int, kept: Array | None) -> Array | None:
    """Where each value lies once the parts are put end to end and a zero after them.

    None unless they are all listed, and share no place.
    """
    if not all(isinstance(listed, np.ndarray) for listed in places):
        return None
    joined = np.concatenate(places)
    origins = np.full(length, len(joined))
    origins[joined] = np.arange(len(joined))
    if np.count_nonzero(origins < len(joined)) < len(joined):
        return None
    return origins if kept is None else origins.compress(kept)


def stored_cells(pattern: StoredPattern) -> tuple[AnyPattern, Array | None]:
    """A plain pattern with the stored values in their order, and flags for them if it has more."""
    if isinstance(pattern, PackedBlocks):
        return pattern.tiles, pattern.kept_cells()
    return pattern.stored if isinstance(pattern, PackedEntries) else pattern, None


def _part(pattern: AnyPattern | None, shape: tuple[int, ...], cuts: Cuts) -> tuple[AnyPattern, Any]:
    """The pattern of what the cuts keep, and its positions or its slices of an array."""
    if cuts is None:
        return pattern or full_pattern(shape), None
    if pattern is None:
        return full_pattern(cuts_and_shape(cuts, shape)[1]), tuple(map(_as_slice, cuts))
    selection = Selection(0, cuts, tuple(range(len(cuts))))
    if isinstance(pattern, Pattern):
        selected = SelectedStatistics(selection, pattern_statistics(pattern))
        return selected.pattern, narrowed(selected.positions)
    inclusion = selection.inclusion(pattern)
    unsorted = inclusion.whole()[0]
    part = BlockPattern.of_blocks(unsorted.sectors, unsorted.grid)[0]
    return part, narrowed(inclusion.positions(compact(pattern), part, inclusion.holders(part)))


def _as_slice(cut: range | None) -> slice:
    if not cut:
        return slice(None if cut is None else 0)
    return slice(cut.start, None if cut.stop < 0 else cut.stop, cut.step)
