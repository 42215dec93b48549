"""A call, bound to the names of its operands but not to their patterns or values."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fiberfuse.estimation.trees import Pairs
from fiberfuse.execution.jobs import Job, Operand
from fiberfuse.execution.tiny import TinyRunner, tiny_runner
from fiberfuse.expression import Binding, Expression
from fiberfuse.kernels.index.listing import MOST_FACTORS
from fiberfuse.options import Options


class Call(NamedTuple):
    """Everything about a call but its operands. `trees` come from a plan."""

    expression: Expression
    binding: Binding
    options: Options
    trees: tuple[Pairs, ...] | None = None
    scans: bool = True

    def job(self, operands: Sequence[Any], frozen: bool = False) -> Job:
        """Operands need only a shape and a dtype here."""
        options = self.options
        shapes = [operand.shape for operand in operands]
        program = self.expression.resolve(self.binding, shapes, options.spaces, options.outputs)
        sparse = not all(isinstance(operand, np.ndarray) for operand in operands)
        job = options.job(program, [operand.dtype for operand in operands], sparse, frozen)
        return job._replace(trees=self.trees)

    def tiny(self, operands: Sequence[Operand]) -> TinyRunner | None:
        """None unless the call is a tiny product with no option that bears on how it runs."""
        options = self.options
        if (
            len(operands) > MOST_FACTORS
            or options._replace(dtype=None, drop_tol=None, threads=None).key() is not None
            or (options.dtype is not None and options.dtype != operands[0].dtype)
        ):
            return None
        shapes = [operand.shape for operand in operands]
        return tiny_runner(self.expression.resolve(self.binding, shapes), operands)

    @property
    def head(self) -> Hashable:
        """The part of a cache key that the operands do not give."""
        head = self.options.head(self.expression.key)
        return head if self.trees is None and self.scans else (head, self.trees, self.scans)
