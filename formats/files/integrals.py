"""From the integrals that a file lists to a tensor with all their symmetric images."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fiberfuse.formats.assembly import assemble_words
from fiberfuse.formats.files.table import Line
from fiberfuse.formats.keys import Array, pack, run_starts, sort_words
from fiberfuse.formats.layouts import natural_layout
from fiberfuse.formats.stretches import concatenate
from fiberfuse.formats.tensor import SparseTensor, wrap

# Repeats differ by rounding, also in files with six decimals. More means another symmetry.
_TOLERANCE = 1e-5


class Image(NamedTuple):
    modes: tuple[int, ...]
    conjugate: bool = False


GENERAL_MATRIX = (Image((0, 1)),)
HERMITIAN = (*GENERAL_MATRIX, Image((1, 0), True))
_TWOFOLD = (Image((0, 1, 2, 3)), Image((2, 3, 0, 1)))
_FOURFOLD = (*_TWOFOLD, Image((1, 0, 3, 2), True), Image((3, 2, 1, 0), True))
# The first 1, 2 and 4 of these are the smaller symmetries of two-electron integrals.
EIGHTFOLD = (*_FOURFOLD, *(Image((q, p, r, s)) for (p, q, r, s), _ in _FOURFOLD))


def positions_of(coords: Sequence[Array], extent: int, symmetry: Sequence[Image]) -> Array:
    """A row for each image. `extent ** len(coords)` must fit in 63 bits."""
    shape, count = (extent,) * len(coords), len(coords[0])
    rows = [pack([coords[mode] for mode in image.modes], shape, count)[0] for image in symmetry]
    return concatenate(rows).reshape(len(symmetry), count)


def first_occurrences(positions: Array) -> list[Array]:
    """With equal indices, as in (ii|kl), several images are one position."""
    return [(positions[n] != positions[:n]).all(axis=0) for n in range(len(positions))]


def expanded(
    coords: Sequence[Array],
    values: Array,
    extent: int,
    symmetry: Sequence[Image],
    line_of: Callable[[int], Line],
    advice: str,
) -> SparseTensor:
    """Assign each value to all its images. Of equivalent integrals, the last one counts."""
    shape = (extent,) * len(coords)
    positions = positions_of(coords, extent, symmetry)
    conjugate = np.array([image.conjugate for image in symmetry])
    kept = _last_of_each_class(positions, values, conjugate, line_of, advice)
    kept = kept[values[kept] != 0]
    positions, values = positions[:, kept], values[kept]
    is_new = first_occurrences(positions)
    words = concatenate([row[new] for row, new in zip(positions, is_new, strict=True)])
    images = [
        values[new].conj() if image.conjugate else values[new]
        for image, new in zip(symmetry, is_new, strict=True)
    ]
    return wrap(*assemble_words(shape, natural_layout(len(shape)), [words], concatenate(images)))


def _last_of_each_class(
    positions: Array, values: Array, conjugate: Array, line_of: Callable[[int], Line], advice: str
) -> Array:
    """Integrals are equivalent if their largest positions are equal."""
    largest, order = sort_words([positions.max(axis=0)])
    if order is None:
        order = np.arange(len(values))
    repeated = np.flatnonzero(~run_starts(largest)[1:])
    pairs = order[repeated], order[repeated + 1]
    earlier, later = (
        np.where(conjugate[positions[:, rows].argmax(axis=0)], values[rows].conj(), values[rows])
        for rows in pairs
    )
    differ = ~np.isclose(earlier, later, _TOLERANCE, _TOLERANCE)
    if differ.any():
        first, second = (line_of(int(rows[differ.argmax()])) for rows in pairs)
        raise second.error(
            f"line {first.number} gives an equivalent integral another value; {advice}"
        )
    return np.delete(order, repeated)
