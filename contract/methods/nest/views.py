"""A sparse tensor's levels as a nest wants them: in the loops' order, merged, dense or not."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fiberfuse.formats.keys import Array, pack, sort_words, word_ranges
from fiberfuse.formats.pattern import DENSE, Level, Pattern, fill_dense_levels, keyed_depth
from fiberfuse.formats.subsets import compressed_levels


class View(NamedTuple):
    """Value n of the view is the pattern's entry `order[n]`, or n if there is no order."""

    levels: tuple[Level, ...]
    order: Array | None


def build_view(
    pattern: Pattern, groups: tuple[tuple[int, ...], ...], dense: tuple[bool, ...]
) -> View:
    """One level for each group of modes. Dense trailing levels must have no gaps."""
    if groups == tuple(zip(pattern.mode_order, strict=True)):
        return View(relevelled(pattern, dense), None)
    extents = [math.prod(pattern.shape[mode] for mode in group) for group in groups]
    depth = keyed_depth(dense)
    words = _words(pattern, groups, extents)
    words, order = sort_words(words)
    if depth < len(groups):
        width = math.prod(extents[depth:])
        words = [
            word[::width].copy() if order is None else word.take(order[::width])
            for word in _words(pattern, groups[:depth], extents[:depth])
        ]
    merged = Pattern.from_sorted_words(extents, range(len(extents)), words, dense)
    return View(merged.levels, order)


def relevelled(pattern: Pattern, dense: tuple[bool, ...]) -> tuple[Level, ...]:
    """The pattern's levels, with these dense and the others compressed. The pattern keeps them."""
    if dense == pattern.dense:
        return pattern.levels
    if ("levels", dense) not in pattern.counts:
        extents, depth = [pattern.shape[mode] for mode in pattern.mode_order], keyed_depth(dense)
        levels = fill_dense_levels(compressed_levels(pattern, depth), extents, dense)[0]
        pattern.counts["levels", dense] = (*levels, *[DENSE] * (len(dense) - depth))
    found: tuple[Level, ...] = pattern.counts["levels", dense]
    return found


def _words(
    pattern: Pattern, groups: tuple[tuple[int, ...], ...], extents: list[int]
) -> list[Array]:
    if len(word_ranges(extents)) == 1:
        return pattern.words([mode for group in groups for mode in group])
    return pack([pattern.words(group)[0] for group in groups], extents, pattern.nnz)


class Octets(NamedTuple):
    """A view whose last level holds groups of eight coordinates, and each entry's place in them."""

    view: View
    places: Array
    present: Array


def build_octets(view: View) -> Octets:
    pos, crd = view.levels[-1]
    assert pos is not None and crd is not None
    firsts = crd & ~7
    starts = np.ones(len(crd) + 1, np.bool_)
    np.not_equal(firsts[1:], firsts[:-1], out=starts[1:-1])
    starts[pos] = True
    numbers = starts.cumsum(dtype=np.int32)
    numbers -= 1
    places = numbers[:-1] * 8 + (crd & 7)
    present = np.zeros(8 * int(numbers[-1]), np.bool_)
    present[places] = True
    level = Level(numbers.take(pos), firsts[starts[:-1]])
    return Octets(View((*view.levels[:-1], level), view.order), places, present)
