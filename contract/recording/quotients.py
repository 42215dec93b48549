"""A tensor over a divisor, which is worked out only where the tensor has an entry."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fiberfuse.estimation.folding import least_of
from fiberfuse.estimation.grids import projected
from fiberfuse.expression.program import Coefficient, Indices
from fiberfuse.formats.block_pattern import BlockPattern
from fiberfuse.formats.inclusions import Inclusion, Views, compact, find_blocks_in, positions_at
from fiberfuse.formats.keys import Array, pack
from fiberfuse.formats.packing import tied_alike
from fiberfuse.formats.positions import entries_at
from fiberfuse.formats.symmetry import Symmetry
from fiberfuse.kernels.tape.spec import Kind
from fiberfuse.recording.blocked import (
    add_where_stored,
    as_blocks,
    combine_blocks,
    fastest_last,
    part_of,
    record_compact,
    unscaled,
    zeros_on,
)
from fiberfuse.recording.folded import unfolded
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.stored import Blocked, Dense, Sparse, Stored, contiguous, narrowed
from fiberfuse.runtime.native import in_steps

NamedTensor = tuple[str, Stored]
DivisorTerm = tuple[Coefficient, Sequence[NamedTensor]]

_ENTRIES = ("",)  # the one index of values that are lined up with a pattern's entries


def record_quotient(
    recorder: Recorder,
    numerator: Stored,
    divisor: Sequence[DivisorTerm],
    symmetry: Symmetry | None = None,
) -> Stored:
    if not numerator.nnz:
        return numerator
    if isinstance(numerator, Sparse):
        return _by_entries(recorder, numerator, divisor)
    blocks = as_blocks(numerator)
    assert blocks is not None
    whole = blocks.pattern
    if symmetry:
        tiling = Inclusion(whole, tied_alike(whole.sectors, symmetry))
        whole, holders = tiling.whole()
        kept = least_of(whole, symmetry)
        part = BlockPattern(whole.sectors, whole.grid[:, kept]), holders[kept]
        blocks = part_of(recorder, blocks, tiling, part, blocks.indices)
    quotient = _Division(recorder, unscaled(recorder, blocks)).by(divisor)
    if isinstance(numerator, Blocked):
        return unfolded(quotient, whole, symmetry)
    strides = tuple(quotient.views.strides[:, 0].tolist())
    return Dense(quotient.buffer, numerator.indices, numerator.shape, strides)


def _by_entries(recorder: Recorder, numerator: Sparse, divisor: Sequence[DivisorTerm]) -> Sparse:
    count, coords = numerator.nnz, numerator.pattern.coords

    def lined_up(name: str, tensor: Stored) -> NamedTensor:
        if tensor.indices:
            tensor = unscaled(recorder, tensor)
            points = coords[[numerator.indices.index(index) for index in tensor.indices]]
            found = _positions(tensor, points)
            source = tensor.buffer if tensor.nnz else recorder.one
            buffer = recorder.gathered(source, narrowed(np.maximum(found, 0)), count)
            _mark_absent(recorder, name, points[:, found < 0], buffer, np.flatnonzero(found < 0))
            tensor = contiguous(buffer, _ENTRIES, (count,))
        return name, tensor

    values = numerator.buffer
    if numerator.positions is not None:
        values = recorder.gathered(values, numerator.positions, count)
    terms = [(number, [lined_up(*factor) for factor in factors]) for number, factors in divisor]
    quotient = record_quotient(recorder, contiguous(values, _ENTRIES, (count,)), terms)
    return Sparse(quotient.buffer, numerator.indices, numerator.pattern)


def _positions(tensor: Stored, points: Array) -> Array:
    """Among the tensor's values, or -1."""
    if isinstance(tensor, Dense):
        return narrowed(np.array(tensor.strides, np.int64) @ points + tensor.offset)
    found = np.full(points.shape[1], -1)
    if isinstance(tensor, Blocked):
        inside, places = positions_at(tensor.pattern, tensor.views, points)
        found[inside] = places
    elif tensor.nnz:
        sought = pack(list(points), tensor.shape, len(found))
        entries = entries_at(tensor.pattern, tuple(range(len(points))), sought)
        inside = np.flatnonzero(entries >= 0)
        found[inside] = tensor.located(entries.take(inside))
    return found


def _mark_absent(recorder: Recorder, name: str, points: Array, buffer: int, places: Array) -> None:
    """With NaN, which reaches a result unless a later factor or `onto` has no use for the entry."""
    if not (count := len(places)):
        return
    point, job = ", ".join(map(str, points[:, 0].tolist())), recorder.job
    place = " of a slice" if job.nested or job.tiled else ""
    recorder.lack = recorder.lack or (
        f"the divisor {name} stores no entry at ({point}){place}, where the numerator has one; "
        "a sparse divisor must store every entry that is needed"
    )
    how: dict[str, Any] = {"coefficient": np.nan, "accumulate": True}
    recorder.move(buffer, narrowed(places), recorder.one, 0, count, **how)


class _Division:
    """Every tensor on the way has the blocks that the numerator has on its indices."""

    def __init__(self, recorder: Recorder, numerator: Blocked) -> None:
        self.recorder, self.numerator = recorder, numerator
        self.order = fastest_last(numerator)

    def by(self, divisor: Sequence[DivisorTerm]) -> Blocked:
        """The terms are added as written, each sum on the indices that it has so far."""
        recorder, total = self.recorder, None
        for coefficient, factors in divisor:
            term = self.product(factors)
            *steps, coefficient = in_steps(coefficient, recorder.dtype)
            for step in steps:
                term = record_compact(recorder, term, coefficient=step)
            earlier, held = total, {*term.indices, *(total.indices if total else ())}
            total = total if total and len(held) == len(total.indices) else self.new(held)
            into, sizes = (total.buffer, total.views), total.pattern.sizes
            if earlier and earlier is not total:
                combine_blocks(recorder, Kind.BOX_MOVE, sizes, into, self.spread(earlier, total))
            how: dict[str, Any] = {"coefficient": coefficient, "accumulate": earlier is not None}
            combine_blocks(recorder, Kind.BOX_MOVE, sizes, into, self.spread(term, total), **how)
        assert total is not None
        return self.combined(Kind.BOX_QUOTIENT, self.numerator, total)

    def product(self, factors: Sequence[NamedTensor]) -> Blocked:
        one = "", Dense(self.recorder.one, (), (), ())
        product, *others = [self.read(*factor) for factor in factors or [one]]
        for other in others:
            product = self.combined(Kind.BOX_PRODUCT, product, other)
        return product

    def combined(self, kind: Kind, left: Blocked, right: Blocked) -> Blocked:
        out = self.new({*left.indices, *right.indices})
        sides = (self.spread(side, out) for side in (left, right))
        combine_blocks(self.recorder, kind, out.pattern.sizes, (out.buffer, out.views), *sides)
        return out

    def read(self, name: str, tensor: Stored) -> Blocked:
        """A scalar that nothing reaches is zero, as it is when it is returned."""
        indices, pattern = self.projection({*tensor.indices})
        copy = zeros_on(self.recorder, pattern, indices)
        add_where_stored(self.recorder, copy, tensor.transposed(indices))
        if indices and not isinstance(tensor, Dense):
            own = pattern.permuted([indices.index(index) for index in tensor.indices])
            if not (isinstance(tensor, Blocked) and _has_blocks(tensor.pattern, own)):
                absent = own.coords[:, _positions(tensor, own.coords) < 0]
                places = positions_at(own, copy.transposed(tensor.indices).views, absent)[1]
                _mark_absent(self.recorder, name, absent, copy.buffer, places)
        return copy

    def projection(self, held: set[str]) -> tuple[Indices, BlockPattern]:
        whole, names = self.numerator.pattern, self.numerator.indices
        indices = tuple([index for index in names if index in held])
        blocks = projected(whole, [names.index(index) for index in indices])
        order = tuple([indices.index(index) for index in self.order if index in held])
        return indices, BlockPattern(blocks.sectors, blocks.grid, order)

    def new(self, held: set[str]) -> Blocked:
        indices, pattern = self.projection(held)
        return Blocked(self.recorder.buffer(pattern.nnz), indices, pattern, compact(pattern))

    @staticmethod
    def spread(tensor: Blocked, over: Blocked) -> tuple[int, Views]:
        """Where each block of `over` finds its values in a tensor of some of its indices."""
        modes = [over.indices.index(index) for index in tensor.indices]
        blocks = find_blocks_in(tensor.pattern, over.pattern.grid[modes])
        strides = np.zeros_like(over.pattern.grid)
        strides[modes] = tensor.views.strides.take(blocks, axis=1)
        return tensor.buffer, Views(tensor.views.offsets.take(blocks), strides)


def _has_blocks(pattern: BlockPattern, wanted: BlockPattern) -> bool:
    """A quick proof that it stores all their cells."""
    alike = all(a.equals(b) for a, b in zip(pattern.sectors, wanted.sectors, strict=True))
    return alike and bool(find_blocks_in(pattern, wanted.grid).min() >= 0)
