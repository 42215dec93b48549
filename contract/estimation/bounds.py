"""Upper bounds on nonzeros, which hold whatever the estimates say."""

from __future__ import annotations

from fiberfuse.estimation.networks import Network
from fiberfuse.estimation.statistics import volume
from fiberfuse.estimation.trees import Tree


def nnz_bounds(network: Network, tree: Tree) -> dict[Tree, float]:
    """A bound for every node, from the most entries that share one coordinate in each factor."""
    bounds: dict[Tree, float] = {}
    degrees: dict[Tree, dict[str, float]] = {}

    def fan_out(node: Tree, partner: Tree) -> float:
        """The most entries of `node` that one entry of `partner` can meet."""
        shared = [index for index in node.indices if index in partner.size.spreads]
        own = volume(network.extents[index] for index in node.indices if index not in shared)
        return min(bounds[node], own, *(degrees[node][index] for index in shared))

    for node in tree.walk():
        if node.leaf is not None:
            statistics = node.leaf.statistics
            bounds[node] = statistics.nnz_bound
            degrees[node] = {i: statistics.largest_degree(m) for m, i in enumerate(node.indices)}
            continue
        first, last = node.children[0], node.children[-1]
        spread = (
            [(first, 1.0)]
            if first is last
            else [(first, fan_out(last, first)), (last, fan_out(first, last))]
        )
        cells = volume(network.extents[index] for index in node.indices)
        bounds[node] = min(cells, *(bounds[child] * fan for child, fan in spread))
        if node.size.blocks is not None:
            bounds[node] = node.size.nnz
        degrees[node] = {
            index: min(
                bounds[node],
                *(degrees[child][index] * fan for child, fan in spread if index in degrees[child]),
            )
            for index in node.indices
        }
    return bounds
