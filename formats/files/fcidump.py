"""FCIDUMP: the one- and two-electron integrals of a quantum chemistry program."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fiberfuse.errors import FormatError, OptionError
from fiberfuse.formats.files import integrals, symmetries
from fiberfuse.formats.files.namelist import Namelist
from fiberfuse.formats.files.paths import PathLike, blaming, checked_path
from fiberfuse.formats.files.records import read_records
from fiberfuse.formats.files.spins import number_by_spin
from fiberfuse.formats.files.table import Line, Table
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
    nelec: int | None
    ms2: int
    core_energy: float
    h1: SparseTensor
    eri: SparseTensor
    unrestricted: bool
    orbsym: tuple[int, ...]  # as the file lists them
    orbital_energies: Array | None  # NaN for an orbital that the file leaves out


def read_fcidump(
    path: PathLike, *, permutations: int | None = None, packed: bool = False
) -> Fcidump:
    """Read a restricted or unrestricted FCIDUMP file, perhaps compressed, and expand its symmetry.

    `permutations` says how many images each two-electron integral has, whatever the header says:
    8 for real orbitals, 4 for complex ones, 2 if only (pq|rs) = (rs|pq), and 1 if all are listed.
    With `packed`, `eri` stores one of them, in blocks by the file's labels.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "FCIDUMP")
    ...     _ = path.write_text("&FCI NORB=2, NELEC=2 /\\n0.25 2 1 2 1\\n-1.5 1 1 0 0\\n")
    ...     read_fcidump(path).eri.nnz, read_fcidump(path, permutations=4).eri.nnz
    (4, 2)
    """
    name = checked_path(path)
    if permutations is not None:
        if isinstance(permutations, bool) or permutations not in (1, 2, 4, 8):
            raise OptionError(f"permutations must be 1, 2, 4 or 8, not {permutations!r}")
        permutations = int(permutations)
    with blaming(name):
        return _read(name, permutations, packed)


def _read(path: str, permutations: int | None, packed: bool) -> Fcidump:
    header = Namelist(path)
    norb = header.integer("NORB")
    nelec = header.integer("NELEC") if "NELEC" in header else None
    if not 1 <= norb <= MAX_ORBITALS:
        raise FormatError(f"has NORB={norb}, which must be from 1 to the limit of {MAX_ORBITALS:,}")
    if nelec is not None and nelec < 0:
        raise FormatError(f"has NELEC={nelec}, which cannot be negative")
    orbsym = header.integers("ORBSYM", 2 * norb)
    table, indices, values = read_records(path, header.last_line)
    norb, unrestricted = number_by_spin(indices, norb, header, table)
    extent = 2 * norb if unrestricted else norb
    constants, energies, one_electron = _rows_with_few_indices(indices)
    if not len(constants) and not len(one_electron):
        raise FormatError("has no one-electron integrals and no core energy; it may be cut short")
    indices -= 1

    orbital_energies = None
    if len(energies):
        orbital_energies = np.full(extent, np.nan)
        orbital_energies[indices[0, energies]] = values[energies].real
    core_energy = _core_energy(constants, values, table, header.real("CORE"))
    h1 = _Listed(
        indices[:2, one_electron], values[one_electron], extent, table, lambda: one_electron
    ).h1(header, permutations)
    # These may be very many, and so are not copied.
    has_four = indices[3] >= 0
    two_electron = integrals.compacted(indices, values, has_four)
    labels = _labels(orbsym, norb, extent, header.flag("UHF")) if packed else None
    eri = _Listed(*two_electron, extent, table, lambda: np.flatnonzero(has_four)).eri(
        header, permutations, unrestricted, labels
    )
    return Fcidump(
        norb=norb,
        nelec=nelec,
        ms2=header.integer("MS2", 0),
        core_energy=core_energy,
        h1=h1,
        eri=eri,
        unrestricted=unrestricted,
        orbsym=orbsym,
        orbital_energies=orbital_energies,
    )


def _rows_with_few_indices(indices: Array) -> list[Array]:
    """Those with none, one and two."""
    rows = np.flatnonzero(indices[3] == 0)
    given = (indices[:, rows] > 0).sum(axis=0)
    return [rows[given == count] for count in range(3)]


def _labels(orbsym: tuple[int, ...], norb: int, extent: int, interleaved: bool) -> Array:
    """Equal for orbitals of one irrep and spin, however the irreps are numbered."""
    irreps = np.zeros(extent, np.int64)
    if len(orbsym) in (norb, extent):
        irreps = np.resize(np.unique(orbsym, return_inverse=True)[1], extent)
        if interleaved and len(orbsym) == 2 * norb:
            irreps = irreps.reshape(norb, 2).T.ravel()
    return 2 * irreps + (np.arange(extent) >= norb)


class _Listed(NamedTuple):
    """Some of the table's `rows`, with indices from 0. Expanding them overwrites the arrays."""

    coords: Array
    values: Array
    extent: int
    table: Table
    rows: Callable[[], Array]

    def line_of(self, number: int) -> Line:
        return self.table.line_of(self.rows()[number])

    def h1(self, header: Namelist, permutations: int | None) -> SparseTensor:
        p, q = self.coords
        both_triangles = (p < q).any() and (p > q).any()
        general = header.flag("ITGENERAL") or header.flag("ST")
        images: Sequence[integrals.Image] = integrals.HERMITIAN
        advice = (
            "if h1 is not Hermitian, say ITGENERAL=1 in the header, or pass permutations=2 or 1"
        )
        if general or (permutations in (1, 2) and both_triangles):
            images, advice = integrals.GENERAL_MATRIX, "list each once"
        return integrals.expanded(*self._distinct(images, advice), self.extent, images)

    def eri(
        self, header: Namelist, permutations: int | None, unrestricted: bool, labels: Array | None
    ) -> SparseTensor:
        """Packed, if there are `labels`."""
        coords, values, listed = self.coords, self.values, self
        is_complex = values.dtype.kind == "c"
        # No file lists both (aa|bb) and (bb|aa), whatever else it spells out.
        first_beta = self.extent // 2 if unrestricted else self.extent
        mixed = (coords[0] < first_beta) != (coords[2] < first_beta)
        if permutations is None:
            permutations = symmetries.stated(header, is_complex)
            symmetries.check_listed(coords, values, ~mixed, self.extent, permutations)
        elif permutations == 8 and is_complex and values.imag.any():
            raise self.line_of(int((values.imag != 0).argmax())).error(
                "permutations=8 is for real integrals, and complex ones have at most 4"
            )
        if permutations == 1:
            mixed &= coords[0] < first_beta
            listed = self._replace(
                coords=np.concatenate([coords, coords[:, mixed][[2, 3, 0, 1]]], axis=1),
                values=np.concatenate([values, values[mixed]]),
                rows=lambda: np.concatenate([self.rows(), self.rows()[mixed]]),
            )
        advice = symmetries.ADVICE if permutations > 1 else "list each once"
        images = integrals.EIGHTFOLD[:permutations]
        coords, values = listed._distinct(images, advice)
        if labels is None or permutations == 1:
            return integrals.expanded(coords, values, self.extent, images)
        return integrals.packed(coords, values, labels, images)

    def _distinct(self, symmetry: Sequence[integrals.Image], advice: str) -> tuple[Array, Array]:
        coords, values = self.coords, self.values
        kept = integrals.distinct_rows(coords, values, self.extent, symmetry, self.line_of, advice)
        return integrals.compacted(coords, values, kept)


def _core_energy(constants: Array, values: Array, table: Table, stated: float) -> float:
    """Lines that only separate blocks have the value 0."""
    rows = constants[values[constants] != 0]
    if not len(rows):
        return stated
    # The header and the lines may be written with different numbers of digits.
    if stated and not np.isclose(stated, values[rows[0]].real, 1e-7, 1e-7):
        raise table.line_of(rows[0]).error(f"the header gives another core energy, {stated}")
    others = rows[1:][values[rows[1:]] != values[rows[0]]]
    if len(others):
        first = table.line_of(rows[0]).number
        raise table.line_of(others[0]).error(f"line {first} gives the core energy another value")
    return float(values[rows[0]].real)
