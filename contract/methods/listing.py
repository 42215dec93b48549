"""Products so small that making every candidate step is quicker than estimating it."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from fiberfuse.expression.program import Indices, Shape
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
    for pattern, _ in factors:
        if pattern.nnz > MOST_ENTRIES or pattern.nnz == math.prod(pattern.shape):
            return None
    bits = _key_bits(tuple([(pattern.shape, indices) for pattern, indices in factors]), output)
    if bits is None:
        return None
    keys = [pattern.keys(own) for (pattern, _), own in zip(factors, bits.weights, strict=False)]
    product = Product(keys, bits.masks[:-1], bits.masks[-1])
    found = product.search()
    if found is None or not len(found):
        return None
    if onto is not None:
        return Listing([*map(ListedStep._make, product.steps(onto.keys(bits.weights[-1])))], onto)
    words, shape, modes = sort_words([found])[0], bits.shape, tuple(range(len(output)))
    levels = (DENSE,) * len(shape)
    if len(found) < math.prod(shape):
        radices = [1 << (extent - 1).bit_length() for extent in shape]
        levels = Pattern.from_sorted_words(radices, modes, words, [False] * len(shape)).levels
    steps = [*map(ListedStep._make, product.steps(words[0]))]
    return Listing(steps, Pattern(shape, modes, levels, len(found)))


class _KeyBits(NamedTuple):
    """Each index has its own bits in a key. The result, of `shape`, follows the factors."""

    weights: list[list[int]]
    masks: list[int]
    shape: Shape


@lru_cache(maxsize=256)
def _key_bits(factors: tuple[tuple[Shape, Indices], ...], output: Indices) -> _KeyBits | None:
    extents = dict.fromkeys(reversed(output), 0)  # lowest, so that a result's key is its word
    shared = set(output)
    for shape, indices in factors:
        if len(set(indices)) < len(indices):
            return None
        shared.update(extents.keys() & indices)
        extents.update(zip(indices, shape, strict=True))
    weights, masks, bits = {}, {}, 0
    for index, extent in extents.items():
        width = (extent - 1).bit_length()
        weights[index], masks[index] = 1 << bits, ((1 << width) - 1) << bits
        bits += width
    if bits > _KEY_BITS or len(shared) < len(extents):
        return None
    tensors = [*[indices for _, indices in factors], output]
    return _KeyBits(
        [[weights[index] for index in indices] for indices in tensors],
        [sum([masks[index] for index in indices]) for indices in tensors],
        tuple([extents[index] for index in output]),
    )
