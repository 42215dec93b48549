"""From the integrals that a file lists to a tensor with all their symmetric images."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fiberfuse.formats.assembly import assemble_words
from fiberfuse.formats.files.table import Line
from fiberfuse.formats.keys import Array, pack, run_starts, sort_words
from fiberfuse.formats.layouts import natural_layout
from fiberfuse.formats.packed_blocks import PackedBlocks
from fiberfuse.formats.packed_layouts import covering, from_orbits
from fiberfuse.formats.packed_moves import scattered
from fiberfuse.formats.sectors import Sectors
from fiberfuse.formats.stretches import STRETCH, concatenate, select_in_place, stretches, take
from fiberfuse.formats.symmetry import generated
from fiberfuse.formats.tensor import SparseTensor, wrap

# Repeats differ by rounding, also in files with six decimals. More means another symmetry.
_TOLERANCE = 1e-5
# Of the largest value. A writer's threshold may keep some images of such noise and drop others.
_NOISE = 1e-10
_MOST_CELLS_PER_INTEGRAL = 16  # a point group that the labels do not show leaves one in eight
_FREE_CELLS = 2**16
_MOST_BATCHES = 31  # a prime, which divides the sums of indices evenly whatever the point group


class Image(NamedTuple):
    modes: tuple[int, ...]
    conjugate: bool = False


GENERAL_MATRIX = (Image((0, 1)),)
HERMITIAN = (*GENERAL_MATRIX, Image((1, 0), True))
_TWOFOLD = (Image((0, 1, 2, 3)), Image((2, 3, 0, 1)))
_FOURFOLD = (*_TWOFOLD, Image((1, 0, 3, 2), True), Image((3, 2, 1, 0), True))
# The first 1, 2 and 4 of these are the smaller symmetries of two-electron integrals.
EIGHTFOLD = (*_FOURFOLD, *(Image((q, p, r, s)) for (p, q, r, s), _ in _FOURFOLD))


def above_noise(values: Array) -> Array:
    """Flags, which a NaN has too."""
    sizes = (abs(values[part]) for part in stretches(len(values)))
    noise = _NOISE * max([x.max(initial=0, where=np.isfinite(x)) for x in sizes], default=0)
    flags = np.empty(len(values), bool)
    for part in stretches(len(values)):
        flags[part] = ~(abs(values[part]) <= noise)
    return flags


def batches(coords: Array) -> Iterator[Array]:
    """All rows, a small share at a time. Equivalent integrals come together, in their order."""
    count = min(coords.shape[1] // STRETCH + 1, _MOST_BATCHES)
    numbers = np.empty(coords.shape[1], np.uint8)
    for part in stretches(len(numbers)):
        numbers[part] = coords[:, part].sum(axis=0) % count
    return (np.flatnonzero(numbers == number) for number in range(count))


def positions_of(coords: Sequence[Array], extent: int, symmetry: Sequence[Image]) -> Array:
    """A row for each image. `extent ** len(coords)` must fit in 63 bits."""
    shape, count = (extent,) * len(coords), len(coords[0])
    rows = [pack([coords[mode] for mode in image.modes], shape, count)[0] for image in symmetry]
    return concatenate(rows).reshape(len(symmetry), count)


def first_occurrences(positions: Array) -> list[Array]:
    """With equal indices, as in (ii|kl), several images are one position."""
    return [(positions[n] != positions[:n]).all(axis=0) for n in range(len(positions))]


def distinct_rows(
    coords: Array,
    values: Array,
    extent: int,
    symmetry: Sequence[Image],
    line_of: Callable[[int], Line],
    advice: str,
) -> Array:
    """Flags for those that are not 0. Of equivalent integrals, only the last has one."""
    kept: Array = values != 0
    conjugate = np.array([image.conjugate for image in symmetry])
    for rows in batches(coords):
        largest, seen = np.empty(len(rows), np.int64), take(values, rows)
        for part in stretches(len(rows)):
            positions = positions_of(list(coords[:, rows[part]]), extent, symmetry)
            largest[part] = positions.max(axis=0)
            if values.dtype.kind == "c":
                np.conj(seen[part], out=seen[part], where=conjugate[positions.argmax(axis=0)])
        ordered, order = sort_words([largest])
        repeated = np.flatnonzero(~run_starts(ordered)[1:])
        earlier, later = (x if order is None else order[x] for x in (repeated, repeated + 1))
        differ = ~np.isclose(seen[earlier], seen[later], _TOLERANCE, _TOLERANCE)
        if differ.any():
            first, second = (line_of(int(rows[x[differ.argmax()]])) for x in (earlier, later))
            raise second.error(
                f"line {first.number} gives an equivalent integral another value; {advice}"
            )
        kept[rows[earlier]] = False
    return kept


def compacted(coords: Array, values: Array, kept: Array) -> tuple[Array, Array]:
    """Those that have a flag, written over the start of the arrays."""
    values = select_in_place(values, kept)
    for row in coords:
        select_in_place(row, kept)
    return coords[:, : len(values)], values


def expanded(coords: Array, values: Array, extent: int, symmetry: Sequence[Image]) -> SparseTensor:
    """Assign each of some distinct integrals to all its images."""
    shape, positions = (extent,) * len(coords), positions_of(list(coords), extent, symmetry)
    is_new = first_occurrences(positions)
    words = concatenate([row[new] for row, new in zip(positions, is_new, strict=True)])
    images = [
        values[new].conj() if image.conjugate else values[new]
        for image, new in zip(symmetry, is_new, strict=True)
    ]
    return wrap(*assemble_words(shape, natural_layout(len(shape)), [words], concatenate(images)))


def packed(coords: Array, values: Array, labels: Array, images: Sequence[Image]) -> SparseTensor:
    """As `expanded`, under the images that conjugate nothing, and in blocks by the labels.

    A block of nothing but rounding noise is left out. Blocks that are nearly empty give way to CSF.
    """
    shape, layout = (len(labels),) * 4, natural_layout(4)
    if values.dtype.kind == "c" and len(images) > len(_TWOFOLD):
        # Beside its conjugate image, an integral that is its own must not stand twice.
        own, other = (positions_of(list(coords), len(labels), x) for x in (_TWOFOLD, images[2:4]))
        is_new = own.max(axis=0) != other.max(axis=0)
        coords = np.concatenate([coords, coords[[1, 0, 3, 2]][:, is_new]], axis=1)
        values, images = np.concatenate([values, values[is_new].conj()]), _TWOFOLD
    symmetry = generated(4, tuple([(image.modes, 1) for image in images]))
    sectors = [Sectors.of_labels(labels)] * 4
    whole = covering(sectors, layout.mode_order, symmetry, coords, above_noise(values))
    if whole.nnz > _MOST_CELLS_PER_INTEGRAL * symmetry.order * len(values) + _FREE_CELLS:
        return wrap(*from_orbits(shape, layout, symmetry, coords, values))
    pattern = PackedBlocks(whole, symmetry)
    return wrap(pattern, scattered(pattern, coords, values))
