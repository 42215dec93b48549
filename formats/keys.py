"""Coordinates packed in mixed radix into int64 words, and the sorting and ranking of those.

The first extent is the most significant. A shape whose product passes 2**63 takes several words.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fiberfuse.formats.stretches import full, select, stretches, take
from fiberfuse.kernels.index import packing, sorting

Array: TypeAlias = NDArray[Any]
Word: TypeAlias = NDArray[np.int64]
Columns: TypeAlias = Sequence[Array] | Array

INT32_MAX = 2**31 - 1
# A bitmap ranks faster than a sort while it has few bits for each entry, or fits in cache anyway.
_BITMAP_BITS_PER_ENTRY = 32
_BITMAP_FREE_BITS = 2**14


def word_ranges(extents: Sequence[int]) -> list[range]:
    """The positions of `extents` that share each word, most significant word first."""
    if 0 < math.prod(map(int, extents)) < 2**63:
        return [range(len(extents))]
    ranges = []
    stop, product = len(extents), 1
    for position in range(stop - 1, -1, -1):
        extent = int(extents[position]) or 1
        product *= extent
        if product >= 2**63:
            ranges.append(range(position + 1, stop))
            stop, product = position + 1, extent
    ranges.append(range(stop))
    ranges.reverse()
    return ranges


def word_weights(shape: Sequence[int], modes: Sequence[int]) -> list[list[int]]:
    """For each word that packs `modes` in that order: the factor of every mode's coordinate."""
    words = []
    for span in word_ranges([shape[mode] for mode in modes]):
        weights, stride = [0] * len(shape), 1
        for position in reversed(span):
            weights[modes[position]] += stride
            stride *= shape[modes[position]]
        words.append(weights)
    return words


def pack(columns: Columns, extents: Sequence[int], count: int) -> list[Word]:
    """Fresh words from one column of `count` coordinates for each extent."""
    if not len(extents):
        return [np.zeros(count, np.int64)]
    return [
        packing.pack_word(columns[span.start : span.stop], extents[span.start : span.stop], count)
        for span in word_ranges(extents)
    ]


def unpack(words: Sequence[Word], extents: Sequence[int]) -> Word:
    """The coordinates in `words`, one row for each extent."""
    rows = np.empty((len(extents), len(words[0])), np.int64)
    for word, span in zip(words, word_ranges(extents), strict=True):
        packing.unpack_word(word, extents[span.start : span.stop], rows[span.start : span.stop])
    return rows


def index_dtype(largest: int) -> type[np.signedinteger[Any]]:
    return np.int32 if largest <= INT32_MAX else np.int64


def run_starts(words: Sequence[Word]) -> NDArray[np.bool_]:
    """Flags for the entries whose key differs from the one before."""
    starts = np.empty(len(words[0]), np.bool_)
    starts[:1] = True
    np.not_equal(words[0][1:], words[0][:-1], out=starts[1:])
    for word in words[1:]:
        starts[1:] |= word[1:] != word[:-1]
    return starts


def sort_words(words: Sequence[Word]) -> tuple[list[Word], Array | None]:
    """The words sorted stably and the order that does so, which is None if they were sorted."""
    result = sorting.sort_keys(words[0])
    if result is None:
        if len(words) == 1 or _ties_are_sorted(words):
            return list(words), None
        result = words[0], np.arange(len(words[0]), dtype=index_dtype(len(words[0])))
    ordered, order = [result[0]], result[1]
    for word in words[1:]:
        keys = take(np.asarray(word, np.int64), order)
        sorting.sort_runs(run_starts(ordered), keys, order)
        ordered.append(keys)
    return ordered, order


def _ties_are_sorted(words: Sequence[Word]) -> bool:
    tied = words[0][1:] == words[0][:-1]
    for word in words[1:]:
        if (tied & (word[1:] < word[:-1])).any():
            return False
        tied &= word[1:] == word[:-1]
    return True


def ranks(words: Sequence[Word], extents: Sequence[int]) -> tuple[list[Word], Array]:
    """The distinct keys in sorted order, and for each entry the number of its key."""
    count = len(words[0])
    if len(words) == 1 and count <= INT32_MAX:
        space = math.prod(extents)
        if space <= _BITMAP_BITS_PER_ENTRY * count + _BITMAP_FREE_BITS:
            keys, rank = sorting.rank_keys(words[0], space)
            return [keys], rank
        if merged := sorting.rank_two_runs(words[0]):
            return [merged[0]], merged[1]
    ordered, order = sort_words(words)
    starts = run_starts(ordered)
    distinct = [select(word, starts) for word in ordered]
    # Filled, or else the first scattered stretch would fault in all pages at once.
    numbers, last = full(count, 0, index_dtype(len(distinct[0]))), -1
    for part in stretches(count):
        rising = starts[part].cumsum(dtype=numbers.dtype)
        rising += last
        numbers[part if order is None else order[part]] = rising
        last = rising[-1]
    return distinct, numbers
