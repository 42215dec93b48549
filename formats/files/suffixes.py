"""`load` and `save`: a file's suffix chooses its format."""

import os
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO, NamedTuple

from numpy.typing import DTypeLike

from fiberfuse.errors import FormatError, OptionError
from fiberfuse.formats.files import csf, frostt, matrix_market, npy, npz
from fiberfuse.formats.files.paths import (
    PathLike,
    blaming,
    checked_path,
    compression_suffix,
    replacing,
)
from fiberfuse.formats.interop import as_operand
from fiberfuse.formats.layouts import LayoutLike
from fiberfuse.formats.limits import checked_shape, integers
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.formats.values import checked_dtype


class _Format(NamedTuple):
    read: Callable[..., SparseTensor]
    write: Callable[[BinaryIO, Any], None]
    options: tuple[str, ...] = ()  # of `load`, which `read` takes by keyword
    text: bool = False
    dense: bool = False  # whether `write` takes a NumPy array as it is
    packed: bool = False  # whether it holds a symmetry


_MATRIX_MARKET = _Format(matrix_market.read, matrix_market.write, ("base",), text=True)
_FORMATS = {
    ".tns": _Format(frostt.read, frostt.write, ("base", "shape", "dtype"), text=True),
    ".mtx": _MATRIX_MARKET,
    ".ttx": _MATRIX_MARKET,
    ".npz": _Format(npz.read, npz.write),
    ".npy": _Format(npy.read, npy.write, dense=True),
    ".csf": _Format(csf.read, csf.write, ("mmap",), packed=True),
}


def load(
    path: PathLike,
    *,
    base: int | Sequence[int] = 1,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    mmap: bool = False,
    layout: LayoutLike | None = None,
) -> SparseTensor:
    """Read a `.tns`, `.mtx` or `.ttx` text file, or a `.npz`, `.npy` or `.csf` file.

    Text may be compressed as `.gz`, `.bz2` or `.xz`.
    `base` is what a text file's indices count from: 0, 1, or one of them for each mode.
    `shape` and `dtype` say what a `.tns` file leaves open. `mmap` maps a `.csf` file read-only.
    `layout` converts a tensor that has another, as `with_layout` does.

    >>> import pathlib
    >>> _ = pathlib.Path("t.tns").write_text("2 5.0")
    >>> ff.load("t.tns").todense()
    array([0., 5.])
    """
    name = checked_path(path)
    file_format = format_of(name)
    options: dict[str, object] = {}
    if (bases := integers(base, "base")) != (1,):
        if not set(bases) <= {0, 1}:
            raise OptionError(f"base must be 0 or 1, or one of them for each mode, not {base!r}")
        options["base"] = bases
    if shape is not None:
        options["shape"] = checked_shape(shape)
    if dtype is not None:
        options["dtype"] = checked_dtype(dtype)
    if mmap:
        options["mmap"] = True
    for option in options:
        if option not in file_format.options:
            suffixes = [suffix for suffix, other in _FORMATS.items() if option in other.options]
            raise OptionError(f"{option}= is for {', '.join(suffixes)} files, not for {name}")
    with blaming(name):
        tensor = file_format.read(name, **options)
    return tensor if layout is None or layout == tensor.layout else tensor.with_layout(layout)


def save(path: PathLike, tensor: object) -> None:
    """Write a tensor, or anything that `contract` takes, in any format that `load` reads.

    If saving fails or is interrupted, a file that was there before stays as it was. One that is
    not writable raises `PermissionError`.

    >>> ff.save("t.npz", np.eye(2))
    >>> ff.load("t.npz").shape
    (2, 2)
    """
    name = checked_path(path)
    file_format = format_of(name)
    operand = as_operand(tensor)
    if not isinstance(operand, SparseTensor) and not file_format.dense:
        operand = SparseTensor.from_dense(operand)
    elif isinstance(operand, SparseTensor) and operand.symmetry and not file_format.packed:
        operand = operand.with_symmetry(None)
    with replacing(name) as stream:
        file_format.write(stream, operand)


def format_of(path: str) -> _Format:
    compression = compression_suffix(path)
    name = os.path.basename(path).lower().removesuffix(compression)
    for suffix, file_format in _FORMATS.items():
        if name.endswith(suffix):
            if compression and not file_format.text:
                raise FormatError(
                    f"{path}: only text formats can be gzipped or compressed otherwise, "
                    f"and {suffix} is not text"
                )
            return file_format
    hint = "; read_fcidump reads FCIDUMP files" if "dump" in name else ""
    raise FormatError(f"{path}: the suffix must be one of {', '.join(_FORMATS)}{hint}")
