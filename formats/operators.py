"""Python's operators and NumPy's protocols, for a tensor."""

from abc import abstractmethod
from collections.abc import Callable, Collection
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from fiberfuse.errors import OperandTypeError, OptionError, ShapeError
from fiberfuse.formats import arithmetic, array_functions, dense_results, foreign, packed_arithmetic
from fiberfuse.formats.dense import to_dense
from fiberfuse.formats.keys import Array
from fiberfuse.formats.limits import require_small
from fiberfuse.formats.packed_arithmetic import PARITIES, Operand, mapped
from fiberfuse.formats.packing import StoredPattern
from fiberfuse.formats.products import matmul
from fiberfuse.formats.store import Store

_Operator = Callable[["Operators", Any], Any]


def _operators(operation: np.ufunc) -> tuple[_Operator, _Operator, _Operator]:
    """The plain, reflected and in-place methods of a binary operator."""

    def plain(self: "Operators", other: Any) -> Any:
        return self._binary(operation, self, other)

    def reflected(self: "Operators", other: Any) -> Any:
        return self._binary(operation, other, self)

    def in_place(self: "Operators", other: Any) -> Any:
        result = self._binary(operation, self, other, owns=False)
        if not isinstance(result, Operators):
            return result
        self._replace(result.pattern, result.data)
        return self

    return plain, reflected, in_place


class Operators(Store):
    """The part of `SparseTensor` that Python and NumPy call."""

    __slots__ = ()
    __array_priority__ = 10.0  # above ndarray's; dask asks its chunks for it

    @abstractmethod
    def _wrap(self, pattern: StoredPattern, data: Array) -> Self:
        """Makes the tensors that are returned."""

    def _derived(self, pattern: StoredPattern, data: Array) -> Self:
        """With new values, which must not depend on a buffer that the pattern borrows."""
        return self._wrap(pattern.owned(), data)

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __pow__, __ipow__ = _operators(np.power)[::2]
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)

    def __neg__(self) -> Any:
        return self._derived(self.pattern, -self.data)

    def __pos__(self) -> Any:
        return self._derived(self.pattern, self.data.copy())

    def __abs__(self) -> Any:
        return self._mapped(np.absolute, 1)

    def __eq__(self, other: Any) -> Any:
        return self._compared(np.equal, other)

    def __ne__(self, other: Any) -> Any:
        return self._compared(np.not_equal, other)

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ShapeError(f"a tensor of shape {self.shape} is neither true nor false; test nnz")
        return bool(self.data.any())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise OptionError("a SparseTensor cannot become an array without a copy")
        require_small(self.shape, "converting a SparseTensor to an array")
        return np.asarray(to_dense(*self._whole()), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__":
            result = self._sparse_ufunc(ufunc, inputs, options)
            if result is not NotImplemented:
                return result
        written = inputs[:1] if method == "at" else options.get("out", ())
        if any(isinstance(target, Store) for target in written):
            raise OperandTypeError(f"numpy.{ufunc.__name__} cannot write into a SparseTensor")
        options = {name: _densified(value) for name, value in options.items()}
        return getattr(ufunc, method)(*map(_densified, inputs), **options)

    def __array_function__(
        self,
        function: Callable[..., Any],
        types: Collection[type],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        if function is np.dot and (product := self._dot(*args, **kwargs)) is not NotImplemented:
            return product
        if (result := dense_results.call(function, args, kwargs)) is not NotImplemented:
            return result
        others = [given for given in types if not issubclass(given, Store)]
        return array_functions.call(function, others, args, kwargs)

    def _mapped(self, function: Callable[[Array], Array], parity: int) -> Self:
        return self._derived(*mapped(function, parity, self.pattern, self.data))

    def _wrapped(self, operand: Operand) -> Any:
        return self._wrap(*operand) if isinstance(operand, tuple) else np.asarray(operand)

    def _binary(self, operation: np.ufunc, first: Any, second: Any, owns: bool = True) -> Any:
        """Unless the result `owns` its pattern, it may share one that borrows a buffer."""
        left, right = _operand(first), _operand(second)
        if left is None or right is None:
            return NotImplemented
        if operation is np.matmul:
            return matmul(self._wrapped(left), self._wrapped(right))
        result = packed_arithmetic.combine(operation, left, right)
        if not isinstance(result, tuple):
            return result
        pattern, values = result
        return self._wrap(pattern.owned() if owns else pattern, values)

    def _compared(self, comparison: np.ufunc, other: Any) -> Any:
        """Cell by cell, as in NumPy. Python's default would call equal tensors different."""
        operand = _operand(other)
        return NotImplemented if operand is None else comparison(self, self._wrapped(operand))

    def _dot(self, a: Any, b: Any, out: Any = None) -> Any:
        """`numpy.dot` of vectors and matrices, where it means `@`, or NotImplemented."""
        if out is None and np.ndim(a) in (1, 2) and np.ndim(b) in (1, 2):
            return self._binary(np.matmul, a, b)
        return NotImplemented

    def _sparse_ufunc(
        self, ufunc: np.ufunc, inputs: tuple[Any, ...], options: dict[str, Any]
    ) -> Any:
        """The result of a ufunc call that needs no dense copy of a tensor, or NotImplemented."""
        first, last = inputs[0], inputs[-1]
        if not options:
            if ufunc is np.matmul or ufunc in arithmetic.OPERATIONS:
                return self._binary(ufunc, first, last)
            if len(inputs) == 1 and arithmetic.keeps_zero(ufunc, self.dtype):
                return self._mapped(ufunc, PARITIES.get(ufunc, 0))
            return NotImplemented
        # `array += tensor` arrives with the array as the first input and as `out`.
        if (
            ufunc in arithmetic.UPDATES
            and list(options) == ["out"]
            and options["out"][0] is first
            and isinstance(first, np.ndarray)
            and isinstance(last, Store)
            and first.shape == last.shape
        ):
            arithmetic.update(ufunc, np.asarray(first), *last._whole())
            return first
        return NotImplemented


def _densified(operand: Any) -> Any:
    return np.asarray(operand) if isinstance(operand, Store) else operand


def _operand(given: Any) -> Operand | None:
    """`given` in the form that arithmetic takes, or None if it is nothing like an array."""
    if isinstance(given, Store):
        return given.pattern, given.data
    if isinstance(given, int | float | complex):
        return given
    if isinstance(given, list | tuple) or hasattr(given, "shape"):
        return foreign.read(given)
    return None
