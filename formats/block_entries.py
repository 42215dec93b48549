"""Between blocks and entries: the one passage for all that blocks do not suffice for."""

from fiberfuse.formats.block_pattern import BlockPattern
from fiberfuse.formats.keys import Array, sort_words
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.stretches import arange


def entry_pattern(blocks: BlockPattern) -> tuple[Pattern, Array]:
    """The same entries as compressed levels in natural order, and where each one's value lies."""
    modes = range(blocks.ndim)
    words, order = sort_words(blocks.words(modes))
    pattern = Pattern.from_sorted_words(blocks.shape, modes, words, [False] * blocks.ndim)
    return pattern, arange(blocks.nnz) if order is None else order
