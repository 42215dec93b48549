"""Writing a Hamiltonian as a FCIDUMP file."""

from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from fiberfuse.errors import OptionError, ShapeError
from fiberfuse.formats.files import entries
from fiberfuse.formats.files.fcidump import MAX_ORBITALS
from fiberfuse.formats.files.paths import PathLike, checked_path, replacing
from fiberfuse.formats.interop import as_operand
from fiberfuse.formats.keys import Array
from fiberfuse.formats.limits import integers
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.formats.values import numeric_array

# Of the largest value: integral transforms leave images this far apart.
_ROUNDING = 1e-10
# PySCF ignores the keys that it does not know, but refuses a header of more lines than this.
_PYSCF_HEADER_LINES = 10


def write_fcidump(
    path: PathLike,
    h1: object,
    eri: object,
    nelec: int,
    *,
    ms2: int | None = None,
    core_energy: float = 0.0,
    orbsym: Sequence[int] | None = None,
    orbital_energies: ArrayLike | None = None,
    unrestricted: bool = False,
) -> None:
    """Write integrals, sparse or dense, with the meanings that `read_fcidump` gives them.

    Real integrals with eightfold symmetry are listed once each. All others are listed in full,
    under a header that says so. `ms2` is by default the least that `nelec` allows.

    >>> import tempfile
    >>> from fiberfuse import read_fcidump
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_fcidump(f"{folder}/FCIDUMP", [[-1.25]], [[[[0.5]]]], nelec=2, core_energy=0.75)
    ...     dump = read_fcidump(f"{folder}/FCIDUMP")
    >>> dump.core_energy + 2 * float(dump.h1[0, 0]) + float(dump.eri[0, 0, 0, 0])
    -1.25
    """
    name = checked_path(path)
    one, two = _Integrals(h1, "h1"), _Integrals(eri, "eri")
    extent = _checked_extent(one.tensor.shape, two.tensor.shape, unrestricted)
    norb = extent // 2 if unrestricted else extent
    keys = _keys(norb, nelec, ms2, orbsym)
    constant = _reals(core_energy, "core_energy", ())
    energies = np.empty(0)
    if orbital_energies is not None:
        energies = _reals(orbital_energies, "orbital_energies", (extent,))
    if unrestricted:
        _check_spins(one, two, norb)
        keys.append("IUHF=1")
    is_complex = one.is_complex or two.is_complex
    if is_complex or not (two.equals((1, 0, 2, 3)) and two.equals((2, 3, 0, 1))):
        keys.append("IGENERAL=1")
    else:
        two.keep_one_image()
    if one.is_complex or not one.equals((1, 0)):
        keys.append("ITGENERAL=1")
    else:
        one.keep_one_image()

    with replacing(name) as stream:
        stream.write(_header(keys).encode())
        records = _Records(stream, is_complex, norb)
        if unrestricted:
            # Molpro's blocks: (aa|aa), (bb|bb), (aa|bb), alpha and beta.
            for integrals, spins in [
                (two, (0, 0)),
                (two, (1, 1)),
                (two, (0, 1)),
                (one, (0,)),
                (one, (1,)),
            ]:
                records.write(*integrals.block(spins, norb))
                records.write_constant(0.0)
        else:
            records.write(two.coords, two.values)
            records.write(one.coords, one.values)
        known = np.flatnonzero(~np.isnan(energies))
        records.write(known[None], energies[known])
        # It comes last, since PySCF takes an orbital energy for the constant too.
        records.write_constant(float(constant))


class _Integrals:
    """`coords` and `values` are the entries that are to be listed."""

    def __init__(self, given: object, name: str) -> None:
        operand = as_operand(given)
        tensor = operand if isinstance(operand, SparseTensor) else SparseTensor.from_dense(operand)
        tensor = tensor.with_symmetry(None) if tensor.symmetry else tensor
        precision = np.finfo(tensor.dtype).eps if tensor.dtype.kind in "fc" else 0.0
        self.name = name
        self.is_complex = tensor.dtype.kind == "c" and bool(tensor.data.imag.any())
        self.tensor = (
            tensor.astype(complex) if self.is_complex else tensor.real.astype(float)
        ).prune()
        self.coords, self.values = self.tensor.coords, self.tensor.data
        if not np.isfinite(self.values).all():
            raise OptionError(f"{name} has a value that is not finite")
        self.noise = max(_ROUNDING, 4 * float(precision)) * abs(self.values).max(initial=0)

    def equals(self, axes: tuple[int, ...]) -> bool:
        """Whether the tensor is its own transpose, but for rounding."""
        difference = self.tensor - self.tensor.transpose(axes)
        return bool(abs(difference.data).max(initial=0) <= self.noise)

    def keep_one_image(self) -> None:
        kept = (self.coords[::2] >= self.coords[1::2]).all(axis=0)
        if len(self.coords) == 4:
            p, q, r, s = self.coords
            kept &= (p > r) | ((p == r) & (q >= s))
        self.coords, self.values = self.coords[:, kept], self.values[kept]

    def block(self, spins: tuple[int, ...], norb: int) -> tuple[Array, Array]:
        """The entries whose pairs of indices have these spins."""
        coords, of_pairs = self.coords, (self.coords[::2] // norb).T
        inside = (of_pairs == spins).all(axis=1)
        if spins == (0, 1) and not inside.any():  # the one image that was kept is (bb|aa)
            coords, inside = coords[[2, 3, 0, 1]], (of_pairs == (1, 0)).all(axis=1)
        return coords[:, inside], self.values[inside]


class _Records:
    def __init__(self, stream: BinaryIO, is_complex: bool, norb: int) -> None:
        self._stream, self._is_complex, self._norb = stream, is_complex, norb

    def write(self, coords: Array, values: Array) -> None:
        """Each spin's orbitals count from 1."""
        value = "(%s,%s)" if self._is_complex else "%24s"
        line = value + " %4d" * len(coords) + "    0" * (4 - len(coords)) + "\n"
        values = values.astype(complex if self._is_complex else float, copy=False)
        entries.write_entries(self._stream, coords % self._norb, values, line, value_first=True)

    def write_constant(self, value: float) -> None:
        self.write(np.empty((0, 1), np.int64), np.array([value]))


def _checked_extent(h1: tuple[int, ...], eri: tuple[int, ...], unrestricted: bool) -> int:
    extent = h1[0] if h1 else 0
    if h1 != (extent,) * 2 or eri != (extent,) * 4:
        hint = "; pyscf.ao2mo.restore(1, eri, norb) unpacks PySCF's" * (len(eri) < 3)
        raise ShapeError(
            f"h1 and eri must have the shapes (n, n) and (n, n, n, n), not {h1} and {eri}{hint}"
        )
    if unrestricted and extent % 2:
        raise ShapeError(f"unrestricted integrals need an even number of orbitals, not {extent}")
    if not 1 <= extent <= MAX_ORBITALS * (2 if unrestricted else 1):
        raise ShapeError(f"there must be from 1 to {MAX_ORBITALS:,} orbitals, not {extent:,}")
    return extent


def _keys(norb: int, nelec: int, ms2: int | None, orbsym: Sequence[int] | None) -> list[str]:
    electrons = _integer(nelec, "nelec")
    spin = electrons % 2 if ms2 is None else _integer(ms2, "ms2")
    if electrons < 0:
        raise OptionError(f"nelec cannot be negative, as {electrons} is")
    labels = integers(() if orbsym is None else orbsym, "orbsym") or (1,) * norb
    if len(labels) != norb:
        raise OptionError(f"orbsym has {len(labels)} labels, but there are {norb} spatial orbitals")
    # Dice looks for the first two on the first line.
    first = f"&FCI NORB={norb},NELEC={electrons},MS2={spin}"
    return [first, f"ORBSYM={','.join(map(str, labels))}", "ISYM=1"]


def _header(keys: list[str]) -> str:
    """Only eightfold restricted files have no further key, and PySCF would misread the others."""
    lines = [f" {key},\n" for key in keys]
    if keys[-1] != "ISYM=1":
        lines += ["\n"] * (_PYSCF_HEADER_LINES - len(lines))
    return "".join(lines) + " &END\n"


def _integer(given: Any, name: str) -> int:
    if np.ndim(given):
        raise OptionError(f"{name} must be one integer, not {given!r}")
    return integers(given, name)[0]


def _reals(given: ArrayLike, name: str, shape: tuple[int, ...]) -> Array:
    array = numeric_array(given, name)
    if array.shape != shape or array.imag.any():
        wanted = f"{shape[0]} real numbers" if shape else "a real number"
        raise OptionError(f"{name} must be {wanted}, not {array.dtype} of shape {array.shape}")
    return array.real.astype(float)


def _check_spins(one: _Integrals, two: _Integrals, norb: int) -> None:
    """The file's blocks have no place for anything else."""
    for integrals in (one, two):
        beta = integrals.coords >= norb
        if (beta[::2] != beta[1::2]).any():
            raise OptionError(
                f"{integrals.name} pairs an alpha with a beta orbital; with unrestricted=True, "
                f"the first {norb} orbitals are alpha and the others beta"
            )
    alpha, beta_orbitals = slice(norb), slice(norb, None)
    mixed = two.tensor[alpha, alpha, beta_orbitals, beta_orbitals]
    mirrored = two.tensor[beta_orbitals, beta_orbitals, alpha, alpha].transpose(2, 3, 0, 1)
    if abs((mixed - mirrored).data).max(initial=0) > two.noise:
        raise OptionError("eri's (aa|bb) and (bb|aa) blocks differ, but the file holds only one")
