"""Patterns that are too large to be counted within the memory limit."""

from __future__ import annotations

from fiberfuse.estimation.ledger import level_bytes, levelling_bytes, unpacking_bytes
from fiberfuse.estimation.statistics import LONGEST_PROFILE, PatternStatistics, Statistics, volume
from fiberfuse.formats.keys import Array
from fiberfuse.formats.packed_entries import PackedEntries
from fiberfuse.formats.pattern import CoordinatePattern, Pattern, keyed_depth

COUNTING_BYTES = 16  # for each entry, for an operand's degrees and distinct coordinates
_PROFILING_BYTES = 96  # for each coordinate: degrees, their products, and loads
_SAMPLES_FOR_A_DEGREE = 4
_ALWAYS_COUNTED = 2**20  # bytes, which no limit would notice


class Outline(Statistics):
    """Stands for such a pattern, by its shape and size."""

    def __init__(self, pattern: Pattern) -> None:
        super().__init__(pattern.shape, float(pattern.nnz), pattern.mode_order)
        self.outlined = pattern


class SampledOutline(Outline):
    """Of packed entries that have no room to be unpacked. `outlined` is only a sample."""

    def __init__(self, sample: Pattern, nnz: float, packed: PackedEntries | None = None) -> None:
        super().__init__(sample)
        self.nnz, self.nnz_bound, self.packed = nnz, nnz, packed

    def degrees(self, mode: int) -> Array | None:
        if self.shape[mode] * _SAMPLES_FOR_A_DEGREE > self.outlined.nnz:
            return None
        counts = PatternStatistics(self.outlined).degrees(mode)
        return None if counts is None else (counts + 1) * (self.nnz / (counts + 1).sum())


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
    room = max(room, _ALWAYS_COUNTED)
    if known.packed and known.nnz * unpacking_bytes(known.shape) > room:
        return SampledOutline(known.packed.sample, known.nnz, known.packed)
    if known.pattern is None or known.dense:
        return known
    # Dense trailing levels are not read.
    entries = known.nnz / max(volume(known.shape[mode] for mode in _dense_tail(known.pattern)), 1.0)
    counting = entries * COUNTING_BYTES
    if isinstance(known.pattern, CoordinatePattern):
        counting += entries * levelling_bytes(known.shape) + level_bytes(entries, known.shape)
    needed = max(counting, _profiled_coordinates(known) * _PROFILING_BYTES)
    return known if needed <= room else Outline(known.pattern)
