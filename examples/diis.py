"""What the coupled-cluster examples share: a way to converge amplitudes in few iterations."""

import numpy as np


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
