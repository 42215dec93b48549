"""Slices know no symmetry. They take unpacked parts, and compute the cells that are to be kept."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fiberfuse.estimation.ledger import Allocation, sorting_bytes, tensor_bytes, unpacking_bytes
from fiberfuse.estimation.outlines import SampledOutline
from fiberfuse.estimation.selection import Selection, selected_statistics
from fiberfuse.estimation.statistics import PatternStatistics, Statistics
from fiberfuse.expression import Factor
from fiberfuse.formats.block_pattern import AnyPattern
from fiberfuse.formats.packed_blocks import PackedBlocks
from fiberfuse.formats.packed_entries import PackedEntries
from fiberfuse.formats.packing import PackedPattern, StoredPattern, indexed, unpacked, whole_pattern
from fiberfuse.formats.stretches import select_in_place
from fiberfuse.formats.tensor import SparseTensor, wrap
from fiberfuse.job import Job
from fiberfuse.operands import Operand
from fiberfuse.runtime.budget import Budget


def onto_plain_patterns(job: Job) -> Job:
    def plain(pattern: StoredPattern) -> AnyPattern:
        if job.streamed or job.form == "array":
            return whole_pattern(pattern)
        return pattern.tiles if isinstance(pattern, PackedBlocks) else indexed(pattern)

    if not any(isinstance(pattern, PackedPattern) for pattern in job.onto):
        return job
    return replace(job, onto=tuple([pattern and plain(pattern) for pattern in job.onto]))


def as_unpacked(known: Statistics) -> Statistics:
    if not known.packed:
        return known.with_symmetry(None)
    if known.pattern is None:
        return SampledOutline(known.packed.sample, known.nnz)
    return PatternStatistics(known.pattern)


def copied_part(known: Statistics, factor: Factor, job: Job, end: int) -> list[Allocation]:
    """What a slice's part of a factor takes until the moment `end`, and its own plan does not show.

    A packed one is unpacked, cut or not. That and a conversion also take the entries off the
    factor's diagonals.
    """
    has_diagonal = len({*factor.indices}) < len(factor.indices)
    if not (known.packed or known.symmetry or (has_diagonal and factor.source in job.converted)):
        return []
    itemsize = job.itemsize
    nnz = known.nnz
    if factor.cuts:
        modes = range(len(known.shape))
        spaces = Selection(factor.source, factor.cuts[: len(modes)], tuple(modes))
        rough = Statistics(known.shape, nnz, None) if known.is_indexed else known
        rough = SampledOutline(known.packed.sample, nnz) if known.packed else rough
        nnz = selected_statistics(spaces, rough).nnz
    held = tensor_bytes(nnz, known.shape, itemsize, dense=not known.is_indexed)
    sorting = nnz * (sorting_bytes(known.shape) + itemsize) * known.is_indexed
    return [
        Allocation(held, factor.indices, 0, end, replayed=True),
        Allocation(sorting, factor.indices, 0, 0, replayed=True),
    ]


def with_small_ones_unpacked(operands: Sequence[Operand], budget: Budget) -> list[Operand]:
    """Packed entries give up a part only by a pass over all of them, which this spares."""
    whole: dict[int, Operand] = {}
    room = budget.for_a_shortcut
    for x in operands:
        if isinstance(x, SparseTensor) and isinstance(x.pattern, PackedEntries):
            nbytes = x.pattern.whole_nnz * (unpacking_bytes(x.shape) + x.dtype.itemsize)
            if id(x) not in whole and nbytes <= room:
                whole[id(x)], room = wrap(*unpacked(x.pattern, x.data)), room - nbytes
    return [whole.get(id(x), x) for x in operands]


def packed_results(job: Job, results: list[Any]) -> list[Any]:
    """From those of `onto_plain_patterns`. The limit may have no room for a copy."""
    for number, pattern in enumerate(job.onto):
        if isinstance(pattern, PackedPattern) and job.form == "values":
            values = results[number].data
            if isinstance(pattern, PackedBlocks):
                values = select_in_place(values, pattern.kept_cells())
            results[number] = wrap(pattern.owned(), values)
    return results
