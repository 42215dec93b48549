"""Signed groups against their elements, listed by brute force."""

import itertools

import numpy as np
import pytest
from groups import closure, random_generators

from fiberfuse.formats.block_pattern import BlockPattern
from fiberfuse.formats.packed_blocks import PackedBlocks
from fiberfuse.formats.sectors import Sectors
from fiberfuse.formats.symmetry import Contradiction, checked_symmetry, generated


@pytest.mark.parametrize("seed", range(60))
def test_a_group_knows_its_elements_and_orbits(seed):
    rng = np.random.default_rng(seed)
    ndim = int(rng.integers(2, 6))
    generators = random_generators(rng, ndim)
    elements = closure(generators, ndim)
    symmetry = checked_symmetry(generators, (3,) * ndim)
    assert dict(symmetry.elements()) == elements and symmetry.order == len(elements)
    assert symmetry == generated(ndim, tuple(elements.items()))
    for axes in itertools.permutations(range(ndim)):
        assert symmetry.sign_of(axes) == elements.get(axes, 0)
    colours = rng.integers(0, 2, ndim).tolist()
    keeping = {a: s for a, s in elements.items() if [colours[m] for m in a] == colours}
    assert dict(symmetry.keeping(colours).elements()) == keeping

    points = np.indices((3,) * ndim).reshape(ndim, -1)
    least, orbits = symmetry.least(points), set()
    for n, point in enumerate(points.T.tolist()):
        images = {(tuple(point[m] for m in axes), sign) for axes, sign in elements.items()}
        first = min(images)[0]
        assert tuple(least.coords[:, n]) == first == tuple(point[m] for m in least.axes[:, n])
        assert elements[tuple(least.axes[:, n])] == least.signs[n]
        assert least.vanishes[n] == ((tuple(point), -1) in images)
        assert least.orbit_sizes[n] == len({image for image, _ in images})
        assert symmetry.least_labels(point) == (first, least.signs[n] * (not least.vanishes[n]))
        orbits |= set() if least.vanishes[n] else {first}
    assert symmetry.orbit_counts(np.full((ndim, 1), 3))[0] == len(orbits)

    whole = BlockPattern([Sectors.of_sizes([3])] * ndim, np.zeros((ndim, 1), np.int64))
    for side in (1, 2, 3):
        packed = PackedBlocks(whole, symmetry, side)
        assert packed.nnz == len(orbits)
        for kind in packed.kinds():
            assert (np.diff(packed.offsets)[kind.tiles] == len(kind.kept)).all()


def test_signs_that_contradict_each_other_are_found():
    rng, found = np.random.default_rng(0), 0
    for _ in range(300):
        generators = {tuple(rng.permutation(4).tolist()): int(rng.choice([1, -1])) for _ in "ab"}
        if closure(generators, 4) is None:
            found += 1
            with pytest.raises(Contradiction):
                generated(4, tuple(generators.items()))
        else:
            assert dict(generated(4, tuple(generators.items())).elements()) == closure(
                generators, 4
            )
    assert 50 < found < 250
