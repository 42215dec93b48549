"""How many images a FCIDUMP file's two-electron integrals have: by its header, and by its list."""

from typing import NamedTuple

import numpy as np

from fiberfuse.errors import FormatError
from fiberfuse.formats.files import integrals
from fiberfuse.formats.files.namelist import Namelist
from fiberfuse.formats.keys import Array, ranks
from fiberfuse.formats.stretches import stretches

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


class _Count(NamedTuple):
    """Of the listed integrals under one symmetry."""

    distinct: int  # classes of equivalent integrals
    images: int  # of all classes together


def check_listed(coords: Array, values: Array, among: Array, extent: int, assumed: int) -> None:
    """Refuse to add images to a list that spells out others of their kind, but leaves them out.

    Programs that rely on a symmetry do repeat integrals, so a repeat alone shows nothing.
    `among` has flags for the rows to look at.
    """
    if assumed < 4:
        return
    compared = among & integrals.above_noise(values)
    if not any(_has_a_pair_both_ways(x, compared, extent) for x in (coords[:2], coords[2:])):
        return
    orders = [n for n in (1, 2, 4, 8) if n <= assumed]
    totals, has_half_a_class = np.zeros((len(orders), 2), np.int64), False
    for rows in integrals.batches(coords):
        some = list(coords[:, rows[compared[rows]]])
        positions = integrals.positions_of(some, extent, integrals.EIGHTFOLD[:assumed])
        classes = {n: ranks([positions[:n].max(axis=0)], [extent] * 4)[1] for n in orders}
        totals += [_count(positions[:n], classes[n]) for n in orders]
        has_half_a_class |= assumed == 8 and _has_half_a_class(classes, positions)
    by = dict(zip(orders, map(_Count._make, totals.tolist()), strict=True))
    if by[1].images == by[2].images < by[assumed].images:
        shown = "lists (rs|pq) beside each (pq|rs), and both pq and qp"
    elif by[4].images == by[assumed].images:
        return
    elif by[2].images == by[4].images and by[4].distinct < by[2].distinct:
        shown = "lists (qp|sr) beside each (pq|rs)"
    elif by[1].distinct == by[4].distinct > by[8].distinct:
        shown = "lists (qp|rs) beside some (pq|rs), as if it were another integral"
    elif has_half_a_class:
        shown = "lists an integral under exactly the four images of complex orbitals"
    else:
        return
    raise FormatError(
        f"{shown}, so it seems to have less than {assumed}-fold symmetry, which would add "
        f"integrals to it; {ADVICE}"
    )


def _has_a_pair_both_ways(pairs: Array, among: Array, extent: int) -> bool:
    """Programs with real orbitals mostly write each pair pq in one order."""
    found = [np.empty(0, np.int64)]
    for part in stretches(len(among)):
        p, q = pairs[:, part].compress(among[part], axis=1)
        found += ranks([(p * np.int64(extent) + q)[p != q]], [extent, extent])[0]
    (keys,), _ = ranks([np.concatenate(found)], [extent, extent])
    return bool(np.isin(keys % extent * extent + keys // extent, keys, assume_unique=True).any())


def _count(positions: Array, classes: Array) -> _Count:
    """`classes` has the number of each row's class."""
    members = positions[:, _one_row_each(classes)]
    return _Count(members.shape[1], sum(int(x.sum()) for x in integrals.first_occurrences(members)))


def _one_row_each(classes: Array) -> Array:
    rows = np.empty(classes.max(initial=-1) + 1, np.intp)
    rows[classes] = np.arange(len(classes))
    return rows


def _has_half_a_class(classes: dict[int, Array], positions: Array) -> bool:
    """Whether the images listed of some integral with eight are one whole class of four."""
    rows = _one_row_each(classes[1])
    of_four, of_eight = (np.bincount(classes[n][rows])[classes[n][rows]] for n in (4, 8))
    halves = positions[:, rows[(of_four == 4) & (of_eight == 4)]]
    return bool(integrals.first_occurrences(halves)[-1].any())
