"""Products so small that making every candidate step is quicker than estimating it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from fiberfuse.formats.keys import Array, sort_words
from fiberfuse.formats.pattern import DENSE, Pattern
from fiberfuse.kernels.index.listing import MOST_ENTRIES, MOST_FACTORS, Product

_KEY_BITS = 62  # that two keys may have, so that their sum fits an int64


class ListedStep(NamedTuple):
    """out[places[n]] += left[lefts[n]] * right[rights[n]], into `size` zeros.

    The factors are numbered first, and each step's result takes the next number.
    """

    left: int
    right: int
    size: int
    places: Array
    lefts: Array
    rights: Array


class Listing(NamedTuple):
    """The tree with the fewest multiplies, and the pattern of its result."""

    steps: list[ListedStep]
    pattern: Pattern

    @property
    def pairs(self) -> tuple[tuple[int, int], ...]:
        return tuple([(step.left, step.right) for step in self.steps])


def listed_product(
    factors: Sequence[tuple[Pattern, tuple[str, ...]]],
    output: tuple[str, ...],
    onto: Pattern | None = None,
) -> Listing | None:
    """None if the product is too large or empty, or has a factor that is better treated first:
    one without gaps, with a diagonal, or with a sum of its own."""
    if not 2 <= len(factors) <= MOST_FACTORS or (onto and not 0 < onto.nnz <= MOST_ENTRIES):
        return None
    extents = dict.fromkeys(reversed(output), 0)  # lowest, so that a result's key is its word
    shared = set(output)
    for pattern, indices in factors:
        if pattern.nnz > MOST_ENTRIES or pattern.nnz == math.prod(pattern.shape):
            return None
        if len(set(indices)) < len(indices):
            return None
        shared.update(extents.keys() & indices)
        extents.update(zip(indices, pattern.shape, strict=True))
    weights, masks, bits = {}, {}, 0
    for index, extent in extents.items():
        width = (extent - 1).bit_length()
        weights[index], masks[index] = 1 << bits, ((1 << width) - 1) << bits
        bits += width
    if bits > _KEY_BITS or len(shared) < len(extents):
        return None
    product = Product(
        [pattern.keys([weights[index] for index in indices]) for pattern, indices in factors],
        [sum([masks[index] for index in indices]) for _, indices in factors],
        sum([masks[index] for index in output]),
    )
    keys = product.search()
    if keys is None or not len(keys):
        return None
    if onto is not None:
        wanted = product.steps(onto.keys([weights[index] for index in output]))
        return Listing([ListedStep(*step) for step in wanted], onto)
    words = sort_words([keys])[0]
    steps = [ListedStep(*step) for step in product.steps(words[0])]
    shape, modes = tuple([extents[index] for index in output]), tuple(range(len(output)))
    levels = (DENSE,) * len(shape)
    if len(keys) < math.prod(shape):
        radices = [masks[index] // weights[index] + 1 for index in output]
        levels = Pattern.from_sorted_words(radices, modes, words, [False] * len(shape)).levels
    return Listing(steps, Pattern(shape, modes, levels, len(keys)))
