"""The dtypes that a tensor may hold, and the form in which it holds its values."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fiberfuse.errors import OperandTypeError, ShapeError
from fiberfuse.formats.keys import Array
from fiberfuse.formats.stretches import copied, runs_of_cells

# By kind and size, so that byte order and aliases such as longlong do not matter.
DTYPES: dict[tuple[str, int], np.dtype[Any]] = {
    (code[0], int(code[1:])): np.dtype(code)
    for code in (
        *("b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"),
        *("f2", "f4", "f8", "c8", "c16"),
    )
}
# Bools may hold any byte, and longlong equals int64 but has another type number.
_HELD_AS_GIVEN = {dtype for dtype in DTYPES.values() if dtype.kind in "fc"}


def checked_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """The supported dtype, in native byte order, that `dtype` stands for."""
    try:
        given = np.dtype(dtype)
    except TypeError:
        raise OperandTypeError(f"{dtype!r} is not a dtype") from None
    try:
        return DTYPES[given.kind, given.itemsize]
    except KeyError:
        raise OperandTypeError(
            f"dtype {given} is not supported; use bool, an integer type, float16, float32, "
            "float64, complex64 or complex128"
        ) from None


def plain_array(given: object, what: str) -> Array:
    """`given` as a base-class array, of any dtype."""
    if type(given) is np.ndarray:
        return given
    # Asking np.ma would import it.
    if isinstance(given, np.ndarray) and hasattr(given, "mask"):
        raise OperandTypeError(f"{what} is a masked array; call filled() to say what masks mean")
    try:
        return np.asarray(given)
    except ValueError as error:
        raise ShapeError(f"{what} is not rectangular: {error}") from None


def numeric_array(given: object, what: str) -> Array:
    """`given` as an array of a supported dtype, without a copy where it is one."""
    array = plain_array(given, what)
    if array.dtype.kind == "O" and isinstance(given, int):
        raise OperandTypeError(f"{what} is an integer that does not fit in 64 bits; use a float")
    if array.dtype.kind in "OSU" and not isinstance(given, np.ndarray):
        raise OperandTypeError(f"{what} is not an array of numbers: it is a {type(given).__name__}")
    checked_dtype(array.dtype)
    return array


def as_values(given: ArrayLike, count: int) -> Array:
    """`count` contiguous, aligned and native values, without a copy where they are so."""
    if type(given) is np.ndarray and given.dtype in _HELD_AS_GIVEN and given.shape == (count,):
        flags = given.flags
        if flags.c_contiguous and flags.aligned:
            return given
    array = numeric_array(given, "data")
    if array.shape != (count,):
        raise ShapeError(f"data must have shape ({count},), one value an entry, not {array.shape}")
    values = np.ascontiguousarray(array, checked_dtype(array.dtype))
    if values.dtype.kind == "b" and values.view(np.uint8).max(initial=0) > 1:
        # NumPy takes any other byte for True, as in Pillow's masks. Our kernels and bytes do not.
        return values.view(np.uint8).astype(np.bool_)
    return values if values.flags.aligned else values.copy()


def require_fit(values: Array, dtype: np.dtype[Any], what: str) -> None:
    """Refuse integers that an integer `dtype` cannot hold. Other kinds pass."""
    if values.dtype.kind not in "iu" or dtype.kind not in "iu" or np.can_cast(values.dtype, dtype):
        return
    limits = np.iinfo(dtype)
    for run in runs_of_cells(values):
        for extreme in (int(run.min(initial=0)), int(run.max(initial=0))):
            if not limits.min <= extreme <= limits.max:
                raise OperandTypeError(
                    f"{what} is {extreme}, which does not fit {dtype}; use a wider dtype"
                )


def narrowed(values: Array, dtype: np.dtype[Any], what: str = "a value of the result") -> Array:
    """`values` in `dtype`, without a copy if they have it. Integers fit or are refused."""
    if values.dtype == dtype:
        return values
    require_fit(values, dtype, what)
    return copied(values, dtype)
