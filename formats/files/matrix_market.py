"""`.mtx` and `.ttx`: Matrix Market, and its extension to vectors and tensors."""

import math
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from fiberfuse.errors import FormatError
from fiberfuse.formats.files import entries
from fiberfuse.formats.files.table import Line, Table, read_head
from fiberfuse.formats.keys import Array, pack, ranks
from fiberfuse.formats.limits import MAX_ORDER
from fiberfuse.formats.stretches import concatenate, select
from fiberfuse.formats.tensor import SparseTensor

_DTYPES: dict[str, np.dtype[Any]] = {
    "real": entries.REAL,
    "double": entries.REAL,
    "pattern": entries.REAL,
    "complex": entries.COMPLEX,
    "integer": np.dtype(np.int64),
    "unsigned-integer": np.dtype(np.uint64),
}
_CHOICES = (
    ("matrix", "tensor", "vector"),
    ("coordinate", "array"),
    tuple(_DTYPES),
    ("general", "symmetric", "skew-symmetric", "hermitian"),
)


class _Banner(NamedTuple):
    object: str
    storage: str
    field: str
    symmetry: str = "general"


def read(path: str, base: Sequence[int] = (1,)) -> SparseTensor:
    lines, comments = read_head(path, 1)
    banner = _banner(comments, lines)
    if not lines:
        raise FormatError("ends before the line that gives the shape")
    shape, count = _sizes(banner, lines[0])
    dtype = entries.stated_dtype(comments)
    # The banner has the last word, in case someone has changed it since `save` wrote the file.
    if dtype is None or (banner.field, banner.symmetry) != (_field_of(dtype), "general"):
        dtype = _DTYPES[banner.field]
    order = len(shape) if banner.storage == "coordinate" else 0
    fields = [] if banner.field == "pattern" else entries.value_fields(dtype)

    table = Table(path, lines[0].number, [entries.INDEX] * order + fields)
    table.require_rows(count, lines[0])
    values = entries.values_in(table, slice(order, None), dtype) if fields else np.ones(count)
    if banner.symmetry == "skew-symmetric" and dtype.kind == "i":
        problem = f"the matrix is skew-symmetric, and the negative of this does not fit {dtype}"
        table.refuse(values == np.iinfo(dtype).min, problem)
    if banner.storage == "coordinate":
        coords = entries.coordinates(table, order, base, shape)
    else:
        coords, values = _nonzeros(values, shape, banner.symmetry)
    if banner.symmetry != "general":
        coords, values = _mirrored(coords, values, shape, banner.symmetry, table)
    return entries.summed(coords, values, shape)


def write(stream: BinaryIO, tensor: SparseTensor) -> None:
    field = _field_of(tensor.dtype)
    kind = "matrix" if tensor.ndim == 2 else "tensor"
    lines = [f"%%MatrixMarket {kind} coordinate {field} general"]
    if tensor.dtype != _DTYPES[field]:
        lines.append(f"% dtype: {tensor.dtype.name}")
    lines.append(" ".join(map(str, [*tensor.shape, tensor.nnz])))
    stream.write("\n".join([*lines, ""]).encode())
    fields = tensor.ndim + len(entries.value_fields(tensor.dtype))
    entries.write_entries(stream, tensor.coords, tensor.data, " ".join(["%s"] * fields) + "\n")


def _field_of(dtype: np.dtype[Any]) -> str:
    if dtype == np.uint64:
        return "unsigned-integer"
    return {"f": "real", "c": "complex"}.get(dtype.kind, "integer")


def _banner(comments: Sequence[Line], lines: Sequence[Line]) -> _Banner:
    for line in comments:
        mark, *words = line.text.lstrip("%").lower().split() or [""]
        if mark != "matrixmarket":
            continue
        if len(words) < 3:
            raise line.error("expected a banner such as 'matrix coordinate real general'")
        for word, choices in zip(words, _CHOICES, strict=False):
            if word not in choices:
                raise line.error(f"the banner must have one of {', '.join(choices)}, not {word}")
        banner = _Banner(*words[:4])
        if (banner.storage, banner.field) == ("array", "pattern"):
            raise line.error("an array lists values, so it cannot be a pattern")
        if (banner.field, banner.symmetry) == ("unsigned-integer", "skew-symmetric"):
            raise line.error("unsigned integers cannot be skew-symmetric")
        return banner
    if not comments and not lines:
        raise FormatError("is empty")
    raise (comments or lines)[0].error("expected the banner '%%MatrixMarket ...'")


def _sizes(banner: _Banner, line: Line) -> tuple[tuple[int, ...], int]:
    """The shape, and the number of lines that follow."""
    listed = banner.storage == "coordinate"
    meaning = "the shape and the number of entries" if listed else "the shape"
    sizes = line.counts(meaning)
    if listed and banner.object == "vector" and len(sizes) == 1:
        sizes *= 2  # Eigen's users list every entry of a vector and give no count.
    shape = sizes[:-1] if listed else sizes
    if len(shape) > MAX_ORDER or (banner.object == "matrix" and len(shape) != 2):
        raise line.error(f"expected {meaning} of a {banner.object}, found {len(sizes)} fields")
    if banner.symmetry != "general" and (len(shape) != 2 or shape[0] != shape[1]):
        raise line.error(f"only a square matrix can be {banner.symmetry}")
    if listed:
        return shape, sizes[-1]
    if banner.symmetry == "general":
        return shape, math.prod(shape)
    return shape, math.comb(shape[0] + (banner.symmetry != "skew-symmetric"), 2)


def _nonzeros(values: Array, shape: tuple[int, ...], symmetry: str) -> tuple[list[Array], Array]:
    """An array goes column by column; with a symmetry, only through the lower triangle."""
    kept = np.flatnonzero(values)
    if not len(kept):
        return [kept] * len(shape), values[kept]
    if symmetry == "general":
        return list(np.unravel_index(kept, shape, order="F")), values[kept]
    columns, rows = np.triu_indices(shape[0], int(symmetry == "skew-symmetric"))
    return [rows[kept], columns[kept]], values[kept]


def _mirrored(
    coords: Sequence[Array], values: Array, shape: tuple[int, ...], symmetry: str, table: Table
) -> tuple[list[Array], Array]:
    """Add the other triangle. The diagonal stays as it is written."""
    rows, columns = coords
    above, below = rows < columns, rows > columns
    if above.any() and below.any():
        ends = [np.minimum(rows, columns), np.maximum(rows, columns)]
        _, place = ranks(pack(ends, shape, len(values)), shape)
        table.refuse(
            above & np.isin(place, place[below]),
            f"the matrix is {symmetry} but lists this entry in both triangles, which could be "
            "meant once or twice; list one triangle, or call the matrix general",
        )
    off = above | below
    images = select(values, off)
    if symmetry == "skew-symmetric":
        images = -images
    elif symmetry == "hermitian":
        images = images.conj()
    mirrored = [
        concatenate([rows, select(columns, off)]),
        concatenate([columns, select(rows, off)]),
    ]
    return mirrored, concatenate([values, images])
