"""Spin-adapted CCSD and CCSD(T) for a closed shell, on the blocks of its point group. Needs PySCF.

python examples/rccsd.py --atom "N 0 0 0; N 0 0 1.1" --basis cc-pvdz
"""

import argparse
from typing import Any, NamedTuple

import numpy as np
from diis import Solution, converge
from pyscf import ao2mo, gto, scf

from fiberfuse import SparseTensor, contract, freeze, integrals_from_pairs

# For canonical orbitals, after Hirata, Podeszwa, Tobita and Bartlett, J. Chem. Phys. 120, 2581.
# r1 and r2 vanish at convergence.
EQUATIONS = """
    tau(i,j,a,b) = t2(i,j,a,b) + t1(i,a) t1(j,b)
    u(i,j,a,b)   = 2 t2(i,j,a,b) - t2(i,j,b,a)
    w(k,l,c,d)   = 2 g(k,l,c,d) - g(k,l,d,c)
    x(k,l,i,c)   = 2 g(k,l,i,c) - g(l,k,i,c)

    # All that reads the integrals with three virtual indices.
    A(k,a,c,i) = g(k,a,c,d) t1(i,d)
    B(k,a,c,i) = g(k,a,d,c) t1(i,d)
    C(k,a,i,j) = g(k,a,d,c) tau(i,j,c,d)

    Fov(k,c) = w(k,l,c,d) t1(l,d)
    Foo(k,i) = w(k,l,c,d) tau(i,l,c,d)
    Fvv(a,c) = - w(k,l,c,d) tau(k,l,a,d)
    Goo(k,i) = Foo(k,i) + x(k,l,i,c) t1(l,c)
    Gvv(a,c) = Fvv(a,c) + 2 B(k,a,c,k) - A(k,a,c,k)

    holes(k,l,i,j) = g(k,l,i,j) + g(k,l,i,c) t1(j,c) + g(l,k,j,c) t1(i,c) + g(k,l,c,d) tau(i,j,c,d)
    half(i,l,d,a)  = 1/2 t2(i,l,d,a) + t1(i,d) t1(l,a)
    swap(k,a,c,i)  = g(k,a,i,c) + B(k,a,c,i) - g(k,l,i,c) t1(l,a) - g(k,l,d,c) half(i,l,d,a)
    ring(k,a,c,i)  = 2 g(k,i,c,a) - g(k,a,i,c) + 2 A(k,a,c,i) - B(k,a,c,i) - x(l,k,i,c) t1(l,a)
                     + w(k,l,c,d) (t2(i,l,a,d) - half(i,l,d,a))

    r1(i,a) = (e(a) - e(i)) t1(i,a) + Fvv(a,c) t1(i,c) - Foo(k,i) t1(k,a)
              + (2 g(k,i,c,a) - g(k,a,i,c)) t1(k,c) + Fov(k,c) (u(i,k,a,c) + t1(i,c) t1(k,a))
              + 2 C(k,a,i,k) - C(k,a,k,i) - x(k,l,i,c) tau(k,l,a,c)

    one(i,j,a,b) = (e(a) - e(i)) t2(i,j,a,b) + Gvv(a,c) t2(i,j,c,b) - Goo(k,i) t2(k,j,a,b)
                   + A(i,b,a,j) + 1/2 ring(k,a,c,i) u(k,j,c,b)
                   - (g(k,i,j,a) + g(k,i,c,a) t1(j,c) + g(k,a,j,c) t1(i,c) + C(k,a,i,j)) t1(k,b)
                   - 1/2 swap(k,a,c,i) t2(k,j,b,c) - swap(k,b,c,i) t2(k,j,a,c)
    r2(i,j,a,b)  = g(i,j,a,b) + one(i,j,a,b) + one(j,i,b,a)
                   + holes(k,l,i,j) tau(k,l,a,b) + g(a,b,c,d) tau(i,j,c,d)

    energy = w(i,j,a,b) tau(i,j,a,b)
"""

# After Rendell, Lee and Komornicki, Chem. Phys. Lett. 178, 462. No six-index tensor is stored.
TRIPLES = """
    X(i,j,k,a,b,c) = g(i,b,a,d) t2(k,j,c,d) - g(i,j,a,l) t2(l,k,b,c)
    W(i,j,k,a,b,c) = X(i,j,k,a,b,c) + X(i,k,j,a,c,b) + X(j,i,k,b,a,c)
                   + X(j,k,i,b,c,a) + X(k,i,j,c,a,b) + X(k,j,i,c,b,a)
    V(i,j,k,a,b,c) = W(i,j,k,a,b,c) + g(i,j,a,b) t1(k,c) + g(i,k,a,c) t1(j,b) + g(j,k,b,c) t1(i,a)
    Z(i,j,k,a,b,c) = 4 W(i,j,k,a,b,c) + W(i,j,k,b,c,a) + W(i,j,k,c,a,b)
                   - 2 W(i,j,k,a,c,b) - 2 W(i,j,k,b,a,c) - 2 W(i,j,k,c,b,a)
    energy = 1/3 V(i,j,k,a,b,c) Z(i,j,k,a,b,c) / (e(i) + e(j) + e(k) - e(a) - e(b) - e(c))
"""


class Reference(NamedTuple):
    """g(p,q,r,s) is <pq|rs>, and e has the orbital energies."""

    g: SparseTensor
    e: np.ndarray
    irreps: np.ndarray
    spaces: dict[str, slice]


def reference_of(field: Any) -> Reference:
    size, pairs = np.shape(field.mo_occ)[-1], field.mol.nelectron // 2
    if not np.array_equal(field.mo_occ, 2 * (np.arange(size) < pairs)):
        raise ValueError("this example needs a closed shell, with its occupied orbitals first")
    labels = field.get_orbsym() if hasattr(type(field), "get_orbsym") else np.zeros(size, int)
    irreps = np.asarray(labels) % 10  # the last digit is the irrep in D2h or a subgroup of it
    atomic = field.mol.intor("int2e", aosym="s8") if field._eri is None else field._eri
    atomic = ao2mo.restore(8, atomic, len(field.mo_coeff))
    g = integrals_from_pairs(atomic, irreps, orbitals=field.mo_coeff).transpose(0, 2, 1, 3)
    spaces = {"ijkl": slice(0, pairs), "abcd": slice(pairs, size)}
    return Reference(g, np.asarray(field.mo_energy), irreps, spaces)


def solve(reference: Reference, tolerance: float = 1e-6) -> Solution:
    """The CCSD correlation energy and the amplitudes."""
    g, e, irreps, spaces = reference
    o, v = (irreps[space] for space in spaces.values())
    t1 = SparseTensor.conserving([o, v], "xor")
    t2 = SparseTensor.conserving([o, o, v, v], "xor", symmetry={(1, 0, 3, 2): 1})
    options = {"spaces": spaces, "outputs": ("r1", "r2", "energy"), "onto": (t1, t2, None)}
    iteration = freeze(EQUATIONS, g=g, e=e, t1=t1, t2=t2, **options).bind(g=g, e=e)
    return converge(iteration, e, tolerance)


def correlation_energy(mean_field: Any, triples: bool = False, tolerance: float = 1e-6) -> float:
    """Of CCSD or CCSD(T), from a converged RHF."""
    g, e, _, spaces = reference = reference_of(mean_field)
    energy, t1, t2 = solve(reference, tolerance)
    if triples:
        energy += contract(TRIPLES, g=g, e=e, t1=t1, t2=t2, spaces=spaces)
    return float(energy)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--atom", default="O 0 0 0.117; H 0 0.757 -0.469; H 0 -0.757 -0.469")
    parser.add_argument("--basis", default="cc-pvdz")
    parser.add_argument("--no-symmetry", action="store_true")
    parser.add_argument("--triples", action="store_true")
    args = parser.parse_args()
    molecule = gto.M(atom=args.atom, basis=args.basis, symmetry=not args.no_symmetry, verbose=0)
    field = scf.RHF(molecule).run(conv_tol=1e-12, conv_tol_grad=1e-9, max_cycle=200)
    print(f"Correlation energy: {correlation_energy(field, args.triples, 1e-9):.12f}")
