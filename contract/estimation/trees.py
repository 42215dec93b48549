"""Contraction trees, with an estimate at every node."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fiberfuse.estimation.folding import StepSymmetry
from fiberfuse.estimation.sizes import Size
from fiberfuse.estimation.statistics import Statistics

# Pairs of earlier nodes: the factors are numbered first, and each pair takes the next number.
Pairs = tuple[tuple[int, int], ...]


class TreeLeaf(NamedTuple):
    """A factor with distinct indices. `node` is its number in the graph of the whole program."""

    node: int
    statistics: Statistics
    indices: tuple[str, ...]


class Tree:
    """A leaf, the sum of one child over some indices, or the product of two children."""

    __slots__ = ("children", "cost", "leaf", "members", "multiplies", "size", "symmetry")

    def __init__(
        self,
        members: int,
        size: Size,
        children: tuple[Tree, ...] = (),
        multiplies: float = 0.0,
        cost: float = 0.0,
        leaf: TreeLeaf | None = None,
        symmetry: StepSymmetry | None = None,
    ) -> None:
        self.members = members  # a bit for each factor below
        self.size = size
        self.children = children
        self.multiplies = multiplies
        self.cost = cost  # of the whole subtree
        self.leaf = leaf
        self.symmetry = symmetry  # of the step, with the `larger_first`. Multiplies are net of it.

    @property
    def saving(self) -> int:
        """The factor by which symmetry cuts this step's multiplies."""
        return self.symmetry.saving if self.symmetry else 1

    @property
    def indices(self) -> tuple[str, ...]:
        return tuple(self.size.spreads)

    @property
    def own_cost(self) -> float:
        return max(self.cost - sum([child.cost for child in self.children]), 0.0)

    @property
    def step_indices(self) -> tuple[str, ...]:
        """The indices that this node's own step loops over."""
        return tuple({index: None for child in self.children for index in child.size.spreads})

    def walk(self) -> Iterator[Tree]:
        """Every node, children first. Trees may be thousands deep, so nothing here recurses."""
        order, stack = [], [self]
        while stack:
            order.append(stack.pop())
            stack.extend(order[-1].children)
        return reversed(order)

    def pairs(self) -> Pairs:
        number: dict[int, int] = {}
        pairs: list[tuple[int, int]] = []
        count = self.members.bit_count()
        for node in self.walk():
            if len(node.children) < 2:
                number[node.members] = node.members.bit_length() - 1
            else:
                number[node.members] = count + len(pairs)
                pairs.append((number[node.children[0].members], number[node.children[1].members]))
        return tuple(pairs)


def larger_first(children: Sequence[Tree]) -> list[Tree]:
    return sorted(children, key=lambda child: -child.size.nnz)
