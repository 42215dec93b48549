"""A nest as it is planned: assignments, and the fused ones that they read."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from fiberfuse.estimation.trees import Tree

WorkspaceName = Literal["cell", "flagged", "listed", "hashed", "ordered"]


class Target(NamedTuple):
    """Where an assignment adds its products.

    The loops above `depth` run over the first `depth` of the `indices`; the workspace holds the
    rest. Those before `keyed` are sparse, and the others make a dense cell.
    """

    indices: tuple[str, ...]
    depth: int
    keyed: int
    workspace: WorkspaceName
    tile_cost: float = math.inf  # of the multiplies, if they ran as dense tiles


class Probing(NamedTuple):
    """An innermost loop over two fibers: the driver's, and one that rests."""

    probes: float = 0.0  # entries of the driving fibers
    searched: float = 0.0  # what is left of those if the longest are searched instead
    fill: float = 0.0  # of the resting one
    calls: float = 0.0  # of the loop
    spread: float = math.inf  # entries of the resting fibers, if each serves a whole outer loop
    scatters: bool = False  # a leaf adds the products to their keys, where others would sum them


class Read(NamedTuple):
    """A factor of an assignment: a stored tensor, or the workspace of a fused producer."""

    tree: Tree
    producer: Assignment | None = None


class Assignment(NamedTuple):
    """target += the product of the reads. A producer shares its target's outer loops with us."""

    tree: Tree
    loops: tuple[str, ...]
    target: Target
    reads: tuple[Read, ...]
    share: float = 1.0  # of its own work that the consumer's other factors leave to a producer
    multiplies: float = 0.0  # of this assignment as it runs, so after the share
    cost: float = 0.0  # of its own loops
    probing: Probing = Probing()

    def assignments(self) -> Iterator[Assignment]:
        """Producers first."""
        for read in self.reads:
            if read.producer is not None:
                yield from read.producer.assignments()
        yield self

    def stored_reads(self) -> list[Tree]:
        reads = (read for assignment in self.assignments() for read in assignment.reads)
        return [read.tree for read in reads if read.producer is None]
