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
from fiberfuse.estimation.summaries import summary_of
from fiberfuse.formats import packing
from fiberfuse.formats.block_pattern import MOST_CELLS
from fiberfuse.formats.conservation import Conservation, Rules, checked_conservation
from fiberfuse.formats.layouts import checked_permutation
from fiberfuse.formats.limits import checked_shape
from fiberfuse.formats.symmetry import Symmetry, checked_symmetry
from fiberfuse.formats.values import checked_dtype
from fiberfuse.runtime.lazy import computed_once

# A spec beyond both is summarized. Four modes under spin and D2h have 3,072 blocks.
_MOST_BLOCKS, _MOST_ENTRIES = 2**13, 2**27


class _Labelled:
    """What a spec from labels knows. It is planned with by its summary if that `is_summarized`."""

    def __init__(self, law: Conservation, symmetry: Symmetry, is_summarized: bool = False) -> None:
        self.law, self.symmetry, self.is_summarized = law, symmetry, is_summarized
        self._key = [x.tobytes() for x in (*law.labels, law.total)], law.rules, symmetry

    @computed_once
    def pattern(self) -> packing.StoredPattern:
        if self.is_summarized:
            return summary_of(self.law, self.symmetry)
        return packing.packed_pattern(self.law.pattern(), self.symmetry)

    @computed_once
    def sectors(self) -> Conservation:
        """With a coordinate for each sector, and so an entry for each block."""
        return self.law._replace(labels=[np.unique(own, axis=0) for own in self.law.labels])

    @computed_once
    def is_outsized(self) -> bool:
        if volume(map(len, self.law.labels)) <= _MOST_ENTRIES:
            return False
        entries = self.law.count()
        is_fine = entries > _MOST_ENTRIES and self.sectors.count() > _MOST_BLOCKS
        return is_fine or entries > MOST_CELLS

    @computed_once
    def summarized(self) -> _Labelled:
        return _Labelled(self.law, self.symmetry, is_summarized=True)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Labelled) and other._key == self._key

    def __hash__(self) -> int:
        return hash(self.symmetry)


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
    _labelled: _Labelled | None = field(default=None, repr=False)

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
        law = checked_conservation(labels, rules, signs, total)
        shape = [len(own) for own in law.labels]
        group = checked_symmetry({} if symmetry is None else symmetry, shape)
        packing.require_signed(group, checked_dtype(dtype))
        labelled = _Labelled(law, group)
        # Making either shows whether the labels have the symmetry.
        made = (labelled.summarized if labelled.is_outsized else labelled).pattern
        nnz = law.count(group) if labelled.is_outsized else made.nnz
        return _with_labels(TensorSpec(shape, nnz, dtype), labelled)

    @property
    def symmetry(self) -> dict[tuple[int, ...], int] | None:
        """As a `SparseTensor` has it. `nnz` then counts one entry of each set that it ties.

        >>> spec = TensorSpec.conserving([[0] * 4] * 2, "xor", symmetry={(1, 0): -1})
        >>> spec.symmetry, spec.nnz
        ({(1, 0): -1}, 6)
        """
        return (self._labelled and dict(self._labelled.symmetry.generators)) or None

    def __reduce__(self) -> tuple[Any, ...]:
        if self._labelled is None:
            return TensorSpec, (self.shape, self.nnz, self.dtype, self.mode_order)
        labels, rules, total = self._labelled.law
        arguments = labels, rules, None, total[0].tolist(), self.dtype, self.symmetry
        return TensorSpec.conserving, arguments


def _with_labels(spec: TensorSpec, labelled: _Labelled) -> TensorSpec:
    vars(spec)["_labelled"] = labelled
    return spec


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


def is_labelled(operand: object) -> bool:
    return isinstance(operand, TensorSpec) and operand._labelled is not None


def summarized(tensors: Sequence[Any], made: Sequence[tuple[int, ...]]) -> list[Any] | None:
    """With all specs from labels summarized, if one has too many blocks to plan with, or if a
    tensor of one of the shapes that are `made` from them may have.

    A summary's laws would be lost on a real pattern, so none may stand beside them.
    """
    found = {id(x): x._labelled for x in tensors if isinstance(x, TensorSpec) and x._labelled}
    most = max((len(own) for x in found.values() for own in x.sectors.labels), default=1) or 1
    grows = any(
        volume(shape) / most > _MOST_ENTRIES
        and volume(min(extent, most) for extent in shape) / most > 8 * _MOST_BLOCKS
        for shape in made
    )
    if not (grows or any(labelled.is_outsized for labelled in found.values())):
        return None
    if not all(x is None or isinstance(x, TensorSpec | np.ndarray) for x in tensors):
        return None
    return [
        _with_labels(TensorSpec(x.shape, x.nnz, x.dtype), found[id(x)].summarized)
        if id(x) in found
        else x
        for x in tensors
    ]


def spec_pattern(spec: TensorSpec) -> packing.StoredPattern:
    if spec._labelled is None:
        raise OperandTypeError("only a TensorSpec from labels has a pattern that onto can take")
    return spec._labelled.pattern


def spec_statistics(spec: TensorSpec) -> Statistics:
    if spec._labelled is not None:
        return pattern_statistics(spec._labelled.pattern)
    cells = volume(spec.shape)
    if spec.nnz is None:
        return Statistics(spec.shape, cells, spec.mode_order, dense=True)
    full = 0 < spec.nnz == math.prod(spec.shape)
    return Statistics(spec.shape, float(min(spec.nnz, cells)), spec.mode_order, full)
