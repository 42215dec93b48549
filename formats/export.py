"""Copies of a tensor as arrays of SciPy, pydata/sparse and torch, each imported on request."""

import math
from typing import Any

import numpy as np

from fiberfuse.errors import OperandTypeError, ShapeError
from fiberfuse.formats.assembly import convert
from fiberfuse.formats.block_pattern import AnyPattern
from fiberfuse.formats.keys import Array
from fiberfuse.formats.layouts import layout_of, natural_layout


def _sorted_entries(pattern: AnyPattern, data: Array) -> tuple[Array, Array]:
    """Fresh, writable coordinates and values in row-major order."""
    pattern, data = convert(pattern, data, natural_layout(pattern.ndim)._replace(coo=True))
    return pattern.coords.copy(), data


def _require_flat_positions(shape: tuple[int, ...], library: str) -> None:
    if math.prod(shape) >= 2**63:
        raise ShapeError(f"{library} cannot hold shape {shape}, which has 2**63 cells or more")


def to_scipy(pattern: AnyPattern, data: Array) -> Any:
    import scipy.sparse

    if data.dtype == np.float16:
        raise OperandTypeError("SciPy has no sparse float16; call astype('float32') first")
    name = layout_of(pattern).description
    if name in ("csr", "csc"):
        pos, crd = pattern.arrays
        matrix = scipy.sparse.csr_array if name == "csr" else scipy.sparse.csc_array
        return matrix((data, crd, pos), shape=pattern.shape, copy=True)
    coords, values = _sorted_entries(pattern, data)
    try:
        return scipy.sparse.coo_array((values, tuple(coords)), shape=pattern.shape)
    except (TypeError, ValueError) as error:
        raise ShapeError(
            f"SciPy {scipy.__version__} cannot hold shape {pattern.shape}: {error}"
        ) from None


def to_pydata(pattern: AnyPattern, data: Array) -> Any:
    import sparse

    _require_flat_positions(pattern.shape, "pydata/sparse")
    coords, values = _sorted_entries(pattern, data)
    return sparse.COO(coords, values, shape=pattern.shape, has_duplicates=False, sorted=True)


def to_torch(pattern: AnyPattern, data: Array) -> Any:
    import torch

    _require_flat_positions(pattern.shape, "torch")
    name = layout_of(pattern).description
    if name in ("csr", "csc"):
        pos, crd = (torch.from_numpy(array.astype(np.int64)) for array in pattern.arrays)
        matrix = torch.sparse_csr_tensor if name == "csr" else torch.sparse_csc_tensor
        stored = torch.from_numpy(data.copy())
        return matrix(pos, crd, stored, pattern.shape, check_invariants=False)
    coords, values = map(torch.from_numpy, _sorted_entries(pattern, data))
    return torch.sparse_coo_tensor(
        coords, values, pattern.shape, check_invariants=False, is_coalesced=True
    )
