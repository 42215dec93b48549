"""`.tns`: a line of indices and a value for each entry, with or without a header."""

import re
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from fiberfuse.errors import FormatError
from fiberfuse.formats.files import entries
from fiberfuse.formats.files.table import Line, Table, read_head
from fiberfuse.formats.limits import MAX_ORDER
from fiberfuse.formats.tensor import SparseTensor

Shape = tuple[int, ...]


class _Header(NamedTuple):
    """The lines before the entries. One of them may give the number of entries, as its last."""

    lines: Sequence[Line] = ()
    shape: Shape | None = None
    count_line: Line | None = None


def read(
    path: str,
    base: Sequence[int] = (1,),
    shape: Shape | None = None,
    dtype: np.dtype[Any] | None = None,
) -> SparseTensor:
    lines, comments = read_head(path, 5)
    stated = entries.stated_dtype(comments)
    header = _Header(shape=_stated_shape(comments))
    if header.shape is None and stated is None:
        header = _header(lines, comments, shape)
    if shape is None:
        shape = header.shape
    elif header.shape not in (None, shape):
        raise FormatError(f"states the shape {header.shape}, not {shape}")
    first = lines[len(header.lines)] if len(lines) > len(header.lines) else None
    if stated is None:
        # A second number without brackets may be a stray index, unless a header or `dtype` agrees.
        paired = header.lines or (dtype is not None and dtype.kind == "c")
        stated = _dtype_in(first, shape if paired else None)
    if dtype is None:
        dtype = stated
    if stated.kind == "c" and dtype.kind != "c":
        raise FormatError(f"has complex values, which do not fit {dtype}")
    # Each value is parsed as what it will be, so that one that does not fit is refused by line.
    fields = entries.value_fields(dtype)[: len(entries.value_fields(stated))]
    order = _order(first, len(fields)) if shape is None else len(shape)

    after = header.lines[-1].number if header.lines else 0
    table = Table(path, after, [entries.INDEX] * order + fields)
    if header.count_line:
        table.require_rows(int(header.count_line.fields[-1]), header.count_line)
    coords = entries.coordinates(table, order, base, shape)
    if shape is None:
        shape = tuple(int(column.max()) + 1 for column in coords)
    values = entries.values_in(table, slice(order, None), dtype)
    return entries.summed(coords, values, shape)


def write(stream: BinaryIO, tensor: SparseTensor) -> None:
    """What the entries do not imply goes in comments, which readers without headers skip."""
    implied = tensor.ndim and tensor.nnz and tuple((tensor.coords.max(axis=1) + 1).tolist())
    if implied != tensor.shape:
        stream.write(" ".join(["# shape:", *map(str, tensor.shape)]).encode() + b"\n")
    if tensor.dtype != entries.REAL:
        stream.write(f"# dtype: {tensor.dtype.name}\n".encode())
    # To a reader that skips the comment, a bare real part would be one more index.
    value = "(%s,%s)" if tensor.dtype.kind == "c" else "%s"
    entries.write_entries(stream, tensor.coords, tensor.data, "%s " * tensor.ndim + value + "\n")


def _stated_shape(comments: Sequence[Line]) -> Shape | None:
    for comment in comments:
        if re.fullmatch(r"# shape:(\s+[0-9]+)*", comment.text):
            return comment._replace(fields=comment.text.split()[2:]).counts("the shape")
    return None


def _header(lines: Sequence[Line], comments: Sequence[Line], shape: Shape | None) -> _Header:
    """Entries all have the same number of fields, so shorter lines before them are a header."""
    if lines and lines[0].text == "sptensor":  # Tensor Toolbox: order, shape and count
        if len(lines) < 4 or len(lines[1].fields) != 1 or len(lines[3].fields) != 1:
            raise lines[0].error("expected lines with the order, the shape and the entry count")
        lines[3].counts("the number of entries")
        return _Header(lines[:4], _shape(lines[1], lines[2]), lines[3])
    if len(lines) < 2 or len(lines[0].fields) > 2 or not lines[0].holds_counts():
        return _Header()
    opening, second = lines[:2]
    counts = opening.counts("the order")
    if len(counts) == 1:  # ParTI: order and shape
        return _Header(lines[:2], _shape(opening, second))
    if len(second.fields) == 2:
        # A vector's entries have two fields, as have both header lines of a matrix.
        if counts[0] != 2 or not second.holds_counts():
            return _Header()
        if len(lines) > 2:
            is_vector = len(lines[2].fields) == 2
        elif any("extended" in comment.text.lower() for comment in comments):
            is_vector = False
        elif shape is None and counts[1] == 0:
            raise opening.error(
                "this is either the header of an empty matrix or an entry of a vector; "
                "pass shape= to say which"
            )
        else:
            is_vector = shape is None or len(shape) == 1
        if is_vector:
            return _Header()
    return _Header(lines[:2], _shape(opening, second), opening)


def _shape(order_line: Line, shape_line: Line) -> Shape:
    order = order_line.counts("the order")[0]
    if len(shape_line.fields) != order:
        raise shape_line.error(
            f"line {order_line.number} reads as a header for {order} modes, so {order} extents "
            f"should follow, but there are {len(shape_line.fields)} fields"
        )
    return shape_line.counts("the shape")


def _dtype_in(first: Line | None, shape: Shape | None) -> np.dtype[Any]:
    if first is None:
        return entries.REAL
    has_two_numbers = shape is not None and len(first.fields) == len(shape) + 2
    return entries.COMPLEX if has_two_numbers or first.has_pair() else entries.REAL


def _order(first: Line | None, value_fields: int) -> int:
    if first is None:
        raise FormatError(
            "has no entries and states no shape; pass shape=, or add a line such as '# shape: 3 4'"
        )
    order = len(first.fields) - value_fields
    if not 1 <= order <= MAX_ORDER:
        raise first.error(f"expected 1 to {MAX_ORDER} indices and a value, separated by blanks")
    return order
