"""The CCSD one-particle density and EOM-CCSD excitation energies, from derivatives alone.

    python examples/response.py                  # water in 6-31G
    python examples/response.py --atom "N 0 0 0; N 0 0 1.1" --basis 6-31g      # needs PySCF

No equation is written here. The lambda equations and the EOM matrix are both the Jacobian of the
residuals in ccsd.py, and the density is the gradient of the Lagrangian with respect to f.
"""

import argparse

import ccsd
import numpy as np
from diis import Solution
from scipy.sparse import diags_array
from scipy.sparse.linalg import eigs, gmres

import fiberfuse as ff

AMPLITUDES = "t1", "t2"


class Response:
    def __init__(self, reference: ccsd.Reference, solution: Solution) -> None:
        self.reference, (_, t1, t2) = reference, solution
        self.operands = {"f": reference.f, "g": reference.g, "t1": t1, "t2": t2}
        given = ccsd.EQUATIONS, self.operands
        self.energy = ff.freeze(*given, spaces=reference.spaces, outputs="energy")
        self.residuals = ff.freeze(
            *given, spaces=reference.spaces, outputs=("r1", "r2"), onto=(t1, t2)
        )

    def gaps(self) -> np.ndarray:
        """Differences of orbital energies, which are most of the Jacobian's diagonal."""
        occupied, virtual = (self.reference.levels[x] for x in self.reference.spaces.values())
        gap, (t1, t2) = virtual - occupied[:, None], self.residuals.pattern
        i, j, a, b = t2.coords
        return np.concatenate([gap[tuple(t1.coords)], gap[i, a] + gap[j, b]])

    def multipliers(self) -> list[np.ndarray]:
        """The λ with which the Lagrangian, E + λ·r, is stationary in the amplitudes."""
        slope = np.concatenate(self.energy.vjp(AMPLITUDES)(1.0, **self.operands))
        transposed = self.residuals.vjp(AMPLITUDES).bind(self.operands).as_linear_operator()
        found, failed = gmres(transposed, -slope, rtol=1e-10, M=diags_array(1 / self.gaps()))
        if failed:
            raise RuntimeError("the lambda equations did not converge")
        return np.split(found, [self.operands["t1"].nnz])

    def density(self) -> np.ndarray:
        """In spin orbitals, and made symmetric."""
        gradient = self.energy.vjp("f")(1.0, **self.operands)
        gradient += self.residuals.vjp("f")(self.multipliers(), **self.operands)
        density = self.reference.f.with_data(gradient).todense()
        occupied = np.arange(self.operands["t1"].shape[0])
        density[occupied, occupied] += 1
        return (density + density.T) / 2

    def excitation_energies(self, irrep: int, count: int) -> np.ndarray:
        """The lowest of one irrep that flip no spin: singlets and triplets, for a closed shell."""
        o, v = (self.reference.labels[space] for space in self.reference.spaces.values())
        rules = {"rules": ccsd.RULES, "total": (irrep, 0)}
        excitations = (
            ff.SparseTensor.conserving([o, v], signs=(1, -1), **rules),
            ff.SparseTensor.conserving(
                [o, o, v, v], signs=(1, 1, -1, -1), symmetry=ccsd.ANTISYMMETRIC, **rules
            ),
        )
        change = self.residuals.jvp(AMPLITUDES, tangents=excitations, onto=excitations)
        jacobian = change.bind(self.operands).as_linear_operator()
        size = jacobian.shape[0]
        if size <= count + 1:  # too few for ARPACK
            return np.sort(np.linalg.eigvals(jacobian @ np.eye(size)).real)[:count]
        start = np.random.default_rng(0).normal(size=size)
        roots = eigs(jacobian, count, which="SR", v0=start, tol=1e-9, return_eigenvectors=False)
        return np.sort(roots.real)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("fcidump", nargs="?", default=ccsd.WATER, help="RHF integrals")
    parser.add_argument("--atom", help="a geometry in Angstrom, to run PySCF instead")
    parser.add_argument("--basis", default="6-31g")
    parser.add_argument("--roots", type=int, default=2, help="for each irrep")
    args = parser.parse_args()
    if args.atom:
        from pyscf import gto, scf

        field = scf.RHF(gto.M(atom=args.atom, basis=args.basis, symmetry=True, verbose=0))
        reference = ccsd.reference_of(field.run(conv_tol=1e-12, conv_tol_grad=1e-9))
    else:
        reference = ccsd.reference_in(args.fcidump)
    response = Response(reference, ccsd.solve(reference, 1e-9))
    occupations = np.linalg.eigvalsh(response.density())[::-1]
    print("Natural occupations of the spin orbitals:", *(f"{x:.8f}" for x in occupations))
    for irrep in range(1 << int(reference.labels[:, 0].max()).bit_length()):
        energies = response.excitation_energies(irrep, args.roots)
        print(f"Excitation energies in irrep {irrep}:", *(f"{x:.8f}" for x in energies))


if __name__ == "__main__":
    main()
