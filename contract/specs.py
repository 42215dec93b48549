"""Tensors known only by their size, or by the labels that give their blocks."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fiberfuse.errors import OperandTypeError, ShapeError
from fiberfuse.estimation.statistics import Statistics, pattern_statistics, volume
from fiberfuse.formats import packing
from fiberfuse.formats.conservation import Rules, conserving_pattern
from fiberfuse.formats.layouts import checked_permutation
from fiberfuse.formats.limits import checked_shape
from fiberfuse.formats.symmetry import checked_symmetry
from fiberfuse.formats.values import checked_dtype


@dataclass(frozen=True, init=False)
class TensorSpec:
    """Stands in for an operand of `plan`: `nnz` entries at random places, or dense if it is None.

    `mode_order` names the mode stored at each level, outermost first, as in `SparseTensor`.

    >>> TensorSpec((10**6, 10**6), nnz=1e9).nnz
    1000000000
    """

    shape: tuple[int, ...]
    nnz: int | None
    dtype: np.dtype[Any]
    mode_order: tuple[int, ...]
    _pattern: packing.StoredPattern | None = field(default=None, repr=False, compare=False)
    _fingerprint: bytes = field(default=b"", repr=False)

    def __init__(
        self,
        shape: Sequence[int],
        nnz: float | None = None,
        dtype: DTypeLike = np.float64,
        mode_order: Sequence[int] | None = None,
    ) -> None:
        extents = checked_shape(shape)
        order = range(len(extents)) if mode_order is None else mode_order
        vars(self).update(
            shape=extents,
            nnz=None if nnz is None else _checked_count(nnz, extents),
            dtype=checked_dtype(dtype),
            mode_order=checked_permutation(order, len(extents), "mode_order"),
        )

    @staticmethod
    def conserving(
        labels: Sequence[ArrayLike],
        rules: Rules,
        signs: Sequence[int] | None = None,
        total: int | Sequence[int] = 0,
        dtype: DTypeLike = np.float64,
        symmetry: Mapping[tuple[int, ...], int] | None = None,
    ) -> TensorSpec:
        """Stands in for `SparseTensor.conserving` of the same arguments, and holds no values.

        >>> irreps = np.arange(400) % 8
        >>> TensorSpec.conserving([irreps] * 4, "xor").nnz
        3200000000
        """
        blocks = conserving_pattern(labels, rules, signs, total)
        group = checked_symmetry({} if symmetry is None else symmetry, blocks.shape)
        packing.require_signed(group, checked_dtype(dtype))
        pattern = packing.packed_pattern(blocks, group)
        spec = TensorSpec(pattern.shape, pattern.nnz, dtype)
        vars(spec).update(_pattern=pattern, _fingerprint=pattern.fingerprint)
        return spec

    @property
    def symmetry(self) -> dict[tuple[int, ...], int] | None:
        """As a `SparseTensor` has it. `nnz` then counts one entry of each set that it ties.

        >>> spec = TensorSpec.conserving([[0] * 4] * 2, "xor", symmetry={(1, 0): -1})
        >>> spec.symmetry, spec.nnz
        ({(1, 0): -1}, 6)
        """
        return (self._pattern and dict(packing.symmetry_of(self._pattern).generators)) or None


def _checked_count(nnz: float, shape: tuple[int, ...]) -> int:
    """Floats are welcome, since large counts are written as 1e9 or as density times size."""
    cells = math.prod(shape)
    if isinstance(nnz, bool) or not isinstance(nnz, numbers.Real):
        raise OperandTypeError(f"nnz must be a number, or None for a dense tensor, not {nnz!r}")
    count = int(nnz) if isinstance(nnz, numbers.Integral) else float(nnz)
    if not 0 <= count <= cells:
        raise ShapeError(f"nnz is {nnz}, but shape {shape} holds from 0 to {cells} entries")
    if 0 < count < 1:
        raise ShapeError(f"nnz is {nnz}, but it counts entries; multiply a density by {cells}")
    return round(count)


def spec_pattern(spec: TensorSpec) -> packing.StoredPattern:
    if spec._pattern is None:
        raise OperandTypeError("only a TensorSpec from labels has a pattern that onto can take")
    return spec._pattern


def spec_statistics(spec: TensorSpec) -> Statistics:
    if spec._pattern is not None:
        return pattern_statistics(spec._pattern)
    cells = volume(spec.shape)
    if spec.nnz is None:
        return Statistics(spec.shape, cells, spec.mode_order, dense=True)
    full = 0 < spec.nnz == math.prod(spec.shape)
    return Statistics(spec.shape, float(min(spec.nnz, cells)), spec.mode_order, full)
