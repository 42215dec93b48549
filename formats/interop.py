"""Whatever a user passes as an operand, as a sparse tensor or a NumPy array."""

import numpy as np

from fiberfuse.formats import foreign
from fiberfuse.formats.keys import Array
from fiberfuse.formats.tensor import SparseTensor, wrap
from fiberfuse.formats.values import checked_dtype


def as_operand(given: object, lent: bool = False) -> SparseTensor | Array:
    """Sparse arrays are checked, and copied unless they are `lent` for the length of one call.

    Dense ones keep their strides and byte order.
    """
    if isinstance(given, SparseTensor):
        return given
    if type(given) is np.ndarray:
        checked_dtype(given.dtype)
        return given
    operand = foreign.read(given, lent=lent)
    return wrap(*operand) if isinstance(operand, tuple) else operand
