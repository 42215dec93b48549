"""Slices are cut from whole tensors, and make whole results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fiberfuse.formats.packing import PackedPattern, packed_on, unpacked, whole_pattern
from fiberfuse.formats.tensor import SparseTensor, wrap
from fiberfuse.job import Job
from fiberfuse.operands import Operand


def onto_whole_patterns(job: Job) -> Job:
    if not any(isinstance(pattern, PackedPattern) for pattern in job.onto):
        return job
    return replace(job, onto=tuple([pattern and whole_pattern(pattern) for pattern in job.onto]))


def whole_operands(operands: Sequence[Operand]) -> list[Operand]:
    packed = {
        id(x): wrap(*unpacked(x.pattern, x.data))
        for x in operands
        if isinstance(x, SparseTensor) and isinstance(x.pattern, PackedPattern)
    }
    return [packed.get(id(x), x) for x in operands]


def packed_results(job: Job, results: list[Any]) -> list[Any]:
    for number, pattern in enumerate(job.onto):
        if isinstance(pattern, PackedPattern) and isinstance(results[number], SparseTensor):
            results[number] = wrap(pattern.owned(), packed_on(pattern, results[number].data))
    return results
