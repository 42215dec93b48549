"""A network as the native search sees it: numbered indices, extents, densities and prices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from fiberfuse.estimation import costs
from fiberfuse.estimation.networks import Network
from fiberfuse.estimation.sizes import Size, Spread, even_extent
from fiberfuse.estimation.trees import Pairs, Tree
from fiberfuse.kernels.search.trials import Hypergraph, Trial

# Of a step, a multiply, an entry read and an entry written, with no, one and two sparse factors.
Prices = tuple[tuple[float, float, float, float], ...]

# A quarter of the cost model's price gives trees within a tenth of the least time that it foresees,
# with hardly more than the fewest multiplies; the full price adds half to those.
_DENSE_ENTRY = costs.DENSE_ENTRY / 4
# Reading a sparse factor is left out: every tree reads each operand once, which would only blur
# the differences, and a product's entries are paid for where they are made.
_MIXED_MULTIPLY = (costs.ROW_MULTIPLY + costs.SCATTER_MULTIPLY) / 2
TIME: Prices = (
    (0.0, costs.BLAS_MULTIPLY, _DENSE_ENTRY, _DENSE_ENTRY),
    (costs.OPERATION, _MIXED_MULTIPLY, 0.0, costs.STORE + costs.FLAGGED_ENTRY),
    (
        costs.OPERATION,
        costs.SCATTER_MULTIPLY,
        0.0,
        costs.STORE + costs.LISTED_ENTRY,
    ),
)
DENSE_STEPS: Prices = (
    (costs.OPERATION, costs.BLAS_MULTIPLY, costs.DENSE_ENTRY, costs.DENSE_ENTRY),
) * 3
MULTIPLIES: Prices = ((0.0, 1.0, 0.0, 0.0),) * 3
_MET_SPREADS = 3  # more would take hubs that merely share an index to coincide


class Sketch(NamedTuple):
    """A dense tensor's density is None. Products of more entries than `ceiling` are avoided."""

    terms: list[list[int]]
    densities: list[float | None]
    extents: list[float]
    output: list[int]
    prices: Prices = TIME
    ceiling: float = math.inf

    def graph(self) -> Hypergraph:
        return Hypergraph(*self)

    def trial(self) -> Trial:
        return Trial(self.graph(), 0, bytearray(1))

    def greedy(self, smallest_first: bool = False) -> Trial:
        """Always join the pair that frees the most memory, or else has the smallest result."""
        trial = self.trial()
        trial.grow_greedily(0.0 if smallest_first else 1.0, 0.0)
        return trial


def sketch_of(network: Network, parts: Sequence[Tree]) -> Sketch:
    """An index counts with the coordinates in use, and with fewer if entries crowd on some."""
    extents: dict[str, float] = {}
    crowded: dict[str, list[Spread]] = {}
    outside = -1
    for part in parts:
        outside ^= part.members
        for index, spread in part.size.spreads.items():
            extents[index] = max(extents.get(index, 1.0), spread.distinct)
            if (spread.profile or spread.hubs) and len(part.size.spreads) > 1:
                crowded.setdefault(index, []).append(spread)
    narrowed = extents | {
        index: max(min(extents[index], even_extent(spreads[:_MET_SPREADS])), min(extents[index], 2))
        for index, spreads in crowded.items()
        if len(spreads) > 1
    }

    def density(size: Size) -> float | None:
        """A vector keeps the share of the coordinates that it lets through."""
        along = narrowed if len(size.spreads) > 1 else extents
        return None if size.dense else size.nnz / math.prod([along[i] for i in size.spreads])

    number = {index: place for place, index in enumerate(extents)}
    return Sketch(
        [[number[index] for index in part.size.spreads] for part in parts],
        [density(part.size) for part in parts],
        [*narrowed.values()],
        [place for index, place in number.items() if network.holders[index] & outside],
    )


class Core(NamedTuple):
    """What is left of a network once its vectors, scalars and other small tensors are absorbed."""

    sketch: Sketch
    absorbed: Pairs
    roots: list[int]  # the number of each tensor of the core, among the nodes of the whole
    cost: float  # of absorbing

    def whole(self, pairs: Pairs) -> Pairs:
        """A tree of the core as one of the whole network."""
        first = len(self.roots) + 2 * len(self.absorbed)
        nodes = [*self.roots, *range(first, first + len(pairs))]
        return self.absorbed + tuple([(nodes[left], nodes[right]) for left, right in pairs])


def core_of(sketch: Sketch) -> Core:
    trial = sketch.trial()
    trial.absorb()
    roots, terms, densities = map(list, zip(*trial.roots(), strict=True))
    return Core(sketch._replace(terms=terms, densities=densities), trial.pairs, roots, trial.cost)


def greedy_tree(network: Network, parts: Sequence[Tree], smallest_first: bool = False) -> Tree:
    return network.joined(parts, sketch_of(network, parts).greedy(smallest_first).pairs)
