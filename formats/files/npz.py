"""`.npz` as SciPy and pydata/sparse write it, read without either of them."""

import math
import os
from collections.abc import Callable, Sequence
from typing import IO, BinaryIO

import numpy as np

from fiberfuse.errors import FormatError
from fiberfuse.formats.files import npy
from fiberfuse.formats.foreign_entries import require_pointers
from fiberfuse.formats.keys import Array
from fiberfuse.formats.limits import checked_shape
from fiberfuse.formats.stretches import STRETCH
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.formats.values import numeric_array

Shape = tuple[int, ...]
Entries = tuple[Sequence[Array], Array]


class _Archive:
    """The members' bytes. Each is decoded on demand, since an unused one may be a pickle."""

    def __init__(self, path: str) -> None:
        import zipfile

        self.members: dict[str, memoryview] = {}
        with open(path, "rb") as stream:
            try:
                with zipfile.ZipFile(stream) as archive:
                    members = archive.infolist()
                    if sum(member.compress_size for member in members) > os.path.getsize(path):
                        raise ValueError("its members claim more bytes than it has")
                    for member in members:
                        with archive.open(member) as packed:
                            self.members[member.filename.removesuffix(".npy")] = _unpacked(packed)
            except MemoryError:
                raise
            except Exception as error:  # Every decompressor has errors of its own.
                raise FormatError(f"is not a readable .npz archive: {error}") from None

    def array(self, name: str) -> Array:
        if name not in self.members:
            held = ", ".join(list(self.members)[:10]) or "nothing"
            raise FormatError(
                f"has no array '{name}', as sparse arrays of SciPy and pydata/sparse do; "
                f"it holds {held}"
            )
        try:
            return npy.decode(self.members[name])
        except FormatError as error:
            raise FormatError(f"'{name}' {error}") from None

    def integers(self, name: str, ndim: int = 1) -> Array:
        array = self.array(name)
        if array.ndim != ndim or array.dtype.kind not in ("iu" if array.size else "iuf"):
            raise FormatError(
                f"'{name}' must be {ndim}-D integers, not {array.dtype} of shape {array.shape}"
            )
        # A table may be empty and yet too large for NumPy to widen.
        return array.astype(np.int64, copy=False) if ndim == 1 else array

    def values(self, ndim: int = 1) -> Array:
        data = numeric_array(self.array("data"), "'data'")
        if data.ndim != ndim:
            raise FormatError(f"'data' must be {ndim}-D, not of shape {data.shape}")
        return data


def _unpacked(member: IO[bytes]) -> memoryview:
    """A stretch at a time, which answers Ctrl-C and does not trust the size that is claimed."""
    content = bytearray()
    while piece := member.read(STRETCH):
        content += piece
    return memoryview(content)


def read(path: str) -> SparseTensor:
    archive = _Archive(path)
    shape = checked_shape(archive.integers("shape").tolist())
    if "fill_value" in archive.members:
        fill_value = numeric_array(archive.array("fill_value"), "'fill_value'")
        if fill_value.any():
            raise FormatError(f"has the fill value {fill_value}, but absent entries must be zero")
    coords, values = _reader(archive)(archive, shape)
    return SparseTensor.from_coo(list(coords), values, shape)


def write(stream: BinaryIO, tensor: SparseTensor) -> None:
    """One archive with what either library looks for. pydata/sparse trusts it to be sorted."""
    import zipfile

    listed = tensor.with_layout("coo")
    arrays = {
        "format": np.array("coo"),
        "shape": np.array(tensor.shape, np.int64),
        "coords": listed.coords,
        "data": listed.data,
        "fill_value": np.zeros((), tensor.dtype),
        "_is_array": np.array(True),
    }
    if tensor.ndim == 2:  # SciPy before 1.15 knows no "coords".
        arrays["row"], arrays["col"] = listed.coords
    # Higher levels take several times as long and gain little on indices and floats.
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write(member, array)


def _reader(archive: _Archive) -> Callable[[_Archive, Shape], Entries]:
    # Older files of pydata/sparse name no format.
    if "compressed_axes" in archive.members:
        return _gcxs
    if "coords" in archive.members:
        return _coo
    name = archive.array("format").tobytes().replace(b"\0", b"").decode("ascii", "replace")
    readers = {"coo": _coo, "csr": _csr, "csc": _csc, "bsr": _bsr, "dia": _dia}
    if name not in readers:
        raise FormatError(f"has the format {name[:20]!r}, not one of {', '.join(readers)}")
    return readers[name]


def _coo(archive: _Archive, shape: Shape) -> Entries:
    if "coords" not in archive.members:
        return [archive.integers("row"), archive.integers("col")], archive.values()
    coords = archive.integers("coords", 2)
    if len(coords) != len(shape):
        raise FormatError(f"'coords' has {len(coords)} rows for the shape {shape}")
    return list(coords), archive.values()


def _csr(archive: _Archive, shape: Shape) -> Entries:
    if len(shape) == 1:
        (_, columns), values = _fibers(archive, 1, archive.values())
        return [columns], values
    return _fibers(archive, _matrix(shape)[0], archive.values())


def _csc(archive: _Archive, shape: Shape) -> Entries:
    (columns, rows), values = _fibers(archive, _matrix(shape)[1], archive.values())
    return [rows, columns], values


def _bsr(archive: _Archive, shape: Shape) -> Entries:
    blocks = archive.values(3)
    height, width = blocks.shape[1:]
    if not height or not width or _matrix(shape)[0] % height or shape[1] % width:
        raise FormatError(f"blocks of {height} by {width} do not tile the shape {shape}")
    (rows, columns), blocks = _fibers(archive, shape[0] // height, blocks)
    _require_below(columns, shape[1] // width)
    block, down, across = np.unravel_index(np.arange(blocks.size), blocks.shape)
    return [rows[block] * height + down, columns[block] * width + across], blocks.reshape(-1)


def _dia(archive: _Archive, shape: Shape) -> Entries:
    diagonals, offsets = archive.values(2), archive.integers("offsets")
    if len(offsets) != len(diagonals):
        raise FormatError(f"has {len(offsets)} offsets for {len(diagonals)} diagonals")
    diagonal, columns = np.nonzero(diagonals[:, : _matrix(shape)[1]])
    rows = columns - offsets[diagonal]
    inside = (rows >= 0) & (rows < shape[0])
    return [rows[inside], columns[inside]], diagonals[diagonal, columns][inside]


def _gcxs(archive: _Archive, shape: Shape) -> Entries:
    """A CSR matrix whose rows run over the compressed axes and whose columns over the others."""
    if len(shape) < 2:
        return [archive.integers("indices")] if shape else [], archive.values()
    outer = archive.integers("compressed_axes").tolist()
    inner = [mode for mode in range(len(shape)) if mode not in outer]
    if len(outer) + len(inner) != len(shape):
        raise FormatError(f"'compressed_axes' {outer[:10]} does not fit the shape {shape}")
    flat, values = _fibers(archive, math.prod(shape[mode] for mode in outer), archive.values())
    coords = {}
    for positions, modes in zip(flat, (outer, inner), strict=True):
        _require_below(positions, math.prod(shape[mode] for mode in modes))
        for mode in reversed(modes):
            positions, coords[mode] = np.divmod(positions, shape[mode])
    return [coords[mode] for mode in range(len(shape))], values


def _fibers(archive: _Archive, count: int, values: Array) -> Entries:
    """The fiber and the index of each value, from the pointers to `count` fibers."""
    pointers, indices = archive.integers("indptr"), archive.integers("indices")
    require_pointers(pointers, count, min(len(indices), len(values)))
    fibers = np.repeat(np.arange(count), np.diff(pointers))
    return [fibers, indices[: len(fibers)]], values[: len(fibers)]


def _matrix(shape: Shape) -> Shape:
    if len(shape) != 2:
        raise FormatError(f"has the format of a matrix but the shape {shape}")
    return shape


def _require_below(indices: Array, extent: int) -> None:
    if len(indices) and not 0 <= int(indices.min()) <= int(indices.max()) < extent:
        raise FormatError(f"'indices' must lie between 0 and {extent - 1}")
