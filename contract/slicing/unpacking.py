"""Slices know no symmetry. They take unpacked parts, and compute the cells that are to be kept."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fiberfuse.formats.block_pattern import AnyPattern
from fiberfuse.formats.packed_blocks import PackedBlocks
from fiberfuse.formats.packed_entries import PackedEntries
from fiberfuse.formats.packing import PackedPattern, StoredPattern, indexed, unpacked, whole_pattern
from fiberfuse.formats.stretches import select_in_place
from fiberfuse.formats.tensor import SparseTensor, wrap
from fiberfuse.job import Job
from fiberfuse.operands import Operand


def onto_plain_patterns(job: Job) -> Job:
    def plain(pattern: StoredPattern) -> AnyPattern:
        if job.streamed or job.form == "array":
            return whole_pattern(pattern)
        return pattern.tiles if isinstance(pattern, PackedBlocks) else indexed(pattern)

    if not any(isinstance(pattern, PackedPattern) for pattern in job.onto):
        return job
    return replace(job, onto=tuple([pattern and plain(pattern) for pattern in job.onto]))


def with_whole_entries(operands: Sequence[Operand]) -> list[Operand]:
    """Packed blocks stay as they are, and give up one part at a time."""
    packed = {
        id(x): x
        for x in operands
        if isinstance(x, SparseTensor) and isinstance(x.pattern, PackedEntries)
    }
    whole = {key: wrap(*unpacked(x.pattern, x.data)) for key, x in packed.items()}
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
