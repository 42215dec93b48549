"""Random signed groups of permutations, and tensors that have them, by brute force."""

import numpy as np


def closure(generators, ndim):
    """Every element with its sign; None if the signs contradict each other."""
    elements, waiting = {tuple(range(ndim)): 1}, [tuple(range(ndim))]
    for element in waiting:
        for axes, sign in generators.items():
            product = tuple(element[axis] for axis in axes)
            if product not in elements:
                waiting.append(product)
            if elements.setdefault(product, sign * elements[element]) != sign * elements[element]:
                return None
    return elements


def random_generators(rng, ndim, colours=None, signs=(1, -1)):
    """They exchange only modes of one colour."""
    colours = np.zeros(ndim, int) if colours is None else np.asarray(colours)
    while True:
        generators = {}
        for _ in range(rng.integers(1, 4)):
            axes, most = np.arange(ndim), rng.choice([2, 2, ndim])
            for colour in np.unique(colours):
                modes = rng.permutation(np.flatnonzero(colours == colour))
                for some in (modes[:most], modes[most : 2 * most]):
                    if rng.random() < 0.6:
                        axes[some] = np.roll(some, 1)
            generators[tuple(axes.tolist())] = int(rng.choice(signs))
        if closure(generators, ndim):
            return generators


def symmetrized(array, generators):
    return sum(s * array.transpose(axes) for axes, s in closure(generators, array.ndim).items())
