"""Spin-orbital CCSD with DIIS for a closed-shell molecule.

    python examples/ccsd.py                      # water in 6-31G
    python examples/ccsd.py FCIDUMP
    python examples/ccsd.py --atom "N 0 0 0; N 0 0 1.1" --basis 6-31g      # needs PySCF

Nothing here knows about point groups or spin blocks: the zeros of the integrals carry all that.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from diis import DIIS

import fiberfuse as ff

WATER = Path(__file__).parent / "data" / "h2o.fcidump"
NOISE = 1e-10  # integrals this small are the round-off of ones that symmetry forbids

# Stanton, Gauss, Watts and Bartlett's intermediates. The Fock diagonal stays in, so r1 and r2
# vanish at convergence. g(p,q,r,s) is <pq||rs>; `spaces` cuts f and g to the block in each term.
EQUATIONS = """
    tau(i,j,a,b)  = t2(i,j,a,b) + P(a/b) t1(i,a) t1(j,b)
    half(i,j,a,b) = t2(i,j,a,b) + 1/2 P(a/b) t1(i,a) t1(j,b)

    Fov(m,e) = f(m,e) + t1(n,f) g(m,n,e,f)
    Foo(m,i) = f(m,i) + 1/2 t1(i,e) f(m,e) + t1(n,e) g(m,n,i,e) + 1/2 half(i,n,e,f) g(m,n,e,f)
    Fvv(a,e) = f(a,e) - 1/2 t1(m,a) f(m,e) + t1(m,f) g(m,a,f,e) - 1/2 half(m,n,a,f) g(m,n,e,f)

    Woooo(m,n,i,j) = g(m,n,i,j) + P(i/j) t1(j,e) g(m,n,i,e) + 1/4 tau(i,j,e,f) g(m,n,e,f)
    Wvvvv(a,b,e,f) = g(a,b,e,f) - P(a/b) t1(m,b) g(a,m,e,f) + 1/4 tau(m,n,a,b) g(m,n,e,f)
    Wovvo(m,b,e,j) = g(m,b,e,j) + t1(j,f) g(m,b,e,f) - t1(n,b) g(m,n,e,j)
                     - (1/2 t2(j,n,f,b) + t1(j,f) t1(n,b)) g(m,n,e,f)

    r1(i,a) = f(i,a) + t1(i,e) Fvv(a,e) - t1(m,a) Foo(m,i) + t2(i,m,a,e) Fov(m,e)
              - t1(n,f) g(n,a,i,f) - 1/2 t2(i,m,e,f) g(m,a,e,f) - 1/2 t2(m,n,a,e) g(n,m,e,i)

    r2(i,j,a,b) = g(i,j,a,b)
                  + P(a/b) t2(i,j,a,e) (Fvv(b,e) - 1/2 t1(m,b) Fov(m,e))
                  - P(i/j) t2(i,m,a,b) (Foo(m,j) + 1/2 t1(j,e) Fov(m,e))
                  + 1/2 tau(m,n,a,b) Woooo(m,n,i,j) + 1/2 tau(i,j,e,f) Wvvvv(a,b,e,f)
                  + P(i/j) P(a/b) (t2(i,m,a,e) Wovvo(m,b,e,j) - t1(i,e) t1(m,a) g(m,b,e,j))
                  + P(i/j) t1(i,e) g(a,b,e,j) - P(a/b) t1(m,a) g(m,b,i,j)

    energy = f(i,a) t1(i,a) + 1/4 g(i,j,a,b) tau(i,j,a,b)
"""
OUTPUTS = "r1", "r2", "energy"


class Reference(NamedTuple):
    """A Hartree-Fock determinant in spin orbitals, the occupied ones first."""

    energy: float
    f: ff.SparseTensor
    g: ff.SparseTensor
    spaces: dict[str, slice]


class Energies(NamedTuple):
    hartree_fock: float
    mp2_correlation: float
    ccsd_correlation: float


def integrals_from_pyscf(atom: str, basis: str, symmetry: bool = True) -> Any:
    from pyscf import gto, scf
    from pyscf.tools import fcidump

    molecule = gto.M(atom=atom, basis=basis, symmetry=symmetry, verbose=0)
    field = scf.RHF(molecule).run(conv_tol=1e-12, conv_tol_grad=1e-9, max_cycle=200)
    with tempfile.TemporaryDirectory() as folder:
        # A plain array has no symmetry labels, which PySCF cannot write for every group.
        fcidump.from_mo(molecule, f"{folder}/FCIDUMP", np.array(field.mo_coeff))
        return ff.read_fcidump(f"{folder}/FCIDUMP")


def orbitals_by_energy(dump: Any) -> np.ndarray:
    """Some programs list the orbitals by symmetry, so fill the lowest until that is stable."""
    core = dump.h1.todense().diagonal()
    repulsion = ff.contract("V(p,q) = 2 eri(p,p,q,q) - eri(p,q,q,p)", dump.eri, format="dense")
    order, pairs = np.arange(dump.norb), dump.nelec // 2
    for _ in range(dump.norb):
        occupied = order[:pairs]
        order = np.argsort(core + repulsion[:, occupied].sum(axis=1), kind="stable")
        if set(order[:pairs]) == set(occupied):
            return order
    raise ValueError("the orbitals are not those of a Hartree-Fock ground state")


def reference_of(dump: Any) -> Reference:
    if dump.unrestricted or dump.ms2 or dump.nelec % 2:
        raise ValueError("this example needs restricted orbitals and a closed shell")
    size = 2 * dump.norb
    spaces = {"ijmn": slice(0, dump.nelec), "abef": slice(dump.nelec, size)}
    # U(P,σ,p) is 1 if spin orbital p is spatial orbital P with spin σ.
    p = np.arange(size)
    spatial = orbitals_by_energy(dump)[p // 2]
    U = ff.SparseTensor.from_coo([spatial, p % 2, p], 1.0, (dump.norb, 2, size))
    f, g, energy = ff.contract(
        """
        h(p,q) = h1(P,Q) U(P,σ,p) U(Q,σ,q)
        g(p,q,r,s) = P(r/s) eri(P,R,Q,S) U(P,σ,p) U(R,σ,r) U(Q,τ,q) U(S,τ,s)
        f(p,q) = h(p,q) + g(p,i,q,i)
        energy = 1/2 h(i,i) + 1/2 f(i,i)
        """,
        {"h1": dump.h1.prune(NOISE), "eri": dump.eri.prune(NOISE), "U": U},
        spaces=spaces,
        outputs=("f", "g", "energy"),
    )
    return Reference(float(dump.core_energy + energy.real), f.prune(NOISE), g, spaces)


def zero_amplitudes(reference: Reference) -> tuple[ff.SparseTensor, ff.SparseTensor]:
    """Stored zeros wherever the equations can ever put an amplitude.

    The pattern of <ij||ab> would not do: an integral may vanish where its amplitude does not.
    """
    _, f, g, spaces = reference
    t1, t2 = ff.contract(
        "t1(i,a) = f(i,a) + g(i,m,e,f) g(a,m,e,f); t2(i,j,a,b) = g(i,j,a,b)",
        f=f,
        g=g,
        spaces=spaces,
        outputs=("t1", "t2"),
    )
    while True:
        r1, r2, _ = ff.contract(EQUATIONS, f=f, g=g, t1=t1, t2=t2, spaces=spaces, outputs=OUTPUTS)
        known = t1.nnz + t2.nnz
        t1, t2 = 0 * (t1 + r1), 0 * (t2 + r2)  # a sum has the union of the patterns
        if t1.nnz + t2.nnz == known:
            return t1, t2


def denominators(reference: Reference, t1: ff.SparseTensor, t2: ff.SparseTensor) -> np.ndarray:
    """Differences of orbital energies, for the values of t1 and then those of t2."""
    levels = reference.f.todense().diagonal().real
    occupied, virtual = (levels[space] for space in reference.spaces.values())
    i, a = t1.coords
    singles = occupied[i] - virtual[a]
    i, j, a, b = t2.coords
    return np.concatenate([singles, occupied[i] + occupied[j] - virtual[a] - virtual[b]])


def solve(reference: Reference, tolerance: float = 1e-10, most_iterations: int = 200) -> Energies:
    _, f, g, spaces = reference
    t1, t2 = zero_amplitudes(reference)
    # With `onto`, the residuals come in the order of the amplitudes, so all else is flat arrays.
    residuals = ff.freeze(
        EQUATIONS, f=f, g=g, t1=t1, t2=t2, spaces=spaces, outputs=OUTPUTS, onto=(t1, t2, None)
    ).bind(f=f, g=g)
    gaps = denominators(reference, t1, t2)
    amplitudes = np.zeros(len(gaps), residuals.dtype)
    diis, energies = DIIS(amplitudes), []
    for iteration in range(most_iterations):
        singles, doubles = np.split(amplitudes, [t1.nnz])
        r1, r2, energy = residuals(t1=singles, t2=doubles)
        step = np.concatenate([r1, r2]) / gaps
        energies.append(float(energy.sum().real))
        print(f"{iteration:3}  energy {energies[-1]:15.12f}  step {np.linalg.norm(step):.1e}")
        if iteration and np.linalg.norm(step) < tolerance:
            # The first step from zero gives the amplitudes of MP2.
            return Energies(reference.energy, energies[1], energies[-1])
        amplitudes = diis.extrapolate(amplitudes + step, step)
    raise RuntimeError(f"CCSD did not converge in {most_iterations} iterations")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("fcidump", nargs="?", default=WATER, help="canonical RHF integrals")
    parser.add_argument("--atom", help="a geometry in Angstrom, to run PySCF instead")
    parser.add_argument("--basis", default="6-31g")
    parser.add_argument("--no-symmetry", action="store_true")
    args = parser.parse_args()
    if args.atom:
        dump = integrals_from_pyscf(args.atom, args.basis, not args.no_symmetry)
    else:
        dump = ff.read_fcidump(args.fcidump)
    energies = solve(reference_of(dump))
    print(f"Hartree-Fock energy: {energies.hartree_fock:.12f}")
    print(f"MP2 correlation energy: {energies.mp2_correlation:.12f}")
    print(f"CCSD correlation energy: {energies.ccsd_correlation:.12f}")


if __name__ == "__main__":
    main()
