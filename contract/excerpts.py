"""Taking only what a call reads of a large array whose values would be converted whole."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fiberfuse.call import Call
from fiberfuse.expression import Factor, Statement, Term
from fiberfuse.formats.block_pattern import AnyPattern
from fiberfuse.formats.keys import Array, pack, ranks, unpack
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.tensor import SparseTensor, wrap
from fiberfuse.job import Job, converted_positions
from fiberfuse.operands import Operand

_SMALLEST_ARRAY = 2**18  # values; converting fewer is quicker than finding those that are read
# What a fiber of an excerpt costs, and each of its values, against converting one value.
_FIBER_COST, _VALUE_COST = 64, 4


class _Read(NamedTuple):
    """A factor reads only fibers that have, on each of `modes`, the coordinate that an entry of the
    pattern has on its `partners`. Without a pattern, it reads the diagonal of those modes."""

    modes: tuple[int, ...]
    count: int  # type: ignore[assignment]
    pattern: AnyPattern | None = None
    partners: tuple[int, ...] = ()

    def columns(self) -> Array:
        if self.pattern is None:
            return np.tile(np.arange(self.count), (len(self.modes), 1))
        return self.pattern.coords[list(self.partners)]

    def cost(self, shape: Sequence[int]) -> int:
        width = math.prod([n for mode, n in enumerate(shape) if mode not in self.modes])
        return self.count * (_FIBER_COST + _VALUE_COST * width)


def excerpted(call: Call, operands: Sequence[Operand]) -> list[Operand] | None:
    """The operands, with a sparse tensor for each such array; None if there is none."""
    large = [
        n for n, x in enumerate(operands) if type(x) is np.ndarray and x.size >= _SMALLEST_ARRAY
    ]
    if not large:
        return None
    dtype = np.result_type(*{x.dtype for x in operands})
    if call.options.dtype is None and not converted_positions([operands[n] for n in large], dtype):
        return None
    job = call.job(operands)
    if job.program.divides:
        return None
    large = [n for n in large if n in job.converted]
    found = {n: tensor for n in large if (tensor := _excerpt(job, operands, n)) is not None}
    return [found.get(n, operand) for n, operand in enumerate(operands)] if found else None


def _excerpt(job: Job, operands: Sequence[Any], position: int) -> SparseTensor | None:
    array, reads = operands[position], []
    for source, statement in enumerate(job.program.statements, len(operands)):
        for term in statement.terms:
            for factor in (f for f in term.factors if f.source == position):
                guides = _guides(job, operands, source, statement, term)
                options = [*_reads(factor, array.shape, guides)]
                if not options:
                    return None
                reads.append(min(options, key=lambda read: read.cost(array.shape)))
    cost = sum(read.cost(array.shape) for read in reads)
    if len({read.modes for read in reads}) != 1 or cost > array.size:
        return None
    if cost / _VALUE_COST * (array.itemsize + job.itemsize) > job.budget.for_a_list:
        return None
    modes, columns = reads[0].modes, np.hstack([read.columns() for read in reads])
    extents = [array.shape[mode] for mode in modes]
    words = ranks(pack(list(columns), extents, columns.shape[1]), extents)[0]
    order = (*modes, *[mode for mode in range(array.ndim) if mode not in modes])
    dense = [mode not in modes for mode in order]
    values = array.transpose(order)[tuple(unpack(words, extents))]
    return wrap(Pattern.from_sorted_words(array.shape, order, words, dense), values.ravel())


def _guides(
    job: Job, operands: Sequence[Any], source: int, statement: Statement, term: Term
) -> Iterator[tuple[AnyPattern, tuple[str, ...]]]:
    """The patterns outside which the term has nothing, or nothing is wanted of it."""
    for factor in term.factors:
        sparse = factor.source < len(operands) and isinstance(operands[factor.source], SparseTensor)
        if sparse and not factor.cuts and isinstance(operands[factor.source].pattern, AnyPattern):
            yield operands[factor.source].pattern, factor.indices
    is_last = statement is job.program.statements[-1]
    if is_last and job.program.outputs == (source,) and isinstance(job.onto[0], AnyPattern):
        yield job.onto[0], statement.indices


def _reads(
    factor: Factor, shape: Sequence[int], guides: Iterator[tuple[AnyPattern, tuple[str, ...]]]
) -> Iterator[_Read]:
    if factor.cuts:
        return
    for index in dict.fromkeys(factor.indices):
        if len(modes := tuple([m for m, i in enumerate(factor.indices) if i == index])) > 1:
            yield _Read(modes, shape[modes[0]])
    for pattern, indices in guides:
        if modes := tuple([m for m, i in enumerate(factor.indices) if i in indices]):
            partners = tuple([indices.index(factor.indices[mode]) for mode in modes])
            yield _Read(modes, pattern.nnz, pattern, partners)
