"""Operands in a form that belongs to no library, and a checksum of any library's result."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse


class Coo(NamedTuple):
    """Distinct entries in row-major order. `coords` is (ndim, nnz)."""

    coords: np.ndarray
    data: np.ndarray
    shape: tuple[int, ...]

    def todense(self) -> np.ndarray:
        array = np.zeros(self.shape)
        array[tuple(self.coords)] = self.data
        return array

    def unfolded(self, row_modes: int = 1) -> scipy.sparse.csr_array:
        """The matrix whose rows run over the leading modes, with 32-bit indices."""
        shape = math.prod(self.shape[:row_modes]), math.prod(self.shape[row_modes:])
        position = np.divmod(np.ravel_multi_index(tuple(self.coords), self.shape), shape[1])
        return scipy.sparse.csr_array((self.data, np.array(position, np.int32)), shape=shape)


Operand = Coo | np.ndarray


class Problem(NamedTuple):
    """`answer` is the value of a scalar result, where that is known."""

    subscripts: str
    operands: Sequence[Operand]
    answer: float | None = None

    def converted(self, convert: Callable[[Coo], Any]) -> list[Any]:
        """A sparse operand that occurs several times is converted once."""
        sparse = {id(x): x for x in self.operands if isinstance(x, Coo)}
        results = {key: convert(x) for key, x in sparse.items()}
        return [results.get(id(x), x) for x in self.operands]

    def tensors(self) -> list[Any]:
        import fiberfuse as ff

        return self.converted(lambda x: ff.SparseTensor.from_coo(*x))


def from_entries(coords: Any, data: Any, shape: Sequence[int]) -> Coo:
    """Of entries in the same cell, the first is kept."""
    shape = tuple(int(extent) for extent in shape)
    cells, kept = np.unique(np.ravel_multi_index(tuple(coords), shape), return_index=True)
    return Coo(np.array(np.unravel_index(cells, shape)), np.asarray(data, float)[kept], shape)


def with_random_values(rng: np.random.Generator, mask: np.ndarray) -> Coo:
    coords = np.array(mask.nonzero())
    return Coo(coords, rng.normal(size=coords.shape[1]), mask.shape)


def uniform(rng: np.random.Generator, shape: tuple[int, ...], nnz: int) -> Coo:
    cells = rng.choice(math.prod(shape), nnz, replace=False, shuffle=False)
    cells.sort()
    return Coo(np.array(np.unravel_index(cells, shape)), rng.normal(size=nnz), shape)


def checksum(result: Any) -> tuple[float, float]:
    """The norm, and a sum weighted by position. Neither changes if the result is unfolded."""
    if scipy.sparse.issparse(result):
        result = result.tocoo()
    if hasattr(result, "coords"):
        from_sesum = callable(result.coords)
        coords = result.coords().T if from_sesum else result.coords
        values = result.values() if from_sesum else result.data
        if result.shape:
            cells = np.ravel_multi_index(tuple(np.asarray(coords, np.int64)), result.shape)
        else:
            cells, values = (
                np.zeros(1),
                np.ravel(result.to_numpy() if from_sesum else result.todense()),
            )
    else:
        cells, values = np.arange(np.size(result)), np.ravel(result)
    return float(np.linalg.norm(values)), float(np.cos(cells % 1009) @ values)


def same_checksum(first: Sequence[float], second: Sequence[float]) -> bool:
    return bool(np.allclose(first, second, rtol=1e-9, atol=1e-9 * first[0]))
