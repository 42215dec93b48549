"""Where a tensor's entries are: a tree with one level for each mode, and no values."""

import functools
import hashlib
import math
import weakref
from collections.abc import Sequence
from itertools import starmap
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fiberfuse.formats.keys import (
    INT32_MAX,
    Array,
    Word,
    index_dtype,
    pack,
    run_starts,
    word_ranges,
    word_weights,
)
from fiberfuse.formats.limits import require_memory
from fiberfuse.formats.stretches import STRETCH, stretches, take, take_rows
from fiberfuse.kernels.index import packing
from fiberfuse.kernels.index.checks import sample_hash
from fiberfuse.kernels.index.levels import locate, weighted_keys
from fiberfuse.runtime.lazy import computed_once

# Larger expansions of the coordinates last only as long as someone else holds them.
KEPT_COORDS_BYTES = 2**20
_FEW_ENTRIES = 256  # for which one slow NumPy call beats several quick ones


class Level(NamedTuple):
    """The children of parent p are `pos[p]:pos[p + 1]`, and `crd` rises strictly along them.

    Both are None in a dense level, where a child's position is parent * extent + coordinate.
    Arrays are contiguous, aligned, native, read-only, and int32 wherever their values fit.
    """

    pos: Array | None
    crd: Array | None


DENSE = Level(None, None)


def compressed(pos: Array, crd: Array) -> Level:
    """A level that takes over two valid index arrays, narrowing and freezing them."""
    if pos.itemsize == 8 and len(crd) <= INT32_MAX:
        pos = pos.astype(np.int32)
    if crd.itemsize == 8 and crd.max(initial=0) <= INT32_MAX:
        crd = crd.astype(np.int32)
    pos.setflags(write=False)
    crd.setflags(write=False)
    return Level(pos, crd)


def rough_count(count: int) -> int:
    """One number for all counts between two powers of 4, and 0 for 0."""
    return count and 1 << ((count.bit_length() - 1) | 1)


class Pattern:
    """An immutable set of coordinates, sorted in `mode_order`, that tensors share.

    `nnz` counts every cell of dense trailing levels. `borrowed` says that the arrays are views of
    a foreign buffer or a mapped file. Nothing here is checked.
    """

    original: "Pattern | None" = None  # whose borrowed arrays this one shares
    lent = False  # those arrays may change once the present call has returned
    _copy: "weakref.ref[Pattern] | None" = None
    _coords: "Word | weakref.ref[Word] | None" = None

    def __init__(
        self,
        shape: tuple[int, ...],
        mode_order: tuple[int, ...],
        levels: tuple[Level, ...],
        nnz: int,
        borrowed: bool = False,
    ) -> None:
        self.shape = shape
        self.ndim = len(shape)
        self.mode_order = mode_order
        self.levels = levels
        self.dense = tuple([crd is None for _, crd in levels])  # which levels are
        self.nnz = nnz
        self.borrowed = borrowed

    @staticmethod
    def from_sorted_words(
        shape: Sequence[int],
        mode_order: Sequence[int],
        words: Sequence[Word],
        dense: Sequence[bool],
    ) -> "Pattern":
        """Build the levels from sorted, distinct keys over all but the dense trailing levels."""
        if not shape:
            return Pattern((), (), (), len(words[0]))
        extents = [shape[mode] for mode in mode_order]
        if True not in dense:
            tree = _compress(words, extents)
            return Pattern(
                tuple(shape), tuple(mode_order), tuple(starmap(compressed, tree)), len(words[0])
            )
        depth = keyed_depth(dense)
        tree = _compress(words, extents[:depth]) if depth else []
        levels, nnz = fill_dense_levels(tree, extents, dense)
        for extent in extents[depth:]:
            levels.append(DENSE)
            nnz *= extent
        return Pattern(tuple(shape), tuple(mode_order), tuple(levels), nnz)

    @staticmethod
    def from_rows(
        shape: Sequence[int],
        mode_order: Sequence[int],
        rows: Word,
        last: tuple[Array, Array],
        dense: Sequence[bool],
    ) -> "Pattern":
        """From a compressed `last` level, and the sorted keys of its fibers, none of them empty."""
        extents = [shape[mode] for mode in mode_order]
        levels, nnz = fill_dense_levels([*_compress([rows], extents[:-1]), last], extents, dense)
        return Pattern(tuple(shape), tuple(mode_order), tuple(levels), nnz)

    @property
    def arrays(self) -> list[Array]:
        """The index arrays that are stored."""
        return [array for level in self.levels for array in level if array is not None]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)

    @property
    def coords(self) -> Word:
        """One read-only row for each mode, lined up with the values."""
        kept = self._coords
        coords = kept() if isinstance(kept, weakref.ref) else kept
        if coords is None:
            coords = np.empty((self.ndim, self.nnz), np.int64)
            for mode in range(self.ndim):
                weights = [0] * self.ndim
                weights[mode] = 1
                weighted_keys(self.levels, self.mode_order, self.shape, weights, coords[mode])
            coords.setflags(write=False)
            self._coords = coords if coords.nbytes <= KEPT_COORDS_BYTES else weakref.ref(coords)
        return coords

    def keys(self, weights: Sequence[int]) -> Word:
        """For each stored value, the sum over the modes of coordinate * weight."""
        keys = np.empty(self.nnz, np.int64)
        levels = self.levels
        if self.nnz > STRETCH:
            levels = _with_joined_tail(levels, [weights[mode] for mode in self.mode_order])
        weighted_keys(levels, self.mode_order, self.shape, weights, keys)
        return keys

    def words(self, modes: Sequence[int]) -> list[Word]:
        """The coordinates of the given modes, packed in that order."""
        return [self.keys(weights) for weights in word_weights(self.shape, modes)]

    def locate(self, point: tuple[int, ...]) -> int:
        """The position of the value at a point inside the shape, or -1 if it is absent."""
        return locate(self.levels, self.mode_order, self.shape, point) if self.nnz else -1

    @computed_once
    def fingerprint(self) -> bytes:
        """A cryptographic hash, equal for patterns with equal shape, mode order and levels."""
        arrays = [array for level in self.levels for array in level if array is not None]
        sizes = [(len(array), array.itemsize) for array in arrays]
        outline = self.shape, self.mode_order, self.dense, self.nnz, sizes
        digest = hashlib.sha256(repr(outline).encode())
        for array in arrays:
            for start in range(0, len(array), STRETCH):
                digest.update(array[start : start + STRETCH].data)
        return digest.digest()

    @computed_once
    def glance(self) -> tuple[Any, ...]:
        """Equal where the fingerprints are, and seldom elsewhere. Little of the arrays is read."""
        return self.shape, self.mode_order, self.nnz, sample_hash(self.arrays)

    @computed_once
    def size_class(self) -> tuple[Any, ...]:
        """The layout, and roughly the number of entries."""
        full = self.nnz == math.prod(self.shape)
        return self.shape, self.mode_order, self.dense, full, rough_count(self.nnz)

    @computed_once
    def counts(self) -> dict[Any, Any]:
        """Where planning keeps what it has counted, which is no larger than the pattern.

        A weak dictionary would run a callback as each pattern dies, and lose a Ctrl-C in it.
        """
        return {}

    @computed_once
    def reorderings(self) -> dict[tuple[int, ...], Any]:
        """Where subscripts keep copies in other mode orders, or what the lack of one has cost."""
        return {}

    def permuted(self, axes: Sequence[int]) -> "Pattern":
        """The pattern whose mode k is our mode `axes[k]`. Values keep their order."""
        permuted = Pattern(*self._permuted_modes(axes), self.levels, self.nnz, self.borrowed)
        if self.borrowed:
            permuted.original = self.original or self
        return permuted

    def _permuted_modes(self, axes: Sequence[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        shape = tuple(self.shape[axis] for axis in axes)
        return shape, tuple(axes.index(mode) for mode in self.mode_order)

    def lasting(self) -> "Pattern":
        """This pattern, or a copy of it if its arrays are only lent."""
        return self.owned() if (self.original or self).lent else self

    def owned(self) -> "Pattern":
        """This pattern, or a copy of it if it depends on a foreign buffer."""
        if not self.borrowed:
            return self
        # Tensors that are derived from one view share one copy, for as long as any of them lives.
        copy = None if self._copy is None else self._copy()
        if copy is None:
            copy = self._copied()
            self._copy = weakref.ref(copy)
            if "fingerprint" in vars(self):
                copy.fingerprint = self.fingerprint
        return copy

    def _copied(self) -> "Pattern":
        levels = tuple(
            DENSE if pos is None or crd is None else compressed(pos.copy(), crd.copy())
            for pos, crd in self.levels
        )
        return Pattern(self.shape, self.mode_order, levels, self.nnz)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.shape, self.mode_order, self.levels, self.nnz)


class CoordinatePattern(Pattern):
    """The COO layout: sorted coordinates are stored, and compressed levels derived when needed."""

    def __init__(
        self,
        shape: tuple[int, ...],
        mode_order: tuple[int, ...],
        coords: Word,
        borrowed: bool = False,
    ) -> None:
        coords.setflags(write=False)
        self.shape = shape
        self.ndim, self.nnz = coords.shape
        self.mode_order = mode_order
        self.borrowed = borrowed
        self.dense = (False,) * self.ndim
        self._stored = coords

    @computed_once
    def levels(self) -> tuple[Level, ...]:  # type: ignore[override]
        words = self.words(self.mode_order)
        return Pattern.from_sorted_words(self.shape, self.mode_order, words, self.dense).levels

    @property
    def arrays(self) -> list[Array]:
        return [self._stored.reshape(-1)]

    @property
    def coords(self) -> Word:
        return self._stored

    def keys(self, weights: Sequence[int]) -> Word:
        if self.nnz < _FEW_ENTRIES:
            return np.dot(np.array(weights, np.int64), self._stored)  # type: ignore[no-any-return]
        keys = np.zeros(self.nnz, np.int64)
        for part in stretches(self.nnz):
            for mode, weight in enumerate(weights):
                if weight:
                    keys[part] += self._stored[mode, part] * weight
        return keys

    def words(self, modes: Sequence[int]) -> list[Word]:
        return pack([self._stored[m] for m in modes], [self.shape[m] for m in modes], self.nnz)

    def permuted(self, axes: Sequence[int]) -> Pattern:
        return CoordinatePattern(*self._permuted_modes(axes), take_rows(self._stored, axes))

    def _copied(self) -> Pattern:
        return CoordinatePattern(self.shape, self.mode_order, self._stored.copy())

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_coo, (self.shape, self.mode_order, self._stored)


def _unpickle(
    shape: tuple[int, ...], mode_order: tuple[int, ...], levels: tuple[Level, ...], nnz: int
) -> Pattern:
    # The arrays may have arrived out of band, writable or unaligned.
    return Pattern(shape, mode_order, levels, nnz, borrowed=True).owned()


def _unpickle_coo(shape: tuple[int, ...], mode_order: tuple[int, ...], coords: Word) -> Pattern:
    return CoordinatePattern(shape, mode_order, coords.copy())


# A pattern and its values: what the modules behind SparseTensor's methods work on.
Content: TypeAlias = tuple[Pattern, Array]


def _with_joined_tail(levels: tuple[Level, ...], weights: Sequence[int]) -> tuple[Level, ...]:
    """The last compressed levels that have no weight as one, which only counts the entries."""
    start = len(levels)
    while start and not weights[start - 1] and levels[start - 1].pos is not None:
        start -= 1
    if start == len(levels):
        return levels
    bounds = [pos for pos, _ in levels[start:] if pos is not None]
    joined = functools.reduce(lambda places, pos: take(pos, places), bounds)
    return (*levels[:start], Level(joined, levels[-1].crd))


def keyed_depth(dense: Sequence[bool]) -> int:
    """The number of levels up to and including the last compressed one."""
    depth = len(dense)
    while depth and dense[depth - 1]:
        depth -= 1
    return depth


def _compress(words: Sequence[Word], extents: Sequence[int]) -> list[tuple[Array, Array]]:
    """`pos` and `crd` of every level as if all were compressed, built from the leaves up."""
    tree = []
    higher = list(words)
    for span in reversed(word_ranges(extents)):
        keys = higher.pop()
        for level in reversed(span):
            starts = run_starts(higher) if higher else None
            pos, crd, keys = packing.split_level(keys, extents[level], starts)
            higher = higher and [take(word, pos[:-1]) for word in higher]
            tree.append((pos, crd))
    if not len(words[0]):
        # The root has its one fiber even when that is empty.
        tree[-1] = np.zeros(2, np.int32), tree[-1][1]
    tree.reverse()
    return tree


def fill_dense_levels(
    tree: list[tuple[Array, Array]], extents: Sequence[int], dense: Sequence[bool]
) -> tuple[list[Level], int]:
    """The levels of `tree` with the chosen ones made dense, and the size of the last level."""
    levels = []
    size = 1
    places: Array | None = None  # below a dense level: the position of each node of `tree`
    for (pos, crd), extent, is_dense in zip(tree, extents, dense, strict=False):
        if is_dense:
            size *= extent
            require_memory(4 * size, f"a dense level of extent {extent}")
            firsts = np.arange(len(pos) - 1) if places is None else places
            places = np.repeat(firsts * extent, pos[1:] - pos[:-1]) + crd
            levels.append(DENSE)
            continue
        if places is not None:
            ends = np.zeros(size + 1, index_dtype(len(crd)))
            ends[places + 1] = pos[1:]
            pos, places = np.maximum.accumulate(ends, out=ends), None
        levels.append(compressed(pos, crd))
        size = len(crd)
    return levels, size
