"""Spin-adapted CCSD for a closed shell, on the blocks of its point group. Needs PySCF.

python examples/rccsd.py --atom "N 0 0 0; N 0 0 1.1" --basis cc-pvdz
"""

import argparse
from typing import Any

import numpy as np
from diis import DIIS
from pyscf import ao2mo, gto, scf

import fiberfuse as ff

# For canonical orbitals, after Hirata, Podeszwa, Tobita and Bartlett, J. Chem. Phys. 120, 2581.
# g(p,q,r,s) is <pq|rs>. The new amplitudes are r1 and r2 over the differences of orbital energies.
EQUATIONS = """
    tau(i,j,a,b) = t2(i,j,a,b) + t1(i,a) t1(j,b)
    mix(i,j,a,b) = 2 tau(i,j,a,b) - tau(i,j,b,a)
    w(k,l,c,d)   = 2 g(k,l,c,d) - g(k,l,d,c)

    Fov(k,c) = w(k,l,c,d) t1(l,d)
    Foo(k,i) = w(k,l,c,d) tau(i,l,c,d)
    Fvv(a,c) = - w(k,l,c,d) tau(k,l,a,d)
    Goo(k,i) = Foo(k,i) + (2 g(k,l,i,c) - g(l,k,i,c)) t1(l,c)
    Gvv(a,c) = Fvv(a,c) + 2 g(k,a,d,c) t1(k,d) - g(k,a,c,d) t1(k,d)

    holes(k,l,i,j) = g(k,l,i,j) + g(k,l,i,c) t1(j,c) + g(l,k,j,c) t1(i,c) + g(k,l,c,d) tau(i,j,c,d)
    half(i,l,d,a)  = 1/2 t2(i,l,d,a) + t1(i,d) t1(l,a)
    ring(k,a,c,i)  = g(k,i,c,a) + g(k,a,c,d) t1(i,d) - g(l,k,i,c) t1(l,a)
                     - g(k,l,c,d) half(i,l,d,a) + 1/2 w(k,l,c,d) t2(i,l,a,d)
    swap(k,a,i,c)  = g(k,a,i,c) + g(k,a,d,c) t1(i,d) - g(k,l,i,c) t1(l,a)
                     - g(k,l,d,c) half(i,l,d,a)

    r1(i,a) = Fvv(a,c) t1(i,c) - Foo(k,i) t1(k,a) + (2 g(k,i,c,a) - g(k,a,i,c)) t1(k,c)
              + Fov(k,c) (2 t2(i,k,a,c) - t2(k,i,a,c) + t1(i,c) t1(k,a))
              + g(k,a,d,c) mix(i,k,c,d) - g(k,l,i,c) mix(k,l,a,c)

    one(i,j,a,b) = Gvv(a,c) t2(i,j,c,b) - Goo(k,i) t2(k,j,a,b) + g(i,b,a,c) t1(j,c)
                   - (g(k,i,j,a) + g(k,i,c,a) t1(j,c) + g(k,a,d,c) tau(i,j,c,d)) t1(k,b)
                   - g(k,b,i,c) t1(j,c) t1(k,a)
                   + (2 ring(k,a,c,i) - swap(k,a,i,c)) t2(k,j,c,b)
                   - ring(k,a,c,i) t2(k,j,b,c) - swap(k,b,i,c) t2(k,j,a,c)
    r2(i,j,a,b)  = g(i,j,a,b) + one(i,j,a,b) + one(j,i,b,a)
                   + holes(k,l,i,j) tau(k,l,a,b) + g(a,b,c,d) tau(i,j,c,d)

    energy = w(i,j,a,b) tau(i,j,a,b)
"""


def integrals(field: Any, irreps: np.ndarray) -> ff.SparseTensor:
    """PySCF gives (pr|qs) for each two pairs of orbitals."""
    packed = ao2mo.full(field.mol if field._eri is None else field._eri, field.mo_coeff)
    pair = np.empty((len(irreps),) * 2, int)
    rows, columns = np.tril_indices(len(irreps))
    pair[rows, columns] = pair[columns, rows] = np.arange(len(rows))
    g = ff.SparseTensor.conserving([irreps] * 4, "xor")
    for places, view in g.blocks():
        p, q, r, s = np.ix_(*places)
        view[...] = packed[pair[p, r], pair[q, s]]
    return g


def solve(field: Any, tolerance: float = 1e-6) -> tuple[float, ff.SparseTensor, ff.SparseTensor]:
    """The correlation energy and the amplitudes, from a converged RHF."""
    size, pairs = np.shape(field.mo_occ)[-1], field.mol.nelectron // 2
    if not np.array_equal(field.mo_occ, 2 * (np.arange(size) < pairs)):
        raise ValueError("this example needs a closed shell, with its occupied orbitals first")
    labels = field.get_orbsym() if hasattr(field, "get_orbsym") else np.zeros(size, int)
    irreps = np.asarray(labels) % 10  # the last digit is the irrep in D2h or a subgroup of it
    occupied, virtual = np.split(irreps, [pairs])
    t1 = ff.SparseTensor.conserving([occupied, virtual], "xor")
    t2 = ff.SparseTensor.conserving([occupied, occupied, virtual, virtual], "xor")
    gap = np.subtract.outer(*np.split(field.mo_energy, [pairs]))
    i, j, a, b = t2.coords
    gaps = np.concatenate([gap[tuple(t1.coords)], gap[i, a] + gap[j, b]])

    g, spaces = integrals(field, irreps), {"ijkl": slice(0, pairs), "abcd": slice(pairs, size)}
    options = {"spaces": spaces, "outputs": ("r1", "r2", "energy"), "onto": (t1, t2, None)}
    iteration = ff.freeze(EQUATIONS, g=g, t1=t1, t2=t2, **options).bind(g=g)
    del g

    amplitudes = np.zeros(len(gaps))
    diis, previous = DIIS(amplitudes), np.inf
    for _ in range(100):
        singles, doubles = np.split(amplitudes, [t1.nnz])
        r1, r2, (energy,) = iteration(t1=singles, t2=doubles)
        guess = np.concatenate([r1, r2]) / gaps
        step = guess - amplitudes
        if np.linalg.norm(step) < tolerance and abs(energy - previous) < tolerance / 100:
            return energy, t1.with_data(singles), t2.with_data(doubles)
        amplitudes, previous = diis.extrapolate(guess, step), energy
    raise RuntimeError("CCSD did not converge")


def correlation_energy(field: Any, triples: bool = False) -> float:
    if triples:
        raise NotImplementedError("this example has no correction for triples")
    return solve(field)[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--atom", default="O 0 0 0.117; H 0 0.757 -0.469; H 0 -0.757 -0.469")
    parser.add_argument("--basis", default="cc-pvdz")
    parser.add_argument("--no-symmetry", action="store_true")
    args = parser.parse_args()
    molecule = gto.M(atom=args.atom, basis=args.basis, symmetry=not args.no_symmetry, verbose=0)
    field = scf.RHF(molecule).run(conv_tol=1e-12, conv_tol_grad=1e-9, max_cycle=200)
    print(f"CCSD correlation energy: {solve(field, 1e-9)[0]:.12f}")
