"""Levels without their empty fibers. The work goes by levels, and no key is made or sorted."""

import numpy as np

from fiberfuse.formats.keys import Array
from fiberfuse.formats.pattern import Pattern, compressed, keyed_depth
from fiberfuse.formats.stretches import take


def compressed_levels(
    pattern: Pattern, depth: int, kept: Array | None = None
) -> list[tuple[Array, Array]]:
    """`pos` and `crd` of the first `depth` levels, as if all were compressed.

    `kept` has the rising positions of the entries that stay, if not all do.
    """
    extents = [pattern.shape[mode] for mode in pattern.mode_order]
    sizes = [1]
    for (_, crd), extent in zip(pattern.levels, extents, strict=True):
        sizes.append(sizes[-1] * extent if crd is None else len(crd))
    tree: list[tuple[Array, Array]] = []
    bottom = max(depth, keyed_depth(pattern.dense)) if kept is None else pattern.ndim
    for level in reversed(range(bottom)):
        pos, crd = pattern.levels[level]
        if pos is None or crd is None:
            pos = np.arange(sizes[level] + 1) * extents[level]
            crd = (np.arange(sizes[level + 1]) if kept is None else kept) % max(extents[level], 1)
        elif kept is not None:
            crd = take(crd, kept)
        if kept is not None:
            pos = kept.searchsorted(pos)
        kept = None
        if level and not (filled := pos[1:] > pos[:-1]).all():
            kept = np.flatnonzero(filled)
            pos = np.append(take(pos, kept), pos[-1])
        tree.append((pos, crd))
    return tree[::-1][:depth]


def subset(pattern: Pattern, kept: Array) -> Pattern:
    """The entries at some rising positions, with every level compressed."""
    tree = compressed_levels(pattern, pattern.ndim, kept)
    levels = tuple([compressed(pos, crd) for pos, crd in tree])
    return Pattern(pattern.shape, pattern.mode_order, levels, len(kept))
