"""Single entries written into a tensor. New ones wait in a table and are merged all at once."""

import threading
from typing import Any

import numpy as np

from fiberfuse.errors import OperandTypeError
from fiberfuse.formats.assembly import assemble_like
from fiberfuse.formats.block_pattern import AnyContent, AnyPattern
from fiberfuse.formats.keys import Array, pack


class Inserts:
    """Entries that are absent from the pattern. Readers hold the lock, since one may merge them."""

    def __init__(self) -> None:
        self.entries: dict[tuple[int, ...], np.generic] = {}
        self.lock = threading.Lock()

    def merged(self, pattern: AnyPattern, data: Array) -> AnyContent:
        order, count = pattern.mode_order, len(self.entries)
        points = np.array(list(self.entries), np.int64).reshape(count, pattern.ndim)
        added = pack([points[:, m] for m in order], [pattern.shape[m] for m in order], count)
        words = [np.concatenate(pair) for pair in zip(pattern.words(order), added, strict=True)]
        values = np.concatenate([data, np.fromiter(self.entries.values(), data.dtype, count)])
        return assemble_like(pattern, words, values)


def as_entry(value: Any, dtype: np.dtype[Any]) -> np.generic:
    """`value` as a scalar of `dtype`, converted as by an assignment into an array."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if not isinstance(value, int | float | complex | np.number | np.bool_):
        raise OperandTypeError(f"an entry must be one number, not a {type(value).__name__}")
    if dtype.kind != "c" and isinstance(value, complex | np.complexfloating):
        raise OperandTypeError(f"{value} is complex, and the tensor has dtype {dtype}")
    try:
        # Only Python's numbers are checked against the range of an integer dtype.
        entry: np.generic = dtype.type(value.item() if isinstance(value, np.generic) else value)
    except (OverflowError, ValueError):
        raise OperandTypeError(f"{value} does not fit the tensor's dtype {dtype}") from None
    return entry


def as_entries(values: Array, dtype: np.dtype[Any]) -> Array:
    """`as_entry` of each value. The result may be `values` itself."""
    if len(values) and values.dtype.kind == "c":
        as_entry(values[0], dtype)
    elif len(values) and dtype.kind in "iu":
        as_entry(values.min(), dtype)
        as_entry(values.max(), dtype)
    return values.astype(dtype, copy=False)
