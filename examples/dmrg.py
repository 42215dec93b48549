"""Two-site DMRG for a spin chain, on tensors of blocks that conserve the total spin.

python examples/dmrg.py [SITES] [BOND SIZE]

The chain is H = sum of Sx Sx + Sy Sy + anisotropy Sz Sz over neighbours, with open ends. A bond's
labels are twice the spin on its left.
"""

import sys

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

import fiberfuse as ff

SPINS = np.array([1, -1])
APPLY = "X(x,p,q,y) = L(x,u,a) T(a,s,t,b) W(u,v,p,s) W(v,w,q,t) R(y,w,b)"
GROW_LEFT = "X(y,v,b) = L(x,u,a) A(a,s,b) W(u,v,p,s) A(x,p,y)"
GROW_RIGHT = "X(x,u,a) = R(y,v,b) A(a,s,b) W(u,v,p,s) A(x,p,y)"


def hamiltonian(anisotropy: float) -> ff.SparseTensor:
    """One site of the matrix product operator. Its few entries scale whole blocks."""
    one, up, z = np.eye(2), np.array([[0.0, 1], [0, 0]]), np.diag(SPINS / 2)
    w = np.zeros((5, 5, 2, 2))
    w[0, :4] = one, up, up.T, z
    w[1:, 4] = up.T / 2, up / 2, anisotropy * z, one
    return ff.SparseTensor.from_dense(w)


def in_blocks(array: np.ndarray, *labels: np.ndarray) -> ff.SparseTensor:
    """The labels of the last mode are the sum of the others."""
    tensor = ff.SparseTensor.conserving(labels, "sum", signs=[1] * (len(labels) - 1) + [-1])
    for places, view in tensor.blocks():
        view[...] = array[np.ix_(*places)]
    return tensor


def split(
    pair: ff.SparseTensor, left: np.ndarray, right: np.ndarray, most: int, rightwards: bool
) -> tuple[ff.SparseTensor, np.ndarray, ff.SparseTensor]:
    """Two sites and the labels of the bond between them, by one SVD for each label."""
    rows, columns = np.add.outer(left, SPINS).ravel(), np.add.outer(-SPINS, right).ravel()
    matrix, states = pair.todense().reshape(len(rows), len(columns)), []
    for label in np.intersect1d(rows, columns):
        us, weights, vs = np.linalg.svd(matrix[np.ix_(rows == label, columns == label)], False)
        states += [(w, label, u, v) for w, u, v in zip(weights, us.T, vs, strict=True)]
    states = sorted(sorted(states, key=lambda state: -state[0])[:most], key=lambda state: state[1])
    first, second = np.zeros((len(rows), len(states))), np.zeros((len(states), len(columns)))
    for n, (weight, label, u, v) in enumerate(states):
        first[rows == label, n] = u if rightwards else weight * u
        second[n, columns == label] = weight * v if rightwards else v
    bond = np.array([state[1] for state in states])
    return (
        in_blocks(first.reshape(len(left), 2, -1), left, SPINS, bond),
        bond,
        in_blocks(second.reshape(-1, 2, len(right)), bond, SPINS, right),
    )


def lowest_state(pair: ff.SparseTensor, **fixed: ff.SparseTensor) -> tuple[float, ff.SparseTensor]:
    apply = ff.freeze(APPLY, T=pair, onto=pair, **fixed)
    operator = LinearOperator((pair.nnz,) * 2, lambda t: apply(T=t.ravel(), **fixed), dtype=float)
    (energy,), vectors = eigsh(operator, 1, which="SA", v0=pair.data, tol=1e-10)
    return energy, pair.with_data(vectors[:, 0])


def ground_state_energy(sites: int, most: int, anisotropy: float = 1.0, sweeps: int = 3) -> float:
    """Of an even number of sites, from the state in which the spins alternate."""
    w, bonds = hamiltonian(anisotropy), [np.array([n % 2]) for n in range(sites + 1)]
    state = [in_blocks(np.ones((1, 2, 1)), bonds[n], SPINS, bonds[n + 1]) for n in range(sites)]
    lefts = {0: ff.SparseTensor.from_coo([[0], [0], [0]], 1.0, (1, 5, 1))}
    rights = {sites: ff.SparseTensor.from_coo([[0], [4], [0]], 1.0, (1, 5, 1))}
    for n in range(sites - 1, 1, -1):
        rights[n] = ff.contract(GROW_RIGHT, R=rights[n + 1], A=state[n], W=w)
    sweep = [(n, True) for n in range(sites - 2)] + [(n, False) for n in range(sites - 2, 0, -1)]
    for n, rightwards in sweep * sweeps:
        allowed = ff.SparseTensor.conserving(
            [bonds[n], SPINS, SPINS, bonds[n + 2]], "sum", signs=(1, 1, 1, -1)
        )
        pair = ff.contract("asm,mtb->astb", state[n], state[n + 1], onto=allowed)
        energy, pair = lowest_state(pair, L=lefts[n], W=w, R=rights[n + 2])
        state[n], bonds[n + 1], state[n + 1] = split(pair, bonds[n], bonds[n + 2], most, rightwards)
        if rightwards:
            lefts[n + 1] = ff.contract(GROW_LEFT, L=lefts[n], A=state[n], W=w)
        else:
            rights[n + 1] = ff.contract(GROW_RIGHT, R=rights[n + 2], A=state[n + 1], W=w)
    return energy


def free_fermion_energy(sites: int) -> float:
    """Exact, for an anisotropy of 0."""
    return float(np.cos(np.pi * np.arange(1, sites + 1) / (sites + 1)).clip(max=0).sum())


if __name__ == "__main__":
    sites, most = (*map(int, sys.argv[1:]), *(20, 64)[len(sys.argv) - 1 :])
    print(f"XX chain of {sites} sites  {ground_state_energy(sites, most, 0.0):.10f}")
    print(f"exact                 {free_fermion_energy(sites):.10f}")
    print(f"Heisenberg chain      {ground_state_energy(sites, most):.10f}")
