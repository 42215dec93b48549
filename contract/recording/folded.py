"""Symmetric tensors of blocks: one block of each orbit has values, and the others view it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fiberfuse.estimation.folding import FEW_VALUES
from fiberfuse.estimation.statistics import Statistics
from fiberfuse.expression.program import Coefficient, Indices
from fiberfuse.formats.block_pattern import BlockPattern
from fiberfuse.formats.inclusions import Views, find_blocks_in
from fiberfuse.formats.packed_blocks import least_blocks
from fiberfuse.formats.symmetry import Symmetry
from fiberfuse.recording.blocked import add_where_stored, zeros_on
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.stored import Blocked, Stored


def unfolded(
    tensor: Blocked, whole: BlockPattern, symmetry: Symmetry | None, order: Sequence[int] = ()
) -> Blocked:
    """The blocks of `whole` whose least image, by modes in that order, the tensor has."""
    if not symmetry:
        return tensor
    least = least_blocks(whole, symmetry, order or range(whole.ndim))
    sources = find_blocks_in(tensor.pattern, least.coords)
    axes, signs = least.axes, least.signs
    if not (found := sources >= 0).all():
        whole = BlockPattern(whole.sectors, whole.grid[:, found])
        sources, axes, signs = sources[found], axes[:, found], signs[found]
    strides = np.empty_like(whole.grid)
    np.put_along_axis(strides, axes, tensor.views.strides.take(sources, axis=1), axis=0)
    views = Views(tensor.views.offsets.take(sources), strides)
    return Blocked(tensor.buffer, tensor.indices, whole, views).scaled(signs.astype(np.int64))


def record_folded_sum(
    recorder: Recorder,
    addends: Sequence[tuple[Coefficient, Stored]],
    indices: Indices,
    result: Statistics,
) -> Blocked:
    """Only the sum need be symmetric."""
    whole, kept = result.folding
    total = zeros_on(recorder, kept, indices)
    for coefficient, tensor in addends:
        add_where_stored(recorder, total, tensor.transposed(indices), coefficient)
    return unfolded(total, whole, result.symmetry)


def in_large_blocks(recorder: Recorder, tensor: Stored, known: Statistics) -> Stored:
    """Tiles pass their sectors on to every product, so a small tensor is copied out of them."""
    if not (isinstance(tensor, Blocked) and known.blocks):
        return tensor
    if tensor.pattern.count < 2 * known.blocks.count or known.held > FEW_VALUES:
        return tensor
    if tensor.pattern.count < 2 * known.folding[0].count:
        return tensor
    return record_folded_sum(recorder, [(1, tensor)], tensor.indices, known)
