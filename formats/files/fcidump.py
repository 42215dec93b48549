"""FCIDUMP: the one- and two-electron integrals of a quantum chemistry program."""

from dataclasses import dataclass

import numpy as np

from fiberfuse.errors import FormatError
from fiberfuse.formats.files import entries, integrals
from fiberfuse.formats.files.namelist import Namelist
from fiberfuse.formats.files.paths import PathLike, blaming, checked_path
from fiberfuse.formats.files.spins import number_by_spin
from fiberfuse.formats.files.table import Table, read_head
from fiberfuse.formats.keys import Array
from fiberfuse.formats.tensor import SparseTensor

MAX_ORBITALS = 27_000  # so that four indices of spin orbitals fit in 63 bits


@dataclass(frozen=True, eq=False, kw_only=True)
class Fcidump:
    """The Hamiltonian in a FCIDUMP file. `eri[p, q, r, s]` is (pq|rs), in chemists' notation.

    `norb` counts spatial orbitals. If the file is `unrestricted`, then `h1`, `eri` and
    `orbital_energies` run over 2 * norb spin orbitals: all alpha, then all beta.
    """

    norb: int
    nelec: int
    ms2: int
    core_energy: float
    h1: SparseTensor
    eri: SparseTensor
    unrestricted: bool
    orbsym: tuple[int, ...]  # as the file lists them
    orbital_energies: Array | None  # NaN for an orbital that the file leaves out


def read_fcidump(path: PathLike) -> Fcidump:
    """Read a restricted or unrestricted FCIDUMP file, plain or `.gz`, and expand its symmetry."""
    name = checked_path(path)
    with blaming(name):
        return _read(name)


def _read(path: str) -> Fcidump:
    header = Namelist(path)
    norb, nelec = header.integer("NORB"), header.integer("NELEC")
    if not 1 <= norb <= MAX_ORBITALS or nelec < 0:
        raise FormatError(
            f"has NORB={norb} and NELEC={nelec}; NORB must be from 1 to the limit of "
            f"{MAX_ORBITALS:,}, and NELEC cannot be negative"
        )
    orbsym = header.integers("ORBSYM", 2 * norb)
    table, indices, values = _listed(path, header.last_line)
    norb, unrestricted = number_by_spin(indices, norb, header, table)
    extent = 2 * norb if unrestricted else norb
    given = np.count_nonzero(indices, axis=0)
    constants, energies, one_electron, two_electron = (
        np.flatnonzero(given == n) for n in (0, 1, 2, 4)
    )
    if not len(constants) and not len(one_electron):
        raise FormatError("has no one-electron integrals and no core energy; it may be cut short")
    indices -= 1

    h1 = integrals.expanded(
        list(indices[:2, one_electron]),
        values[one_electron],
        extent,
        integrals.GENERAL_MATRIX if header.flag("ITGENERAL") else integrals.HERMITIAN,
        lambda row: table.line_of(one_electron[row]),
    )
    symmetry = _symmetry(header, values)
    coords = indices[:, two_electron]
    if unrestricted and symmetry == integrals.GENERAL:
        # Even a file that lists every permutation has no block for (bb|aa).
        mixed = (coords[0] < norb) & (coords[2] >= norb)
        coords = np.concatenate([coords, coords[:, mixed][[2, 3, 0, 1]]], axis=1)
        two_electron = np.concatenate([two_electron, two_electron[mixed]])
    eri = integrals.expanded(
        list(coords),
        values[two_electron],
        extent,
        symmetry,
        lambda row: table.line_of(two_electron[row]),
    )
    orbital_energies = None
    if len(energies):
        orbital_energies = np.full(extent, np.nan)
        orbital_energies[indices[0, energies]] = values[energies].real
    return Fcidump(
        norb=norb,
        nelec=nelec,
        ms2=header.integer("MS2", 0),
        core_energy=_core_energy(constants, values, table),
        h1=h1,
        eri=eri,
        unrestricted=unrestricted,
        orbsym=orbsym,
        orbital_energies=orbital_energies,
    )


def _listed(path: str, after: int) -> tuple[Table, Array, Array]:
    """The table, its four rows of indices, and its values."""
    first, _ = read_head(path, 1, after)
    dtype = entries.COMPLEX if first and len(first[0].fields) == 6 else entries.REAL
    table = Table(path, after, entries.value_fields(dtype) + [entries.INDEX] * 4)
    indices = np.stack(table.columns[-4:])
    given = indices > 0
    table.refuse(
        (indices < 0).any(axis=0) | (given[1:] > given[:-1]).any(axis=0) | (given[2] != given[3]),
        "indices count from 1 and must have the form i j k l, i j 0 0, i 0 0 0 or 0 0 0 0",
    )
    return table, indices, entries.values_in(table, slice(-4), dtype)


def _symmetry(header: Namelist, values: Array) -> tuple[integrals.Image, ...]:
    if header.flag("IGENERAL"):
        return integrals.GENERAL
    # Spinors and eigenfunctions of Lz are complex orbitals even where their integrals are real.
    if (
        values.dtype.kind == "c"
        or header.flag("TREL")
        or any(header.integers("SYMLZ", MAX_ORBITALS))
    ):
        return integrals.FOURFOLD
    return integrals.EIGHTFOLD


def _core_energy(constants: Array, values: Array, table: Table) -> float:
    """Lines that only separate blocks have the value 0."""
    rows = constants[values[constants] != 0]
    if not len(rows):
        return 0.0
    others = rows[1:][values[rows[1:]] != values[rows[0]]]
    if len(others):
        first = table.line_of(rows[0]).number
        raise table.line_of(others[0]).error(f"line {first} gives the core energy another value")
    return float(values[rows[0]].real)
