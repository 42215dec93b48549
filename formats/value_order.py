"""How the values of another library's sparse array map to the sorted entries of our pattern."""

import math
import weakref
from typing import Any, NamedTuple

import numpy as np

from fiberfuse.errors import OptionError, ShapeError
from fiberfuse.formats import foreign
from fiberfuse.formats.foreign_entries import Compressed
from fiberfuse.formats.keys import Array, pack, run_starts, sort_words
from fiberfuse.formats.packed_layouts import convert_like
from fiberfuse.formats.packing import StoredPattern
from fiberfuse.formats.stretches import STRETCH, arange, take
from fiberfuse.formats.tensor import SparseTensor, wrap
from fiberfuse.formats.totals import sums_of_runs


class ValueOrder(NamedTuple):
    """An array of values has `shape`, and its flat `places` are sorted as our entries are.

    With duplicates, `starts` flags the first of the places that add up to each entry.
    Frozen pickles hold these fields.
    """

    shape: tuple[int, ...]
    places: Array
    starts: Array | None

    def arranged(self, array: Array, name: str) -> Array:
        """Values in their owner's order, flat or not, as our row; or a batch of them as rows."""
        size = math.prod(self.shape)
        if array.shape in (self.shape, (size,)):
            return self._row(array.reshape(size))
        if array.shape[1:] not in (self.shape, (size,)):
            raise ShapeError(
                f"{name} takes values of shape {self.shape}, as in its .data, or a batch of them, "
                f"not shape {array.shape}"
            )
        length = len(self.places) if self.starts is None else int(np.count_nonzero(self.starts))
        rows, step = np.empty((len(array), length), array.dtype), STRETCH // (size + 1) + 1
        for first in range(0, len(array), step):
            some = rows[first : first + step]
            given = array[first : first + step].reshape(len(some), size)
            some[:] = self._rows(given) if len(some) > 1 else self._row(given[0])
        return rows

    def spread(self, values: Array, to_duplicates: bool = True) -> Array:
        """The transpose of `arranged`; or its inverse, if only the first duplicate gets a value."""
        if self.starts is not None:
            values = values.take(np.cumsum(self.starts) - 1, axis=-1)
            values = values if to_duplicates else values * self.starts
        spread = np.zeros((*values.shape[:-1], math.prod(self.shape)), values.dtype)
        spread[..., self.places] = values
        return spread

    def _row(self, given: Array) -> Array:
        values = take(given, self.places)
        return values if self.starts is None else sums_of_runs(values, self.starts)

    def _rows(self, given: Array) -> Array:
        values = given.take(self.places, axis=1)
        if self.starts is not None:
            values = sums_of_runs(values.reshape(-1), np.tile(self.starts, len(given)))
        return values.reshape(len(given), -1)


class _WatchedOrder(ValueOrder):
    """That of a SciPy array, which many of SciPy's own methods sort in place."""

    owner: "weakref.ref[Any]"
    tidiness: tuple[Any, Any]

    def arranged(self, array: Array, name: str) -> Array:
        owner = self.owner()
        if owner is not None and _tidiness(owner) != self.tidiness:
            raise ShapeError(
                f"SciPy has sorted {name} in place since it was frozen, so its values may come in "
                "either order; pass the array itself, or freeze it again"
            )
        return super().arranged(array, name)


def _tidiness(array: Any) -> tuple[Any, Any]:
    return getattr(array, "has_sorted_indices", None), getattr(array, "has_canonical_format", None)


def with_value_order(given: Any) -> tuple[SparseTensor | Array, ValueOrder | None]:
    """An operand with every entry that it stores, and its order of values unless that is ours.

    Only the pattern and dtype of a sparse one are meant to be read.
    """
    if isinstance(given, SparseTensor):
        return given, None
    stored = foreign.as_stored(given)
    if isinstance(stored, np.ndarray):
        return stored, None
    if isinstance(stored, Compressed):
        content = foreign.sorted_matrix(stored)
        if content and content[0].nnz == len(stored.data):
            return wrap(*content), None
        stored = stored.entries()
    tensor = wrap(*foreign.content_of(stored._replace(data=np.zeros(stored.data.shape, bool))))
    count = stored.data.size if stored.places is None else len(stored.places)
    modes = tensor.mode_order
    columns, extents = [stored.columns[m] for m in modes], [stored.shape[m] for m in modes]
    words, order = sort_words(pack(columns, extents, count))
    starts = None if tensor.nnz == count else run_starts(words)
    tensor = tensor.astype(stored.data.dtype)
    if order is None and starts is None and stored.data.shape == (count,):
        return tensor, None
    places = arange(count) if order is None else order
    if stored.places is not None:
        places = take(stored.places, places)
    if not hasattr(given, "has_canonical_format"):
        return tensor, ValueOrder(stored.data.shape, places, starts)
    watched = _WatchedOrder(stored.data.shape, places, starts)
    watched.owner, watched.tidiness = weakref.ref(given), _tidiness(given)
    return tensor, watched


def pattern_in_own_order(given: Any, name: str) -> Any:
    """`given` as our tensor if it is another library's, whose values must lie as ours do."""
    if given is None or isinstance(given, StoredPattern):
        return given
    tensor, order = with_value_order(given)
    if order is not None and not (
        order.starts is None and np.array_equal(order.places, np.arange(math.prod(order.shape)))
    ):
        raise OptionError(
            f"results come in sorted order, and would not line up with the values of {name}, a "
            f"{type(given).__name__} that stores them otherwise. Pass "
            f"t = SparseTensor.from_sparse({name}), and line values up with t.data"
        )
    return tensor


def values_on(
    pattern: StoredPattern | None, order: ValueOrder | None, given: Any, name: str
) -> Array:
    """What was passed for a frozen operand, in the order of `pattern`. A dense one has none."""
    if isinstance(given, SparseTensor):
        found, values = given.pattern, given.data
    else:
        stored = foreign.as_stored(given, f"the values of {name}")
        if isinstance(stored, np.ndarray):
            return stored if order is None else order.arranged(stored, name)
        found, values = foreign.content_of(stored)
        if pattern is not None and found.shape == pattern.shape:
            found, values = convert_like(pattern, found, values)
    if pattern is None or found.fingerprint != pattern.fingerprint:
        raise ShapeError(f"{name} does not have the pattern that was frozen, in the same layout")
    return values
