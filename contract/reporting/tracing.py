"""The exact patterns of a program's small intermediates.

Sampling needs patterns. Without these, every step that reads an intermediate would take its
entries to lie at random, and miss the blocks that a symmetry leaves.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from fiberfuse.estimation.statistics import PatternStatistics, Statistics
from fiberfuse.estimation.trees import Pairs, TreeLeaf
from fiberfuse.execution.jobs import Job, Operand, Runner
from fiberfuse.expression import Factor, Program, Statement, Term
from fiberfuse.formats.tensor import wrap
from fiberfuse.planning.policy import Policy

MOST_WORK = 2e7  # multiplies, for one whole report
_MOST_ENTRIES = 2**23
_ENTRY_BYTES = 64


def most_entries(policy: Policy) -> float:
    """The largest upper bound on entries that a tensor on the way may have."""
    return min(_MOST_ENTRIES, policy.memory_limit / _ENTRY_BYTES)


def traced(
    products: Sequence[Sequence[TreeLeaf]], trees: Iterable[Pairs], indices: tuple[str, ...]
) -> Statistics | None:
    """The pattern of a sum of products; None if that of a factor is not known."""
    leaves = [leaf for product in products for leaf in product]
    if not all(leaf.statistics.dense or leaf.statistics.pattern for leaf in leaves):
        return None
    extents = {i: n for x in leaves for i, n in zip(x.indices, x.statistics.shape, strict=True)}
    sources = iter(range(len(leaves)))
    terms = tuple(
        Term(1, tuple(Factor(next(sources), "", leaf.indices) for leaf in product), extents, "")
        for product in products
    )
    statement = Statement("", indices, tuple(extents[index] for index in indices), terms)
    program = Program(("",) * len(leaves), (statement,), (len(leaves),))
    job = Job(program, np.dtype(np.float32), "values", (None,), Policy(itemsize=4), 1, tuple(trees))
    zeros = [_zeros(leaf.statistics) for leaf in leaves]
    return PatternStatistics(Runner(job, zeros).take_first(zeros)[0].pattern)


def _zeros(known: Statistics) -> Operand:
    if known.pattern is None:
        return np.zeros(known.shape, np.float32)
    return wrap(known.pattern, np.zeros(known.pattern.nnz, np.float32))
