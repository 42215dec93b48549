"""Reading the arrays of SciPy, pydata/sparse and torch.

Whoever holds such an array has imported its library, so the libraries are only looked up.
"""

import math
import sys
from typing import Any

import numpy as np

from fiberfuse.errors import FormatError, OperandTypeError
from fiberfuse.formats.assembly import from_entries
from fiberfuse.formats.keys import Array
from fiberfuse.formats.layouts import Layout, checked_layout, natural_layout
from fiberfuse.formats.limits import checked_shape
from fiberfuse.formats.pattern import DENSE, Content, Pattern, compressed
from fiberfuse.formats.values import as_values, numeric_array
from fiberfuse.kernels.levels import find_bad_fiber


def read(given: Any) -> Content | Array:
    """A checked copy of a sparse array, or else a dense array, without a copy where possible."""
    if _is_instance(given, "scipy.sparse", "sparray", "spmatrix"):
        return _from_scipy(given)
    if _is_instance(given, "sparse", "SparseArray"):
        return _from_pydata(given)
    if _is_instance(given, "torch", "Tensor"):
        return _from_torch(given)
    return numeric_array(given, "an operand")


def _is_instance(given: object, module: str, *names: str) -> bool:
    classes = (getattr(sys.modules.get(module), name, None) for name in names)
    return any(isinstance(cls, type) and isinstance(given, cls) for cls in classes)


def _from_scipy(given: Any) -> Content:
    shape = checked_shape(given.shape)
    if given.format in ("csr", "csc") and len(shape) == 2:
        return _from_compressed(shape, given.format, given.indptr, given.indices, given.data)
    entries = given.tocoo(copy=False)
    return from_entries(shape, natural_layout(len(shape)), entries.coords, entries.data)


def _from_compressed(
    shape: tuple[int, ...], name: str, pointers: Array, indices: Array, data: Array
) -> Content:
    """A CSR or CSC matrix, whose fibers may be unsorted, repeat themselves or be wrong."""
    layout = checked_layout(name, None, 2)
    outer, inner = (shape[mode] for mode in layout.mode_order)
    require_pointers(pointers, outer, min(len(indices), len(data)))
    count = int(pointers[-1])
    pos, crd = (
        array.astype(np.int32 if array.dtype == np.int32 else np.int64)
        for array in (pointers, indices[:count])
    )
    if find_bad_fiber(pos, crd, inner) < 0:
        pattern = Pattern(shape, layout.mode_order, (DENSE, compressed(pos, crd)), count)
        return pattern, as_values(data[:count].copy(), count)
    levels = np.repeat(np.arange(outer), np.diff(pos)), crd
    return from_entries(shape, layout, [levels[mode] for mode in layout.mode_order], data[:count])


def require_pointers(pointers: Array, fibers: int, entries: int) -> None:
    if (
        pointers.shape != (fibers + 1,)
        or pointers[0] != 0
        or pointers[-1] > entries
        or (pointers[1:] < pointers[:-1]).any()
    ):
        raise FormatError(
            f"the index pointers (indptr) must be {fibers + 1} numbers that rise from 0 to at most "
            f"the {entries} entries"
        )


def _from_pydata(given: Any) -> Content:
    if given.fill_value != 0:
        raise OperandTypeError(
            f"the array has fill value {given.fill_value}, but absent entries must be zero"
        )
    shape = checked_shape(given.shape)
    entries = given.asformat("coo")
    return from_entries(shape, natural_layout(len(shape)), entries.coords, entries.data)


def _from_torch(given: Any) -> Content | Array:
    torch = sys.modules["torch"]
    if given.requires_grad:
        raise OperandTypeError(
            "the torch tensor requires gradients, which would be lost; pass tensor.detach()"
        )
    if given.device.type != "cpu":
        raise OperandTypeError(f"the torch tensor is on {given.device}; pass tensor.cpu()")
    if given.layout == torch.strided:
        return _torch_array(given)
    shape = checked_shape(given.shape)
    if given.layout == torch.sparse_csr and len(shape) == 2:
        parts = given.crow_indices(), given.col_indices(), given.values()
        return _from_compressed(shape, "csr", *map(_torch_array, parts))
    if given.layout == torch.sparse_csc and len(shape) == 2:
        parts = given.ccol_indices(), given.row_indices(), given.values()
        return _from_compressed(shape, "csc", *map(_torch_array, parts))
    entries = given.to_sparse_coo()
    # The public accessors demand a coalesced tensor, and coalescing trusts the indices.
    return _from_blocks(shape, _torch_array(entries._indices()), _torch_array(entries._values()))


def _torch_array(tensor: Any) -> Array:
    try:
        array = tensor.resolve_conj().resolve_neg().numpy()
    except (TypeError, RuntimeError) as error:
        raise OperandTypeError(
            f"a torch tensor of dtype {tensor.dtype} has no NumPy equivalent: {error}"
        ) from None
    return numeric_array(array, "a torch tensor")


def _from_blocks(shape: tuple[int, ...], coords: Array, blocks: Array) -> Content:
    """Entries over the leading modes, each with a dense block over the others."""
    block_shape = blocks.shape[1:]
    layout = Layout(tuple(range(len(shape))), (False,) * len(coords) + (True,) * len(block_shape))
    if block_shape:
        inside = np.tile(np.indices(block_shape).reshape(len(block_shape), -1), len(blocks))
        coords = np.concatenate([np.repeat(coords, math.prod(block_shape), axis=1), inside])
    return from_entries(shape, layout, coords, blocks.reshape(-1))
