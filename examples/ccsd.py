"""CCSD and CCSD(T) in spin orbitals, for closed and open shells.

    python examples/ccsd.py                      # water in 6-31G
    python examples/ccsd.py FCIDUMP --triples
    python examples/ccsd.py --atom "O 0 0 0; O 0 0 1.2" --spin 2 --basis 6-31g      # needs PySCF

The equations know nothing of spin, point groups or antisymmetry: the tensors carry all that.
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from diis import Solution, converge

import fiberfuse as ff

WATER = Path(__file__).parent / "data" / "h2o.fcidump"
NOISE = 1e-10  # integrals this small are the round-off of ones that symmetry forbids
RULES = "xor", "sum"  # for each orbital's irrep and spin
ANTISYMMETRIC = {(1, 0, 2, 3): -1, (0, 1, 3, 2): -1}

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

# For canonical orbitals, whose energies are e. No six-index tensor is stored.
TRIPLES = """
    W(i,j,k,a,b,c) = P(i/j,k) P(a/b,c) (t2(j,k,a,e) g(e,i,b,c) - t2(i,m,b,c) g(m,a,j,k))
    V(i,j,k,a,b,c) = W(i,j,k,a,b,c) + P(i/j,k) P(a/b,c) t1(i,a) g(j,k,b,c)
    energy = 1/36 W(i,j,k,a,b,c) V(i,j,k,a,b,c) / (e(i) + e(j) + e(k) - e(a) - e(b) - e(c))
"""

# A(P,p) is 1 if spin orbital p is orbital P with spin up, and B(P,p) if with spin down. aa, ab and
# bb are (PQ|RS) for those spins.
SPIN_ORBITALS = """
    mixed(p,q,r,s) = ab(P,Q,R,S) A(P,p) A(Q,q) B(R,r) B(S,s)
    eri(p,q,r,s) = aa(P,Q,R,S) A(P,p) A(Q,q) A(R,r) A(S,s) + mixed(p,q,r,s)
                 + bb(P,Q,R,S) B(P,p) B(Q,q) B(R,r) B(S,s) + mixed(r,s,p,q)
    g(p,q,r,s) = P(r/s) eri(p,r,q,s)
    h(p,q) = ha(P,Q) A(P,p) A(Q,q) + hb(P,Q) B(P,p) B(Q,q)
    f(p,q) = h(p,q) + g(p,i,q,i)
    energy = 1/2 h(i,i) + 1/2 f(i,i)
"""


class Reference(NamedTuple):
    """A determinant in spin orbitals, the occupied ones first. `labels` has irreps and spins."""

    energy: float
    f: ff.SparseTensor
    g: ff.SparseTensor
    labels: np.ndarray
    spaces: dict[str, slice]

    @property
    def levels(self) -> np.ndarray:
        return self.f.todense().diagonal().real


def in_spin_orbitals(
    integrals: dict[str, Any], irreps: np.ndarray, is_occupied: np.ndarray, core_energy: float
) -> Reference:
    """`irreps` and `is_occupied` have a row for each spin."""
    order = np.argsort(~is_occupied.ravel(), kind="stable")
    spins, orbitals = np.divmod(order, irreps.shape[1])
    labels, count = np.c_[irreps.ravel()[order], spins], is_occupied.sum()
    for spin, name in enumerate("AB"):
        own = np.c_[irreps[spin], np.full(irreps.shape[1], spin)]
        integrals[name] = ones = ff.SparseTensor.conserving([own, labels], RULES, (1, -1))
        ones.data[:] = ones.coords[0] == orbitals[ones.coords[1]]
    symmetry = ANTISYMMETRIC | {(2, 3, 0, 1): 1}
    onto = (
        ff.SparseTensor.conserving([labels] * 2, RULES, (1, -1)),
        ff.SparseTensor.conserving([labels] * 4, RULES, (1, 1, -1, -1), symmetry=symmetry),
        None,
    )
    f, g, energy = ff.contract(
        SPIN_ORBITALS,
        integrals,
        spaces={"i": slice(count)},
        outputs=("f", "g", "energy"),
        onto=onto,
    )
    spaces = {"ijkmn": slice(0, count), "abcef": slice(count, len(labels))}
    return Reference(float(core_energy + energy), f, g, labels, spaces)


def reference_of(mean_field: Any) -> Reference:
    """From a converged RHF, ROHF or UHF of PySCF."""
    from pyscf import ao2mo

    field = mean_field.to_uhf()
    (up, down), hcore = field.mo_coeff, field.get_hcore()
    irreps = np.zeros(np.shape(field.mo_occ), int)
    if hasattr(type(field), "get_orbsym"):
        irreps = np.array(field.get_orbsym(field.mo_coeff)) % 10  # in D2h or a subgroup of it
    atomic = field.mol.intor("int2e", aosym="s8") if mean_field._eri is None else mean_field._eri
    atomic = ao2mo.restore(8, atomic, len(up))
    aa = ab = bb = ff.integrals_from_pairs(atomic, irreps[0], orbitals=up)
    if not np.array_equal(up, down):
        ab = ff.integrals_from_pairs(atomic, *irreps, orbitals=up, right_orbitals=down)
        bb = ff.integrals_from_pairs(atomic, irreps[1], orbitals=down)
    integrals = {"aa": aa, "ab": ab, "bb": bb, "ha": up.T @ hcore @ up, "hb": down.T @ hcore @ down}
    return in_spin_orbitals(integrals, irreps, np.array(field.mo_occ) > 0, field.energy_nuc())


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


def reference_in(path: str | Path) -> Reference:
    """From a FCIDUMP file of real orbitals."""
    dump = ff.read_fcidump(path, permutations=8, packed=True)
    if dump.unrestricted or dump.ms2 or dump.nelec % 2:
        raise ValueError("a FCIDUMP must have restricted orbitals and a closed shell")
    irreps = np.resize(np.subtract(dump.orbsym or 0, min(dump.orbsym, default=0)), dump.norb)
    is_forbidden = np.bitwise_xor.reduce(irreps[dump.eri.coords]) != 0
    if (abs(dump.eri.data[is_forbidden]) > NOISE).any():  # labels of some other numbering
        irreps[:] = 0
    is_occupied = np.argsort(orbitals_by_energy(dump)) < dump.nelec // 2
    integrals = dict.fromkeys(("aa", "ab", "bb"), dump.eri) | {"ha": dump.h1, "hb": dump.h1}
    pairs = (np.array([row, row]) for row in (irreps, is_occupied))
    return in_spin_orbitals(integrals, *pairs, dump.core_energy)


def zero_amplitudes(reference: Reference) -> tuple[ff.SparseTensor, ff.SparseTensor]:
    o, v = (reference.labels[space] for space in reference.spaces.values())
    return (
        ff.SparseTensor.conserving([o, v], RULES, (1, -1)),
        ff.SparseTensor.conserving([o, o, v, v], RULES, (1, 1, -1, -1), symmetry=ANTISYMMETRIC),
    )


def solve(reference: Reference, tolerance: float = 1e-6) -> Solution:
    """The CCSD correlation energy and the amplitudes."""
    _, f, g, _, spaces = reference
    t1, t2 = zero_amplitudes(reference)
    options = {"spaces": spaces, "outputs": OUTPUTS, "onto": (t1, t2, None)}
    iteration = ff.freeze(EQUATIONS, f=f, g=g, t1=t1, t2=t2, **options).bind(f=f, g=g)
    return converge(iteration, reference.levels, tolerance)


def triples_correction(reference: Reference, solution: Solution) -> float:
    _, f, g, _, spaces = reference
    if abs(f.todense() - np.diag(reference.levels)).max() > 1e-4:
        raise ValueError("(T) needs canonical orbitals, as RHF and UHF have them")
    _, t1, t2 = solution
    return float(ff.contract(TRIPLES, g=g, e=reference.levels, t1=t1, t2=t2, spaces=spaces))


def correlation_energy(mean_field: Any, triples: bool = False) -> float:
    """Of CCSD or CCSD(T)."""
    solution = solve(reference := reference_of(mean_field))
    return solution.energy + (triples_correction(reference, solution) if triples else 0)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("fcidump", nargs="?", default=WATER, help="RHF integrals")
    parser.add_argument("--atom", help="a geometry in Angstrom, to run PySCF instead")
    parser.add_argument("--basis", default="6-31g")
    parser.add_argument("--spin", type=int, default=0, help="the number of unpaired electrons")
    parser.add_argument("--no-symmetry", action="store_true")
    parser.add_argument("--triples", action="store_true")
    args = parser.parse_args()
    if args.atom:
        from pyscf import gto, scf

        given = {"atom": args.atom, "basis": args.basis, "spin": args.spin}
        field = scf.HF(gto.M(**given, symmetry=not args.no_symmetry, verbose=0))
        reference = reference_of(field.run(conv_tol=1e-12, conv_tol_grad=1e-9, max_cycle=200))
    else:
        reference = reference_in(args.fcidump)
    solution = solve(reference, 1e-10)
    print(f"Hartree-Fock energy: {reference.energy:.12f}")
    print(f"CCSD correlation energy: {solution.energy:.12f}")
    if args.triples:
        print(f"(T) energy: {triples_correction(reference, solution):.12f}")


if __name__ == "__main__":
    main()
