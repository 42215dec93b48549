"""Planning within a budget of bytes, which even counting a pattern may exceed."""

from __future__ import annotations

from collections.abc import Sequence

from fiberfuse.estimation.statistics import LONGEST_PROFILE, PatternStatistics, Statistics
from fiberfuse.execution.jobs import Job
from fiberfuse.formats.pattern import Pattern
from fiberfuse.planning.planner import Planned
from fiberfuse.planning.policy import LONE_LIST_LIMIT, Policy
from fiberfuse.scheduling.footprint import COUNTING

# Below this, the interpreter's own objects outweigh a slice's arrays.
SMALLEST_BUDGET = 2**17
LEAST_SHARE = 1 / 16  # of the room: what slices get however large their result is
UNSURE_SHARE = 0.75  # of the room: the most that is set aside for entries that may never come
_PROFILING = 96  # bytes for each coordinate of an operand: degrees, their products, and loads
_BYTES_PER_LISTED_MULTIPLY = 1024  # of a slice's budget, as a list may overrun its estimate


class Outline(Statistics):
    """Stands for a pattern that is too large to be counted within the memory limit."""

    def __init__(self, pattern: Pattern) -> None:
        super().__init__(pattern.shape, float(pattern.nnz), pattern.mode_order)
        self.outlined = pattern


def pattern_of(known: Statistics) -> Pattern | None:
    """Also one that is not to be counted. Only a stretch of it may be read at a time."""
    return known.outlined if isinstance(known, Outline) else known.pattern


def _profiled_coordinates(known: Statistics) -> int:
    """Planning keeps vectors along all but the longest modes of a sparse tensor."""
    longest = min(LONGEST_PROFILE, 8 * known.nnz + 2**16)
    return sum([extent for extent in known.shape if extent <= longest])


def affordable(known: Statistics, limit: float) -> Statistics:
    """The statistics themselves if counting their pattern fits in the limit."""
    if known.pattern is None or known.dense:
        return known
    needed = max(known.nnz * COUNTING, _profiled_coordinates(known) * _PROFILING)
    return known if needed <= max(limit, 2**20) else Outline(known.pattern)


def slice_policy(policy: Policy, budget: float) -> Policy:
    """A list takes many times the memory of a nest, and a slice never runs it twice."""
    lists = min(policy.list_limit, LONE_LIST_LIMIT, budget / _BYTES_PER_LISTED_MULTIPLY)
    return policy._replace(memory_limit=budget, list_limit=lists, replayed=False)


def planned_within(job: Job, operands: Sequence[Statistics]) -> Planned:
    """As `Job.planned`, but a pattern of `onto` that is too large is not counted either."""
    limit = job.policy.memory_limit
    return job.planned(operands, lambda pattern: affordable(PatternStatistics(pattern), limit))
