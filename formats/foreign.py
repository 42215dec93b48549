"""Reading the arrays of SciPy, pydata/sparse and torch.

Whoever holds such an array has imported its library, so the libraries are only looked up.
"""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from fiberfuse.errors import OperandTypeError
from fiberfuse.formats import foreign_entries
from fiberfuse.formats.assembly import from_entries
from fiberfuse.formats.foreign_entries import Compressed, Entries
from fiberfuse.formats.keys import Array
from fiberfuse.formats.pattern import DENSE, Content, Pattern, compressed
from fiberfuse.formats.values import as_values, numeric_array
from fiberfuse.kernels.index.levels import find_bad_fiber


def read(given: Any, what: str = "an operand", lent: bool = False) -> Content | Array:
    """A checked copy of a sparse array, or else a dense array, without a copy where possible.

    If it is `lent` for the length of one call, a sorted matrix is not copied either.
    """
    stored = as_stored(given, what)
    if isinstance(stored, np.ndarray):
        return stored
    if lent and isinstance(stored, Compressed) and (content := sorted_matrix(stored, lent)):
        return content
    if isinstance(stored, Entries) and getattr(given, "format", None) == "dia":
        # As in SciPy's own conversions, the zeros along a diagonal are no entries.
        kept = np.flatnonzero(values := stored.values)
        columns = [column[kept] for column in stored.columns]
        stored = Entries(stored.shape, stored.layout, columns, values[kept])
    return content_of(stored)


def as_stored(given: Any, what: str = "an operand") -> Entries | Compressed | Array:
    """A sparse array's entries as it holds them, or a dense array. Both may be views."""
    if isinstance(given, np.ndarray):
        return numeric_array(given, what)
    if _is_instance(given, "scipy.sparse", "sparray", "spmatrix"):
        return foreign_entries.of_scipy(given)
    if _is_instance(given, "sparse", "SparseArray"):
        if given.ndim == 0 and given.fill_value != 0:  # which is how its full sums come
            return numeric_array(given.todense(), what)
        return foreign_entries.of_pydata(given)
    if _is_instance(given, "torch", "Tensor"):
        return _of_torch(given)
    return numeric_array(given, what)


def without_torch(given: Any) -> Any:
    """Values for a tensor. NumPy cannot read torch's conjugate and negative views by itself."""
    if type(given) is np.ndarray or not _is_instance(given, "torch", "Tensor"):
        return given
    array = _of_torch(given)
    if not isinstance(array, np.ndarray):
        raise OperandTypeError("data must be a dense array, not a sparse torch tensor")
    return array


def needs_gradient(operands: Iterable[Any]) -> bool:
    """Whether any is a torch tensor that requires one."""
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    return tensor is not None and any(isinstance(x, tensor) and x.requires_grad for x in operands)


def detached(given: Any) -> Any:
    return given.detach() if needs_gradient([given]) else given


def _is_instance(given: object, module: str, *names: str) -> bool:
    library = sys.modules.get(module)
    for name in names if library else ():
        if isinstance(cls := getattr(library, name, None), type) and isinstance(given, cls):
            return True
    return False


def _of_torch(given: Any) -> Entries | Compressed | Array:
    if given.requires_grad:
        raise OperandTypeError(
            "the torch tensor requires gradients, which would be lost; pass tensor.detach()"
        )
    if given.device.type != "cpu":
        raise OperandTypeError(f"the torch tensor is on {given.device}; pass tensor.cpu()")
    if given.layout == sys.modules["torch"].strided:
        return foreign_entries.torch_array(given)
    return foreign_entries.of_torch(given)


def content_of(stored: Entries | Compressed) -> Content:
    """A checked and sorted copy, in which duplicates have added up."""
    if isinstance(stored, Compressed):
        if content := sorted_matrix(stored):
            return content
        stored = stored.entries()
    pattern, values = from_entries(stored.shape, stored.layout, stored.columns, stored.values)
    assert isinstance(pattern, Pattern)
    return pattern, values


def sorted_matrix(matrix: Compressed, lent: bool = False) -> Content | None:
    """If the indices of each fiber rise and stay inside the shape. A copy, unless it is `lent`."""
    count, mode_order = int(matrix.pointers[-1]), matrix.layout.mode_order
    pos, crd = _indices(matrix.pointers, lent), _indices(matrix.indices[:count], lent)
    if find_bad_fiber(pos, crd, matrix.shape[mode_order[1]]) >= 0:
        return None
    pattern = Pattern(matrix.shape, mode_order, (DENSE, compressed(pos, crd)), count, lent)
    pattern.lent = lent
    return pattern, as_values(matrix.data[:count] if lent else matrix.data[:count].copy(), count)


def _indices(array: Array, lent: bool) -> Array:
    """A level freezes its arrays, which must not be the owner's own objects."""
    dtype = np.dtype(np.int32 if array.dtype.type is np.int32 else np.int64)
    usable = array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned
    return array.view() if lent and usable else array.astype(dtype)
