"""Trees for a network that must be cut into slices, found together with the indices to cut."""

from __future__ import annotations

import math
from collections import Counter, defaultdict

from fiberfuse.estimation.networks import Network
from fiberfuse.estimation.trees import Pairs
from fiberfuse.planning.search import rounds
from fiberfuse.planning.search.sketches import Sketch, core_of, sketch_of

_MOST_HALVINGS = 20  # a call is refused more slices than these give


def trees_for_slices(network: Network, ceiling: float, threads: int) -> list[Pairs]:
    """Halve one index after another, and fit the tree to the slice, until no product passes
    `ceiling` entries. Gives the last few trees, since that figure is rough."""
    core = core_of(sketch_of(network, network.factors))
    sketch, trees = core.sketch, []
    effort = rounds.USUAL._replace(most=rounds.USUAL.most / _MOST_HALVINGS)
    found = rounds.in_rounds(sketch, effort, threads)
    if found[0].largest > ceiling * 2**_MOST_HALVINGS:
        return []
    for halvings in range(1, _MOST_HALVINGS + 1):
        index = _best_to_halve(sketch, found[0].pairs, ceiling)
        if index is None or found[0].largest <= ceiling:
            break
        extents = sketch.extents.copy()
        extents[index] = math.ceil(extents[index] / 2)
        sketch = sketch._replace(extents=extents)
        # The run is that of all slices, and its search is shared among the halvings.
        each = effort._replace(share=effort.share * 2**halvings / _MOST_HALVINGS)
        found = rounds.in_rounds(sketch, each, threads, [tree.pairs for tree in found])
        trees.append(core.whole(found[0].pairs))
    return trees[-3:]


def _best_to_halve(sketch: Sketch, pairs: Pairs, ceiling: float) -> int | None:
    """The index that shrinks the large products most, for the work that its slices repeat."""
    nodes = [set(term) for term in sketch.terms]
    uses = Counter(index for term in (*sketch.terms, sketch.output) for index in term)
    total = 0.0
    divided: dict[int, float] = defaultdict(float)
    relief: dict[int, float] = defaultdict(float)
    for left, right in pairs:
        uses.subtract(nodes[left] & nodes[right])
        looped = nodes[left] | nodes[right]
        nodes.append({index for index in looped if uses[index] > 1})
        work, cells = (math.prod(sketch.extents[i] for i in x) for x in (looped, nodes[-1]))
        total += work
        for index in looped:
            divided[index] += work
        for index in nodes[-1] if cells > ceiling else ():
            relief[index] += math.log(cells / ceiling)
    choices = sorted(index for index in relief if sketch.extents[index] > 1)
    return max(choices, key=lambda i: relief[i] / (1.05 - divided[i] / total), default=None)
