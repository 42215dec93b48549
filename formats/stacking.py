"""Tensors laid end to end along a mode that they have, or along a new one."""

from collections.abc import Sequence

import numpy as np

from fiberfuse.errors import ShapeError
from fiberfuse.formats.assembly import assemble_words
from fiberfuse.formats.block_moves import with_modes
from fiberfuse.formats.block_pattern import AnyContent, BlockPattern
from fiberfuse.formats.block_shapes import end_to_end
from fiberfuse.formats.keys import word_weights
from fiberfuse.formats.layouts import Layout, checked_mode, layout_of, natural_layout
from fiberfuse.formats.limits import checked_shape
from fiberfuse.formats.pattern import keyed_depth
from fiberfuse.formats.stretches import concatenate


def concatenated_shape(shapes: Sequence[tuple[int, ...]], axis: int) -> tuple[int, ...]:
    first = shapes[0]
    mode = checked_mode(axis, len(first))
    for number, shape in enumerate(shapes):
        others = shape[:mode] + shape[mode + 1 :]
        if len(shape) != len(first) or others != first[:mode] + first[mode + 1 :]:
            raise ShapeError(
                f"tensor {number} has shape {shape} and tensor 0 has {first}, but they may differ "
                f"only in mode {mode}"
            )
    return checked_shape((*first[:mode], sum(shape[mode] for shape in shapes), *first[mode + 1 :]))


def stacked_shape(shapes: Sequence[tuple[int, ...]], axis: int) -> tuple[int, ...]:
    first = shapes[0]
    mode = checked_mode(axis, len(first) + 1)
    for number, shape in enumerate(shapes):
        if shape != first:
            raise ShapeError(f"tensor {number} has shape {shape}, but tensor 0 has {first}")
    return checked_shape((*first[:mode], len(shapes), *first[mode:]))


def joined(parts: Sequence[AnyContent], shape: tuple[int, ...], axis: int) -> AnyContent:
    """`shape` comes from one of the functions above, and tells whether the mode is new."""
    mode, patterns = axis % len(shape), [pattern for pattern, _ in parts]
    is_new = patterns[0].ndim < len(shape)
    blocks = [(pattern, data) for pattern, data in parts if isinstance(pattern, BlockPattern)]
    if len(blocks) == len(parts):
        if is_new:
            modes = [*range(mode), None, *range(mode, len(shape) - 1)]
            blocks = [(with_modes(pattern, modes), data) for pattern, data in blocks]
        if content := end_to_end(blocks, mode):
            return content
    layouts = {layout_of(pattern) for pattern in patterns}
    layout = natural_layout(len(shape))._replace(
        coo=all(each.coo for each in layouts), blocks=len(blocks) == len(parts)
    )
    if not is_new and len(layouts) == 1 and not _would_pad(shared := layouts.pop(), mode):
        layout = shared
    words = []
    for weights in word_weights(shape, layout.mode_order):
        own = weights[:mode] + weights[mode + 1 :] if is_new else weights
        word = rest = np.empty(sum(pattern.nnz for pattern in patterns), np.int64)
        start = 0
        for pattern in patterns:
            np.add(pattern.keys(own), start * weights[mode], out=rest[: pattern.nnz])
            start, rest = start + (1 if is_new else pattern.shape[mode]), rest[pattern.nnz :]
        words.append(word)
    return assemble_words(shape, layout, words, concatenate([data for _, data in parts]))


def _would_pad(layout: Layout, mode: int) -> bool:
    """A dense level below a compressed one grows under every node, whichever part that is from."""
    level = layout.mode_order.index(mode)
    return layout.dense[level] and keyed_depth(layout.dense[:level]) > 0
