"""Two-electron integrals from arrays over pairs of orbitals, as PySCF stores them."""

import math
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from fiberfuse.errors import OperandTypeError, OptionError, ShapeError
from fiberfuse.formats.conservation import conserving_pattern
from fiberfuse.formats.keys import Array
from fiberfuse.formats.packed_blocks import PackedBlocks
from fiberfuse.formats.pair_transform import pair_count, transformed
from fiberfuse.formats.sectors import Sectors
from fiberfuse.formats.stretches import STRETCH, in_order
from fiberfuse.formats.symmetry import generated
from fiberfuse.formats.tensor import SparseTensor, wrap
from fiberfuse.formats.values import checked_dtype, numeric_array, plain_array
from fiberfuse.kernels.index.block_cells import gather_cells

_FOURFOLD = (((1, 0, 2, 3), 1), ((0, 1, 3, 2), 1))
_EIGHTFOLD = (*_FOURFOLD, ((2, 3, 0, 1), 1))
# Of the array's norm, by dtype size. A geometry may be slightly off the group of its labels.
_NOISE = {8: 1e-5, 4: 1e-4}


def integrals_from_pairs(
    array: ArrayLike,
    irreps: ArrayLike | None = None,
    right_irreps: ArrayLike | None = None,
    *,
    orbitals: ArrayLike | None = None,
    right_orbitals: ArrayLike | None = None,
) -> SparseTensor:
    """(pq|rs) as packed blocks, from PySCF's 4-fold or 8-fold array and each orbital's irrep.

    The result has eightfold symmetry. With `right_irreps`, r and s run over other orbitals, as in
    (alpha alpha|beta beta), and it has fourfold symmetry. Irreps combine by XOR.

    With `orbitals`, the array is an 8-fold one over basis functions, and is first transformed to
    that matrix's columns, or for r and s to those of `right_orbitals`.

    >>> eri = integrals_from_pairs([0.6, 0.0, 0.2, 0.5, 0.0, 0.7], irreps=[0, 1])
    >>> eri.nnz, float(eri[0, 1, 1, 0]), float(eri[0, 0, 1, 1])
    (4, 0.2, 0.5)
    """
    given = numeric_array(array, "the array of integrals")
    if given.dtype.kind != "f" or given.itemsize not in _NOISE:
        raise OperandTypeError(f"integrals over pairs are float64 or float32, not {given.dtype}")
    if orbitals is not None or right_orbitals is not None:
        if (right_orbitals is None) != (right_irreps is None):
            raise OptionError("right_orbitals and right_irreps go together")
        given = _in_orbitals(given, orbitals, right_orbitals)
    left, right = _labels(given.shape, irreps, right_irreps)
    cells = np.require(in_order(given), checked_dtype(given.dtype), ["A"])
    symmetry = generated(4, _EIGHTFOLD if right_irreps is None else _FOURFOLD)
    pattern = PackedBlocks(conserving_pattern([left, left, right, right], "xor", None, 0), symmetry)
    values, kept = _gathered(pattern, cells, is_eightfold=right_irreps is None)
    _require_complete(cells, kept, must_be_symmetric=cells.ndim == 2 and right_irreps is None)
    return wrap(pattern, values)


def _in_orbitals(cells: Array, orbitals: ArrayLike | None, right: ArrayLike | None) -> Array:
    if orbitals is None:
        raise OptionError("right_orbitals needs orbitals too")
    matrices = [numeric_array(x, "the orbitals") for x in (orbitals, right) if x is not None]
    for matrix in matrices:
        if matrix.dtype.kind == "c":
            raise OperandTypeError("complex orbitals do not keep the symmetry of pairs")
        if matrix.ndim != 2:
            raise ShapeError(
                f"the orbitals are the columns of a matrix, not of shape {matrix.shape}"
            )
        if cells.shape != (fitting := (pair_count(pair_count(len(matrix))),)):
            raise ShapeError(
                f"orbitals over {len(matrix)} basis functions need an 8-fold array of shape "
                f"{fitting}, not {cells.shape}"
            )
    made = transformed(cells, matrices[0], None if right is None else matrices[1])
    return made.astype(cells.dtype, copy=False)


def _labels(
    shape: tuple[int, ...], irreps: ArrayLike | None, right_irreps: ArrayLike | None
) -> tuple[Array, Array]:
    if irreps is None:
        pairs = math.isqrt(2 * shape[0]) if len(shape) == 1 else shape[0] if shape else 0
        irreps = np.zeros(math.isqrt(2 * pairs), np.int64)
    left = plain_array(irreps, "irreps")
    right = left if right_irreps is None else plain_array(right_irreps, "right_irreps")
    if left.ndim != 1 or right.ndim != 1:
        raise ShapeError("the irreps must be a list, with one integer for each orbital")
    fitting: list[tuple[int, ...]] = [(pair_count(len(left)), pair_count(len(right)))]
    fitting += [(pair_count(pair_count(len(left))),)] if right_irreps is None else []
    if shape not in fitting:
        raise ShapeError(
            f"integrals over the pairs of {len(left)} and {len(right)} orbitals have shape "
            f"{' or '.join(map(str, fitting))}, not {shape}"
        )
    return left, right


def _pair_numbers(sectors: Sectors, first: int, second: int) -> Array:
    """Of a tile's stored cells on two tied modes."""
    p, q = (sectors.coordinates(np.arange(*sectors.starts[n : n + 2])) for n in (first, second))
    numbers = pair_count(np.maximum.outer(p, q).astype(np.int64)) + np.minimum.outer(p, q)
    return np.ravel(numbers[p[:, None] <= q] if first == second else numbers)


def _gathered(pattern: PackedBlocks, cells: Array, is_eightfold: bool) -> tuple[Array, float]:
    """The stored values, and the sum of the squares of the cells that they stand for."""
    values, numbers, squares = np.empty(pattern.nnz, cells.dtype), cache(_pair_numbers), 0.0
    (left, _, right, _), offsets = pattern.tiles.sectors, pattern.offsets.tolist()
    tiles, copies = pattern.tiles.grid.T.tolist(), 2 if is_eightfold and cells.ndim == 2 else 1
    for (p, q, r, s), start, end in zip(tiles, offsets, offsets[1:], strict=False):
        rows, columns = numbers(left, p, q), numbers(right, r, s)
        is_own_image = is_eightfold and (p, q) == (r, s)
        squares += copies * gather_cells(cells, rows, columns, is_own_image, values[start:end])
        if is_own_image and copies > 1:
            squares -= _squares(cells[rows, rows])
    return values, squares


def _squares(values: Array) -> float:
    return float(np.einsum("i,i", values, values, dtype=np.float64))


def _require_complete(cells: Array, kept: float, must_be_symmetric: bool) -> None:
    """What was not copied must be noise, or the image of what was."""
    flat = cells.ravel()
    total = math.fsum(_squares(flat[at : at + STRETCH]) for at in range(0, len(flat), STRETCH))
    if not math.isfinite(total):
        raise OptionError("the array of integrals has a value that is not finite, or is huge")
    allowed = _NOISE[cells.itemsize] ** 2 * total
    if must_be_symmetric:
        probe = np.cos(np.arange(len(cells)) ** 2).astype(cells.dtype)
        if _squares(cells @ probe - probe @ cells) > allowed:
            raise OptionError(
                "the values break the symmetry: (pq|rs) is not (rs|pq). If r and s run over other "
                "orbitals, pass right_irreps"
            )
    if abs(total - kept) > allowed:
        raise OptionError(
            f"the integrals that these irreps forbid have a norm of {abs(total - kept) ** 0.5:.2g}"
            f", and all have {total**0.5:.2g}. Irreps must combine by XOR; take PySCF's modulo 10"
        )
