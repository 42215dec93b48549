"""A scheduled tree: stages that each store one tensor, and the assignments fused inside them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from fiberfuse.estimation.trees import Tree
from fiberfuse.planning.policy import WorkspaceName

# "list": a recorded list of multiply-adds. "dense": strided loops or BLAS on dense operands.
# "blocks": the pattern's independent blocks, gathered for BLAS. "nest": a fused loop nest.
Method = Literal["list", "dense", "blocks", "nest"]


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

    def assignments(self) -> Iterator[Assignment]:
        """Producers first."""
        for read in self.reads:
            if read.producer is not None:
                yield from read.producer.assignments()
        yield self


class Stage(NamedTuple):
    method: Method
    tree: Tree
    order: tuple[str, ...] | None  # in which the reader would like the result
    cost: float
    assignment: Assignment | None = None

    def stored_reads(self) -> list[Tree]:
        if self.assignment is None:
            return list(self.tree.children)
        reads = (read for assignment in self.assignment.assignments() for read in assignment.reads)
        return [read.tree for read in reads if read.producer is None]


class Schedule(NamedTuple):
    stages: tuple[Stage, ...]
    cost: float
