"""Tensors as execution sees them: a numbered buffer of values, and where each entry lies in it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fiberfuse.estimation.ledger import FEW_COORDINATES
from fiberfuse.estimation.statistics import (
    PatternStatistics,
    Statistics,
    block_statistics,
    dense_statistics,
)
from fiberfuse.expression.program import Indices
from fiberfuse.formats.block_entries import entry_pattern
from fiberfuse.formats.block_pattern import AnyPattern, BlockPattern
from fiberfuse.formats.inclusions import Views, cell_positions, compact
from fiberfuse.formats.keys import Array, Word, index_dtype, unpack, word_ranges
from fiberfuse.formats.packing import StoredPattern
from fiberfuse.formats.pattern import DENSE, CoordinatePattern, Pattern
from fiberfuse.formats.sectors import Sectors
from fiberfuse.formats.stretches import take


class Dense(NamedTuple):
    """Strides and the offset count values, and may be negative or zero."""

    buffer: int
    indices: Indices
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @property
    def nnz(self) -> int:
        return math.prod(self.shape)

    @property
    def stride_of(self) -> dict[str, int]:
        return dict(zip(self.indices, self.strides, strict=True))

    def transposed(self, indices: Indices) -> Dense:
        axes = [self.indices.index(index) for index in indices]
        shape, strides = tuple(self.shape[a] for a in axes), tuple(self.strides[a] for a in axes)
        return Dense(self.buffer, indices, shape, strides, self.offset)

    def statistics(self) -> Statistics:
        return dense_statistics(self.shape, self.strides)


class Sparse(NamedTuple):
    """Entry n of the pattern is at `positions[n]` in the buffer, or at n if there are none."""

    buffer: int
    indices: Indices
    pattern: Pattern
    positions: Array | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pattern.shape

    @property
    def nnz(self) -> int:
        return self.pattern.nnz

    def transposed(self, indices: Indices) -> Sparse:
        if indices == self.indices:
            return self
        pattern = self.pattern.permuted([self.indices.index(index) for index in indices])
        return Sparse(self.buffer, indices, pattern, self.positions)

    def statistics(self) -> Statistics:
        return PatternStatistics(self.pattern)

    def words(self, indices: Sequence[str]) -> list[Word]:
        return self.pattern.words([self.indices.index(index) for index in indices])

    def share_of_words(
        self, order: Indices, extents: Mapping[str, int], without: Indices = ()
    ) -> list[Word]:
        """What this tensor's indices, but for some, add to keys that pack `order`."""
        words = []
        for weights in key_weights(order, extents):
            own = [0 if index in without else weights.get(index, 0) for index in self.indices]
            words.append(self.pattern.keys(own))
        return words

    def located(self, entries: Array | None) -> Array | None:
        """The buffer positions of some entries, where None means all of them in order."""
        if self.positions is None or entries is None:
            return entries if self.positions is None else self.positions
        return take(self.positions, entries)


class Blocked(NamedTuple):
    """Each block is a strided view of the buffer, so the pattern's blocks may be in any order.

    Blocks may share their values. With `scales`, each is that integer times its view.
    """

    buffer: int
    indices: Indices
    pattern: BlockPattern
    views: Views
    scales: Array | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pattern.shape

    @property
    def nnz(self) -> int:
        return self.pattern.nnz

    def transposed(self, indices: Indices) -> Blocked:
        if indices == self.indices:
            return self
        axes = [self.indices.index(index) for index in indices]
        views = Views(self.views.offsets, self.views.strides[axes])
        return Blocked(self.buffer, indices, self.pattern.permuted(axes), views, self.scales)

    def scaled(self, scales: Array) -> Blocked:
        scales = scales if self.scales is None else scales * self.scales
        return self._replace(scales=None if (scales == 1).all() else scales)

    def scales_of(self, blocks: Array) -> Array | None:
        scales = None if self.scales is None else self.scales.take(blocks)
        return None if scales is None or (scales == 1).all() else scales

    def statistics(self) -> Statistics:
        return block_statistics(self.pattern)


Stored = Dense | Sparse | Blocked

NO_BUFFER = -1


def extents_of(*tensors: Stored) -> dict[str, int]:
    return {i: n for tensor in tensors for i, n in zip(tensor.indices, tensor.shape, strict=True)}


def row_major_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides, stride = [], 1
    for extent in reversed(shape):
        strides.append(stride)
        stride *= extent
    return tuple(reversed(strides))


def key_weights(order: Indices, extents: Mapping[str, int]) -> list[dict[str, int]]:
    """For each word of the keys that pack `order`, the weight of each index in it."""
    shape = [extents[index] for index in order]
    return [
        dict(zip(order[r.start : r.stop], row_major_strides(shape[r.start : r.stop]), strict=True))
        for r in word_ranges(shape)
    ]


def narrowed(positions: Array) -> Array:
    if positions.itemsize == 4 or not len(positions):
        return positions.astype(np.int32, copy=False)
    largest = max(int(positions.max()), -int(positions.min()))
    return positions.astype(index_dtype(largest), copy=False)


def contiguous(buffer: int, indices: Indices, shape: tuple[int, ...]) -> Dense:
    return Dense(buffer, indices, shape, row_major_strides(shape))


def empty(indices: Indices, shape: tuple[int, ...]) -> Sparse:
    coords = np.empty((len(shape), 0), np.int64)
    return Sparse(NO_BUFFER, indices, CoordinatePattern(shape, tuple(range(len(shape))), coords))


def on_pattern(buffer: int, indices: Indices, pattern: AnyPattern) -> Sparse | Blocked:
    """With its values as a tensor of the user's has them."""
    if isinstance(pattern, BlockPattern):
        return Blocked(buffer, indices, pattern, compact(pattern))
    return Sparse(buffer, indices, pattern)


def no_blocks(indices: Indices, shape: tuple[int, ...]) -> Blocked:
    pattern = BlockPattern(
        [Sectors.of_sizes([n]) for n in shape], np.empty((len(shape), 0), np.int64)
    )
    return Blocked(NO_BUFFER, indices, pattern, compact(pattern))


def full_pattern(shape: tuple[int, ...], mode_order: tuple[int, ...] | None = None) -> Pattern:
    order = tuple(range(len(shape))) if mode_order is None else mode_order
    return Pattern(shape, order, (DENSE,) * len(shape), math.prod(shape))


def is_full(pattern: StoredPattern) -> bool:
    """Whether its values are those of an array in C order."""
    in_c_order = pattern.mode_order == tuple(range(pattern.ndim))
    return type(pattern) is Pattern and in_c_order and all(pattern.dense) and pattern.nnz > 0


def from_sorted_words(
    buffer: int,
    indices: Indices,
    shape: tuple[int, ...],
    words: Sequence[Word],
    positions: Array | None = None,
) -> Stored:
    if positions is None and len(words[0]) == math.prod(shape) > 0:
        return contiguous(buffer, indices, shape)
    modes, pattern = tuple(range(len(shape))), None
    if len(words[0]) * len(shape) > FEW_COORDINATES:
        pattern = Pattern.from_sorted_words(shape, modes, words, [False] * len(shape))
    pattern = pattern or CoordinatePattern(shape, modes, unpack(words, shape))
    return Sparse(buffer, indices, pattern, positions)


def simplest(tensor: Stored) -> Stored:
    """A pattern with no gaps is a dense array, and an array with no cells is an empty pattern."""
    if isinstance(tensor, Dense):
        return tensor if tensor.nnz else empty(tensor.indices, tensor.shape)
    if isinstance(tensor, Blocked):
        return tensor if tensor.indices else simplest(_one_value(tensor))
    if tensor.positions is not None or not 0 < tensor.nnz == math.prod(tensor.shape):
        return tensor
    order = tensor.pattern.mode_order
    indices = tuple(tensor.indices[mode] for mode in order)
    shape = tuple(tensor.shape[mode] for mode in order)
    return contiguous(tensor.buffer, indices, shape).transposed(tensor.indices)


def _one_value(scalar: Blocked) -> Dense | Sparse:
    return (
        Dense(scalar.buffer, (), (), (), int(scalar.views.offsets[0]))
        if scalar.nnz
        else empty((), ())
    )


def in_order(tensor: Blocked) -> Blocked:
    """The same views, on the pattern that a tensor of the user's would have."""
    pattern, order = BlockPattern.of_blocks(tensor.pattern.sectors, tensor.pattern.grid)
    offsets, strides = tensor.views
    views = (
        tensor.views if order is None else Views(offsets.take(order), strides.take(order, axis=1))
    )
    scales = tensor.scales if order is None else tensor.scales_of(order)
    return Blocked(tensor.buffer, tensor.indices, pattern, views, scales)


def is_compact(tensor: Blocked) -> bool:
    pattern, (offsets, strides) = tensor.pattern, tensor.views
    agree = (strides == pattern.strides) | (pattern.sizes == 1)
    in_place = tensor.scales is None and np.array_equal(offsets, pattern.offsets[:-1])
    return in_place and bool(agree.all())


def without_blocks(tensor: Stored) -> Dense | Sparse:
    return as_sparse(tensor) if isinstance(tensor, Blocked) else tensor


def as_sparse(tensor: Stored) -> Sparse:
    if isinstance(tensor, Sparse):
        return tensor
    if isinstance(tensor, Blocked):
        assert tensor.scales is None
        blocks = in_order(tensor)
        pattern, places = entry_pattern(blocks.pattern)
        if not is_compact(blocks):
            places = take(cell_positions(blocks.pattern, blocks.views), places)
        return Sparse(tensor.buffer, tensor.indices, pattern, narrowed(places))
    order = tensor.statistics().mode_order or ()
    pattern = full_pattern(tensor.shape, order)
    packed = row_major_strides([tensor.shape[mode] for mode in order])
    if not tensor.offset and packed == tuple(tensor.strides[mode] for mode in order):
        return Sparse(tensor.buffer, tensor.indices, pattern)
    positions = narrowed(pattern.keys(tensor.strides) + tensor.offset)
    return Sparse(tensor.buffer, tensor.indices, pattern, positions)
