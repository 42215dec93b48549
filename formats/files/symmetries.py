"""How many images a FCIDUMP file's two-electron integrals have: by its header, and by its list."""

from typing import NamedTuple

import numpy as np

from fiberfuse.errors import FormatError
from fiberfuse.formats.files import integrals
from fiberfuse.formats.files.namelist import Namelist
from fiberfuse.formats.keys import Array, ranks

ADVICE = (
    "pass permutations=4 for complex orbitals, such as plane waves, 2 if only (pq|rs) = (rs|pq), "
    "1 if every integral is listed, or 8 for real orbitals"
)
_MOST_LABELS = 2**16  # more than there can be spin orbitals


def stated(header: Namelist, is_complex: bool) -> int:
    if header.flag("IGENERAL"):
        return 1
    # A similarity transform is not Hermitian.
    if header.flag("ST") or _has_dices_flag(header):
        return 2
    # Spinors, eigenfunctions of Lz and Bloch functions are complex even where integrals are real.
    if (
        is_complex
        or header.flag("TREL")
        or any(header.integers("SYMLZ", _MOST_LABELS))
        or max(header.integers("NPROP", 3), default=0) > 1
    ):
        return 4
    return 8


def _has_dices_flag(header: Namelist) -> bool:
    """block2's key of the same name has a momentum for each orbital, and implies nothing."""
    if "KSYM" not in header:
        return False
    words = header.words("KSYM")
    if len(words) == 1 and "*" not in words[0] and header.integer("NORB") > 1:
        return header.flag("KSYM")
    return not words


class _Classes(NamedTuple):
    """The listed integrals under one symmetry."""

    of_row: Array  # the number of each row's class of equivalent integrals
    distinct: int
    images: int  # of all classes together


def check_listed(coords: Array, values: Array, extent: int, assumed: int) -> None:
    """Refuse to add images to a list that spells out others of their kind, but leaves them out.

    Programs that rely on a symmetry do repeat integrals, so a repeat alone shows nothing.
    """
    if assumed < 4:
        return
    sizes = abs(values)
    coords = coords[:, sizes > integrals.noise_among(sizes)]
    if not any(_has_a_pair_both_ways(p, q, extent) for p, q in (coords[:2], coords[2:])):
        return
    positions = integrals.positions_of(list(coords), extent, integrals.EIGHTFOLD[:assumed])
    by = {n: _classes(positions[:n], extent) for n in (1, 2, 4, 8) if n <= assumed}
    if by[1].images == by[2].images < by[assumed].images:
        shown = "lists (rs|pq) beside each (pq|rs), and both pq and qp"
    elif by[4].images == by[assumed].images:
        return
    elif by[2].images == by[4].images and by[4].distinct < by[2].distinct:
        shown = "lists (qp|sr) beside each (pq|rs)"
    elif by[1].distinct == by[4].distinct > by[8].distinct:
        shown = "lists (qp|rs) beside some (pq|rs), as if it were another integral"
    elif _has_half_a_class(by, positions):
        shown = "lists an integral under exactly the four images of complex orbitals"
    else:
        return
    raise FormatError(
        f"{shown}, so it seems to have less than {assumed}-fold symmetry, which would add "
        f"integrals to it; {ADVICE}"
    )


def _has_a_pair_both_ways(p: Array, q: Array, extent: int) -> bool:
    """Programs with real orbitals mostly write each pair pq in one order."""
    rising, falling = p < q, p > q
    if not (rising.any() and falling.any()):
        return False
    (pairs,), _ = ranks([(p * np.int64(extent) + q)[rising]], [extent, extent])
    (others,), _ = ranks([(q * np.int64(extent) + p)[falling]], [extent, extent])
    return bool(np.isin(pairs, others, assume_unique=True).any())


def _classes(positions: Array, extent: int) -> _Classes:
    (distinct,), of_row = ranks([positions.max(axis=0)], [extent] * 4)
    members = positions[:, _one_row_each(of_row, len(distinct))]
    images = sum(int(new.sum()) for new in integrals.first_occurrences(members))
    return _Classes(of_row, len(distinct), images)


def _one_row_each(of_row: Array, count: int) -> Array:
    rows = np.empty(count, np.intp)
    rows[of_row] = np.arange(len(of_row))
    return rows


def _has_half_a_class(by: dict[int, _Classes], positions: Array) -> bool:
    """Whether the images listed of some integral with eight are one whole class of four."""
    rows = _one_row_each(by[1].of_row, by[1].distinct)
    of_four, of_eight = (np.bincount(by[n].of_row[rows])[by[n].of_row[rows]] for n in (4, 8))
    halves = positions[:, rows[(of_four == 4) & (of_eight == 4)]]
    return bool(integrals.first_occurrences(halves)[-1].any())
