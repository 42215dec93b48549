"""A schedule: every tensor that a job stores, in order, and how each is made."""

from __future__ import annotations

from typing import NamedTuple

from fiberfuse.estimation.networks import Network
from fiberfuse.estimation.selection import Selection
from fiberfuse.estimation.statistics import Statistics
from fiberfuse.estimation.trees import Tree
from fiberfuse.expression.program import Indices
from fiberfuse.methods.stages import Factors, Stage
from fiberfuse.planning.graph import Conjugate, Given, Quotient, Sum, Use
from fiberfuse.planning.planner import Planned


class Region(NamedTuple):
    """A product with the products below it that nothing else reads, or what is left of one."""

    network: Network
    tree: Tree


class Step(NamedTuple):
    """Tensors are numbered as the graph's nodes, and further on for those inside a region.

    `reads` are in the order of a stage's own `reads`, and `spent` ones are not read again.
    """

    target: int
    node: int  # of the graph, that the step makes or works towards
    work: Given | Selection | Conjugate | Sum | Quotient | Stage
    reads: tuple[Use, ...]
    indices: Indices
    result: Statistics
    region: Region | None = None
    spent: tuple[int, ...] = ()


class Schedule(NamedTuple):
    planned: Planned
    steps: tuple[Step, ...]


class Witness:
    """What a walk can learn on its way. This one knows nothing beyond the estimates."""

    thorough = False  # whether those are sampled at any cost

    def factors(self, step: Step) -> Factors | None:
        """The tensors that a stage reads, if they exist."""
        return None

    def outcome(self, step: Step, factors: Factors | None) -> Statistics:
        """What is known of the step's result afterwards. A run does the step to find out."""
        return step.result
