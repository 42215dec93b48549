"""What the coupled-cluster examples share: a way to converge amplitudes in few iterations."""

from typing import NamedTuple

import numpy as np

import fiberfuse as ff


class Solution(NamedTuple):
    energy: float
    t1: ff.SparseTensor
    t2: ff.SparseTensor


class DIIS:
    """Pulay's extrapolation: the mixture of recent guesses whose mixed step is shortest."""

    def __init__(self, start: np.ndarray, depth: int = 8) -> None:
        self.guesses, self.steps = np.empty((2, depth, len(start)), start.dtype)
        self.overlaps, self.count = np.empty((depth, depth)), 0

    def extrapolate(self, guess: np.ndarray, step: np.ndarray) -> np.ndarray:
        place = self.count % len(self.steps)
        self.count += 1
        held = min(self.count, len(self.steps))
        self.guesses[place], self.steps[place] = guess, step
        overlaps = (self.steps[:held] @ step.conj()).real
        self.overlaps[place, :held] = self.overlaps[:held, place] = overlaps
        # Scaled, since late steps are many orders of magnitude shorter than early ones.
        scales = 1 / np.sqrt(self.overlaps.diagonal()[:held]).clip(min=1e-100)
        cosines = self.overlaps[:held, :held] * np.outer(scales, scales)
        weights = scales * np.linalg.solve(cosines + 1e-14 * np.eye(held), scales)
        return weights / weights.sum() @ self.guesses[:held]


def converge(
    iteration: ff.Frozen, levels: np.ndarray, tolerance: float, most_iterations: int = 200
) -> Solution:
    """`iteration` takes t1 and t2, and gives their residuals on their patterns and the energy.

    `levels` are the orbital energies, the occupied ones first.
    """
    t1, t2, _ = iteration.pattern
    gap = np.subtract.outer(*np.split(levels, [t1.shape[0]]))
    i, j, a, b = t2.coords
    gaps = np.concatenate([gap[tuple(t1.coords)], gap[i, a] + gap[j, b]])
    del i, j, a, b
    amplitudes = np.zeros(len(gaps), iteration.dtype)
    diis, previous = DIIS(amplitudes), np.inf
    copies = 2 ** len(t2.symmetry)  # of each stored amplitude, at most
    for _ in range(most_iterations):
        singles, doubles = np.split(amplitudes, [t1.nnz])
        r1, r2, (energy,) = iteration(t1=singles, t2=doubles)
        step = np.concatenate([r1, r2]) / gaps
        if (
            copies**0.5 * np.linalg.norm(step) < tolerance
            and abs(energy - previous) < tolerance / 100
        ):
            return Solution(float(energy.real), t1.with_data(singles), t2.with_data(doubles))
        amplitudes, previous = diis.extrapolate(amplitudes + step, step), energy
    raise RuntimeError(f"the amplitudes did not converge in {most_iterations} iterations")
