"""`.csf`: the bytes of `SparseTensor.to_bytes` on disk."""

import os
from typing import BinaryIO

import numpy as np

from fiberfuse.formats.encoding import encode
from fiberfuse.formats.files.paths import read_bytes
from fiberfuse.formats.stretches import stretches
from fiberfuse.formats.tensor import SparseTensor


def read(path: str, mmap: bool = False) -> SparseTensor:
    # An empty file cannot be mapped; reading it gives the usual error for truncated bytes.
    if mmap and os.path.getsize(path):
        return SparseTensor.from_bytes(np.memmap(path, np.uint8, "r"))
    return SparseTensor.from_bytes(read_bytes(path))


def write(stream: BinaryIO, tensor: SparseTensor) -> None:
    for piece in encode(tensor.pattern, tensor.data):
        stream.writelines(piece[part] for part in stretches(len(piece)))
