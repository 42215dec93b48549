"""What every method provides. A stage is one stored product, with the method that makes it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

from fiberfuse.estimation.ledger import Holding, Ledger
from fiberfuse.estimation.networks import Network
from fiberfuse.estimation.statistics import Statistics
from fiberfuse.estimation.trees import Tree
from fiberfuse.expression.program import Indices
from fiberfuse.job import Job
from fiberfuse.recording.blocked import unscaled
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.stored import (
    Blocked,
    Dense,
    Stored,
    empty,
    extents_of,
    no_blocks,
    without_blocks,
)

T = TypeVar("T")


class Choice(NamedTuple):
    """A stage after those that make its factors. `cost` covers them all."""

    cost: float
    stage: Stage | None = None
    earlier: tuple[Choice, ...] = ()

    @staticmethod
    def of(cost: float, stages: Sequence[Stage]) -> Choice:
        return Choice(cost, stages[-1], tuple([Choice(0.0, stage) for stage in stages[:-1]]))

    def stages(self) -> list[Stage]:
        """In the order in which they run."""
        stages, stack = [], [self]
        while stack:
            choice = stack.pop()
            if choice.stage is not None:
                stages.append(choice.stage)
            stack.extend(choice.earlier)
        return stages[::-1]


NO_CHOICE = Choice(math.inf)


class Chooser(Protocol):
    """What a method may ask while the stages of one tree are being chosen."""

    network: Network
    job: Job
    effort: float  # nanoseconds of choosing that are left; a method takes off what it spends
    memo: dict[Any, Any]

    def stored(self, tree: Tree, order: Indices | None, reach: int) -> Choice:
        """The best way to have a subtree stored. A wish for an order goes down `reach` steps."""

    def excess(self, tree: Tree) -> float:
        """What it costs on top to store a result that the memory limit has no room for."""


class LastUse(NamedTuple):
    """Of a result that is only returned, and that no replay makes again. A stage may leave out
    its entries up to `drop_tol`, or give zeros for the absent ones if it is wanted `as_array`."""

    drop_tol: float | None = None
    as_array: bool = False


_MORE_USES = LastUse()


class Factors:
    """The tensors that a stage reads, once they exist, and the index work done on them so far."""

    def __init__(self, recorder: Recorder, tensors: dict[Tree, Stored]) -> None:
        self.recorder = recorder
        self.tensors = tensors
        self.last_use = _MORE_USES
        self._derived: dict[Any, Any] = {}

    @property
    def pair(self) -> tuple[Stored, Stored]:
        """A lone factor, which is only summed, is paired with a 1."""
        left, *others = self.tensors.values()
        return left, others[0] if others else Dense(self.recorder.one, (), (), ())

    def derived(self, make: Callable[[Factors, Stage], T], stage: Stage) -> T:
        """Index work that serves both to settle on a method and to run it."""
        if make not in self._derived:
            self._derived[make] = make(self, stage)
        return self._derived[make]  # type: ignore[no-any-return]

    def take_entries(self) -> None:
        """Give blocks an index for each entry, for a method that needs one."""
        self.tensors = {
            tree: without_blocks(unscaled(self.recorder, tensor))
            for tree, tensor in self.tensors.items()
        }

    def nothing(self, indices: Indices) -> Stored:
        extents = extents_of(*self.tensors.values())
        if any(isinstance(tensor, Blocked) for tensor in self.tensors.values()):
            return no_blocks(indices, tuple(extents[index] for index in indices))
        return empty(indices, tuple(extents[index] for index in indices))


@dataclass(eq=False)
class Stage(ABC):
    """A method is a subclass of this, and a line in `table.METHODS`.

    A method is first chosen from estimates, for a whole tree. Just before a stage runs it is
    settled, from the real patterns of its factors.
    """

    method: ClassVar[str]  # as reports show it
    reads_blocks: ClassVar[bool] = False  # as they are stored
    swaps: ClassVar[bool] = True  # another method may take over when it is settled

    tree: Tree
    order: Indices | None  # in which the reader would like the result
    cost: float
    multiplies: float  # counted, if the method counts them to settle

    @staticmethod
    def is_obvious(tree: Tree, job: Job) -> bool:
        """Whether the step is this method's without asking the others."""
        return False

    @classmethod
    def choose(
        cls, chooser: Chooser, tree: Tree, order: Indices | None, reach: int, rival: Choice
    ) -> Choice:
        """The method's best for the step, or NO_CHOICE. `rival` is the best so far."""
        return NO_CHOICE

    @classmethod
    def settle(cls, chosen: Stage, factors: Factors, rival: Stage | None) -> Stage | None:
        """A stage of this method, if it applies to the real factors and runs sooner than `rival`.

        Where no method answers, the step is chosen anew from the factors as they then are.
        """
        return chosen if isinstance(chosen, cls) else None

    @abstractmethod
    def count_bytes(
        self, ledger: Ledger, job: Job, factors: Mapping[Tree, Holding], result: Statistics
    ) -> Holding:
        """Enter all that the stage allocates. The modes of `result` are our `indices`."""

    @abstractmethod
    def record(self, factors: Factors) -> Stored:
        """Add the stage's work to the recording. No factor is empty."""

    @property
    def reads(self) -> Sequence[Tree]:
        """The nodes of the tree that must be stored before."""
        return self.tree.children

    @property
    def made_order(self) -> Indices | None:
        """The order of the result's indices, unless the method makes any at the same cost."""
        return None

    @property
    def indices(self) -> Indices:
        return self.made_order or self.order or self.tree.indices

    @classmethod
    def after_factors(
        cls, chooser: Chooser, tree: Tree, order: Indices | None, cost: float
    ) -> Choice:
        """For a method that reads the step's own factors, in whatever order they are stored."""
        earlier = tuple([chooser.stored(child, None, 0) for child in tree.children])
        total = cost + sum([choice.cost for choice in earlier])
        return Choice(total, cls(tree, order, cost, tree.multiplies), earlier)


def extents_in(factors: Mapping[Tree, Holding]) -> dict[str, int]:
    held = factors.values()
    return {i: n for x in held for i, n in zip(x.indices, x.known.shape, strict=True)}


@dataclass(eq=False)
class EmptyStage(Stage):
    """All that is left of a product once one of its factors has no entries."""

    method = "empty"
    reads_blocks = True
    swaps = False

    unread: Sequence[Tree]

    @property
    def reads(self) -> Sequence[Tree]:
        return self.unread

    def count_bytes(
        self, ledger: Ledger, job: Job, factors: Mapping[Tree, Holding], result: Statistics
    ) -> Holding:
        return ledger.store(result, self.indices)

    def record(self, factors: Factors) -> Stored:
        return factors.nothing(self.indices)
