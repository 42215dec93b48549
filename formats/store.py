"""What a tensor holds: a pattern, its values, and the edits that wait to be merged into them."""

import math
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fiberfuse.errors import OperandTypeError, ShapeError
from fiberfuse.formats import packed_edits
from fiberfuse.formats.assignments import Assignments, assignment, written_in_place
from fiberfuse.formats.block_pattern import AnyContent
from fiberfuse.formats.edits import Inserts
from fiberfuse.formats.foreign import without_torch
from fiberfuse.formats.keys import Array, Word
from fiberfuse.formats.packed_layouts import stored_layout
from fiberfuse.formats.packed_moves import negated
from fiberfuse.formats.packing import PackedPattern, StoredPattern, unpacked
from fiberfuse.formats.stretches import put
from fiberfuse.formats.subscripts import Selection
from fiberfuse.formats.values import as_values, narrowed
from fiberfuse.formats.writes import complete


class Store:
    """The state of a `SparseTensor`, and all that changes it."""

    # The kernels' `Recall` reads and fills these too. Other libraries take an attribute named
    # `_data` or `_values` for the whole array.
    __slots__ = ("__weakref__", "_entry_values", "_inserts", "_pattern")
    _pattern: StoredPattern
    _entry_values: Array
    _inserts: Inserts | Assignments | None

    @property
    def pattern(self) -> StoredPattern:
        """Where the entries are: immutable, and shared with other tensors."""
        if self._inserts is not None:
            self._merge_inserts()
        return self._pattern

    @property
    def data(self) -> Array:
        """The stored values, lined up with `coords`. An insert replaces this array."""
        if self._inserts is not None:
            self._merge_inserts()
        return self._entry_values

    @data.setter
    def data(self, values: ArrayLike) -> None:
        """Writes into the array, so `t.data *= 2` works and views of it stay current."""
        own = self.data
        if values is not own:
            given = as_values(without_torch(values), len(own))
            if not np.can_cast(given.dtype, own.dtype, "same_kind"):
                raise OperandTypeError(
                    f"values of {given.dtype} do not fit a tensor of {own.dtype}"
                )
            own[:] = narrowed(given, own.dtype, "a value")

    @property
    def coords(self) -> Word:
        """The coordinates of the stored values: (ndim, nnz), read-only, lined up with `data`."""
        return self.pattern.coords

    @property
    def shape(self) -> tuple[int, ...]:
        return self._pattern.shape

    @property
    def ndim(self) -> int:
        return self._pattern.ndim

    @property
    def size(self) -> int:
        """The number of cells, stored or not."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._entry_values.dtype

    @property
    def nnz(self) -> int:
        """The number of stored values, zeros included."""
        inserts = self._inserts
        # Counting inserts keeps a loop that watches nnz linear. In dense blocks they add more.
        if isinstance(inserts, Inserts) and not _has_dense_blocks(self._pattern):
            with inserts.lock:
                if self._inserts is inserts:
                    return self._pattern.nnz + len(inserts.entries)
        return self.pattern.nnz

    def _whole(self) -> AnyContent:
        """The pattern and values, unpacked if they are packed."""
        return unpacked(self.pattern, self.data)

    def _merge_inserts(self) -> None:
        inserts = self._inserts
        if inserts is not None:
            with inserts.lock:
                if self._inserts is not inserts:
                    return
                pattern, values = self._pattern, self._entry_values
                if isinstance(pattern, PackedPattern):
                    assert isinstance(inserts, Inserts)
                    overwrite(self, *packed_edits.with_inserts(pattern, values, inserts))
                else:
                    overwrite(self, *inserts.merged(pattern, values))

    def _read_entry(self, point: tuple[int, ...]) -> Any:
        if isinstance(self._pattern, PackedPattern):
            return self._read_tied(point)
        inserts = self._inserts
        if isinstance(inserts, Inserts):
            with inserts.lock:
                value = inserts.entries.get(point)
                return self._stored_value(point) if value is None else value
        if inserts is not None:
            self._merge_inserts()
        return self._stored_value(point)

    def _read_tied(self, point: tuple[int, ...]) -> Any:
        inserts = self._inserts
        # A merge may change which entry of an orbit is the stored one.
        with nullcontext() if inserts is None else inserts.lock:
            assert isinstance(self._pattern, PackedPattern)
            least, sign = self._pattern.least(point)
            if not sign:
                return self.dtype.type(0)
            waiting = self._inserts.entries if isinstance(self._inserts, Inserts) else {}
            value = waiting[least] if least in waiting else self._stored_value(least)
        return value if sign > 0 else negated(value)

    def _stored_value(self, point: tuple[int, ...]) -> Any:
        position, values = self._pattern.locate(point), self._entry_values
        return values[position] if position >= 0 else values.dtype.type(0)

    def _writable_values(self) -> Array:
        if not self._entry_values.flags.writeable:
            self._entry_values = self._entry_values.copy()
        return self._entry_values

    def _write_entry(self, point: tuple[int, ...], entry: np.generic) -> None:
        inserts = self._inserts
        if isinstance(self._pattern, PackedPattern):
            least, sign = self._pattern.least(point)
            if not sign:
                return packed_edits.require_zero(point, entry)
            point, entry = least, entry if sign > 0 else negated(entry)
        if isinstance(inserts, Assignments):
            inserts.add_entry(self._pattern, point, entry)
            self._merge_if_due(inserts)
        elif (position := self._pattern.locate(point)) >= 0:
            self._writable_values()[position] = entry
        else:
            inserts = inserts or Inserts()
            inserts.entries[point] = entry
            self._inserts = inserts

    def _write_part(self, selection: Selection, value: AnyContent | Array) -> None:
        assigned = assignment(self._pattern, self.dtype, selection, value)
        waiting = self._inserts
        if not isinstance(waiting, Assignments):
            pattern = self.pattern
            if isinstance(pattern, PackedPattern):
                written = packed_edits.written_in_place(pattern, assigned)
            else:
                written = written_in_place(pattern, assigned)
            if written is not None:
                return complete([partial(put, self._writable_values(), *written)])
            if isinstance(pattern, PackedPattern):
                return self._replace(*packed_edits.with_assignment(pattern, self.data, assigned))
            waiting = Assignments()
        waiting.add(assigned)
        self._inserts = waiting
        self._merge_if_due(waiting)

    def _merge_if_due(self, waiting: Assignments) -> None:
        if waiting.outweigh(self._pattern):
            self._merge_inserts()

    def _replace(self, pattern: StoredPattern, values: Array) -> None:
        """Take over the result of an operator, but keep the shape and dtype."""
        if pattern.shape != self.shape:
            raise ShapeError(f"a result of shape {pattern.shape} cannot be stored in {self.shape}")
        if not np.can_cast(values.dtype, self.dtype, "same_kind"):
            raise OperandTypeError(f"a {values.dtype} result cannot be stored in {self.dtype}")
        values = narrowed(values, self.dtype)
        if pattern is self.pattern and self.data.flags.writeable:
            self.data[:] = values
        else:
            overwrite(self, pattern if pattern is self.pattern else pattern.owned(), values)


def _has_dense_blocks(pattern: StoredPattern) -> bool:
    layout = stored_layout(pattern)
    return layout.blocks or layout.dense[-1:] == (True,)


def overwrite(tensor: Store, pattern: StoredPattern, data: Array) -> None:
    """Replace all that `tensor` holds, pending inserts included. Nothing is checked."""
    tensor._pattern = pattern
    tensor._entry_values = data
    # Last, because a reader that sees no inserts takes no lock.
    tensor._inserts = None
