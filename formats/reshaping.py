"""The same values under other coordinates: reshapes, squeezes and diagonals."""

import math
from collections.abc import Sequence

import numpy as np

from fiberfuse.errors import ShapeError
from fiberfuse.formats.assembly import assemble, assemble_words
from fiberfuse.formats.block_moves import with_modes
from fiberfuse.formats.block_pattern import AnyContent, AnyPattern, BlockPattern
from fiberfuse.formats.block_shapes import merged_modes
from fiberfuse.formats.keys import Array, Word, word_ranges
from fiberfuse.formats.layouts import Layout, checked_modes, layout_of, natural_layout
from fiberfuse.formats.limits import checked_shape, integers
from fiberfuse.formats.positions import columns_at, stretch_keys
from fiberfuse.formats.stretches import concatenate, stretches


def reshape(pattern: AnyPattern, data: Array, wanted: tuple[int, ...]) -> AnyContent:
    """Row-major reshape. One extent may be -1."""
    size = math.prod(pattern.shape)
    known = math.prod(extent for extent in wanted if extent != -1)
    if wanted.count(-1) == 1 and known > 0 and size % known == 0:
        wanted = tuple(size // known if extent == -1 else extent for extent in wanted)
    if math.prod(wanted) != size or -1 in wanted:
        raise ShapeError(f"shape {pattern.shape} cannot be reshaped to {wanted}")
    shape = checked_shape(wanted)
    if isinstance(pattern, BlockPattern) and (merged := merged_modes(pattern, data, shape)):
        return merged
    words = _repack(pattern.words(range(pattern.ndim)), _radices(pattern.shape), _radices(shape))
    return assemble_words(shape, _natural_layout_like(pattern, len(shape)), words, data)


def _natural_layout_like(pattern: AnyPattern, ndim: int) -> Layout:
    return natural_layout(ndim)._replace(blocks=isinstance(pattern, BlockPattern))


def _radices(shape: tuple[int, ...]) -> list[int]:
    return [math.prod(shape[span.start : span.stop]) or 1 for span in word_ranges(shape)]


def _repack(words: list[Word], old: list[int], new: list[int]) -> list[Word]:
    """The same flat positions, split into words of other radices."""
    if old == new:
        return words
    # Positions may pass 2**63 here, so Python's integers carry them.
    flat = words[0].astype(object)
    for word, radix in zip(words[1:], old[1:], strict=True):
        flat = flat * radix + word.astype(object)
    repacked = []
    for radix in reversed(new):
        repacked.append((flat % radix).astype(np.int64))
        flat //= radix
    return repacked[::-1]


def squeeze(pattern: AnyPattern, data: Array, axis: int | Sequence[int] | None) -> AnyContent:
    """The other modes keep their order of storage, so nothing is sorted."""
    ones = [mode for mode, extent in enumerate(pattern.shape) if extent == 1]
    gone = ones if axis is None else checked_modes(axis, pattern.ndim)
    if not set(gone) <= set(ones):
        raise ShapeError(f"axis {axis} of shape {pattern.shape} does not have extent 1")
    modes = [mode for mode in range(pattern.ndim) if mode not in gone]
    if isinstance(pattern, BlockPattern):
        return with_modes(pattern, modes), data.copy()
    words = pattern.words([mode for mode in pattern.mode_order if mode in modes])
    shape = tuple(pattern.shape[mode] for mode in modes)
    return assemble_words(shape, layout_of(pattern).of_modes(modes), words, data)


def diagonal(pattern: AnyPattern, data: Array, offset: int, axis1: int, axis2: int) -> AnyContent:
    """As `numpy.diagonal`: the two modes go, and the diagonal becomes the last."""
    ndim = pattern.ndim
    offset, axis1, axis2 = integers((offset, axis1, axis2), "the offset and axes of a diagonal")
    if not (-ndim <= axis1 < ndim and -ndim <= axis2 < ndim) or (axis1 - axis2) % ndim == 0:
        raise ShapeError(f"axes {axis1} and {axis2} are not two modes of shape {pattern.shape}")
    first, second = axis1 % ndim, axis2 % ndim
    if offset < 0:
        first, second, offset = second, first, -offset
    others = [mode for mode in range(ndim) if mode not in (first, second)]
    length = max(min(pattern.shape[first], pattern.shape[second] - offset), 0)
    weights = [(mode == second) - (mode == first) for mode in range(ndim)]
    gaps = stretch_keys(pattern, [weights])
    found = [np.flatnonzero(gaps(part)[0] == offset) + part.start for part in stretches(len(data))]
    kept = concatenate([np.arange(0), *found])
    coords = columns_at(pattern, kept, range(ndim))
    shape = (*(pattern.shape[mode] for mode in others), length)
    columns = [coords[mode] for mode in (*others, first)]
    return assemble(shape, _natural_layout_like(pattern, ndim - 1), columns, data[kept])
