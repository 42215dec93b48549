"""Tensors with a power of two beside each entry, and their sums."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fiberfuse.expression.program import Coefficient
from fiberfuse.formats.keys import Array
from fiberfuse.formats.packing import StoredPattern
from fiberfuse.formats.tensor import SparseTensor, wrap
from fiberfuse.operands import Operand

_FARTHEST = 2**26  # of exponents, so that a few dozen add up within int32
LOWEST = np.int32(-(2**31) + 2 * _FARTHEST)  # where a maximum of exponents starts


class Scaled(NamedTuple):
    """The values are `fractions * 2**exponents`: those on the pattern, or else a whole array."""

    indices: tuple[str, ...]
    pattern: StoredPattern | None
    fractions: Array
    exponents: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.fractions.shape if self.pattern is None else self.pattern.shape

    def holding(self, values: Array) -> Operand:
        return values if self.pattern is None else wrap(self.pattern, values)

    def cells(self, indices: Sequence[str]) -> int:
        return math.prod([self.shape[self.indices.index(index)] for index in indices])

    def keys(self, indices: Sequence[str]) -> Array:
        """Each entry's row-major place among the cells of those indices."""
        kind = np.int64 if self.cells(indices) < 2**63 else object
        columns = self.pattern.coords if self.pattern else np.indices(self.shape, sparse=True)
        keys: Any = np.zeros((), kind)
        for mode in map(self.indices.index, indices):
            keys = keys * self.shape[mode] + columns[mode].astype(kind, copy=False)
        return np.broadcast_to(keys, self.fractions.shape)

    def raised(self, exponents: Any) -> Scaled:
        """Times those powers of two."""
        total = np.minimum(np.maximum(self.exponents + exponents, -_FARTHEST), _FARTHEST)
        return self._replace(exponents=np.asarray(total, np.int32))

    def times(self, coefficient: Coefficient) -> Scaled:
        if coefficient == 1:
            return self
        number = split(np.array(coefficient + 0.0), ())
        product = split(self.holding(np.asarray(self.fractions * number.fractions)), self.indices)
        return product.raised(self.exponents + number.exponents)


def split(tensor: Any, indices: tuple[str, ...]) -> Scaled:
    """The fractions lie in [1/2, 1), but for zeros, infinities and NaN."""
    pattern = tensor.pattern if isinstance(tensor, SparseTensor) else None
    values = tensor if pattern is None else tensor.data
    if values.dtype.kind == "c":
        exponents = np.frexp(np.maximum(abs(values.real), abs(values.imag)))[1]
        fractions = shifted(values, -exponents)
    else:
        fractions, exponents = np.frexp(values)
    return Scaled(indices, pattern, np.asarray(fractions), np.asarray(exponents))


def shifted(values: Array, exponents: Array) -> Array:
    """`values * 2**exponents` in double precision."""
    result = np.empty(values.shape, np.promote_types(values.dtype, np.float64))
    np.ldexp(values.real, exponents, out=result.real, dtype=np.float64)
    if values.dtype.kind == "c":
        np.ldexp(values.imag, exponents, out=result.imag, dtype=np.float64)
    return result


def places_among(known: Array, keys: Array) -> tuple[Array, Array]:
    """Where keys stand among distinct ones, and which of them do."""
    if not len(known):
        return np.zeros(keys.shape, np.intp), np.zeros(keys.shape, np.bool_)
    order = np.argsort(known, kind="stable")
    places = order.take(np.searchsorted(known[order], keys), mode="clip")
    return places, known[places] == keys


def values_at(tensor: Scaled, target: Scaled) -> Array:
    """Plain numbers for the target's entries."""
    values, keys = shifted(tensor.fractions, tensor.exponents), target.keys(tensor.indices)
    if tensor.pattern is None:
        return np.asarray(values.reshape(-1)[keys])
    places, found = places_among(tensor.keys(tensor.indices), keys)
    return np.where(found, np.append(values, 0)[places], 0)


def added(addends: Sequence[Scaled], indices: tuple[str, ...]) -> Scaled:
    """Each entry is added up at the scale of its largest addend."""
    first = addends[0]
    shape = tuple([first.cells([index]) for index in indices])
    pattern, places = _union(addends, indices, shape)
    size = math.prod(shape) if pattern is None else pattern.nnz
    tops = np.full(size, LOWEST)
    for addend, place in zip(addends, places, strict=True):
        own = np.where(addend.fractions != 0, addend.exponents, LOWEST)
        tops[place] = np.maximum(tops[place], own)
    total = np.zeros(size, np.promote_types(first.fractions.dtype, np.float64))
    for addend, place in zip(addends, places, strict=True):
        total[place] += shifted(addend.fractions, addend.exponents - tops[place])
    if pattern is None:
        return split(total.reshape(shape), indices).raised(tops.reshape(shape))
    return split(wrap(pattern, total), indices).raised(tops)


def divided(numerator: Scaled, divisor: Sequence[tuple[Coefficient, Sequence[Scaled]]]) -> Scaled:
    def lined_up(fractions: Any, exponents: Any) -> Scaled:
        return split(numerator.holding(np.asarray(fractions)), numerator.indices).raised(exponents)

    terms, none = [], np.zeros(numerator.fractions.shape, np.int32)
    for coefficient, factors in divisor:
        term = lined_up(np.ones(none.shape, numerator.fractions.dtype), 0)
        for factor in factors:
            fractions, exponents = (
                values_at(factor._replace(fractions=x, exponents=np.asarray(0)), numerator)
                for x in (factor.fractions, factor.exponents)
            )
            term = lined_up(term.fractions * fractions, term.exponents + exponents.astype(np.int32))
        terms.append(term.times(coefficient))
    total = added(terms, numerator.indices)
    exponents = numerator.exponents - np.where(total.fractions != 0, total.exponents, none)
    return lined_up(numerator.fractions / total.fractions, exponents)


def _union(
    addends: Sequence[Scaled], indices: tuple[str, ...], shape: tuple[int, ...]
) -> tuple[StoredPattern | None, list[Any]]:
    """The sum's pattern, and the places of each addend's entries among its values."""
    patterns = [addend.pattern for addend in addends if addend.pattern is not None]
    if len(patterns) < len(addends):
        return None, [addend.keys(indices) for addend in addends]
    if all(addend.pattern is patterns[0] and addend.indices == indices for addend in addends):
        return patterns[0], [slice(None)] * len(addends)
    coords = np.hstack(
        [
            pattern.coords[[*map(addend.indices.index, indices)]]
            for pattern, addend in zip(patterns, addends, strict=True)
        ]
    )
    union = split(SparseTensor.from_coo(coords, np.ones(coords.shape[1]), shape), indices)
    keys = np.concatenate([addend.keys(indices) for addend in addends])
    ends = np.cumsum([pattern.nnz for pattern in patterns])
    return union.pattern, np.split(places_among(union.keys(indices), keys)[0], ends[:-1])
