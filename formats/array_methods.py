"""The methods that a tensor shares with NumPy's arrays."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from fiberfuse.errors import OptionError
from fiberfuse.formats import reductions, reshaping
from fiberfuse.formats.layouts import checked_mode, checked_permutation
from fiberfuse.formats.limits import integers
from fiberfuse.formats.operators import Operators
from fiberfuse.formats.reductions import Groups
from fiberfuse.formats.values import checked_dtype

Axes = int | Sequence[int] | None


class ArrayMethods(Operators):
    """The part of `SparseTensor` that converts, rearranges and reduces as `ndarray` does."""

    __slots__ = ()

    def astype(self, dtype: DTypeLike) -> Self:
        """A copy with its values converted, as in NumPy.

        >>> SparseTensor.from_dense([0.0, 2.5]).astype(int).data
        array([2])
        """
        held = checked_dtype(dtype)
        parity = {"b": 1, "u": 0}.get(held.kind, -1)
        return self._mapped(lambda values: values.astype(held), parity)

    def conj(self) -> Self:
        """A copy with conjugated values.

        >>> SparseTensor.from_dense([0, 1 + 2j]).conj().data
        array([1.-2.j])
        """
        data = self.data
        return self._derived(self.pattern, data.conj() if data.dtype.kind == "c" else data.copy())

    @property
    def real(self) -> Self:
        """A copy of the real parts, on the same pattern.

        >>> SparseTensor.from_dense([0, 3 + 4j]).real.data
        array([3.])
        """
        return self._derived(self.pattern, self.data.real.copy())

    @property
    def imag(self) -> Self:
        """A copy of the imaginary parts, on the same pattern.

        >>> SparseTensor.from_dense([0, 3 + 4j]).imag.data
        array([4.])
        """
        return self._derived(self.pattern, self.data.imag.copy())

    def transpose(self, *axes: Any) -> Self:
        """A copy with permuted modes, as in NumPy. Only `mode_order` changes: nothing is sorted.

        >>> SparseTensor((2, 3, 4)).transpose(2, 0, 1).shape
        (4, 2, 3)
        """
        given = axes[0] if len(axes) == 1 else axes or None
        if given is None:
            given = range(self.ndim)[::-1]
        order = checked_permutation(given, self.ndim, "axes")
        return self._derived(self.pattern.permuted(order), self.data.copy())

    @property
    def T(self) -> Self:
        return self.transpose()

    def swapaxes(self, axis1: int, axis2: int) -> Self:
        """A copy with two modes exchanged. As in `transpose`, nothing is sorted.

        >>> SparseTensor((2, 3, 4)).swapaxes(0, -1).shape
        (4, 3, 2)
        """
        first, second = (checked_mode(axis, self.ndim) for axis in (axis1, axis2))
        return self.transpose([{first: second, second: first}.get(m, m) for m in range(self.ndim)])

    def squeeze(self, axis: Axes = None) -> Self:
        """A copy without some modes of extent 1, or all of them.

        >>> SparseTensor((1, 3, 1)).squeeze(0).shape
        (3, 1)
        """
        return self._wrap(*reshaping.squeeze(*self._whole(), axis))

    def flatten(self, order: str = "C") -> Self:
        """A copy with one mode.

        >>> SparseTensor.from_dense([[0, 1], [2, 0]]).flatten().coords
        array([[1, 2]])
        """
        return self.reshape(self.size, order=order)

    def reshape(self, *shape: Any, order: str = "C") -> Self:
        """A copy with another shape, as in NumPy.

        >>> SparseTensor.from_dense([0, 0, 0, 7]).reshape(2, 2).coords.T
        array([[1, 1]])
        """
        extents = integers(shape[0] if len(shape) == 1 else shape, "a shape")
        if order == "F":
            return self.T.reshape(extents[::-1]).T
        if order != "C":
            raise OptionError(f"order must be 'C' or 'F', not {order!r}")
        return self._wrap(*reshaping.reshape(*self._whole(), extents))

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Self:
        """A copy of a diagonal, which becomes the last mode, as in NumPy.

        >>> SparseTensor.from_dense([[1, 2], [0, 3]]).diagonal().data
        array([1, 3])
        """
        return self._wrap(*reshaping.diagonal(*self._whole(), offset, axis1, axis2))

    # Reductions give a tensor, or a NumPy scalar if no mode is left. Absent entries count as 0.

    def sum(
        self, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
    ) -> Any:
        """The sum over some modes, or all.

        >>> SparseTensor.from_dense([[1, 2], [0, 0]]).sum(axis=1).todense()
        array([3, 0])
        """
        return self._reduced(reductions.total, axis, keepdims, dtype)

    def mean(
        self, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
    ) -> Any:
        """The mean of all cells along some modes, or all.

        >>> float(SparseTensor.from_dense([3, 0]).mean())
        1.5
        """
        return self._reduced(reductions.mean, axis, keepdims, dtype)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Any:
        """The largest cell along some modes, or all.

        >>> SparseTensor.from_dense([[-1, -2], [-3, 0]]).max(axis=1).todense()
        array([-1,  0])
        """
        return self._reduced(reductions.extreme, axis, keepdims, np.maximum)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Any:
        """The smallest cell along some modes, or all.

        >>> SparseTensor.from_dense([[1, 2], [3, 0]]).min(axis=1).todense()
        array([1, 0])
        """
        return self._reduced(reductions.extreme, axis, keepdims, np.minimum)

    def _reduced(
        self, reduce: Callable[..., reductions.Reduced], axis: Axes, keepdims: bool, option: Any
    ) -> Any:
        pattern, data = self._whole()
        result = reduce(Groups(pattern, axis, keepdims), data, option)
        return self._wrap(*result) if isinstance(result, tuple) else result
