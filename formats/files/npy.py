"""`.npy`: one dense array. Nothing is unpickled, and no size in a header is trusted."""

import io
import math
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from fiberfuse.errors import FormatError
from fiberfuse.formats.files.paths import read_bytes
from fiberfuse.formats.keys import Array
from fiberfuse.formats.limits import require_small
from fiberfuse.formats.stretches import runs_of_cells
from fiberfuse.formats.tensor import SparseTensor

_HEADER_BYTES = 1 << 14  # NumPy refuses headers of over 10,000 bytes.


def read(path: str) -> SparseTensor:
    return SparseTensor.from_dense(decode(read_bytes(path)))


def write(stream: IO[bytes], tensor: SparseTensor | Array) -> None:
    if isinstance(tensor, SparseTensor):
        require_small(tensor.shape, "saving as .npy")
        tensor = tensor.todense()
    header = npy_format.header_data_from_array_1_0(tensor)
    npy_format.write_array_header_1_0(stream, header)
    for run in runs_of_cells(tensor.T if header["fortran_order"] else tensor):
        stream.write(run.tobytes())


def decode(content: memoryview) -> Array:
    """A view of the array in the bytes of a `.npy` file."""
    head = io.BytesIO(content[:_HEADER_BYTES])
    try:
        major, _ = npy_format.read_magic(head)
        if major > 3:
            raise ValueError(f"version {major} is unknown")
        shape, fortran_order, dtype = (
            npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
        )(head)
    except Exception as error:  # NumPy parses the header as Python, which fails in many ways.
        raise FormatError(f"has no valid .npy header: {error}") from None
    if dtype.hasobject:
        raise FormatError("holds pickled objects, which are never loaded")
    # NumPy takes -1 for "as many as fit", and divides by an item size that may be 0.
    if min(shape, default=0) < 0 or not dtype.itemsize:
        raise FormatError(f"has the impossible shape {shape} or dtype {dtype}")
    claimed, held = math.prod(shape) * dtype.itemsize, len(content) - head.tell()
    if claimed > held:
        raise FormatError(f"announces {claimed:,} bytes for shape {shape}, but holds {held:,}")
    try:
        return np.ndarray(shape, dtype, content, head.tell(), order="F" if fortran_order else "C")
    except (ValueError, TypeError) as error:
        raise FormatError(f"has the impossible shape {shape}: {error}") from None
