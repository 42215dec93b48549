"""Patterns that are too large to be counted within the memory limit."""

from __future__ import annotations

from fiberfuse.estimation.statistics import LONGEST_PROFILE, Statistics, volume
from fiberfuse.formats.pattern import Pattern, keyed_depth

COUNTING_BYTES = 16  # for each entry, for an operand's degrees and distinct coordinates
_PROFILING_BYTES = 96  # for each coordinate: degrees, their products, and loads
_ALWAYS_COUNTED = 2**20  # bytes, which no limit would notice


class Outline(Statistics):
    """Stands for such a pattern, by its shape and size."""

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


def _dense_tail(pattern: Pattern) -> tuple[int, ...]:
    return pattern.mode_order[keyed_depth(pattern.dense) :]


def affordable(known: Statistics, room: float) -> Statistics:
    """The statistics themselves if counting their pattern fits in the room."""
    if known.pattern is None or known.dense:
        return known
    # Dense trailing levels are not read.
    entries = known.nnz / max(volume(known.shape[mode] for mode in _dense_tail(known.pattern)), 1.0)
    needed = max(entries * COUNTING_BYTES, _profiled_coordinates(known) * _PROFILING_BYTES)
    return known if needed <= max(room, _ALWAYS_COUNTED) else Outline(known.pattern)
