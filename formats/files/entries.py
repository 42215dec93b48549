"""Lines of indices and a value, which FROSTT and Matrix Market files share."""

import re
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np

from fiberfuse.errors import FormatError, OptionError
from fiberfuse.formats.files.table import Line, Table
from fiberfuse.formats.keys import Array
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.formats.values import DTYPES

INDEX = np.dtype(np.int64)
REAL = np.dtype(np.float64)
COMPLEX = np.dtype(np.complex128)
_ROWS_PER_WRITE = 1 << 15


def stated_dtype(comments: Sequence[Line]) -> np.dtype[Any] | None:
    """The dtype in a comment that `save` wrote."""
    dtypes = {dtype.name: dtype for dtype in DTYPES.values()}
    for comment in comments:
        if (match := re.fullmatch(r"[#%] dtype: (\w+)", comment.text)) and match[1] in dtypes:
            return dtypes[match[1]]
    return None


def value_fields(dtype: np.dtype[Any]) -> list[np.dtype[Any]]:
    """How to parse the one or two fields that hold a value of `dtype`."""
    if dtype.kind in "iu":
        return [dtype]
    return [REAL, REAL] if dtype.kind == "c" else [REAL]


def values_in(table: Table, fields: slice, dtype: np.dtype[Any]) -> Array:
    """The values that these one or two columns hold."""
    parts = table.columns[fields]
    # Complex numbers are joined by a view: arithmetic would spoil infinities and signed zeros.
    parsed = parts[0] if len(parts) == 1 else np.stack(parts, axis=1).view(np.complex128)[:, 0]
    if parsed.dtype == dtype:
        return parsed
    with np.errstate(over="ignore"):
        values = parsed.astype(dtype)
    table.refuse(np.isinf(values) & ~np.isinf(parsed), f"the value is too large for {dtype}")
    return values


def coordinates(
    table: Table, order: int, base: Sequence[int], shape: Sequence[int] | None
) -> list[Array]:
    """The table's first `order` columns, checked, and changed in place to count from 0."""
    if len(base) not in (1, order):
        raise OptionError(f"base has {len(base)} numbers, but the file has {order} modes")
    bases = list(base) * order if len(base) == 1 else list(base)
    columns = table.columns[:order]
    if not table.rows:
        return columns
    lowest = [int(column.min()) for column in columns]
    if any(low < first for low, first in zip(lowest, bases, strict=True)):
        table.refuse(np.any([column < 0 for column in columns], axis=0), "an index is negative")
        problem = "index 0, but indices count from 1; pass base=0 if this file counts from 0"
        if max(lowest) > 0:
            mixed = tuple(min(low, 1) for low in lowest)
            problem += f", or base={mixed} if only the modes that have a 0 do"
        pairs = zip(columns, bases, strict=True)
        table.refuse(np.any([column < first for column, first in pairs], axis=0), problem)
    for mode, column in enumerate(columns):
        column -= bases[mode]
        if shape is not None and column.max() >= shape[mode]:
            problem = f"the index in field {mode + 1} lies outside the shape {tuple(shape)}"
            table.refuse(column >= shape[mode], problem)
    return columns


def summed(coords: Sequence[Array], values: Array, shape: tuple[int, ...]) -> SparseTensor:
    """Repeated entries add up, and their sums must fit as their values did."""
    with np.errstate(over="ignore"):
        tensor = SparseTensor.from_coo(coords, values, shape)  # which checks integers
    repeats = tensor.nnz < len(values) and values.dtype.kind in "fc"
    if repeats and np.isinf(tensor.data).any() and not np.isinf(values).any():
        raise FormatError(f"the sum of an entry's repeats is too large for {values.dtype}")
    return tensor


def write_entries(
    stream: BinaryIO, coords: Array, data: Array, line: str, value_first: bool = False
) -> None:
    """`line` is a %-format for an entry's indices, which count from 1, and its value's parts.

    Floats get the fewest digits that read back exactly as doubles.
    """
    parts = [data.real, data.imag] if data.dtype.kind == "c" else [data]
    for start in range(0, len(data), _ROWS_PER_WRITE):
        rows = slice(start, start + _ROWS_PER_WRITE)
        indices = (coords[:, rows] + 1).tolist()
        numbers = [_printable(part[rows]) for part in parts]
        columns = numbers + indices if value_first else indices + numbers
        stream.write("".join(map(line.__mod__, zip(*columns, strict=True))).encode())


def _printable(values: Array) -> list[object]:
    numbers: list[object] = (values.astype(np.uint8) if values.dtype == bool else values).tolist()
    if values.dtype.kind == "f":
        for row in np.flatnonzero(np.isnan(values) & np.signbit(values)):
            numbers[row] = "-nan"  # Python prints no sign here, but reads one.
    return numbers
