"""The ways in which FCIDUMP files number unrestricted orbitals, brought to one.

All functions take the table's four index columns, in which 0 means "no index", and change them
so that 1 to norb are the alpha orbitals and norb + 1 to 2 * norb the beta orbitals.
"""

import numpy as np

from fiberfuse.errors import FormatError
from fiberfuse.formats.files.namelist import Namelist
from fiberfuse.formats.files.table import Table
from fiberfuse.formats.keys import Array

# For each of Molpro's blocks, whether the first and the second pair of indices is beta.
_BLOCKS = np.array([(0, 0), (1, 1), (0, 1), (0, 0), (1, 0)], bool)


def number_by_spin(indices: Array, norb: int, header: Namelist, table: Table) -> tuple[int, bool]:
    """The number of spatial orbitals, and whether the file is unrestricted."""
    beyond = indices.max(axis=0) > norb
    separators = indices[0] == 0
    if separators.sum() >= len(_BLOCKS):
        table.refuse(beyond, f"an index exceeds NORB={norb}")
        _from_blocks(indices, norb, np.cumsum(separators, dtype=np.int32), table)
    elif beyond.any():
        _from_doubled(indices, norb, beyond, table)
    elif header.flag("IUHF"):
        raise FormatError(
            f"IUHF announces {len(_BLOCKS)} blocks that each end in a line with the indices "
            f"0 0 0 0, but there are {separators.sum()} such lines; the file may be cut short. "
            "If it lists spinors, as DIRAC's do, replace IUHF with TREL"
        )
    elif header.flag("UHF"):
        _from_interleaved(indices, norb, table)
        norb //= 2
    else:
        return norb, False
    return norb, True


def _from_blocks(indices: Array, norb: int, block: Array, table: Table) -> None:
    """Molpro and block2: (aa|aa), (bb|bb), (aa|bb), alpha h and beta h, each numbered from 1."""
    two_electron = indices[2] > 0
    one_electron = (indices[1] > 0) & ~two_electron
    table.refuse(
        (two_electron & (block > 2)) | (one_electron & (block != 3) & (block != 4)),
        "lines with the indices 0 0 0 0 should separate three blocks of two-electron integrals "
        "and then two of one-electron integrals, but this integral is in another block",
    )
    beta = _BLOCKS[block.clip(max=len(_BLOCKS) - 1, out=block)].T.repeat(2, axis=0)
    # Orbital energies have no blocks of their own: the second one for an orbital is beta.
    energies = np.flatnonzero((indices[0] > 0) & (indices[1] == 0))
    beta[0, energies] = 1
    beta[0, energies[np.unique(indices[0, energies], return_index=True)[1]]] = 0
    np.add(indices, norb, out=indices, where=beta & (indices > 0))


def _from_doubled(indices: Array, norb: int, beyond: Array, table: Table) -> None:
    """Indices run to 2 * NORB. Qiskit numbers as we do, and others interleave the spins."""
    # No flag announces this, so a stray large index must not pass for it.
    if not (beyond & (indices[1] > 0) & (indices[2] == 0)).any():
        table.refuse(beyond, f"an index exceeds NORB={norb}")
    table.refuse(indices.max(axis=0) > 2 * norb, f"an index exceeds twice NORB={norb}")
    misfits = _mixes_spins(indices, indices > norb)
    if misfits.any() and not _mixes_spins(indices, _are_even(indices)).any():
        _from_interleaved(indices, 2 * norb, table)
    else:
        problem = (
            f"indices exceed NORB={norb}, but do not fit beta orbitals {norb + 1} to {2 * norb}"
        )
        table.refuse(misfits, problem)


def _from_interleaved(indices: Array, spin_orbitals: int, table: Table) -> None:
    """Psi4 and HANDE: NORB counts spin orbitals, and the even ones are beta."""
    if spin_orbitals % 2:
        raise FormatError(f"UHF makes NORB count spin orbitals, but {spin_orbitals} is odd")
    beta = (indices > 0) & _are_even(indices)
    table.refuse(
        _mixes_spins(indices, beta),
        "UHF makes odd orbitals alpha and even ones beta, but this integral pairs the two",
    )
    indices += 1
    indices //= 2
    np.add(indices, spin_orbitals // 2, out=indices, where=beta)


def _are_even(indices: Array) -> Array:
    return np.array([row % 2 == 0 for row in indices])


def _mixes_spins(indices: Array, beta: Array) -> Array:
    mixes: Array = ((beta[0] != beta[1]) & (indices[1] > 0)) | (beta[2] != beta[3])
    return mixes
