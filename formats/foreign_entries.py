"""The entries of a sparse array of SciPy, pydata/sparse or torch, in the order of its own values.

The libraries' conversions sort, sum and drop entries, and trust the indices. So they are not used.
"""

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fiberfuse.errors import FormatError, OperandTypeError
from fiberfuse.formats.keys import Array
from fiberfuse.formats.layouts import Layout, checked_layout, natural_layout
from fiberfuse.formats.limits import checked_shape
from fiberfuse.formats.values import numeric_array
from fiberfuse.kernels.index.checks import rises


class Entries(NamedTuple):
    """Unchecked coordinates, which may repeat, and the array of values as its owner shapes it.

    `places` says which cells of that array, flattened, are entries. None means all of them.
    """

    shape: tuple[int, ...]
    layout: Layout
    columns: Sequence[Array]
    data: Array
    places: Array | None = None

    @property
    def values(self) -> Array:
        """One for each entry."""
        flat = self.data.reshape(-1)
        return flat if self.places is None else flat[self.places]


class Compressed(NamedTuple):
    """A CSR or CSC matrix with checked pointers, whose fibers may be unsorted or wrong."""

    shape: tuple[int, ...]
    layout: Layout
    pointers: Array
    indices: Array
    data: Array

    def entries(self) -> Entries:
        count = int(self.pointers[-1])
        levels = _fiber_numbers(self.pointers), self.indices[:count]
        columns = [levels[mode] for mode in self.layout.mode_order]
        places = None if count == len(self.data) else np.arange(count)
        return Entries(self.shape, self.layout, columns, self.data, places)


def require_pointers(pointers: Array, fibers: int, entries: int) -> None:
    if (
        pointers.shape != (fibers + 1,)
        or pointers.item(0) != 0
        or pointers.item(-1) > entries
        or not rises(pointers, strictly=False)
    ):
        raise FormatError(
            f"the index pointers (indptr) must be {fibers + 1} numbers that rise from 0 to at most "
            f"the {entries} entries"
        )


def _fiber_numbers(pointers: Array) -> Array:
    lengths: Array = np.diff(np.asarray(pointers, np.int64))
    return np.repeat(np.arange(len(lengths)), lengths)


def _compressed(
    shape: tuple[int, ...], name: str, pointers: Array, indices: Array, data: Array
) -> Compressed:
    layout = checked_layout(name, None, 2)
    require_pointers(pointers, shape[layout.mode_order[0]], min(len(indices), len(data)))
    return Compressed(shape, layout, pointers, indices, data)


def _digits(numbers: Array, extents: Sequence[int]) -> list[Array]:
    """Row-major coordinates. A number that is out of range gives a first one that is."""
    digits = []
    for extent in extents[:0:-1]:
        numbers, digit = np.divmod(numbers, np.int64(extent or 1))
        digits.append(digit)
    return [numbers, *reversed(digits)] if extents else []


def _cells(corners: Sequence[Array], block: Sequence[int]) -> list[Array]:
    """The coordinates of all cells, block by block, given each block's first cell."""
    inside = _digits(np.arange(math.prod(block)), block)
    return [(first[:, None] + step).ravel() for first, step in zip(corners, inside, strict=True)]


def _of_dictionary(shape: tuple[int, ...], items: Any, dtype: np.dtype[Any]) -> Entries:
    points = np.array(list(items.keys()), np.int64).reshape(len(items), len(shape))
    data = np.array(list(items.values()), dtype)
    return Entries(shape, natural_layout(len(shape)), list(points.T), data)


def of_scipy(given: Any) -> Entries | Compressed:
    shape = checked_shape(given.shape)
    if given.format in ("csr", "csc") and len(shape) == 2:
        return _compressed(shape, given.format, given.indptr, given.indices, given.data)
    layout = natural_layout(len(shape))
    if given.format == "dok":
        return _of_dictionary(shape, given, given.dtype)
    if given.format == "bsr":
        height, width = given.blocksize
        grid = shape[0] // height, shape[1] // width
        blocks = _compressed(grid, "csr", given.indptr, given.indices, given.data).entries()
        rows, columns = blocks.columns
        cells = _cells([rows * height, columns.astype(np.int64) * width], given.blocksize)
        places = None if blocks.places is None else np.arange(len(cells[0]))
        return Entries(shape, layout, cells, given.data, places)
    if given.format == "dia":
        # Cell (d, j) of the data lies in column j. Those outside the matrix are padding.
        columns = np.arange(given.data.shape[1])
        rows = columns - given.offsets[:, None]
        places = np.flatnonzero((rows >= 0) & (rows < shape[0]) & (columns < shape[1]))
        cells = [rows.ravel()[places], places % max(len(columns), 1)]
        return Entries(shape, layout, cells, given.data, places)
    listed = given.tocoo(copy=False)  # which keeps the order of a LIL matrix and a CSR vector
    return Entries(shape, layout, listed.coords, listed.data)


def of_pydata(given: Any) -> Entries:
    if given.fill_value != 0:
        raise OperandTypeError(
            f"the array has fill value {given.fill_value}, but absent entries must be zero"
        )
    shape = checked_shape(given.shape)
    layout, library = natural_layout(len(shape)), sys.modules["sparse"]
    if isinstance(given, library.DOK):
        return _of_dictionary(shape, given.data, given.dtype)
    if not isinstance(given, library.GCXS):
        listed = given.asformat("coo")
        return Entries(shape, layout, list(listed.coords), listed.data)
    if len(shape) < 2:
        return Entries(shape, layout, [given.indices.reshape(-1)][: len(shape)], given.data)
    # It is a CSR matrix whose rows run over the compressed axes, and its columns over the others.
    sides = list(given.compressed_axes), sorted({*range(len(shape))} - {*given.compressed_axes})
    extents = [[shape[mode] for mode in side] for side in sides]
    parts = np.asarray(given.indptr), np.asarray(given.indices), given.data
    matrix = _compressed(tuple(map(math.prod, extents)), "csr", *parts).entries()
    columns = {
        mode: column
        for side, sizes, numbers in zip(sides, extents, matrix.columns, strict=True)
        for mode, column in zip(side, _digits(numbers.astype(np.int64), sizes), strict=True)
    }
    return Entries(shape, layout, [columns[m] for m in sorted(columns)], given.data, matrix.places)


def torch_array(tensor: Any) -> Array:
    try:
        array = tensor.resolve_conj().resolve_neg().numpy()
    except (TypeError, RuntimeError) as error:
        raise OperandTypeError(
            f"a torch tensor of dtype {tensor.dtype} has no NumPy equivalent: {error}"
        ) from None
    return numeric_array(array, "a torch tensor")


def of_torch(given: Any) -> Entries | Compressed:
    """Any layout has batch modes, then sparse modes, then modes over which entries are dense."""
    torch, shape = sys.modules["torch"], checked_shape(given.shape)
    trailing = shape[len(shape) - given.dense_dim() :]
    if given.layout == torch.sparse_coo:
        # The public accessors demand a coalesced tensor.
        data, corners = torch_array(given._values()), list(torch_array(given._indices()))
        block, count = [1] * len(corners), len(data)
    else:
        by_rows = given.layout in (torch.sparse_csr, torch.sparse_bsr)
        pointers = torch_array(given.crow_indices() if by_rows else given.ccol_indices())
        indices = torch_array(given.col_indices() if by_rows else given.row_indices())
        name, data = "csr" if by_rows else "csc", torch_array(given.values())
        if len(shape) == 2 and data.ndim == 1:
            return _compressed(shape, name, pointers, indices, data)
        corners, block = _torch_corners(shape, name, pointers, indices, data, len(trailing))
        count = indices.size
    layout = Layout(tuple(range(len(shape))), (False,) * len(block) + (True,) * len(trailing))
    corners += [np.zeros(count, np.int64)] * len(trailing)
    block += trailing
    return Entries(shape, layout, corners if set(block) <= {1} else _cells(corners, block), data)


def _torch_corners(
    shape: tuple[int, ...], name: str, pointers: Array, indices: Array, data: Array, trailing: int
) -> tuple[list[Array], list[int]]:
    """Over the batch modes and the two sparse ones: each block's first cell, and its extents."""
    batch, each = indices.shape[:-1], indices.shape[-1]
    block = data.shape[indices.ndim : data.ndim - trailing] or (1, 1)
    grid = tuple(extent // size for extent, size in zip(shape[len(batch) :], block, strict=False))
    outer = np.empty(indices.shape, np.int64)
    for place in np.ndindex(batch):
        matrix = _compressed(grid, name, pointers[place], indices[place], data[place])
        if matrix.pointers[-1] != each:
            raise FormatError(f"the index pointers must end at the {each} entries")
        outer[place] = _fiber_numbers(matrix.pointers)
    levels = [outer.ravel(), indices.astype(np.int64).ravel()][:: 1 if name == "csr" else -1]
    corners = _digits(np.arange(indices.size) // max(each, 1), batch)
    corners += [level * size for level, size in zip(levels, block, strict=True)]
    return corners, [1] * len(batch) + list(block)
